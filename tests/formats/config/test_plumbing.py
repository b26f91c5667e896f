import csv

import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.analysis.compare.changes import Comparison
from seqviz.formats.config.decoding import decode
from seqviz.formats.config.editing import REMOVE, apply_edits, edit_text
from seqviz.formats.config.source import read_source
from seqviz.formats.files import File
from tests.formats.config.support import problems
from tests.systems.audio.support import tone


@settings(max_examples=300)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff`")))
def test_any_utf8_is_read_as_such(text):
    assert decode(f"a: {text}".encode()) == f"a: {text}"


@pytest.mark.parametrize("text", ["a: é", "t: “€5” – ok…", "length\n1\xa0234\n"])
def test_short_windows_1252(text):
    assert decode(text.encode("cp1252")) == text


@pytest.mark.parametrize("caption", ["你好世界", "A long caption about a café. " * 20])
def test_one_stray_byte_is_refused(caption):
    (problem,) = problems(f"samples:\n- text: {caption}\n".encode() + b"# caf\xe9\n")
    assert "Save it as UTF-8" in problem


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(4))
def test_the_start_of_a_file_may_end_inside_a_character(encoding, shift):
    text = "x" * shift + "length 🎙🎙 世界\n" * 50
    start = File("f", text.encode(encoding)).start(256)
    assert len(start) > 80 and text.startswith(start)


JSON = '{\n  // mine\n  "name": "a", /* kept */\n  "samples": [\n    {"text": 3}, # first\n    {"text": 4},\n  ],\n}\n'


@pytest.mark.parametrize(
    "edits",
    [
        {("name",): "b, c"},
        {("name",): REMOVE},
        {("options", "base_fps"): 30, ("options", "action_dim"): 8},
        {("samples", 2): {"text": [1, 2]}},
        {("samples", 0): REMOVE},
        {("samples", 1): REMOVE, ("samples", 0, "text"): REMOVE},
    ],
)
def test_a_form_edit_keeps_a_json_configs_comments(edits):
    source = read_source("a.json", JSON)
    text = edit_text(source, edits)
    assert read_source("a.json", text).data == apply_edits(source.data, edits)
    assert all(comment in text for comment in ("// mine", "/* kept */", "# first"))


def test_a_toml_error_never_names_a_line_inside_a_string():
    (problem,) = problems('description = """\n[[samples]]\nrepeat = 1\n"""\n[[samples]]\ntext = 3\nrepeat = 0\n')
    assert problem.startswith("f: line 7: samples[0].repeat")


def test_planning_leaves_the_csv_module_alone(tmp_path):
    before = csv.field_size_limit()
    (tmp_path / "a.csv").write_text(f'input_ids\n"{list(range(40_000))}"\n')
    assert seqviz.plan(tmp_path / "a.csv", 50_000).dataset.tokens == 40_000
    assert csv.field_size_limit() == before < 200_000


@pytest.mark.parametrize("form", ["FLAC", "MP3"])
def test_compressed_sound(form, tmp_path):
    soundfile.write(tmp_path / "take", tone(16_000), 16_000, format=form)
    assert seqviz.pack(tmp_path / "take").to_dict()["chunks"] == [[[0, 16_000]]]
    assert seqviz.audio.read_wav(tmp_path / "take").audio.numpy() == pytest.approx(tone(16_000), abs=0.15)


def test_tokens_of_no_kind_are_not_called_tokens_twice():
    a, b = (seqviz.pack({"sample_lens": [length]}) for length in (4, 32))
    assert "Only B has 28 tokens." in Comparison(a, b).sentences()


def test_a_config_that_is_no_dump_still_gets_its_own_message():
    with pytest.raises(SeqvizError, match="Did you mean `samples`"):
        seqviz.pack({"sampels": [{"text": 3}]})
