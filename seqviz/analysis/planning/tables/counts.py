"""A column of a table as counts: of tokens, frames or pixels."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqviz.analysis.planning.dataset import LONGEST_SAMPLE
from seqviz.analysis.planning.tables.table import BLANK
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, ints
from seqviz.core.validation.fields import display_value
from seqviz.formats.tables import cells_of
from seqviz.formats.tables.cells import is_dotted, number_in


@dataclass(frozen=True)
class Counts:
    """A column read as whole numbers, and what was wrong or unclear in it."""

    values: Ints  # BLANK for an empty or bad cell, except that a fraction is rounded: it may prove to be an average
    problems: dict[int, str] = field(default_factory=dict)  # by row
    dotted: list[int] = field(default_factory=list)  # the rows that are written like 1.234, and were read as 1234


def counts_in(column: pa.ChunkedArray) -> Counts:
    """Whole numbers from 0 up, from a column of any type."""
    if pa.types.is_string(column.type):
        column = pc.if_else(pc.equal(column, ""), None, column)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_string(column.type):
        with suppress(pa.ArrowException):
            numbers = column.cast(pa.int64())
            extremes = pc.min_max(numbers).as_py()
            if (extremes["min"] or 0) >= 0 and (extremes["max"] or 0) <= LONGEST_SAMPLE:
                return Counts(ints(numbers.fill_null(BLANK) if numbers.null_count else numbers))
    counts = Counts(np.full(len(column), BLANK))
    for row, cell in enumerate(cells_of(column)):
        try:
            counts.values[row] = count_of(cell)
        except SeqvizError as error:
            counts.problems[row] = str(error)
            if isinstance(number := number_in(cell), float) and 0 <= number <= LONGEST_SAMPLE:
                counts.values[row] = round(number)
        if is_dotted(cell):
            counts.dotted.append(row)
    return counts


def count_of(cell: Any) -> int:
    """A whole number from 0 up, or BLANK."""
    number = number_in(cell)
    if number is None:
        return BLANK
    if type(number) not in (int, float):
        raise SeqvizError(f"{display_value(cell)} is not a number. Give a whole number.")
    if not 0 <= number <= LONGEST_SAMPLE:
        raise SeqvizError(f"{display_value(cell)} is out of range. Give 0 to {LONGEST_SAMPLE:,}.")
    if number != int(number):
        raise SeqvizError(f"{display_value(cell)} has a fraction. Give a whole number.")
    return int(number)


def settle_dots(values: Ints, dotted: list[int]) -> tuple[dict[int, str], bool]:
    """Decide by the whole column whether the point in a cell such as 1.234 marks thousands.

    It does, unless the column writes some thousands without one, or may be all decimals.

    Args:
        values: The column, which is corrected in place.
        dotted: The rows that are written so.

    Returns:
        The problems by row, and whether the points were taken to mark thousands.
    """
    others = np.delete(values, dotted)
    if ((others >= 1000) & (others < 1_000_000)).any():
        fractions = [row for row in dotted if values[row] % 1000]
        problems = {row: f"{values[row] / 1000:.3f} has a fraction. Give a whole number." for row in fractions}
        values[dotted] //= 1000
        return problems, False
    if (others == BLANK).all() and not (values[dotted] % 1000).any():
        first = values[dotted[0]]
        problem = f"{first / 1000:.3f} could be {first // 1000} or {first}. Save it without separators or decimals."
        return {dotted[0]: problem}, False
    return {}, True
