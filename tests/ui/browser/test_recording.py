"""A recording in the app."""

import pytest
from playwright.sync_api import expect

import seqviz
from tests.checks.planted_streams import DENOISED, Denoiser
from tests.ui.browser.driver import App


@pytest.mark.slow
def test_a_shown_recording_opens_on_every_page(browser, tmp_path):
    model = Denoiser(applies_mask=False)
    with seqviz.record(model) as recording:
        model(**DENOISED)
        model(**{name: value[:1] for name, value in DENOISED.items()})
    shown = seqviz.show(recording)
    try:
        app = App(browser, shown.url).open("Mask")
        app.page.screenshot(path=tmp_path / "mask.png")
        expect(app.go("Doctor").main).to_contain_text("stream-reads-padding")
        for title in ("Layout", "Positions", "Compare", "Reach", "Probe", "Runtime", "Home"):
            expect(app.go(title).main.get_by_test_id("stAlertContentError")).to_have_count(0)
        assert app.script_errors == []
        app.context.close()
    finally:
        shown.stop()
