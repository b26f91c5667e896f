"""A tokenized dataset's rows, one after another, from any file or library that holds them."""

import gzip
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from seqviz.config.json_reader import is_json_lines, read_json
from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.layout.parts import IGNORE
from seqviz.planning.settings import quiet
from seqviz.planning.tables import containers
from seqviz.planning.tables.cells import holds_lists, list_of
from seqviz.planning.tables.delimited import find_header, guess_header, rows_under
from seqviz.planning.tables.records import is_comment, plain_table, record_in
from seqviz.planning.tables.shards import TABLE_SUFFIXES, suffix_of
from seqviz.planning.tables.text import is_plain_utf8, lines_of, stream_of, whole_text
from seqviz.runs import spread

Row = Mapping[str, Any] | SeqvizError
PACKED_LENGTHS = "seq_lengths"  # of the documents in a row that TRL has packed
_ROWS_AT_ONCE = 64
_LOSS_MASKS = ("loss_mask", "completion_mask", "assistant_masks")
_PER_TOKEN = ("input_ids", "labels", "attention_mask", "position_ids")
_NO_IDS = "no column holds token ids. Tokenize the dataset first, or scan its dataloader."
# Records whose ids are flat lists, or pandas' columns. A dump has neither.
_JSON_TABLE = re.compile(r'\s*(\[\s*\{.*?"input_ids"\s*:\s*\[\s*\d|\{.*?"input_ids"\s*:\s*\{\s*"\d|\{"columns":)', re.S)


def holds_rows(file: File) -> bool:
    """Whether it is a dataset, and no dump."""
    if suffix_of(file.name) in TABLE_SUFFIXES or containers.is_columnar(file) or file.head.startswith(containers.GZIP):
        return True
    return bool(_JSON_TABLE.match(head := file.start())) or is_json_lines(head)


def count_rows(file: File, most: int | None) -> int:
    if containers.is_columnar(file):
        with containers.columnar(file) as opened:
            return opened.count()
    return sum(1 for _ in islice(_raw_rows(file), most))


def rows_of_file(file: File, start: int, stop: int) -> Iterator[Row]:
    if containers.is_columnar(file):
        with containers.columnar(file) as opened:
            names = [each.name for each in opened.schema if _is_numbers(each.type)]
            if not names:
                raise SeqvizError(_NO_IDS)
            yield from _arrow_rows(opened.batches(names, _ROWS_AT_ONCE), start, stop)
    else:
        yield from map(_parsed, islice(_raw_rows(file), start, stop))


def rows_of_dataset(dataset: Any, start: int, stop: int | None) -> Iterator[Row]:
    """A Hugging Face `Dataset` or `IterableDataset`, a DataFrame or an Arrow table."""
    if hasattr(dataset, "iloc"):
        return (row.to_dict() for _, row in dataset.iloc[start:stop].iterrows())
    if not hasattr(dataset, "with_format"):
        return _arrow_rows(dataset.to_batches(_ROWS_AT_ONCE), start, stop)
    # A stream, or a transform that tokenizes as rows are asked for.
    if not hasattr(dataset, "__len__"):
        return islice(dataset, start, stop)
    if dataset.format["type"] == "custom":
        return (dataset[row] for row in range(len(dataset))[start:stop])
    return _arrow_rows(
        dataset.select(range(len(dataset))[start:stop]).with_format("arrow").iter(_ROWS_AT_ONCE), 0, None
    )


def _is_numbers(kind: pa.DataType) -> bool:
    inner = getattr(kind, "value_type", None)
    return inner is not None and pa.types.is_nested(kind) and (pa.types.is_primitive(inner) or _is_numbers(inner))


def _arrow_rows(batches: Iterable[Any], start: int, stop: int | None) -> Iterator[Row]:
    done = 0
    for batch in batches:
        if stop is not None and done >= stop:
            return
        columns = {each.name: batch[each.name] for each in batch.schema if _is_numbers(each.type)}
        for row in range(len(batch))[max(start - done, 0) : stop and stop - done]:
            yield {name: _cell(column[row]) for name, column in columns.items()}
        done += len(batch)


def _cell(scalar: Any) -> Any:
    values = scalar.values
    if values is None or values.null_count or not pa.types.is_primitive(values.type):
        return scalar.as_py()
    return values.to_numpy(zero_copy_only=False)


def _raw_rows(file: File) -> Iterator[Any]:
    """Records, or numbered lines of JSON that are not parsed yet, so that passing over them is quick."""
    if file.head.startswith(containers.NPY):
        if (array := containers.array_in(file)).ndim != 2:
            raise SeqvizError("this array has no rows. Save ids as [rows, tokens]; lengths are for `seqviz plan`.")
        yield from ({"input_ids": row} for row in array)
    elif _is_in_lines(file):
        with _lines(file) as lines:
            yield from ((number, line) for number, line in enumerate(lines, 1) if not is_comment(line))
    else:
        yield from _whole_table(containers.gunzipped(file))


def _is_in_lines(file: File) -> bool:
    head = containers.gunzipped_start(file)
    is_named = suffix_of(file.name) in (".jsonl", ".ndjson")
    return is_json_lines(head) or (is_named and not re.match(r"\s*\[\s*\{", head))


@contextmanager
def _lines(file: File) -> Iterator[Iterable[str]]:
    is_zipped = file.head.startswith(containers.GZIP)
    if not is_zipped and not is_plain_utf8(file):
        yield lines_of(file, quiet)
        return
    try:
        with stream_of(file) as stream:
            yield io.TextIOWrapper(gzip.GzipFile(fileobj=stream) if is_zipped else stream, "utf-8-sig", "replace")
    except containers.GZIP_ERRORS:
        raise SeqvizError("this file is damaged or cut short. Write it again.") from None


def _whole_table(file: File) -> Iterator[Any]:
    if containers.is_workbook(file):
        (file,), _ = containers.sheets_of(file, None)
    head = file.start()
    if head.lstrip().startswith(("[", "{")):
        data = plain_table(read_json(whole_text(file)))
        if isinstance(data, Mapping):
            columns = {name: each for name, each in data.items() if isinstance(each, list)}
            data = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=False)]
        yield from data
    elif header := find_header(head) or guess_header(head):
        for _, cells in rows_under(file, header, quiet):
            yield dict(zip(map(str.strip, header.cells), cells, strict=False))
    else:
        raise SeqvizError("this is damaged, or no table of token ids. Give Parquet, Arrow, JSON Lines or CSV.")


def _parsed(raw: Any) -> Row:
    if isinstance(raw, tuple):
        try:
            raw = json.loads(raw[1])
        except (ValueError, RecursionError):
            try:
                raw = record_in(raw[1], raw[0])
            except SeqvizError as error:
                return error
    return raw if isinstance(raw, Mapping) else {"input_ids": raw}


def tensors_of(row: Row) -> dict[str, Any]:
    """Its lists of numbers. A row that TRL has packed gets what TRL's collator would give it."""
    if isinstance(row, SeqvizError):
        raise row
    tensors = {
        str(name): list_of(cell) if isinstance(cell, str) else cell
        for name, cell in row.items()
        if getattr(cell, "ndim", 0) or (holds_lists([cell]) and (not isinstance(cell, str) or _is_list(name, cell)))
    }
    if not tensors or ("input_ids" in row and "input_ids" not in tensors):
        raise SeqvizError("this row has no token ids." if "input_ids" in row else _NO_IDS)
    for name in tensors.keys() & _PER_TOKEN:
        with suppress(ValueError):  # what is wrong with uneven lists is told when they are read
            tensors[name] = array if (array := np.asarray(tensors[name])).dtype.kind == "i" else tensors[name]
    if PACKED_LENGTHS in tensors and "input_ids" in tensors:
        lengths = list_of(tensors.pop(PACKED_LENGTHS)).astype(np.int64)
        if lengths.min() < 0 or lengths.sum() != len(tensors["input_ids"]):
            raise SeqvizError(f"{PACKED_LENGTHS} do not add up to the {len(tensors['input_ids']):,} ids. Pack again.")
        tensors.pop("attention_mask", None)
        tensors["position_ids"] = positions = spread(lengths)[1]
        for name in tensors.keys() & {"labels", *_LOSS_MASKS}:
            tensors[name] = np.where(positions == 0, IGNORE if name == "labels" else 0, list_of(tensors[name]))
    return tensors


def _is_list(name: str, text: str) -> bool:
    """Prose may start like a list. Ids and labels that do are refused, if they are cut short."""
    return name in _PER_TOKEN or not re.search(r"[^\d\s,\[\]()-]", text)


def batch_of(rows: Sequence[Row]) -> dict[str, Any]:
    """Rows of uneven length stay uneven, so no padding is made up."""
    first, *others = tensors = [tensors_of(row) for row in rows]
    if any(each.keys() != first.keys() for each in others):
        raise SeqvizError("these rows have different columns. Scan one row at a time.")
    return {name: [each[name] for each in tensors] for name in first} if others else first
