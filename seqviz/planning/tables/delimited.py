"""Text with a header and a delimiter, or a bare list of numbers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.planning.settings import Progress
from seqviz.planning.tables.cells import fraction_in, is_number
from seqviz.planning.tables.columnar import clean_table
from seqviz.planning.tables.columns import (
    BY_NAME,
    FIRST_ROWS,
    Request,
    Selection,
    needed_columns,
    no_known_column,
    select,
)
from seqviz.planning.tables.containers import arrow_input
from seqviz.planning.tables.gathering import Gatherer, described
from seqviz.planning.tables.splitting import is_well_quoted, split_cells
from seqviz.planning.tables.summaries import MOST_SUMMARIES, without_summaries
from seqviz.planning.tables.table import Table
from seqviz.planning.tables.text import is_plain_utf8, line_count, lines_of, tail_of

_DELIMITERS = ",;\t| "
_MOST_TITLE_LINES = 50
_RULE = re.compile(r"[-:=+\s]{3,}")
_BETWEEN_NUMBERS = re.compile(r"\s*[;\t]\s*|,\s+")
_NO_DELIMITER = "\x1f"
_PAIR = re.compile(r"\d+,\d+")
_EDGE_ROWS = 2 * MOST_SUMMARIES


@dataclass(frozen=True)
class Header:
    line: int  # the last before the rows
    delimiter: str
    selection: Selection

    @property
    def cells(self) -> list[str]:
        return list(self.selection.headers)


def find_header(head: str, request: Request = BY_NAME) -> Header | None:
    """The first line that names a column we know, split by the delimiter that reveals the most of them."""
    lines, found = _first_lines(head), []
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        for delimiter in _NO_DELIMITER + _DELIMITERS:
            cells = _cells(line, delimiter)
            if (len(cells) > 1 or delimiter == _NO_DELIMITER) and needed_columns(cells, request.columns):
                below = _rows_below(lines, number, delimiter)
                header = Header(number, delimiter, _selection(cells, below, request))
                found.append((_likelihood(header, below[0] if below else []), header))
        if found and max(score for score, _ in found)[0]:
            break
    # A title such as "Sample lengths" names a column too, but only when it is cut at its spaces.
    found = [(score, header) for score, header in found if score[0] or header.delimiter != " "]
    return max(found, key=lambda each: each[0])[1] if found else None


def guess_header(head: str) -> Header | None:
    """Where no name is known: the top of several columns, of which only one holds counts."""
    lines = _first_lines(head)
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        for delimiter in (each for each in ";\t|," if each in line):
            cells, below = _cells(line, delimiter), _rows_below(lines, number, delimiter)
            filled = [cell.strip() for cell in cells if cell.strip()]
            # pandas calls a Series without a name 0, and its index nothing.
            is_series = [cell.strip() for cell in cells] == ["", "0"]
            if (
                not below
                or len(cells) != len(below[0])
                or not (is_series or (filled and not all(map(is_number, filled))))
            ):
                continue
            with suppress(SeqvizError):
                if is_series or not any(map(is_number, filled)):
                    return Header(number, delimiter, _selection(cells, below, BY_NAME))
                names = [f"column {place + 1}" for place in range(len(cells))]
                return Header(number - 1, delimiter, _selection(names, [cells, *below], BY_NAME))
            if len(filled) > 1:
                return None
    return None


def _first_lines(head: str) -> list[str]:
    most = _MOST_TITLE_LINES + FIRST_ROWS
    return head.split("\n", most)[:most]


def _rows_below(lines: Sequence[str], number: int, delimiter: str) -> list[list[str]]:
    filled = (line for line in lines[number:] if line.strip(_DELIMITERS + "-:"))
    return [_cells(line, delimiter) for line in islice(filled, FIRST_ROWS)]


def _selection(cells: Sequence[str], rows: Sequence[Sequence[str]], request: Request) -> Selection:
    return select(cells, request, lambda place: [row[place] for row in rows if place < len(row)])


def _likelihood(header: Header, below: Sequence[str]) -> tuple[bool, int]:
    """Whether the next row fits this header, and how many columns it names."""
    places = header.selection.places.values()
    has_digit = any(re.search(r"\d", below[place]) for place in places if place < len(below))
    return len(below) == len(header.cells) and has_digit, len(places)


def read_delimited(file: File, header: Header, progress: Progress) -> Table:
    quick = _quickly(file, header)
    # With a row to each line, none was swallowed by a stray quote, and a row's number gives its line.
    if quick and len(quick) + 1 == line_count(file):
        first = file.start().split("\n")[1 : 1 + min(_EDGE_ROWS, len(quick))]
        last = tail_of(file).rstrip().split("\n")[1:][-min(_EDGE_ROWS, len(quick)) :]
        lines = dict(enumerate(first)) | dict(enumerate(last, len(quick) - len(last)))
        labels = {row: _other_cells(_cells(line.rstrip("\r"), header.delimiter), header) for row, line in lines.items()}
        quick = replace(quick, place=lambda row: f"{file.name}: line {row + 2}", labels=labels)
        return without_summaries(described(quick, header.selection))
    return _row_by_row(file, header, progress)


def _other_cells(cells: Sequence[str], header: Header) -> list[str]:
    padded = [*cells, *[""] * len(header.cells)][: len(header.cells)]
    return [cell for place, cell in enumerate(padded) if place not in header.selection.places.values()]


def _quickly(file: File, header: Header) -> Table | None:
    places = header.selection.places
    if header.line != 1 or "input_ids" in places or not is_plain_utf8(file):
        return None
    names = [str(place) for place in range(len(header.cells))]
    types = {names[place]: pa.int64() for place in places.values()}
    try:
        with arrow_input(file) as stream:
            reader = pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(skip_rows=1, column_names=names, block_size=2**23),
                pyarrow.csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[""]),
            )
            return clean_table(file.name, ({key: batch[names[n]] for key, n in places.items()} for batch in reader))
    except pa.ArrowException:
        return None


def _row_by_row(file: File, header: Header, progress: Progress) -> Table:
    records = list(rows_under(file, header, progress))
    edges = [
        row for row in {*range(_EDGE_ROWS), *range(len(records) - _EDGE_ROWS, len(records))} if 0 <= row < len(records)
    ]
    labels = {row: _other_cells(records[row][1], header) for row in edges}
    after_gap = frozenset(row for row in edges if row and records[row][0] > records[row - 1][0] + 1)

    def gathered(rounding_from: int) -> Table:
        table = _gathered(file.name, header, records, rounding_from)
        return without_summaries(replace(described(table, header.selection), labels=labels, after_gap=after_gap))

    # An average may have a fraction, which is refused in any row that proves to be a sample.
    last_rows = range(max(len(records) - MOST_SUMMARIES, 2), len(records))
    places = header.selection.places.values()
    fractional = (
        row for row in last_rows for n, cell in enumerate(records[row][1]) if n in places and fraction_in(cell)
    )
    first = next(fractional, len(records))
    table = gathered(first)
    return table if len(table) <= first else gathered(len(records))


def _gathered(name: str, header: Header, records: Sequence[tuple[int, list[str]]], rounding_from: int) -> Table:
    rows, width = Gatherer(name, "line", BY_NAME), len(header.cells)
    for row, (number, cells) in enumerate(records):
        if any(cell.strip() for cell in cells[width:]):
            rows.refuse(
                number,
                f"it has {len(cells)} cells under a header of {width}. Quote cells that hold `{header.delimiter}`.",
            )
            continue
        own = {role: cells[place] if place < len(cells) else "" for role, place in header.selection.places.items()}
        if row >= rounding_from:
            own = {role: str(round(value)) if (value := fraction_in(cell)) else cell for role, cell in own.items()}
        rows.add(number, own)
    return rows.table()


def rows_under(file: File, header: Header, progress: Progress) -> Iterator[tuple[int, list[str]]]:
    """Rows with their first lines; without empty rows, rules and repeated headers."""
    lines, headers, at = list(islice(lines_of(file, progress), header.line, None)), header.cells, 0
    for cells in split_cells(lines, header.delimiter, len(headers)):
        number, own = header.line + 1 + at, lines[at : at + 1 + sum(cell.count("\n") for cell in cells)]
        at += len(own)
        # A stray quote would swallow the rows after it.
        if len(own) > 1 and not is_well_quoted("".join(own), header.delimiter):
            raise SeqvizError(f"line {number}: a quote here is not closed where its cell ends. Close it, or remove it.")
        text = "".join(cells).strip()
        is_comment = text.startswith("#") and (len(cells) < len(headers) or text.startswith("# "))
        if text and not _RULE.fullmatch(text) and not is_comment and cells != headers:
            yield number, cells


def _cells(line: str, delimiter: str) -> list[str]:
    # Half of a cell that runs over several lines is still split at its delimiters.
    line = line.replace('"', "") if line.count('"') % 2 else line
    if '"' not in line and delimiter != " ":
        return [cell.lstrip(" ") for cell in line.split(delimiter)]
    return next(iter(split_cells([f"{line}\n"], delimiter, 1)), [])


def read_bare_list(file: File, request: Request, progress: Progress) -> Table:
    """Lengths one to a line, or in lines of a list, under an optional title."""
    rows = Gatherer(file.name, "line", request)
    lines = ((n, text) for n, line in enumerate(lines_of(file, progress), 1) if (text := line.strip()).strip(",;"))
    lines = ((n, text) for n, text in lines if not text.startswith("#"))
    first = list(islice(lines, FIRST_ROWS))
    is_titled = bool(first) and not is_number(_numbers(first[0][1], True)[0])
    if first and (request.columns or (is_titled and re.search(r"[,;\t|]+\s*\w", first[0][1]))):
        raise no_known_column(re.split(r"[,;\t|]", first[0][1]), request.columns)
    # pandas heads a Series without a name with 0.
    if is_titled or (len(first) > 1 and first[0][1] == "0"):
        rows.note(first.pop(0)[0], "is read as a title.")
    if first and all(_PAIR.fullmatch(text) for _, text in first) and (not is_titled or len(first) == 1):
        _refuse_pairs(*first[0])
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
    return without_summaries(rows.table())


def _refuse_pairs(number: int, text: str) -> None:
    """Every line has one comma. Where that cannot mark thousands, the usual messages apply."""
    left, right = text.split(",")
    if len(left) <= 3 and len(right) == 3:
        raise SeqvizError(
            f"line {number}: {text} could be the one length {left}{right}, or two columns, {left} and {right}. Add a "
            "header: `length` for the first reading, or such as `id,length` for the second."
        )


def _numbers(line: str, is_list: bool) -> list[str]:
    """In a list a bare comma parts numbers, unless something plainer does. Elsewhere it may mark thousands."""
    line = line.strip(",;")
    cells = _BETWEEN_NUMBERS.split(line)
    return cells if len(cells) > 1 or (not is_list and is_number(line)) else re.split(r"[, ]+", line)
