"""Recovering positions from the values of a rotary table that was computed beforehand.

A table only shows each angle modulo 2π. But the columns of one axis are multiples of each other, and run from the
fastest to the slowest, which has not yet made half a turn. So the columns are unwrapped one by one, from the right.
A column that is no multiple of the one after it belongs to another axis. An axis's first column turns by one radian for
each position, so its unwrapped angles are the positions.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.run_lengths import Floats

_FLOAT32_ERROR = 1e-6  # of an angle, as a share of it


def unwrapped_positions(table: NDArray[Any], noise: float) -> Floats | None:
    """Return the positions [axes, rows] of a table, or None if its columns do not fit the pattern above.

    Args:
        table: cos + i sin, as [rows, columns].
        noise: How far rounding has moved its values. That is about 0.004 for a table that has been in bf16.
    """
    angles = np.ascontiguousarray(np.angle(_without_repeated_columns(table)).T)  # [columns, rows]
    axes, widths = [], []  # from the last axis to the first
    column = len(angles) - 1
    while column >= 0:
        slowest, unwrapped, ratio = column, angles[column], None
        while column > 0 and (faster := _unwrap(angles[column - 1], unwrapped, ratio, noise)) is not None:
            unwrapped, ratio = faster
            column -= 1
        is_whole = (np.abs(unwrapped - unwrapped.round()) <= 4 * noise + _FLOAT32_ERROR * (1 + abs(unwrapped))).all()
        if column == slowest and not is_whole:
            # Nothing confirms a lone column, which may have wrapped any number of times.
            return None
        axes.append(unwrapped.round(0 if is_whole else 4))
        widths.append(slowest - column + 1)
        column -= 1
    # Two neighbouring axes that are 0 for every token, as a caption's may be, show only by their width.
    widest = max((width for axis, width in zip(axes, widths, strict=True) if axis.any()), default=len(angles))
    copies = [2 if width > 1.25 * widest else 1 for width in widths]
    return np.repeat(axes, copies, axis=0)[::-1] + 0.0  # adding zero turns -0.0 into 0.0


def _without_repeated_columns(table: NDArray[Any]) -> NDArray[Any]:
    """Real tables hold each angle twice, as `a a b b` or as `a b a b`. The first copy may have its sine negated."""
    half, is_odd = divmod(table.shape[1], 2)
    if not is_odd:
        for first, second in ((table[:, ::2], table[:, 1::2]), (table[:, :half], table[:, half:])):
            if np.array_equal(first, second) or np.array_equal(first.conj(), second):
                return second
    return table


def _unwrap(wrapped: Floats, slower: Floats, last_ratio: float | None, noise: float) -> tuple[Floats, float] | None:
    """Unwrap a column as a multiple of the slower one after it. Returns it with the ratio, or None if it is none."""
    if not slower.any() or not wrapped.any():
        # The columns of an axis on which every token is at 0.
        return None if slower.any() or wrapped.any() else (wrapped, 1.0)
    # A small angle is stored in its sine, whose error is relative.
    slower_error = noise * np.minimum(1, np.abs(slower)) + _FLOAT32_ERROR * np.abs(slower)
    for ratio, ratio_error in _ratios(wrapped, slower, last_ratio, noise):
        expected = ratio * slower
        unwrapped = expected + _wrap(wrapped - expected)
        fitted = float(unwrapped @ slower / (slower @ slower))
        fits = (np.abs(unwrapped - fitted * slower) <= 4 * (noise + fitted * slower_error)).all()
        if fits and fitted > 1.001 and abs(fitted - ratio) <= ratio_error * ratio:
            return unwrapped, fitted
    return None


def _ratios(wrapped: Floats, slower: Floats, last_ratio: float | None, noise: float) -> Iterator[tuple[float, float]]:
    """Yield guesses at the ratio of two columns, each with how far off it may be, as a share of it."""
    largest = float(np.abs(slower).max())
    if last_ratio is not None:
        # Frequencies usually form a geometric series.
        yield last_ratio, 8 * (noise / max(1, largest / last_ratio) + _FLOAT32_ERROR)
    # From one token to its neighbour, the faster column makes less than half a turn.
    order = np.argsort(slower)
    steps, turns = np.diff(slower[order]), _wrap(np.diff(wrapped[order]))
    is_step = steps > 4 * (noise * min(1, largest) + _FLOAT32_ERROR * largest)
    if is_step.any():
        is_small = is_step & (steps < 1.5 * steps[is_step].min())
        yield float(turns[is_small].sum() / steps[is_small].sum()), 0.5
    # So it does from 0 to the token that is nearest to it.
    nearest = np.argmin(np.where(slower == 0, np.inf, np.abs(slower)))
    yield float(wrapped[nearest] / slower[nearest]), 0.5


def _wrap(angles: Floats) -> Floats:
    return angles - 2 * np.pi * np.round(angles / (2 * np.pi))
