"""Real sizes, in a laptop's window."""

import json

import pytest
from playwright.sync_api import expect

import seqviz
from seqviz.core.layout.naming import describe_token
from tests.support import SAMPLES
from tests.ui.browser.driver import PATIENCE_MS

CLIP = "cosmos-video-with-sound"
LAPTOP = {"width": 1280, "height": 720}


@pytest.fixture
def app(app):
    app.page.set_viewport_size(LAPTOP)
    return app


def hovered(app, across, down):
    app.page.mouse.move(*app.point(across, down))
    return app.page.locator(".sv-tip").first.text_content()


def reopened(app):
    """The address alone, in a tab that has no work of its own."""
    address = app.page.url
    app.page.close()
    app.page = app.context.new_page()
    app.page.set_default_timeout(PATIENCE_MS)
    app.page.set_viewport_size(LAPTOP)
    app.page.goto(address)
    app.page.locator(".sv-header").wait_for()
    return app.settle()


@pytest.mark.slow
def test_a_real_clip_opens_by_segment_where_gestures_and_links_work(app):
    layout = seqviz.pack(SAMPLES / f"{CLIP}.yaml").layout
    app.open("Mask", sample=CLIP)
    expect(app.main).to_contain_text("Not to scale. By token, text and sound are too thin to see.")
    box = app.main.locator(".sv-viewer .main-svg").first.bounding_box()
    assert box["y"] + box["height"] <= 720
    tip = hovered(app, 0.005, 0.9)
    query = int(tip.split()[1].rstrip(":").replace(",", ""))
    assert tip.startswith(f"query {query:,}: {describe_token(layout, query)} · one of 196\nkey 0: ")
    app.page.mouse.click(*app.point(0.005, 0.9))
    expect(app.main.locator(".sv-verdict")).to_contain_text(f"Query {query:,} sample 0 · sound frame")

    # The token under the pointer stays there.
    app.settle().wheel(app.point(0.1, 0.9), 5)
    (q0, q1), (_, k1) = view = app.drawn()
    assert 44_172 < q0 < query < q1 and k1 <= 12
    assert reopened(app).drawn() == view

    app.main.get_by_test_id("stButton").get_by_role("button", name="Show all").click()
    app.settle().main.get_by_text("By segment", exact=True).click()
    assert "video frame 4" in hovered(app.settle(), 0.5, 0.9)
    expect(reopened(app).go("Layout").main).not_to_contain_text("Not to scale")


@pytest.mark.slow
def test_compare_steps_between_differences_and_links_to_the_pair(app):
    def dump(window):
        ids = [list(range(4096))]
        return json.dumps({"input_ids": ids, "position_ids": ids, "context": {"sliding_window": window}}).encode()

    app.open().upload(("a.json", dump(128)), ("b.json", dump(129))).go("Compare")
    verdict = app.main.locator(".sv-verdict")
    expect(verdict).to_contain_text("First of 3,968 differing pairs")
    app.main.locator(".st-key-step-chevron_right button:visible").click()
    expect(verdict).to_contain_text("(query 129, key 1)")
    (q0, q1), _ = app.settle().drawn()
    assert q0 < 129 < q1 <= q0 + 24

    app.open("Compare", sample=CLIP, compare="Two in detail")
    app.page.mouse.click(*app.point(0.9, 0.5, subplot="x5y5"))
    expect(verdict).to_contain_text("and key sample 0 · sound frame")
    said = app.settle().main.locator(".sv-verdict").inner_text()
    assert reopened(app).main.locator(".sv-verdict").inner_text() == said
