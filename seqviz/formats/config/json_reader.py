"""Reading JSON as people write it.

Comments, trailing commas and Python's `True` are accepted; duplicate keys are not.
"""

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
# These match strings too, in group 1, so that what is inside a string is left alone.
_STRING_OR_COMMENT = re.compile(f"({_STRING})|{_COMMENT}")
_STRING_OR_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")
_STRING_OR_WORD = re.compile(f"({_STRING})|True|False|None|TRUE|FALSE|NULL")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# An escaped backslash, a whole surrogate pair, or, in group 1, half of a pair.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][\da-f]{2})", re.IGNORECASE)
_SKIPPED_LINES = r"(?:\s++|(?://|#)[^\n]*+)*+"
_TWO_ROWS = re.compile(rf"{_SKIPPED_LINES}(\{{[^\n]*+)\n{_SKIPPED_LINES}\ufeff?\{{")
_ROW = re.compile(r"[ \t\ufeff]*+(?!//|#)(\S.*)")


def read_json(text: str, first_line: int = 1) -> Any:
    """Parse a JSON document. For a row of JSON Lines, `first_line` is its line in the file, which messages give."""
    if _SURROGATE.search(text):
        # A truncated caption may end in half of an emoji, which could be neither shown nor saved.
        text = _ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], text)
    try:
        try:
            data = json.loads(text, object_pairs_hook=_without_duplicates, strict=False)
        except json.JSONDecodeError:
            text = as_standard_json(text)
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
    """Say whether the first line is a whole object, and another object follows it."""
    first = _TWO_ROWS.match(text)
    if not first:
        return False
    unquoted = re.sub(_STRING, "", as_standard_json(first[1]))
    return unquoted.count("{") == unquoted.count("}") and unquoted.count("[") == unquoted.count("]")


def json_rows(text: str) -> Iterator[tuple[int, Any]]:
    """Yield the line number and the value of each row of JSON Lines.

    A byte-order mark is skipped on any line, since files that were concatenated have one where each began.
    """
    for number, line in enumerate(io.StringIO(text), 1):
        if row := _ROW.match(line):
            yield number, read_json(row[1].rstrip().removesuffix(","), number)


def json_path_lines(text: str) -> dict[Path, int]:
    """Find the line of every key and list item. Standard JSON is also YAML, so the YAML reader does it."""
    lines: dict[Path, int] = {}
    read_yaml(as_standard_json(text).replace("\t", " "), lines)
    return lines


def as_standard_json(text: str) -> str:
    """Blank out comments and trailing commas, and turn `True` and `None` into `true` and `null`.

    Everything else keeps its line and column, so a position in the result is one in the original too.
    """

    def blank(match: re.Match[str]) -> str:
        return match[1] or re.sub(r"[^\n]", " ", match[0])

    def standard_word(match: re.Match[str]) -> str:
        return match[1] or match[0].lower().replace("none", "null")

    text = _STRING_OR_COMMENT.sub(blank, text)
    text = _STRING_OR_TRAILING_COMMA.sub(blank, text)
    return _STRING_OR_WORD.sub(standard_word, text)


def _require_shallow(text: str, line: int) -> None:
    """Refuse JSON that is nested deeper than the limit."""
    if text.count("[") + text.count("{") <= limits.NESTING:
        return
    unquoted = np.frombuffer(re.sub(_STRING, "", text).encode(errors="replace"), dtype=np.uint8)
    folded = unquoted | 0x20  # this bit turns [ into { and ] into }
    brackets = folded[(folded == ord("{")) | (folded == ord("}"))]
    depths = np.cumsum(np.where(brackets == ord("{"), 1, -1))
    require_depth(int(depths.max(initial=0)), line)


class _DuplicateError(Exception):
    """An object has the same key twice. The argument is that key."""


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise _DuplicateError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return result


def _duplicate_problem(text: str, key: str, first_line: int) -> str:
    """Describe a duplicate key. `json` does not tell its line, so the YAML reader is asked for it."""
    if len(text) <= limits.CONFIG_BYTES:
        try:
            json_path_lines("\n" * (first_line - 1) + text)
        except SeqvizError as error:
            if "duplicate" in error.problems[0]:
                return error.problems[0]
    return f"the key `{key}` has a duplicate in the same object. Keep one."
