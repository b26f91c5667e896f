"""Tables that are already in columns: Parquet, Arrow, and whatever a Python caller holds."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from seqviz.config.text import Tokenizer
from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.planning.dataset import LONGEST_SAMPLE
from seqviz.planning.settings import Progress
from seqviz.planning.tables.gathering import Gatherer
from seqviz.planning.tables.table import (
    BLANK,
    SHAPE_COLUMNS,
    Table,
    needed_columns,
    no_known_column,
    require_few_enough,
)
from seqviz.runs import Ints, ints

_ROWS_AT_ONCE = 262_144
_LISTS_AT_ONCE = 4_096


def arrow_input(file: File) -> Any:
    """A stream, so that a file at a path is never all in memory, and no name is taken for a URL."""
    return pa.OSFile(str(file.path)) if file.path else pa.BufferReader(file.content or b"")


def read_parquet(file: File, tokenizer: Tokenizer | None, progress: Progress) -> Table:
    try:
        with arrow_input(file) as stream:
            parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            schema, count = parquet.schema_arrow, parquet.metadata.num_rows
            require_few_enough(count)
            headers = _needed_headers(schema.names)
            nested = any(pa.types.is_nested(schema.field(header).type) for header in headers.values())

            def batches() -> Iterable[dict[str, Any]]:
                size = _LISTS_AT_ONCE if nested else _ROWS_AT_ONCE
                for number, batch in enumerate(parquet.iter_batches(size, columns=list(headers.values()))):
                    progress(f"Reading {file.name}", min(number * size / max(count, 1), 1))
                    yield {name: batch[header] for name, header in headers.items()}

            return clean_table(file.name, batches()) or _row_by_row(file.name, batches(), tokenizer)
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        raise SeqvizError("this Parquet file is damaged or cut short. Write it again.") from None


def read_columns(name: str, data: Any, tokenizer: Tokenizer | None) -> Table:
    """A map of columns, a DataFrame, an Arrow table, or a Hugging Face dataset."""
    headers = _needed_headers(list(data.column_names if hasattr(data, "column_names") else data.keys()))
    if hasattr(data, "with_format"):
        data = data.select_columns(list(headers.values())).with_format("arrow")[:]
    columns = {key: data[header] for key, header in headers.items()}
    if any(isinstance(each, str | Mapping) or not hasattr(each, "__len__") for each in columns.values()):
        raise SeqvizError("a column is not a list. Give one value for each sample.")
    if len({len(each) for each in columns.values()}) > 1:
        raise SeqvizError("the columns differ in length. Give one value for each sample in each.")
    try:
        table = clean_table(name, [{key: _arrow(each) for key, each in columns.items()}])
    except (pa.ArrowException, OverflowError):
        table = None
    return table or _row_by_row(name, [columns], tokenizer)


def clean_table(name: str, batches: Iterable[Mapping[str, Any]]) -> Table | None:
    """The quick way, for batches of Arrow arrays. None if any value needs a closer look."""
    parts: dict[str, list[Ints]] = {}
    rows = 0
    for batch in batches:
        filled: Any = False
        for key, values in batch.items():
            if (counts := _counts(key, values)) is None:
                return None
            parts.setdefault(key if key in SHAPE_COLUMNS else "length", []).append(counts)
            filled |= counts != BLANK
        if not filled.all():
            return None
        require_few_enough(rows := rows + len(filled))
    columns = {key: each[0] if len(each) == 1 else np.concatenate(each) for key, each in parts.items()}
    return Table(name, columns, lambda row: f"{name}: row {row + 1}")


def _needed_headers(headers: list[Any]) -> dict[str, Any]:
    needed = needed_columns(headers)
    if not needed:
        raise no_known_column(headers)
    return {name: headers[place] for name, place in needed.items()}


def _arrow(values: Any) -> Any:
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)


def _counts(name: str, values: Any) -> Ints | None:
    if name == "input_ids":
        if not pa.types.is_integer(getattr(values.type, "value_type", pa.null())) or not pa.types.is_nested(
            values.type
        ):
            return None
        values = pc.list_value_length(values)
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return None
    try:
        values = values.cast(pa.int64())
    except pa.ArrowException:
        return None
    extremes = pc.min_max(values).as_py()
    if (extremes["min"] or 0) < 0 or (extremes["max"] or 0) > LONGEST_SAMPLE:
        return None
    return ints(values.fill_null(BLANK) if values.null_count else values)


def _row_by_row(name: str, batches: Iterable[Mapping[str, Any]], tokenizer: Tokenizer | None) -> Table:
    rows, number = Gatherer(name, "row", tokenizer), 0
    for batch in batches:
        for cells in zip(*map(_listed, batch.values()), strict=True):
            rows.add(number := number + 1, dict(zip(batch, cells, strict=True)))
    return rows.table()


def _listed(values: Any) -> Any:
    return (
        values.to_pylist() if hasattr(values, "to_pylist") else values.tolist() if hasattr(values, "tolist") else values
    )
