"""One attention head's queries and keys, made a page of tokens at a time so that any length fits in memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from seqviz.analysis.attention.grouped import repeat_kv
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Layout
from seqviz.core.layout.rotary import Rotary
from seqviz.core.run_lengths import Ints

_PAGE = 2048
_PLAIN_WIDTH = 64  # of random vectors, for a model that states no head size
_KEPT_PAGES = 128

Vectors = Callable[[int, int], Tensor]
"""Gives the vectors of tokens [start, stop) as float32 on the CPU."""


@dataclass(frozen=True, eq=False)
class Head:
    layout: Layout
    rotary: Rotary | None  # None if the vectors are rotated already, or the model is unknown
    q: Vectors
    k: Vectors
    kv_head: int
    device: torch.device

    def queries(self, indexes: Ints) -> Tensor:
        return self._gather(self.q, indexes)

    def keys(self, indexes: Ints) -> Tensor:
        return self._gather(self.k, indexes)

    def _gather(self, rows: Vectors, indexes: Ints) -> Tensor:
        """`indexes` ascend."""
        pages, first = np.unique(indexes // _PAGE, return_index=True)
        parts = []
        for page, own in zip(pages.tolist(), np.split(indexes % _PAGE, first[1:]), strict=True):
            vectors = self._page(rows, page)
            parts.append(vectors if len(own) == len(vectors) else vectors[torch.from_numpy(own).to(self.device)])
        return torch.cat(parts)

    @cached_property
    def _page(self) -> Callable[[Vectors, int], Tensor]:
        layout, rotary, device = self.layout, self.rotary, self.device

        @lru_cache(maxsize=_KEPT_PAGES)
        def page(rows: Vectors, number: int) -> Tensor:
            start, stop = number * _PAGE, min((number + 1) * _PAGE, layout.length)
            vectors = rows(start, stop).to(device)
            if rotary is None:
                return vectors
            angles = rotary.angles(layout.positions(layout.tokens(np.arange(start, stop))))
            return rotate(vectors, torch.from_numpy(angles.astype(np.float32)).to(device))

        return page


def rotate(vectors: Tensor, angles: Tensor) -> Tensor:
    """Frequency j turns the pair (j, j + head_dim / 2), as in Qwen."""
    first, second = vectors.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def kv_head_of(head: int, heads: int, kv_heads: int) -> int:
    """Repeating the heads' numbers, not their keys, finds the one to use without copying them all."""
    if heads % kv_heads:
        raise SeqvizError(f"{heads} query heads do not divide into {kv_heads} KV heads. Use a multiple of {kv_heads}.")
    return int(repeat_kv(torch.arange(kv_heads).view(1, 1, -1, 1), heads // kv_heads)[0, 0, head, 0])


def random_rows(width: int, *seed: int) -> Vectors:
    """The same on every device, for the same seed and span."""

    def rows(start: int, stop: int) -> Tensor:
        generator = torch.Generator().manual_seed(int(np.random.SeedSequence([*seed, start]).generate_state(1)[0]))
        return torch.randn(stop - start, width, generator=generator)

    return rows


def random_head(
    layout: Layout, rotary: Rotary | None, head: int, kv_head: int, seed: int, device: torch.device
) -> Head:
    width = rotary.head_dim if rotary else _PLAIN_WIDTH
    q, k = random_rows(width, seed, 0, head), random_rows(width, seed, 1, kv_head)
    return Head(layout, rotary, q, k, kv_head, device)


def checked_vectors(tensors: Mapping[str, Tensor], length: int) -> tuple[Tensor, Tensor]:
    """A user's q and k, each as [N, heads, head_dim]."""
    found = []
    for name in ("q", "k"):
        form = f"Save `{name}` as floats of shape [{length}, heads, head_dim]."
        if name not in tensors:
            raise SeqvizError(f"there is no tensor `{name}`. {form}")
        given = tensors[name]
        vectors = given[:, None] if given.dim() == 2 else given[0] if given.dim() == 4 and len(given) == 1 else given
        if vectors.dim() == 3 and len(vectors) != length and vectors.shape[1] == length:
            vectors = vectors.transpose(0, 1)
        if vectors.dim() != 3 or len(vectors) != length or not vectors.is_floating_point() or not vectors.numel():
            raise SeqvizError(f"`{name}` is {given.dtype} {list(given.shape)}. {form}")
        if not vectors.float().isfinite().all():
            raise SeqvizError(f"`{name}` holds NaN or infinity. Save finite values.")
        found.append(vectors)
    q, k = found
    if q.shape[2] != k.shape[2] or q.shape[2] % 2:
        raise SeqvizError(f"q and k have a head_dim of {q.shape[2]} and {k.shape[2]}. Give both the same even one.")
    return q, k


def given_head(layout: Layout, rotary: Rotary | None, q: Tensor, k: Tensor, head: int, device: torch.device) -> Head:
    kv_head = kv_head_of(head, q.shape[1], k.shape[1])
    return Head(
        layout,
        rotary and replace(rotary, head_dim=q.shape[2]),
        lambda start, stop: q[start:stop, head].float(),
        lambda start, stop: k[start:stop, kv_head].float(),
        kv_head,
        device,
    )
