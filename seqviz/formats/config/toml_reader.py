"""TOML as plain data, and the lines of its keys."""

import re
import tomllib
from typing import Any

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.validation.paths import Path
from seqviz.formats.config.yaml_reader import require_depth

_NAME = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')"""
_DOTTED_KEY = rf"{_NAME}(?:[ \t]*+\.[ \t]*+{_NAME})*+"
_HEADER = re.compile(rf"[ \t]*+(\[\[?)[ \t]*+({_DOTTED_KEY})[ \t]*+\]\]?[ \t]*+(?:#|$)")
_ASSIGNMENT = re.compile(rf"[ \t]*+({_DOTTED_KEY})[ \t]*+=")
# Group 1 is a string in triple quotes, which may span lines.
_STRING_OR_COMMENT = re.compile(
    r'''("""(?:[^\\"]++|\\.|"(?!""))*+"{3,5}|'{3}.*?'{3,5})|"(?:[^\\"\n]++|\\.)*+"|'[^'\n]*+'|#[^\n]*+''', re.DOTALL
)


def looks_like_toml(line: str) -> bool:
    """Say whether a line is a `[table]` header or a `key = value` assignment."""
    return bool(_HEADER.match(line) or _ASSIGNMENT.match(line))


def read_toml(text: str) -> Any:
    # tomllib takes quadratic time over a long dotted key.
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > limits.NESTING:
            for key in re.finditer(_DOTTED_KEY, line):
                require_depth(len(_names(key[0])), number)
    try:
        data = tomllib.loads(text)
    except RecursionError:
        require_depth(limits.NESTING + 1, 1)
    except ValueError as error:
        cause, _, place = str(error).rstrip(")").partition(" (at ")
        is_duplicate = re.search("overwrite|twice|Duplicate|mutate", cause)
        remedy = "This key is a duplicate: keep one." if is_duplicate else "Check the quotes and brackets there."
        raise SeqvizError(f"{place or 'line 1'}: this is not valid TOML ({cause}). {remedy}") from None
    require_depth(_depth(data), 1)
    return data


def _depth(data: Any) -> int:
    """Count the levels of nested maps and lists, without recursion."""
    depth = 0
    values = [data]
    while containers := [value for value in values if isinstance(value, dict | list)]:
        depth += 1
        values = []
        for container in containers:
            values.extend(container.values() if isinstance(container, dict) else container)
    return depth


def toml_path_lines(text: str) -> dict[Path, int]:
    """Find the line of every key. Keys inside an inline table or array are not listed, and get their parent's line."""
    lines: dict[Path, int] = {}
    array_lens: dict[Path, int] = {}  # how many tables each [[array]] has had so far
    table: Path = ()  # the table that the last header opened
    for number, line in enumerate(_STRING_OR_COMMENT.sub(_without_long_string, text).split("\n"), 1):
        path: Path = ()
        if header := _HEADER.match(line):
            *parents, last = _names(header[2])
            for name in parents:
                path += (name,)
                if path in array_lens:  # [samples.video] belongs to the latest of the [[samples]]
                    path += (array_lens[path] - 1,)
            path += (last,)
            if header[1] == "[[":
                array_lens[path] = array_lens.get(path, 0) + 1
                path += (array_lens[path] - 1,)
            table = path
        elif assignment := _ASSIGNMENT.match(line):
            path = (*table, *_names(assignment[1]))
        for length in range(1, len(path) + 1):
            lines.setdefault(path[:length], number)
    return lines


def _without_long_string(match: re.Match[str]) -> str:
    """Reduce a string in triple quotes to its line breaks, so that its text is not taken for keys."""
    return "\n" * match[1].count("\n") if match[1] else match[0]


def _names(dotted: str) -> list[str]:
    """Split a dotted key: `a."b.c"` gives `["a", "b.c"]`."""
    return [name.strip("\"'") for name in re.findall(_NAME, dotted)]
