"""Vectorised arithmetic on runs. A run is a half-open range of indexes, such as the tokens of one sample."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]


def ints(values: ArrayLike) -> Ints:
    return np.asarray(values, dtype=np.int64)


def offsets(lengths: ArrayLike) -> Ints:
    """Turn lengths into edges, as in `cu_seqlens`: `[3, 2]` gives `[0, 3, 5]`."""
    lengths = ints(lengths).ravel()
    edges = np.zeros(len(lengths) + 1, dtype=np.int64)
    lengths.cumsum(out=edges[1:])
    return edges


def expand_runs(counts: Ints) -> tuple[Ints, Ints]:
    """Lay runs of these lengths end to end, and return each element's run and its place in that run.

    `[2, 3]` gives `[0, 0, 1, 1, 1]` and `[0, 1, 0, 1, 2]`. It is the vectorised form of a loop inside a loop.
    """
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def find_run(starts: Ints, indexes: ArrayLike) -> Ints:
    """Find the run that holds each index: with the ascending starts `[0, 3]`, the indexes `[2, 3]` give `[0, 1]`.

    Empty runs are skipped. An index before the first start gives -1.
    """
    return ints(np.asarray(starts).searchsorted(ints(indexes), side="right") - 1)


def kept_before(start: Ints, length: Ints, index: Ints) -> Ints:
    """Count the tokens of these ascending runs that lie before each index: its new index if only the runs are kept."""
    if not len(start):
        return np.zeros_like(index)
    run = np.maximum(find_run(start, index), 0)
    return offsets(length)[run] + np.clip(index - start[run], 0, length[run])


def overlapping_runs(a_start: Ints, a_stop: Ints, b_start: Ints, b_stop: Ints) -> tuple[Ints, Ints]:
    """Find the runs of a and b that overlap, as an index into each. The runs of b must ascend and be disjoint."""
    first = np.searchsorted(b_stop, a_start, side="right")
    last = np.searchsorted(b_start, a_stop, side="left")
    in_a, place = expand_runs(np.maximum(last - first, 0))
    return in_a, first[in_a] + place


def run_starts(*columns: NDArray[Any]) -> Ints:
    """Find where runs of equal values start: `[7, 7, 2, 2, 7]` gives `[0, 2, 4]`.

    With several arrays, a run starts wherever any of them changes.
    """
    is_start = np.zeros(len(columns[0]), dtype=bool)
    is_start[:1] = True
    for column in columns:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start.nonzero()[0]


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
    if not flags.any():
        return ints([]), ints([])
    starts = run_starts(flags, *within)
    stops = np.append(starts, len(flags))[1:]
    is_true = flags[starts]
    return starts[is_true], stops[is_true]


def runs_to_flags(starts: Ints, stops: Ints, size: int) -> Bools:
    """Make `size` flags that are true inside any of the runs. The runs may overlap."""
    # Runs usually ascend without overlap. Then the gaps and the runs can be written in turn, which is far quicker.
    edges = np.empty(2 * len(starts) + 2, dtype=np.int64)
    if len(starts) == len(stops):
        edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, starts, stops, size
        lengths = edges[1:] - edges[:-1]
        if lengths.min() >= 0:
            is_run = np.zeros(len(lengths), dtype=bool)
            is_run[1::2] = True
            return is_run.repeat(lengths)
    steps = np.zeros(size + 1, dtype=np.int32)
    np.add.at(steps, starts, np.int32(1))
    np.add.at(steps, stops, np.int32(-1))
    return np.cumsum(steps[:-1], dtype=np.int32) > 0


def is_any_of(values: NDArray[Any], candidates: ArrayLike) -> Bools:
    """Do what `np.isin` does, without its fixed cost where there are few values or few candidates, such as EOS ids."""
    candidates = np.asarray(candidates).ravel()
    if len(candidates) <= 4:
        flags = np.zeros(values.shape, dtype=bool)
        for candidate in candidates:
            flags |= values == candidate
        return flags
    if values.size * len(candidates) <= 2**12:
        return np.asarray((values[..., None] == candidates).any(axis=-1))
    return np.isin(values, candidates)


def rolled(values: NDArray[Any], by: int) -> NDArray[Any]:
    """Do what `np.roll` does to a flat array, without its fixed cost: `[1, 2, 3]` by 1 gives `[3, 1, 2]`."""
    cut = -by % max(len(values), 1)
    return np.concatenate((values[cut:], values[:cut]))


def pixel_edges(start: int, stop: int, pixels: int) -> Ints:
    """The first token of each pixel, then `stop`. Edges repeat when there are more pixels than tokens."""
    return start + np.arange(pixels + 1) * (stop - start) // pixels


def round_to_dtype(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Round values as a cast to this floating dtype would. bfloat16 values are returned as float32."""
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            return values.astype(dtype)
        # NumPy has no bfloat16. It is the top 16 bits of a float32, rounded to the nearest with ties to even.
        bits = values.astype(np.float32).view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).astype(np.uint32).view(np.float32)


def indexes_to_flags(tokens: Ints, length: int) -> Bools:
    """`length` flags, which are true at these indexes."""
    flags = np.zeros(length, dtype=bool)
    flags[tokens] = True
    return flags
