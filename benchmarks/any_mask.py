"""Masks that others built: reading them, zooming them, checking them and comparing them.

Each measurement runs in a fresh process, so that its peak of memory is its own.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import seqviz
from benchmarks.harness import Row, cpu_time, duration, median_times, megabytes, side, status_bytes, time_row
from seqviz import Mask

_ZOOM_SIZES = (2**20, 2**17, 2**15, 2**13, 2**11, 2**9)


class Measured(NamedTuple):
    result: Any
    seconds: float
    peak: int  # the process's most resident bytes meanwhile


def run() -> Iterator[Row]:
    checks = [partial(_check, pattern) for pattern in ("striped", "random", "expanded over 32 heads")]
    measurements: list[Callable[[], list[Row]]] = [_sliding_window, *checks, _supertokens, _dilated]
    for measurement in measurements:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield from pool.submit(measurement).result()


def _measure(work: Callable[[], Any]) -> Measured:
    Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")  # resets the peak
    start = cpu_time()
    result = work()
    return Measured(result, cpu_time() - start, status_bytes("VmHWM"))


def _memory_row(work: str, seconds: float, size: int) -> Row:
    return Row(work, f"{megabytes(size)}, {duration(seconds)}")


def _zoom(name: str, mask: Mask) -> Row:
    """Views on the diagonal, from the whole mask down to single pairs. Each round moves the view a little."""
    causal = Mask.from_splits([mask.length], [mask.length], ["causal"])

    def span(seed: int, size: int) -> tuple[int, int]:
        start = (mask.length - size) // 2
        return start + seed, start + size

    def draw(drawn: Mask, view: tuple[int, int]) -> None:
        drawn.tile(view, view, (1000, 1000))

    times = []
    for size in _ZOOM_SIZES:
        if size <= mask.length:
            make_view = partial(span, size=size)
            ours, theirs = side(partial(draw, mask), make_view), side(partial(draw, causal), make_view)
            times.append(median_times(ours, theirs, rounds=5))
    worst = max(times, key=lambda pair: pair[0] / pair[1])
    return time_row(f"The worst of {len(times)} zooms of {name}", "The same view of a causal mask", *worst)


def _sliding_window() -> list[Row]:
    import torch

    from seqviz.core.masks.narrowing import in_window

    lengths = np.diff(np.sort(np.random.default_rng(0).integers(0, 2**20, 255)), prepend=0, append=2**20).tolist()
    expected = in_window(Mask.from_splits(lengths, lengths, ["causal"] * len(lengths)), 1024)
    sample = torch.repeat_interleave(torch.tensor(lengths))
    block_mask = expected.to_block_mask()
    block_mask.mask_mod = lambda b, h, q, k: (sample[q] == sample[k]) & (k <= q) & (q - k < 1024)
    mask, seconds, peak = _measure(lambda: Mask.from_block_mask(block_mask, progress=_no_progress))
    assert mask.count() == expected.count()
    name = "256 samples with a sliding window, 1M tokens"
    work = f"From a BlockMask: {name}; the process's peak, with the BlockMask's own 1 GB"
    return [_memory_row(work, seconds, peak), _zoom(name, mask)]


def _dilated() -> list[Row]:
    import torch
    from attn_gym.masks import generate_dilated_sliding_window
    from torch.nn.attention.flex_attention import create_block_mask

    length, mask_mod = 2**17, generate_dilated_sliding_window(1024, 2)
    ours = _measure(lambda: Mask.from_mask_mod(mask_mod, length, progress=_no_progress))
    theirs = _measure(lambda: torch.compile(create_block_mask)(mask_mod, None, None, length, length, "cpu"))
    assert torch.equal(ours.result.to_block_mask().to_dense(), theirs.result.to_dense())
    name = "a dilated window, 131,072 tokens"
    peer = "torch's compiled `create_block_mask`; both with compiling"
    return [
        Row(f"From a mask_mod: {name}; the process's peak", megabytes(ours.peak)),
        time_row(f"From a mask_mod: {name}", peer, ours.seconds, theirs.seconds),
        _zoom(name, ours.result),
    ]


def _no_progress(*_: object) -> None:
    """Stands in for the progress bar, which would be drawn into the table."""


def _check(pattern: str) -> list[Row]:
    import torch

    token = torch.arange(8192, dtype=torch.int16)
    allowed = token <= token[:, None]
    heads = 1
    if pattern == "striped":
        allowed &= token % 2 == token[:, None] % 2
    elif pattern == "random":
        allowed &= torch.randint(0, 2, allowed.shape, dtype=torch.bool, generator=torch.Generator().manual_seed(0))
        allowed.fill_diagonal_(True)
    else:
        heads = 32
    ids = token.long()[None]
    seqviz.check({"input_ids": ids[:, :8], "attention_mask": allowed[None, None, :8, :8]})  # loads the rules
    batch = {"input_ids": ids, "labels": ids, "attention_mask": allowed.expand(1, heads, -1, -1)}
    before, mask_size = status_bytes("VmRSS"), allowed.untyped_storage().nbytes()
    _, seconds, peak = _measure(lambda: seqviz.check(batch))
    work = f"`check` with a {megabytes(mask_size)} 4D mask of 8,192 tokens, {pattern}: the mask and all that is added"
    return [_memory_row(work, seconds, peak - before + mask_size)]


def _supertokens() -> list[Row]:
    def config(seed: int, frames: int) -> dict[str, Any]:
        sample = {
            "text": 8 + seed,
            "vision": {"latent": [frames, 8, 8], "fps": 24},
            "action": {"steps": 4 * frames - 4},
        }
        return {"preset": "cosmos3-nano", "samples": [sample]}

    def compare(standard: dict[str, Any]) -> None:
        seqviz.figures.compare_figure(standard, standard | {"options": {"video_temporal_causal": True}})

    long, short = side(compare, partial(config, frames=20_000)), side(compare, partial(config, frames=2_000))
    times = median_times(long, short, rounds=3)
    work = "Compare standard packing with supertokens, 20,000 frames with actions"
    return [time_row(work, "2,000 frames", *times), Row(f"{work}: the process's peak", megabytes(status_bytes()))]
