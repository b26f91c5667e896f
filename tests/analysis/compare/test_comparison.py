import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.switches import switched, switches
from seqviz.core.layout.naming import describe_token
from seqviz.figures.views.comparison import SideBySide
from seqviz.systems.cosmos.switches import window_switch
from tests import naive, strategies
from tests.support import SAMPLES


@st.composite
def pairs(draw):
    samples = st.lists(strategies.video_samples(), min_size=1, max_size=3)
    first = draw(samples)
    return draw(strategies.packings(first)), draw(strategies.packings(draw(st.just(first) | samples)))


def allowed(config):
    names = naive.meanings(config)
    return {(names[q], names[k]) for q, k in seqviz.pack(config).mask().dense().nonzero().tolist()}


@settings(max_examples=150)
@given(pairs())
@pytest.mark.slow
def test_the_difference_is_that_of_the_pairs_by_meaning(configs):
    a, b = map(allowed, configs)
    comparison = Comparison(*map(seqviz.pack, configs))
    masks, union = comparison.masks, comparison.matching.union
    assert (masks.only_a, masks.only_b, masks.both) == (len(a - b), len(b - a), len(a & b))

    names = {}
    for config, runs, batch in zip(configs, (union.in_a, union.in_b), (comparison.a, comparison.b), strict=True):
        index, found = runs.find(np.arange(union.layout.length))
        for place in np.flatnonzero(found).tolist():
            assert names.setdefault(place, naive.meanings(config)[index[place]]) == naive.meanings(config)[index[place]]
        last = int(np.flatnonzero(found)[-1])
        assert describe_token(union.layout, last) == describe_token(batch.layout, index[last])
    assert len(set(names.values())) == union.layout.length
    edges = np.arange(union.layout.length + 1)
    for counts, expected in zip(masks.counts(edges, edges), (a - b, b - a, a & b), strict=True):
        assert {(names[q], names[k]) for q, k in np.argwhere(counts).tolist()} == expected

    knots = np.stack(SideBySide(comparison, ("a", "b")).knots)
    assert (np.diff(knots) > 0).all() and not knots[:, 0].any()


@settings(max_examples=60)
@given(pairs())
def test_moved_positions_are_counted_token_by_token(configs):
    a, b = (
        dict(zip(naive.meanings(config), zip(*seqviz.pack(config).to_dict()["position_ids"], strict=True), strict=True))
        for config in configs
    )
    moved = sum(a[name][0] != b[name][0] for name in a.keys() & b.keys())
    text = " ".join(Comparison(*map(seqviz.pack, configs)).sentences())
    assert f"the time of {moved:,} " in text if moved else "the time of" not in text


def test_supertokens_in_plain_words():
    a = seqviz.pack(SAMPLES / "cosmos-policy.yaml")
    text = " ".join(Comparison(a, switched(a, switches(a)["supertokens"].overrides(""), "b")).sentences())
    for part in ("video_temporal_causal false → true", "4 null action tokens", "another order", "changes on 16"):
        assert part in text


@pytest.mark.parametrize("name", ["position type", "fps modulation", "spatial reset", "patch size", "closing token"])
def test_each_switch_changes_something_and_flips_back(name):
    a = seqviz.pack(SAMPLES / "tiny-video-with-actions.yaml")
    b = switched(a, switches(a)[name].overrides(""), name)
    assert Comparison(a, b).changes
    assert not Comparison(a, switched(b, switches(b)[name].overrides(""), name)).changes


@pytest.mark.parametrize(
    ("change", "subject"),
    [({"text": {"ids": [1, 9]}}, "ids"), ({"timestep": 0.25}, "loss"), ({"text": {"ids": [1]}}, "tokens")],
)
def test_small_changes_are_found(change, subject):
    sample = {"text": {"ids": [1, 2]}, "vision": {"latent": [1, 2, 2]}}
    comparison = Comparison(seqviz.pack({"samples": [sample]}), seqviz.pack({"samples": [sample | change]}))
    assert comparison.changes[0].subject == subject


def test_a_difference_on_a_later_layer_is_found():
    def schedule(last):
        attention = {"natten_parameter_list": [None, {"window_size": [last, 2]}]}
        return seqviz.pack({"attention": attention, "samples": [{"vision": {"latent": [1, 4, 4]}}]})

    assert "differ on layer 1" in Comparison(schedule(2), schedule(3)).changes[0].sentence


def test_full_size_windows_diff_exactly():
    a = seqviz.pack(SAMPLES / "attention-sliding-window.yaml")
    masks = Comparison(a, switched(a, window_switch(a, [8, 9, 5]), "b")).masks
    assert (masks.only_a, masks.only_b) == (44_160 * 8 * 7 * 4, 44_160 * 8 * 2 * 5)
    finer = Comparison(a, switched(a, switches(a)["patch size"].overrides(""), "b")).masks
    assert finer.both + finer.only_b == finer.b.count() and 0 < finer.only_a < finer.both


def test_outputs_outside_the_layout_are_compared_too():
    a = seqviz.pack(SAMPLES / "bagel-tiny.yaml")
    assert not Comparison(a, seqviz.pack(SAMPLES / "bagel-tiny.yaml")).changes
    (change,) = Comparison(a, switched(a, switches(a)["interpolate_pos"].overrides(""), "b")).changes
    assert "latent_position_ids" in change.sentence
