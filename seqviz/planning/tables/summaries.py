"""Rows that sum up a table, such as a total or an average. They are told by their values, in any language."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqviz.planning.tables.table import BLANK, WINDOWS, Table
from seqviz.runs import Ints

MOST_SUMMARIES = 6
_NO_COINCIDENCE = 8  # samples, of which the next is not the sum by chance


def without_summaries(table: Table) -> Table:
    """Each that is left out gets a note, and so does a row that may be one."""
    if table.read.keys() & {"input_ids", WINDOWS} or len(table) < 3:
        return table
    count, notes = len(table), []
    ends = [(range(count - size, count), slice(0, count - size)) for size in range(MOST_SUMMARIES, 0, -1)]
    for rows, rest in (*ends, (range(1), slice(1, count))):
        samples = range(count)[rest]
        if rows.start < 0 or len(samples) < 2:
            continue
        apart = _stand_apart(table, rows, samples)
        if any(_all_match(table, row, rest, totals_only=True) for row in rows):
            likely = apart or len(rows) == 1 or (apart is None and bool(table.labels))
        else:
            # Only its look can tell an average from a sample.
            likely = bool(apart) and _is_mean(table, rows[0], rest)
        if not likely:
            continue
        if not all(_all_match(table, row, rest) for row in rows):
            continue
        if apart or len(samples) >= (3 if apart is None and table.labels else _NO_COINCIDENCE):
            return _kept(table, rows, rest)
        if rows.start and len(rows) == 1:
            notes.append(f"{table.place(rows[0])} is the sum of the rows above, but counts as a sample.")
    last = count - 1
    if not notes and _stand_apart(table, range(last, count), range(last)) and _is_largest(table, last):
        notes.append(f"{table.place(last)} looks like a total, but is not the sum, so it counts as a sample.")
    return replace(table, notes=(*table.notes, *notes))


def _kept(table: Table, rows: range, rest: slice) -> Table:
    notes = (
        f"{table.place(row)} is {'a total' if _all_match(table, row, rest, totals_only=True) else 'a summary'} "
        "of the other rows, and was left out."
        for row in rows
    )
    place = table.place
    return replace(
        table,
        columns={name: values[rest] for name, values in table.columns.items()},
        place=lambda row: place(row + rest.start),
        notes=(*table.notes, *notes),
    )


def _is_mean(table: Table, row: int, rest: slice) -> bool:
    return any(abs(each[row] - each[rest].mean()) < 1 < np.ptp(each[rest]) for each in table.columns.values())


def _is_largest(table: Table, row: int) -> bool:
    return all(values[row] > values[:row].max() for values in table.columns.values())


def _all_match(table: Table, row: int, rest: slice, totals_only: bool = False) -> bool:
    filled = [(int(values[row]), values[rest]) for values in table.columns.values() if values[row] != BLANK]
    return all(_matches(value, others, totals_only) for value, others in filled)


def _matches(value: int, others: Ints, totals_only: bool) -> bool:
    # The first few already pass a value that is no total, which spares a long table the rest.
    if totals_only and others[:1000].clip(min=0).sum() > value:
        return False
    if not len(others := others[others != BLANK]):
        return False
    if totals_only or value == others.sum():
        return bool(0 < value == others.sum())
    figures = (others.mean(), np.median(others), others.min(), others.max(), len(others))
    return any(abs(value - figure) < 1 for figure in figures)


def _stand_apart(table: Table, rows: range, samples: range) -> bool | None:
    """Whether their other cells are unlike the samples'. None if those follow no pattern, or are not known."""
    own = [table.labels.get(row) for row in rows]
    others = [table.labels[row] for row in sorted(table.labels) if row in samples]
    if not others or None in own:
        return None
    if rows.start in table.after_gap and len(table.after_gap) == 1 and any(map(any, others)):
        return True
    patterns = [set(map(_pattern, column)) for column in zip(*others, strict=False)]
    if all(cells and _breaks(cells, patterns) for cells in own):
        return True
    return False if all(len(each) == 1 for each in patterns) else None


def _breaks(cells: Sequence[str], patterns: Sequence[set[str]]) -> bool:
    pairs = zip(map(_pattern, cells), patterns, strict=False)
    return any(own not in others and (len(others) == 1 or not own) for own, others in pairs)


def _pattern(cell: str) -> str:
    """`d0` and `d17` have one pattern, and `Total` another."""
    return re.sub(r"[^\W\d]", "a", re.sub(r"\d[\d.,]*", "0", cell.strip()[:100]))
