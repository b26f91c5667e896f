"""From whatever the user has to a dataset: files, a folder of shards, values in memory, or a batch."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from seqviz.analysis.planning.dataset import Dataset, of_batch, of_lengths, of_lengths_and_loss
from seqviz.analysis.planning.settings import default_model_name, preset_dimensions
from seqviz.analysis.planning.tables.columns import Columns, ReadOptions, column_name, headers_by_role, needed_columns
from seqviz.analysis.planning.tables.gathering import gather
from seqviz.analysis.planning.tables.summaries import SummaryRows
from seqviz.analysis.planning.tables.table import (
    BLANK,
    LOSS_COLUMNS,
    SHAPE_COLUMNS,
    WINDOWS,
    Table,
    joined,
    require_few_enough,
)
from seqviz.core.batch import Batch, PackContext
from seqviz.core.config.config import Config
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout.naming import pluralize
from seqviz.core.progress import Progress, no_progress
from seqviz.core.registry import ExtensionPoint
from seqviz.core.validation.fields import display_value
from seqviz.formats.configs import config_of, pack_config
from seqviz.formats.files import File
from seqviz.formats.opening import open_file
from seqviz.formats.tables import open_table, table_in_memory
from seqviz.formats.tables.cells import holds_lists
from seqviz.formats.tables.folders import list_folder, may_hold_data, some_of
from seqviz.formats.tables.shards import (
    BOOKKEEPING,
    TABLE_SUFFIXES,
    chosen_splits,
    in_split,
    is_dataset_dict,
    natural_sort_key,
    suffix_of,
)
from seqviz.formats.tables.streams import GZIP, read_bytes
from seqviz.formats.tables.workbooks import default_sheet, is_workbook, sheets_of

# A folder's shards are its files of the first of these groups that it has any of.
_SHARD_SUFFIXES = (TABLE_SUFFIXES, (".json",), (".txt",))
# A JSON object with one of _BATCH_KEYS is a config, an inference request or a dump, and not a table of columns.
# _NO_ROW_KEYS are those among them that a table's row never has either.
_NO_ROW_KEYS = frozenset(("samples", "model_mode", "sample_lens"))
_BATCH_KEYS = _NO_ROW_KEYS | {"layout", "model", "position_ids"}
_IN_MEMORY = "the table"
_DEFAULT_MODEL_NOTE = (
    "This batch states no model, so FLOPs and memory are those of {model}. Pick a preset, or state one."
)

SHAPE_PRICERS = ExtensionPoint[Callable[[Table, str | None, Progress], Dataset]]("plan.shape_pricers")
"""Each counts the tokens of a table of clips' shapes, for a preset or for its default one. The first is used."""


def read_dataset(
    source: Any,
    preset: str | None,
    context: PackContext,
    progress: Progress = no_progress,
    *,
    columns: Columns = None,
    split: str | None = None,
    summary_rows: SummaryRows = "auto",
) -> Dataset:
    """Read any source that `seqviz.plan` takes. A batch is priced with its own model, unless `preset` names one."""
    model = preset_dimensions(preset)
    if summary_rows not in get_args(SummaryRows):
        raise SeqvizError(f"summary_rows: there is no choice {display_value(summary_rows)}. Use auto, keep or drop.")
    request = ReadOptions(context.tokenizer, headers_by_role(columns), summary_rows)
    content = _read(source, request, split, context, progress)
    if isinstance(content, Batch):
        if preset:
            return of_batch(content, model)
        if content.model_config.dimensions:
            return of_batch(content, content.model_config.dimensions)
        dataset = of_batch(content, model)
        return replace(dataset, notes=(*dataset.notes, _DEFAULT_MODEL_NOTE.format(model=default_model_name())))

    table = content
    if "loss" in table.columns:
        dataset = of_lengths_and_loss(table.name, *map(table.column, ("length", *LOSS_COLUMNS)), model=model)
    elif "length" in table.columns:
        dataset = of_lengths(table.name, table.columns["length"], model)
    else:
        dataset = _of_shapes(table, preset, progress)
    notes = (*table.notes, *_assumptions(table), *_unread_column_notes(table, bool(columns)))
    return replace(dataset, notes=notes, headers=table.headers, columns=table.read)


def table_headers(files: Sequence[File], split: str | None) -> tuple[str, ...]:
    """List the columns of an uploaded table, also of one whose samples cannot be read."""
    try:
        first_shard = _uploaded(files, split)[1][0]
        reader = open_table(first_shard, lambda _: (), lambda data: _rows_in_object(data, ReadOptions(None)))
    except SeqvizError:
        return ()
    return tuple(reader.headers) if reader else ()


def _of_shapes(table: Table, preset: str | None, progress: Progress) -> Dataset:
    """Price a table of clips' shapes with the first system that offers to."""
    for price in SHAPE_PRICERS.contributions():
        return price(table, preset, progress)
    raise SeqvizError(f"{table.name}: no system here packs clips by their shapes. Give a `length` column.")


def _read(
    source: Any, request: ReadOptions, split: str | None, context: PackContext, progress: Progress
) -> Table | Batch:
    if isinstance(source, Batch):
        return source
    if isinstance(source, Config):
        return pack_config(source, context)
    if is_dataset_dict(source):
        names, notes = chosen_splits(map(str, source), split)
        tables = [_in_memory(name, source[name], request) for name in names]
        return _with_notes(joined("+".join(names), tables), notes)
    if isinstance(source, Mapping) and not _has_columns(source, request):
        return pack_config(config_of(source), context)
    if isinstance(source, str | os.PathLike):
        name, files, notes = _files_at(Path(source), split)
    elif isinstance(source, list | tuple) and source and isinstance(source[0], File):
        name, files, notes = _uploaded(source, split)
    else:
        chosen_splits(["unnamed"], split)  # refuses a `split`, since a bare table has none
        return joined(_IN_MEMORY, [_in_memory(_IN_MEMORY, source, request)])
    content = _read_files(name, files, request, context, progress)
    return _with_notes(content, notes) if isinstance(content, Table) else content


def _with_notes(table: Table, notes: Sequence[str]) -> Table:
    return replace(table, notes=(*notes, *table.notes))


def _in_memory(name: str, source: Any, request: ReadOptions) -> Table:
    """Read a table in memory. A program adds no row of totals, so every row is a sample."""
    with error_location(name):
        return gather(name, table_in_memory(source), replace(request, summary_rows="keep"), no_progress)


def _files_at(path: Path, split: str | None) -> tuple[str, list[File], list[str]]:
    """Find the files to read at a path. Returns the dataset's name, its files, and notes on what was left out."""
    if not os.path.isdir(path):
        return _uploaded([File.at_path(path)], split)
    listing = list_folder(path)
    if listing.unreadable:
        raise SeqvizError(
            f"{path / name}: this cannot be read ({cause}). Repair it, or move it out of the folder."
            for name, cause in list(listing.unreadable.items())[:20]
        )
    for suffixes in _SHARD_SUFFIXES:
        if shards := [name for name in listing.names if suffix_of(name) in suffixes]:
            others = {*listing.names, *listing.set_aside} - set(shards)
            with error_location(str(path)):
                shards, notes = in_split(shards, split, path)
            if left_out := [name for name in others if may_hold_data(path / name)]:
                notes.append(f"These files were not read, so any samples in them are left out: {some_of(left_out)}.")
            notes += listing.notes
            return path.resolve().name, [replace(File.at_path(path / name), name=name) for name in shards], notes
    raise SeqvizError(f"{path}: there is no Parquet, Arrow, JSONL or CSV file in this folder. Check the path.")


def _uploaded(files: Sequence[File], split: str | None) -> tuple[str, list[File], list[str]]:
    """Choose the files, or the sheets of a workbook, that belong to the split. Returns what `_files_at` does."""
    data_files = [file for file in files if file.name not in BOOKKEEPING]
    files = sorted(data_files or files, key=lambda file: natural_sort_key(file.name))
    if len(files) == 1 and is_workbook(files[0]):
        with error_location(files[0].name):
            sheets = sheets_of(files[0])
            titles, notes = chosen_splits(sheets, split or default_sheet(sheets))
        notes = [note.replace("The split", "The sheet", 1) for note in notes]
        return files[0].name, [sheets[title] for title in titles], notes
    names, notes = in_split([file.name for file in files], split)
    files = [file for file in files if file.name in names]
    return files[0].name if len(files) == 1 else pluralize(len(files), "shard"), files, notes


def _read_files(
    name: str, files: Sequence[File], request: ReadOptions, context: PackContext, progress: Progress
) -> Table | Batch:
    """Read the files as the shards of one table. A single file that is not a table is opened as a batch."""
    shards, rows = [], 0
    for number, file in enumerate(files):
        progress(number / len(files), f"Reading {file.name}")
        with error_location(file.name):
            table = _table_in(file, request, progress if len(files) == 1 else no_progress)
            if table is None and len(files) > 1:
                raise SeqvizError("this is not a table of samples, so it cannot be a shard. Plan it by itself.")
        if table is None:
            is_zipped = file.head.startswith(GZIP)
            return open_file(File(file.name, read_bytes(file)) if is_zipped else file, context)
        shards.append(table)
        rows += len(table)
        require_few_enough(rows)
    return joined(name, shards)


def _table_in(file: File, request: ReadOptions, progress: Progress) -> Table | None:
    """Read one file as a table, or return None if it is not one and so may hold a batch."""
    reader = open_table(
        file,
        lambda headers: needed_columns(headers, request.columns).values(),
        lambda data: _rows_in_object(data, request),
    )
    if reader is None or (reader.is_json_lines and _NO_ROW_KEYS & set(reader.headers)):
        return None
    if reader.types and not reader.headers:  # nobody adds a total to an array
        request = replace(request, summary_rows="keep")
    return gather(file.name, reader, request, progress)


def _rows_in_object(data: Mapping[str, Any], request: ReadOptions) -> Any:
    """Interpret a JSON object as a table, or return None if it is not one.

    `{"length": 5}` is a single row, and `{"length": [5, 7]}` is a table of columns.
    """
    values = list(data.values())
    needed = {role: values[place] for role, place in needed_columns(data, request.columns).items() if role != WINDOWS}
    if ids := needed.get("input_ids"):
        is_row = not isinstance(ids, Mapping) and not (isinstance(ids, list) and isinstance(ids[0], list))
    else:
        is_row = bool(needed) and not any(isinstance(value, list | Mapping) for value in needed.values())
    if is_row and _NO_ROW_KEYS.isdisjoint(data):
        return [data]
    if not _has_columns(data, request):
        return None
    # Keys of another size describe the table, such as its name, and are no columns.
    size = next((len(value) for value in needed.values() if isinstance(value, list)), None)
    return {
        key: value
        for key, value in data.items()
        if size is None
        or any(value is column for column in needed.values())
        or (isinstance(value, list) and len(value) == size)
    }


def _has_columns(data: Mapping[str, Any], request: ReadOptions) -> bool:
    """Whether a mapping is a table of columns, and not a config or a dump."""
    if not _BATCH_KEYS.isdisjoint(data):
        return False
    if needed := needed_columns(data, request.columns):
        return "input_ids" not in needed or "context" not in data
    return bool(data) and all(isinstance(column, list) and not holds_lists(column) for column in data.values())


def _unread_column_notes(table: Table, user_chose_columns: bool) -> list[str]:
    """Point out columns that were not read, and that could change the result."""
    notes = []
    shapes = [header for header in table.headers if column_name(header) in SHAPE_COLUMNS]
    if shapes and "length" in table.read and not user_chose_columns:
        notes.append(
            f"`{table.read['length']}` is taken for tokens of text, and the shapes are not read. To price those, "
            f"choose the columns {','.join(shapes)}."
        )
    if any(header.strip().lower() == "split" for header in table.headers):
        notes.append("The column `split` is not read, so the rows of all splits are planned together.")
    return notes


def _assumptions(table: Table) -> list[str]:
    """Say how empty samples and blank cells were treated."""
    if "length" in table.columns:
        empty = np.flatnonzero(table.columns["length"] == 0)
        if not len(empty):
            return []
        return [f"Samples of length 0 are dropped: {len(empty):,}, the first being sample {empty[0]:,}."]
    guesses = {
        "a size but no `frames`, and count as images": (table.column("frames") == BLANK) & (table.column("height") > 0),
        "no `text_length`, so their captions count as empty": table.column("text_length") == BLANK,
    }
    return [
        f"{rows.sum():,} of the rows have {guess}. The first is {table.place(int(rows.argmax()))}."
        for guess, rows in guesses.items()
        if rows.any()
    ]
