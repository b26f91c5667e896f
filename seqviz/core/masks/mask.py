"""The public mask."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.core import limits
from seqviz.core.display import Displayed
from seqviz.core.errors import SeqvizError
from seqviz.core.masks.blocks import Blocks
from seqviz.core.masks.choosing import chosen, is_block_mask, whole
from seqviz.core.masks.counting import count_cells
from seqviz.core.masks.dense import tensor_blocks
from seqviz.core.masks.splits import checked_splits, split_blocks
from seqviz.core.masks.tiling import seen_in_bitmaps
from seqviz.core.progress import Progress, terminal_progress
from seqviz.core.run_lengths import (
    Bools,
    Floats,
    Ints,
    overlapping_runs,
    pixel_edges,
    runs_to_flags,
    true_runs,
)

if TYPE_CHECKING:
    import torch
    from torch.nn.attention.flex_attention import BlockMask

Span = tuple[int, int]
_DENSE_ROWS_AT_ONCE = 512


@dataclass(frozen=True, eq=False, repr=False)
class Mask(Displayed):
    """Which of `length` tokens may attend to which. Queries are rows and keys are columns.

    With more keys than queries, the queries are the last tokens, as after a KV cache: they start at `first_query`.
    """

    length: int
    blocks: Blocks
    first_query: int = 0

    @classmethod
    def from_splits(cls, document_lens: Sequence[int], split_lens: Sequence[int], attn_modes: Sequence[str]) -> "Mask":
        """The declared mask of documents made of `causal`, `full` and `noise` splits."""
        documents, splits, modes = checked_splits(document_lens, split_lens, attn_modes)
        return cls(int(documents.sum()), split_blocks(documents, splits, modes))

    @classmethod
    def from_mask_mod(
        cls,
        mask_mod: Callable[..., Any],
        length: int,
        kv_length: int | None = None,
        *,
        batch: int = 0,
        head: int = 0,
        device: "str | torch.device | None" = None,
        progress: Callable[[float], object] | None = None,
    ) -> "Mask":
        """What a FlexAttention mask_mod allows among `length` queries and `kv_length` keys. Every pair is evaluated.

        `progress` is called with the share that is done; by default, long work reports on stderr.
        """
        from seqviz.core.masks.evaluating import function_blocks, function_of

        queries = whole(length, "length", 1)
        keys = queries if kv_length is None else whole(kv_length, "kv_length", 1)
        function = function_of(mask_mod, whole(batch, "batch"), whole(head, "head"), device)
        with _reporting_to(progress) as report:
            blocks = function_blocks(function, queries, keys, report)
        return cls.placed(blocks, queries, keys)

    @classmethod
    def from_block_mask(
        cls,
        block_mask: "BlockMask",
        *,
        batch: int = 0,
        head: int = 0,
        progress: Callable[[float], object] | None = None,
    ) -> "Mask":
        """What the compiled kernel does with a BlockMask: full tiles whole, and its mask_mod in the partial ones."""
        from seqviz.core.masks.evaluating import block_mask_blocks

        if not is_block_mask(block_mask):
            raise SeqvizError(f"This is a {type(block_mask).__name__}. Give a BlockMask, as create_block_mask returns.")
        with _reporting_to(progress) as report:
            blocks = block_mask_blocks(block_mask, whole(batch, "batch"), [whole(head, "head")], report)
        return cls.placed(blocks, *block_mask.seq_lengths)

    @classmethod
    def from_dense(cls, tensor: Any, *, batch: int = 0, head: int = 0, additive: bool | None = None) -> "Mask":
        """From [Q, K], [batch, Q, K] or [batch, heads, Q, K]. True or 1 keeps a pair; if `additive`, all but −1000
        or less does. By default, floats are additive unless they are ones and zeros.
        """
        try:
            values = tensor if hasattr(tensor, "dtype") and hasattr(tensor, "shape") else np.asarray(tensor)
        except ValueError:
            raise SeqvizError("This mask's rows are uneven. Give a tensor of [queries, keys].") from None
        if not 2 <= values.ndim <= 4 or 0 in values.shape:
            raise SeqvizError(f"This mask's shape is {list(values.shape)}. Give [Q, K] or [batch, heads, Q, K].")
        values = chosen(values, 2, whole(batch, "batch"), whole(head, "head"))
        return cls.placed(tensor_blocks(values, additive), *values.shape)

    @classmethod
    def placed(cls, blocks: Blocks, queries: int, keys: int) -> "Mask":
        cached = max(keys - queries, 0)
        return cls(int(max(queries, keys)), blocks.shifted(cached, 0), int(cached))

    def __repr__(self) -> str:
        return f"<Mask of {self.length:,} tokens, {self.count():,} allowed pairs>"

    def allows(self, q: int, k: int) -> bool:
        q, k = self._index(q, "Query"), self._index(k, "Key")
        return bool(self.blocks.within(q, q + 1, k, k + 1).areas.sum())

    def count(self) -> int:
        """Allowed pairs."""
        return int(self.blocks.areas.sum())

    def tile(self, q: Span | None = None, k: Span | None = None, shape: tuple[int, int] = (512, 512)) -> Floats:
        """The exact share of allowed pairs in each pixel of a view; by default, of the whole mask.

        Row r covers the queries from q0 + r·(q1 − q0) // rows up to the next row's first, and always
        at least that one. Columns likewise.
        """
        rows, columns = _pair(shape, "shape")
        if rows < 1 or columns < 1:
            raise SeqvizError(f"shape is {shape}. Give at least one row and one column.")
        limits.require_within(rows * columns, limits.TILE_PIXELS, "pixels", "Ask for a smaller shape.")
        q_edges, row = np.unique(pixel_edges(*checked_span(q, self.length, "q"), rows), return_inverse=True)
        k_edges, column = np.unique(pixel_edges(*checked_span(k, self.length, "k"), columns), return_inverse=True)
        shares = self.counts(q_edges, k_edges) / np.outer(np.diff(q_edges), np.diff(k_edges))
        return shares if shares.shape == (rows, columns) else shares[row[:-1]][:, column[:-1]]

    def counts(self, q_edges: Ints, k_edges: Ints) -> Ints:
        """Allowed pairs between each two neighbouring edges, which may repeat but not fall."""
        q_filled, k_filled = np.diff(q_edges) > 0, np.diff(k_edges) > 0
        if q_filled.all() and k_filled.all():
            return count_cells(self.blocks, q_edges, k_edges)
        counts = np.zeros((len(q_filled), len(k_filled)), dtype=np.int64)
        if q_filled.any() and k_filled.any():
            counts[np.ix_(q_filled, k_filled)] = count_cells(self.blocks, np.unique(q_edges), np.unique(k_edges))
        return counts

    def window(self, q: Span, k: Span) -> Bools:
        """A part of the mask, pair by pair."""
        return self.counts(np.arange(q[0], q[1] + 1), np.arange(k[0], k[1] + 1)) > 0

    def sees(self, query: int, keys: Ints) -> Bools:
        """For one query, which of these keys (in any shape) it sees."""
        edges = np.union1d(keys, keys + 1)
        return self.counts(np.array([query, query + 1]), edges)[0][np.searchsorted(edges, keys)] > 0

    def seen_by(self, queries: Bools, start: int = 0) -> Bools:
        """The keys that any marked query sees. Both arrays cover the tokens from `start` on."""
        size = len(queries)
        blocks = self.blocks.within(start, start + size, start, start + size).shifted(-start, -start)
        marked = np.append(-1, np.flatnonzero(queries))
        # A block's last query sees all that its earlier ones do.
        last = marked[np.searchsorted(marked, blocks.q1) - 1]
        used = last >= blocks.q0
        plain = used & ~blocks.gridded & ~blocks.banded
        seen = runs_to_flags(blocks.k0[plain], np.minimum(blocks.k1, last + blocks.diagonal + 1)[plain], size)
        if len(bands := blocks[used & blocks.banded]):
            top, bottom = true_runs(queries)
            block, run = overlapping_runs(bands.q0, bands.q1, top, bottom)
            rows = bands[block].cut(top[run], bottom[run], 0, size).trimmed()
            seen |= runs_to_flags(rows.k0, rows.k1, size)
        if (bitmapped := used & blocks.bitmapped).any():
            seen |= seen_in_bitmaps(blocks[bitmapped], queries)
        for n in np.flatnonzero(used & blocks.windowed):
            grid, q_origin, k_origin = blocks.window_grid(n), blocks.q_origin[n], blocks.k_origin[n]
            q0, q1, k0, k1 = blocks.q0[n], blocks.q1[n], blocks.k0[n], blocks.k1[n]
            inside = np.zeros(grid.size, dtype=bool)
            inside[q0 - q_origin : q1 - q_origin] = queries[q0:q1]
            seen[k0:k1] |= grid.spread(inside)[k0 - k_origin : k1 - k_origin]
        return seen

    def dense(self) -> "torch.Tensor":
        """The whole mask as bool [N, N], for at most 16,384 tokens."""
        import torch

        limits.require_within(
            self.length, limits.DENSE_TOKENS, "tokens in a dense mask", "Use tile() or to_block_mask()."
        )
        dense = np.empty((self.length, self.length), dtype=bool)
        for top in range(0, self.length, _DENSE_ROWS_AT_ONCE):
            bottom = min(top + _DENSE_ROWS_AT_ONCE, self.length)
            dense[top:bottom] = self.window((top, bottom), (0, self.length))
        return torch.from_numpy(dense)

    def to_block_mask(self, block_size: int = 128, device: "str | torch.device" = "cpu") -> "BlockMask":
        """The mask for torch's `flex_attention`, for at most 10,000 tiles a side."""
        from seqviz.core.masks.flex import block_mask

        return block_mask(self, block_size, device)

    def block_mask_tensors(self, block_size: int = 128) -> dict[str, "torch.Tensor"]:
        """The arguments of `BlockMask.from_kv_blocks`, ready for safetensors."""
        from seqviz.core.masks.flex import block_mask_tensors

        return block_mask_tensors(self, block_size)

    def mask_mod_source(self) -> str:
        """A Python module that defines `make_mask_mod(device)` for this mask, and needs only torch."""
        from seqviz.core.masks.flex import mask_mod_source

        return mask_mod_source(self)

    def _index(self, value: int, name: str) -> int:
        if not hasattr(value, "__index__") or not 0 <= value < self.length:
            raise SeqvizError(f"{name} {value!r} is not a token of this mask. Use 0 to {self.length - 1:,}.")
        return operator.index(value)


def checked_span(span: Span | None, length: int, name: str) -> Span:
    """A caller's span of tokens; None is all of them."""
    start, stop = (0, length) if span is None else _pair(span, name)
    if not 0 <= start < stop <= length:
        raise SeqvizError(f"{name} is ({start}, {stop}). Use 0 ≤ start < stop ≤ {length:,}.")
    return start, stop


def _pair(value: Any, name: str) -> tuple[int, int]:
    try:
        first, second = value
        return operator.index(first), operator.index(second)
    except (TypeError, ValueError):
        raise SeqvizError(f"{name} is {value!r}. Give two whole numbers.") from None


def _reporting_to(callback: Callable[[float], object] | None) -> AbstractContextManager[Progress]:
    """Progress goes to the user's callback, which takes only the share, or else to the terminal."""
    if callback is None:
        return terminal_progress()
    return nullcontext(lambda share, work: callback(share))
