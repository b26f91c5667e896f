"""All modes at once, in a browser."""

from playwright.sync_api import expect


def test_clicking_two_pictures_opens_them_in_detail(app):
    app.open("Compare", sample="tiny-video-with-actions")
    for name in ("the open batch", "Variant: temporal causal"):
        box = app.main.get_by_alt_text(f"The mask of {name}").bounding_box()
        app.page.mouse.click(box["x"] + 20, box["y"] + 20)
        app.settle()
    expect(app.main).to_contain_text("video_temporal_causal false → true")
    assert app.script_errors == []
