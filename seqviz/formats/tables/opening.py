"""Telling a file's format from its content, and opening it as a table."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from seqviz.core.errors import SeqvizError
from seqviz.formats.config.decoding import decode
from seqviz.formats.config.json_reader import read_json
from seqviz.formats.files import File
from seqviz.formats.tables.bare_lists import BareListReader
from seqviz.formats.tables.binary import ARROW_FILE, ARROW_STREAM, NPY, PARQUET, ArrayReader, ArrowReader, ParquetReader
from seqviz.formats.tables.delimited import DelimitedReader
from seqviz.formats.tables.headers import FindColumns, find_header, guess_header
from seqviz.formats.tables.memory import table_in_memory
from seqviz.formats.tables.reader import TableReader
from seqviz.formats.tables.records import JsonLinesReader, has_json_lines, without_pandas_layout
from seqviz.formats.tables.streams import GZIP, head_of, read_bytes
from seqviz.formats.tables.workbooks import ZIP, default_sheet, is_workbook, sheets_of

COLUMNAR = (PARQUET, ARROW_FILE, ARROW_STREAM)
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_CONFIG_KEY = re.compile(r"""^(?:\[*\s*samples\s*\]|["']?(?:samples|layout|preset)["']?\s*[:=])""", re.MULTILINE)
_STARTS_AS_JSON = re.compile(r"(?:\s|(?:#|//|```).*\n)*+[\[{]")


def open_table(
    file: File, find_columns: FindColumns, rows_in_object: Callable[[Mapping[str, Any]], Any]
) -> TableReader | None:
    """Open Parquet, Arrow, .npy, xlsx, JSON, JSON Lines, CSV or a bare list, gzipped or not.

    Args:
        file: The file. Its name hardly matters.
        find_columns: Gives the places of the headers that the caller knows. A text table's header is found by them.
        rows_in_object: Says what a JSON document that is one object holds, which only its keys' meaning can tell:
            `{"a": [1, 2]}` is one row or two. It returns the object in a list, a map of columns, or None for no table.

    Returns:
        None if the file holds something else, such as a config or a dump.
    """
    head = head_of(file)
    # Binary formats need to seek, so a gzipped one is unpacked whole.
    if head is not file and head.head.startswith((*COLUMNAR, NPY, ZIP, GZIP)):
        file = head = File(file.name, read_bytes(file))
    if file.head.startswith(PARQUET):
        return ParquetReader(file)
    if file.head.startswith(COLUMNAR):
        return ArrowReader(file)
    if file.head.startswith(NPY):
        return ArrayReader(file)
    if is_workbook(file):
        sheets = sheets_of(file)
        title = default_sheet(sheets)
        reader = open_table(sheets[title], find_columns, rows_in_object)
        if reader and len(sheets) > 1:
            reader.notes = [f"{file.name}: of its {len(sheets)} sheets, only {title} was read.", *reader.notes]
        return reader
    if file.head.startswith((ZIP, _OLD_WORKBOOK)) and not file.name.endswith((".pt", ".npz")):
        raise SeqvizError("this is an archive, or an old or damaged workbook. Save the table as CSV, xlsx or Parquet.")

    text = head.start()
    if head.size and not text:
        return None
    if _STARTS_AS_JSON.match(text):
        if has_json_lines(file):
            return JsonLinesReader(file)
        return None if _CONFIG_KEY.search(text) else _open_json(file, rows_in_object)
    is_named_as_table = file.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    header = find_header(text, find_columns)
    if _CONFIG_KEY.search(text) and not (header and is_named_as_table):
        return None
    if not header and file.name.lower().endswith((".yaml", ".yml", ".toml")):
        return None
    # One stray zero byte makes UTF-8 text decode as UTF-16, which turns all its digits into other characters.
    if not header and b"\0" in head.head and not re.search("[0-9]", text) and is_named_as_table:
        raise SeqvizError("this has zero bytes, so it is not a text file, or a damaged one. Save it as UTF-8.")
    header = header or guess_header(text)
    return DelimitedReader(file, header) if header else BareListReader(file)


def _open_json(file: File, rows_in_object: Callable[[Mapping[str, Any]], Any]) -> TableReader | None:
    text = decode(read_bytes(file))
    try:
        data = without_pandas_layout(read_json(text))
    except SeqvizError:
        # YAML and TOML may start with a bracket too, but not as a list of values does.
        if re.match(r'\s*\[\s*[\d{\["]', text):
            raise
        return None
    if not isinstance(data, Mapping):
        return table_in_memory(data)
    rows = rows_in_object(data)
    if isinstance(rows, list) and "\n" not in text.strip():  # JSON Lines with only one line
        return JsonLinesReader(file)
    return None if rows is None else table_in_memory(rows)
