"""`Mask`, the public class that says which tokens may attend to which."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.core import limits
from seqviz.core.display import Displayed
from seqviz.core.errors import SeqvizError
from seqviz.core.masks.blocks import Blocks
from seqviz.core.masks.choosing import is_block_mask, pick_row_and_head, whole_number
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


@dataclass(frozen=True, eq=False)
class AppliedRule:
    """The rule that a mask was built from, with all that is needed to evaluate it again."""

    text: str  # empty for a function that no text can describe
    layer: int  # the first layer that has this mask
    base: "Mask"  # that layer's mask without the rule
    function: Callable[..., Any] | None = None  # only where there is no text


@dataclass(frozen=True, eq=False, repr=False)
class Mask(Displayed):
    """An attention mask: which tokens may attend to which. Queries are rows, and keys are columns.

    It is stored as blocks, so a mask of millions of tokens is cheap. Get one from `Batch.mask()`, or from one of the
    `from_` methods.

    Attributes:
        length: The number of tokens.
        blocks: The disjoint blocks that hold the allowed pairs.
        first_query: The first token that is a query. It is 0 unless there are more keys than queries. Then the
            queries are the last tokens, as they are after a KV cache.

    Example:
        >>> from seqviz import Mask
        >>> Mask.from_splits([4], [4], ["causal"])
        <Mask of 4 tokens, 10 allowed pairs>
    """

    length: int
    blocks: Blocks
    first_query: int = 0
    rule: AppliedRule | None = field(default=None, metadata={"stored": False})  # a snapshot saves it with the layer

    @classmethod
    def from_splits(cls, document_lens: Sequence[int], split_lens: Sequence[int], attn_modes: Sequence[str]) -> "Mask":
        """Build the mask of packed samples, each of which is cut into splits.

        A token sees the earlier splits of its sample, except for `noise` splits. Inside its split it sees the tokens
        up to itself if the split is `causal`, and all of them if it is `full` or `noise`.

        Args:
            document_lens: The number of tokens in each sample.
            split_lens: The number of tokens in each split. They have the same sum as `document_lens`.
            attn_modes: For each split, `"causal"`, `"full"` or `"noise"`.

        Returns:
            The mask.

        Raises:
            SeqvizError: If a length or a mode is invalid, or the three lists do not fit together.

        Example:
            >>> from seqviz import Mask
            >>> Mask.from_splits([4], [2, 2], ["causal", "full"]).dense().int().tolist()
            [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1]]
        """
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
        """Build the mask of a FlexAttention `mask_mod`, by evaluating it on every pair.

        Args:
            mask_mod: A function of `(b, h, q_idx, kv_idx)` that returns whether the query may see the key.
            length: The number of queries.
            kv_length: The number of keys. By default, it is `length`.
            batch: The batch row to pass as `b`.
            head: The head to pass as `h`.
            device: Where to run the function. By default, on the first device on which it works.
            progress: Is called with the share that is done, from 0 to 1. By default, long work reports on stderr.

        Returns:
            The mask.

        Raises:
            SeqvizError: If an argument is invalid, the function fails, or there are too many pairs.

        Example:
            >>> from seqviz import Mask
            >>> Mask.from_mask_mod(lambda b, h, q_idx, kv_idx: q_idx >= kv_idx, 4)
            <Mask of 4 tokens, 10 allowed pairs>
        """
        from seqviz.core.masks.evaluating import function_blocks, function_of

        queries = whole_number(length, "length", 1)
        keys = queries if kv_length is None else whole_number(kv_length, "kv_length", 1)
        function = function_of(mask_mod, whole_number(batch, "batch"), whole_number(head, "head"), device)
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
        """Build the mask that the compiled FlexAttention kernel applies when it is given a `BlockMask`.

        The kernel skips the tiles that are not listed, allows every pair of a full tile, and calls the `mask_mod`
        only in partial tiles.

        Args:
            block_mask: A `BlockMask`, as `create_block_mask` returns.
            batch: The batch row to read.
            head: The head to read.
            progress: Is called with the share that is done, from 0 to 1. By default, long work reports on stderr.

        Returns:
            The mask.

        Raises:
            SeqvizError: If this is no valid `BlockMask`, it has no such row or head, or its `mask_mod` fails.

        Example:
            >>> from seqviz import Mask
            >>> block_mask = Mask.from_splits([4], [4], ["causal"]).to_block_mask()
            >>> Mask.from_block_mask(block_mask)
            <Mask of 4 tokens, 10 allowed pairs>
        """
        from seqviz.core.masks.evaluating import block_mask_blocks

        if not is_block_mask(block_mask):
            raise SeqvizError(f"This is a {type(block_mask).__name__}. Give a BlockMask, as create_block_mask returns.")
        with _reporting_to(progress) as report:
            blocks = block_mask_blocks(block_mask, whole_number(batch, "batch"), [whole_number(head, "head")], report)
        return cls.placed(blocks, *block_mask.seq_lengths)

    @classmethod
    def from_dense(cls, tensor: Any, *, batch: int = 0, head: int = 0, additive: bool | None = None) -> "Mask":
        """Build the mask that a dense tensor holds.

        Args:
            tensor: A tensor, an array or nested lists, of shape [Q, K], [batch, Q, K] or [batch, heads, Q, K].
            batch: The batch row to read.
            head: The head to read.
            additive: If true, the values are added to the scores, and −1000 or less blocks a pair. If false, 0 blocks
                a pair. By default, floats are additive unless they are ones and zeros, and integers are additive
                if any is −1000 or less.

        Returns:
            The mask.

        Raises:
            SeqvizError: If the shape or the dtype is not a mask's, or there is no such row or head.

        Example:
            >>> from seqviz import Mask
            >>> Mask.from_dense([[0.0, float("-inf")], [0.0, 0.0]])
            <Mask of 2 tokens, 3 allowed pairs>
        """
        try:
            values = tensor if hasattr(tensor, "dtype") and hasattr(tensor, "shape") else np.asarray(tensor)
        except ValueError:
            raise SeqvizError("This mask's rows are uneven. Give a tensor of [queries, keys].") from None
        if not 2 <= values.ndim <= 4 or 0 in values.shape:
            raise SeqvizError(f"This mask's shape is {list(values.shape)}. Give [Q, K] or [batch, heads, Q, K].")
        values = pick_row_and_head(values, 2, whole_number(batch, "batch"), whole_number(head, "head"))
        return cls.placed(tensor_blocks(values, additive), *values.shape)

    @classmethod
    def placed(cls, blocks: Blocks, queries: int, keys: int) -> "Mask":
        """Make a square mask from blocks over [queries, keys]. Extra keys are a KV cache, and come first."""
        cached = max(keys - queries, 0)
        return cls(int(max(queries, keys)), blocks.shifted(cached, 0), int(cached))

    def __repr__(self) -> str:
        return f"<Mask of {self.length:,} tokens, {self.count():,} allowed pairs>"

    def allows(self, q: int, k: int) -> bool:
        """Say whether one token may attend to another.

        Args:
            q: The index of the query, which is the token that attends.
            k: The index of the key.

        Returns:
            Whether the mask allows the pair.

        Raises:
            SeqvizError: If an index is not a token of this mask.

        Example:
            >>> from seqviz import Mask
            >>> mask = Mask.from_splits([4], [4], ["causal"])
            >>> mask.allows(3, 0), mask.allows(0, 3)
            (True, False)
        """
        q, k = self._index(q, "Query"), self._index(k, "Key")
        return bool(self.blocks.within(q, q + 1, k, k + 1).areas.sum())

    def count(self) -> int:
        """Count the allowed pairs.

        Returns:
            The exact number of (query, key) pairs that the mask allows.

        Example:
            >>> from seqviz import Mask
            >>> Mask.from_splits([2, 3], [2, 3], ["full", "full"]).count()
            13
        """
        return int(self.blocks.areas.sum())

    def tile(self, q: Span | None = None, k: Span | None = None, shape: tuple[int, int] = (512, 512)) -> Floats:
        """Scale the mask, or a part of it, to an image.

        Row r covers the queries from `start + r * (stop - start) // rows` up to the next row's first query, and always
        at least one query. Columns cover keys in the same way.

        Args:
            q: The start and stop of the queries to show. By default, all of them.
            k: The start and stop of the keys to show. By default, all of them.
            shape: The image's rows and columns.

        Returns:
            An array of that shape, with the exact share of allowed pairs in each pixel.

        Raises:
            SeqvizError: If a span lies outside the mask, or the shape is empty or too large.

        Example:
            >>> from seqviz import Mask
            >>> Mask.from_splits([4], [4], ["causal"]).tile(shape=(2, 2)).tolist()
            [[0.75, 0.0], [1.0, 0.75]]
        """
        rows, columns = _pair(shape, "shape")
        if rows < 1 or columns < 1:
            raise SeqvizError(f"shape is {shape}. Give at least one row and one column.")
        limits.require_within(rows * columns, limits.TILE_PIXELS, "pixels", "Ask for a smaller shape.")
        q_edges, row = np.unique(pixel_edges(*checked_span(q, self.length, "q"), rows), return_inverse=True)
        k_edges, column = np.unique(pixel_edges(*checked_span(k, self.length, "k"), columns), return_inverse=True)
        shares = self.counts(q_edges, k_edges) / np.outer(np.diff(q_edges), np.diff(k_edges))
        if shares.shape == (rows, columns):
            return shares
        # There are more pixels than tokens, so neighbouring pixels repeat a token.
        return shares[row[:-1]][:, column[:-1]]

    def counts(self, q_edges: Ints, k_edges: Ints) -> Ints:
        """Count the allowed pairs in each cell of a raster. Its edges ascend, and a repeated edge gives empty cells."""
        q_filled, k_filled = np.diff(q_edges) > 0, np.diff(k_edges) > 0
        if q_filled.all() and k_filled.all():
            return count_cells(self.blocks, q_edges, k_edges)
        counts = np.zeros((len(q_filled), len(k_filled)), dtype=np.int64)
        if q_filled.any() and k_filled.any():
            counts[np.ix_(q_filled, k_filled)] = count_cells(self.blocks, np.unique(q_edges), np.unique(k_edges))
        return counts

    def window(self, q: Span, k: Span) -> Bools:
        """Return the part of the mask between these starts and stops, as bools of shape [queries, keys]."""
        return self.counts(np.arange(q[0], q[1] + 1), np.arange(k[0], k[1] + 1)) > 0

    def sees(self, query: int, keys: Ints) -> Bools:
        """Say which of `keys` one query sees. The result has the shape of `keys`."""
        edges = np.union1d(keys, keys + 1)
        return self.counts(np.array([query, query + 1]), edges)[0][np.searchsorted(edges, keys)] > 0

    def seen_by(self, queries: Bools, start: int = 0) -> Bools:
        """Flag the keys that any flagged query sees. `queries` and the result both cover the tokens from `start` on."""
        size = len(queries)
        blocks = self.blocks.within(start, start + size, start, start + size).shifted(-start, -start)
        flagged = np.append(-1, np.flatnonzero(queries))
        last_query = flagged[np.searchsorted(flagged, blocks.q1) - 1]  # [blocks]
        used = last_query >= blocks.q0

        # In a full or causal block, the last flagged query sees all that the earlier ones do.
        plain = used & ~blocks.gridded & ~blocks.banded
        seen = runs_to_flags(blocks.k0[plain], np.minimum(blocks.k1, last_query + blocks.diagonal + 1)[plain], size)

        # In a sliding window, each run of flagged queries sees one run of keys.
        bands = blocks[used & blocks.banded]
        if len(bands):
            top, bottom = true_runs(queries)
            block, run = overlapping_runs(bands.q0, bands.q1, top, bottom)
            rows = bands[block].cut(top[run], bottom[run], 0, size).trimmed()
            seen |= runs_to_flags(rows.k0, rows.k1, size)

        bitmapped = used & blocks.bitmapped
        if bitmapped.any():
            seen |= seen_in_bitmaps(blocks[bitmapped], queries)

        for index in np.flatnonzero(used & blocks.windowed):
            grid, q_origin, k_origin = blocks.window_grid(index), blocks.q_origin[index], blocks.k_origin[index]
            q0, q1, k0, k1 = blocks.q0[index], blocks.q1[index], blocks.k0[index], blocks.k1[index]
            grid_queries = np.zeros(grid.size, dtype=bool)
            grid_queries[q0 - q_origin : q1 - q_origin] = queries[q0:q1]
            seen[k0:k1] |= grid.spread(grid_queries)[k0 - k_origin : k1 - k_origin]
        return seen

    def dense(self) -> "torch.Tensor":
        """Build the whole mask as a tensor.

        Returns:
            A bool tensor of shape [length, length], which is true where the query may see the key.

        Raises:
            SeqvizError: If the mask has more than 16,384 tokens.

        Example:
            >>> from seqviz import Mask
            >>> Mask.from_splits([2], [2], ["causal"]).dense().tolist()
            [[True, False], [True, True]]
        """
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
        """Build the `BlockMask` that torch's `flex_attention` takes.

        Args:
            block_size: The side of a tile, in tokens.
            device: Where to put its tensors.

        Returns:
            A `BlockMask` with one batch row and one head, which serves every row and head.

        Raises:
            SeqvizError: If the block size or the device is invalid, or there are more than 10,000 tiles a side.

        Example:
            >>> from seqviz import Mask
            >>> Mask.from_splits([256], [256], ["causal"]).to_block_mask().shape
            (1, 1, 256, 256)
        """
        from seqviz.core.masks.flex import block_mask

        return block_mask(self, block_size, device)

    def block_mask_tensors(self, block_size: int = 128) -> dict[str, "torch.Tensor"]:
        """Build the arguments of `BlockMask.from_kv_blocks`, as tensors that safetensors can save.

        Args:
            block_size: The side of a tile, in tokens.

        Returns:
            `kv_num_blocks`, `kv_indices`, `full_kv_num_blocks`, `full_kv_indices`, `seq_lengths` and `block_size`.

        Raises:
            SeqvizError: If the block size is invalid, or there are more than 10,000 tiles a side.

        Example:
            >>> from seqviz import Mask
            >>> Mask.from_splits([256], [256], ["causal"]).block_mask_tensors()["full_kv_num_blocks"].tolist()
            [[[0, 1]]]
        """
        from seqviz.core.masks.flex import block_mask_tensors

        return block_mask_tensors(self, block_size)

    def mask_mod_source(self) -> str:
        """Write this mask as Python source, for a program that does not depend on seqviz.

        Returns:
            The text of a module that needs only torch. It defines `make_mask_mod(device)` and `SEQUENCE_LENGTH`.

        Raises:
            SeqvizError: If the mask's lookup tables would be too large.

        Example:
            >>> from seqviz import Mask
            >>> "def make_mask_mod" in Mask.from_splits([4], [4], ["causal"]).mask_mod_source()
            True
        """
        from seqviz.core.masks.flex import mask_mod_source

        return mask_mod_source(self)

    def _index(self, value: int, name: str) -> int:
        if not hasattr(value, "__index__") or not 0 <= value < self.length:
            raise SeqvizError(f"{name} {value!r} is not a token of this mask. Use 0 to {self.length - 1:,}.")
        return operator.index(value)


def checked_span(span: Span | None, length: int, name: str) -> Span:
    """Validate the (start, stop) that a caller gave as the argument `name`. None stands for all tokens."""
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
