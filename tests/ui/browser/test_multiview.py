"""Cameras on the Mask, Positions and Compare pages, and both systems' forms."""

import pytest
from playwright.sync_api import expect


@pytest.mark.slow
def test_a_click_paints_cameras_by_frames(app):
    app.open("Mask", sample="multiview-tiny")
    app.page.mouse.click(*app.point(0.9, 0.9))
    expect(app.main).to_contain_text("What it sees, by view and frame")
    expect(app.main).to_contain_text("the key is a control of another view")
    app.settle().open("Positions", sample="multiview-tiny", positions="Clocks")
    expect(app.main).to_contain_text("One instant, from camera to camera")


def test_one_click_packs_the_clips_as_the_other_system(app):
    app.open("Compare", sample="qwen-image-and-video", compare="Two in detail")
    app.main.get_by_role("button", name="Pack as cosmos3-nano").click()
    expect(app.settle().main).to_contain_text("attention within it is both ways")


@pytest.mark.slow
def test_the_forms_add_cameras_and_videos(app):
    app.open(sample="multiview-tiny").main.get_by_role("tab", name="Form").click()
    expect(app.settle().enter("Views", 5).main).to_contain_text("65 tokens")
    app.open(sample="qwen-timestamps").main.get_by_role("tab", name="Form").click()
    app.settle().main.get_by_role("button", name="Add image").click()
    expect(app.settle().main).to_contain_text("351 tokens")
