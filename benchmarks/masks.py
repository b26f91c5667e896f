"""Pictures, BlockMasks and tiles."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch.nn.attention.flex_attention import create_block_mask

import seqviz
from benchmarks.harness import Row, best_seconds, devices, faster, finished, within
from seqviz import Mask, figures
from seqviz.core.masks.mask_mod import MaskMod
from seqviz.ui.resources import SAMPLES_FOLDER


def run() -> Iterator[Row]:
    yield _picture()
    yield from map(_block_mask, devices())
    yield from _tiles()


def _documents(count: int, text: int, media: int) -> Mask:
    return Mask.from_splits([text + media] * count, [text, media] * count, ["causal", "full"] * count)


def _plain_mask_mod(count: int, text: int, media: int, device: str) -> MaskMod:
    """The same mask as a user would write it for the peers: two small lookups."""
    index = torch.arange(count * (text + media), device=device)
    document, is_media = index // (text + media), index % (text + media) >= text
    return lambda batch, head, q, k: (document[q] == document[k]) & ((k <= q) | is_media[q])


def _picture() -> Row:
    import matplotlib
    from attn_gym import visualize_attention_scores

    matplotlib.use("Agg")
    sizes, vectors = (4, 64, 960), torch.ones(1, 1, 4096, 8)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = Path(folder) / "mask.png"
        ours = best_seconds(lambda: path.write_bytes(figures.mask_png(_documents(*sizes), 1024)), 10)
        draw = partial(visualize_attention_scores, mask_mod=_plain_mask_mod(*sizes, "cpu"), device="cpu", path=path)
        theirs = best_seconds(lambda: draw(vectors, vectors), 2)
    return faster(
        "Picture of a 4,096-token mask, as PNG", "attention-gym's `visualize_attention_scores`", ours, theirs, 100
    )


def _block_mask(device: str) -> Row:
    sizes = (8, 200, 7992)
    peer = partial(
        torch.compile(create_block_mask), _plain_mask_mod(*sizes, device), None, None, 65_536, 65_536, device
    )

    def ours() -> object:
        return _documents(*sizes).to_block_mask(device=device)

    assert torch.equal(peer().to_dense(), _documents(*sizes).to_block_mask(device=device).to_dense())
    times = best_seconds(finished(ours, device), 20), best_seconds(finished(peer, device), 3)
    return faster(
        f"BlockMask for 65,536 tokens, {device}", "torch's `create_block_mask`, compiled and warm", *times, 50
    )


def _tiles() -> Iterator[Row]:
    def seconds(mask: Mask) -> float:
        return best_seconds(lambda: mask.tile(shape=(1000, 1000)), 20)

    small, large = _documents(24, 122, 44_160), _documents(24, 122_000, 44_160_000)
    yield within(
        "A 1000×1000 tile, every length × 1000 (1B tokens)", "The same tile before", seconds(large), seconds(small), 2
    )
    peer, causal = "A tile of one causal document", seconds(Mask.from_splits([10**6], [10**6], ["causal"]))
    yield within("A tile of 100,000 documents", peer, seconds(_documents(100_000, 20, 80)), causal, 10)
    clip = seqviz.pack(SAMPLES_FOLDER / "attention-sliding-window.yaml").mask()
    yield within("A tile of one neighbourhood clip (48×23×40)", peer, seconds(clip), causal, 10)
