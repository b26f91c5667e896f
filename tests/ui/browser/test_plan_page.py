import io

import pandas as pd
import pytest
from playwright.sync_api import expect

import seqviz
from tests.support import SAMPLES

MIX = SAMPLES / "datasets" / "video-mix.csv"


def click_middle(app, locator):
    box = locator.bounding_box()
    app.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    app.page.wait_for_timeout(200)
    app.page.mouse.down()
    app.page.mouse.up()


def chart(app, name):
    return app.main.locator(f'[class*="st-key-plan-{name}"]')


@pytest.mark.slow
def test_a_clicked_pack_opens_in_the_other_pages(app):
    plan = seqviz.plan(MIX, 45_056, "cosmos", ranks=8)
    app.open("Plan", sample="tiny-noise-mask", plan_strategy="cosmos")
    expect(app.main.locator(".js-plotly-plot")).to_have_count(5)

    click_middle(app, chart(app, "load").locator(".scatterlayer .point").nth(2 * 48 + 5))
    expect(app.main).to_contain_text("Pack 42 is open")
    app.settle()

    click_middle(app, chart(app, "packs").locator(".barlayer .trace").nth(1).locator(".point").first)
    expect(app.main).to_contain_text("Pack 0 is open")
    app.settle().main.get_by_role("link", name="Layout").click()
    expect(app.main.locator(".sv-header h1")).to_have_text("Layout")
    expect(app.main.locator(".sv-batch")).to_contain_text(f"{plan.pack_tokens[0]:,} tokens")
    expect(app.main.get_by_text("Longest clip that fits")).to_be_attached()


@pytest.mark.slow
def test_an_upload_is_planned_and_its_assignment_downloaded(app):
    app.open("Plan", sample="tiny-noise-mask", plan_budget=100, plan_ranks=2, plan_strategy="sequential")
    app.upload(("bad.csv", b"id;Length\n1;60\n2;many\n"))
    expect(app.main.get_by_test_id("stAlert")).to_contain_text("line 3")

    app.upload(("mine.csv", b"id;Length\n1;60\n2;50\n3;40\n4;1.200\n"))
    expect(app.main.locator(".sv-figures")).to_contain_text("1 (1,200 tokens)")
    click_middle(app, chart(app, "strategies").locator(".barlayer .trace").first.locator(".point").nth(4))
    expect(app.main.get_by_text("Packs by bfd")).to_be_visible()

    app.settle().go("Layout").go("Plan")
    with app.page.expect_download() as download:
        app.main.get_by_role("button", name="Assignment as CSV").click()
    table = pd.read_csv(io.BytesIO(download.value.path().read_bytes()))
    assert table["pack"].fillna(-1).tolist() == [0, 1, 0, -1]


@pytest.mark.slow
def test_the_open_batch_stays_the_dataset_when_one_of_its_packs_is_opened(app):
    app.open("Plan", sample="large-mixed-training-pack", plan_ranks=2, plan_strategy="bfd")
    app.choose("Data", "Open batch")
    expect(app.main.get_by_text("9 samples, 74,000 tokens")).to_be_visible()
    click_middle(app, chart(app, "packs").locator(".barlayer .trace").nth(1).locator(".point").first)
    expect(app.main).to_contain_text("Pack 0 is open")
    expect(app.settle().main.get_by_text("9 samples, 74,000 tokens")).to_be_visible()


@pytest.mark.slow
def test_opening_pack_after_pack_evicts_no_upload(app):
    app.open().upload(("a.yaml", b"name: Mine\nlayout: tokens\nsamples: [{prompt: 3, answer: 2}]\n"))
    app.upload(("mine.csv", b"length\n" + b"44000\n" * 20))
    for pack in range(13):
        click_middle(app, chart(app.settle(), "packs").locator(".barlayer .point").nth(pack))
        expect(app.main).to_contain_text(f"Pack {pack} is open")
    expect(app.settle().choose("Open batch", "Mine").go("Layout").main.locator(".sv-batch")).to_contain_text("Mine")


@pytest.mark.slow
def test_a_row_that_may_be_a_total_is_settled_on_the_page(app):
    app.open("Plan").upload(("mine.csv", b"name,length\na,10\nb,20\nc,40\n,70\n"))
    expect(app.main.get_by_test_id("stAlert")).to_contain_text("line 5 is the sum")
    app.choose("Summary rows", "drop")
    expect(app.main.get_by_text("3 samples, 70 tokens")).to_be_visible()
