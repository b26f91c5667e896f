"""JSON Lines, and JSON documents that hold records or columns in any of pandas' layouts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.formats.config.json_reader import read_json
from seqviz.formats.files import File
from seqviz.formats.tables.reader import Chunk, ColumnFilter, TableReader, columns_of_records
from seqviz.formats.tables.streams import BLOCK_SIZE, open_text


class JsonLinesReader(TableReader):
    """Rows are counted and passed over without parsing them, so that a scan's workers can start anywhere."""

    unit = "line"
    has_records = True
    is_json_lines = True

    def __init__(self, file: File) -> None:
        self._file = file
        for number, line in islice(_lines(file), 20):
            with suppress(SeqvizError):
                first = _record_in(line, number)
                self.headers = list(first) if isinstance(first, Mapping) else ()
                break

    def count(self, most: int | None = None) -> int:
        return sum(1 for _ in islice(_lines(self._file), most))

    def chunks(self, wanted: ColumnFilter, start: int = 0, stop: int | None = None) -> Iterator[Chunk]:
        numbers, lines, size, done = [], [], 0, 0
        for number, line in islice(_lines(self._file), start, stop):
            numbers.append(number)
            lines.append(line)
            size += len(line)
            if size >= BLOCK_SIZE:
                yield _parse(lines, numbers, wanted, min(done / self._file.size, 1))
                numbers, lines, size, done = [], [], 0, done + size
        if lines:
            yield _parse(lines, numbers, wanted, min(done / self._file.size, 1))


def has_json_lines(file: File) -> bool:
    """Whether text that starts as JSON has a value on each line, and is not one document."""
    first_lines = list(islice(_lines(file), 2))
    if len(first_lines) < 2:
        return False
    number, line = first_lines[0]
    try:
        _record_in(line, number)
    except SeqvizError:
        # One damaged line must not hide the rest.
        is_named_so = bool(re.search(r"\.(jsonl|ndjson)(\.gz)?$", file.name.lower()))
        return is_named_so and all(text.startswith("{") for _, text in first_lines)
    return True


def _lines(file: File) -> Iterator[tuple[int, str]]:
    """The numbered lines, without empty ones and comments. No JSON value starts as a comment does."""
    with open_text(file) as text:
        for number, line in enumerate(iter(lambda: text.readline(limits.FILE_BYTES), ""), 1):
            # Files that were joined may have a byte-order mark on any line.
            if (line := line.lstrip("\ufeff").strip()) and not line.startswith(("#", "//", "```")):
                yield number, line


def _record_in(line: str, number: int) -> Any:
    return read_json(line.removesuffix(","), number)


def _parse(lines: Sequence[str], numbers: Sequence[int], wanted: ColumnFilter, share: float) -> Chunk:
    """Parse lines with pyarrow if all have the first one's keys and types; otherwise parse them one by one."""
    with suppress(SeqvizError, pa.ArrowException, OverflowError, UnicodeError):
        if all(line[0] == "{" and line[-1] == "}" for line in lines):
            schema = pa.schema(pa.array([_record_in(lines[0], numbers[0])]).type)
            content = "\n".join(lines).encode()
            table = pyarrow.json.read_json(
                pa.BufferReader(content),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            )
            table.validate()
            if len(table) == len(lines):
                return Chunk(table.select(list(filter(wanted, table.column_names))), numbers, share=share)
    records, problems = [], {}
    for number, line in zip(numbers, lines, strict=True):
        try:
            records.append(_record_in(line, number))
        except SeqvizError as error:
            records.append({})
            problems[number] = str(error)
    return Chunk(columns_of_records(records, wanted), numbers, problems, share)


def without_pandas_layout(data: Any) -> Any:
    """What pandas' `to_json` writes, as a list of values or records, or a map of columns. Other data stays."""
    if not isinstance(data, Mapping) or not data:
        return data
    # orient="split" or "table": the rows are under "data".
    rows = data.get("data")
    if isinstance(rows, list) and data.keys() & {"schema", "columns", "index"}:
        names = data.get("columns")
        if isinstance(names, list) and all(isinstance(row, list) for row in rows):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
        return rows
    # A Series, or orient="index": {"0": row, "1": row}. A frame whose only column is called 0 is handled below.
    if all(key.isdecimal() for key in data) and not (len(data) == 1 and isinstance(data.get("0"), Mapping)):
        return list(data.values())
    # orient="columns": {"length": {"0": 12, "1": 40}}.
    index = next(iter(data.values()))
    is_frame = isinstance(index, Mapping) and any(key.isdecimal() for key in index)
    if is_frame and all(isinstance(column, Mapping) and column.keys() == index.keys() for column in data.values()):
        return {name: [column[key] for key in index] for name, column in data.items()}
    return data
