"""Numbers with no header: one to a line, or in lines of a list, under an optional title."""

import re
from collections.abc import Iterator, Sequence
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
        first_lines = list(islice(self._lines(), _FIRST_LINES))
        self._title_count = _count_titles([text for _, text in first_lines])
        titles, rows = first_lines[: self._title_count], first_lines[self._title_count :]
        self.notes = [f"{file.name}: line {number} is read as a title." for number, _ in titles]
        # A list has several numbers on a line, as in "12, 40, 7,". Otherwise each line has one.
        self._is_list = len(rows) == 1 or any(text.endswith(",") for _, text in rows[:1])
        has_column_name = titles and not titles[-1][1].startswith("#") and len(rows) > 1
        if rows and not has_column_name and all(re.fullmatch(r"\d+,\d+", text) for _, text in rows):
            _refuse_if_ambiguous(*rows[0])

    def _lines(self) -> Iterator[tuple[int, str]]:
        with open_text(self._file) as text:
            yield from ((number, line.strip()) for number, line in enumerate(text, 1) if line.strip().strip(",;"))

    def _cells(self) -> Iterator[tuple[int, str]]:
        for number, text in islice(self._lines(), self._title_count, None):
            cells = [text] if text.isdecimal() else _split(text, self._is_list)
            if len(cells) > 1 and not self._is_list:
                raise SeqvizError(
                    f"line {number}: there are several columns and no header. Add one that names them, such as "
                    "`id,length`. A line that starts with `#` is a row like any other."
                )
            yield from ((number, cell) for cell in cells)

    def _all_chunks(self, wanted: ColumnFilter) -> Iterator[Chunk]:
        numbered_cells = self._cells()
        while block := list(islice(numbered_cells, _CELLS_AT_ONCE)):
            numbers, cells = zip(*block, strict=True)
            yield Chunk(pa.table({UNNAMED: pa.array(cells, pa.string())}), numbers)


def _count_titles(lines: Sequence[str]) -> int:
    """Count the lines above the numbers: any comments, and then at most one line that names the column."""
    comments = next((count for count, text in enumerate(lines) if not text.startswith("#")), len(lines))
    # pandas heads a Series without a name with 0.
    is_series = len(lines) > 1 and lines[0] == "0"
    has_name = comments < len(lines) and not is_number(_split(lines[comments], is_list=True)[0])
    return comments + 1 if is_series or has_name else comments


def _refuse_if_ambiguous(number: int, text: str) -> None:
    """Refuse a line such as "1,234", which may be one number or two, in a file where every line has one comma."""
    left, right = text.split(",")
    if len(left) <= 3 and len(right) == 3:
        raise SeqvizError(
            f"line {number}: {text} could be the one length {left}{right}, or two columns, {left} and {right}. Add a "
            "header: `length` for the first reading, or such as `id,length` for the second."
        )


def _split(line: str, is_list: bool) -> list[str]:
    """Cut a line into cells.

    Semicolons, tabs and ", " always separate. Without those, "1,234" is two numbers in a list and one elsewhere.
    """
    line = line.strip(",;")
    cells = re.split(r"\s*[;\t]\s*|,\s+", line)
    if len(cells) > 1 or (not is_list and is_number(line)):
        return cells
    return re.split(r"[, ]+", line)
