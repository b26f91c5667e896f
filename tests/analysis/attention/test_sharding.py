"""Context parallelism, against a dense mask and a token-by-token deal."""

import numpy as np
import pytest

import seqviz
from seqviz.analysis.attention.sharding import (
    CONTIGUOUS,
    PER_DOCUMENT,
    SCHEMES,
    ZIGZAG,
    Load,
    TotalLoad,
    best_scheme,
    shards,
)


def text(lens, mode="padding_free", **attention):
    samples = [{"prompt": 1, "answer": length - 1} for length in lens]
    return seqviz.pack({"layout": "tokens", "options": {"mode": mode}, "attention": attention, "samples": samples})


def dealt(lens, ranks, zigzag):
    order = [*range(ranks), *reversed(range(ranks))] if zigzag else list(range(ranks))
    return np.concatenate([np.repeat(order, -(-length // len(order)))[:length] for length in lens])


@pytest.mark.parametrize("ranks", [1, 3, 8])
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    "make",
    [
        lambda: text([48, 5, 31]),
        lambda: text([48, 5, 31], "left_padded", sliding_window=4, num_sink_tokens=1),
        lambda: seqviz.pack(seqviz.Mask.from_mask_mod(lambda b, h, q, k: (q - k) % 7 == 0, 200)),
    ],
)
def test_loads_are_those_of_the_dense_mask(make, scheme, ranks):
    batch = make()
    layout, dense = batch.layout, batch.mask().dense().numpy()
    rank = dealt(layout.document_lens if scheme == PER_DOCUMENT else layout.row_lens, ranks, scheme != CONTIGUOUS)
    load = Load(batch.mask(), shards(layout, scheme, ranks))
    assert np.array_equal(load.shards.rank_of(np.arange(layout.length)), rank)
    assert load.tokens.tolist() == [(rank == r).sum() for r in range(ranks)]
    assert load.pairs.tolist() == [dense[rank == r].sum() for r in range(ranks)]
    assert load.remote_keys.tolist() == [(dense[rank == r].any(axis=0) & (rank != r)).sum() for r in range(ranks)]


@pytest.mark.parametrize(
    ("lens", "attention", "expected"),
    [([4096], {}, ZIGZAG), ([3200, 640, 256], {}, PER_DOCUMENT), ([4096], {"sliding_window": 16}, CONTIGUOUS)],
)
def test_the_best_scheme_follows_the_batch(lens, attention, expected):
    batch = text(lens, **attention)
    assert (
        best_scheme({name: TotalLoad.of({Load(batch.mask(), shards(batch.layout, name, 4)): 1}) for name in SCHEMES})
        == expected
    )
