"""A value of a generated config, with where it came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from seqviz.core.validation.paths import Path

ABSENT: Any = object()


class Provenance(StrEnum):
    EDIT = "your edit"
    ASSUMPTION = "assumption"
    FILE = "file"
    DEFAULT = "mode default"
    PRESET = "preset"


@dataclass(frozen=True)
class Value:
    path: Path  # in the config
    value: Any
    basis: Provenance
    detail: str  # the key that was read, or the reason
    source: str = ""  # the file or preset


def value_at(data: Any, path: Path) -> Any:
    for part in path:
        in_map = isinstance(data, Mapping) and part in data
        in_list = isinstance(data, list | tuple) and isinstance(part, int) and part < len(data)
        if not (in_map or in_list):
            return ABSENT
        data = data[part]
    return data


def nested(values: Iterable[Value]) -> dict[str, Any]:
    """The values as a config's data. A list's entries must come in order, and of two at one path the later wins."""
    data: dict[str, Any] = {}
    for each in values:
        node: Any = data
        for part, following in zip(each.path, (*each.path[1:], None), strict=True):
            child = plain(each.value) if following is None else [] if isinstance(following, int) else {}
            if isinstance(node, list) and part == len(node):
                node.append(child)
            elif following is None or value_at(node, (part,)) is ABSENT:
                node[part] = child
            node = node[part]
    return data


def plain(value: Any) -> Any:
    """As a file would hold it: 24 for 24.0, and lists for tuples."""
    if isinstance(value, tuple):
        return [plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def caption(text: str) -> Any:
    """Digits alone would be taken for a length."""
    return {"caption": text} if text.strip().isdecimal() else text
