"""Small packed batches and datasets, with faults where a test wants them."""

import numpy as np
import pytest
import torch

from seqviz.cli import main

FACTS = {
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "attn_implementation": "flash_attention_2",
    "model_type": "llama",
}
CROSSING, DOUBLE_BOS = "label-crosses-boundary", "double-bos"


def lengths_of(seed):
    return np.random.default_rng(seed).integers(6, 20, 3).tolist()


def packed(seed, fault=None, lengths=None):
    """One row of documents that run from BOS to EOS, whose first 2 tokens have no label."""
    lengths = lengths or lengths_of(seed)
    positions = np.concatenate([np.arange(n) for n in lengths])
    ids = np.random.default_rng(seed).integers(3, 60, len(positions))
    ids[positions == 0], ids[np.cumsum(lengths) - 1] = 1, 2
    if fault == DOUBLE_BOS:
        ids[1] = 1
    labels = np.where(positions < 2, -100, ids)
    if fault == CROSSING:
        labels[lengths[0]] = 1
    tensors = {"input_ids": ids, "labels": labels, "position_ids": positions}
    return {key: torch.tensor(values)[None] for key, values in tensors.items()}


def batches(count, faults=None, rank=0):
    """Each rank gets other samples."""
    return [packed(1000 * rank + step, (faults or {}).get(step)) for step in range(count)]


def rows(count, faults=None):
    return [{key: each[0].tolist() for key, each in batch.items()} for batch in batches(count, faults)]


def found(run):
    summary = run if isinstance(run, dict) else run.to_dict()
    return {
        each["rule"]: (each["batches"], each["first"]) for each in summary["findings"] if each["severity"] == "error"
    }


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        main(list(map(str, arguments)))
    return end.value.code, *capsys.readouterr()
