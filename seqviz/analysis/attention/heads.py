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

_PAGE = 2048  # tokens
_PLAIN_WIDTH = 64  # of random vectors, for a model that states no head size
_KEPT_PAGES = 128

Vectors = Callable[[int, int], Tensor]
"""Gives the vectors of tokens [start, stop) as float32 on the CPU."""


@dataclass(frozen=True, eq=False)
class Head:
    """The query and key vectors of one head, with the rotary embedding applied at the layout's positions."""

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
        """Return the vectors of these sorted tokens, as [tokens, head_dim]."""
        pages, page_starts = np.unique(indexes // _PAGE, return_index=True)
        parts = []
        for page, wanted in zip(pages.tolist(), np.split(indexes % _PAGE, page_starts[1:]), strict=True):
            vectors = self._page(rows, page)
            if len(wanted) != len(vectors):
                vectors = vectors[torch.from_numpy(wanted).to(self.device)]
            parts.append(vectors)
        return torch.cat(parts)

    @cached_property
    def _page(self) -> Callable[[Vectors, int], Tensor]:
        """A function that makes one page of rotated vectors, and remembers the pages that it made last."""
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
    """Apply the rotary embedding. Frequency j turns channels j and j + head_dim / 2, as in Qwen."""
    first, second = vectors.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def kv_head_of(head: int, heads: int, kv_heads: int) -> int:
    """Find the KV head that a query head uses, by applying `repeat_kv` to the KV heads' numbers."""
    if heads % kv_heads:
        raise SeqvizError(f"{heads} query heads do not divide into {kv_heads} KV heads. Use a multiple of {kv_heads}.")
    return int(repeat_kv(torch.arange(kv_heads).view(1, 1, -1, 1), heads // kv_heads)[0, 0, head, 0])


def random_rows(width: int, *seed: int) -> Vectors:
    """Make a source of random vectors. The same seed and span give the same vectors on every device."""

    def rows(start: int, stop: int) -> Tensor:
        generator = torch.Generator().manual_seed(int(np.random.SeedSequence([*seed, start]).generate_state(1)[0]))
        return torch.randn(stop - start, width, generator=generator)

    return rows


def random_head(
    layout: Layout, rotary: Rotary | None, head: int, kv_head: int, seed: int, device: torch.device
) -> Head:
    """Make a head of random vectors. Heads that share a KV head get the same keys."""
    width = rotary.head_dim if rotary else _PLAIN_WIDTH
    q, k = random_rows(width, seed, 0, head), random_rows(width, seed, 1, kv_head)
    return Head(layout, rotary, q, k, kv_head, device)


def checked_vectors(tensors: Mapping[str, Tensor], length: int) -> tuple[Tensor, Tensor]:
    """Take `q` and `k` from a user's file, and return each as [N, heads, head_dim]."""
    q, k = _checked_tensor(tensors, "q", length), _checked_tensor(tensors, "k", length)
    if q.shape[2] != k.shape[2] or q.shape[2] % 2:
        raise SeqvizError(f"q and k have a head_dim of {q.shape[2]} and {k.shape[2]}. Give both the same even one.")
    return q, k


def _checked_tensor(tensors: Mapping[str, Tensor], name: str, length: int) -> Tensor:
    remedy = f"Save `{name}` as floats of shape [{length}, heads, head_dim]."
    if name not in tensors:
        raise SeqvizError(f"there is no tensor `{name}`. {remedy}")
    given = vectors = tensors[name]
    if given.dim() == 2:  # one head
        vectors = given[:, None]
    elif given.dim() == 4 and len(given) == 1:  # a batch of one
        vectors = given[0]
    if vectors.dim() == 3 and len(vectors) != length and vectors.shape[1] == length:  # [heads, N, head_dim]
        vectors = vectors.transpose(0, 1)
    if vectors.dim() != 3 or len(vectors) != length or not vectors.is_floating_point() or not vectors.numel():
        raise SeqvizError(f"`{name}` is {given.dtype} {list(given.shape)}. {remedy}")
    if not vectors.float().isfinite().all():
        raise SeqvizError(f"`{name}` holds NaN or infinity. Save finite values.")
    return vectors


def given_head(layout: Layout, rotary: Rotary | None, q: Tensor, k: Tensor, head: int, device: torch.device) -> Head:
    """Take one head of a user's vectors, which are [N, heads, head_dim]."""
    kv_head = kv_head_of(head, q.shape[1], k.shape[1])
    return Head(
        layout,
        rotary and replace(rotary, head_dim=q.shape[2]),
        lambda start, stop: q[start:stop, head].float(),
        lambda start, stop: k[start:stop, kv_head].float(),
        kv_head,
        device,
    )
