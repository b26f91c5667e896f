"""Tables inside other formats: gzip, workbooks, NumPy arrays, Parquet and Arrow."""

import csv
import gzip
import io
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from seqviz import limits
from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.planning.tables.shards import chosen_splits
from seqviz.planning.tables.text import stream_of

GZIP, NPY = b"\x1f\x8b", b"\x93NUMPY"
GZIP_ERRORS = (OSError, EOFError, zlib.error)
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_WORKBOOK_BYTES = 2**28
_SHEET_ROWS = 2**20


@dataclass(frozen=True)
class Columnar:
    """An open Parquet or Arrow file."""

    schema: pa.Schema
    count: Callable[[], int]
    batches: Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]  # of these columns, and at most so many rows


def arrow_input(file: File) -> Any:
    """A stream, so that a file at a path is never all in memory, and no name is taken for a URL."""
    return pa.OSFile(str(file.path)) if file.path else pa.BufferReader(file.content or b"")


def is_columnar(file: File) -> bool:
    return file.head.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM))


@contextmanager
def columnar(file: File) -> Iterator[Columnar]:
    is_parquet = file.head.startswith(_PARQUET)
    try:
        if not is_parquet:
            yield _arrow(file)
            return
        with arrow_input(file) as stream:
            parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            yield Columnar(
                parquet.schema_arrow,
                lambda: parquet.metadata.num_rows,
                lambda names, size: parquet.iter_batches(size, columns=list(names)),
            )
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        form = "Parquet" if is_parquet else "Arrow"
        raise SeqvizError(f"this {form} file is damaged or cut short. Write it again.") from None


def _arrow(file: File) -> Columnar:
    is_stream = file.head.startswith(_ARROW_STREAM)
    open_reader = pa.ipc.open_stream if is_stream else pa.ipc.open_file

    def stored() -> Iterator[pa.RecordBatch]:
        with arrow_input(file) as stream:
            reader = open_reader(stream)
            yield from reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))

    def batches(names: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        for whole in stored():
            (batch := whole.select(names)).validate(full=True)  # Arrow trusts a file's offsets otherwise
            yield from (batch.slice(start, size) for start in range(0, len(batch), size))

    with arrow_input(file) as stream:
        return Columnar(open_reader(stream).schema, lambda: sum(map(len, stored())), batches)


def gunzipped(file: File) -> File:
    """Any other file is given back as it is."""
    if not file.head.startswith(GZIP):
        return file
    try:
        with stream_of(file) as stream, gzip.open(stream) as unpacking:
            content = unpacking.read(limits.FILE_BYTES + 1)
    except GZIP_ERRORS:
        raise SeqvizError("this gzip file is damaged or cut short. Write it again.") from None
    if len(content) > limits.FILE_BYTES:
        raise SeqvizError(f"this unpacks to over {limits.FILE_BYTES:,} bytes. Unpack it, or cut it into shards.")
    return File(file.name, content)


def gunzipped_start(file: File) -> str:
    """As `File.start`, for a file that may be gzipped."""
    try:
        is_zipped = file.head.startswith(GZIP)
        return (
            File(file.name, zlib.decompressobj(wbits=31).decompress(file.head, 2**20)).start()
            if is_zipped
            else file.start()
        )
    except zlib.error:
        return ""


def array_in(file: File) -> NDArray[Any]:
    """A .npy file's numbers. Those at a path are mapped, not loaded."""
    try:
        array = np.load(file.path, "r") if file.path else np.load(io.BytesIO(file.content or b""))
    except Exception:  # NumPy parses the header as Python, and raises whatever that does
        raise SeqvizError(
            "this array is damaged, or holds Python objects, which could run code. Save plain numbers, or use "
            "Parquet for rows of uneven length."
        ) from None
    if array.dtype.kind not in "iuf" or array.ndim not in (1, 2):
        raise SeqvizError(
            f"this array is {array.dtype.name} of shape {list(array.shape)}. Save a list of lengths, or rows of ids."
        )
    return array


def is_workbook(file: File) -> bool:
    if not file.head.startswith(b"PK\x03\x04"):
        return False
    try:
        with stream_of(file) as stream:
            return "xl/workbook.xml" in zipfile.ZipFile(stream).namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False


def sheets_of(file: File, wanted: str | None) -> tuple[list[File], list[str]]:
    """The wanted sheets as text with a line for each row, and a note if there are others. Sheets are splits."""
    import openpyxl

    try:
        with stream_of(file) as stream, warnings.catch_warnings(action="ignore"):
            unpacked = sum(each.file_size for each in zipfile.ZipFile(stream).infolist())
            limits.require_within(unpacked, _WORKBOOK_BYTES, "bytes unpacked", "Save the table as CSV or Parquet.")
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            texts = {sheet.title: text for sheet in book.worksheets if (text := _as_text(sheet)).strip()}
    except SeqvizError:
        raise
    except Exception:  # openpyxl passes on the errors of its zip and XML readers
        raise SeqvizError("this workbook is damaged. Save it again, or as CSV.") from None
    texts = texts or {"": ""}
    chosen, notes = chosen_splits(texts, wanted or ("train" if "train" in texts else next(iter(texts))))
    names = {title: f"{file.name}, sheet {title}" if len(texts) > 1 else file.name for title in chosen}
    notes = [note.replace("The split", "The sheet", 1) for note in notes]
    return [File.of_text(name, texts[title]) for title, name in names.items()], notes


def _as_text(sheet: Any) -> str:
    sheet.reset_dimensions()  # the size that a sheet declares may be wrong
    rows: list[list[str]] = []
    for row in sheet.iter_rows(values_only=True):
        limits.require_within(len(rows), _SHEET_ROWS, "rows in a sheet", "Save the table as CSV or Parquet.")
        rows.append(list(map(_spelt, row)))
    text, width = io.StringIO(), max(map(len, rows), default=0)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        row + [""] * (width - len(row)) if any(row) else [] for row in rows
    )
    return text.getvalue()


def _spelt(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.6f}"  # three decimals would pass for thousands
    return "" if value is None else " ".join(str(value).split())
