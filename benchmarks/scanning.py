"""A scan's speed and memory."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import torch

import seqviz
from benchmarks.harness import Row, median_times, megabytes, side, status_bytes

Tensors = dict[str, torch.Tensor]

_LENGTH = 8192
_BOS, _EOS = 1, 2
_CONTEXT = {
    "pad_token_id": 0,
    "bos_token_id": _BOS,
    "eos_token_id": _EOS,
    "attn_implementation": "flash_attention_2",
    "model_type": "llama",
}


def run() -> Iterator[Row]:
    yield _speed("1 in 100 faulty", count=200, faulty_every=100)
    yield _speed("all faulty", count=40, faulty_every=1)
    few, many = (_in_new_process(count) for count in (500, 5000))
    yield Row("Peak memory of a scan of 5,000 rows", megabytes(many), "500 rows", megabytes(few), f"{many / few:.3f}×")


def _packed_row(seed: int, faulty: bool) -> Tensors:
    """Samples of 64 to 1,023 tokens, with loss on their last two thirds. A faulty row has loss across a boundary."""
    random = np.random.default_rng(seed)
    edges = np.cumsum([0, *random.integers(64, 1024, 128)])
    edges = np.append(edges[edges < _LENGTH - 32], _LENGTH)
    lengths = np.diff(edges)
    positions = np.arange(_LENGTH) - np.repeat(edges[:-1], lengths)
    ids = random.integers(3, 49152, _LENGTH)
    ids[edges[:-1]] = _BOS
    ids[edges[1:] - 1] = _EOS
    labels = np.where(positions < np.repeat(lengths, lengths) // 3, -100, ids)
    if faulty:
        labels[edges[1]] = _BOS
    arrays = {"input_ids": ids, "labels": labels, "position_ids": positions}
    return {name: torch.tensor(array)[None] for name, array in arrays.items()}


def _rows(seed: int, count: int, faulty_every: int) -> Iterator[Tensors]:
    for number in range(count):
        yield _packed_row(seed * count + number, faulty=(number + 1) % faulty_every == 0)


def _speed(name: str, count: int, faulty_every: int) -> Row:
    def make_rows(seed: int) -> list[Tensors]:
        return list(_rows(seed, count, faulty_every))

    def check_each(rows: list[Tensors]) -> None:
        for row in rows:
            seqviz.check(row, _CONTEXT)

    scan = partial(seqviz.scan, context=_CONTEXT, progress=False)
    times = median_times(side(scan, make_rows), side(check_each, make_rows), rounds=1)
    ours, theirs = (count * _LENGTH / time / 1e6 for time in times)
    work = f"Scan packed rows of 8,192, {name}: tokens a second"
    return Row(work, f"{ours:.2f}M", "`check` in a loop", f"{theirs:.2f}M", f"{ours / theirs:.1f}× the speed")


def _in_new_process(count: int) -> int:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_peak_memory, count).result()


def _peak_memory(count: int) -> int:
    seqviz.scan(_rows(seed=0, count=count, faulty_every=100), _CONTEXT, progress=False)
    return status_bytes()
