"""Changing one value in JSON's text, so that its comments and its form stay."""

import json
from typing import Any

import yaml

from seqviz.core.validation.paths import Path
from seqviz.formats.config.json_reader import as_standard_json

REMOVE = object()
"""As the new value of a path, this deletes it."""

_Entry = tuple[yaml.Node, yaml.Node]
"""A key and its value. An item of a list stands for both."""


def with_value(text: str, path: Path, value: Any) -> str:
    """Set, add or remove the value at `path`, and leave the rest of the text as it is."""
    # Standard JSON is also YAML, whose parser tells where each value starts and ends.
    standard_text = as_standard_json(text).replace("\t", " ")
    node: Any = yaml.compose(standard_text, yaml.SafeLoader)
    for depth, name in enumerate(path):
        if isinstance(node, yaml.ScalarNode):  # the path goes on below a plain value, such as null
            return text if value is REMOVE else _replace(text, node, _nested(path[depth:], value))
        if isinstance(node, yaml.MappingNode):
            entries = node.value
            names = [key.value for key, _ in entries]
        else:
            entries = [(item, item) for item in node.value]
            names = list(range(len(entries)))

        if name not in names:
            return text if value is REMOVE else _append(text, node, entries, name, _nested(path[depth + 1 :], value))
        number = names.index(name)
        if value is REMOVE and depth == len(path) - 1:
            return _remove(text, standard_text, entries, number)
        node = entries[number][1]
    return _replace(text, node, value)


def _replace(text: str, node: yaml.Node, value: Any) -> str:
    return text[: node.start_mark.index] + _as_json(value) + text[node.end_mark.index :]


def _append(text: str, parent: yaml.Node, entries: list[_Entry], name: str | int, value: Any) -> str:
    """Add an entry at the end of a map or a list."""
    addition = _as_json(value)
    if isinstance(parent, yaml.MappingNode):
        addition = f"{_as_json(name)}: {addition}"
    if entries:
        position, addition = entries[-1][1].end_mark.index, f", {addition}"
    else:
        position = parent.start_mark.index + 1  # just inside the opening bracket
    return text[:position] + addition + text[position:]


def _remove(text: str, standard_text: str, entries: list[_Entry], number: int) -> str:
    """Delete an entry, with the comma that separates it from a neighbour."""
    key, value = entries[number]
    start, stop = key.start_mark.index, value.end_mark.index
    if len(entries) > 1:
        # The standard text has no comments, whose commas would mislead. A space keeps `start` and `stop` valid.
        is_last = number == len(entries) - 1
        comma = standard_text.rfind(",", 0, start) if is_last else standard_text.find(",", stop)
        text = f"{text[:comma]} {text[comma + 1 :]}"
    return text[:start] + text[stop:].removeprefix(",")


def _nested(path: Path, value: Any) -> Any:
    """Wrap a value in maps: `("a", "b")` and 1 give `{"a": {"b": 1}}`."""
    for name in reversed(path):
        value = {name: value}
    return value


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
