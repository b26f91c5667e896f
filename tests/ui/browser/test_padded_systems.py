"""The Interleaved, Tokens and Speculative pages, and the rows of a padded batch."""

import pytest
from playwright.sync_api import expect


def click_chart(app, number, across, down):
    plot = app.main.get_by_test_id("stPlotlyChart").nth(number).locator(".nsewdrag").first
    box = plot.bounding_box()
    app.page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=3)
    expect(app.main.locator(".hovertext")).to_be_visible()
    app.page.mouse.down()
    app.page.mouse.up()


@pytest.mark.slow
def test_a_clicked_row_opens_in_the_mask_view(app):
    app.open("Layout", sample="tokens-right-padded")
    click_chart(app, 0, 0.8, 0.625)
    expect(app.main).to_contain_text("Row 2: 4 tokens, 8 of padding")
    expect(app.main.locator(".sv-viewer")).to_have_attribute("data-drawn", "[null,[24,36]]")
    app.settle().main.get_by_role("button", name="Open its mask").click()
    expect(app.main.locator(".sv-header h1")).to_have_text("Mask")
    expect(app.main.locator(".sv-viewer").first).to_have_attribute("data-drawn", "[[24,36],[24,36]]")


@pytest.mark.slow
def test_any_of_many_rows_is_within_reach(app):
    app.open("Layout", sample="tokens-many-rows", **{"batch-row": "nonsense"})
    click_chart(app, 1, 0.505, 0.2)
    expect(app.main.get_by_label("Row", exact=True)).to_have_value("512")
    app.settle().enter("Row", 1023)
    expect(app.main.get_by_test_id("stPlotlyChart").first).to_contain_text("row 1,023")
    assert "batch-row=1023" in app.page.url


def test_switching_to_padding_free_ends_the_leak(app):
    app.open("Tokens", sample="tokens-concatenated-leak")
    expect(app.main.locator(".sv-error")).to_contain_text("204 leaked pairs")
    app.main.get_by_role("button", name="Switch to padding-free").click()
    expect(app.main).to_contain_text("Padding-free · current")
    expect(app.main.locator(".sv-error")).to_have_count(0)


def test_deriving_the_offsets_closes_the_holes(app):
    app.open("Speculative", sample="speculative-wrong-offsets")
    holes = app.main.locator(".bartext", has_text="hole")
    expect(holes).to_have_count(6)
    app.main.get_by_text("Derived", exact=True).click()
    expect(holes).to_have_count(0)
    app.settle()
    assert "offsets=derived" in app.page.url


@pytest.mark.slow
def test_each_page_offers_a_sample_that_suits_it(app):
    app.open("Speculative", sample="tiny-noise-mask")
    for page, words in (("Speculative", "Flat stream"), ("Tokens", "leaked pairs"), ("Interleaved", "Extrapolated")):
        app.go(page).main.get_by_role("button", name="Open the sample").click()
        expect(app.main.get_by_test_id("stPlotlyChart").first).to_contain_text(words)
