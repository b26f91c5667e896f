import numpy as np
import pytest

import seqviz
from seqviz import SeqvizError, cosmos
from seqviz.analysis.attention.explain import explain
from seqviz.core.masks.leaks import leaks
from seqviz.systems.cosmos.attention.runtime import VisionItems, plan_runtime
from tests.support import SAMPLES, as_strings, vectors

KERNEL = {"head_dim": 128, "device": "cpu", "dtype": None, "requires_grad": False}
SUPERTOKENS = {"video_temporal_causal": True, "position_embedding_type": "unified_3d_mrope"}


@pytest.mark.filterwarnings("ignore:The .* token grid")
@vectors("natten-params")
def test_natten_parameters(case):
    given = dict(case["input"])
    try:
        if given.pop("mode") == "spatial":
            result = {"layers": cosmos.generate_natten_metadata(**given, **KERNEL)}
        else:
            shapes = given.pop("token_shapes")
            result = {"layers": cosmos.generate_temporal_causal_natten_metadata(shapes, **given, **KERNEL)}
    except SeqvizError:
        result = {"refused": True}
    assert result == case["expected"]


def runtime_of(given):
    splits = iter(zip(given["split_lens"], given["attn_modes"], strict=True))
    samples = [[] for _ in given["sample_lens"]]
    edges, position = np.cumsum(given["sample_lens"]), 0
    for length, mode in splits:
        samples[np.searchsorted(edges, position + length)].append({"length": length, "mode": mode})
        position += length
    layout = seqviz.pack({"layout": "splits", "samples": [{"splits": each} for each in samples]}).layout
    keys = ("video_temporal_causal", "num_action_tokens_per_supertoken", "null_action_supertokens")
    media = VisionItems([tuple(shape) for shape in given["token_shapes"]], *(given[key] for key in keys))
    options = {key: given[key] for key in ("implementation", "natten_parameter_list", "cp_world_size")}
    return plan_runtime(
        layout, media, num_layers=len(given["natten_parameter_list"] or []) or given["layer"] + 1, **options
    )


@vectors("effective-masks")
def test_effective_masks(case):
    try:
        runtime = runtime_of(case["input"])
        zeroed = [key for run in zip(*runtime.zeroed, strict=True) for key in range(*run)]
        result = {"mask": as_strings(runtime.mask(case["input"]["layer"]).dense()), "zero_value_keys": zeroed}
    except SeqvizError:
        result = {"refused": True}
    assert result == case["expected"]


def video(latent=(4, 6, 6), options=None, vision=None, **attention):
    samples = [{"text": 2, "vision": {"latent": list(latent), **(vision or {})}}]
    return seqviz.pack({"options": options or {}, "attention": attention, "samples": samples})


def rules(batch):
    return {finding.rule: finding for finding in batch.findings}


def test_actions_shift_later_grids_across_samples():
    batch = seqviz.pack(SAMPLES / "attention-grid-leak.yaml")
    assert [leaks(batch.mask(layer), batch.layout).count() for layer in (0, 1)] == [32, 0]
    finding = rules(batch)["grids-do-not-tile"]
    assert (finding.severity, finding.tokens) == ("error", (13, 14, 15, 16))
    assert "32 pairs leak" in finding.message
    assert explain(batch.layout, batch.mask(), 22, 13).leak


def test_one_slot_count_for_unlike_samples_leaks_or_overruns():
    given = {
        "implementation": "three_way",
        "split_lens": [1, 8, 1, 4],
        "attn_modes": ["causal", "full"] * 2,
        "sample_lens": [9, 5],
        "token_shapes": [[2, 1, 2]] * 2,
        "natten_parameter_list": None,
        "layer": 0,
        "video_temporal_causal": True,
        "null_action_supertokens": False,
        "cp_world_size": 1,
    }
    with pytest.raises(SeqvizError, match="need 16 rows"):
        runtime_of(given | {"num_action_tokens_per_supertoken": 2})
    shifted = runtime_of(given | {"num_action_tokens_per_supertoken": 0})
    assert not shifted.mask(0).allows(10, 10)


def test_irregular_splits_are_drawn_literally_and_reported():
    splits = [{"length": 2, "mode": mode} for mode in ("causal", "full", "causal")]
    batch = seqviz.pack(
        {"layout": "splits", "attention": {"implementation": "two_way"}, "samples": [{"splits": splits}]}
    )
    assert batch.mask().allows(2, 5) and not batch.declared_mask().allows(2, 5)
    assert rules(batch)["ordinal-pairing"].severity == "error"


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        ({"vision": {"context": [{"latent": [4, 6, 6]}]}}, "items-isolated"),
        ({"natten_parameter_list": [{"window_size": [2, 2, 2], "strides": 2}]}, "natten-setting-ignored"),
        ({"natten_parameter_list": [{"3d": {"window_size": [2, 2, 2]}, "stride": 2}]}, "natten-setting-ignored"),
        ({"options": SUPERTOKENS}, "natten-setting-ignored"),
        ({"latent": (4, 1, 8), "natten_parameter_list": [{"window_size": [2, 2]}]}, "axis-dropped"),
    ],
)
def test_surprises_get_a_warning(arguments, rule):
    window = {"natten_parameter_list": [{"window_size": [2, 2, 2]}]}
    assert not video(**window).findings
    assert rules(video(**window | arguments))[rule].severity == "warning"


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"window_size": [2, 7, 2]}, "layer 1: on the height axis of 6 tokens, the window is 7. Use 2 to 6"),
        ({"window_size": [2, 2, 3], "dilation": [1, 1, 3]}, "layer 1: on the width axis .* use 1 to 2"),
        ({"window_size": [2, 2, 2], "stride": [3, 1, 1]}, "layer 1: on the time axis .* Use 1 to 2"),
        ({"window_size": [2, 2, 2, 2]}, "layer 1: .* 1 to 3 axes"),
        ({"3d": None, "2d": {"window_size_float": [0.5, 0.5], "dilation_float": 2.0}}, "profile 2d: .* 0.0 to 1.0"),
    ],
)
def test_a_bad_parameter_names_its_layer_axis_and_remedy(layer, message):
    with pytest.raises(SeqvizError, match=message):
        video(natten_parameter_list=[None, layer])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": SUPERTOKENS, "implementation": "two_way"}, "needs three_way"),
        ({"natten_parameter_list": [None], "implementation": "flex"}, "needs three_way"),
        ({"implementation": "flex", "cp_world_size": 2}, "cannot be sharded"),
        ({"options": {"include_end_of_generation_token": True}, "implementation": "two_way"}, "closing token"),
        ({"latent": (3, 1, 1), "options": SUPERTOKENS, "implementation": "three_way"}, "unsupported"),
    ],
)
def test_a_named_implementation_refuses_what_the_original_does(arguments, message):
    with pytest.raises(SeqvizError, match=message):
        video(**arguments)


@pytest.mark.parametrize("implementation", ["flex", "two_way", "three_way"])
def test_dense_layers_equal_the_declared_mask(implementation):
    batch = video(implementation=implementation)
    assert batch.mask(35).dense().equal(batch.declared_mask().dense())
    with pytest.raises(SeqvizError, match="0 to 35"):
        batch.mask(36)


def test_an_explanation_names_the_axis_that_excludes_the_key():
    batch = video(natten_parameter_list=[{"window_size": [2, 3, 3]}])
    verdict = explain(batch.layout, batch.mask(), 4, 4 + 5 * 6)
    assert not verdict.allowed
    assert (
        verdict.reason == "the key is outside the window on height: the query, at 0, sees 0 to 2, and the key is at 5"
    )
