"""What every format is read as: chunks of Arrow columns that know where their rows came from."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

UNNAMED = "value"
"""The only column of a table that has no headers, such as a bare list or an array."""

ColumnFilter = Callable[[str], bool]
"""Says by a column's header whether to read it."""

# An Arrow column has one type. Values of several types, such as 12 and "1,234", are each stored as JSON.
_MIXED = pa.struct([("value as JSON", pa.string())])


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table. A row that cannot be read keeps its place, with no values and a problem."""

    columns: pa.Table
    numbers: Sequence[int]  # each row's line in a text file, or else its row, counted from 1
    problems: Mapping[int, str] = field(default_factory=dict)  # whole messages, by those numbers
    share: float = 0.0  # roughly how much of the table came before this chunk, from 0 to 1

    def __len__(self) -> int:
        return len(self.numbers)


class TableReader:
    """A table that can be read any number of times. It keeps no file open between reads.

    Attributes:
        headers: The names of the columns. Empty if there is only the column `UNNAMED`.
        unit: What a message calls a row's place: "line" or "row".
        types: The columns' types, if the table declares them, as Parquet does. Text does not.
        has_records: Whether each row has its own keys, as in JSON. `headers` then has those of the first row.
        is_json_lines: Whether it is a text file with one JSON record on each line.
        notes: What was assumed in opening it.
    """

    headers: Sequence[str] = ()
    unit: str = "row"
    types: Mapping[str, pa.DataType] = {}
    has_records: bool = False
    is_json_lines: bool = False
    notes: Sequence[str] = ()

    def _all_chunks(self, wanted: ColumnFilter) -> Iterable[Chunk]:
        """Read every row. A reader implements this, or overrides `chunks` if it can skip to a row."""
        raise NotImplementedError

    def chunks(self, wanted: ColumnFilter, start: int = 0, stop: int | None = None) -> Iterator[Chunk]:
        """Read the `wanted` columns of the rows from `start` up to `stop`, counted from 0."""
        done = 0
        for chunk in self._all_chunks(wanted):
            rows = slice(max(start - done, 0), None if stop is None else stop - done)
            numbers = chunk.numbers[rows]
            if len(numbers):
                yield Chunk(chunk.columns.slice(rows.start, len(numbers)), numbers, chunk.problems, chunk.share)
            done += len(chunk)
            if stop is not None and done >= stop:
                return

    def count(self, most: int | None = None) -> int:
        """Count the rows. A format that has to read them for that may stop after `most`."""
        return sum(len(chunk) for chunk in self.chunks(lambda header: False, 0, most))


def rows_at_once(types: Iterable[pa.DataType]) -> int:
    """The size of a chunk with columns of these types. A list may hold a whole sample's tokens."""
    return 262_144 if all(pa.types.is_primitive(column_type) for column_type in types) else 256


def numbered_chunks(batches: Iterable[pa.Table | pa.RecordBatch], total: int | None, done: int = 0) -> Iterator[Chunk]:
    """Number the rows of consecutive batches, which follow `done` others. `total` is their number, if it is known."""
    for batch in batches:
        yield Chunk(pa.table(batch), range(done + 1, done + 1 + len(batch)), share=done / total if total else 0)
        done += len(batch)


def column_of(values: Any) -> pa.Array | pa.ChunkedArray:
    """Turn a list, an array or a Series into an Arrow column, from which `cells_of` gives the values back."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    # Arrow would take True for 1.0 among floats, and give every map the keys of all the others.
    types = set(map(type, values)) if isinstance(values, list | tuple) else set()
    if dict not in types and not {bool, float} <= types:
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            pass
    return pa.array([None if value is None else (json.dumps(value, default=_plain),) for value in values], _MIXED)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def cells_of(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """A column's values as Python objects, with None for a missing one."""
    if column.type == _MIXED:
        return [cell and json.loads(cell[_MIXED[0].name]) for cell in column.to_pylist()]
    return column.to_pylist()


def columns_of_records(records: Sequence[Any], wanted: ColumnFilter) -> pa.Table:
    """A column for each wanted key that any record has. A value that is no map goes in the column `UNNAMED`."""
    maps = [record if isinstance(record, Mapping) else {UNNAMED: record} for record in records]
    keys = dict.fromkeys(key for record in maps for key in record)
    return pa.table({str(key): column_of([record.get(key) for record in maps]) for key in keys if wanted(str(key))})
