"""Neighbourhoods: one window rule per axis, multiplied over a row-major grid.

Everything is counted with F(q, k), the number of allowed pairs with query < q and key < k.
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
    """Coordinate x sees lo[x], lo[x] + dilation, … below hi[x], which always includes x itself.

    Among coordinates a dilation apart, neither bound ever falls.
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
        """F on this axis. Arguments broadcast, and may pass the end by one."""
        return self._table[q, k] if len(self) <= _TABLE_LENGTH else self._from_sums(q, k)

    @cached_property
    def _table(self) -> Ints:
        edges = np.arange(len(self) + 2)
        return self._from_sums(edges[:, None], edges)

    def _from_sums(self, q: Ints, k: Ints) -> Ints:
        total = np.zeros(np.broadcast_shapes(q.shape, k.shape), dtype=np.int64)
        d = self.dilation
        for residue in range(min(d, len(self))):
            lo = self.lo[residue::d] // d
            hi = lo + self.key_counts[residue::d]
            queries, keys = np.minimum(-((residue - q) // d), len(lo)), -((residue - k) // d)
            total += _capped_sum(hi, queries, keys) - _capped_sum(lo, queries, keys)
        return total

    def spread(self, marked: Bools, axis: int) -> Bools:
        """The keys that any marked query sees, along one axis of an array."""
        moved = np.moveaxis(marked, axis, 0)
        seen = np.empty_like(moved)
        d = self.dilation
        for residue in range(min(d, len(self))):
            own = slice(residue, None, d)
            y = np.arange(len(self))[own]
            # The queries that see y are one run, because the bounds never fall.
            first = np.searchsorted(self.hi[own], y, side="right")
            last = np.searchsorted(self.lo[own], y, side="right")
            sums = np.zeros((len(y) + 1, *moved.shape[1:]), dtype=np.int32)
            np.cumsum(moved[own], axis=0, out=sums[1:])
            seen[own] = sums[last] > sums[first]
        return np.moveaxis(seen, 0, axis)

    def cropped(self, length: int) -> "Window":
        return Window(self.name, self.lo[:length], np.minimum(self.hi[:length], length), self.dilation)

    def __and__(self, other: "Window") -> "Window":
        dilation = math.lcm(self.dilation, other.dilation)
        x = np.arange(len(self))
        lo = x - (x - np.maximum(self.lo, other.lo)) // dilation * dilation
        return Window(self.name, lo, np.minimum(self.hi, other.hi), dilation)


def _capped_sum(rising: Ints, count: Ints, cap: Ints) -> Ints:
    """The sum of min(rising[x], cap) over x < count."""
    under = np.minimum(count, np.searchsorted(rising, cap))
    return offsets(rising)[under] + (count - under) * cap


def neighbourhood(name: str, length: int, window: int, stride: int, dilation: int, causal: bool) -> Window:
    """NATTEN's rule on one axis."""
    i, residue = np.divmod(np.arange(length), dilation)
    size = -((residue - length) // dilation)
    leader = i // stride * stride
    if causal:
        first = np.maximum(np.minimum(leader + stride - 1, size - 1) - window + 1, 0)
        last = i
    else:
        first = np.clip(np.minimum(leader + stride // 2, size - 1) - window // 2, 0, size - window)
        last = first + window - 1
    return Window(name, first * dilation + residue, last * dilation + residue + 1, dilation)


@dataclass(frozen=True, eq=False)
class Grid:
    """A query sees a key when every axis allows it."""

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
        """F on the whole grid. Arguments broadcast."""
        outer = self.axes[0]
        if len(self.axes) == 1:
            return outer.below(q, k)
        inner = self._inner
        size = ints([inner.size])
        (a, r), (b, t) = np.divmod(q, inner.size), np.divmod(k, inner.size)
        f00, f10, f01, f11 = (outer.below(a + i, b + j) for j in (0, 1) for i in (0, 1))
        return (
            f00 * inner.below(size, size)
            + (f10 - f00) * inner.below(r, size)
            + (f01 - f00) * inner.below(size, t)
            + (f11 - f10 - f01 + f00) * inner.below(r, t)
        )

    def table(self, q: Ints, k: Ints) -> Ints:
        """`below` for every q with every k. Each factor is computed once for each distinct coordinate."""
        outer = self.axes[0]
        if len(self.axes) == 1:
            (x, i), (y, j) = np.unique(q, return_inverse=True), np.unique(k, return_inverse=True)
            return outer.below(x[:, None], y).take(j, axis=1).take(i, axis=0)
        inner = self._inner
        size = ints([inner.size])
        r, t = q % inner.size, k % inner.size
        (a, i), (b, j) = (np.unique(each // inner.size, return_inverse=True) for each in (q, k))
        f00, f10, f01, f11 = (outer.below(a[:, None] + down, b + across) for across in (0, 1) for down in (0, 1))
        result = inner.table(r, t)
        result *= (f11 - f10 - f01 + f00).take(j, axis=1).take(i, axis=0)
        result += (f00[i] * inner.below(size, size) + (f10 - f00)[i] * inner.below(r, size)[:, None]).take(j, axis=1)
        result += ((f01 - f00).take(j, axis=1) * inner.below(size, t)).take(i, axis=0)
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
        """Every run of keys that these queries see: the query, and the run's start and stop."""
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
        return Grid(tuple(axis.cropped(length) for axis, length in zip(self.axes, shape, strict=True)))

    def __and__(self, other: "Grid") -> "Grid":
        return Grid(tuple(a & b for a, b in zip(self.axes, other.axes, strict=True)))
