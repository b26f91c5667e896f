"""JSON Lines, and JSON that holds a list of records or a map of columns."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.json

from seqviz.config.json_reader import read_json
from seqviz.config.text import Tokenizer
from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.planning.settings import Progress, quiet
from seqviz.planning.tables.columnar import arrow_input, clean_table, read_columns
from seqviz.planning.tables.gathering import Gatherer
from seqviz.planning.tables.table import WINDOWS, Table, needed_columns
from seqviz.planning.tables.text import is_plain_utf8, lines_of, stream_of, whole_text

# Keys of configs, inference requests and batch dumps, which hold a batch and not a table.
_BATCH_KEYS = frozenset(("samples", "layout", "model_mode", "model", "position_ids", "sample_lens"))
_COMMENT = re.compile(r"\s*(#|//|```|$)")
_BLOCK_BYTES = 2**24


def read_json_table(file: File, tokenizer: Tokenizer | None, progress: Progress) -> Table | None:
    """None if the file holds something else, such as a config."""
    first = _first_record(file)
    if isinstance(first, Mapping) and _is_row(first):
        return _quickly(file, first) or _line_by_line(file, tokenizer, progress)
    text = whole_text(file)
    try:
        data = read_json(text)
    except SeqvizError:
        if _is_row_shaped(first):
            return _line_by_line(file, tokenizer, progress)
        if re.match(r'\s*\[\s*[\d{\["]', text):
            raise
        return None
    if isinstance(data, list):
        return read_records(file.name, data, tokenizer)
    if isinstance(data, Mapping) and _is_row(data):
        return read_records(file.name, [data], tokenizer)
    return read_columns(file.name, data, tokenizer) if isinstance(data, Mapping) and has_columns(data) else None


def read_records(name: str, records: Sequence[Any], tokenizer: Tokenizer | None) -> Table:
    rows = Gatherer(name, "row", tokenizer)
    for number, record in enumerate(records, 1):
        rows.add_record(number, record)
    return rows.table()


def has_columns(data: Mapping[str, Any]) -> bool:
    return _BATCH_KEYS.isdisjoint(data) and bool(needed_columns(data))


def _is_row(record: Mapping[str, Any]) -> bool:
    """Whether it is one sample, and not whole columns or a batch."""
    values, needed = list(record.values()), needed_columns(record)
    if not needed or not {"samples", "model_mode", "sample_lens"}.isdisjoint(record):
        return False
    if "input_ids" in needed:
        ids = values[needed["input_ids"]]
        return not (isinstance(ids, list) and ids and isinstance(ids[0], list))
    return not any(isinstance(values[place], list) for name, place in needed.items() if name != WINDOWS)


def _is_row_shaped(record: Any) -> bool:
    return isinstance(record, list) or (isinstance(record, Mapping) and "model_mode" not in record)


def _first_record(file: File) -> Any:
    """The first line's value, if it is JSON by itself."""
    if is_plain_utf8(file):
        with stream_of(file) as stream:
            lines: Any = (
                line.decode("utf-8-sig", errors="replace") for line in iter(lambda: stream.readline(_BLOCK_BYTES), b"")
            )
            line = next((line for line in lines if not _COMMENT.match(line)), "")
    else:
        line = next((line for line in lines_of(file, quiet) if not _COMMENT.match(line)), "")
    try:
        return read_json(line.partition("\r")[0].rstrip().removesuffix(","))
    except SeqvizError:
        return None


def _quickly(file: File, first: Mapping[str, Any]) -> Table | None:
    """Only for lengths or ids, which every row must have. Rows of shapes may each have other keys."""
    needed = needed_columns(first)
    types = {"length": pa.int64(), "input_ids": pa.list_(pa.int32())}
    if not needed.keys() <= types.keys() or not is_plain_utf8(file):
        return None
    ((name, place),) = needed.items()
    key = list(first)[place]
    options = pyarrow.json.ParseOptions(
        explicit_schema=pa.schema({key: types[name]}), unexpected_field_behavior="ignore"
    )
    try:
        with arrow_input(file) as stream:
            table = pyarrow.json.read_json(stream, pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES), options)
    except (pa.ArrowException, UnicodeError):
        return None
    return clean_table(file.name, [{name: table[key]}])


def _line_by_line(file: File, tokenizer: Tokenizer | None, progress: Progress) -> Table:
    rows = Gatherer(file.name, "line", tokenizer)
    for number, line in enumerate(lines_of(file, progress), 1):
        if _COMMENT.match(line):
            continue
        try:
            record = read_json(line.rstrip().removesuffix(","), number)
        except SeqvizError as error:
            rows.refuse_all(list(error.problems))
        else:
            rows.add_record(number, record)
    return rows.table()
