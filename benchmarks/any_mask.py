"""Masks that others built: reading them, zooming them, checking them and comparing them.

Each measurement runs in a fresh process, so that its peak of memory is its own.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import seqviz
from benchmarks.harness import Row, alternately, best_seconds, duration, status_bytes, within
from seqviz import Mask

_MB = 10**6
_VIEWS = (2**20, 2**17, 2**15, 2**13, 2**11, 2**9)


def run() -> Iterator[Row]:
    checks = (partial(_check, form) for form in ("striped", "random", "expanded over 32 heads"))
    measures: list[Callable[[], list[Row]]] = [_documents, _dilated, *checks, _supertokens]
    for measure in measures:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield from pool.submit(measure).result()


def _measured(work: Callable[[], Any]) -> tuple[Any, float, int]:
    """The result, the seconds, and the process's peak of resident bytes meanwhile."""
    Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")
    start = time.perf_counter()
    return work(), time.perf_counter() - start, status_bytes("VmHWM")


def _memory(work: str, seconds: float, peak: int, goal: int, goal_words: str) -> Row:
    return Row(work, "", f"{peak / _MB:,.0f} MB, {duration(seconds)}", "", "", goal_words, peak < goal)


def _zoom(name: str, mask: Mask) -> Row:
    """Views on the diagonal, from the whole mask down to single pairs."""
    causal, middle = Mask.from_splits([mask.length], [mask.length], ["causal"]), mask.length // 2
    spans = [(middle - size // 2, middle + size // 2) for size in _VIEWS if size <= mask.length]
    views = [(span, span, (1000, 1000)) for span in spans]
    times = [alternately(partial(mask.tile, *view), partial(causal.tile, *view), 1) for view in views]
    ours, theirs = max(times, key=lambda pair: pair[0] / pair[1])
    return within(f"The worst of {len(spans)} zooms of {name}", "The same view of a causal mask", ours, theirs, 3)


def _documents() -> list[Row]:
    import torch

    from seqviz.core.masks.narrowing import in_window

    lens = np.diff(np.sort(np.random.default_rng(0).integers(0, 2**20, 255)), prepend=0, append=2**20).tolist()
    meant = in_window(Mask.from_splits(lens, lens, ["causal"] * len(lens)), 1024)
    document = torch.repeat_interleave(torch.tensor(lens))
    built = meant.to_block_mask()
    built.mask_mod = lambda b, h, q, k: (document[q] == document[k]) & (k <= q) & (q - k < 1024)
    mask, seconds, peak = _measured(lambda: Mask.from_block_mask(built, progress=float))
    assert mask.count() == meant.count()
    name = "256 documents with a sliding window, 1M tokens"
    work = f"From a BlockMask: {name}; the process's peak, with the BlockMask's own 1 GB"
    return [_memory(work, seconds, peak, 1500 * _MB, "under 1.5 GB"), _zoom(name, mask)]


def _dilated() -> list[Row]:
    import torch
    from attn_gym.masks import generate_dilated_sliding_window
    from torch.nn.attention.flex_attention import create_block_mask

    length, mask_mod = 2**17, generate_dilated_sliding_window(1024, 2)
    mask, ours, peak = _measured(lambda: Mask.from_mask_mod(mask_mod, length, progress=float))
    built, theirs, _ = _measured(lambda: torch.compile(create_block_mask)(mask_mod, None, None, length, length, "cpu"))
    assert torch.equal(mask.to_block_mask().to_dense(), built.to_dense())
    name = "a dilated window, 131,072 tokens"
    return [
        _memory(f"From a mask_mod: {name}; the process's peak", ours, peak, 1000 * _MB, "under 1 GB"),
        within(
            f"From a mask_mod: {name}", "torch's compiled `create_block_mask`; both with compiling", ours, theirs, 3
        ),
        _zoom(name, mask),
    ]


def _check(form: str) -> list[Row]:
    import torch

    token = torch.arange(8192, dtype=torch.int16)
    allowed = token <= token[:, None]
    if form == "striped":
        allowed &= token % 2 == token[:, None] % 2
    elif form == "random":
        allowed &= torch.randint(0, 2, allowed.shape, dtype=torch.bool, generator=torch.Generator().manual_seed(0))
        allowed.fill_diagonal_(True)
    ids = token.long()[None]
    seqviz.check({"input_ids": ids[:, :8], "attention_mask": allowed[None, None, :8, :8]})
    batch = {"input_ids": ids, "labels": ids, "attention_mask": allowed.expand(1, 32 if "32" in form else 1, -1, -1)}
    before, own = status_bytes("VmRSS"), allowed.untyped_storage().nbytes()
    _, seconds, peak = _measured(lambda: seqviz.check(batch))
    work = f"`check` with a {own / _MB:.0f} MB 4D mask of 8,192 tokens, {form}: the mask and all that is added"
    return [_memory(work, seconds, peak - before + own, 2 * own + 200 * _MB, "2× the mask + 200 MB")]


def _supertokens() -> list[Row]:
    def compared(frames: int) -> Callable[[], object]:
        sample = {"text": 8, "vision": {"latent": [frames, 8, 8], "fps": 24}, "action": {"steps": 4 * frames - 4}}
        config = {"preset": "cosmos3-nano", "samples": [sample]}
        return lambda: seqviz.figures.compare_figure(config, config | {"options": {"video_temporal_causal": True}})

    short, long = best_seconds(compared(2_000)), best_seconds(compared(20_000), 3)
    _, seconds, peak = _measured(compared(20_000))
    work = "Standard against supertokens with actions, 20,000 frames"
    return [within(work, "2,000 frames", long, short, 12), _memory(work, seconds, peak, 1000 * _MB, "under 1 GB")]
