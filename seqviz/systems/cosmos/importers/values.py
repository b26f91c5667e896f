"""A value of a generated config, with where it came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from seqviz.core.validation.paths import Path

ABSENT: Any = object()  # marks a missing key, since None is a value that a file can hold


class Provenance(StrEnum):
    """Where a value came from. The members are in the order in which they are shown, least certain first."""

    EDIT = "your edit"
    ASSUMPTION = "assumption"
    FILE = "file"
    DEFAULT = "mode default"
    PRESET = "preset"


@dataclass(frozen=True)
class Value:
    """One value of a generated config, and its source."""

    path: Path  # its place in the config, such as ("samples", 0, "vision", "fps")
    value: Any
    provenance: Provenance
    detail: str  # the key that was read, or the reason
    source: str = ""  # the name of the file or preset


def value_at(data: Any, path: Path) -> Any:
    """Look up a path in nested mappings and lists. Return `ABSENT` if nothing is there."""
    for part in path:
        in_map = isinstance(data, Mapping) and part in data
        in_list = isinstance(data, list | tuple) and isinstance(part, int) and part < len(data)
        if not (in_map or in_list):
            return ABSENT
        data = data[part]
    return data


def nest_values(values: Iterable[Value]) -> dict[str, Any]:
    """Build a config's data from values: 24 at the path `("a", 0, "b")` gives `{"a": [{"b": 24}]}`.

    The entries of a list must come in order. If two values have the same path, the later one wins.
    """
    data: dict[str, Any] = {}
    for value in values:
        node: Any = data
        for key, next_key in zip(value.path, (*value.path[1:], None), strict=True):
            is_leaf = next_key is None
            container: Any = [] if isinstance(next_key, int) else {}
            child = plain(value.value) if is_leaf else container
            if isinstance(node, list) and key == len(node):
                node.append(child)
            elif is_leaf or value_at(node, (key,)) is ABSENT:
                node[key] = child
            node = node[key]
    return data


def plain(value: Any) -> Any:
    """Convert a value to the form that a file would hold: 24 for 24.0, and lists for tuples."""
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def caption(text: str) -> Any:
    """Write a caption as a config's `text`. A string of digits is wrapped, or it would be read as a token count."""
    return {"caption": text} if text.strip().isdecimal() else text
