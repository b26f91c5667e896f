"""The table of blocks behind a mask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from seqviz.core.masks.bitmaps import Bitmaps
from seqviz.core.masks.windows import Grid
from seqviz.core.run_lengths import Bools, Ints, ints

NO_GRID = -1


class Reason(IntEnum):
    """Why a block's queries see its keys."""

    CAUSAL = 0
    FULL = 1
    NOISE = 2
    EARLIER_SPLIT = 3
    FRAME = 4
    WHOLE_SAMPLE = 5
    PAIRED_TEXT = 6
    WINDOW = 7
    GIVEN = 8
    SLIDING = 9
    SINK = 10
    CHUNK = 11
    PROMPT = 12
    CONTROL_OF_VIEW = 13
    ALL_VIEWS = 14
    SAME_VIEW = 15
    SAME_FRAME = 16
    WEIGHTED_CONTROL = 17
    RULE = 18


@dataclass(frozen=True, eq=False)
class Blocks:
    """Disjoint rectangles [q0, q1) × [k0, k1), as columns.

    A block allows the pairs with `floor` ≤ k − q ≤ `diagonal`. One with a `grid`, of windows or of bitmaps,
    allows what that grid does, with the grid's first query and key at `q_origin` and `k_origin`; its diagonal
    and floor cut nothing.
    """

    q0: Ints
    q1: Ints
    k0: Ints
    k1: Ints
    diagonal: Ints
    floor: Ints
    reason: Ints
    grid: Ints  # into `grids`, or NO_GRID
    q_origin: Ints
    k_origin: Ints
    grids: tuple[Grid | Bitmaps, ...] = ()

    @classmethod
    def of(
        cls,
        q0: ArrayLike,
        q1: ArrayLike,
        k0: ArrayLike,
        k1: ArrayLike,
        reason: ArrayLike,
        diagonal: ArrayLike | None = None,
        floor: ArrayLike | None = None,
    ) -> "Blocks":
        """Rectangles, whole unless a diagonal or floor is given. Arguments broadcast; empty blocks are dropped."""
        diagonal = k1 if diagonal is None else diagonal
        values = (q0, q1, k0, k1, diagonal, -ints(q1) if floor is None else floor, reason, NO_GRID, 0, 0)
        arrays = [ints(value) for value in values]
        shape = np.broadcast(*arrays).shape or (1,)
        columns: list[Any] = [array if array.shape == shape else _repeated(array, shape) for array in arrays]
        return cls(*columns).trimmed()

    @classmethod
    def of_grids(cls, origins: ArrayLike, grid: ArrayLike, grids: Sequence[Grid]) -> "Blocks":
        """Each `grids[grid[i]]` on the diagonal, starting at `origins[i]`."""
        start, grid = ints(origins), ints(grid)
        stop = start + ints([pattern.size for pattern in grids])[grid]
        whole = cls.of(start, stop, start, stop, Reason.WINDOW)
        return replace(whole, grid=grid, q_origin=start, k_origin=start, grids=tuple(grids))

    @classmethod
    def join(cls, *parts: "Blocks") -> "Blocks":
        """Concatenate tables whose blocks do not overlap. A grid that several of them use is kept once."""
        grids: dict[Grid | Bitmaps, int] = {}
        shifted = [cls.of([], [], [], [], [])]
        for part in parts:
            numbers = ints([*(grids.setdefault(grid, len(grids)) for grid in part.grids), NO_GRID])
            shifted.append(replace(part, grid=numbers[part.grid]))
        columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in shifted]) for name in _COLUMNS}
        return cls(**columns, grids=tuple(grids))

    def __len__(self) -> int:
        return len(self.q0)

    def __getitem__(self, which: Ints | Bools | slice) -> "Blocks":
        return Blocks(**{name: getattr(self, name)[which] for name in _COLUMNS}, grids=self.grids)

    @property
    def gridded(self) -> Bools:
        return self.grid != NO_GRID

    @property
    def sloped(self) -> Bools:
        """Whether the diagonal cuts anything off."""
        return self.diagonal < self.k1 - 1 - self.q0

    @property
    def banded(self) -> Bools:
        """Whether the floor cuts anything off."""
        return self.floor > self.k0 + 1 - self.q1

    @property
    def bitmapped(self) -> Bools:
        return np.array([*(isinstance(grid, Bitmaps) for grid in self.grids), False])[self.grid]

    @property
    def windowed(self) -> Bools:
        return self.gridded & ~self.bitmapped

    def trimmed(self) -> "Blocks":
        """Without rows and columns that the diagonal or floor empties, and without empty blocks."""
        q0, q1 = np.maximum(self.q0, self.k0 - self.diagonal), np.minimum(self.q1, self.k1 - self.floor)
        k0, k1 = np.maximum(self.k0, self.q0 + self.floor), np.minimum(self.k1, self.q1 + self.diagonal)
        diagonal, floor = np.minimum(self.diagonal, k1 - 1 - q0), np.maximum(self.floor, k0 + 1 - q1)
        tight = replace(self, q0=q0, q1=q1, k0=k0, k1=k1, diagonal=diagonal, floor=floor)
        filled = (q0 < q1) & (k0 < k1) & (floor <= diagonal)
        return tight if filled.all() else tight[filled]

    def cut(self, q0: ArrayLike, q1: ArrayLike, k0: ArrayLike, k1: ArrayLike) -> "Blocks":
        """Each block's part inside a rectangle (one for all, or one each); it may be left empty."""
        return replace(
            self,
            q0=np.maximum(self.q0, q0),
            q1=np.minimum(self.q1, q1),
            k0=np.maximum(self.k0, k0),
            k1=np.minimum(self.k1, k1),
        )

    def meeting(self, other: "Blocks") -> "Blocks":
        """Cut block i to the rectangle, diagonal and floor of block i of `other`. It may be left empty."""
        return replace(
            self.cut(other.q0, other.q1, other.k0, other.k1),
            diagonal=np.minimum(self.diagonal, other.diagonal),
            floor=np.maximum(self.floor, other.floor),
        )

    def within(self, q0: int, q1: int, k0: int, k1: int) -> "Blocks":
        """Return the parts of the blocks that lie inside one rectangle."""
        met = (self.q0 < q1) & (self.q1 > q0) & (self.k0 < k1) & (self.k1 > k0)
        return self[met].cut(q0, q1, k0, k1).trimmed()

    def shifted(self, dq: ArrayLike, dk: ArrayLike) -> "Blocks":
        """Move the blocks down by `dq` queries and right by `dk` keys."""
        dq, dk = ints(dq), ints(dk)
        return replace(
            self,
            q0=self.q0 + dq,
            q1=self.q1 + dq,
            k0=self.k0 + dk,
            k1=self.k1 + dk,
            diagonal=self.diagonal + dk - dq,
            floor=self.floor + dk - dq,
            q_origin=self.q_origin + dq,
            k_origin=self.k_origin + dk,
        )

    def window_grid(self, number: int | np.integer[Any]) -> Grid:
        """The grid of a block that is `windowed`."""
        grid = self.grids[self.grid[number]]
        assert isinstance(grid, Grid)
        return grid

    def by_grid(self) -> Iterator[tuple[Grid | Bitmaps, Ints]]:
        """Each grid in use, with the numbers of its blocks."""
        if not self.grids:
            return
        numbers = np.flatnonzero(self.gridded)
        numbers = numbers[np.argsort(self.grid[numbers], kind="stable")]
        used, starts = np.unique(self.grid[numbers], return_index=True)
        for grid, members in zip(used, np.split(numbers, starts[1:]), strict=False):
            yield self.grids[grid], members

    @cached_property
    def areas(self) -> Ints:
        """Allowed pairs in each block."""
        areas = sloped_area(self.q0, self.q1, self.k0, self.k1, self.diagonal)
        if (banded := self.banded).any():
            areas[banded] -= sloped_area(
                *(side[banded] for side in (self.q0, self.q1, self.k0, self.k1, self.floor - 1))
            )
        for grid, members in self.by_grid():
            q = np.stack([self.q0[members], self.q1[members]]) - self.q_origin[members]
            k = np.stack([self.k0[members], self.k1[members]]) - self.k_origin[members]
            corners = grid.below(q[:, None], k[None])
            areas[members] = corners[1, 1] - corners[0, 1] - corners[1, 0] + corners[0, 0]
        return areas


_COLUMNS = tuple(field.name for field in fields(Blocks) if field.name != "grids")


def _repeated(values: Ints, shape: tuple[int, ...]) -> Ints:
    """Broadcasting takes no memory, but filling a short column is quicker."""
    return np.full(shape, values) if shape[0] <= 1024 else np.broadcast_to(values, shape)


def sloped_area(q0: Ints, q1: Ints, k0: Ints, k1: Ints, diagonal: Ints) -> Ints:
    """Pairs with k − q ≤ diagonal in each rectangle."""
    width = k1 - k0

    def above(q: Ints) -> Ints:
        reach = q + diagonal - k0
        rising = np.minimum(np.maximum(reach, 0), width)
        return rising * (rising + 1) // 2 + np.maximum(reach - width, 0) * width

    return above(q1) - above(q0)


class HasBlocks(Protocol):
    """What the modules that `Mask` imports need of a mask. They cannot import `Mask` in turn."""

    @property
    def length(self) -> int: ...

    @property
    def blocks(self) -> Blocks: ...
