"""CSV and its relatives, which pyarrow parses a block at a time. Every cell is text, and there are no comments."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.formats.files import File
from seqviz.formats.tables.headers import Header
from seqviz.formats.tables.reader import Chunk, ColumnFilter, TableReader
from seqviz.formats.tables.streams import BLOCK_SIZE, open_text

# Passes over a block up to the next quoted cell that holds a line break, and captures it and its closing quote.
_NEXT_CELL_OVER_LINES = r"""
    (?: [^"]++                          # anything but a quote,
      | (?<=[^\n{delimiter}]) "         # a quote inside a cell, as in: 5" disk
      | " (?:[^"\n]++|"")*+ "           # or a quoted cell on one line
    )*+
    (?P<cell> " (?:[^"]++|"")*+ (?P<closing>"?) )?
"""
_EMPTY_OR_RULE = r"^\s*([-:=+]{3,})?\s*$"


class DelimitedReader(TableReader):
    unit = "line"

    def __init__(self, file: File, header: Header) -> None:
        self._file, self._header, self.headers = file, header, header.names
        if header.is_made_up and header.lines:
            self.notes = [f"{file.name}: what stands above line {header.lines + 1} is read as a title."]

    def _all_chunks(self, wanted: ColumnFilter) -> Iterator[Chunk]:
        places = [place for place, name in enumerate(self.headers) if wanted(name)]
        delimiter = self._header.delimiter
        characters_read = 0
        with open_text(self._file) as text:
            for _ in range(self._header.lines):
                text.readline()
            for block, lines in _blocks(text, delimiter, self._header.lines + 1):
                table, problems = _parse_rows(block, lines, delimiter, len(self.headers))
                has_data = ~_is_decoration(table, self.headers) | np.isin(lines, list(problems))
                table = table.select(places).rename_columns([self.headers[place] for place in places])
                if not has_data.all():
                    table, lines = table.filter(has_data), lines[has_data]
                yield Chunk(table, lines, problems, min(characters_read / self._file.size, 1))
                characters_read += len(block)


def _blocks(text: TextIO, delimiter: str, first_line: int) -> Iterator[tuple[str, Any]]:
    """Blocks of whole rows, each with the lines on which its rows start.

    pyarrow neither counts lines nor objects to a stray quote, which would swallow the rows after it.
    """
    pattern = re.compile(_NEXT_CELL_OVER_LINES.format(delimiter=re.escape(delimiter)), re.VERBOSE)
    cell_end = re.compile(f" *[\n{re.escape(delimiter)}]")
    unfinished = ""
    while more := text.read(max(BLOCK_SIZE, len(unfinished))) + text.readline():
        block = unfinished + _without_padding(more.removesuffix("\n") + "\n", delimiter)
        starts_row = np.ones(block.count("\n"), dtype=bool)
        line = position = 0
        unfinished = ""
        for match in pattern.finditer(block) if '"' in block else ():
            if not match["cell"]:
                break
            line += block.count("\n", position, match.start("cell"))
            position = match.start("cell")
            if not match["closing"] and len(block) < limits.FILE_BYTES:
                unfinished = block  # the cell goes on in the text that follows
            elif not cell_end.match(block, match.end()):
                raise _stray_quote(first_line + line)
            starts_row[line + 1 : line + 1 + match["cell"].count("\n")] = False
        if not unfinished:
            yield block, first_line + np.flatnonzero(starts_row)
            first_line += len(starts_row)
    if unfinished:
        raise _stray_quote(first_line + line)


def _stray_quote(line: int) -> SeqvizError:
    return SeqvizError(f"line {line}: a quote here is not closed where its cell ends. Close it, or remove it.")


def _without_padding(block: str, delimiter: str) -> str:
    """Remove spaces that only align columns.

    pyarrow would take each of them for a delimiter in a table that spaces separate, and a quote after one for text.
    """
    if delimiter == " ":
        return re.sub(r"(?m)^ | $", "", re.sub(" +", " ", block))
    return re.sub(f'{re.escape(delimiter)} +"', f'{delimiter}"', block) if ' "' in block else block


def _parse_rows(block: str, lines: Any, delimiter: str, width: int) -> tuple[pa.Table, dict[int, str]]:
    """Parse a block, and give its problems by line. A short row gets empty cells, and a long one is a problem."""
    table, uneven = _parse(block, delimiter, width)
    if not uneven:
        return table, {}
    evened, problems = [], {}
    for row in uneven:
        text, *surplus = row.text.rsplit(delimiter, max(row.actual_columns - width, 0))
        if any(cell.strip() not in ("", '""') for cell in surplus):
            line = int(lines[row.number - 1])
            problems[line] = (
                f"line {line}: it has {row.actual_columns} cells under a header of {width}. "
                f"Quote cells that hold `{delimiter}`."
            )
            text = delimiter * (width - 1)
        evened.append(text + delimiter * (width - row.actual_columns) + "\n")
    is_uneven = np.zeros(len(lines), dtype=bool)
    is_uneven[[row.number - 1 for row in uneven]] = True
    both = pa.concat_tables([table, _parse("".join(evened), delimiter, width)[0]])
    # `both` has the even rows first. The inverse of that ordering puts every row back in its place.
    return both.take(np.argsort(np.argsort(is_uneven, kind="stable"))), problems


def _parse(block: str, delimiter: str, width: int) -> tuple[pa.Table, list[Any]]:
    """The rows that have `width` cells, and pyarrow's description of the others."""
    uneven = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    # pyarrow drops a byte-order mark at the start. Giving it one keeps it from taking the block's first character.
    content, names = block.encode("utf-8-sig", errors="replace"), [str(place) for place in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 2, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return table, uneven


def _is_decoration(table: pa.Table, headers: Sequence[str]) -> Any:
    """Which rows are empty, a rule such as Markdown's `---`, or the header again."""
    is_decoration = np.ones(len(table), dtype=bool)
    for column, header in zip(table.columns, headers, strict=True):
        cells = column if is_decoration.all() else column.filter(is_decoration)
        is_header = pc.equal(pc.utf8_trim(cells, " \ufeff"), header.strip())
        is_decoration[is_decoration] = pc.or_(is_header, pc.match_substring_regex(cells, _EMPTY_OR_RULE)).to_numpy()
    return is_decoration
