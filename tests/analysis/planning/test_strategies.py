import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from scripts.make_sample_mix import mix
from seqviz.analysis.planning.settings import OVERFLOWS, STRATEGIES
from tests.analysis.planning import naive
from tests.support import SAMPLES

MIX = SAMPLES / "datasets" / "video-mix.csv"
quick = settings(max_examples=60, deadline=None, derandomize=True)
LENGTHS = st.lists(st.integers(1, 40) | st.sampled_from([3, 7, 20]), min_size=1, max_size=120)
BUDGETS = st.integers(1, 90)


@pytest.mark.parametrize("strategy", STRATEGIES)
@quick
@given(
    st.lists(st.integers(0, 60), min_size=1, max_size=150),
    BUDGETS,
    st.sampled_from(OVERFLOWS),
    st.integers(1, 5),
    st.booleans(),
)
def test_every_sample_is_accounted_for_within_the_budget_and_the_same_each_time(
    strategy, lengths, budget, overflow, ranks, shuffle
):
    plan, again = (
        seqviz.plan(lengths, budget, strategy, overflow=overflow, ranks=ranks, shuffle=shuffle) for _ in range(2)
    )
    figures, rows = plan.to_dict(), plan.assignment().to_pylist()
    assert (figures, rows) == (again.to_dict(), again.assignment().to_pylist())

    placed, counts, used = [0] * len(lengths), [0] * len(lengths), [0] * plan.packs
    for row in rows:
        if row["pack"] is not None:
            assert row["start"] == placed[row["sample"]]
            assert (row["step"], row["rank"]) == divmod(row["pack"], ranks)
            placed[row["sample"]] += row["length"]
            counts[row["sample"]] += 1
            used[row["pack"]] += row["length"]
    placed, counts, lengths = np.array(placed), np.array(counts), np.array(lengths)
    assert [row["sample"] for row in rows if row["pack"] is None] == np.flatnonzero(counts == 0).tolist()
    assert all(0 < tokens <= budget - padding for tokens, padding in zip(used, plan.pack_padding, strict=True))
    assert (placed <= lengths).all()
    if strategy != "wrapped":
        assert (counts[lengths <= budget] <= 1).all()
    assert (figures["dropped"], figures["dropped_tokens"]) == ((counts == 0).sum(), lengths[counts == 0].sum())
    assert (figures["split"], figures["split_tokens"]) == ((counts > 1).sum(), lengths[counts > 1].sum())
    assert figures["truncated"] == ((placed > 0) & (placed < lengths)).sum()
    assert figures["tokens"] == sum(used) + figures["dropped_tokens"] + figures["truncated_tokens"] == lengths.sum()
    assert figures["lower_bound"] <= figures["packs"]
    assert all(0 <= figures[share] <= 1 for share in ("fill", "idle", "mix_distance", "loss_share"))


@pytest.mark.parametrize("strategy", ["sequential", "bfd", "bagel"])
@settings(quick, max_examples=150)
@given(LENGTHS, BUDGETS)
def test_a_strategy_follows_its_rule(strategy, lengths, budget):
    assert naive.packs_of(seqviz.plan(lengths, budget, strategy)) == getattr(naive, strategy)(lengths, budget)


@settings(quick, max_examples=150)
@given(LENGTHS, BUDGETS, st.integers(1, 12), st.none() | st.integers(1, 6))
def test_cosmos_follows_its_rule(lengths, budget, lookahead, cap):
    plan = seqviz.plan(lengths, budget, "cosmos", lookahead=lookahead, max_samples=cap)
    assert naive.packs_of(plan) == naive.cosmos(lengths, budget, lookahead, cap)


def test_bfd_follows_its_rule_across_stretches(monkeypatch):
    monkeypatch.setattr("seqviz.analysis.planning.strategies.best_fit._SAMPLES_AT_ONCE", 37)
    lengths = np.random.default_rng(0).integers(1, 30, 400).tolist()
    assert naive.packs_of(seqviz.plan(lengths, 50)) == naive.bfd(lengths, 50)


def test_bfd_follows_its_rule_on_lengths_past_16_bits():
    lengths = np.random.default_rng(0).integers(1, 300_000, 400).tolist()
    assert naive.packs_of(seqviz.plan(lengths, 400_000)) == naive.bfd(lengths, 400_000)


def test_cosmos_needs_strictly_less_than_the_budget():
    assert naive.packs_of(seqviz.plan([10, 5, 5, 4], 10, "cosmos")) == [[1, 3], [2]]


def test_cosmos_may_cap_the_count_instead():
    plan = seqviz.plan([90_000, 5, 6, 7, 8], strategy="cosmos", max_samples=2)
    assert (naive.packs_of(plan), plan.budget) == ([[0, 1], [2, 3], [4]], 90_005)


def test_bagel_loses_the_sample_that_meets_a_full_buffer():
    plan = seqviz.plan([15_000] * 54, 36_864, "bagel")
    assert 52 not in plan.pieces.sample
    assert naive.packs_of(plan) == naive.bagel([15_000] * 54, 36_864)


def test_padded_pads_each_batch_to_its_longest():
    figures = seqviz.plan([5, 2, 3, 3, 1], 10, "padded").to_dict()
    assert (figures["packs"], figures["padding_tokens"], figures["fill"]) == (3, 3, 14 / 30)
    with pytest.raises(seqviz.SeqvizError, match="pad to as many as 15 tokens"):
        seqviz.plan([5, 2, 3, 3, 1], 10, "padded", max_samples=3)


def test_wrapped_cuts_at_every_multiple_of_the_budget():
    rows = seqviz.plan([3, 9, 1], 4, "wrapped").assignment().select(["sample", "start", "length", "pack"])
    assert [tuple(row.values()) for row in rows.to_pylist()] == [
        (0, 0, 3, 0),
        (1, 0, 1, 0),
        (1, 1, 4, 1),
        (1, 5, 4, 2),
        (2, 0, 1, 3),
    ]


def test_the_shipped_mix_is_what_its_script_writes():
    assert MIX.read_text() == mix()


def test_balanced_meets_its_target_on_the_shipped_mix():
    ours, shuffled = seqviz.plan(MIX, 45_056, "balanced", ranks=8), seqviz.plan(MIX, 45_056, ranks=8, shuffle=True)
    assert ours.idle < 0.02 < shuffled.idle
    assert ours.packs <= 1.01 * shuffled.packs
    assert ours.mix_distance < shuffled.mix_distance


@pytest.mark.parametrize("seed", range(20))
def test_balanced_meets_its_target_on_any_such_mix(seed):
    random = np.random.default_rng(seed)
    shapes = random.choice([[1, 960, 960], [189, 192, 320], [189, 480, 832]], 5_000, p=random.dirichlet([2, 2, 2]))
    table = dict(zip(("frames", "height", "width"), shapes.T, strict=True))
    table["text_length"] = random.integers(4, random.integers(20, 400), 5_000)
    ours, bfd = (seqviz.plan(table, 45_056, strategy, ranks=8) for strategy in ("balanced", "bfd"))
    assert ours.idle < 0.02
    assert ours.packs <= 1.01 * bfd.packs


@pytest.mark.parametrize("count", [300, 3_000, 40_000])
def test_balanced_stays_as_full_as_bfd_where_dealing_packs_badly(count):
    lengths = np.random.default_rng(1).integers(200, 1_000, count) // np.random.default_rng(2).integers(1, 4, count)
    ours = seqviz.plan(lengths, 1_000, "balanced", ranks=4)
    assert ours.packs <= 1.01 * seqviz.plan(lengths, 1_000).packs
    assert 0 < ours.pack_tokens.min() <= ours.pack_tokens.max() <= 1_000


def test_the_seed_shuffles_the_steps():
    a, b = (seqviz.plan(MIX, 45_056, "balanced", ranks=8, seed=seed).step_flops.max(axis=1) for seed in (0, 1))
    assert a.tolist() != b.tolist()
    assert abs(np.corrcoef(a, np.arange(len(a)))[0, 1]) < 0.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0}, "budget: 0 will not do"),
        ({"strategy": "ffd"}, "strategy: 'ffd' will not do"),
        ({"ranks": -1}, "ranks: -1 will not do"),
        ({"preset": "llama"}, "no preset 'llama'"),
        ({"max_samples": 4}, "Only padded and cosmos"),
        ({"budget": 1, "overflow": "split"}, "cuts is over the limit"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(seqviz.SeqvizError, match=message):
        seqviz.plan([2_000_000_000], **options)
