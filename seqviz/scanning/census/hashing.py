"""A 64-bit hash of any span of token ids, in constant time after one pass over them."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from seqviz.core.run_lengths import Ints

Hashes = NDArray[np.uint64]

# Saved runs hold these hashes, so the constants can never change.
_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64
_SCRAMBLER = np.uint64(0xBF58476D1CE4E5B9)
_CACHED_POWERS = 2**16


class SpanHasher:
    """Hashes spans of one array of ids. Equal spans get equal hashes, wherever they lie and in whichever array.

    A span's hash is the sum of `scrambled(id) * BASE**k` over its tokens k = 0, 1, …, modulo 2**64.
    """

    def __init__(self, ids: Ints) -> None:
        count = len(ids) + 1
        powers, self._inverse_powers = _cached_powers() if count <= _CACHED_POWERS else _powers(count)
        terms = (ids + 1).astype(np.uint64) * _SCRAMBLER
        terms ^= terms >> np.uint64(29)
        terms *= powers[: len(ids)]
        self._sums = np.zeros(count, dtype=np.uint64)
        np.cumsum(terms, out=self._sums[1:])

    def __call__(self, starts: Ints, stops: Ints) -> Hashes:
        """Hash each span `ids[start:stop]`. An empty one gives 0."""
        return (self._sums[stops] - self._sums[starts]) * self._inverse_powers[starts]


def _powers(count: int) -> tuple[Hashes, Hashes]:
    """The first powers of the base, and those of its inverse."""
    factors = np.empty((2, count), dtype=np.uint64)
    factors[0], factors[1], factors[:, 0] = _BASE, pow(_BASE, -1, 2**64), 1
    powers, inverse_powers = np.cumprod(factors, axis=1)
    return powers, inverse_powers


@lru_cache(maxsize=1)
def _cached_powers() -> tuple[Hashes, Hashes]:
    return _powers(_CACHED_POWERS)


def is_among(hashes: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """Flag the hashes that are in `known`, which must be sorted."""
    if not len(known):
        return np.zeros(len(hashes), dtype=bool)
    return known[np.minimum(np.searchsorted(known, hashes), len(known) - 1)] == hashes


def earlier_copies(values: NDArray[np.generic]) -> Ints:
    """Count, for each value, how often it occurred before: `[7, 3, 7, 7]` gives `[0, 0, 1, 2]`."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    counts = np.empty(len(values), dtype=np.int64)
    counts[order] = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    return counts


def copies_in(values: Hashes, among: Hashes) -> Ints:
    """Count how often each value occurs in `among`."""
    ordered = np.sort(among)
    return np.searchsorted(ordered, values, side="right") - np.searchsorted(ordered, values)
