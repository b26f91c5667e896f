"""The masks that configs state, against transformers' own mask functions and against dense arrays."""

import pytest
import torch

import seqviz
from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.switches import switched, switches

SAMPLES = [{"prompt": 5, "answer": 9}, {"prompt": 3, "answer": 4}]
Q, K = torch.arange(14)[:, None], torch.arange(14)


def tokens(mode="right_padded", model=None, **attention):
    config = {"layout": "tokens", "options": {"mode": mode}, "attention": attention, "samples": SAMPLES}
    return seqviz.pack(config | {"model": model or {}})


def splits(**attention):
    own = [{"length": 5, "mode": "causal"}, {"length": 9, "mode": "full"}]
    return seqviz.pack({"layout": "splits", "attention": attention, "samples": [{"splits": own, "repeat": 2}]})


@pytest.mark.parametrize("mode", ["right_padded", "left_padded", "padding_free"])
def test_layers_are_those_that_transformers_builds(mode):
    transformers = pytest.importorskip("transformers")
    from transformers import masking_utils

    stated = {"sliding_window": 4, "attention_chunk_size": 3}
    batch = tokens(mode, layer_types=["sliding_attention", "chunked_attention"], **stated)
    tensors, config = batch.tensors(), transformers.PretrainedConfig(attn_implementation="eager", **stated)
    real = torch.from_numpy(~batch.view.padding)
    for layer, name in enumerate(("create_sliding_window_causal_mask", "create_chunked_causal_mask")):
        theirs = getattr(masking_utils, name)(
            config=config,
            inputs_embeds=torch.zeros(*tensors["input_ids"].shape, 1),
            attention_mask=tensors.get("attention_mask"),
            cache=None,
            position_ids=tensors.get("position_ids"),
        )
        assert torch.equal(batch.mask(layer).dense()[real], torch.block_diag(*theirs[:, 0] == 0)[real])


def test_sinks_and_a_bidirectional_prompt():
    batch = tokens("padding_free", sliding_window=3, num_sink_tokens=2, prefix_lm=True)
    own = [((K <= Q) | (prompt > K)) & (((Q - K).abs() < 3) | (K < 2)) for prompt in (5, 3)]
    assert torch.equal(batch.mask().dense(), torch.block_diag(own[0], own[1][:7, :7]))
    assert [each for each in seqviz.check(batch) if each.severity != "note"] == []


def test_splits_count_chunks_in_each_sample():
    own = ((K < 5) | (Q >= 5)) & (Q // 4 == K // 4)
    assert torch.equal(splits(attention_chunk_size=4, prefix_lm=True).mask().dense(), torch.block_diag(own, own))


@pytest.mark.parametrize(
    ("stated", "layers", "expected"),
    [
        ({"layer_types": ["sliding_attention", "full_attention"]}, 5, "sfsfs"),
        ({"sliding_window_pattern": 3}, 7, "ssfssfs"),
        ({"sliding_window_pattern": 3}, None, "ssf"),
        ({"max_window_layers": 2}, 4, "ffss"),
        ({"use_sliding_window": False, "layer_types": ["sliding_attention"]}, 2, "ff"),
    ],
)
def test_patterns_of_layers(stated, layers, expected, tmp_path):
    seqviz.save(
        tokens(model={"num_layers": layers}, sliding_window=4, **stated), path := tmp_path / "saved.safetensors"
    )
    batch = seqviz.pack(path)
    assert "".join(batch.layer(number).name[0] for number in range(batch.num_layers)) == expected


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tokens(layer_types=["sliding_attention"]), "Give `sliding_window`"),
        (lambda: tokens(sliding_window=2, attention_chunk_size=2), "which layer has which"),
        (lambda: tokens(num_sink_tokens=2), "Give `sliding_window` too"),
        (lambda: tokens(model={"num_layers": 1}, layer_types=["full_attention"] * 2), "2 for 1 layers"),
        (lambda: splits(sliding_window=2, implementation="two_way"), "only flex"),
    ],
)
def test_what_cannot_be_meant_is_refused(make, words):
    with pytest.raises(seqviz.SeqvizError, match=words):
        make()


@pytest.mark.parametrize("make", [tokens, splits])
@pytest.mark.parametrize(
    "stated", [{}, {"sliding_window": 3, "sliding_window_pattern": 2}, {"attention_chunk_size": 3}]
)
def test_compare_flips_each_part(make, stated):
    batch = make(**stated)
    found = switches(batch)
    names = {"sliding window", "chunks", "bidirectional prompt"} | (
        {"sinks", "layer types"} if len(stated) > 1 else set()
    )
    for name in names:
        other = switched(batch, found[name].overrides(next(iter(found[name].choices), found[name].default)), name)
        a, b, difference = batch.mask().dense(), other.mask().dense(), Comparison(batch, other).masks
        assert (difference.only_a, difference.only_b) == ((a & ~b).sum(), (b & ~a).sum()) != (0, 0)
