import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import seqviz
from seqviz import Mask, SeqvizError
from seqviz.core.masks import Blocks
from seqviz.core.masks.dense import dense_blocks
from seqviz.core.masks.leaks import leaks
from seqviz.core.masks.tiles import count_tiles
from seqviz.systems.cosmos.attention.neighbourhoods import Neighbourhood
from tests import naive, strategies
from tests.support import SAMPLES, as_strings, vectors

SHAPES = st.tuples(st.integers(1, 24), st.integers(1, 24))


def grid_mask(layout, window, stride, dilation, is_causal):
    axes = ("time", "height", "width")[: len(layout)]
    grid = Neighbourhood(*map(tuple, (layout, window, stride, dilation, is_causal)), axes).grid()
    return Mask(grid.size, Blocks.of_grids([0], [0], [grid]))


def assert_matches(mask, dense, data):
    assert np.array_equal(mask.dense().numpy(), dense)
    assert mask.count() == dense.sum()
    q, k, shape = data.draw(strategies.spans(len(dense))), data.draw(strategies.spans(len(dense))), data.draw(SHAPES)
    assert np.array_equal(mask.tile(q=q, k=k, shape=shape), naive.tile(dense, q, k, shape))
    assert mask.allows(q[0], k[0]) is bool(dense[q[0], k[0]])
    queries = data.draw(arrays(bool, len(dense)))
    assert np.array_equal(mask.seen_by(queries), dense[queries].any(axis=0))


@given(strategies.split_lists(), st.data())
def test_splits_match_the_rule(splits, data):
    assert_matches(Mask.from_splits(*splits), naive.declared_mask(*splits), data)


@given(st.lists(st.integers(2, 7), min_size=1, max_size=3), st.data())
def test_neighbourhoods_match_the_rule(layout, data):
    parameters = data.draw(strategies.windows(layout)).values()
    assert_matches(grid_mask(layout, *parameters), naive.neighbourhood_mask(layout, *parameters), data)


@pytest.mark.parametrize("parameters", [([64], [5], [3], [False]), ([30], [4], [7], [True])])
def test_a_long_axis_is_counted_without_a_table(parameters):
    dense, mask = naive.neighbourhood_mask([601], *parameters), grid_mask([601], *parameters)
    assert np.array_equal(mask.dense().numpy(), dense)
    assert np.array_equal(mask.tile((7, 590), (3, 601), (13, 9)), naive.tile(dense, (7, 590), (3, 601), (13, 9)))


@given(st.integers(1, 12).flatmap(lambda n: arrays(bool, (n, n))), st.booleans(), st.data())
def test_any_dense_mask_becomes_blocks(dense, causal, data):
    dense = np.tril(~dense) if causal else dense
    assert_matches(Mask(len(dense), dense_blocks(dense)), dense, data)


@vectors("neighborhood")
def test_neighbourhood_vectors(case):
    if case["expected"].get("refused"):
        with pytest.raises(SeqvizError):
            grid_mask(**case["input"])
    else:
        mask = grid_mask(**case["input"])
        assert (as_strings(mask.dense()), mask.count()) == (case["expected"]["mask"], case["expected"]["pairs"])


@given(strategies.configs(), st.integers(1, 9))
def test_tiles_and_leaks_match_the_dense_mask(config, size):
    batch = seqviz.pack(config)
    dense = batch.mask().dense().numpy()
    padded = np.pad(dense, (0, -len(dense) % size))
    sums = padded.reshape(len(padded) // size, size, -1, size).sum(axis=(1, 3))
    tiles = count_tiles(batch.mask(), size)
    assert (tiles.empty, tiles.full, tiles.total) == ((sums == 0).sum(), (sums == size * size).sum(), sums.size)

    sample = np.array([meaning[0] for meaning in naive.meanings(config)])
    crossing = dense & (sample[:, None] != sample)
    leaked = leaks(batch.mask(), batch.layout)
    assert np.array_equal(leaked.dense().numpy(), crossing)


def test_counts_are_exact_past_what_a_float_holds():
    length = 2_000_000_001
    mask = Mask.from_splits([length], [length], ["causal"])
    assert mask.count() == length * (length + 1) // 2
    assert mask.tile((length - 2, length), (length - 2, length), (2, 2)).tolist() == [[1, 0], [1, 1]]


def test_a_full_size_window_is_counted_and_zoomed():
    batch = seqviz.pack(SAMPLES / "attention-sliding-window.yaml")
    mask, text, video = batch.mask(), 26, 48 * 23 * 40
    assert mask.count() == text * (text + 1) // 2 + video * (text + 8 * 7 * 9)
    shares = mask.tile((text, text + video), (text, text + video), (48, 48))
    assert shares[20].tolist() == [63 / 920 * (16 <= frame < 24) for frame in range(48)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Mask.from_splits([3], [2], ["full"]), "sum to 2"),
        (lambda: Mask.from_splits([3], [3], ["sparse"]), "causal, full or noise"),
        (lambda: Mask.from_splits([3], [4, -1], ["full", "full"]), "none negative"),
        (lambda: Mask.from_splits([3], [3], []), "one mode per split"),
        (lambda: Mask.from_splits([3], [3], ["full"]).allows(3, 0), "0 to 2"),
        (lambda: Mask.from_splits([3], [3], ["full"]).tile((2, 2)), "start < stop"),
        (lambda: Mask.from_splits([3], [3], ["full"]).tile(shape=(0, 1)), "at least one row"),
        (lambda: Mask.from_splits([20_000], [20_000], ["full"]).dense(), "16,384"),
        (lambda: Mask.from_splits([10**7], [10**7], ["full"]).to_block_mask(), "10,000"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(SeqvizError, match=message):
        call()
