"""The pages' Python side, without a browser."""

import re

import pytest

from seqviz.formats.files import File
from seqviz.ui.gallery import samples
from seqviz.ui.state.uploads import take_files
from tests.support import SAMPLES
from tests.ui.support import PAGES, shown, start

# One sample of each family. The slow tests open the rest.
QUICK = set({re.split("[-/]", key)[0]: key for key in reversed(samples())}.values())


def test_the_gallery_lists_every_sample_file():
    files = [path for pattern in ("*.*", "faults/*.*") for path in SAMPLES.glob(pattern)]
    assert {sample.file.path for sample in samples().values()} == set(files)
    assert len({sample.name for sample in samples().values()}) == len(files)


@pytest.mark.parametrize(
    "key", [pytest.param(key, marks=() if key in QUICK else pytest.mark.slow) for key in samples()]
)
def test_every_sample_opens_on_every_page(key):
    app = start(sample=key)
    batch = app.session_state["workspace"].batch
    assert (batch.name, batch.description) == (samples()[key].name, samples()[key].description)
    for page in ["app.py", *PAGES]:
        text = shown(app.switch_page(page).run())
        if page not in ("pages/Plan.py", "pages/Run.py"):
            assert f"{batch.layout.length:,} tokens" in text, page
        assert [error.value for error in app.error] == [], page


@pytest.mark.parametrize("view", ["Clocks", "3D", "Rotary angles"])
@pytest.mark.parametrize("key", ["tiny-sound-and-actions", "large-million-tokens", "tiny-noise-mask"])
def test_each_view_of_positions_draws_or_offers_a_sample(key, view):
    app = start(sample=key, positions=view).switch_page("pages/Positions.py").run()
    assert not app.exception
    has_nothing = key == "tiny-noise-mask"  # one row of positions, no rates and no model
    assert (len(app.get("plotly_chart")), len(app.info)) == ((0, 1) if has_nothing else (1, 0))


@pytest.mark.parametrize("key", ["tiny-video-with-actions", "attention-strided-dilated"])
def test_every_side_that_compare_offers_is_drawn(key):
    app = start(sample=key, compare="Two in detail").switch_page("pages/Compare.py").run()
    options = app.selectbox("choice-b").options
    assert {"Flip: supertokens", "Flip: layer", "Flip: implementation", "Flip: window"} < set(options)
    for option in options:
        assert "What changed" in shown(app.selectbox("choice-b").select(option).run()), option


def test_one_click_shows_a_standard_batch_as_supertokens():
    app = start(sample="cosmos-policy").switch_page("pages/Supertokens.py").run()
    next(button for button in app.button if "supertokens" in button.label).click().run()
    assert "4 slots + 391 patches" in shown(app)


@pytest.mark.parametrize(("page", "choice"), [("Probe", "changed"), ("Positions", "in_sample")])
@pytest.mark.parametrize("idle", [8, 63])
def test_an_idle_request_is_said_to_have_no_tokens(page, choice, idle):
    app = start(sample="speculative-serving-step", positions="Rotary angles", **{choice: str(idle)})
    assert "64 samples" in shown(app.switch_page(f"pages/{page}.py").run())
    assert any(f"Sample {idle} has no tokens" in caption.value for caption in app.caption)


@pytest.mark.parametrize(("sample", "run"), [(7, "121 to 130"), (10, "131 to 136")])
def test_a_partial_leak_test_runs_next_to_an_idle_request(monkeypatch, sample, run):
    monkeypatch.setattr("seqviz.ui.views.probe_leaks._MOST_QUERIES", 100)
    app = start(sample="speculative-serving-step", changed=str(sample)).switch_page("pages/Probe.py").run()
    text = shown(next(button for button in app.button if button.label == "Run the test").click().run())
    assert f"No other sample moved with sample {sample}" in text and f"Only tokens {run} were run" in text


def leak_test(**parameters):
    app = start(**parameters).switch_page("pages/Probe.py").run()
    return shown(next(button for button in app.button if button.label == "Run the test").click().run())


def test_the_leak_test_finds_a_leak_on_a_layer_that_is_not_in_view():
    text = leak_test(sample="attention-grid-leak", layer="1")
    assert "Leak: 8 outputs" in text and "on layer 0" in text and "each of 2 distinct layers" in text
    assert "not the model's" in text
    assert "moved with sample 0 on this layer" in leak_test(sample="attention-grid-leak", layer="1", changed="0")


def test_reach_draws_text_and_gives_padding_no_sample():
    app = start(sample="tokens-left-padded")
    token = int(app.session_state["workspace"].batch.view.padding.argmax())
    app = start(sample="tokens-left-padded", query=str(token)).switch_page("pages/Reach.py").run()
    text = shown(app)
    assert "belongs to no sample" in text and "Of its sample" not in text and "Along the sequence" in text


@pytest.mark.parametrize("page", ["Mask", "Positions", "Reach", "Compare"])
def test_a_layer_is_named_with_its_kind(page):
    layers = start(sample="trace-hybrid-leak").session_state["workspace"].batch.layers
    number = next(n for n, layer in enumerate(layers) if layer.kind == "recurrent")
    app = start(sample="trace-hybrid-leak", layer=str(number), layers=str(number + 1))
    app.switch_page(f"pages/{page}.py").run()
    said = shown(app) + " ".join(caption.value for caption in app.caption).replace("\\", "")
    assert f"layer {number}: " in said and "recurrent" in said and not app.error


def test_the_controls_move_the_view():
    app = start(sample="attention-strided-dilated").switch_page("pages/Mask.py").run()
    app.number_input("layer").set_value(2).run().toggle("tiles").set_value(True).run()
    assert app.session_state["workspace"].view.tiles
    app.switch_page("pages/Reach.py").run().number_input("-frame").set_value(2).run()
    view = app.session_state["workspace"].view
    assert (view.layer, view.tiles) == (2, False) and "video frame 2" in shown(app)


def test_positions_that_nobody_gave_are_drawn_only_on_request():
    app = start()
    take_files(app.session_state["workspace"], [File("ids.json", b'{"input_ids": [[5, 6, 7, 8]]}')])
    app.switch_page("pages/Positions.py").run()
    assert "positions are not known" in app.warning[0].value
    assert [toggle.key for toggle in app.toggle] == ["choice-assumed"]
    assert app.toggle("choice-assumed").set_value(True).run().toggle("choice-by_segment") and not app.exception


def test_the_margin_toggle_travels_in_the_address():
    app = start(sample="cosmos-policy").switch_page("pages/Positions.py").run()
    address = dict(app.toggle("choice-less_margin").set_value(False).run().query_params)
    assert not start(**address).switch_page("pages/Positions.py").run().toggle("choice-less_margin").value


def test_bad_text_stays_in_the_editor_and_the_batch_on_screen():
    app, text = start(), "samples:\n  - vison: {latent: [1, 2, 2]}\n"
    app.text_area[0].set_value(text).run()
    assert "line 2" in app.error[0].value and "`vision`" in app.error[0].value
    assert "Two robot clips" in shown(app.switch_page("pages/Mask.py").run())
    assert app.switch_page("app.py").run().text_area[0].value == text


@pytest.mark.parametrize(
    "parameters",
    [{"config": "AAAA"}, {"sample": "../app"}, {"sample": "tiny-noise-mask", "q": "x"}, {"config": "A", "v": "2"}],
)
def test_a_bad_link_gets_a_message_and_a_working_app(parameters):
    app = start(**parameters)
    assert len(app.error) == 1 and "tokens" in shown(app)
