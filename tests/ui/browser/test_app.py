import base64
import io
import re

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect
from safetensors.torch import save

import seqviz
from seqviz.cli import main
from seqviz.core.layout.naming import describe_token
from tests.support import ROOT, SAMPLES
from tests.ui.browser.driver import App, server

CLIP = SAMPLES / "cosmos-video-with-sound.yaml"
TITLES = ["Home", *sorted(path.stem.replace("_", " ") for path in (ROOT / "pages").glob("*.py"))]


def picture(app, number=0):
    """The opacity of each pixel of a mask, as the browser was sent it."""
    sources = app.page.evaluate("document.querySelector('.sv-viewer').data.filter(t => t.source).map(t => t.source)")
    return np.array(Image.open(io.BytesIO(base64.b64decode(sources[number].partition(",")[2]))).convert("RGBA"))[..., 3]


def assert_exact(app, mask, number=0):
    opacity = picture(app, number)
    shares = mask.tile(*app.drawn(), opacity.shape)
    assert np.array_equal(opacity > 0, shares > 0) and np.array_equal(opacity == 255, shares == 1)


def drag(app, start, end):
    app.page.mouse.move(*app.point(*start))
    app.page.mouse.down()
    app.page.mouse.move(*app.point(*end), steps=6)
    app.page.mouse.up()
    app.settle()


def downloaded(app, button):
    with app.page.expect_download() as download:
        button.click()
    return download.value.path()


def test_upload_zoom_click_and_compare(app):
    batch = seqviz.pack(CLIP)
    app.open().upload(CLIP)
    expect(app.page.locator(".sv-batch")).to_contain_text(f"Video with sound{batch.layout.length:,} tokens (estimated)")

    app.go("Mask").main.get_by_text("By segment", exact=True).click()
    assert_exact(app.settle(), batch.mask())
    app.wheel(app.point(0.5, 0.5), 20)
    (q0, q1), (k0, k1) = app.drawn()
    assert abs(q0 - 22_184) < 150 and abs(k0 - 22_184) < 150 and q1 - q0 < 60 and k1 - k0 < 60
    assert_exact(app, batch.mask())

    app.enter("Number", 0).choose("Jump to", "token").enter("Number", 10)
    app.page.mouse.move(*app.cell(20, 3))
    tip = f"query 20: {describe_token(batch.layout, 20)}\nkey 3: {describe_token(batch.layout, 3)}"
    assert app.page.locator(".sv-tip").text_content() == tip
    app.page.mouse.click(*app.cell(3, 20))
    expect(app.main.locator(".sv-verdict")).to_contain_text(
        "It does not see the key, because the key lies in a later split"
    )
    app.page.mouse.click(*app.cell(20, 25))
    expect(app.main.locator(".sv-verdict")).to_contain_text("It sees the key")
    expect(app.main).to_contain_text("What it sees of sample 0's video")

    app.go("Compare").main.get_by_text("Two in detail", exact=True).click()
    app.settle()
    expect(app.main).to_contain_text("video_temporal_causal false → true")
    app.page.mouse.dblclick(*app.point(0.5, 0.5))
    app.settle().wheel(app.point(0.5, 0.5, subplot="x3y3"), 6)
    assert 3_000 < app.drawn()[0][1] - app.drawn()[0][0] < 8_000
    assert_exact(app, seqviz.pack(CLIP, variant="temporal causal").mask(), 1)
    assert app.drawn(chart=1)[1] == app.drawn()[1]


def test_the_screen_is_blank_wherever_no_pair_is_allowed(app):
    """The coarse overview lies under the sharp picture, and must not show through it."""
    mask = seqviz.pack(SAMPLES / "attention-sliding-window.yaml").mask()
    app.open("Mask", sample="attention-sliding-window", q="19000-21000", k="19000-21000")
    box = app.page.locator('.sv-viewer .nsewdrag[data-subplot="xy"]').bounding_box()
    screen = np.array(Image.open(io.BytesIO(app.page.screenshot(clip=box))).convert("RGB"))
    painted = (screen < 250).any(axis=2)
    allowed = torch.from_numpy(mask.tile(*app.drawn(), painted.shape) > 0).float()
    # The plot need not start on a whole pixel, so two pixels around any colour, and the outline, are left out.
    near = torch.nn.functional.max_pool2d(allowed[None], 5, 1, 2)[0].numpy() > 0
    inside = np.s_[3:-3, 3:-3]
    assert painted[inside].any() and not near[inside].all()
    assert not (painted & ~near)[inside].any()


# Two new pictures in a row, and three notches of the wheel while the first is still being drawn.
DURING_A_REDRAW = """([x, y]) => {
    const plot = document.querySelector('.sv-viewer'), viewer = plot.parentElement.seqvizViewer;
    const image = viewer.data.data.find((trace) => trace.source);
    for (const padding of [' ', '  ']) {
        image.source = image.source.trim() + padding;
        viewer.draw();
    }
    for (let n = 0; n < 3; n++) plot.dispatchEvent(new WheelEvent('wheel', {clientX: x, clientY: y, deltaY: -120}));
}"""


def test_gestures_during_a_redraw_all_count(app):
    app.open("Mask", sample="cosmos-video-with-sound", by_segment=False)
    (_, length), _ = app.drawn()
    app.page.evaluate(DURING_A_REDRAW, app.point(0.5, 0.5))
    (q0, q1), _ = app.settle().drawn()
    assert q1 - q0 == pytest.approx(length * np.exp(-0.36 * 3), abs=2)
    assert_exact(app, seqviz.pack(CLIP).mask())


@pytest.mark.slow
def test_drag_pans_and_shift_drag_boxes(app):
    mask = seqviz.pack(SAMPLES / "attention-sliding-window.yaml").mask()
    app.open("Mask", sample="attention-sliding-window", q="10000-12000", k="10000-12000")
    drag(app, (0.75, 0.5), (0.25, 0.5))
    assert np.allclose(app.drawn(), [[10_000, 12_000], [11_000, 13_000]], atol=12)
    app.page.keyboard.down("Shift")
    drag(app, (0.25, 0.5), (0.5, 0.75))
    assert np.allclose(app.drawn(), [[11_000, 11_500], [11_500, 12_000]], atol=20)
    assert_exact(app, mask)


@pytest.mark.slow
def test_declared_applied_layers_and_jumps(app):
    batch = seqviz.pack(SAMPLES / "attention-strided-dilated.yaml")
    app.open("Mask", sample="attention-strided-dilated", by_segment=False).enter("Layer", 2)
    expect(app.main).to_contain_text("dilation 2×2×3")
    assert_exact(app, batch.mask(2))
    app.choose("Jump to", "frame").enter("Number", 3)
    assert app.drawn() == [[18 + 3 * 240, 18 + 4 * 240]] * 2
    app.main.get_by_text("Declared", exact=True).click()
    assert_exact(app.settle(), batch.declared_mask())
    app.main.get_by_text("128-token tiles").click()
    expect(app.main).to_contain_text("partial tile")
    app.main.locator(".st-key-layer-strip .nsewdrag").click(position={"x": 90, "y": 55}, force=True)
    expect(app.main).to_contain_text("layer 1: three_way")


def test_a_bad_upload_keeps_the_batch_and_puts_the_text_in_the_editor(app):
    text = "name: Mine\nsamples:\n  - vision: {latent: [2, 2]}\n    timestpe: 1\n"
    app.open().upload(("mine.yaml", text.encode()))
    expect(app.main.get_by_test_id("stAlert")).to_contain_text(re.compile("mine.yaml: line 3.*line 4.*timestep", re.S))
    expect(app.page.locator(".sv-batch")).to_contain_text("Two robot clips")
    editor = app.page.get_by_label("Config text")
    expect(editor).to_have_value(text)
    editor.fill(text.replace("[2, 2]", "[2, 2, 2]").replace("timestpe", "timestep"))
    app.main.get_by_role("button", name="Apply").first.click()
    expect(app.page.locator(".sv-batch")).to_contain_text("Mine10 tokens")
    expect(app.main.get_by_test_id("stAlert")).to_have_count(0)


@pytest.mark.slow
def test_the_form_and_the_text_stay_in_step(app):
    app.open().main.get_by_role("tab", name="Form").click()
    app.settle().enter("Latent", "3, 4, 8")
    expect(app.page.locator(".sv-batch")).to_contain_text("58 tokens")
    app.main.get_by_text("Options", exact=True).click()
    app.settle().main.get_by_text("Video temporal causal").click()
    expect(app.page.locator(".sv-batch")).to_contain_text("66 tokens")
    app.main.get_by_role("tab", name="Config").click()
    editor = app.settle().page.get_by_label("Config text")
    text = editor.input_value()
    assert "latent: [3, 4, 8]" in text and "action: {steps: 8, fps: 12}" in text
    assert downloaded(app, app.main.get_by_role("button", name="Download config")).read_text() == text
    editor.fill(text.replace("[3, 4, 8]", "[3, 2, 2]"))
    editor.press("Control+Enter")
    app.settle().main.get_by_role("tab", name="Form").click()
    expect(app.page.get_by_label("Latent", exact=True)).to_have_value("3, 2, 2")


def test_two_uploads_are_compared_with_each_other(app):
    app.open().upload(("a.yaml", b"samples: [{text: 3}]"), ("b.json", b'{"samples": [{"text": 5}]}')).go("Compare")
    expect(app.main).to_contain_text("Only B has 2 caption tokens")
    address = app.page.url
    app.open()
    app.page.goto(address)
    expect(app.main).to_contain_text("Only B has 2 caption tokens")


@pytest.mark.slow
def test_the_address_opens_the_same_view_on_a_fresh_server(app, browser):
    app.open().upload(SAMPLES / "attention-strided-dilated.yaml").go("Mask").enter("Layer", 2)
    app.wheel(app.point(0.4, 0.4), 8).page.mouse.click(*app.point(0.5, 0.3))
    verdict = app.settle().main.locator(".sv-verdict").inner_text()
    with server() as (url, _):
        other = App(browser, url)
        other.page.goto(app.page.url.replace(app.url, url))
        expect(other.main).to_contain_text("layer 2: three_way")
        assert (other.settle().drawn(), other.main.locator(".sv-verdict").inner_text()) == (app.drawn(), verdict)
        other.context.close()


@pytest.mark.slow
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_page_keeps_the_batch_and_fits_the_window(browser, url, theme):
    app = App(browser, url, theme).open(sample="cosmos-temporal-causal")
    for title in TITLES:
        subject = {"Plan": "video-mix.csv", "Run": "batches"}.get(title, "Temporal-causal world model")
        expect(app.go(title).page.locator(".sv-batch")).to_contain_text(subject)
        assert app.main.evaluate("main => main.scrollWidth <= main.clientWidth"), title
        if title in ("Home", "Layout", "Mask", "Positions", "Supertokens", "Reach", "Runtime", "Probe"):
            box = app.main.locator(".js-plotly-plot").first.bounding_box()
            assert box["y"] + box["height"] <= 900, title
    assert (app.script_errors, app.outside_requests) == ([], [])
    app.context.close()


@pytest.mark.slow
def test_tabs_never_see_each_others_uploads(browser, url):
    tabs = [App(browser, url).open() for _ in range(3)]
    for number, tab in enumerate(tabs):
        tab.upload(("same.yaml", f"name: Tab {number}\nsamples: [{{text: {number + 10}}}]".encode()))
    for number, tab in enumerate(tabs):
        expect(tab.go("Mask").page.locator(".sv-batch")).to_contain_text(f"Tab {number}{number + 11} tokens")
        assert tab.drawn()[0] == [0, number + 11]
        tab.context.close()


@pytest.mark.slow
def test_the_probe_confirms_a_leak_and_takes_uploaded_vectors(app):
    app.open("Probe", sample="attention-grid-leak").main.get_by_role("button", name="Run the test").click()
    expect(app.main.locator(".sv-verdict")).to_contain_text("Leak: 8 outputs of other samples moved.")
    expect(app.main.locator(".sv-verdict")).to_contain_text("exactly those that the mask predicts")
    app.main.get_by_text("Your own q and k").click()
    vectors = save({"q": torch.ones(34, 4, 8), "k": torch.ones(34, 2, 8)})
    app.main.locator("input[type=file]").set_input_files(
        {"name": "qk.safetensors", "mimeType": "x/y", "buffer": vectors}
    )
    expect(app.main).to_contain_text("your q and k")
    expect(app.settle().go("Mask").go("Probe").main).to_contain_text("your q and k")


def test_reach_answers_for_a_chosen_token(app):
    app.open("Reach", sample="attention-strided-dilated", key=2897).enter("Frame", 2)
    expect(app.main).to_contain_text("The first, after 6 layers, is sample 0 · video frame 3")
    expect(app.main).to_contain_text("video frame 11 · row 11, column 19 does after 6 layers")


def test_downloads(app):
    app.open("Layout", sample="tiny-video-with-actions", k="8-12")
    table = downloaded(app, app.main.get_by_role("button", name="CSV of 4 tokens")).read_text().splitlines()
    assert [line.split(",")[0] for line in table] == ["index", "8", "9", "10", "11"]
    with Image.open(downloaded(app, app.main.locator(".sv-viewer .modebar-btn").first)) as image:
        assert image.format == "PNG" and image.width > 1000
    app.page.get_by_text("Share", exact=True).click()
    report = downloaded(app, app.page.get_by_role("button", name="Report"))
    assert "<h1>Two robot clips</h1>" in report.read_text()


@pytest.mark.parametrize("files", [1, 2])
def test_a_report_draws_offline_and_keeps_text_as_text(app, tmp_path, files):
    markup = "</script><img src=x onerror=alert(1)>"
    config, report = tmp_path / "a.yaml", tmp_path / "report.html"
    config.write_text(
        (SAMPLES / "supertokens-training.yaml").read_text().replace("name: Training", f"name: '{markup}'")
    )
    with pytest.raises(SystemExit):
        main(["report", *[str(config)] * files, "-o", str(report)])
    app.url = report.as_uri()
    app.page.goto(app.url)
    expect(app.page.locator(".js-plotly-plot")).to_have_count(5 if files == 1 else 3)
    expect(app.page.locator(".imagelayer image, .im image").first).to_have_attribute(
        "href", re.compile("data:image/png")
    )
    expect(app.page.locator("h1")).to_contain_text(markup)
    expect(app.page.locator("pre").first).to_contain_text("video_temporal_causal")
    assert app.page.locator("img").count() == 0
