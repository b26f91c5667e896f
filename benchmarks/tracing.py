"""Tracing SmolLM2-135M-Instruct on 2,048 tokens in 8 samples."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from random import Random
from typing import Any

import torch

import seqviz
from benchmarks.harness import Row, devices, median_times, side, time_row
from benchmarks.smol import smol
from seqviz.formats.opening import as_batch
from seqviz.tracing.availability import can_build
from seqviz.tracing.inputs import subject_of
from seqviz.tracing.recording import recorded

Inputs = dict[str, Any]

_TOKENS = 2048
_SAMPLES = 8


def run() -> Iterator[Row]:
    if not can_build():
        return
    from transformers import AttentionInterface

    from tests.tracing.plain import varlen_attention

    AttentionInterface.register("varlen", varlen_attention)
    for device in devices():
        for attention in ("sdpa",) if device == "cpu" else ("sdpa", "flex_attention", "varlen"):
            yield from _rows(smol(device, attention).eval(), device, attention)


def _packed_row(seed: int, device: str, attention: str) -> Inputs:
    edges = [0, *sorted(Random(seed).sample(range(16, _TOKENS, 16), _SAMPLES - 1)), _TOKENS]
    lengths = [stop - start for start, stop in pairwise(edges)]
    ids = torch.randint(100, 49_000, (1, _TOKENS), generator=torch.Generator().manual_seed(seed)).to(device)
    positions = torch.cat([torch.arange(length) for length in lengths])[None].to(device)
    labels = ids.masked_fill(positions == 0, -100)
    batch: Inputs = {"input_ids": ids, "position_ids": positions, "labels": labels, "use_cache": False}
    if attention == "varlen":
        cu_seqlens = torch.tensor(edges, dtype=torch.int32, device=device)
        batch |= {"cu_seq_lens_q": cu_seqlens, "cu_seq_lens_k": cu_seqlens, "max_length_q": max(lengths)}
    return batch


def _rows(model: Any, device: str, attention: str) -> Iterator[Row]:
    def forward(batch: Inputs) -> None:
        with torch.no_grad():
            model(**batch)

    def record(batch: Inputs) -> None:
        with recorded(subject_of(model, batch, as_batch(batch))) as recording:
            assert sum(len(step.attention) for step in recording.steps) == model.config.num_hidden_layers

    def train(batch: Inputs) -> None:
        model(**batch).loss.backward()
        model.zero_grad()

    def trace_and_check(batch: Inputs) -> None:
        findings = seqviz.check(seqviz.trace(model, batch))
        assert "cross-document-leak" in findings.ran, findings
        assert all(finding.severity != "error" for finding in findings), findings

    make_row = partial(_packed_row, device=device, attention=attention)
    rounds = 1 if device == "cpu" else 5  # a verdict takes minutes on a CPU
    work = f"SmolLM2-135M, 2,048 tokens in 8 samples ({device}, {attention})"
    times = median_times(side(record, make_row), side(forward, make_row), rounds, device)
    yield time_row(f"Record the masks of {work}", "A forward pass", *times)
    times = median_times(side(trace_and_check, make_row), side(train, make_row), rounds, device)
    yield time_row(f"The whole verdict on {work}", "A training step", *times)
