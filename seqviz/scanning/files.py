"""Choosing the files of a folder to scan. Each is read, or named; and if it could hold batches, the run cannot pass."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seqviz.core import limits
from seqviz.core.errors import SeqvizError, error_location
from seqviz.formats.files import File
from seqviz.formats.tables.folders import list_folder, may_hold_data, some_of
from seqviz.formats.tables.shards import TABLE_SUFFIXES, in_split, splits_of, suffix_of
from seqviz.scanning.rows import count_rows, holds_rows, rows_of_file, tensors_of

_TENSOR_SUFFIXES = (".pt", ".pth", ".safetensors", ".npz")
_TEXT_DUMP_SUFFIXES = (".json", ".yaml", ".yml", ".toml")
_DUMP_SUFFIXES = (*_TENSOR_SUFFIXES, ".bin", ".pkl", *_TEXT_DUMP_SUFFIXES)
_LOG_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx")
# A batch in text has a list under one of its usual keys, a config's samples, or a long list of numbers under any key.
_BATCH_IN_TEXT = re.compile(
    r"""(input_ids|tokens|labels|position_ids|cu_seq\w*|_lens|samples)["']?\s*[:=]\s*(\[\s*[-\d\[{]|-)"""
    r"|\[\[samples\]\]|(\b\d+\s*[,-]\s*){8}"
)


@dataclass(frozen=True)
class ChosenFiles:
    names: list[str]  # to scan, in order
    notes: list[str]  # sentences on what was left out and hides no fault
    skipped: list[str]  # sentences on what was left out and could hold batches


def choose_files(folder: Path, split: str | None, own_files: Collection[Path]) -> ChosenFiles:
    """Every dump under a folder, and every shard of one split.

    Args:
        folder: What is scanned.
        split: The split that the user chose. Without one, `train` is read if there are several.
        own_files: The scan's context and tokenizer, which may lie in the folder.
    """
    listing = list_folder(folder)
    own = {file.resolve() for file in own_files}
    names, set_aside = (
        [name for name in group if not own or (folder / name).resolve() not in own]
        for group in (listing.names, listing.set_aside)
    )
    tables = {name for name in names if suffix_of(name) in TABLE_SUFFIXES}
    dumps = {name for name in names if suffix_of(name) in _DUMP_SUFFIXES}
    unknown = [name for name in names if name not in tables and name not in dumps]

    # A table beside dumps may be a log, and a text file beside shards may describe them. Their content tells.
    without_batches = set()
    if any(suffix_of(name) in _TENSOR_SUFFIXES for name in dumps):
        without_batches |= {name for name in tables if _is_log(folder / name)}
    if tables - without_batches:
        without_batches |= {name for name in dumps if _is_description(folder / name)}
    tables, dumps = tables - without_batches, dumps - without_batches
    without_batches |= {name for name in (*unknown, *set_aside) if not may_hold_data(folder / name)}

    skipped = [
        f"{name} cannot be read ({cause}). Repair it, or move it out of the folder."
        for name, cause in listing.unreadable.items()
    ]
    if left_out := set(unknown) - without_batches:
        skipped.append(
            f"These files are in no format that a scan reads, and could hold batches: {some_of(left_out)}. "
            "Convert them, or move them out of the folder."
        )
    if left_out := set(set_aside) - without_batches:
        skipped.append(
            f"These files are hidden, or no shard of their saved dataset, and could hold batches: {some_of(left_out)}. "
            "Scan them by their own paths, or move them out of the folder."
        )
    if not tables and not dumps:
        raise SeqvizError([f"{folder}: there is no dump and no dataset in this folder. Check the path.", *skipped[:5]])

    # A dump's name, such as `eval-step-3.pt`, tells no split unless the user asks for one.
    divided = [name for name in names if name in tables or (split and name in dumps)]
    with error_location(str(folder)):
        chosen, notes = in_split(divided, split, folder)
    if not split:
        splits = dict(zip(divided, splits_of(divided, folder), strict=True))
        if left_out := {name for name in set(divided) - set(chosen) if splits[name] == "unnamed"}:
            skipped.append(
                f"These files belong to no split, and could hold batches: {some_of(left_out)}. "
                "Choose `--split train+unnamed` to scan them, or `--split train` to leave them out."
            )
    scanned = set(chosen) if split else {*chosen, *dumps}
    if without_batches:
        notes.append(f"Files that hold no batches were not scanned: {some_of(without_batches)}.")
    return ChosenFiles([name for name in names if name in scanned], [*notes, *listing.notes], skipped)


def _is_log(path: Path) -> bool:
    """Whether it is a text table or a workbook that reads to its end without a list of numbers in any row."""
    if suffix_of(path.name) not in _LOG_SUFFIXES:
        return False
    file = File(path.name, path=path)
    try:
        for row in rows_of_file(file, 0, count_rows(file, None)):
            if isinstance(row, SeqvizError) or "input_ids" in row:
                return False
            with suppress(SeqvizError):  # which says that the row has no list
                tensors_of(row)
                return False
    except (ValueError, OSError):
        return False
    return True


def _is_description(path: Path) -> bool:
    """Whether it is JSON, YAML or TOML with no sign of a batch, such as a model's config."""
    if suffix_of(path.name) not in _TEXT_DUMP_SUFFIXES:
        return False
    file = File(path.name, path=path)
    try:
        return not holds_rows(file) and not _BATCH_IN_TEXT.search(file.text(limits.FILE_BYTES))
    except (SeqvizError, OSError):
        return False
