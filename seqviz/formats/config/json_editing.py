"""Changing one value in JSON's text, so that its comments and its form stay."""

import json
from typing import Any

import yaml

from seqviz.core.validation.paths import Path
from seqviz.formats.config.json_reader import standard

REMOVE = object()


def with_value(text: str, path: Path, value: Any) -> str:
    """Standard JSON is also YAML, whose parser says where each value stands."""
    blanked = standard(text).replace("\t", " ")
    node: Any = yaml.compose(blanked, yaml.SafeLoader)
    for depth, part in enumerate(path):
        if isinstance(node, yaml.ScalarNode):
            return text if value is REMOVE else _spliced(text, node, _nested(path[depth:], value))
        is_map = isinstance(node, yaml.MappingNode)
        entries = node.value if is_map else [(each, each) for each in node.value]
        names = [key.value for key, _ in entries] if is_map else list(range(len(entries)))
        if part not in names:
            if value is REMOVE:
                return text
            entry = f"{_spelt(part)}: " * is_map + _spelt(_nested(path[depth + 1 :], value))
            at = entries[-1][1].end_mark.index if entries else node.start_mark.index + 1
            return text[:at] + ", " * bool(entries) + entry + text[at:]
        number = names.index(part)
        if value is REMOVE and depth == len(path) - 1:
            start, stop = entries[number][0].start_mark.index, entries[number][1].end_mark.index
            # The comma on one side goes with it. A trailing one that is left is accepted when read.
            comma = blanked.find(",", stop) if number + 1 < len(entries) else blanked.rfind(",", 0, start)
            if len(entries) > 1:
                text = f"{text[:comma]} {text[comma + 1 :]}"
            return text[:start] + text[stop:].removeprefix(",")
        node = entries[number][1]
    return _spliced(text, node, value)


def _nested(path: Path, value: Any) -> Any:
    for part in reversed(path):
        value = {part: value}
    return value


def _spelt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _spliced(text: str, node: yaml.Node, value: Any) -> str:
    return text[: node.start_mark.index] + _spelt(value) + text[node.end_mark.index :]
