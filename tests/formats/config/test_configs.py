"""Messages, presets, variants and editing."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.formats.config.editing import REMOVE, as_yaml, edit_text
from seqviz.formats.config.source import read_source
from tests.formats.config.support import CLEAN, each_syntax, line_of, problems
from tests.systems.cosmos.importers.support import opened

CLIP = {"text": 3, "vision": {"latent": [2, 4, 4]}}


@each_syntax
def test_all_problems_come_together_with_file_line_path_and_nearest_key(syntax):
    text = CLEAN[syntax].replace("latent_patch_size", "patch_size").replace("24", "-1").replace("condition_", "cond_")
    assert problems(text, "my.cfg") == (
        f"my.cfg: line {line_of(text, 'patch_size')}: options.patch_size: unknown key. "
        "Did you mean `latent_patch_size`?",
        f"my.cfg: line {line_of(text, '-1')}: samples[0].vision.fps: -1 will not do. Give at least 0.001.",
        f"my.cfg: line {line_of(text, 'cond_')}: samples[0].vision.cond_frames: unknown key. "
        "Did you mean `condition_frames`?",
    )


def test_problems_come_in_the_order_of_their_lines():
    found = problems("samples:\n  - txet: hi\n    vision: {pixels: [17, 480]}\nnmae: x\n", "my.cfg")
    assert [problem.split(": ")[1] for problem in found] == ["line 2", "line 3", "line 4"]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("samples:\n  - text: 1\n  - text: 1\n    vision: {pixels: [1, 8, 8]}\n", 4),
        ('{"samples": [\n{"text": 1}, // one\n{"text": 1,\n"vision": {"pixels": [1, 8, 8]}}]}', 4),
        ("[[samples]]\ntext = 1\n[[samples]]\ntext = 1\n[samples.vision]\npixels = [1, 8, 8]\n", 5),
    ],
)
def test_a_problem_in_packing_has_its_line_too(text, line):
    assert problems(text)[0].startswith(f"f: line {line}: samples[1].vision: 8×8 pixels")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"sampels": [CLIP]}, "sampels: unknown key. Did you mean `samples`?"),
        ({"samples": [{"Text": 3}]}, "Did you mean `text`?"),
        ({"samples": []}, "Give at least 1"),
        ({"samples": [CLIP], "layout": "split"}, "Did you mean `splits`?"),
        ({"samples": [CLIP], "preset": "cosmos4"}, "Use one of cosmos3-nano"),
        ({"samples": [CLIP], "version": 2}, "reads version 1, not 2"),
        ({"samples": [{"text": {"length": 2, "ids": [1]}}]}, "only one of"),
        ({"samples": [CLIP], "options": {"position_embedding_type": "mrope"}}, "'unified_3d_mrope'"),
        ({"samples": [CLIP], 5: 1}, "5"),
    ],
)
def test_messages_for_a_dict(data, message):
    with pytest.raises(SeqvizError) as error:
        seqviz.pack(data)
    assert message in str(error.value)


def test_a_flood_of_problems_is_cut_short():
    found = problems({"samples": [{"txt": 1}] * 5_000})
    assert (len(found), "more problems" in found[-1]) == (51, True)


def test_a_missing_file(tmp_path):
    for path in (tmp_path / "absent.yaml", tmp_path):
        with pytest.raises(SeqvizError, match="cannot be opened"):
            seqviz.pack(path)


def test_a_preset_fills_in_and_the_config_wins():
    options = {"latent_patch_size": 1, "base_fps": None, "max_num_tokens": None}
    spec = seqviz.read_config({"preset": "Cosmos3-Super", "options": options, "samples": [CLIP]}).spec
    assert (spec.options.latent_patch_size, spec.options.base_fps, spec.options.max_num_tokens) == (1, 24, None)
    assert (spec.options.unified_3d_mrope_temporal_modality_margin, spec.options.action_dim) == (15_000, 64)
    assert (spec.model.num_layers, spec.model.num_heads, spec.model.mlp_size) == (64, 64, 25_600)
    assert spec.attention.implementation is None


def test_a_preset_gives_another_layout_only_its_model():
    splits = [{"splits": [{"length": 2, "mode": "Causal"}]}]
    assert seqviz.pack({"layout": "splits", "preset": "cosmos3-super", "samples": splits}).num_layers == 64


def test_a_variant_merges_maps_and_replaces_lists():
    variants = {"wide": {"options": {"latent_patch_size": 1}}, "one": {"samples": [{"text": 5}]}, "same": None}
    data = {"options": {"latent_patch_size": 2, "base_fps": 30}, "samples": [CLIP, CLIP], "variants": variants}
    before = copy.deepcopy(data)
    assert [seqviz.pack(data, variant=name).layout.length for name in variants] == [74, 6, 26]
    assert seqviz.read_config(data).variant("wide").spec.options.base_fps == 30
    assert data == before
    with pytest.raises(SeqvizError, match="Use one of: wide, one, same"):
        seqviz.pack(data, variant="narrow")


def test_a_variants_problems_are_reported_once_at_its_own_line():
    found = problems("samples: [{txt: 1}]\nvariants:\n  a: {name: A}\n  b:\n    options: {base_fp: 2}\n")
    assert [problem.split(": ")[1:3] for problem in found] == [
        ["line 1", "samples[0].txt"],
        ["line 5", "variants.b.options.base_fp"],
    ]


@pytest.mark.parametrize("syntax", ["yaml", "toml"])
def test_editing_keeps_comments_and_the_lines_it_does_not_touch(syntax):
    text = "# Mine.\n" + CLEAN[syntax].replace("24\n", "24  # as filmed\n")
    assert edit_text(read_source("f", text), {("samples", 0, "vision", "fps"): 30}) == text.replace("24", "30")


@each_syntax
def test_editing_adds_appends_and_removes(syntax):
    source = read_source("f", CLEAN[syntax])
    before = copy.deepcopy(source.data)
    edits = {("attention", "cp_world_size"): 2, ("samples", 1): {"text": 4}, ("samples", 0, "vision"): REMOVE}
    after = read_source("f", edit_text(source, edits))
    samples = [{"text": before["samples"][0]["text"]}, {"text": 4}]
    assert after.data == before | {"attention": {"cp_world_size": 2}, "samples": samples}
    assert (after.syntax, source.data) == (syntax, before)


def test_editing_one_alias_leaves_the_other():
    source = read_source("f", "samples:\n  - &clip {text: 3}\n  - *clip\n")
    assert opened(edit_text(source, {("samples", 1, "text"): 9})).layout.document_lens.tolist() == [4, 10]


def test_a_very_large_config_is_edited_as_plain_data():
    source = read_source("f", f"name: {'x' * 600_000}\nsamples: [{{text: 3}}]\n")
    assert opened(edit_text(source, {("samples", 0, "text"): 9})).layout.length == 10


def test_null_cannot_be_written_in_toml_so_the_text_becomes_yaml():
    source = read_source("f", edit_text(read_source("f", CLEAN["toml"]), {("options", "max_num_tokens"): None}))
    assert (source.syntax, source.data["options"]["max_num_tokens"]) == ("yaml", None)


WORDS = st.sampled_from(
    ["1e4", "No", "tRue", "~", "007", "<<", " ", "\n", "  ", "\\", '"', ": ", "# ", "é", "word " * 20]
)
TEXT = st.lists(WORDS | st.text(max_size=4), max_size=12).map("".join)


@given(st.lists(TEXT | st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none(), max_size=3), TEXT)
def test_generated_yaml_reads_back_as_the_same_data(values, text):
    data = {"name": text, "samples": [{"text": text, "values": values}]}
    assert read_source("f", as_yaml(data)).data == data
