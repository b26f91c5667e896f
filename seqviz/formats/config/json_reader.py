"""JSON as people write it: comments, trailing commas and Python's True pass, duplicate keys do not."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.validation.paths import Path
from seqviz.formats.config.yaml_reader import read_yaml, require_depth

_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?'
_COMMENT = r"//[^\n]*|#[^\n]*|/\*(?s:.*?)(?:\*/|\Z)"
_STRING_OR_COMMENT = re.compile(f"({_STRING})|{_COMMENT}")
_STRING_OR_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")
_STRING_OR_WORD = re.compile(f"({_STRING})|True|False|None|TRUE|FALSE|NULL")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][\da-f]{2})", re.IGNORECASE)
_SKIPPED_LINES = r"(?:\s++|(?://|#)[^\n]*+)*+"
_TWO_ROWS = re.compile(rf"{_SKIPPED_LINES}(\{{[^\n]*+)\n{_SKIPPED_LINES}\ufeff?\{{")
_ROW = re.compile(r"[ \t\ufeff]*+(?!//|#)(\S.*)")


def read_json(text: str, first_line: int = 1) -> Any:
    """`first_line` is the text's own line in its file, for one row of JSON Lines."""
    if _SURROGATE.search(text):
        # Half of an emoji, as a caption that was cut short may end in, can be neither shown nor saved.
        text = _ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], text)
    try:
        try:
            data = json.loads(text, object_pairs_hook=_without_duplicates, strict=False)
        except json.JSONDecodeError:
            text = standard(text)
            data = json.loads(text, object_pairs_hook=_without_duplicates, strict=False)
    except json.JSONDecodeError as error:
        raise SeqvizError(
            f"line {error.lineno + first_line - 1}, column {error.colno}: this is not valid JSON "
            f"({error.msg}). Check the commas, brackets and double quotes there."
        ) from None
    except _DuplicateError as error:
        raise SeqvizError(_duplicate_problem(text, error.args[0], first_line)) from None
    except RecursionError:
        require_depth(limits.NESTING + 1, first_line)
    except ValueError:
        raise SeqvizError(f"line {first_line}: a number has thousands of digits. Shorten it.") from None
    _require_shallow(text, first_line)
    return data


def is_json_lines(text: str) -> bool:
    """Whether the first line is an object, and another follows it."""
    first = _TWO_ROWS.match(text)
    if not first:
        return False
    outside = re.sub(_STRING, "", standard(first[1]))
    return outside.count("{") == outside.count("}") and outside.count("[") == outside.count("]")


def json_rows(text: str) -> Iterator[tuple[int, Any]]:
    """Each row of JSON Lines, with its line. Files that were joined may have a byte-order mark on any line."""
    for number, line in enumerate(io.StringIO(text), 1):
        if row := _ROW.match(line):
            yield number, read_json(row[1].rstrip().removesuffix(","), number)


def json_lines(text: str) -> dict[Path, int]:
    """The line of every path, since standard JSON is also YAML."""
    lines: dict[Path, int] = {}
    read_yaml(standard(text).replace("\t", " "), lines)
    return lines


def standard(text: str) -> str:
    """Blank or respell what standard JSON forbids, leaving every line and column in place."""

    def blank(match: re.Match[str]) -> str:
        return match[1] or re.sub(r"[^\n]", " ", match[0])

    def respell(match: re.Match[str]) -> str:
        return match[1] or match[0].lower().replace("none", "null")

    return _STRING_OR_WORD.sub(respell, _STRING_OR_LAST_COMMA.sub(blank, _STRING_OR_COMMENT.sub(blank, text)))


def _require_shallow(text: str, line: int) -> None:
    if text.count("[") + text.count("{") > limits.NESTING:
        code = np.frombuffer(re.sub(_STRING, "", text).encode(errors="replace"), dtype=np.uint8) | 0x20
        brackets = code[(code == ord("{")) | (code == ord("}"))]
        require_depth(int(np.cumsum(np.where(brackets == ord("{"), 1, -1)).max(initial=0)), line)


class _DuplicateError(Exception):
    pass


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise _DuplicateError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return result


def _duplicate_problem(text: str, key: str, first_line: int) -> str:
    if len(text) <= limits.CONFIG_BYTES:
        try:
            json_lines("\n" * (first_line - 1) + text)
        except SeqvizError as error:
            if "duplicate" in error.problems[0]:
                return error.problems[0]
    return f"the key `{key}` has a duplicate in the same object. Keep one."
