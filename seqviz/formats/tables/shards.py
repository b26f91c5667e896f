"""A dataset's files: the shards of a folder, and its splits."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from seqviz.core.errors import SeqvizError
from seqviz.core.validation.fields import display_value

TABLE_SUFFIXES = (".parquet", ".pq", ".arrow", ".feather", ".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx", ".npy")
BOOKKEEPING = ("dataset_info.json", "dataset_dict.json", "state.json")  # of `save_to_disk`
_SPLIT = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(test)(?:ing)?|(validation|valid|val|dev|eval))(?![a-z])")


def suffix_of(name: str) -> str:
    """Give a name's suffix in lower case, looking past gzip: `a.CSV.gz` gives `.csv`."""
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def natural_sort_key(name: str) -> list[Any]:
    """Make a sort key that puts part-2 before part-10."""
    parts = re.split(r"(\d+)", name)  # text and digits in turn
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def in_split(names: Sequence[str], wanted: str | None, folder: Path | None = None) -> tuple[list[str], list[str]]:
    """The shards of the wanted split, and a note if there are others."""
    splits = splits_of(names, folder)
    chosen, notes = chosen_splits(splits, wanted)
    return [name for name, split in zip(names, splits, strict=True) if split in chosen], notes


def splits_of(names: Sequence[str], folder: Path | None = None) -> list[str]:
    """The split of each file in a folder, or "unnamed". A saved `DatasetDict` has a subfolder for each split."""
    if folder is not None and (folder / "dataset_dict.json").is_file():
        return [name.partition("/")[0] if "/" in name else "unnamed" for name in names]
    return [_split_of(name) for name in names]


def _split_of(name: str) -> str:
    match = _SPLIT.search(name.lower())
    return (match[1] or match[2] or match[3]) if match else "unnamed"


def chosen_splits(splits: Iterable[str], wanted: str | None) -> tuple[list[str], list[str]]:
    """Choose the splits to read, and give a note on any that are left out.

    The default is the only split, or else `train`. `wanted` may name several, as in `train+test`.
    """
    known = list(dict.fromkeys(splits))
    listing = ", ".join(known[:20])
    if not wanted and len(known) < 2:
        return known, []
    if not wanted and "train" not in known:
        raise SeqvizError(f"there are several splits: {listing}. Choose one with `--split`, or join them with `+`.")
    chosen = list(dict.fromkeys(name.strip() for name in (wanted or "train").split("+")))
    if missing := [name for name in chosen if name not in known]:
        remedy = "This dataset has none, so leave it out" if known == ["unnamed"] else f"Use one of {listing}"
        raise SeqvizError(f"there is no split {display_value(missing[0])}. {remedy}.")
    others = ", ".join(name for name in known[:20] if name not in chosen)
    if not others:
        return chosen, []
    return chosen, [f"The split {'+'.join(chosen)} was read, and not {others}. `--split` chooses."]


def is_dataset_dict(source: Any) -> bool:
    """Say whether it is a Hugging Face `DatasetDict`, without importing that library."""
    if not isinstance(source, dict) or not source:
        return False
    return all(hasattr(split, "with_format") for split in source.values())
