"""Masks that are written as rules."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import seqviz
from benchmarks.harness import Row, cpu_time, duration, median_times, megabytes, side, status_bytes, time_row
from seqviz import figures

CHUNKS = (
    'k.modality == "text" and (q.modality != "text" or k.index <= q.index) '
    'or q.modality == k.modality == "vision" and (k.frame == 0 or 0 <= q.frame // 2 - k.frame // 2 <= 1)'
)
WINDOW = (
    'base and (k.modality == "text" '
    "or abs(q.frame - k.frame) <= 2 and abs(q.row - k.row) <= 3 and abs(q.column - k.column) <= 3)"
)


def run() -> Iterator[Row]:
    yield _pack_and_draw()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # a fresh process, whose peak of memory is its own
        yield pool.submit(_million_tokens).result()
    yield _window()


def _clips(seed: int, count: int = 1, rule: str = "", **options: Any) -> dict[str, Any]:
    samples = [
        {"text": {"length": 100 + seed + number}, "vision": {"pixels": [189, 720, 1280], "fps": 24}}
        for number in range(count)
    ]
    return {"preset": "cosmos3-nano", "options": options, "attention": {"rule": rule}, "samples": samples}


def _draw(config: dict[str, Any]) -> None:
    figures.mask_figure(seqviz.pack(config))


def _pack_and_draw() -> Row:
    ours = side(_draw, lambda seed: _clips(seed, rule=CHUNKS))
    theirs = side(_draw, lambda seed: _clips(seed, video_temporal_causal=True))
    work = "Pack and draw a 720p clip, chunk-causal with a sink frame"
    return time_row(work, "The built-in temporal-causal mode", *median_times(ours, theirs, rounds=7))


def _million_tokens() -> Row:
    start = cpu_time()
    config = _clips(0, 24, CHUNKS, max_num_tokens=None)
    _draw(config)
    seqviz.check(config)
    work = "Pack, draw and check 24 such clips (1M tokens): the process's peak, and the time with imports"
    return Row(work, f"{megabytes(status_bytes())}, {duration(cpu_time() - start)}")


def _window() -> Row:
    import torch
    from torch.nn.attention.flex_attention import BlockMask, create_block_mask

    compiled = torch.compile(create_block_mask, dynamic=False)

    def clip(seed: int) -> dict[str, Any]:
        # The caption gives up a token to the end of the batch in each round, so that torch need not compile again.
        config = _clips(-seed, rule=WINDOW)
        config["samples"].append({"text": {"length": 5 + seed}})
        return config

    def ours(config: dict[str, Any]) -> BlockMask:
        return seqviz.pack(config).mask().to_block_mask()

    def columns(seed: int) -> list[torch.Tensor]:
        table = seqviz.pack(clip(seed)).tokens()
        return [
            torch.tensor(table[name].to_numpy(), dtype=torch.int32) for name in ("sample", "frame", "row", "column")
        ]

    def theirs(fields: list[torch.Tensor]) -> BlockMask:
        sample, frame, row, column = fields

        def mask_mod(batch: torch.Tensor, head: torch.Tensor, q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
            near = ((frame[q] - frame[k]).abs() <= 2) & ((row[q] - row[k]).abs() <= 3)
            near = near & ((column[q] - column[k]).abs() <= 3) & (frame[q] >= 0)
            return (sample[q] == sample[k]) & torch.where(frame[k] < 0, k <= q, near)

        return compiled(mask_mod, None, None, len(sample), len(sample), "cpu")

    assert torch.equal(ours(clip(-1)).to_dense(), theirs(columns(-1)).to_dense())
    times = median_times(side(ours, clip), side(theirs, columns), rounds=2)
    work = "From a config to the BlockMask of a 5×7×7 window on a 720p clip"
    return time_row(work, "torch's `create_block_mask`, compiled and warm", *times)
