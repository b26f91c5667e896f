"""Numbers with no header: one to a line, or in lines of a list, under an optional title."""

import re
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from seqviz.core.errors import SeqvizError
from seqviz.formats.files import File
from seqviz.formats.tables.cells import is_number
from seqviz.formats.tables.reader import UNNAMED, Chunk, ColumnFilter, TableReader
from seqviz.formats.tables.streams import open_text

_FIRST_LINES = 50
_CELLS_AT_ONCE = 65_536


class BareListReader(TableReader):
    unit = "line"

    def __init__(self, file: File) -> None:
        self._file = file
        first = list(islice(self._lines(), _FIRST_LINES))
        titles = next((count for count, (_, text) in enumerate(first) if not text.startswith("#")), len(first))
        # pandas heads a Series without a name with 0.
        is_series = len(first) > 1 and first[0][1] == "0"
        if is_series or (first[titles:] and not is_number(_split(first[titles][1], is_list=True)[0])):
            titles += 1
        self.notes = [f"{file.name}: line {number} is read as a title." for number, _ in first[:titles]]
        self._titles, rows = titles, first[titles:]
        self._is_list = len(rows) == 1 or any(text.endswith(",") for _, text in rows[:1])
        is_named = titles and not first[titles - 1][1].startswith("#") and len(rows) > 1
        if rows and not is_named and all(re.fullmatch(r"\d+,\d+", text) for _, text in rows):
            _refuse_if_ambiguous(*rows[0])

    def _lines(self) -> Iterator[tuple[int, str]]:
        with open_text(self._file) as text:
            yield from ((number, line.strip()) for number, line in enumerate(text, 1) if line.strip().strip(",;"))

    def _cells(self) -> Iterator[tuple[int, str]]:
        for number, text in islice(self._lines(), self._titles, None):
            cells = [text] if text.isdecimal() else _split(text, self._is_list)
            if len(cells) > 1 and not self._is_list:
                raise SeqvizError(
                    f"line {number}: there are several columns and no header. Add one that names them, such as "
                    "`id,length`. A line that starts with `#` is a row like any other."
                )
            yield from ((number, cell) for cell in cells)

    def _all_chunks(self, wanted: ColumnFilter) -> Iterator[Chunk]:
        numbered_cells = self._cells()
        while some := list(islice(numbered_cells, _CELLS_AT_ONCE)):
            numbers, cells = zip(*some, strict=True)
            yield Chunk(pa.table({UNNAMED: pa.array(cells, pa.string())}), numbers)


def _refuse_if_ambiguous(number: int, text: str) -> None:
    """Every line has one comma. Where that cannot mark thousands, the usual messages apply."""
    left, right = text.split(",")
    if len(left) <= 3 and len(right) == 3:
        raise SeqvizError(
            f"line {number}: {text} could be the one length {left}{right}, or two columns, {left} and {right}. Add a "
            "header: `length` for the first reading, or such as `id,length` for the second."
        )


def _split(line: str, is_list: bool) -> list[str]:
    """In a list a bare comma separates numbers, unless something plainer does. Elsewhere it may mark thousands."""
    line = line.strip(",;")
    cells = re.split(r"\s*[;\t]\s*|,\s+", line)
    return cells if len(cells) > 1 or (not is_list and is_number(line)) else re.split(r"[, ]+", line)
