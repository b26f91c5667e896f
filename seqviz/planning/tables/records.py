"""JSON Lines, and JSON that holds a list of records or a map of columns, in any of pandas' layouts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from seqviz.config.json_reader import read_json
from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.planning.settings import Progress, quiet
from seqviz.planning.tables.cells import holds_lists
from seqviz.planning.tables.columnar import clean_table, read_columns
from seqviz.planning.tables.columns import FIRST_ROWS, Request, Selection, needed_columns, select
from seqviz.planning.tables.containers import arrow_input
from seqviz.planning.tables.gathering import Gatherer, described
from seqviz.planning.tables.table import TOKEN_COLUMNS, WINDOWS, Table
from seqviz.planning.tables.text import is_plain_utf8, lines_of, stream_of, whole_text

# Keys of configs, inference requests and batch dumps, which hold a batch and not a table.
_BATCH_KEYS = frozenset(("samples", "layout", "model_mode", "model", "position_ids", "sample_lens"))
_COMMENT = re.compile(r"\s*(#|//|```|$)")
_BLOCK_BYTES = 2**24


def read_json_table(file: File, request: Request, progress: Progress) -> Table | None:
    """None if the file holds something else, such as a config."""
    records = list(islice(_first_records(file), FIRST_ROWS))
    first = records[0] if records else None
    if isinstance(first, Mapping) and _is_row(first, request, len(records) > 1):
        selection, request = _selected(records, request)
        return described(_quickly(file, selection) or _line_by_line(file, request, progress), selection)
    text = whole_text(file)
    try:
        data = plain_table(read_json(text))
    except SeqvizError:
        if _is_row_shaped(first):
            return _line_by_line(file, request, progress)
        if re.match(r'\s*\[\s*[\d{\["]', text):
            raise
        return None
    if isinstance(data, list):
        return read_records(file.name, data, request)
    if isinstance(data, Mapping) and _is_row(data, request, False):
        return read_records(file.name, [data], request)
    return read_columns(file.name, data, request) if isinstance(data, Mapping) and has_columns(data, request) else None


def plain_table(data: Any) -> Any:
    """What pandas' `to_json` writes, as a list of values or records, or a map of columns. Other data stays."""
    if not isinstance(data, Mapping) or not data or not _BATCH_KEYS.isdisjoint(data.keys() - {"position_ids"}):
        return data
    if isinstance(rows := data.get("data"), list) and data.keys() & {"schema", "columns", "index"}:
        names = data.get("columns")
        is_split = isinstance(names, list) and all(isinstance(row, list) for row in rows)
        return [dict(zip(map(str, names or ()), row, strict=False)) for row in rows] if is_split else rows
    if all(str(key).isdecimal() for key in data) and not (len(data) == 1 and isinstance(data.get("0"), Mapping)):
        return list(data.values())
    index = next(iter(data.values()))
    is_frame = isinstance(index, Mapping) and any(str(key).isdecimal() for key in index)
    if is_frame and all(isinstance(each, Mapping) and each.keys() == index.keys() for each in data.values()):
        return {name: [column[key] for key in index] for name, column in data.items()}
    return data


def read_records(name: str, records: Sequence[Any], request: Request) -> Table:
    selection = None
    if records and isinstance(records[0], Mapping):
        selection, request = _selected(records[:FIRST_ROWS], request)
    rows = Gatherer(name, "row", request)
    for number, record in enumerate(records, 1):
        rows.add_record(number, record)
    return described(rows.table(), selection) if selection else rows.table()


def _selected(records: Sequence[Any], request: Request) -> tuple[Selection, Request]:
    """By the first record's keys. Unless they were chosen or guessed, later records may have others."""
    keys = list(records[0])
    selection = select(keys, request, lambda n: [each.get(keys[n]) for each in records if isinstance(each, Mapping)])
    return selection, replace(request, columns=selection.named) if selection.guessed or request.columns else request


def has_columns(data: Mapping[str, Any], request: Request) -> bool:
    if not _BATCH_KEYS.isdisjoint(data):
        return False
    if needed := needed_columns(data, request.columns):
        return "input_ids" not in needed or "context" not in data
    return bool(data) and all(isinstance(each, list) and not holds_lists(each) for each in data.values())


def _is_row(record: Mapping[str, Any], request: Request, more_follow: bool) -> bool:
    """Whether it is one sample, and not whole columns or a batch."""
    values, needed = list(record.values()), needed_columns(record, request.columns)
    if not {"samples", "model_mode", "sample_lens"}.isdisjoint(record):
        return False
    if more_follow or not needed or any(isinstance(values[place], Mapping) for place in needed.values()):
        return more_follow
    if "input_ids" in needed:
        ids = values[needed["input_ids"]]
        return not (isinstance(ids, list) and ids and isinstance(ids[0], list))
    return not any(isinstance(values[place], list) for name, place in needed.items() if name != WINDOWS)


def _is_row_shaped(record: Any) -> bool:
    return isinstance(record, list) or (isinstance(record, Mapping) and "model_mode" not in record)


def _first_records(file: File) -> Iterator[Any]:
    """The values of the first lines, as long as each is JSON by itself."""
    with stream_of(file) as stream, suppress(SeqvizError):
        raw = (line.decode("utf-8-sig", errors="replace") for line in iter(lambda: stream.readline(_BLOCK_BYTES), b""))
        for line in raw if is_plain_utf8(file) else lines_of(file, quiet):
            for part in line.split("\r"):
                if not is_comment(part):
                    yield record_in(part)


def record_in(line: str, number: int = 1) -> Any:
    return read_json(line.rstrip().removesuffix(","), number)


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def _quickly(file: File, selection: Selection) -> Table | None:
    """Only for lengths or ids, which every row must have. Rows of shapes may each have other keys."""
    types = {"length": pa.int64(), **dict.fromkeys(("input_ids", *TOKEN_COLUMNS), pa.list_(pa.int32()))}
    if not selection.places.keys() <= types.keys() or not is_plain_utf8(file):
        return None
    try:
        options = pyarrow.json.ParseOptions(
            explicit_schema=pa.schema({key: types[role] for role, key in selection.named.items()}),
            unexpected_field_behavior="ignore",
        )
        with arrow_input(file) as stream:
            table = pyarrow.json.read_json(stream, pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES), options)
    except (pa.ArrowException, UnicodeError):
        return None
    return clean_table(file.name, [{role: table[key] for role, key in selection.named.items()}])


def _line_by_line(file: File, request: Request, progress: Progress) -> Table:
    rows = Gatherer(file.name, "line", request)
    for number, line in enumerate(lines_of(file, progress), 1):
        if is_comment(line):
            continue
        try:
            record = record_in(line, number)
        except SeqvizError as error:
            rows.refuse_all(list(error.problems))
        else:
            rows.add_record(number, record)
    return rows.table()
