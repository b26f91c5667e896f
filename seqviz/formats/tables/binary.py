"""Parquet, Arrow and NumPy files, which declare their columns' types."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from seqviz.core.errors import SeqvizError
from seqviz.formats.files import File
from seqviz.formats.tables.reader import UNNAMED, Chunk, ColumnFilter, TableReader, numbered_chunks, rows_at_once

# The bytes that each format starts with.
PARQUET, ARROW_FILE, ARROW_STREAM, NPY = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff", b"\x93NUMPY"


@contextmanager
def _opened(file: File, format_name: str) -> Iterator[Any]:
    """Open a file as an Arrow stream, so that it is never all in memory, and its name is never taken for a URL."""
    try:
        with pa.OSFile(str(file.path)) if file.path else pa.BufferReader(file.content or b"") as stream:
            yield stream
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        raise SeqvizError(f"this {format_name} file is damaged or cut short. Write it again.") from None


class ParquetReader(TableReader):
    def __init__(self, file: File) -> None:
        self._file = file
        with _opened(file, "Parquet") as stream:
            parquet = pyarrow.parquet.ParquetFile(stream)
            self.headers, self._count = parquet.schema_arrow.names, parquet.metadata.num_rows
            self.types = dict(zip(self.headers, parquet.schema_arrow.types, strict=True))

    def count(self, most: int | None = None) -> int:
        return self._count

    def _all_chunks(self, wanted: ColumnFilter) -> Iterator[Chunk]:
        headers = list(filter(wanted, self.types))
        with _opened(self._file, "Parquet") as stream:
            parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            batches = parquet.iter_batches(rows_at_once(self.types[header] for header in headers), columns=headers)
            yield from numbered_chunks(batches, self._count)


class ArrowReader(TableReader):
    """Arrow's file format (Feather), or its stream format, which Hugging Face datasets are saved in."""

    def __init__(self, file: File) -> None:
        self._file, self._is_stream = file, file.head.startswith(ARROW_STREAM)
        with _opened(file, "Arrow") as stream:
            schema = (pa.ipc.open_stream(stream) if self._is_stream else pa.ipc.open_file(stream)).schema
            self.headers, self.types = schema.names, dict(zip(schema.names, schema.types, strict=True))

    def _all_chunks(self, wanted: ColumnFilter) -> Iterator[Chunk]:
        return numbered_chunks(self._batches(wanted), None)

    def _batches(self, wanted: ColumnFilter) -> Iterator[pa.RecordBatch]:
        with _opened(self._file, "Arrow") as stream:
            if self._is_stream:
                stored = pa.ipc.open_stream(stream)
            else:
                reader = pa.ipc.open_file(stream)
                stored = map(reader.get_batch, range(reader.num_record_batches))
            places = [place for place, header in enumerate(self.headers) if wanted(header)]
            for stored_batch in stored:
                batch = stored_batch.select(places)
                batch.validate(full=True)  # Arrow trusts a file's offsets otherwise
                size = rows_at_once(batch.schema.types)
                yield from (batch.slice(start, size) for start in range(0, len(batch), size))


class ArrayReader(TableReader):
    """A .npy file, with a number or a list of numbers in each row. One at a path is mapped, not loaded."""

    def __init__(self, file: File) -> None:
        try:
            array = np.load(file.path, "r") if file.path else np.load(io.BytesIO(file.content or b""))
        except Exception:  # NumPy parses the header as Python, and raises whatever that does
            raise SeqvizError(
                "this array is damaged, or holds Python objects, which could run code. Save plain numbers, or use "
                "Parquet for rows of uneven length."
            ) from None
        if (
            array.dtype.kind not in "iuf"
            or array.dtype.itemsize > 8
            or array.ndim not in (1, 2)
            or 0 in array.shape[1:]
        ):
            raise SeqvizError(
                f"this array is {array.dtype.name} of shape {list(array.shape)}. "
                "Save a list of lengths, or rows of ids."
            )
        self._array = array[:, 0] if array.shape[1:] == (1,) else array
        self.types = {UNNAMED: self._column(0, 0).type}

    def count(self, most: int | None = None) -> int:
        return len(self._array)

    def chunks(self, wanted: ColumnFilter, start: int = 0, stop: int | None = None) -> Iterator[Chunk]:
        rows, size = range(len(self._array))[start:stop], rows_at_once(self.types.values())
        for first in rows[::size]:
            last = min(first + size, rows.stop)
            yield Chunk(pa.table({UNNAMED: self._column(first, last)}), range(first + 1, last + 1))

    def _column(self, start: int, stop: int) -> pa.Array:
        values = pa.array(np.asarray(self._array[start:stop], self._array.dtype.newbyteorder("=")).ravel())
        return values if self._array.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, self._array.shape[1])
