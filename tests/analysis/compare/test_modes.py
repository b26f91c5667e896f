"""Several modes at once: their numbers, sweeps, pictures, report and table."""

import re

import numpy as np
import pytest

import seqviz
from seqviz.analysis.compare.modes import modes_named, modes_of
from seqviz.analysis.compare.overview import METRICS, compare_modes
from seqviz.analysis.compare.sweeps import parse_values, settings_of, sweep
from seqviz.figures.report.modes import modes_report
from seqviz.figures.views.modes import ModeCards

PAIRS = METRICS[1]


def clip(frames=5, **config):
    samples = [{"text": {"length": 6}, "vision": {"latent": [frames, 16, 16], "fps": 12, "condition_frames": [0]}}]
    variants = {"causal": {"options": {"video_temporal_causal": True}}, "restated": {"samples": samples * 2}}
    return seqviz.pack({"preset": "cosmos3-nano", "samples": samples, "variants": variants, **config})


@pytest.fixture(scope="module")
def overview():
    return compare_modes(clip(), modes_of(clip()).values(), seqviz.check)


def test_every_kind_of_mode_has_the_numbers_of_its_dense_mask(overview):
    kinds = {mode.name.partition(":")[0] for mode in overview.summaries}
    assert kinds == {"the open batch", "Variant", "Rule", "System", "Flip"}
    for mode in overview.summaries:
        length, model = mode.batch.layout.length, mode.batch.model_config.dimensions
        dense = mode.batch.mask().tile(shape=(length, length)) > 0
        starts = range(0, length, 128)
        empty = [not dense[q : q + 128, k : k + 128].any() for q in starts for k in starts]
        assert mode.values == {
            "tokens": length,
            "allowed_pairs": dense.sum(),
            "tile_sparsity": pytest.approx(np.mean(empty)),
            "attention_flops": int(dense.sum()) * 4 * model.num_heads * model.head_dim * model.num_layers,
            "kv_bytes": length * 4 * model.num_kv_heads * model.head_dim * model.num_layers,
        }, mode.name


def test_sorting_and_new_findings(overview):
    pairs = [mode.values["allowed_pairs"] for mode in overview.sorted_by("Allowed pairs")]
    sparsities = [mode.values["tile_sparsity"] for mode in overview.sorted_by("Tile sparsity")]
    assert pairs == sorted(pairs) and sparsities == sorted(sparsities, reverse=True)
    chunks = next(mode for mode in overview.summaries if "chunk-causal" in mode.name)
    assert overview.to_dict(chunks)["new_findings"] == ["clean-reads-noisy"]
    assert overview.sorted_by("Findings")[-1].findings


def test_pictures_share_one_scale_or_say_that_they_do_not(overview):
    cards = ModeCards(overview)
    for mode in overview.summaries:
        card, share = cards.card(mode), mode.batch.layout.length / cards.frame_tokens
        assert float(re.search(r"width: ([\d.]+)%", card)[1]) == pytest.approx(100 * min(1, share), abs=0.06)
        assert ("Too long for the scale" in card) == (share > 1)


def test_a_sweep_of_frames_equals_packing_each_length_by_hand():
    modes = modes_named(clip(), ["causal", "restated", "sliding tiles"])
    lines = sweep(clip(), modes, settings_of(clip(), modes)["frames of vision.latent"], [2, 7], PAIRS).lines
    for mode in modes:
        assert lines[mode.name] == [mode.apply(clip(frames)).mask().count() for frames in (2, 7)]


def test_a_sweep_of_a_window_leaves_other_modes_flat():
    batch = seqviz.pack({"layout": "tokens", "samples": [{"answer": 10}]})
    modes = modes_named(batch, ["sliding window"])
    lines = sweep(batch, modes, settings_of(batch, modes)["keys in the window"], [1, 2], PAIRS).lines
    assert lines == {"the open batch": [55, 55], "Flip: sliding window": [10, 19]}


def test_a_point_that_cannot_be_packed_is_a_gap_with_a_reason():
    modes = modes_named(clip(), ["causal"])
    result = sweep(clip(), modes, settings_of(clip(), modes)["frames of vision.latent"], [2, 999_999_999], PAIRS)
    assert [[value is None for value in line] for line in result.lines.values()] == [[False, True]] * 2
    assert list(result.refused.values()) == ["Every mode at 999,999,999"]


@pytest.mark.parametrize("text", ["", "0", "2.5", "-1", "two", "1 2 3 4 5 6 7 8 9"])
def test_bad_values_of_a_sweep_are_refused(text):
    with pytest.raises(seqviz.SeqvizError, match="Give"):
        parse_values(text)


def test_the_report_has_every_mode_and_keeps_names_as_text():
    batch = clip(variants={"<marquee>": {}})
    page = modes_report(compare_modes(batch, modes_named(batch, ["<marquee>", "supertokens"]), seqviz.check))
    assert page.count('<div class="sv-mode">') == 3 and "<marquee>" not in page
