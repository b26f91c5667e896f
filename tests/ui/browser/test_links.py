"""A page's link carries that page's settings and no other page's."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from tests.ui.browser.driver import ROOT

MINE = ("a.yaml", b"samples: [{text: 3}]\n")
THEIRS = ("b.yaml", b"samples: [{text: 5}]\n")


def link(app):
    return dict(parse_qsl(urlsplit(app.page.url).query))


@pytest.mark.slow
def test_a_link_to_mask_forgets_compare_but_the_tab_does_not(app):
    app.open().upload(MINE, THEIRS).go("Compare").main.get_by_text("Cost", exact=True).click()
    compared = link(app.settle())
    assert (compared["b"], compared["below"], "b_config" in compared) == ("Batch: b.yaml", "Cost", True)

    assert link(app.go("Mask")).keys() == {"v", "file", "config"}
    assert link(app.reload().go("Compare")) == compared

    # Back undoes a setting that the earlier address does not name, and Forward makes it again.
    before = link(app.go("Mask"))
    app.main.get_by_text("By segment", exact=True).click()
    assert link(app.settle()) == before | {"by_segment": "True"}
    app.page.go_back()
    expect(app.settle().main.get_by_label("By segment", exact=True)).not_to_be_checked()
    app.page.go_forward()
    expect(app.settle().main.get_by_label("By segment", exact=True)).to_be_checked()
    assert link(app.go("Compare")) == compared | {"by_segment": "True"}


@pytest.mark.slow
def test_a_released_link_with_other_pages_settings_still_opens(app):
    stored = json.loads((ROOT / "tests" / "formats" / "released" / "link-1.json").read_text(encoding="utf-8"))
    app.open("Mask", **stored, b="Batch: Other", b_config=stored["config"], find="private words")
    assert app.drawn() == [[4, 20], [0, 16]]
    assert link(app).keys() == {*stored, "file"}
    assert link(app.go("Compare"))["b"] == "Batch: Other"
