"""From whatever the user has to a dataset: files, a folder of shards, values in memory, or a batch."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from seqviz.batch import Batch, PackContext
from seqviz.config.config import Config
from seqviz.config.fields import shown
from seqviz.config.presets import DEFAULT_PRESET
from seqviz.config.text import Tokenizer
from seqviz.errors import SeqvizError, at
from seqviz.inputs.configs import config_of, pack_config
from seqviz.inputs.files import File
from seqviz.inputs.opening import open_file
from seqviz.layout.naming import counted
from seqviz.planning.dataset import Dataset, of_batch, of_lengths
from seqviz.planning.settings import Progress, preset_dimensions, quiet
from seqviz.planning.tables.columnar import read_columns, read_parquet
from seqviz.planning.tables.delimited import find_header, read_bare_list, read_delimited
from seqviz.planning.tables.records import has_columns, read_json_table, read_records
from seqviz.planning.tables.table import BLANK, Table, joined, require_few_enough
from seqviz.registry import every

# A folder's shards are its files of the first of these groups that it has any of.
_SHARD_SUFFIXES = ((".parquet", ".pq", ".jsonl", ".ndjson", ".csv", ".tsv"), (".json",), (".txt",))
_CONFIG_KEY = re.compile(r"""^(?:\[*\s*samples\s*\]|["']?(?:samples|layout|preset)["']?\s*[:=])""", re.MULTILINE)
_STARTS_AS_JSON = re.compile(r"(?:\s|(?:#|//|```).*\n)*+[\[{]")
_IN_MEMORY = "the table"
_BORROWED = (
    f"This batch states no model, so FLOPs and memory are those of {DEFAULT_PRESET}. Pick a preset, or state one."
)


def read_dataset(source: Any, preset: str | None, context: PackContext, progress: Progress = quiet) -> Dataset:
    """A batch keeps its own model unless `preset` names one."""
    model = preset_dimensions(preset)
    found = _read(source, context, progress)
    if isinstance(found, Batch):
        own = None if preset else found.facts.dimensions
        dataset = of_batch(found, own or model)
        return dataset if own or preset else replace(dataset, notes=(*dataset.notes, _BORROWED))
    if "length" in found.columns:
        dataset = of_lengths(found.name, found.columns["length"], model)
    else:
        dataset = _of_shapes(found, preset or DEFAULT_PRESET, progress)
    return replace(dataset, notes=(*found.notes, *_assumptions(found, dataset)))


def _of_shapes(table: Table, preset: str, progress: Progress) -> Dataset:
    for price in every("shape_pricers"):
        return price(table, preset, progress)
    raise SeqvizError(f"{table.name}: no system here packs clips by their shapes. Give a `length` column.")


def _read(source: Any, context: PackContext, progress: Progress) -> Table | Batch:
    if isinstance(source, Batch):
        return source
    if isinstance(source, Config):
        return pack_config(source, context)
    if isinstance(source, Mapping) and not has_columns(source):
        return pack_config(config_of(source), context)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        name, files = (path.resolve().name, _shards(path)) if os.path.isdir(path) else (path.name, [File.at_path(path)])
        return _read_files(name, files, context, progress)
    if isinstance(source, list | tuple) and source and isinstance(source[0], File):
        files = sorted(source, key=lambda file: _natural(file.name))
        return _read_files(files[0].name if len(files) == 1 else counted(len(files), "shard"), files, context, progress)
    with at(_IN_MEMORY):
        table = _in_memory(source, context.tokenizer)
    return joined(_IN_MEMORY, [table])


def _in_memory(source: Any, tokenizer: Tokenizer | None) -> Table:
    if isinstance(source, Mapping) or hasattr(source, "columns") or hasattr(source, "column_names"):
        return read_columns(_IN_MEMORY, source, tokenizer)
    if hasattr(source, "detach"):  # a tensor, on any device
        source = source.detach().cpu().numpy()
    if isinstance(source, bytes) or not hasattr(source, "__len__") or getattr(source, "ndim", 1) != 1:
        raise SeqvizError(
            f"{shown(source)} cannot be planned. Give a path, a flat list of lengths, a table or a config."
        )
    if isinstance(source, Sequence) and source and isinstance(source[0], Mapping | list | tuple | np.ndarray):
        return read_records(_IN_MEMORY, source, tokenizer)
    return read_columns(_IN_MEMORY, {"length": source}, tokenizer)


def _read_files(name: str, files: Sequence[File], context: PackContext, progress: Progress) -> Table | Batch:
    shards, rows = [], 0
    for number, file in enumerate(files):
        progress(f"Reading {file.name}", number / len(files))
        with at(file.name):
            table = _table_in(file, context.tokenizer, progress if len(files) == 1 else quiet)
            if table is None and len(files) > 1:
                raise SeqvizError("this is not a table of samples, so it cannot be a shard. Plan it by itself.")
        if table is None:
            return open_file(file, context)
        shards.append(table)
        require_few_enough(rows := rows + len(table))
    return joined(name, shards)


def _table_in(file: File, tokenizer: Tokenizer | None, progress: Progress) -> Table | None:
    """The format is told from the content. None for a file that may hold a batch."""
    if file.head.startswith(b"PAR1"):
        return read_parquet(file, tokenizer, progress)
    if file.head.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")) and not file.name.endswith(
        (".pt", ".npz")
    ):
        raise SeqvizError("this is a workbook or an archive. Save the table as CSV, JSONL or Parquet.")
    head = file.start()
    if (file.size and not head) or _CONFIG_KEY.search(head):
        return None
    if _STARTS_AS_JSON.match(head):
        return read_json_table(file, tokenizer, progress)
    if header := find_header(head):
        return read_delimited(file, header, progress)
    return None if file.name.lower().endswith((".yaml", ".yml", ".toml")) else read_bare_list(file, progress)


def _shards(folder: Path) -> list[File]:
    """In subfolders too, as partitioned datasets have them. Names that start with `.` or `_` are bookkeeping."""
    names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    names = [name for name in names if not any(part.startswith((".", "_")) for part in name.parts)]
    for suffixes in _SHARD_SUFFIXES:
        if shards := sorted((name.as_posix() for name in names if name.suffix.lower() in suffixes), key=_natural):
            return [replace(File.at_path(folder / name), name=name) for name in shards]
    raise SeqvizError(f"{folder}: there is no Parquet, JSONL or CSV file in this folder. Check the path.")


def _natural(name: str) -> list[Any]:
    """Puts part-2 before part-10."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", name))]


def _assumptions(table: Table, dataset: Dataset) -> list[str]:
    if "length" in table.columns:
        empty = np.flatnonzero(dataset.kind == 0) if dataset.prices.tokens[0] == 0 else ()
        return [f"Samples of length 0 are dropped: {len(empty):,}, the first being sample {n:,}." for n in empty[:1]]
    guesses = {
        "a size but no `frames`, and count as images": (table.column("frames") == BLANK) & (table.column("height") > 0),
        "no `text_length`, so their captions count as empty": table.column("text_length") == BLANK,
    }
    return [
        f"{rows.sum():,} of the rows have {guess}. The first is {table.place(int(rows.argmax()))}."
        for guess, rows in guesses.items()
        if rows.any()
    ]
