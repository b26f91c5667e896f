import json
from dataclasses import replace
from itertools import permutations

import pytest
import yaml

import seqviz
from seqviz import SeqvizError
from seqviz.cli import main
from seqviz.core.batch import PackContext
from seqviz.formats.config.editing import edit_text
from seqviz.formats.files import File
from seqviz.formats.opening import open_files
from seqviz.systems.cosmos.importers.explaining import origin_notes
from seqviz.systems.cosmos.importers.imported import with_rows, without_models
from tests.systems.cosmos.importers.support import FILES, MODELS, generated, opened, origins, together

OWN = "name: mine\n# Keep this.\noptions: {latent_patch_size: 1, skip_text_tokens: false}\nsamples:\n  - text: 3\n"
OWN += "    vision: {latent: [2, 8, 8]}\n"
SPLITS = "layout: splits\nsamples: [{splits: [{length: 4, mode: causal}]}]\n"


def cosmos(**config):
    return {"model": {"config": config}}


def with_edit(batch, edits):
    """As the app's editor does it."""
    return replace(opened(edit_text(batch.config.source, edits)), origin=batch.origin)


@pytest.mark.parametrize("as_checkpoint", [False, True])
def test_a_cosmos_model_file(as_checkpoint):
    text = (FILES / "model.yaml").read_text()
    batch = opened(yaml.safe_load(text) if as_checkpoint else text)
    spec = batch.config.spec
    assert spec.options.model_dump(exclude_defaults=True) == {
        "cosmos_release": "2026-08",
        "latent_patch_size": 4,
        "position_embedding_type": "unified_3d_mrope",
        "unified_3d_mrope_reset_spatial_ids": False,
        "unified_3d_mrope_temporal_modality_margin": 500,
        "enable_fps_modulation": True,
        "base_fps": 30,
        "temporal_compression_factor": 8,
        "action_dim": 24,
        "max_num_tokens": 9000,
    }
    assert list(dict(spec.attention).values()) == ["", "two_way", "all_views", 128, None, 2, True]
    assert (spec.model.spatial_compression, spec.model.sound_fps) == (8, 50)
    assert generated(batch) == 24 * 6 * 10  # 189 frames of the file's tier, 320×192
    assert origins(batch)["vision frames"] == "assumption"


def test_a_fine_tuning_file():
    batch = seqviz.pack(FILES / "requests.jsonl", model=FILES / "finetune.toml")
    spec = batch.config.spec
    assert (spec.options.max_num_tokens, spec.options.base_fps, spec.attention.implementation) == (
        6000,
        16,
        "three_way",
    )
    assert origin_notes(batch) == ["finetune.toml allows at most 2 samples in a pack. This pack has 3."]
    assert seqviz.pack(FILES / "dataset.jsonl", model=FILES / "finetune.toml").layout.sample_count == 2


def test_a_diffusers_config():
    spec = seqviz.read_config(FILES / "transformer.json").spec
    options, model = spec.options, spec.model
    assert (options.latent_patch_size, options.base_fps, options.enable_fps_modulation) == (1, 20, False)
    assert options.unified_3d_mrope_temporal_modality_margin == 100
    assert (model.num_layers, model.num_heads, model.num_kv_heads, model.head_dim) == (6, 12, 4, 64)
    assert (model.rope_theta, model.mrope_section, model.mrope_interleaved) == (10000, (12, 10, 10), True)


def test_a_qwen_config_gives_the_network_and_markers_but_no_bos():
    spec = seqviz.read_config(FILES / "qwen.json").spec
    assert list(dict(spec.special_tokens).values()) == [901, 902, 903, None]
    model = spec.model
    assert (model.num_layers, model.num_heads, model.hidden_size, model.mlp_size) == (4, 8, 256, 1024)
    assert (model.rope_theta, model.mrope_section) == (20000, (6, 5, 5))


def test_an_earlier_qwen_config_is_flat_and_chunked():
    flat = {"model_type": "qwen2_5_vl", "hidden_size": 512, "num_attention_heads": 8, "eos_token_id": [7, 8]}
    spec = opened(flat | {"rope_scaling": {"mrope_section": [8, 12, 12]}, "vision_config": {}}).config.spec
    assert (spec.model.head_dim, spec.model.mrope_interleaved, spec.special_tokens.eos_token_id) == (64, False, 7)


def test_a_list_of_windows_gives_the_layer_count():
    windows = [{"window_size": [3, 3, 3]}, None]
    batch = opened(cosmos(joint_attn_implementation="three_way", natten_parameter_list=windows, resolution=256))
    assert batch.num_layers == 2
    assert batch.mask(0).count() < batch.mask(1).count()


def test_a_model_file_may_name_its_preset():
    assert opened(cosmos(resolution=256, vlm_config={"model_name": "x/Cosmos3-Super-R"})).num_layers == 64


def test_interpolations_are_not_expanded(monkeypatch):
    monkeypatch.setenv("PATCH", "8")
    batch = opened(cosmos(diffusion_expert_config={"patch_spatial": "${oc.env:PATCH}"}))
    assert batch.config.spec.options.latent_patch_size == 2
    assert "${oc.env:PATCH}" in origin_notes(batch)[0]


def test_minus_one_is_no_budget():
    assert opened(cosmos(max_num_tokens_after_packing=-1)).config.spec.options.max_num_tokens is None


def test_a_bad_value_is_reported_at_its_own_line():
    text = (FILES / "model.yaml").read_text().replace("patch_spatial: 4", "patch_spatial: big").replace("two_", "six_")
    with pytest.raises(SeqvizError) as error:
        opened(text, "m.yaml")
    assert [problem.split(": ")[:3] for problem in error.value.problems] == [
        ["m.yaml", "line 9", "model.config.diffusion_expert_config.patch_spatial"],
        ["m.yaml", "line 12", "model.config.joint_attn_implementation"],
    ]


def test_files_combine_in_any_order_together_or_in_turn():
    expected = seqviz.pack(FILES / "request.json", model=[FILES / "model.yaml", FILES / "finetune.toml"])
    assert generated(expected) == 4 * 8 * 10 + 52
    assert expected.config.spec.samples[0].sound.fps == 50
    sources = origins(expected)
    assert (sources["options.base_fps"], sources["options.action_dim"]) == ("file finetune.toml", "file model.yaml")
    for order in permutations(["request.json", "model.yaml", "finetune.toml"]):
        (at_once,) = together(*order)
        in_turn = None
        for name in order:
            (in_turn,) = together(name, current=in_turn)
        assert at_once.config.data == in_turn.config.data == expected.config.data


def test_model_files_of_one_kind_are_rivals():
    other = File("other.json", json.dumps(cosmos(diffusion_expert_config={"patch_spatial": 1})).encode())
    first, second = together("request.json", "model.yaml", other)
    assert [batch.config.spec.options.latent_patch_size for batch in (first, second)] == [4, 1]
    assert together(other, current=first)[0].config.data == second.config.data
    with pytest.raises(SeqvizError, match="of one kind"):
        seqviz.pack(FILES / "model.yaml", model=FILES / "model.yaml")


def test_a_model_file_sets_the_options_of_the_users_config_and_keeps_its_comments():
    user_batch = opened(OWN)
    (batch,) = together("model.yaml", current=user_batch)
    assert (batch.name, generated(user_batch), generated(batch)) == ("mine + model.yaml", 128, 8)
    assert "# Keep this." in batch.config.source.text
    assert batch.config.source.data == batch.config.data
    assert user_batch.config.data == yaml.safe_load(OWN)
    assert together(File("own", OWN.encode()), "model.yaml")[0].config.data == batch.config.data
    assert without_models(batch).config.data == user_batch.config.data


def test_a_request_that_nobody_edited_has_no_edits():
    assert "your edit" not in origins(together("requests.jsonl")[0]).values()


def test_edits_survive_other_rows_and_models():
    batch = with_rows(together("requests.jsonl")[0], [0])
    batch = with_edit(batch, {("samples", 0, "vision", "pixels", 2): 640, ("special_tokens", "bos_token_id"): 5})
    assert (origins(batch)["vision width"], origins(batch)["vision height"]) == ("your edit", "assumption")
    (batch,) = together("model.yaml", current=batch)
    assert batch.config.spec.samples[0].vision.pixels == (9, 192, 640)
    spec = with_rows(batch, [1, 2]).config.spec
    assert (spec.special_tokens.bos_token_id, spec.options.latent_patch_size, len(spec.samples)) == (5, 4, 2)


def test_another_layout_takes_only_a_qwen_config(tmp_path):
    splits = opened(SPLITS)
    assert together("qwen.json", current=splits)[0].num_layers == 4
    assert together("model.yaml", current=splits)[0].config.layout == "cosmos"
    (tmp_path / "splits.yaml").write_text(SPLITS)
    with pytest.raises(SeqvizError, match="is not one"):
        seqviz.pack(tmp_path / "splits.yaml", model=FILES / "model.yaml")


def test_a_bad_file_does_not_keep_the_others_from_opening():
    files = [File("bad.json", b"{"), *(File.at_path(FILES / name) for name in ("request.json", *MODELS))]
    result = open_files(files, PackContext())
    assert [len(batch.origin.models) for batch in result.batches] == [4]
    assert [problem.split(":")[0] for problem in result.problems] == ["bad.json"]


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(FILES / word) if "." in word else word for word in arguments])
    return stop.value.code, *capsys.readouterr()


def test_the_commands_take_model_files_and_rows(capsys):
    code, out, _ = run(capsys, "pack", "requests.jsonl", "--model", "model.yaml", "--rows", "1-2")
    assert code == 0
    for part in ("in 2 samples", "file model.yaml", "options.latent_patch_size = 4", "assumption", "mode default"):
        assert part in out
    assert run(capsys, "diff", "request.json", "request.json", "--model", "model.yaml")[0] == 0
    assert run(capsys, "diff", "request.json", "requests.jsonl", "--model", "model.yaml")[0] == 1
    code, _, err = run(capsys, "pack", "request.json", "--model", "request.json")
    assert (code, "not a model file" in err) == (2, True)
