"""Pictures, BlockMasks and tiles."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

import seqviz
from benchmarks.harness import Row, devices, median_times, side, time_row
from seqviz import Mask, figures
from seqviz.core.masks.mask_mod import MaskMod
from seqviz.ui.resources import SAMPLES_FOLDER


def run() -> Iterator[Row]:
    yield from _tiles()
    yield _picture()
    for device in devices():
        yield _block_mask(device)


def _samples(count: int, length: int, text: int) -> Mask:
    """Samples of `length` tokens, of which the first `text` are causal and the rest see the whole sample."""
    return Mask.from_splits([length] * count, [text, length - text] * count, ["causal", "full"] * count)


def _plain_mask_mod(count: int, length: int, text: int, device: str = "cpu") -> MaskMod:
    """The same mask as a user would write it for the peers: two small lookups."""
    index = torch.arange(count * length, device=device)
    sample, is_media = index // length, index % length >= text
    return lambda batch, head, q, k: (sample[q] == sample[k]) & ((k <= q) | is_media[q])


def _picture() -> Row:
    import matplotlib
    from attn_gym import visualize_attention_scores

    matplotlib.use("Agg")
    vectors = torch.ones(1, 1, 4096, 8)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = Path(folder) / "mask.png"

        def ours(seed: int) -> None:
            path.write_bytes(figures.mask_png(_samples(4, 1024, 64 + seed), 1024))

        def theirs(seed: int) -> None:
            mask_mod = _plain_mask_mod(4, 1024, 64 + seed)
            visualize_attention_scores(vectors, vectors, mask_mod=mask_mod, device="cpu", path=path)

        times = median_times(side(ours, int), side(theirs, int), rounds=3)
    return time_row("Picture of a 4,096-token mask, as PNG", "attention-gym's `visualize_attention_scores`", *times)


def _block_mask(device: str) -> Row:
    compiled = torch.compile(create_block_mask)

    def ours(seed: int) -> BlockMask:
        return _samples(8, 8192, 200 + seed).to_block_mask(device=device)

    def theirs(seed: int) -> BlockMask:
        return compiled(_plain_mask_mod(8, 8192, 200 + seed, device), None, None, 65_536, 65_536, device)

    assert torch.equal(ours(-1).to_dense(), theirs(-1).to_dense())
    times = median_times(side(ours, int), side(theirs, int), rounds=3, device=device)
    return time_row(f"BlockMask for 65,536 tokens, {device}", "torch's `create_block_mask`, compiled and warm", *times)


def _tiles() -> Iterator[Row]:
    def causal(seed: int) -> Mask:
        length = 10**6 + seed
        return Mask.from_splits([length], [length], ["causal"])

    def neighbourhood(seed: int) -> Mask:
        config = seqviz.read_config(SAMPLES_FOLDER / "attention-sliding-window.yaml")
        return seqviz.pack(
            config.overridden({"samples": [{"text": 100 + seed, "vision": {"pixels": [189, 720, 1280], "fps": 24}}]})
        ).mask()

    masks: dict[str, Callable[[int], Mask]] = {
        "24 samples, 1B tokens": lambda seed: _samples(24, 44_282_000, 122_000 + seed),
        "100,000 samples": lambda seed: _samples(100_000, 100, 20 + seed),
        "one neighbourhood clip (48×23×40)": neighbourhood,
    }
    tile = partial(Mask.tile, shape=(1000, 1000))
    for name, make_mask in masks.items():
        times = median_times(side(tile, make_mask), side(tile, causal), rounds=11)
        yield time_row(f"A 1000×1000 tile of {name}", "A tile of one causal sample of 1M tokens", *times)
