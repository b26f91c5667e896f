import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import seqviz
from seqviz.analysis.cost import attention_flops, batch_cost, format_bytes, format_flops, linear_flops
from seqviz.analysis.planning.settings import STRATEGIES
from seqviz.analysis.planning.trials import best_strategy, compare_strategies, sweep_budgets
from seqviz.core.model.shape import Dimensions
from seqviz.figures.views.datasets import lengths_figure, strategies_figure, sweep_figure
from seqviz.figures.views.packs import load_figure, packs_figure
from seqviz.systems.cosmos.longest_clips import longest_clips
from seqviz.systems.cosmos.schema import CosmosModel
from seqviz.ui.gallery import samples
from tests.support import SAMPLES

SHAPES = {
    "frames": [189, 1, 17, None, 61, 10],
    "height": [192, 250, 544, None, 192, 100],
    "width": [320, 256, 736, None, 320, 130],
    "text_length": [30, 0, 18, 700, 9, 4],
    "action_steps": [0, 0, 16, 0, 0, 3],
    "sound_frames": [196, 0, 0, 0, 0, 7],
}


def test_flops_are_those_that_torch_counts_in_a_layer():
    model = Dimensions(num_layers=1, num_heads=4, num_kv_heads=2, head_dim=8, hidden_size=24, mlp_size=40)
    x, linear = torch.zeros(10, 24), lambda x, size: x @ torch.zeros(x.shape[1], size)
    with FlopCounterMode(display=False) as counter:
        q, k, v = (linear(x, 8 * heads).view(10, heads, 8).transpose(0, 1) for heads in (4, 2, 2))
        out = (q @ k.repeat(2, 1, 1).mT).softmax(-1) @ v.repeat(2, 1, 1)
        x = linear(out.transpose(0, 1).flatten(1), 24)
        linear(linear(x, 40) * linear(x, 40), 24)
    counted = counter.get_flop_counts()["Global"]
    assert (attention_flops(100, model), linear_flops(10, model)) == (
        counted[torch.ops.aten.bmm],
        counted[torch.ops.aten.mm],
    )


def test_a_batch_costs_what_each_layer_applies():
    attention = {"natten_parameter_list": [None, {"window_size": [2, 2, 2]}, None]}
    batch = seqviz.pack({"attention": attention, "samples": [{"text": 3, "vision": {"latent": [4, 4, 4]}}]})
    pairs, cost = [int(batch.mask(layer).dense().sum()) for layer in range(3)], batch_cost(batch)
    assert pairs[1] < pairs[0]
    assert cost.attention_flops == 4 * sum(pairs) * 32 * 128
    assert cost.kv_bytes == 3 * 69 * 2 * 8 * 128 * 2


@pytest.mark.parametrize("key", samples())
def test_every_sample_has_a_cost_and_can_be_planned(key):
    batch = seqviz.pack(samples()[key].file.path)
    if batch.system == "cosmos":
        assert len(longest_clips(batch, 74_000)) == 5
    elif batch_cost(batch) is None:
        assert "states no model" in seqviz.plan(batch, batch.layout.length).to_dict()["notes"][-1]
        batch = batch.with_context({"num_layers": batch.num_layers, "num_heads": 2, "hidden_size": 8, "mlp_size": 8})
    plan = seqviz.plan(batch, batch.layout.length, "sequential")
    assert plan.to_dict()["attention_flops"] <= batch_cost(batch).attention_flops * (1 + 1e-9)
    opened = plan.batch(0).layout
    assert opened.segments.length[opened.segments.sample >= 0].sum() == plan.pack_tokens[0]


@pytest.mark.parametrize("name", ["cosmos-text-to-image", "cosmos-temporal-causal"])
def test_the_longest_clip_fits_and_one_more_latent_frame_does_not(name):
    config = seqviz.read_config(SAMPLES / f"{name}.yaml")
    for clip in longest_clips(seqviz.pack(config), 45_056, caption=100):
        sample = {"text": 100, "action": {"steps": 0}}
        fits, over = (
            seqviz.pack(
                config.overridden({"samples": [sample | {"vision": {"pixels": [frames, clip.height, clip.width]}}]})
            )
            for frames in (clip.frames, clip.frames + 4)
        )
        assert clip.tokens == fits.layout.length <= 45_056 < over.layout.length


def test_a_budget_may_be_too_small_for_one_frame():
    assert [clip.frames for clip in longest_clips(seqviz.pack({"samples": [{"text": 1}]}), 1_000)] == [13, 0, 0, 0, 0]


def test_a_720p_clip_is_priced_as_it_packs():
    plan = seqviz.plan({"frames": [189], "height": [720], "width": [1280], "text_length": [10]})
    assert plan.to_dict()["tokens"] == 44_160 + 10 + 2


@pytest.mark.parametrize("preset", [None, "cosmos3-super"])
@pytest.mark.parametrize("table", [SHAPES, [900, 3_100, 17, 17, 1_200, 1]], ids=["shapes", "lengths"])
@pytest.mark.parametrize("strategy", ["bfd", "wrapped", "sequential"])
def test_an_opened_pack_costs_what_the_plan_says(strategy, table, preset):
    plan = seqviz.plan(table, 3_000, strategy, overflow="split", preset=preset)
    for pack in range(plan.packs):
        batch = plan.batch(pack)
        cost = batch_cost(batch)
        assert batch.layout.length == plan.pack_tokens[pack]
        assert cost.attention_flops + cost.linear_flops == pytest.approx(plan.pack_flops[pack], rel=1e-12)


@pytest.mark.parametrize("table", [SHAPES, [900, 3_100, 17]], ids=["shapes", "lengths"])
def test_the_share_with_loss_is_that_of_the_packed_batch(table):
    plan = seqviz.plan(table, 50_000)
    layout = plan.batch(0).layout
    assert plan.to_dict()["loss_share"] == layout.loss_count / layout.length


def test_a_config_is_planned_with_its_own_budget_and_masks():
    batch = seqviz.pack(SAMPLES / "attention-sliding-window.yaml")
    assert seqviz.plan(batch).to_dict()["attention_flops"] == batch_cost(batch).attention_flops
    plan = seqviz.plan({"options": {"max_num_tokens": 25}, "samples": [{"text": 9, "repeat": 3}, {"text": 4}]})
    assert [plan.batch(pack).layout.document_lens.tolist() for pack in range(plan.packs)] == [[10, 10, 5], [10]]


def test_idle_share_and_mix_distance_leave_out_a_short_last_step():
    plan = seqviz.plan([100, 60, 100, 100, 7], 100, "sequential", ranks=2)
    slow, quick = (
        attention_flops(n * (n + 1) // 2, CosmosModel().dimensions) + linear_flops(n, CosmosModel().dimensions)
        for n in (100, 60)
    )
    assert plan.idle == pytest.approx(1 - (3 * slow + quick) / (4 * slow))
    whole, steps = np.array([300, 60, 7]) / 367, np.array([[100 / 160, 60 / 160, 0], [1, 0, 0]])
    assert plan.mix_distance == pytest.approx(np.abs(steps - whole).sum(axis=1).mean() / 2)


def test_amounts_have_three_digits():
    assert [format_flops(n) for n in (12, 999_700, 1.39e15)] == ["12 FLOP", "1 MFLOP", "1.39 PFLOP"]
    assert format_bytes(3 * 2**29) == "1.5 GiB"


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("table", [SHAPES, [2, 3] * 2_000], ids=["few", "summed"])
def test_the_bars_stack_up_to_each_pack(strategy, table):
    plan = seqviz.plan(table, 7_000, strategy, ranks=1)
    heights, tops = np.zeros(plan.packs), np.zeros(plan.packs)
    for bars in packs_figure(plan).select_traces({"type": "bar"}):
        np.add.at(heights, bars.x, bars.y)
        np.maximum.at(tops, bars.x, bars.base + bars.y)
    assert heights.tolist() == tops.tolist() == (plan.pack_tokens + plan.pack_padding).tolist()


def test_the_figures_show_the_plan():
    plan = seqviz.plan(SAMPLES / "datasets" / "video-mix.csv", 15_000, "cosmos", ranks=8)
    fits, over = lengths_figure(plan.dataset, plan.budget).data
    assert (sum(fits.y), sum(over.y)) == (6_000 - plan.to_dict()["dropped"], plan.to_dict()["dropped"])
    cells, markers = load_figure(plan, 3).data
    assert cells.z[:, 0] == pytest.approx(plan.pack_flops[24:32] / plan.pack_flops[24:32].max())
    assert [each[0] for each in markers.customdata] == (markers.x * 8 + markers.y).tolist()

    settings = plan.settings.model_copy(update={"budget": 45_056})
    compared, sweep = compare_strategies(plan.dataset, settings), sweep_budgets(plan.dataset, settings)
    assert best_strategy(compared) == "balanced"
    assert list(strategies_figure(compared, "cosmos").data[0].x) == [each["fill"] for each in compared.values()]
    assert sweep_figure(sweep, "cosmos", 45_056).data[-2].y[sweep.budgets.index(45_056)] == compared["cosmos"]["idle"]
