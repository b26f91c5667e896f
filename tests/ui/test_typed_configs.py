"""Every page opens on the configs that a user is likely to type: the smallest of each layout, and the manual's."""

import re

import pytest

from seqviz.core.registry import packers
from seqviz.formats.files import File
from seqviz.ui.state.uploads import take_files
from tests.support import ROOT
from tests.ui.support import PAGES, shown, start

SMALLEST = {
    "audio": (
        "layout: audio\n"
        "options: {audio_in_token_id: 90, audio_out_token_id: 91, pad_token_id: 0,"
        " audio_stream_bos_id: 1024, audio_stream_eos_id: 1025}\n"
        "samples: [{input_ids: [1]}]"
    ),
    "cosmos": "samples: [{text: 1}]",
    "interleaved": "layout: interleaved\nsamples: [{items: [{text: 1}]}]",
    "qwen_vl": "layout: qwen_vl\nsamples: [{items: [{text: 1}]}]",
    "speculative": "layout: speculative\nsamples: [{prefill: 1}]",
    "splits": "layout: splits\nsamples: [{splits: [{length: 1, mode: causal}]}]",
    "token_rows": "layout: token_rows\nsamples: [{prompt: 1, answer: 1}]",
    "tokens": "layout: tokens\nsamples: [{answer: 1}]",
}


def configs_in_the_manual():
    """The README's run by default, and the other pages' with the slow tests."""
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        blocks = re.findall(r"^```yaml\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
        marks = () if page == ROOT / "README.md" else pytest.mark.slow
        for number, text in enumerate(blocks):
            if re.search(r"^samples:", text, re.M):
                yield pytest.param(text, id=f"{page.stem}-{number}", marks=marks)


CONFIGS = [*(pytest.param(text, id=layout) for layout, text in SMALLEST.items()), *configs_in_the_manual()]


def opened_on(text):
    app = start()
    take_files(app.session_state["workspace"], [File("typed.yaml", text.encode())])
    assert app.session_state["workspace"].batch.config.source.name == "typed.yaml"
    return app


def test_every_layout_has_a_smallest_config():
    assert set(SMALLEST) == set(packers())


@pytest.mark.parametrize("text", CONFIGS)
def test_a_typed_config_opens_on_every_page(text):
    app = opened_on(text)
    length = app.session_state["workspace"].batch.layout.length
    app.session_state["editor-tabs"] = "Form"
    for page in ["app.py", *PAGES]:
        text = shown(app.switch_page(page).run())
        # Plan and Run are headed by their own data, and not by the open batch.
        assert f"{length:,} token" in text or page in ("pages/Plan.py", "pages/Run.py"), page
        assert [error.value for error in app.error] == [], page


@pytest.mark.slow
@pytest.mark.parametrize("text", CONFIGS)
def test_every_side_that_compare_offers_is_drawn_or_refused_with_a_message(text):
    app = opened_on(text).switch_page("pages/Compare.py").run()
    assert not app.exception
    app.session_state["workspace"].choices["compare"] = "Two in detail"
    app.run()
    options = [option for box in app.selectbox if box.key == "choice-b" for option in box.options]
    for option in options:
        drawn = shown(app.selectbox("choice-b").select(option).run())
        assert "What changed" in drawn or app.error, option
