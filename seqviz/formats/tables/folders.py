"""Listing a folder so that no file in it goes unmentioned: each is given, or named with the reason why not."""

import heapq
import json
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch, translate
from pathlib import Path, PurePosixPath

from seqviz.core.errors import SeqvizError
from seqviz.core.validation.fields import display_value
from seqviz.formats.tables.shards import BOOKKEEPING, natural_sort_key, suffix_of

# What tools keep beside the data. Where these hold any samples, they are copies.
_TOOL_FILES = (
    *(".git", ".gitattributes", ".gitignore", ".gitkeep", ".ipynb_checkpoints", "__pycache__"),
    *(".DS_Store", "__MACOSX", "._*", "~$*", "Thumbs.db", "desktop.ini"),
    *("_SUCCESS", "_metadata", "_common_metadata", "_delta_log", "_committed_*", "_started_*"),
    *("*.crc", "*.lock", "*.metadata", "CACHEDIR.TAG", "dataset_info.json", "dataset_dict.json"),
)
_TOOL_FILE = re.compile("|".join(map(translate, _TOOL_FILES)))
_NO_DATA_SUFFIXES = (
    *(".md", ".rst", ".pdf", ".html", ".log", ".out", ".err", ".py", ".ipynb", ".sh", ".jinja", ".md5", ".sha256"),
    *(".png", ".jpg", ".jpeg", ".gif", ".svg"),
)
_NO_DATA_NAMES = re.compile(r"readme|licen[cs]e|notice|makefile|events\.out\.tfevents\..*", re.IGNORECASE)
_MOST_NAMED = 5


@dataclass
class Listing:
    """The files under a folder, by their paths relative to it."""

    names: list[str] = field(default_factory=list)
    """The files to choose from, with part-2 before part-10."""
    set_aside: list[str] = field(default_factory=list)
    """Files with hidden names, as in `_temporary/`, and those that a `save_to_disk` folder does not list."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """What could not be looked into, such as a broken link, with the cause."""
    repeated: list[str] = field(default_factory=list)
    """Links to a folder that is listed under another name, or that holds the link."""

    @property
    def notes(self) -> list[str]:
        if not self.repeated:
            return []
        return [f"Links that loop, or lead to a folder that is listed, were not followed: {some_of(self.repeated)}."]


def list_folder(root: Path) -> Listing:
    """Every file under `root`, through subfolders and symbolic links. A folder is listed once, so a loop ends.

    Raises:
        SeqvizError: A `save_to_disk` folder is damaged.
    """
    listing = Listing()
    # A link to a folder above the root is a loop too, and would bring in the root's neighbours.
    visited = set(root.resolve().parents)
    waiting = [(False, 0, PurePosixPath())]
    while waiting:
        # A folder with several names is listed under one that is not hidden, and that has the fewest links:
        # `latest -> step-10` as `step-10`, and `train -> .store` as `train`.
        is_hidden, links, folder = heapq.heappop(waiting)
        if (target := (root / folder).resolve()) in visited:
            listing.repeated.append(str(folder))
            continue
        visited.add(target)
        subfolders, files = _entries(root, folder, listing.unreadable)
        for name in subfolders:
            is_link = (root / folder / name).is_symlink()
            heapq.heappush(waiting, (is_hidden or _is_hidden(name), links + is_link, folder / name))
        _add_files(listing, root, folder, files)
    listing.names.sort(key=natural_sort_key)
    return listing


def _entries(root: Path, folder: PurePosixPath, unreadable: dict[str, str]) -> tuple[list[str], list[str]]:
    """The names of a folder's subfolders and of its files. Anything else is added to `unreadable`."""
    subfolders, files = [], []
    try:
        entries = list(os.scandir(root / folder))
    except OSError as error:
        unreadable[str(folder)] = error.strerror or str(error)
        entries = []
    for entry in entries:
        try:
            entry.stat()  # fails for a link that leads nowhere
        except OSError as error:
            cause = "it is a broken link" if entry.is_symlink() else error.strerror or str(error)
        else:
            cause = "" if entry.is_dir() or entry.is_file() else "it is a pipe, a socket or a device"
        if not cause and entry.is_file():
            files.append(entry.name)
        elif _TOOL_FILE.match(entry.name):
            continue
        elif cause:
            unreadable[str(folder / entry.name)] = cause
        else:
            subfolders.append(entry.name)
    return subfolders, files


def _add_files(listing: Listing, root: Path, folder: PurePosixPath, files: Sequence[str]) -> None:
    is_hidden = any(map(_is_hidden, folder.parts))
    shards = None
    if {"state.json", "dataset_info.json"} <= set(files):
        shards = set() if is_hidden else _saved_shards(root / folder, set(files))
    for name in files:
        if _TOOL_FILE.match(name):
            continue
        if shards is not None and name not in shards:
            # `map` leaves its caches beside the shards.
            if name not in BOOKKEEPING and not fnmatch(name, "cache-*.arrow"):
                listing.set_aside.append(str(folder / name))
        elif is_hidden or _is_hidden(name):
            listing.set_aside.append(str(folder / name))
        else:
            listing.names.append(str(folder / name))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def _saved_shards(folder: Path, files: Collection[str]) -> set[str]:
    """The shards that a `save_to_disk` folder lists as its own."""
    try:
        listed = [str(shard["filename"]) for shard in json.loads((folder / "state.json").read_bytes())["_data_files"]]
    except (OSError, ValueError, KeyError, TypeError):
        raise SeqvizError(f"{folder / 'state.json'}: this is damaged. Save the dataset again.") from None
    if missing := [name for name in listed if name not in files]:
        raise SeqvizError(f"{folder}: the shard {display_value(missing[0])} is missing. Save the dataset again.")
    return set(listed)


def may_hold_data(path: Path) -> bool:
    """False only for a file that is plainly something else: empty, or a document, a script, a log or a picture."""
    if suffix_of(path.name) in _NO_DATA_SUFFIXES or _NO_DATA_NAMES.fullmatch(path.name):
        return False
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError:
        return True
    if path.suffix.lower() == ".txt":
        # Lengths or ids stand alone on a line, or in a row. UTF-16 has a zero byte in each digit.
        return bool(re.search(rb"^\W*\d+\W*$|(\b\d+[ ,;\t]+){3}\d", head.replace(b"\0", b""), re.MULTILINE))
    return bool(head)


def some_of(names: Collection[str]) -> str:
    """The first few names, for a message: "a, b, c, d, e and 7 more"."""
    named = ", ".join(sorted(names, key=natural_sort_key)[:_MOST_NAMED])
    return named if len(names) <= _MOST_NAMED else f"{named} and {len(names) - _MOST_NAMED:,} more"
