"""Text with a header and a delimiter, or a bare list of numbers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.planning.settings import Progress
from seqviz.planning.tables.cells import is_number
from seqviz.planning.tables.columnar import arrow_input, clean_table
from seqviz.planning.tables.gathering import Gatherer
from seqviz.planning.tables.splitting import is_well_quoted, split_cells
from seqviz.planning.tables.table import Table, needed_columns, no_known_column
from seqviz.planning.tables.text import is_plain_utf8, line_count, lines_of, tail_of

_DELIMITERS = ",;\t| "
_MOST_TITLE_LINES = 50
_TOTAL = re.compile(r"\W*(grand )?(totals?|sum)\W*(?:[\d.,\s]*$|[,;\t|])", re.IGNORECASE)
_RULE = re.compile(r"[-:=+\s]{3,}")
_BETWEEN_NUMBERS = re.compile(r"\s*[;\t]\s*|,\s+")
_NO_DELIMITER = "\x1f"


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    cells: list[str]
    needed: dict[str, int]


def find_header(head: str) -> Header | None:
    """The first line that names a column we know, split by the delimiter that reveals the most of them."""
    lines, found = head.split("\n", _MOST_TITLE_LINES + 1)[:_MOST_TITLE_LINES], []
    for number, line in enumerate(lines, 1):
        for delimiter in _NO_DELIMITER + _DELIMITERS:
            cells = _cells(line, delimiter)
            if (len(cells) > 1 or delimiter == _NO_DELIMITER) and (needed := needed_columns(cells)):
                below = next((each for each in lines[number:] if each.strip(_DELIMITERS + "-:")), "")
                found.append((_likelihood(header := Header(number, delimiter, cells, needed), below), header))
        if found and max(score for score, _ in found)[0]:
            break
    # A title such as "Sample lengths" names a column too, but only when it is cut at its spaces.
    found = [(score, header) for score, header in found if score[0] or header.delimiter != " "]
    return max(found, key=lambda each: each[0])[1] if found else None


def _likelihood(header: Header, below: str) -> tuple[bool, int]:
    """Whether the next row fits this header, and how many columns it names."""
    cells = _cells(below, header.delimiter)
    has_digit = any(re.search(r"\d", cells[place]) for place in header.needed.values() if place < len(cells))
    return len(cells) == len(header.cells) and has_digit, len(header.needed)


def read_delimited(file: File, header: Header, progress: Progress) -> Table:
    quick = _quickly(file, header)
    # With a row to each line, none was swallowed by a stray quote, and a row's number gives its line.
    if quick and len(quick) + 1 == line_count(file):
        return replace(quick, place=lambda row: f"{file.name}: line {row + 2}")
    return _row_by_row(file, header, progress)


def _quickly(file: File, header: Header) -> Table | None:
    last_line = tail_of(file).rstrip().rpartition("\n")[2]
    if header.line > 1 or "input_ids" in header.needed or not is_plain_utf8(file) or _TOTAL.match(last_line):
        return None
    names = [str(place) for place in range(len(header.cells))]
    types = {names[place]: pa.int64() for place in header.needed.values()}
    try:
        with arrow_input(file) as stream:
            reader = pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(skip_rows=1, column_names=names, block_size=2**23),
                pyarrow.csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[""]),
            )
            return clean_table(
                file.name, ({key: batch[names[n]] for key, n in header.needed.items()} for batch in reader)
            )
    except pa.ArrowException:
        return None


def _row_by_row(file: File, header: Header, progress: Progress) -> Table:
    rows, width = Gatherer(file.name, "line"), len(header.cells)
    for number, cells, is_last in _records(file, header, progress):
        if is_last and _TOTAL.match(f"{next(filter(str.strip, cells))},") and width > 1:
            rows.note(number, "is a total, and was left out.")
        elif any(cell.strip() for cell in cells[width:]):
            rows.refuse(
                number,
                f"it has {len(cells)} cells under a header of {width}. Quote cells that hold `{header.delimiter}`.",
            )
        else:
            rows.add(
                number, {name: cells[place] if place < len(cells) else "" for name, place in header.needed.items()}
            )
    return rows.table()


def _records(file: File, header: Header, progress: Progress) -> Iterator[tuple[int, list[str], bool]]:
    """Rows with their first lines, and whether each is the last; without empty rows, rules and repeated headers."""
    lines = list(islice(lines_of(file, progress), header.line, None))
    held, at = None, 0
    for cells in split_cells(lines, header.delimiter, len(header.cells)):
        number, own = header.line + 1 + at, lines[at : at + 1 + sum(cell.count("\n") for cell in cells)]
        at += len(own)
        # A stray quote would swallow the rows after it.
        if len(own) > 1 and not is_well_quoted("".join(own), header.delimiter):
            raise SeqvizError(f"line {number}: a quote here is not closed where its cell ends. Close it, or remove it.")
        text = "".join(cells).strip()
        is_comment = text.startswith("#") and (len(cells) < len(header.cells) or text.startswith("# "))
        if text and not _RULE.fullmatch(text) and not is_comment and cells != header.cells:
            if held:
                yield *held, False
            held = number, cells
    if held:
        yield *held, True


def _cells(line: str, delimiter: str) -> list[str]:
    # Half of a cell that runs over several lines is still split at its delimiters.
    line = line.replace('"', "") if line.count('"') % 2 else line
    return next(iter(split_cells([f"{line}\n"], delimiter, 1)), [])


def read_bare_list(file: File, progress: Progress) -> Table:
    """Lengths one to a line, or in lines of a list, under an optional title."""
    rows = Gatherer(file.name, "line")
    lines = ((n, text) for n, line in enumerate(lines_of(file, progress), 1) if (text := line.strip()).strip(",;"))
    lines = ((n, text) for n, text in lines if not text.startswith("#"))
    first = list(islice(lines, 2))
    if first and not is_number(_numbers(first[0][1], True)[0]):
        if " " not in first[0][1] or len(re.split(r"[,;\t|]+\s*\w", first[0][1])) > 1:
            raise no_known_column(re.split(r"[,;\t|]", first[0][1]))
        rows.note(first.pop(0)[0], "is read as a title.")
        first += islice(lines, 1)
    is_list = len(first) == 1 or any(text.endswith(",") for _, text in first[:1])
    for source in (first, lines):
        for number, text in source:
            cells = _numbers(text, is_list)
            if len(cells) > 1 and not is_list:
                raise SeqvizError(
                    f"line {number}: there are several columns and no header. Add one, with a `length` column."
                )
            for cell in cells:
                rows.add(number, {"length": cell})
    return rows.table()


def _numbers(line: str, is_list: bool) -> list[str]:
    """In a list a bare comma parts numbers, unless something plainer does. Elsewhere it may mark thousands."""
    line = line.strip(",;")
    cells = _BETWEEN_NUMBERS.split(line)
    return cells if len(cells) > 1 or (not is_list and is_number(line)) else re.split(r"[, ]+", line)
