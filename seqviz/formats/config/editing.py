"""Changing values in a config's text, in its own syntax and with its comments kept."""

import io
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import tomlkit
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from yaml import YAMLError as ParserError

from seqviz.core.config.source import ConfigSource
from seqviz.core.validation.paths import Path
from seqviz.formats.config.json_editing import REMOVE, with_value
from seqviz.formats.config.source import read_source
from seqviz.formats.config.yaml_reader import plain_scalar

# On longer text, the libraries that keep comments take many seconds.
_MOST_CHARACTERS = 500_000

Edits = Mapping[Path, Any]
"""New values by path. REMOVE deletes one, and an index one past a list's end appends."""


def edit_text(source: ConfigSource, edits: Edits) -> str:
    """Give a config's text with the edits made.

    Its comments and layout are kept if possible. If not, the text is written anew, since the values matter more.
    """
    edited_data = apply_edits(source.data, edits)
    if len(source.text) > _MOST_CHARACTERS:
        return as_yaml(edited_data)
    # Aliases, merge keys and null in TOML cannot be edited in place, so the result is read back to check it.
    with suppress(YAMLError, ParserError, LookupError, TypeError, ValueError):
        text = _edit_keeping_comments(source, edits)
        if read_source(source.name, text).data == edited_data:
            return text
    if source.syntax == "json":
        return json.dumps(edited_data, indent=2, ensure_ascii=False) + "\n"
    return as_yaml(edited_data)


def _edit_keeping_comments(source: ConfigSource, edits: Edits) -> str:
    if source.syntax == "json":
        text = source.text
        for path, value in edits.items():
            text = with_value(text, path, value)
        return text
    if source.syntax == "toml":
        return tomlkit.dumps(_edit_in_place(tomlkit.parse(source.text), edits))
    styled_edits = {path: _styled(value) for path, value in edits.items()}
    return _dump_yaml(_edit_in_place(_round_trip_yaml().load(source.text), styled_edits))


def apply_edits(data: Any, edits: Edits) -> Any:
    """Give an edited copy of the data. Values that YAML aliases share are copied apart, so an edit changes only one."""
    return _edit_in_place(_unshared_copy(data), edits)


def _unshared_copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _unshared_copy(item) for key, item in value.items()}
    return [_unshared_copy(item) for item in value] if isinstance(value, list | tuple) else value


def as_yaml(data: Any) -> str:
    """Write data as YAML. Very large data is written as JSON, which is valid YAML and far quicker to write."""
    compact = json.dumps(data, ensure_ascii=False, default=str)
    return f"{compact}\n" if len(compact) > _MOST_CHARACTERS else _dump_yaml(_styled(data))


def _edit_in_place(data: Any, edits: Edits) -> Any:
    """Make the edits in `data` itself, adding any maps that a path needs, and return it."""
    for path, value in edits.items():
        *parents, last = path
        node = data
        for part in parents:
            if isinstance(part, str) and not node.get(part):
                node[part] = {}
            node = node[part]
        if value is REMOVE:
            if isinstance(last, int) or last in node:
                del node[last]
        elif last == len(node):
            node.append(value)
        else:
            node[last] = value
    return data


def _styled(value: Any) -> Any:
    """Mark up a value for the YAML writer, so that lists of plain values go on one line, as people write them."""
    if isinstance(value, Mapping):
        return CommentedMap((key, _styled(item)) for key, item in value.items())
    # Quote a string that our reader would take for something else, such as "1_000" or "None", and one with
    # characters that only double quotes can escape.
    if isinstance(value, str) and not (isinstance(plain_scalar(value), str) and value.isprintable()):
        return DoubleQuotedScalarString(value)
    if not isinstance(value, list | tuple):
        return value
    sequence = CommentedSeq(map(_styled, value))
    if not any(isinstance(item, Mapping | list | tuple) for item in value):
        sequence.fa.set_flow_style()
    return sequence


def _round_trip_yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def _dump_yaml(data: Any) -> str:
    stream = io.StringIO()
    _round_trip_yaml().dump(data, stream)
    return stream.getvalue()
