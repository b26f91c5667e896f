import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.analysis.attention.heads import checked_vectors, given_head, random_head
from seqviz.analysis.attention.probe import Probe, allowed_pairs
from seqviz.analysis.attention.reach import NEVER, reach
from seqviz.core.layout.items import grids_of
from seqviz.core.progress import no_progress
from tests import strategies
from tests.support import DEVICES, SAMPLES


@settings(max_examples=50)
@given(strategies.configs(layers=4), st.data())
def test_reach_is_the_product_of_the_layers_masks(config, data):
    batch = seqviz.pack(config)
    masks, length = [batch.mask(layer) for layer in range(4)], batch.layout.length
    token = data.draw(st.integers(0, length - 1))
    depth = reach(masks, token).depths(np.arange(length))
    influence = np.eye(length, dtype=bool)
    for layers, mask in enumerate(masks, 1):
        influence = influence | mask.dense().numpy() @ influence
        assert np.array_equal((depth != NEVER) & (depth <= layers), influence[token])


def test_the_future_enters_only_at_the_dense_layer():
    batch = seqviz.pack(SAMPLES / "attention-strided-dilated.yaml")
    clip = grids_of(batch.layout, 0)[0]
    found = reach([batch.mask(layer) for layer in range(6)], clip.frame_span(5)[0])
    assert set(found.depths(np.arange(clip.frame_span(6)[0], batch.layout.length))) == {6}


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=25)
@given(config=strategies.configs())
def test_weights_equal_dense_attention_with_transformers_rotation(config, device):
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb, repeat_kv

    batch = seqviz.pack(config | {"model": {"num_layers": 1, "head_dim": 12, "mrope_section": [2, 2, 2]}})
    length, generator = batch.layout.length, torch.Generator().manual_seed(0)
    q, k = torch.randn(length, 4, 12, generator=generator), torch.randn(length, 2, 12, generator=generator)
    probe = Probe(
        batch.mask(),
        given_head(batch.layout, batch.model_config.rotary(batch.layout.position_rows), q, k, 2, torch.device(device)),
    )
    edges = np.arange(length + 1)
    weights = probe.weights(edges[:-1], edges, edges, no_progress)

    angles = batch.sequence().position_ids[[0, 1, 2, 0, 1, 2]].T * 5e6 ** (-torch.arange(6) / 6)
    angles = angles.repeat(1, 2)[None]
    q, k = apply_rotary_pos_emb(q.transpose(0, 1)[None], k.transpose(0, 1)[None], angles.cos(), angles.sin())
    scores = (q @ repeat_kv(k, 2).mT)[0, 2] / 12**0.5
    dense = batch.mask().dense()
    np.testing.assert_allclose(weights.total, scores.masked_fill(~dense, -torch.inf).softmax(-1), atol=1e-5)
    assert np.array_equal(weights.pairs, dense)
    assert allowed_pairs(batch.mask(), weights.queries, (0, length)) == dense.sum()


def leak_test(name, span_of, device="cpu"):
    batch, shares = seqviz.pack(SAMPLES / f"{name}.yaml"), []
    probe = Probe(
        batch.mask(),
        random_head(batch.layout, batch.model_config.rotary(batch.layout.position_rows), 0, 0, 0, torch.device(device)),
    )
    test = probe.leak_test(
        span_of(batch.layout), (0, batch.layout.length), batch.zeroed, lambda share, work: shares.append(share)
    )
    assert np.array_equal(test.moved, test.expected)
    assert shares == sorted(shares) and shares[-1] == 1
    return np.flatnonzero(test.moved).tolist()


@pytest.mark.parametrize("device", DEVICES)
def test_changing_a_sample_moves_another_only_through_a_leak(device):
    assert leak_test("tiny-video-with-actions", lambda layout: layout.sample_span(0), device) == list(range(34))
    assert leak_test("attention-grid-leak", lambda layout: layout.sample_span(0), device) == [
        *range(17),
        22,
        23,
        24,
        25,
    ]


def test_changing_a_frame_moves_only_its_own_and_later_supertokens():
    moved = leak_test("cosmos-temporal-causal", lambda layout: grids_of(layout, 0)[0].frame_span(14))
    assert len(moved) == 2 * 394 and moved == list(range(moved[0], moved[-1] + 1))


def test_zeroed_values_move_nothing():
    assert leak_test("supertokens-training", lambda _: (6, 10)) == []


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"q": torch.ones(5, 2, 4)}, "no tensor `k`"),
        ({"q": torch.ones(6, 2, 4), "k": torch.ones(5, 2, 4)}, r"\[5, heads, head_dim\]"),
        ({"q": torch.ones(5, 2, 4), "k": torch.ones(5, 2, 6)}, "4 and 6"),
        ({"q": torch.ones(5, 4) * torch.nan, "k": torch.ones(5, 4)}, "NaN"),
    ],
)
def test_unusable_vectors_are_refused(tensors, message):
    with pytest.raises(SeqvizError, match=message):
        checked_vectors(tensors, 5)
