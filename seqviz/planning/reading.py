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
from seqviz.errors import SeqvizError, at
from seqviz.inputs.configs import config_of, pack_config
from seqviz.inputs.files import File
from seqviz.inputs.opening import open_file
from seqviz.layout.naming import counted
from seqviz.planning.dataset import Dataset, of_batch, of_lengths, of_lengths_and_loss
from seqviz.planning.settings import Progress, preset_dimensions, quiet
from seqviz.planning.tables import containers
from seqviz.planning.tables.columnar import read_array, read_columnar, read_columns, read_hugging_face
from seqviz.planning.tables.columns import Columns, Request, column_name, headers_by_role
from seqviz.planning.tables.delimited import find_header, guess_header, read_bare_list, read_delimited
from seqviz.planning.tables.records import has_columns, read_json_table, read_records
from seqviz.planning.tables.shards import (
    BOOKKEEPING,
    TABLE_SUFFIXES,
    chosen_splits,
    in_split,
    is_dataset_dict,
    names_in,
    natural,
    suffix_of,
)
from seqviz.planning.tables.summaries import without_summaries
from seqviz.planning.tables.table import BLANK, LOSS_COLUMNS, SHAPE_COLUMNS, Table, joined, require_few_enough
from seqviz.registry import every

# A folder's shards are its files of the first of these groups that it has any of.
_SHARD_SUFFIXES = (TABLE_SUFFIXES, (".json",), (".txt",))
_CONFIG_KEY = re.compile(r"""^(?:\[*\s*samples\s*\]|["']?(?:samples|layout|preset)["']?\s*[:=])""", re.MULTILINE)
_STARTS_AS_JSON = re.compile(r"(?:\s|(?:#|//|```).*\n)*+[\[{]")
_IN_MEMORY = "the table"
_BORROWED = (
    f"This batch states no model, so FLOPs and memory are those of {DEFAULT_PRESET}. Pick a preset, or state one."
)


def read_dataset(
    source: Any,
    preset: str | None,
    context: PackContext,
    progress: Progress = quiet,
    *,
    columns: Columns = None,
    split: str | None = None,
) -> Dataset:
    """A batch keeps its own model unless `preset` names one."""
    model = preset_dimensions(preset)
    found = _read(source, Request(context.tokenizer, headers_by_role(columns)), split, context, progress)
    if isinstance(found, Batch):
        own = None if preset else found.facts.dimensions
        dataset = of_batch(found, own or model)
        return dataset if own or preset else replace(dataset, notes=(*dataset.notes, _BORROWED))
    if "loss" in found.columns:
        dataset = of_lengths_and_loss(found.name, *map(found.column, ("length", *LOSS_COLUMNS)), model=model)
    elif "length" in found.columns:
        dataset = of_lengths(found.name, found.columns["length"], model)
    else:
        dataset = _of_shapes(found, preset or DEFAULT_PRESET, progress)
    notes = (*found.notes, *_assumptions(found), *_passed_over(found, bool(columns)))
    return replace(dataset, notes=notes, headers=found.headers, columns=found.read)


def _of_shapes(table: Table, preset: str, progress: Progress) -> Dataset:
    for price in every("shape_pricers"):
        return price(table, preset, progress)
    raise SeqvizError(f"{table.name}: no system here packs clips by their shapes. Give a `length` column.")


def _read(source: Any, request: Request, split: str | None, context: PackContext, progress: Progress) -> Table | Batch:
    if isinstance(source, Batch):
        return source
    if isinstance(source, Config):
        return pack_config(source, context)
    if is_dataset_dict(source):
        names, notes = chosen_splits(map(str, source), split)
        return _noted(joined("+".join(names), [_in_memory(name, source[name], request) for name in names]), notes)
    if isinstance(source, Mapping) and not has_columns(source, request):
        return pack_config(config_of(source), context)
    if isinstance(source, str | os.PathLike):
        name, files, notes = _files_at(Path(source), split)
    elif isinstance(source, list | tuple) and source and isinstance(source[0], File):
        name, files, notes = _uploaded(source, split)
    else:
        chosen_splits(["unnamed"], split)
        return joined(_IN_MEMORY, [_in_memory(_IN_MEMORY, source, request)])
    found = _read_files(name, files, request, context, progress)
    return _noted(found, notes) if isinstance(found, Table) else found


def _noted(table: Table, notes: Sequence[str]) -> Table:
    return replace(table, notes=(*notes, *table.notes))


def _in_memory(name: str, source: Any, request: Request) -> Table:
    with at(name):
        if hasattr(source, "with_format"):
            return read_hugging_face(name, source, request)
        if isinstance(source, Mapping) or hasattr(source, "columns") or hasattr(source, "column_names"):
            return read_columns(name, source, request)
        if hasattr(source, "detach"):  # a tensor, on any device
            source = source.detach().cpu().numpy()
        if isinstance(source, bytes) or not hasattr(source, "__len__") or getattr(source, "ndim", 1) != 1:
            raise SeqvizError(
                f"{shown(source)} cannot be planned. Give a path, a flat list of lengths, a table or a config."
            )
        if isinstance(source, Sequence) and source and isinstance(source[0], Mapping | list | tuple | np.ndarray):
            return read_records(name, source, request)
        return replace(read_columns(name, {"length": source}, request), headers=(), read={})


def _files_at(path: Path, split: str | None) -> tuple[str, list[File], list[str]]:
    if not os.path.isdir(path):
        return _uploaded([File.at_path(path)], split)
    names = names_in(path)
    for suffixes in _SHARD_SUFFIXES:
        if shards := [name for name in names if suffix_of(name) in suffixes]:
            with at(str(path)):
                shards, notes = in_split(shards, split, path)
            return path.resolve().name, [replace(File.at_path(path / name), name=name) for name in shards], notes
    raise SeqvizError(f"{path}: there is no Parquet, Arrow, JSONL or CSV file in this folder. Check the path.")


def _uploaded(files: Sequence[File], split: str | None) -> tuple[str, list[File], list[str]]:
    files = sorted([each for each in files if each.name not in BOOKKEEPING] or files, key=lambda f: natural(f.name))
    if len(files) == 1 and containers.is_workbook(files[0]):
        with at(files[0].name):
            return files[0].name, *containers.sheets_of(files[0], split)
    names, notes = in_split([file.name for file in files], split)
    files = [file for file in files if file.name in names]
    return files[0].name if len(files) == 1 else counted(len(files), "shard"), files, notes


def _read_files(
    name: str, files: Sequence[File], request: Request, context: PackContext, progress: Progress
) -> Table | Batch:
    shards, rows = [], 0
    for number, file in enumerate(files):
        progress(f"Reading {file.name}", number / len(files))
        with at(file.name):
            table = _table_in(containers.gunzipped(file), request, progress if len(files) == 1 else quiet)
            if table is None and len(files) > 1:
                raise SeqvizError("this is not a table of samples, so it cannot be a shard. Plan it by itself.")
        if table is None:
            return open_file(file, context)
        shards.append(table)
        require_few_enough(rows := rows + len(table))
    return joined(name, shards)


def _table_in(file: File, request: Request, progress: Progress) -> Table | None:
    """The format is told from the content. None for a file that may hold a batch."""
    if containers.is_columnar(file):
        return without_summaries(read_columnar(file, request, progress))
    if file.head.startswith(containers.NPY):
        return read_array(file)
    if containers.is_workbook(file):
        (sheet,), notes = containers.sheets_of(file, None)
        return (table := _table_in(sheet, request, progress)) and _noted(table, notes)
    if file.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) and not file.name.endswith((".pt", ".npz")):
        raise SeqvizError("this is an archive, or an old or damaged workbook. Save the table as CSV, xlsx or Parquet.")
    head = file.start()
    if (file.size and not head) or _CONFIG_KEY.search(head):
        return None
    if _STARTS_AS_JSON.match(head):
        return (table := read_json_table(file, request, progress)) and without_summaries(table)
    if header := find_header(head, request):
        return read_delimited(file, header, progress)
    if file.name.lower().endswith((".yaml", ".yml", ".toml")):
        return None
    if not request.columns and (header := guess_header(head)):
        return read_delimited(file, header, progress)
    return read_bare_list(file, request, progress)


def _passed_over(table: Table, chosen: bool) -> list[str]:
    """Columns that were not read, and could change the result."""
    notes = []
    shapes = [header for header in table.headers if column_name(header) in SHAPE_COLUMNS]
    if shapes and "length" in table.read and not chosen:
        notes.append(
            f"`{table.read['length']}` is taken for tokens of text, and the shapes are not read. To price those, "
            f"choose the columns {','.join(shapes)}."
        )
    if any(header.strip().lower() == "split" for header in table.headers):
        notes.append("The column `split` is not read, so the rows of all splits are planned together.")
    return notes


def _assumptions(table: Table) -> list[str]:
    if "length" in table.columns:
        empty = np.flatnonzero(table.columns["length"] == 0)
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
