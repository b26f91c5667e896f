"""Tables that a Python caller holds, or that a JSON document was parsed into."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from seqviz.core.errors import SeqvizError
from seqviz.core.validation.fields import display_value
from seqviz.formats.tables.reader import (
    UNNAMED,
    Chunk,
    ColumnFilter,
    TableReader,
    column_of,
    columns_of_records,
    numbered_chunks,
    rows_at_once,
)

_RECORDS_AT_ONCE = 1_024


def table_in_memory(source: Any) -> TableReader:
    """Open a Hugging Face dataset, a DataFrame, an Arrow table, a map of columns, records or a flat list."""
    if hasattr(source, "with_format"):
        return _HuggingFaceReader(source)
    if hasattr(source, "column_names"):
        reader = _ColumnsReader(list(zip(source.column_names, source.columns, strict=True)))
        reader.types = dict(zip(source.column_names, source.schema.types, strict=True))
        return reader
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        return _ColumnsReader([(str(header), source[header]) for header in source.keys()])  # noqa: SIM118
    if hasattr(source, "detach"):  # a tensor, on any device
        source = source.detach().cpu().numpy()
    if not _is_list(source) or getattr(source, "ndim", 1) != 1:
        raise SeqvizError(f"{display_value(source)} is not a table. Give a path, a flat list, records or columns.")
    if isinstance(source, Sequence) and source and isinstance(source[0], Mapping):
        return _RecordsReader(source)
    reader = _ColumnsReader([(UNNAMED, source)])
    reader.headers = ()
    return reader


def _is_list(column: Any) -> bool:
    return hasattr(column, "__len__") and not isinstance(column, str | bytes | Mapping)


def _sliced(column: Any, start: int, stop: int | None) -> Any:
    if hasattr(column, "detach"):
        return column[start:stop].tolist()
    if hasattr(column, "iloc"):
        return column.iloc[start:stop]
    if isinstance(column, list | tuple | range | np.ndarray | pa.Array | pa.ChunkedArray):
        return column[start:stop]
    return list(islice(column, start, stop))


class _ColumnsReader(TableReader):
    def __init__(self, columns: Sequence[tuple[str, Any]]) -> None:
        self._columns = columns
        self.headers = [header for header, _ in columns]

    def chunks(self, wanted: ColumnFilter, start: int = 0, stop: int | None = None) -> Iterator[Chunk]:
        columns = {header: values for header, values in self._columns if wanted(header)}
        if not all(map(_is_list, columns.values())):
            raise SeqvizError("a column is not a list. Give one value for each sample.")
        if len({len(values) for values in columns.values()}) > 1:
            raise SeqvizError("the columns differ in length. Give one value for each sample in each.")
        table = pa.table({header: column_of(_sliced(values, start, stop)) for header, values in columns.items()})
        # Plain numbers stay in one chunk, so that a caller can use a large array without copying it.
        size = rows_at_once(table.schema.types) if any(map(pa.types.is_nested, table.schema.types)) else None
        return numbered_chunks(table.to_batches(size), len(table), start)

    def count(self, most: int | None = None) -> int:
        return max((len(values) for _, values in self._columns if _is_list(values)), default=0)


class _RecordsReader(TableReader):
    has_records = True

    def __init__(self, records: Sequence[Any]) -> None:
        self._records = records
        self.headers = [str(key) for key in records[0]]

    def _all_chunks(self, wanted: ColumnFilter) -> Iterator[Chunk]:
        for start in range(0, len(self._records), _RECORDS_AT_ONCE):
            records = self._records[start : start + _RECORDS_AT_ONCE]
            yield Chunk(columns_of_records(records, wanted), range(start + 1, start + 1 + len(records)))


class _HuggingFaceReader(TableReader):
    """A `Dataset`, or an `IterableDataset` that ends."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset.with_format("arrow")
        schema = next(iter(self._dataset.iter(1)), pa.table({})).schema
        self.headers, self.types = schema.names, dict(zip(schema.names, schema.types, strict=True))

    def _all_chunks(self, wanted: ColumnFilter) -> Iterator[Chunk]:
        if headers := list(filter(wanted, self.headers)):
            size = rows_at_once(self.types[header] for header in headers)
            yield from numbered_chunks(self._dataset.select_columns(headers).iter(size), None)
