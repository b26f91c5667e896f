"""Building blocks by evaluating a FlexAttention mask_mod or BlockMask.

The user's function is run tile by tile through torch's `create_mask`, so it gets the arguments that torch gives it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from types import FunctionType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_mask

from seqviz.core import limits
from seqviz.core.devices import devices_in_use, resolve_device
from seqviz.core.errors import SeqvizError
from seqviz.core.masks.bitmaps import TILE, Bits, packed
from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.choosing import pick_row_and_head
from seqviz.core.masks.mask_mod import MaskMod
from seqviz.core.masks.tiles import EMPTY, FULL, PARTIAL
from seqviz.core.masks.tiling import WHOLE, Tiler, in_tiles
from seqviz.core.progress import Progress
from seqviz.core.run_lengths import Ints, expand_runs

MOST_PAIRS = 2**40
# Compiling takes about as long as running this many pairs without it.
_COMPILED_FROM = 2**29
_PAIRS_AT_ONCE = 2**20
_COMPILED_PAIRS_AT_ONCE = 2**24
_RECTANGLES_AT_ONCE = 2**14


@dataclass
class BoundMaskMod:
    """A user's mask_mod, bound to one batch row and head."""

    mask_mod: MaskMod
    batch: int
    head: int
    device: torch.device
    compiled: Any = None

    def expect(self, pairs: int) -> None:
        """Compile the function if that pays for this many pairs. Each new shape of arguments is compiled again."""
        if pairs >= _COMPILED_FROM:
            # A copy of the code, since torch compiles one code object only a few times. The C++ compiler's own
            # vectors are several times faster than Inductor's on integer division.
            copy = FunctionType(_tiles.__code__.replace(), globals())
            self.compiled = torch.compile(copy, dynamic=False, options={"cpp.simdlen": 1})

    def bits(self, q: Ints, k: Ints) -> Bits:
        """Evaluate queries [tiles, height] against keys [tiles, width], giving packed bits [tiles, height, bytes]."""
        arguments = (torch.as_tensor(value, device=self.device) for value in (self.batch, self.head, q, k))
        try:
            with torch.no_grad():
                allowed = (self.compiled or _tiles)(self.mask_mod, *arguments)
        except Exception as error:  # the user's own code can raise anything
            if self.compiled:
                # There may be no C++ compiler. If the function itself is at fault, it will fail again uncompiled.
                self.compiled = None
                return self.bits(q, k)
            if "data-dependent control flow" in str(error):
                raise SeqvizError(
                    "The mask_mod branches on an index, which FlexAttention cannot run either. Write `&`, `|` and `~` "
                    "for `and`, `or` and `not`, and torch.where for `if`."
                ) from error
            cause = str(error).strip().partition("\n")[0][:300]
            raise SeqvizError(
                f"The mask_mod failed for batch row {self.batch} and head {self.head}, among queries {q.min():,} to "
                f"{q.max():,} and keys {k.min():,} to {k.max():,} ({type(error).__name__}: {cause}). It must take "
                "(b, h, q_idx, kv_idx) as torch's create_mask gives them, and its tensors must cover this length."
            ) from error
        if allowed.dtype != torch.bool or allowed.shape != (len(q), 1, q.shape[1], k.shape[1]):
            raise SeqvizError(
                f"The mask_mod returns {allowed.dtype} of shape {list(allowed.shape[4:])} for a pair. Return one bool."
            )
        return packed(allowed[:, 0].cpu().numpy())


def _tiles(mask_mod: MaskMod, batch: Tensor, head: Tensor, q: Tensor, k: Tensor) -> Tensor:
    """Evaluate many tiles in one call, by passing them to `create_mask` as its batch axis."""

    def in_tile(tile: Tensor, _: Tensor, row: Tensor, column: Tensor) -> Tensor:
        return mask_mod(batch, head, q[tile, row], k[tile, column])

    return create_mask(in_tile, len(q), 1, q.shape[1], k.shape[1], q.device)


def function_of(mask_mod: Any, batch: int, head: int, device: "str | torch.device | None") -> BoundMaskMod:
    """Bind a user's mask_mod to a device.

    If none is given, take the first device in use on which the function runs, since its tensors are on one of those.
    """
    if not callable(mask_mod):
        raise SeqvizError(f"mask_mod is a {type(mask_mod).__name__}. Give a function of (b, h, q_idx, kv_idx).")
    if device is not None:
        return BoundMaskMod(mask_mod, batch, head, resolve_device(device))
    corner, errors = np.zeros((2, 2), dtype=np.int64), []
    for name in devices_in_use():
        function = BoundMaskMod(mask_mod, batch, head, torch.device(name))
        try:
            function.bits(corner, corner)
        except SeqvizError as error:
            errors.append(error)
        else:
            return function
    raise errors[0]


def function_blocks(function: BoundMaskMod, queries: int, keys: int, progress: Progress) -> Blocks:
    """Evaluate the function on every pair of [queries, keys]."""
    tiler = Tiler(min(TILE, queries), min(TILE, keys))
    _evaluate(function, Blocks.of(0, queries, 0, keys, Reason.GIVEN), tiler, progress)
    return tiler.blocks()


def block_mask_blocks(block_mask: BlockMask, batch: int, heads: Sequence[int], progress: Progress) -> Blocks:
    """Find the pairs that the kernel allows in any of these heads.

    The kernel skips the tiles that are not listed, and calls the mask_mod only in the partial ones.
    """
    queries, keys = block_mask.seq_lengths
    height, width = block_mask.BLOCK_SIZE
    device = block_mask.kv_indices.device
    columns = -(-keys // width)
    full, partial = (
        reduce(np.union1d, (_listed(block_mask, name, batch, head) for head in heads)) for name in ("full_kv", "kv")
    )
    partial = np.setdiff1d(partial, full, assume_unique=True)

    def rectangles(first: Ints, last: Ints) -> Blocks:
        q0, k0, k1 = first // columns * height, first % columns * width, (last % columns + 1) * width
        return Blocks.of(q0, np.minimum(q0 + height, queries), k0, np.minimum(k1, keys), Reason.GIVEN)

    # Full tiles that are neighbours in a row become one rectangle.
    starts_run = (np.diff(full, prepend=-2) != 1) | (full % columns == 0)
    runs = rectangles(full[starts_run], full[np.roll(starts_run, -1)])
    tiler = Tiler(min(TILE, height, queries), min(TILE, width, keys))
    tiler.add(runs.q0, runs.q1, runs.k0, runs.k1, WHOLE)
    mask_mod = block_mask.mask_mod if len(heads) == 1 else _in_any_head(block_mask, batch, heads)
    _evaluate(BoundMaskMod(mask_mod, batch, heads[0], device), rectangles(partial, partial), tiler, progress)
    return tiler.blocks()


def _in_any_head(block_mask: BlockMask, batch: int, heads: Sequence[int]) -> MaskMod:
    """Make a mask_mod that allows a pair if any of these heads both lists its tile and allows it."""
    (height, width), device = block_mask.BLOCK_SIZE, block_mask.kv_indices.device
    listed = [torch.from_numpy(listed_states(block_mask, batch, head) != EMPTY).to(device) for head in heads]

    def mask_mod(b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Tensor:
        allowed = q < 0
        for head, tiles in zip(heads, listed, strict=True):
            allowed = allowed | (tiles[q // height, k // width] & block_mask.mask_mod(b, h * 0 + head, q, k))
        return allowed

    return mask_mod


def listed_states(block_mask: BlockMask, batch: int, head: int, side: str = "kv") -> NDArray[np.uint8]:
    """Return EMPTY, PARTIAL or FULL for every tile. `side` is "kv" for the forward pass, and "q" for the backward."""
    states = np.full(_tile_shape(block_mask), EMPTY, dtype=np.uint8)
    for name, state in ((side, PARTIAL), (f"full_{side}", FULL)):
        states.reshape(-1)[_listed(block_mask, name, batch, head)] = state
    return states


def _tile_shape(block_mask: BlockMask) -> tuple[int, int]:
    (queries, keys), (height, width) = block_mask.seq_lengths, block_mask.BLOCK_SIZE
    return -(-queries // height), -(-keys // width)


def _listed(block_mask: BlockMask, name: str, batch: int, head: int) -> Ints:
    """Read the tiles that `{name}_indices` lists, as ascending row-major numbers without repeats."""
    counts, indices = getattr(block_mask, f"{name}_num_blocks"), getattr(block_mask, f"{name}_indices")
    if counts is None:
        return np.zeros(0, dtype=np.int64)
    counts, indices = (
        pick_row_and_head(counts, 1, batch, head).cpu().numpy(),
        pick_row_and_head(indices, 2, batch, head).cpu().numpy(),
    )
    if len(counts) != len(indices) or counts.min(initial=0) < 0 or counts.max(initial=0) > indices.shape[1]:
        raise SeqvizError(f"This BlockMask's {name}_num_blocks do not fit its {name}_indices. Build it again.")
    owner, place = expand_runs(counts.astype(np.int64))
    entry = indices[owner, place].astype(np.int64)
    row, column = (owner, entry) if name.endswith("kv") else (entry, owner)
    rows, columns = _tile_shape(block_mask)
    # Tiles past seq_lengths hold no pair.
    inside = (entry >= 0) & (row < rows) & (column < columns)
    numbers = np.sort((row * columns + column)[inside])
    return numbers[np.diff(numbers, prepend=-1) > 0]


def _evaluate(function: BoundMaskMod, rectangles: Blocks, tiler: Tiler, progress: Progress) -> None:
    """Evaluate the function on every pair of these rectangles, and add the resulting tiles to `tiler`."""
    total = int(rectangles.areas.sum())
    limits.require_within(total, MOST_PAIRS, "pairs to evaluate", "Give a BlockMask, or a shorter length.")
    function.expect(total)
    done, tile_area = 0, tiler.height * tiler.width
    for pieces in _pieces(rectangles, tiler):
        numbers = np.empty(len(pieces), dtype=np.int64)
        first = 0
        while first < len(pieces):
            count = (_COMPILED_PAIRS_AT_ONCE if function.compiled else _PAIRS_AT_ONCE) // tile_area
            stop = min(first + count, len(pieces))
            # Compiled code has one shape, so a short last group is filled up by repeating its last tile.
            padded_stop = first + count if function.compiled else stop
            tiles = np.minimum(np.arange(first, padded_stop), stop - 1)[:, None]
            # A short tile repeats its last row and column, and so stays empty or full.
            q = np.minimum(pieces.q0[tiles] + np.arange(tiler.height), pieces.q1[tiles] - 1)
            k = np.minimum(pieces.k0[tiles] + np.arange(tiler.width), pieces.k1[tiles] - 1)
            numbers[first:stop] = tiler.numbers(function.bits(q, k)[: stop - first])
            done += int(pieces.areas[first:stop].sum())
            progress(done / total, "Evaluating the mask_mod")
            first = stop
        tiler.add(pieces.q0, pieces.q1, pieces.k0, pieces.k1, numbers)


def _pieces(rectangles: Blocks, tiler: Tiler) -> Iterator[Blocks]:
    """Cut the rectangles into tiles, a few rows of tiles at a time, so that memory stays bounded."""
    _, rows = in_tiles(rectangles, tiler.height, limits.MASK_TOKENS)
    group = np.cumsum(-((rows.k0 - rows.k1) // tiler.width)) // _RECTANGLES_AT_ONCE
    groups: Iterable[Ints] = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(group)) + 1)
    return (in_tiles(rows[members], tiler.height, tiler.width)[1] for members in groups)
