import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from seqviz.token_rows import save_rows
from tests.systems.audio.support import tone, wav_bytes
from tests.systems.token_rows.files import even_rows, flip, place_of
from tests.ui.browser.driver import App, server


@pytest.mark.slow
def test_a_large_file_shows_any_row_and_verifying_names_the_changed_one(browser, tmp_path):
    path = tmp_path / "large.safetensors"
    save_rows(even_rows(rows=50_000, width=100), path)
    flip(path, place_of(path, "token_ids", 31_234 * 100 + 7))
    with server(lambda port: [sys.executable, "-m", "seqviz", "app", str(path), f"--port={port}"]) as (url, _):
        app = App(browser, url).open("Token_rows").enter("Row", 49_999)
        expect(app.page.locator(".sv-header")).to_contain_text("rows 48,000–49,999")
        expect(app.page.locator(".sv-viewer")).to_contain_text("row 49999")
        app.main.get_by_role("button", name="Verify all rows").click()
        expect(app.main.get_by_role("alert")).to_contain_text("row 31234 was changed")
        app.main.get_by_role("button", name="Show row 31234").click()
        expect(app.page.locator(".sv-viewer")).to_contain_text("changed after hashing")
        app.settle().main.get_by_role("button", name="Open its mask").click()
        expect(app.page.locator(".sv-header h1")).to_have_text("Mask")
        assert app.settle().drawn() == [[123_400, 123_500]] * 2
        assert app.script_errors == []
        app.context.close()


def test_clicking_the_tape_lists_that_row(app):
    app.open("Token_rows", sample="token-rows-prompts-and-answers").page.mouse.click(*app.point(0.9, 0.5))
    expect(app.page.get_by_label("Row", exact=True)).to_have_value("3")
    expect(app.main.locator(".sv-heading").first).to_contain_text("Row 3")
    app.settle().main.get_by_role("button", name="Verify all rows").click()
    expect(app.main).to_contain_text("Verified: 4 rows")


@pytest.mark.slow
def test_an_uploaded_wav_is_drawn_with_its_chunks(app):
    app.open("Audio", sample="tiny-noise-mask")
    expect(app.main).to_contain_text("This batch has no audio clips")
    stereo = np.stack([tone(48_000 * 40)] * 2, axis=1)
    app.upload(("take.wav", wav_bytes(stereo, rate=48_000, bits=24, extensible=True)))
    expect(app.main.get_by_test_id("stPlotlyChart")).to_contain_text("40.00 s · 640,000 samples in 2 chunks")
    app.go("Home")
    assert 'file: "take.wav"' in app.page.get_by_label("Config text").input_value()
