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
_SPECIAL_FLOATS = {".inf": float("inf"), "-.inf": float("-inf"), ".nan": float("nan")}
_NO_KEY = object()
# Toward the limit on what aliases copy, a long string counts as many values, since it costs as much to pack.
_CHARACTERS_PER_VALUE = 16


@dataclass
class _Collection:
    """A list or map that is still being read."""

    value: Any
    anchor: str | None
    values_before: int  # how many values had been read when it began
    key: Any = _NO_KEY  # in a map, the key that is waiting for its value
    key_lines: dict[str, int] | None = None  # the line of each key in a map; None for a list
    depth: int = 1  # its levels of nesting so far, itself included


def read_yaml(text: str, lines: dict[Path, int] | None = None) -> Any:
    """Parse one YAML document. If `lines` is given, it is filled with the line of every key and list item."""
    try:
        return _build(text, lines)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        start = error.context_mark
        since = f" (in what begins on line {start.line + 1})" if start and start.line != line else ""
        text_of_line = "".join(text.split("\n")[line : line + 1])
        if "\t" in text_of_line:
            remedy = "Indent with spaces, not tabs."
        else:
            remedy = "Check the indentation and brackets, and put quotes around text that holds a colon."
        raise SeqvizError(f"line {line + 1}: this is not valid YAML: {error.problem}{since}. {remedy}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise SeqvizError(f"line {line}: this is not valid YAML: it holds a control character. Remove it.") from None


def _build(text: str, lines: dict[Path, int] | None) -> Any:
    """Assemble the parser's events into plain values."""
    documents: list[Any] = []
    stack = [_Collection(documents, None, 0)]  # the lists and maps that are open, outermost first
    anchors: dict[str, tuple[Any, int, int]] = {}  # each anchor's value, size and depth
    # A size counts values as if every alias were written out, which is what later code has to walk through.
    total_size = 0
    aliased_size = 0
    for event in yaml.parse(text, Loader=_LOADER):
        parent = stack[-1]
        line = event.start_mark.line + 1 if event.start_mark else 1
        if lines is not None and isinstance(event, yaml.NodeEvent) and parent.key_lines is None:
            lines[_path(stack)] = line  # an item of a list starts here; `_add` records the keys of maps

        if isinstance(event, yaml.ScalarEvent):
            is_key = parent.key_lines is not None and parent.key is _NO_KEY
            value = event.value if is_key else _scalar(event)
            anchor, depth = event.anchor, 0
            size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            total_size += size
        elif isinstance(event, yaml.CollectionStartEvent):
            require_depth(len(stack), line)
            if isinstance(event, yaml.MappingStartEvent):
                stack.append(_Collection({}, event.anchor, total_size, key_lines={}))
            else:
                stack.append(_Collection([], event.anchor, total_size))
            total_size += 1
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            finished = stack.pop()
            value = _merged(finished.value, line)
            anchor, depth = finished.anchor, finished.depth
            size = total_size - finished.values_before
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise SeqvizError(f"line {line}: *{event.anchor} refers to nothing. Define &{event.anchor} before it.")
            value, size, depth = anchors[event.anchor]
            anchor = None
            require_depth(len(stack) + depth - 1, line)
            total_size += size
            aliased_size += size
            limits.require_within(
                aliased_size, limits.ALIASED_VALUES, "values copied by YAML aliases", "Use `repeat` instead."
            )
        else:
            continue

        # A value is complete, and goes into the collection that holds it.
        if anchor:
            anchors[anchor] = (value, size, depth)
        stack[-1].depth = max(stack[-1].depth, depth + 1)
        _add(stack, value, line, lines)

    nonempty = [document for document in documents if document is not None]
    if len(nonempty) > 1:
        raise SeqvizError(f"there are {len(nonempty)} YAML documents, separated by `---`. Keep one in each file.")
    return nonempty[0] if nonempty else None


def require_depth(depth: int, line: int) -> None:
    if depth > limits.NESTING:
        raise SeqvizError(f"line {line}: the nesting is deeper than the limit of {limits.NESTING}. Flatten it.")


def _add(stack: list[_Collection], value: Any, line: int, lines: dict[Path, int] | None) -> None:
    """Add a value to the innermost open collection: as a list's item, as a map's key, or as that key's value."""
    parent = stack[-1]
    if parent.key_lines is None:
        parent.value.append(value)
    elif parent.key is not _NO_KEY:
        parent.value[parent.key] = value
        parent.key = _NO_KEY
    elif not isinstance(value, str):
        raise SeqvizError(f"line {line}: a key must be a plain word. Put quotes around text that holds brackets.")
    elif value in parent.key_lines:
        raise SeqvizError(f"line {line}: the key `{value}` is a duplicate of line {parent.key_lines[value]}. Keep one.")
    else:
        parent.key = value
        parent.key_lines[value] = line
        if lines is not None:
            lines[_path(stack)] = line


def _path(stack: list[_Collection]) -> Path:
    """Give the path of the value that is being read, such as `("samples", 2, "prompt")`."""
    return tuple(len(level.value) if level.key_lines is None else level.key for level in stack[1:])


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
    is_text = event.style or event.tag == "tag:yaml.org,2002:str"  # in quotes, in a block, or tagged !!str
    return event.value if is_text else plain_scalar(event.value)


def plain_scalar(text: str) -> Any:
    """Interpret text without quotes as a number, a boolean or None. Any other text stays as it is."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if len(text) < 100 and _FLOAT.fullmatch(text):
        return float(text)
    word = "null" if text == "None" else text.lower()
    return _WORDS[word] if word in _WORDS else _SPECIAL_FLOATS.get(word, text)
