"""Finding the header and the delimiter of a text table, which may stand under a title."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from seqviz.formats.tables.cells import is_number

FindColumns = Callable[[Sequence[str]], Collection[int]]
"""Given a row's cells, the places of those that name a column which the caller knows."""

_ONE_COLUMN = "\x1f"  # a delimiter that no text has
_DELIMITERS = ",;\t| "
_MOST_TITLE_LINES = 50
_ROWS_BELOW = 20


@dataclass(frozen=True)
class Header:
    names: Sequence[str]
    delimiter: str
    lines: int  # how many come before the first row
    is_made_up: bool = False  # the table has no header, so its columns are called "column 1" and so on


def find_header(head: str, find_columns: FindColumns) -> Header | None:
    """The first line that names a known column, split by the delimiter that reveals the most of them.

    Args:
        head: The start of the text.
        find_columns: Tells which columns the caller knows.
    """
    # A score is whether the row below fits the header, and then how many known columns the header names.
    best, best_score = None, (False, 0)
    for header, below in _candidates(head, _ONE_COLUMN + _DELIMITERS):
        if best and best_score[0] and header.lines > best.lines:
            break
        places = find_columns(header.names)
        row = next(below, []) if places else []
        fits = len(row) == len(header.names) and any(re.search(r"\d", row[place]) for place in places)
        # A title such as "Sample lengths" names a column too, but only when it is cut at its spaces.
        if (fits or header.delimiter != " ") and (fits, len(places)) > best_score:
            best, best_score = header, (fits, len(places))
    return best


def guess_header(head: str) -> Header | None:
    """Guess a header that names no known column: the first line with as many cells as most rows below it.

    Returns:
        None if the text is a bare list of numbers.
    """
    for header, below in _candidates(head, ";\t|,"):
        names = [name.strip() for name in header.names]
        widths = Counter(len(row) for row in islice(below, _ROWS_BELOW))
        # A title that a spreadsheet padded with delimiters has only its first cell.
        if not any(names[1:]) or not widths or widths.most_common(1)[0][0] != len(names):
            continue
        numbers = [is_number(name) for name in names if name]
        # pandas calls a Series without a name 0, and its index nothing.
        if names == ["", "0"] or not any(numbers):
            return header
        if all(numbers):
            return None
        made_up = [f"column {place + 1}" for place in range(len(names))]
        return Header(made_up, header.delimiter, header.lines - 1, is_made_up=True)
    return None


def _candidates(head: str, delimiters: str) -> Iterator[tuple[Header, Iterator[list[str]]]]:
    """Each of the first lines as a header, with each delimiter that it has, and the rows that would be below it."""
    lines = head.split("\n")[: _MOST_TITLE_LINES + _ROWS_BELOW]
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        for delimiter in delimiters:
            names = next(_rows([line], delimiter), [])
            if len(names) > 1 or delimiter == _ONE_COLUMN:
                yield Header(names, delimiter, number), _rows(lines[number:], delimiter)


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[list[str]]:
    filled = (line.strip(" ") for line in lines if line.strip(_DELIMITERS + "-:"))
    return csv.reader(filled, delimiter=delimiter, skipinitialspace=True)
