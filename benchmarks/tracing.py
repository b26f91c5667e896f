"""Tracing SmolLM2-135M-Instruct on 2,048 tokens in 8 documents."""

from collections.abc import Iterator
from typing import Any

import torch

import seqviz
from benchmarks.harness import Row, best_seconds, devices, finished, within
from benchmarks.smol import smol
from seqviz.formats.opening import as_batch
from seqviz.tracing.availability import can_build
from seqviz.tracing.inputs import subject_of
from seqviz.tracing.recording import recorded

LENGTHS = (301, 128, 410, 77, 256, 390, 199, 287)


def run() -> Iterator[Row]:
    if can_build():
        from transformers import AttentionInterface

        from tests.tracing.plain import varlen_attention

        AttentionInterface.register("varlen", varlen_attention)
        for device in devices():
            for attention in ("sdpa",) if device == "cpu" else ("sdpa", "flex_attention", "varlen"):
                yield from _rows(smol(device, attention).eval(), device, attention)


def _rows(model: Any, device: str, attention: str) -> Iterator[Row]:
    ids = torch.randint(100, 49_000, (1, sum(LENGTHS)), generator=torch.Generator().manual_seed(0)).to(device)
    positions = torch.cat([torch.arange(length) for length in LENGTHS])[None].to(device)
    batch = {
        "input_ids": ids,
        "position_ids": positions,
        "labels": ids.masked_fill(positions == 0, -100),
        "use_cache": False,
    }
    if attention == "varlen":
        edges = torch.tensor([0, *LENGTHS], device=device).cumsum(0).int()
        batch |= {"cu_seq_lens_q": edges, "cu_seq_lens_k": edges, "max_length_q": max(LENGTHS)}

    def forward() -> None:
        with torch.no_grad():
            model(**batch)

    def record() -> None:
        with recorded(subject_of(model, batch, as_batch(batch))) as recording:
            assert sum(len(step.attention) for step in recording.steps) == model.config.num_hidden_layers

    def step() -> None:
        model(**batch).loss.backward()
        model.zero_grad()

    def verdict() -> None:
        findings = seqviz.check(seqviz.trace(model, batch))
        assert "cross-document-leak" in findings.ran and all(each.severity != "error" for each in findings), findings

    def seconds(function: Any, repeats: int) -> float:
        # A pass on a CPU takes seconds, and needs no warming up.
        return best_seconds(finished(function, device), repeats if device == "cpu" else 5)

    work = f"SmolLM2-135M, 2,048 tokens in 8 documents ({device}, {attention})"
    yield within(f"Record the masks of {work}", "a forward pass", seconds(record, 2), seconds(forward, 2), 1.5)
    yield within(f"The whole verdict on {work}", "a training step", seconds(verdict, 1), seconds(step, 1), 8)
