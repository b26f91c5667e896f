"""Masks of any shape, against dense arrays."""

import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, create_mask

from seqviz import Mask, SeqvizError
from seqviz.core.masks import Blocks, bitmaps
from seqviz.core.masks.algebra import intersection, keep_tokens, move_tokens
from seqviz.core.masks.flex import mask_mod
from seqviz.core.masks.narrowing import in_chunks, in_window
from seqviz.core.masks.tiles import count_tiles
from seqviz.core.masks.windows import Grid, neighbourhood
from seqviz.core.run_lengths import ints, offsets, run_starts

N = 420
Q, K = np.arange(N)[:, None], np.arange(N)
DOCUMENT = np.searchsorted([150, 170], K, side="right")
CAUSAL = (K <= Q) & (DOCUMENT[:, None] == DOCUMENT)


def _causal():
    return Mask.from_splits([150, 20, 250], [150, 20, 250], ["causal"] * 3)


def _of(dense):
    return Mask.from_dense(dense), dense


def _small_tiles():
    dense = torch.from_numpy((Q + K) % 5 < 2) & torch.from_numpy(abs(Q - K) < 90)
    built = create_block_mask(lambda b, h, q, k: dense[q, k], None, None, N, N, "cpu", BLOCK_SIZE=(24, 20))
    return Mask.from_block_mask(built), dense.numpy()


def _grid():
    grid = Grid((neighbourhood("h", 20, 5, 1, 2, False), neighbourhood("w", 21, 3, 1, 1, False)))
    mask = Mask(N, Blocks.of_grids([0], [0], [grid]))
    return mask, mask.dense().numpy()


MASKS = {
    "causal": lambda: (_causal(), CAUSAL),
    "stripes": lambda: _of((Q - K) % 2 == 0),
    "dilated": lambda: _of(((Q - K) % 3 == 0) & (abs(Q - K) < 200)),
    "random": lambda: _of(np.random.default_rng(0).random((N, N)) < 0.2),
    "small tiles": _small_tiles,
    "grid": _grid,
    "window": lambda: (in_window(_causal(), 33), CAUSAL & (Q - K < 33)),
    "both ways": lambda: (in_window(_of(np.ones((N, N), bool))[0], 9, ahead=4), (Q - K < 9) & (K - Q <= 4)),
    "sinks": lambda: (
        in_window(_causal(), 10, sinks=3, starts=[0, 150, 170]),
        CAUSAL & ((Q - K < 10) | (K - ints([0, 150, 170])[DOCUMENT] < 3)),
    ),
    "chunks": lambda: (in_chunks(_causal(), 64, [0, 5]), CAUSAL & ((Q - 5) // 64 == (K - 5) // 64)),
}


@pytest.mark.parametrize("sums_kept", [2048, 0])
@pytest.mark.parametrize("name", MASKS)
def test_counts_are_those_of_the_dense_mask(name, sums_kept, monkeypatch):
    monkeypatch.setattr(bitmaps, "_SUMS_KEPT", sums_kept)
    monkeypatch.setattr(bitmaps, "_SUMS_AT_ONCE", 3)
    (mask, dense), random = MASKS[name](), np.random.default_rng(1)
    assert np.array_equal(mask.dense(), dense) and mask.count() == dense.sum()
    sums = np.pad(dense.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    for cells in (2, 5, 17, 150):
        q, k = np.sort(random.integers(0, N + 1, (2, cells)))
        assert np.array_equal(mask.counts(q, k), np.diff(np.diff(sums[q][:, k], axis=0), axis=1))
    held = dense[:416, :416].reshape(13, 32, 13, 32).all(axis=(1, 3)).sum()
    touched = np.pad(dense, (0, 28)).reshape(14, 32, 14, 32).any(axis=(1, 3)).sum()
    assert (count_tiles(mask, 32).full, count_tiles(mask, 32).partial) == (held, touched - held)


@pytest.mark.parametrize("name", MASKS)
def test_reach_export_and_algebra(name):
    (mask, dense), random = MASKS[name](), np.random.default_rng(2)
    for share in (0.005, 0.1):
        queries = random.random(N - 7) < share
        assert np.array_equal(mask.seen_by(queries, 7), dense[7:, 7:][queries].any(axis=0))
    assert np.array_equal(create_mask(mask_mod(mask, "cpu"), 1, 1, N, N, "cpu")[0, 0], dense)

    kept = np.repeat(random.random(N // 10) < 0.7, 10)
    first = run_starts(kept)
    start, length = first[kept[first]], np.diff(first, append=N)[kept[first]]
    for blocks in (
        keep_tokens(mask.blocks, start, length),
        move_tokens(mask.blocks, start, length, offsets(length)[:-1]),
    ):
        assert np.array_equal(Mask(int(kept.sum()), blocks).dense(), dense[kept][:, kept])

    for other in MASKS.values():
        second, allowed = other()
        shifted = second.blocks.within(0, N - 3, 0, N - 11).shifted(3, 11)
        both = Mask(N, intersection(mask.blocks, shifted))
        assert np.array_equal(both.dense(), dense & np.pad(allowed, ((3, 0), (11, 0)))[:N, :N])


def _by_row_and_head(b, h, q, k):
    return ((q + 200 - k) % (h + 2) == 0) & (k <= q + 200) | (k < 130 * b)


@pytest.mark.parametrize(("queries", "keys"), [(300, 300), (100, 300), (1, 131), (260, 7)])
@pytest.mark.parametrize("size", [128, 16, (192, 64)])
def test_a_choice_of_row_and_head_with_any_lengths(queries, keys, size):
    dense = create_mask(_by_row_and_head, 2, 3, queries, keys, "cpu")
    built = create_block_mask(_by_row_and_head, 2, 3, queries, keys, "cpu", BLOCK_SIZE=size)
    for choice in ({"batch": 0, "head": 0}, {"batch": 1, "head": 2}):
        expected = dense[choice["batch"], choice["head"]]
        for mask in (
            Mask.from_mask_mod(_by_row_and_head, queries, keys, **choice),
            Mask.from_block_mask(built, **choice),
            Mask.from_dense(dense, **choice),
            Mask.from_dense(torch.where(dense, 0, -torch.inf).bfloat16(), **choice),
            Mask.from_dense(dense.float().numpy(), **choice),
        ):
            assert (mask.length, mask.first_query) == (max(queries, keys), max(keys - queries, 0))
            assert torch.equal(mask.dense()[mask.first_query :, :keys], expected) and mask.count() == expected.sum()


def test_a_block_mask_is_evaluated_only_in_its_partial_tiles():
    built = create_block_mask(lambda b, h, q, k: k <= q, None, None, 512, 512, "cpu")
    built.mask_mod = lambda b, h, q, k: q != q
    assert Mask.from_block_mask(built).count() == 6 * 128 * 128
    bare = BlockMask.from_kv_blocks(built.kv_num_blocks, built.kv_indices)
    assert Mask.from_block_mask(bare).count() == 4 * 128 * 128


def test_stripes_take_the_room_of_their_structure_and_report_progress():
    shares = []
    mask = Mask.from_mask_mod(lambda b, h, q, k: (q - k) % 2 == 0, 2048, progress=shares.append)
    assert len(mask.blocks) == 1 and len(mask.blocks.grids[0].bits) == 1 and mask.count() == 2048**2 // 2
    assert shares == sorted(shares) and len(shares) > 1 and shares[-1] == 1


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Mask.from_mask_mod(lambda q, k: q >= k, 8), "b, h, q_idx, kv_idx"),
        (lambda: Mask.from_mask_mod(lambda b, h, q, k: q - k, 8), "Return one bool"),
        (lambda: Mask.from_mask_mod(lambda b, h, q, k: torch.ones(4, dtype=torch.bool)[q], 8), "cover this length"),
        (lambda: Mask.from_mask_mod(lambda b, h, q, k: q >= k, 0), "length is 0"),
        (lambda: Mask.from_mask_mod(lambda b, h, q, k: q >= k, 2**24), "over the limit"),
        (lambda: Mask.from_mask_mod("causal", 8), "Give a function"),
        (lambda: Mask.from_block_mask(torch.ones(2, 2)), "Give a BlockMask"),
        (lambda: Mask.from_dense(torch.ones(5)), "shape is"),
        (lambda: Mask.from_dense([["a"]]), "Give bools"),
        (lambda: Mask.from_dense(torch.ones(2, 2, 3, 3), head=2), "no head 2"),
    ],
)
def test_bad_input_gets_a_message(make, words):
    with pytest.raises(SeqvizError, match=words):
        make()
