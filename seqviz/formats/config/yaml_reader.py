"""YAML as plain data, built from parser events so that tags never run and limits hold while reading.

Scalars follow YAML 1.2: `1e4` is a number, while `no`, `16:9` and dates stay text.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.validation.paths import Path

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_INTEGER = re.compile(r"[-+]?\d{1,100}(_\d{3}){0,30}", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+(_\d{3})*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS_OF_NUMBERS = {".inf": float("inf"), "-.inf": float("-inf"), ".nan": float("nan")}
_NO_KEY = object()
# A copy of a long caption costs as much to pack as many values do.
_CHARACTERS_PER_VALUE = 16


@dataclass
class _Open:
    """A list or map that is still being read."""

    value: Any
    anchor: str | None
    values_before: int
    key: Any = _NO_KEY
    key_lines: dict[str, int] | None = None
    depth: int = 1


def read_yaml(text: str, lines: dict[Path, int] | None = None) -> Any:
    """`lines`, if given, is filled with the line of every path."""
    try:
        return _build(text, lines)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        opened = error.context_mark
        since = f" (in what begins on line {opened.line + 1})" if opened and opened.line != line else ""
        culprit = "".join(text.split("\n")[line : line + 1])
        remedy = (
            "Indent with spaces, not tabs."
            if "\t" in culprit
            else "Check the indentation and brackets, and put quotes around text that holds a colon."
        )
        raise SeqvizError(f"line {line + 1}: this is not valid YAML: {error.problem}{since}. {remedy}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise SeqvizError(f"line {line}: this is not valid YAML: it holds a control character. Remove it.") from None


def _build(text: str, lines: dict[Path, int] | None) -> Any:
    documents: list[Any] = []
    stack = [_Open(documents, None, 0)]
    anchors: dict[str, tuple[Any, int, int]] = {}
    values = copied = 0
    for event in yaml.parse(text, Loader=_LOADER):
        top, depth = stack[-1], 0
        line = event.start_mark.line + 1 if event.start_mark else 1
        if lines is not None and isinstance(event, yaml.NodeEvent) and top.key_lines is None:
            lines[_path(stack)] = line
        if isinstance(event, yaml.ScalarEvent):
            is_key = top.key_lines is not None and top.key is _NO_KEY
            value, anchor = event.value if is_key else _scalar(event), event.anchor
            size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            values += size
        elif isinstance(event, yaml.CollectionStartEvent):
            require_depth(len(stack), line)
            is_map = isinstance(event, yaml.MappingStartEvent)
            stack.append(_Open({} if is_map else [], event.anchor, values, key_lines={} if is_map else None))
            values += 1
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            done = stack.pop()
            value, size, anchor, depth = (
                _merged(done.value, line),
                values - done.values_before,
                done.anchor,
                done.depth,
            )
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise SeqvizError(f"line {line}: *{event.anchor} refers to nothing. Define &{event.anchor} before it.")
            (value, size, depth), anchor = anchors[event.anchor], None
            require_depth(len(stack) + depth - 1, line)
            values, copied = values + size, copied + size
            limits.require_within(
                copied, limits.ALIASED_VALUES, "values copied by YAML aliases", "Use `repeat` instead."
            )
        else:
            continue
        if anchor:
            anchors[anchor] = (value, size, depth)
        stack[-1].depth = max(stack[-1].depth, depth + 1)
        _add(stack, value, line, lines)
    filled = [document for document in documents if document is not None]
    if len(filled) > 1:
        raise SeqvizError(f"there are {len(filled)} YAML documents, separated by `---`. Keep one in each file.")
    return filled[0] if filled else None


def require_depth(depth: int, line: int) -> None:
    if depth > limits.NESTING:
        raise SeqvizError(f"line {line}: the nesting is deeper than the limit of {limits.NESTING}. Flatten it.")


def _add(stack: list[_Open], value: Any, line: int, lines: dict[Path, int] | None) -> None:
    top = stack[-1]
    if top.key_lines is None:
        top.value.append(value)
    elif top.key is not _NO_KEY:
        top.value[top.key], top.key = value, _NO_KEY
    elif not isinstance(value, str):
        raise SeqvizError(f"line {line}: a key must be a plain word. Put quotes around text that holds brackets.")
    elif value in top.key_lines:
        raise SeqvizError(f"line {line}: the key `{value}` is a duplicate of line {top.key_lines[value]}. Keep one.")
    else:
        top.key, top.key_lines[value] = value, line
        if lines is not None:
            lines[_path(stack)] = line


def _path(stack: list[_Open]) -> Path:
    return tuple(len(each.value) if each.key_lines is None else each.key for each in stack[1:])


def _merged(value: Any, line: int) -> Any:
    """Apply a map's `<<` key."""
    if not isinstance(value, dict) or "<<" not in value:
        return value
    bases = value.pop("<<")
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict):
            raise SeqvizError(f"line {line}: `<<` merges maps only. Point it at an anchor on a map.")
        value = base | value
    return value


def _scalar(event: yaml.ScalarEvent) -> Any:
    return event.value if event.style or event.tag == "tag:yaml.org,2002:str" else plain_scalar(event.value)


def plain_scalar(text: str) -> Any:
    """What text without quotes stands for."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if len(text) < 100 and _FLOAT.fullmatch(text):
        return float(text)
    word = "null" if text == "None" else text.lower()
    return _WORDS[word] if word in _WORDS else _WORDS_OF_NUMBERS.get(word, text)
