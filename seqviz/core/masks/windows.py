"""Neighbourhood attention, as in NATTEN: tokens lie on a grid, and a query sees a window along each axis.

Pairs are counted through the 2D prefix sum `below(q, k)`, the number of allowed pairs with query < q and key < k.
The count in any rectangle follows from that sum at its four corners.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints, offsets

# Longer axes are counted from prefix sums, since their table would be quadratic.
_TABLE_LENGTH = 512


@dataclass(frozen=True, eq=False)
class Window:
    """The window along one axis. Coordinate x sees lo[x], lo[x] + dilation, … up to but excluding hi[x].

    A coordinate always sees itself. Among coordinates that are a dilation apart, `lo` and `hi` never decrease.
    """

    name: str
    lo: Ints
    hi: Ints
    dilation: int = 1

    def __len__(self) -> int:
        return len(self.lo)

    def allows(self, x: int, y: int) -> bool:
        return bool(self.lo[x] <= y < self.hi[x] and (y - x) % self.dilation == 0)

    def keys(self, x: int) -> range:
        return range(self.lo[x], self.hi[x], self.dilation)

    @cached_property
    def key_counts(self) -> Ints:
        return -((self.lo - self.hi) // self.dilation)

    def below(self, q: Ints, k: Ints) -> Ints:
        """Count the allowed pairs with query < q and key < k. Arguments broadcast, and may pass the end by one."""
        return self._table[q, k] if len(self) <= _TABLE_LENGTH else self._from_sums(q, k)

    @cached_property
    def _table(self) -> Ints:
        edges = np.arange(len(self) + 2)
        return self._from_sums(edges[:, None], edges)

    def _from_sums(self, q: Ints, k: Ints) -> Ints:
        total = np.zeros(np.broadcast_shapes(q.shape, k.shape), dtype=np.int64)
        dilation = self.dilation
        # Coordinates with the same residue see only one another, so they form an axis that has no dilation.
        for residue in range(min(dilation, len(self))):
            lo = self.lo[residue::dilation] // dilation
            hi = lo + self.key_counts[residue::dilation]
            queries = np.minimum(-((residue - q) // dilation), len(lo))
            keys = -((residue - k) // dilation)
            total += _capped_sum(hi, queries, keys) - _capped_sum(lo, queries, keys)
        return total

    def spread(self, marked: Bools, axis: int) -> Bools:
        """The keys that any marked query sees, along one axis of an array."""
        moved = np.moveaxis(marked, axis, 0)
        seen = np.empty_like(moved)
        dilation = self.dilation
        for residue in range(min(dilation, len(self))):
            same_residue = slice(residue, None, dilation)
            keys = np.arange(len(self))[same_residue]
            # The queries that see a key are one run, because the bounds never decrease.
            first = np.searchsorted(self.hi[same_residue], keys, side="right")
            last = np.searchsorted(self.lo[same_residue], keys, side="right")
            sums = np.zeros((len(keys) + 1, *moved.shape[1:]), dtype=np.int32)
            np.cumsum(moved[same_residue], axis=0, out=sums[1:])
            seen[same_residue] = sums[last] > sums[first]
        return np.moveaxis(seen, 0, axis)

    def cropped(self, length: int) -> "Window":
        return Window(self.name, self.lo[:length], np.minimum(self.hi[:length], length), self.dilation)

    def __and__(self, other: "Window") -> "Window":
        """Return the window that allows what both of these allow."""
        dilation = math.lcm(self.dilation, other.dilation)
        x = np.arange(len(self))
        lo = x - (x - np.maximum(self.lo, other.lo)) // dilation * dilation
        return Window(self.name, lo, np.minimum(self.hi, other.hi), dilation)


def _capped_sum(rising: Ints, count: Ints, cap: Ints) -> Ints:
    """The sum of min(rising[x], cap) over x < count."""
    under = np.minimum(count, np.searchsorted(rising, cap))
    return offsets(rising)[under] + (count - under) * cap


def neighbourhood(name: str, length: int, window: int, stride: int, dilation: int, causal: bool) -> Window:
    """Build the window that NATTEN uses along an axis of this length.

    Each group of `stride` queries shares one window. Near an end of the axis, a window that is not causal slides
    inward, so that it keeps its size.
    """
    place, residue = np.divmod(np.arange(length), dilation)
    size = -((residue - length) // dilation)
    group_start = place // stride * stride
    if causal:
        first = np.maximum(np.minimum(group_start + stride - 1, size - 1) - window + 1, 0)
        last = place
    else:
        first = np.clip(np.minimum(group_start + stride // 2, size - 1) - window // 2, 0, size - window)
        last = first + window - 1
    return Window(name, first * dilation + residue, last * dilation + residue + 1, dilation)


@dataclass(frozen=True, eq=False)
class Grid:
    """Tokens in row-major order, with a window for each axis. A query sees a key when every axis allows it."""

    axes: tuple[Window, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def _inner(self) -> "Grid":
        return Grid(self.axes[1:])

    def below(self, q: Ints, k: Ints) -> Ints:
        """Count the allowed pairs with query < q and key < k. Arguments broadcast.

        Think of the first axis as frames. The tokens before q are some whole frames and a part of one more, and so are
        the tokens before k. That gives four terms, each a count of pairs of frames times a count inside such a pair.
        """
        outer = self.axes[0]
        if len(self.axes) == 1:
            return outer.below(q, k)
        inner = self._inner
        size = ints([inner.size])
        q_frame, q_rest = np.divmod(q, inner.size)
        k_frame, k_rest = np.divmod(k, inner.size)
        whole, with_q, with_k, with_both = (outer.below(q_frame + dq, k_frame + dk) for dk in (0, 1) for dq in (0, 1))
        return (
            whole * inner.below(size, size)
            + (with_q - whole) * inner.below(q_rest, size)
            + (with_k - whole) * inner.below(size, k_rest)
            + (with_both - with_q - with_k + whole) * inner.below(q_rest, k_rest)
        )

    def table(self, q: Ints, k: Ints) -> Ints:
        """Compute `below` for every q with every k, as [len(q), len(k)].

        The four terms are the same, but each factor is computed only once for each distinct coordinate.
        """
        outer = self.axes[0]
        if len(self.axes) == 1:
            distinct_q, rows = np.unique(q, return_inverse=True)
            distinct_k, columns = np.unique(k, return_inverse=True)
            return outer.below(distinct_q[:, None], distinct_k).take(columns, axis=1).take(rows, axis=0)
        inner = self._inner
        size = ints([inner.size])
        q_rest, k_rest = q % inner.size, k % inner.size
        q_frames, rows = np.unique(q // inner.size, return_inverse=True)
        k_frames, columns = np.unique(k // inner.size, return_inverse=True)
        whole, with_q, with_k, with_both = (
            outer.below(q_frames[:, None] + dq, k_frames + dk) for dk in (0, 1) for dq in (0, 1)
        )
        result = inner.table(q_rest, k_rest)
        result *= (with_both - with_q - with_k + whole).take(columns, axis=1).take(rows, axis=0)
        in_whole_key_frames = whole[rows] * inner.below(size, size)
        in_whole_key_frames += (with_q - whole)[rows] * inner.below(q_rest, size)[:, None]
        result += in_whole_key_frames.take(columns, axis=1)
        result += ((with_k - whole).take(columns, axis=1) * inner.below(size, k_rest)).take(rows, axis=0)
        return result

    def excluding(self, q: int, k: int) -> list[tuple[Window, int, int]]:
        """The axes that keep q from seeing k, each with the two coordinates on it."""
        pairs = zip(self.axes, np.unravel_index(q, self.shape), np.unravel_index(k, self.shape), strict=True)
        return [(axis, int(x), int(y)) for axis, x, y in pairs if not axis.allows(int(x), int(y))]

    def spread(self, marked: Bools) -> Bools:
        """The keys that any marked query sees."""
        seen = marked.reshape(self.shape)
        for number, axis in enumerate(self.axes):
            seen = axis.spread(seen, number)
        return seen.reshape(-1)

    def run_count(self) -> int:
        """How many runs `key_runs` gives for the whole grid."""
        *outer, last = self.axes
        return math.prod(int(axis.key_counts.sum()) for axis in outer) * (
            len(last) if last.dilation == 1 else int(last.key_counts.sum())
        )

    def key_runs(self, q: Ints) -> tuple[Ints, Ints, Ints]:
        """List the runs of consecutive keys that these queries see, as each run's query, start and stop."""
        start, length = np.zeros_like(q), np.ones_like(q)
        stride = self.size
        for axis in self.axes:
            stride //= len(axis)
            x = q // stride % len(axis)
            if stride == 1 and axis.dilation == 1:
                start, length = start + axis.lo[x], axis.key_counts[x]
                break
            run, place = expand_runs(axis.key_counts[x])
            q, start, length = (
                q[run],
                start[run] + (axis.lo[x][run] + place * axis.dilation) * stride,
                length[run],
            )
        return q, start, start + length

    def cropped(self, shape: tuple[int, ...]) -> "Grid":
        """Keep only the corner of the grid that has this shape."""
        return Grid(tuple(axis.cropped(length) for axis, length in zip(self.axes, shape, strict=True)))

    def __and__(self, other: "Grid") -> "Grid":
        return Grid(tuple(a & b for a, b in zip(self.axes, other.axes, strict=True)))
