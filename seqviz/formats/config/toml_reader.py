"""TOML as plain data, and the lines of its keys."""

import re
import tomllib
from typing import Any

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.validation.paths import Path
from seqviz.formats.config.yaml_reader import require_depth

_NAME = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')"""
_DOTTED = rf"{_NAME}(?:[ \t]*+\.[ \t]*+{_NAME})*+"
_HEADER = re.compile(rf"[ \t]*+(\[\[?)[ \t]*+({_DOTTED})[ \t]*+\]\]?[ \t]*+(?:#|$)")
_ASSIGNMENT = re.compile(rf"[ \t]*+({_DOTTED})[ \t]*+=")
_STRING_OR_COMMENT = re.compile(
    r'''("""(?:[^\\"]++|\\.|"(?!""))*+"{3,5}|'{3}.*?'{3,5})|"(?:[^\\"\n]++|\\.)*+"|'[^'\n]*+'|#[^\n]*+''', re.DOTALL
)


def looks_like_toml(line: str) -> bool:
    return bool(_HEADER.match(line) or _ASSIGNMENT.match(line))


def read_toml(text: str) -> Any:
    # tomllib takes quadratic time over a long dotted key.
    for number, line in enumerate(text.split("\n"), 1):
        for key in re.finditer(_DOTTED, line) if line.count(".") > limits.NESTING else ():
            require_depth(len(_names(key[0])), number)
    try:
        data = tomllib.loads(text)
    except RecursionError:
        require_depth(limits.NESTING + 1, 1)
    except ValueError as error:
        cause, _, place = str(error).rstrip(")").partition(" (at ")
        again = re.search("overwrite|twice|Duplicate|mutate", cause)
        remedy = "This key is a duplicate: keep one." if again else "Check the quotes and brackets there."
        raise SeqvizError(f"{place or 'line 1'}: this is not valid TOML ({cause}). {remedy}") from None
    require_depth(_depth(data), 1)
    return data


def _depth(data: Any) -> int:
    depth, level = 0, [data]
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [child for each in level for child in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def toml_lines(text: str) -> dict[Path, int]:
    """Keys inside an inline table or array are not listed; they fall back to their parent's line."""
    lines: dict[Path, int] = {}
    counts: dict[Path, int] = {}
    table: Path = ()
    for number, line in enumerate(_STRING_OR_COMMENT.sub(_without_long_string, text).split("\n"), 1):
        path: Path = ()
        if header := _HEADER.match(line):
            *parents, last = _names(header[2])
            for name in parents:
                path += (name,)
                path += (counts[path] - 1,) if path in counts else ()
            path += (last,)
            if header[1] == "[[":
                counts[path] = counts.get(path, 0) + 1
                path += (counts[path] - 1,)
            table = path
        elif assignment := _ASSIGNMENT.match(line):
            path = (*table, *_names(assignment[1]))
        for length in range(1, len(path) + 1):
            lines.setdefault(path[:length], number)
    return lines


def _without_long_string(match: re.Match[str]) -> str:
    return "\n" * match[1].count("\n") if match[1] else match[0]


def _names(dotted: str) -> list[str]:
    return [name.strip("\"'") for name in re.findall(_NAME, dotted)]
