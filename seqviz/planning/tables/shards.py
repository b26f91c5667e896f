"""A dataset's files: the shards of a folder, and its splits."""

import json
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from seqviz.config.fields import shown
from seqviz.errors import SeqvizError

TABLE_SUFFIXES = (".parquet", ".pq", ".arrow", ".feather", ".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx", ".npy")
BOOKKEEPING = ("dataset_info.json", "dataset_dict.json", "state.json")  # of `save_to_disk`
_SPLIT = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(test)(?:ing)?|(validation|valid|val|dev|eval))(?![a-z])")


def suffix_of(name: str) -> str:
    """That of the content, for a gzipped file."""
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def natural(name: str) -> list[Any]:
    """Puts part-2 before part-10."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", name))]


def names_in(folder: Path) -> list[str]:
    """In subfolders too, as partitioned datasets have them. Names that start with `.` or `_` are bookkeeping."""
    names = []
    for place, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        inner = Path(place).relative_to(folder)
        if {"state.json", "dataset_info.json"} <= set(files):
            files = _saved_shards(Path(place), files)
        names += [(inner / name).as_posix() for name in files if not name.startswith((".", "_", "~$"))]
    return sorted((name for name in names if name.rpartition("/")[2] not in BOOKKEEPING), key=natural)


def _saved_shards(folder: Path, files: Collection[str]) -> list[str]:
    """`map` leaves its caches beside the shards, so only the folder's own list tells them apart."""
    try:
        listed = [str(each["filename"]) for each in json.loads((folder / "state.json").read_bytes())["_data_files"]]
    except (OSError, ValueError, KeyError, TypeError):
        raise SeqvizError(f"{folder / 'state.json'}: this is damaged. Save the dataset again.") from None
    if missing := [name for name in listed if name not in files]:
        raise SeqvizError(f"{folder}: the shard {shown(missing[0])} is missing. Save the dataset again.")
    return listed


def in_split(names: Sequence[str], wanted: str | None, folder: Path | None = None) -> tuple[list[str], list[str]]:
    """The shards of the wanted split, and a note if there are others."""
    by_folder = folder is not None and (folder / "dataset_dict.json").is_file()
    splits = [name.partition("/")[0] if by_folder else _split_of(name) for name in names]
    chosen, notes = chosen_splits(splits, wanted)
    return [name for name, split in zip(names, splits, strict=True) if split in chosen], notes


def _split_of(name: str) -> str:
    found = _SPLIT.search(name.lower())
    return (found[1] or found[2] or found[3]) if found else "unnamed"


def chosen_splits(splits: Iterable[str], wanted: str | None) -> tuple[list[str], list[str]]:
    """`train` unless the user names others, as in `train+test`; and a note on what was left out."""
    known = list(dict.fromkeys(splits))
    listing = ", ".join(known[:20])
    if not wanted and len(known) < 2:
        return known, []
    if not wanted and "train" not in known:
        raise SeqvizError(f"there are several splits: {listing}. Choose one with `--split`, or join them with `+`.")
    chosen = list(dict.fromkeys(name.strip() for name in (wanted or "train").split("+")))
    if missing := [name for name in chosen if name not in known]:
        remedy = "This dataset has none, so leave it out" if known == ["unnamed"] else f"Use one of {listing}"
        raise SeqvizError(f"there is no split {shown(missing[0])}. {remedy}.")
    others = ", ".join(name for name in known[:20] if name not in chosen)
    return chosen, [f"The split {'+'.join(chosen)} was read, and not {others}. `--split` chooses."] * bool(others)


def is_dataset_dict(source: Any) -> bool:
    return isinstance(source, dict) and bool(source) and all(hasattr(each, "with_format") for each in source.values())
