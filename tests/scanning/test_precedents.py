"""A scan skips the layout of a batch whose structure has passed. `check` never does, so it is the truth here."""

import numpy as np
import pytest
import torch

import seqviz
from seqviz.checks.doctor import run_rules
from seqviz.scanning import precedents, scanner
from seqviz.scanning.scanner import Scanner, setup_of
from seqviz.scanning.tally import Place
from tests.scanning.support import FACTS, batches

LLAMA = FACTS | {"model_type": "llama"}
CONTEXTS = [
    LLAMA,
    {},
    LLAMA | {"pad_token_id": 2, "attn_implementation": "sdpa", "use_cache": False, "max_num_tokens": 64},
    LLAMA | {"model_type": "mistral", "sliding_window": 15, "eos_token_id": [2, 3], "image_token_id": 4},
    {"eos_token_id": 2, "pad_token_id": 0},
    LLAMA | {"label_convention": "pre-shifted"},
    LLAMA | {"model_type": "mamba2"},
]
STYLES = [
    ("position_ids",),
    ("position_ids", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx"),
    ("attention_mask",),
]


def drawn(random, keys):
    """Mostly alike in structure. Few ids, so that neighbours often repeat; and in half, one value is changed."""
    lengths = random.integers(9, 18, random.integers(2, 5) if "position_ids" in keys else 1)
    edges, positions = np.cumsum([0, *lengths]), np.concatenate([np.arange(n) for n in lengths])
    ids = random.integers(5, 11, len(positions))
    ids[edges[:-1]] = 1
    ids[(edges[1:] - 1)[random.random(len(lengths)) < 0.93]] = 2
    rest = {"position_ids": positions, "attention_mask": np.ones_like(ids), "seq_idx": np.cumsum(positions == 0) - 1}
    rest |= {f"cu_seq_lens_{side}": edges.astype(np.int32) for side in "qk"}
    rest |= {f"max_length_{side}": np.array(lengths.max()) for side in "qk"}
    batch = {"input_ids": ids, "labels": np.where(positions < 5, -100, ids)} | {key: rest[key] for key in keys}
    if random.random() < 0.5:
        key = random.choice([*batch, "both", "both"])
        values = batch["input_ids" if key == "both" else key].reshape(-1)
        near_an_edge = random.choice(edges) + random.integers(-2, 3)
        at = (near_an_edge if random.random() < 0.7 else random.integers(99)) % len(values)
        values[at] = random.choice(
            [-100, -100, ids[at % len(ids)]] if key == "labels" else [0, 1, 2, 3, 4, values[at - 1]]
        )
        if key == "both" and batch["labels"][at] >= 0:
            batch["labels"][at] = values[at]
    return {key: torch.tensor(each[None] if each.shape == ids.shape else each) for key, each in batch.items()}


@pytest.fixture
def laid_out(monkeypatch):
    calls = []
    monkeypatch.setattr(scanner, "run_rules", lambda batch: calls.append(1) or run_rules(batch))
    return calls


def compare(context, keys, count):
    """Gives the number of batches that were not laid out."""
    random, quick, skipped = np.random.default_rng(len(keys)), Scanner(setup_of(context, None)), 0
    for step in range(count):
        batch = drawn(random, keys)
        if recalled := quick._precedents.recall(quick._precedents.structure(batch)):
            opened, (findings, figures) = quick._opened(batch), recalled
            truth = scanner.measured(opened)
            assert findings.to_dict() == seqviz.check(batch, context).to_dict(), batch
            assert {**vars(figures), "lengths": figures.lengths.tolist()} == vars(truth) | {
                "lengths": truth.lengths.tolist()
            }
            skipped += 1
        else:
            quick.check(batch, Place(step))
    return skipped


@pytest.mark.parametrize("keys", STYLES)
def test_a_recalled_verdict_is_the_one_that_check_gives(keys):
    assert compare(LLAMA, keys, 60) > 10


@pytest.mark.slow
@pytest.mark.parametrize("keys", STYLES)
@pytest.mark.parametrize("context", CONTEXTS)
def test_the_same_under_many_contexts(context, keys):
    compare(context, keys, 300)


def test_healthy_batches_of_one_structure_are_laid_out_once(laid_out):
    same = [batch for batch in batches(30) if (batch["position_ids"] == 8).sum() == 3]
    assert seqviz.scan(same, LLAMA).to_dict()["batches"] == len(same) > 10
    assert len(laid_out) == 1


def test_a_rule_that_is_not_known_to_be_structural_sees_every_batch(laid_out, monkeypatch):
    monkeypatch.setattr(precedents, "STRUCTURAL_RULES", precedents.STRUCTURAL_RULES - {"double-bos"})
    seqviz.scan(batches(1) * 3, LLAMA)
    assert len(laid_out) == 3
