import csv
import json
import re

import pytest
from playwright.sync_api import expect

from tests.systems.cosmos.importers.support import FILES

MARKUP = '<img src=x onerror="window.ran=1"><blink>b</blink> **c** [d](http://example.com) ![e](x) :red[f] $g$'


def header(app):
    return app.page.locator(".sv-batch")


@pytest.mark.slow
def test_rows_and_assumptions_are_changed_in_place(app):
    app.open().upload(FILES / "requests.jsonl")
    expect(header(app)).to_contain_text("3 samples")
    app.choose("Pick one request", "0 · drive")
    expect(header(app)).to_contain_text("193 tokens")
    app.enter("Vision width", 640)
    expect(header(app)).to_contain_text("373 tokens")
    assert "pixels: [9, 192, 640]" in app.page.get_by_label("Config text").input_value()
    app.main.get_by_text("Where each value came from").click()
    expect(app.page.locator(".sv-origins")).to_contain_text(re.compile(r"your edit vision width\swas 320640"))
    app.enter("Vision width", 3)
    expect(app.main.get_by_test_id("stAlert")).to_contain_text("less than one latent cell")
    expect(app.page.get_by_label("Vision width", exact=True)).to_have_value("640")
    app.enter("Or pack together", "1-7")
    expect(app.main.get_by_test_id("stAlert").first).to_contain_text("there is no request 3")
    app.enter("Or pack together", "1-2")
    expect(header(app)).to_contain_text("2 samples")


def test_a_model_file_then_a_request_combine_and_part_again(app):
    app.open().upload(FILES / "model.yaml").upload(FILES / "request.json")
    expect(header(app)).to_contain_text("request.json + model.yaml381 tokens")
    app.page.get_by_role("button", name="Pack without").click()
    expect(header(app)).to_contain_text("request.json621 tokens")


def stays_text(app):
    assert app.page.evaluate("window.ran") is None
    assert app.page.locator('img[src="x"], blink, a[href*="example.com"], .katex').count() == 0


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"model_mode": "wam", "name": MARKUP, "prompt": MARKUP}) + '\n{"model_mode": "wam"}',
        json.dumps({MARKUP: 1, "samples": [{"text": 1, MARKUP: 1}]}),
    ],
    ids=["requests", "message"],
)
def test_markup_in_an_imported_file_or_a_message_stays_text(app, content):
    app.open().upload(("**<blink>n.json", content.encode()))
    if "wam" in content:
        app.choose("Pick one request", "0 · ")
        app.main.get_by_text("Where each value came from").click()
        expect(app.page.locator(".sv-origins")).to_contain_text(MARKUP[:30])
    expect(app.main).to_contain_text("<blink>b</blink> **c**")
    stays_text(app)


@pytest.mark.slow
def test_markup_in_a_config_stays_text_on_each_page_and_in_csv(app):
    splits = [{"length": 6, "mode": "causal", "name": MARKUP}, {"length": 6, "mode": "full", "name": "=1+1"}]
    config = {"layout": "splits", "name": MARKUP, "description": MARKUP, "samples": [{"splits": splits}]}
    app.open().upload(("a.json", json.dumps(config).encode()))
    stays_text(app)
    app.go("Mask")
    app.page.mouse.click(*app.cell(3, 2))
    app.settle().page.mouse.move(*app.cell(4, 1))
    expect(app.page.locator(".sv-tip").first).to_contain_text("<img src=x")
    stays_text(app)
    app.go("Layout")
    expect(header(app)).to_contain_text(MARKUP)
    stays_text(app)
    with app.page.expect_download() as download:
        app.page.get_by_role("button", name="CSV of").first.click()
    with open(download.value.path(), encoding="utf-8", newline="") as stream:
        cells = {cell for row in csv.reader(stream) for cell in row}
    assert MARKUP in cells
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)
