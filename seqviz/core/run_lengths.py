"""Vectorised arithmetic that every layer uses, mostly on half-open runs of integers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]


def ints(values: ArrayLike) -> Ints:
    return np.asarray(values, dtype=np.int64)


def offsets(lengths: ArrayLike) -> Ints:
    """0, then the running sums: `cu_seqlens`."""
    return np.concatenate([ints([0]), np.cumsum(ints(lengths))])


def expand_runs(counts: Ints) -> tuple[Ints, Ints]:
    """For runs of these lengths laid end to end: each element's run, and its place in that run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def find_run(starts: Ints, indexes: ArrayLike) -> Ints:
    """The run that holds each index, given ascending starts. Empty runs are passed over."""
    return ints(np.searchsorted(starts, ints(indexes), side="right") - 1)


def kept_before(start: Ints, length: Ints, index: Ints) -> Ints:
    """How many tokens of these ascending runs lie before each index."""
    if not len(start):
        return np.zeros_like(index)
    run = np.maximum(find_run(start, index), 0)
    return offsets(length)[run] + np.clip(index - start[run], 0, length[run])


def overlapping_runs(a_start: Ints, a_stop: Ints, b_start: Ints, b_stop: Ints) -> tuple[Ints, Ints]:
    """Indexes (i, j) of every run of a that meets a run of b. The runs of b are ascending and disjoint."""
    first = np.searchsorted(b_stop, a_start, side="right")
    last = np.searchsorted(b_start, a_stop, side="left")
    i, place = expand_runs(np.maximum(last - first, 0))
    return i, first[i] + place


def run_starts(*columns: NDArray[Any]) -> Ints:
    """Where each run of equal rows starts."""
    new = np.zeros(len(columns[0]), dtype=bool)
    new[:1] = True
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(new)


def true_runs(flags: Bools, *within: NDArray[Any]) -> tuple[Ints, Ints]:
    """Find the runs of true flags. This is the inverse of `runs_to_flags`.

    Args:
        flags: One flag for each element.
        within: Arrays of the same length, such as each token's sample. A run also ends where any of them changes.

    Returns:
        The start of each run, and one past its end.

    Example:
        >>> true_runs(np.array([True, True, False, True]))
        (array([0, 3]), array([2, 4]))
    """
    starts = run_starts(flags, *within)
    stops = np.append(starts, len(flags))[1:]
    is_true = flags[starts]
    return starts[is_true], stops[is_true]


def runs_to_flags(starts: Ints, stops: Ints, size: int) -> Bools:
    """Which of `size` places lie in any of the runs."""
    steps = np.zeros(size + 1, dtype=np.int32)
    np.add.at(steps, starts, np.int32(1))
    np.add.at(steps, stops, np.int32(-1))
    return np.cumsum(steps[:-1], dtype=np.int32) > 0


def pixel_edges(start: int, stop: int, pixels: int) -> Ints:
    """The first token of each pixel, then `stop`. Edges repeat when there are more pixels than tokens."""
    return start + np.arange(pixels + 1) * (stop - start) // pixels


def round_to_dtype(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """As the values would be after a cast to this floating dtype."""
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            return values.astype(dtype)
        bits = values.astype(np.float32).view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).astype(np.uint32).view(np.float32)


def indexes_to_flags(tokens: Ints, length: int) -> Bools:
    """`length` flags, which are true at these indexes."""
    flags = np.zeros(length, dtype=bool)
    flags[tokens] = True
    return flags
