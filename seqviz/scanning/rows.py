"""A tokenized dataset's rows, one after another, from any file or library that holds them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import expand_runs
from seqviz.formats.config.json_reader import is_json_lines
from seqviz.formats.files import File
from seqviz.formats.tables import UNNAMED, Chunk, TableReader, cells_of, open_table, table_in_memory
from seqviz.formats.tables.bare_lists import BareListReader
from seqviz.formats.tables.cells import holds_lists, list_in
from seqviz.formats.tables.opening import COLUMNAR
from seqviz.formats.tables.shards import TABLE_SUFFIXES, suffix_of
from seqviz.formats.tables.streams import GZIP

Row = Mapping[str, Any] | SeqvizError
PACKED_LENGTHS = "seq_lengths"  # of the samples in a row that TRL has packed
_LOSS_MASKS = ("loss_mask", "completion_mask", "assistant_masks")
_PER_TOKEN = ("input_ids", "labels", "attention_mask", "position_ids")
_NO_IDS = "no column holds token ids. Tokenize the dataset first, or scan its dataloader."
# Records whose ids are flat lists, or pandas' columns. A dump has neither.
_JSON_TABLE = re.compile(r'\s*(\[\s*\{.*?"input_ids"\s*:\s*\[\s*\d|\{.*?"input_ids"\s*:\s*\{\s*"\d|\{"columns":)', re.S)


def holds_rows(file: File) -> bool:
    """Whether the file is a dataset of rows, rather than a dump of one batch."""
    if suffix_of(file.name) in TABLE_SUFFIXES or file.head.startswith((*COLUMNAR, GZIP)):
        return True
    head = file.start()
    return bool(_JSON_TABLE.match(head)) or is_json_lines(head)


def count_rows(file: File, most: int | None) -> int:
    return _open(file).count(most)


def rows_of_file(file: File, start: int, stop: int) -> Iterator[Row]:
    yield from _rows(_open(file), start, stop)


def rows_of_dataset(dataset: Any, start: int, stop: int | None) -> Iterator[Row]:
    """A Hugging Face `Dataset` or `IterableDataset`, a DataFrame or an Arrow table."""
    if hasattr(dataset, "iloc"):
        return (row.to_dict() for _, row in dataset.iloc[start:stop].iterrows())
    if not hasattr(dataset, "with_format"):
        return _rows(table_in_memory(dataset), start, stop)
    # A stream, or a transform that tokenizes as rows are asked for.
    if not hasattr(dataset, "__len__"):
        return islice(dataset, start, stop)
    if dataset.format["type"] == "custom":
        return (dataset[row] for row in range(len(dataset))[start:stop])
    return _rows(table_in_memory(dataset.select(range(len(dataset))[start:stop])), 0, None)


def _open(file: File) -> TableReader:
    reader = open_table(file, _places_of_tokens, _rows_in_object)
    if reader is None:
        raise SeqvizError("this is damaged, or no table of token ids. Give Parquet, Arrow, JSON Lines or CSV.")
    if isinstance(reader, BareListReader) and reader.count(1):
        raise SeqvizError(_NO_IDS)
    if reader.types and not reader.headers and not _is_numbers(reader.types[UNNAMED]):
        raise SeqvizError("this array has no rows. Save ids as [rows, tokens]; lengths are for `seqviz plan`.")
    return reader


def _places_of_tokens(headers: Sequence[str]) -> list[int]:
    return [place for place, header in enumerate(headers) if re.sub(r"[ -]", "_", header.strip().lower()) in _PER_TOKEN]


def _rows_in_object(data: Mapping[str, Any]) -> Any:
    """A JSON object with a flat list of numbers is one row. Any other holds columns."""
    columns = {name: values for name, values in data.items() if isinstance(values, list)}
    return columns if any(map(holds_lists, columns.values())) and not _is_flat(data.get("input_ids")) else [data]


def _is_flat(ids: Any) -> bool:
    return isinstance(ids, list) and bool(ids) and isinstance(ids[0], int)


def _is_numbers(column_type: pa.DataType) -> bool:
    """Whether it is a list of numbers, or of such lists."""
    inner = getattr(column_type, "value_type", None)
    if inner is None or not pa.types.is_nested(column_type):
        return False
    return pa.types.is_primitive(inner) or _is_numbers(inner)


def _rows(reader: TableReader, start: int, stop: int | None) -> Iterator[Row]:
    """Where the table declares its types, only its lists of numbers are read."""
    unread = {header for header, column_type in reader.types.items() if not _is_numbers(column_type)}
    if reader.types and len(unread) == len(reader.types):
        raise SeqvizError(_NO_IDS)
    for chunk in reader.chunks(lambda header: header not in unread, start, stop):
        yield from _rows_in_chunk(chunk, {} if reader.headers else {UNNAMED: "input_ids"})


def _rows_in_chunk(chunk: Chunk, renamed: Mapping[str, str]) -> Iterator[Row]:
    names = [renamed.get(header, header.strip()) for header in chunk.columns.column_names]
    columns = dict(zip(names, map(_cells, chunk.columns.columns), strict=True))
    for row, number in enumerate(chunk.numbers):
        if number in chunk.problems:
            yield SeqvizError(chunk.problems[number])
        else:
            yield {name: cells[row] for name, cells in columns.items()}


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """A flat list of numbers comes as an array, which spares a Python object for each token."""
    if not _is_numbers(column.type) or not pa.types.is_primitive(column.type.value_type):
        return cells_of(column)
    return [
        cell.as_py() if cell.values is None or cell.values.null_count else cell.values.to_numpy(zero_copy_only=False)
        for cell in column
    ]


def tensors_of(row: Row) -> dict[str, Any]:
    """A row's lists of numbers, by column. Text and single values are left out."""
    if isinstance(row, SeqvizError):
        raise row
    tensors = {str(name): _on_host(cell) for name, cell in row.items() if _is_tensor(name, cell)}
    if "input_ids" in row and "input_ids" not in tensors:
        raise SeqvizError("this row has no token ids.")
    if not tensors:
        raise SeqvizError(_NO_IDS)
    for name in tensors.keys() & {*_PER_TOKEN, *_LOSS_MASKS, "token_type_ids"}:
        # Uneven lists raise here. They stay lists, and the reader of dumps says what is wrong with them.
        with suppress(ValueError):
            array = np.asarray(tensors[name])
            if array.dtype.kind == "i":
                tensors[name] = array
    if PACKED_LENGTHS in tensors and "input_ids" in tensors:
        _collate_packed_row(tensors)
    return tensors


def _is_tensor(name: str, cell: Any) -> bool:
    """Whether a cell is an array, a list, or the text of a list as a CSV file has it."""
    if getattr(cell, "ndim", 0):
        return True
    if not holds_lists([cell]):
        return False
    return not isinstance(cell, str) or _is_list(name, cell)


def _collate_packed_row(tensors: dict[str, Any]) -> None:
    """Do in place what TRL's collator does to a packed row: restart positions, and mask each sample's first label."""
    lengths = list_in(tensors.pop(PACKED_LENGTHS)).astype(np.int64)
    if lengths.min() < 0 or lengths.sum() != len(tensors["input_ids"]):
        raise SeqvizError(f"{PACKED_LENGTHS} do not add up to the {len(tensors['input_ids']):,} ids. Pack again.")
    tensors.pop("attention_mask", None)
    _, positions = expand_runs(lengths)
    tensors["position_ids"] = positions
    for name in tensors.keys() & {"labels", *_LOSS_MASKS}:
        no_loss = IGNORE if name == "labels" else 0
        tensors[name] = np.where(positions == 0, no_loss, list_in(tensors[name]))


def _on_host(cell: Any) -> Any:
    """A cell in a form that NumPy can read. It cannot read a tensor that is on a GPU, or that has a gradient."""
    if isinstance(cell, str):
        return list_in(cell)
    return cell.detach().cpu() if hasattr(cell, "detach") else cell


def _is_list(name: str, text: str) -> bool:
    """Prose may start like a list. Ids and labels that do are refused, if they are cut short."""
    return name in _PER_TOKEN or not re.search(r"[^\d\s,\[\]()-]", text)


def batch_of(rows: Sequence[Row]) -> dict[str, Any]:
    """Several rows as one batch. Rows of uneven length stay uneven, so that no padding is made up."""
    tensors = [tensors_of(row) for row in rows]
    first = tensors[0]
    if len(tensors) == 1:
        return first
    if any(row.keys() != first.keys() for row in tensors):
        raise SeqvizError("these rows have different columns. Scan one row at a time.")
    return {name: [row[name] for row in tensors] for name in first}
