"""Tables that are already in columns: Parquet, Arrow, and whatever a Python caller holds."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.planning.dataset import LONGEST_SAMPLE
from seqviz.planning.settings import Progress
from seqviz.planning.tables.columns import BY_NAME, FIRST_ROWS, Request, Selection, select
from seqviz.planning.tables.containers import array_in, columnar
from seqviz.planning.tables.gathering import Gatherer, described
from seqviz.planning.tables.table import BLANK, SHAPE_COLUMNS, TOKEN_COLUMNS, Table, require_few_enough
from seqviz.planning.tables.tokens import token_counts
from seqviz.runs import Ints, ints

_ROWS_AT_ONCE = 262_144
_LISTS_AT_ONCE = 4_096
_MASKS_AT_ONCE = 256


def read_columnar(file: File, request: Request, progress: Progress) -> Table:
    with columnar(file) as opened:
        names, count = opened.schema.names, opened.count()
        require_few_enough(count)

        def first(place: int) -> list[Any]:
            return [
                each for batch in islice(opened.batches([names[place]], FIRST_ROWS), 1) for each in _listed(batch[0])
            ]

        selection = select(names, request, first)
        nested = any(pa.types.is_nested(opened.schema.field(place).type) for place in selection.places.values())

        def batches() -> Iterable[dict[str, Any]]:
            done = 0
            for batch in opened.batches([*selection.named.values()], _LISTS_AT_ONCE if nested else _ROWS_AT_ONCE):
                progress(f"Reading {file.name}", done / max(count, 1))
                done += len(batch)
                yield {role: batch[header] for role, header in selection.named.items()}

        return _either_way(file.name, batches, selection, request)


def read_array(file: File) -> Table:
    array = array_in(file)
    require_few_enough(len(array))
    if array.ndim == 1 or array.shape[1] == 1:
        table = read_columns(file.name, {"length": np.array(array, array.dtype.newbyteorder("=")).ravel()}, BY_NAME)
        return Table(file.name, table.columns, table.place, ("The array's numbers are read as lengths.",))
    note = f"The array's rows are read as ids, so every sample has {array.shape[1]:,} tokens, any padding included."
    lengths = np.full(len(array), array.shape[1])
    return Table(file.name, {"length": lengths}, lambda row: f"{file.name}: row {row + 1}", (note,))


def read_hugging_face(name: str, dataset: Any, request: Request) -> Table:
    """A `Dataset`, or an `IterableDataset` that ends."""
    arrow = dataset.with_format("arrow")
    head = next(iter(arrow.iter(FIRST_ROWS)), None)
    if head is None:
        return Gatherer(name, "row", request).table()
    selection = select(head.column_names, request, lambda place: head[place].to_pylist())

    def batches() -> Iterable[dict[str, Any]]:
        for batch in arrow.select_columns([*selection.named.values()]).iter(_LISTS_AT_ONCE):
            yield {role: batch[header] for role, header in selection.named.items()}

    return _either_way(name, batches, selection, request)


def read_columns(name: str, data: Any, request: Request) -> Table:
    """A map of columns, a DataFrame or an Arrow table."""
    headers = list(data.column_names if hasattr(data, "column_names") else data.keys())

    def first(place: int) -> list[Any]:
        column = data[headers[place]]
        return list(_listed(getattr(column, "iloc", column)[:FIRST_ROWS])) if _is_list(column) else []

    selection = select(headers, request, first)
    columns = {role: data[headers[place]] for role, place in selection.places.items()}
    if not all(map(_is_list, columns.values())):
        raise SeqvizError("a column is not a list. Give one value for each sample.")
    if len({len(each) for each in columns.values()}) > 1:
        raise SeqvizError("the columns differ in length. Give one value for each sample in each.")
    try:
        table = clean_table(name, [{key: _arrow(each) for key, each in columns.items()}])
    except (pa.ArrowException, OverflowError):
        table = None
    return described(table or _row_by_row(name, [columns], request), selection)


def _is_list(column: Any) -> bool:
    return hasattr(column, "__len__") and not isinstance(column, str | Mapping)


def _either_way(
    name: str, batches: Callable[[], Iterable[Mapping[str, Any]]], selection: Selection, request: Request
) -> Table:
    return described(clean_table(name, batches()) or _row_by_row(name, batches(), request), selection)


def clean_table(name: str, batches: Iterable[Mapping[str, Any]]) -> Table | None:
    """The quick way, for batches of Arrow arrays. None if any value needs a closer look."""
    parts: dict[str, list[Ints]] = {}
    rows = 0
    for batch in _in_slices(batches):
        if (counts := _columns_of(batch)) is None:
            return None
        for key, values in counts.items():
            parts.setdefault(key, []).append(values)
        require_few_enough(rows := rows + len(values))
    columns = {key: each[0] if len(each) == 1 else np.concatenate(each) for key, each in parts.items()}
    return Table(name, columns, lambda row: f"{name}: row {row + 1}")


def _in_slices(batches: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """Masks and labels are read token by token, so few rows of them at a time."""
    for batch in batches:
        if batch.keys().isdisjoint(TOKEN_COLUMNS):
            yield batch
            continue
        for start in range(0, len(batch["input_ids"]), _MASKS_AT_ONCE):
            yield {key: values.slice(start, _MASKS_AT_ONCE) for key, values in batch.items()}


def _columns_of(batch: Mapping[str, Any]) -> dict[str, Ints] | None:
    columns, lists = {}, {}
    for key, values in batch.items():
        if key not in TOKEN_COLUMNS:
            if (counts := _counts(key, values)) is None:
                return None
            columns[key if key in SHAPE_COLUMNS else "length"] = counts
    if not np.logical_or.reduce([each != BLANK for each in columns.values()]).all():
        return None
    for key in batch.keys() & TOKEN_COLUMNS:
        values = batch[key]
        if not pa.types.is_nested(values.type) or not pa.types.is_primitive(
            getattr(values.type, "value_type", pa.string())
        ):
            return None
        flat = pc.list_flatten(values)
        if values.null_count or flat.null_count or (ints(pc.list_value_length(values)) != columns["length"]).any():
            return None
        lists[key] = flat.to_numpy(zero_copy_only=False)
    return token_counts(columns["length"], lists) if lists else columns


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


def _row_by_row(name: str, batches: Iterable[Mapping[str, Any]], request: Request) -> Table:
    rows, number = Gatherer(name, "row", request), 0
    for batch in batches:
        for cells in zip(*map(_listed, batch.values()), strict=True):
            rows.add(number := number + 1, dict(zip(batch, cells, strict=True)))
    return rows.table()


def _listed(values: Any) -> Any:
    return (
        values.to_pylist() if hasattr(values, "to_pylist") else values.tolist() if hasattr(values, "tolist") else values
    )
