"""Changing values in a config's text, in its own syntax and with its comments kept."""

import io
import json
from collections.abc import Mapping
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

# The libraries that keep comments take many seconds over more.
_MOST_CHARACTERS = 500_000

Edits = Mapping[Path, Any]
"""New values by path. REMOVE deletes one, and an index one past a list's end appends."""


def edit_text(source: ConfigSource, edits: Edits) -> str:
    wanted = apply_edits(source.data, edits)
    if len(source.text) > _MOST_CHARACTERS:
        return as_yaml(wanted)
    try:
        if source.syntax == "json":
            text = source.text
            for path, value in edits.items():
                text = with_value(text, path, value)
        elif source.syntax == "toml":
            text = tomlkit.dumps(_applied(tomlkit.parse(source.text), edits))
        else:
            text = _dump(_applied(_yaml().load(source.text), {path: _styled(new) for path, new in edits.items()}))
        if read_source(source.name, text).data == wanted:
            return text
    # Aliases, merge keys and null in TOML cannot be edited in place. The values matter more than the form.
    except (YAMLError, ParserError, LookupError, TypeError, ValueError):
        pass
    return json.dumps(wanted, indent=2, ensure_ascii=False) + "\n" if source.syntax == "json" else as_yaml(wanted)


def apply_edits(data: Any, edits: Edits) -> Any:
    """A copy with the edits made. Values that YAML aliases share are parted, so that an edit changes only one."""
    return _applied(_copied(data), edits)


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(each) for key, each in value.items()}
    return [_copied(each) for each in value] if isinstance(value, list | tuple) else value


def as_yaml(data: Any) -> str:
    """Data too large to be read by eye is written in YAML's JSON form, which is far quicker."""
    compact = json.dumps(data, ensure_ascii=False, default=str)
    return f"{compact}\n" if len(compact) > _MOST_CHARACTERS else _dump(_styled(data))


def _applied(data: Any, edits: Edits) -> Any:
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
    """Lists of plain values go on one line, as people write them."""
    if isinstance(value, Mapping):
        return CommentedMap((key, _styled(each)) for key, each in value.items())
    # The writer knows neither our words for numbers nor, without double quotes, how to keep rare line breaks.
    if isinstance(value, str) and not (isinstance(plain_scalar(value), str) and value.isprintable()):
        return DoubleQuotedScalarString(value)
    if not isinstance(value, list | tuple):
        return value
    sequence = CommentedSeq(map(_styled, value))
    if not any(isinstance(each, Mapping | list | tuple) for each in value):
        sequence.fa.set_flow_style()
    return sequence


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def _dump(data: Any) -> str:
    stream = io.StringIO()
    _yaml().dump(data, stream)
    return stream.getvalue()
