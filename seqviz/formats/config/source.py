"""A file's text with the data that it holds, and the line on which each value stands."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from seqviz.core import limits
from seqviz.core.errors import SeqvizError, error_location
from seqviz.formats.config.decoding import with_plain_spaces
from seqviz.formats.config.json_reader import json_lines, read_json
from seqviz.formats.config.toml_reader import looks_like_toml, read_toml, toml_lines
from seqviz.formats.config.yaml_reader import Path, read_yaml

Syntax = Literal["yaml", "json", "toml"]

_FIRST_LINE = re.compile(r"^[ \t]*+([^\s#].{0,1000000})", re.MULTILINE)
_LEADING_PATH = re.compile(r"((?:\w+|\[\d+\])(?:\.\w+|\[\d+\])*): ")


@dataclass(frozen=True, eq=False)
class ConfigSource:
    name: str
    text: str
    syntax: Syntax
    data: Any

    @cached_property
    def _lines(self) -> dict[Path, int]:
        """Found by a second pass, which only a file with a mistake pays for."""
        if self.syntax == "toml":
            return toml_lines(self.text)
        lines: dict[Path, int] = {}
        with suppress(SeqvizError):
            if self.syntax == "json":
                return json_lines(self.text)
            read_yaml(self.text, lines)
        return lines

    def line(self, path: Path) -> int:
        """The line of the path or of its nearest parent; 0 if there is none."""
        return next((self._lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self._lines), 0)

    def place(self, path: Path) -> str:
        return f"{self.name}: line {line}" if (line := self.line(path)) else self.name

    def located(self, problem: str) -> str:
        """A problem that opens with a path such as `samples[0].action: `, with its file and line in front."""
        spelt = _LEADING_PATH.match(problem)
        parts = re.findall(r"\w+", spelt[1]) if spelt else []
        return f"{self.place(tuple(int(part) if part.isdecimal() else part for part in parts))}: {problem}"


def read_source(name: str, text: str) -> ConfigSource:
    """The syntax is told from the content, so a wrong extension does no harm."""
    with error_location(name):
        limits.require_within(
            len(text), limits.CONFIG_BYTES, "characters", "Use `repeat` and {length: n} to shorten it."
        )
        text = with_plain_spaces(text)
        first = match[1] if (match := _FIRST_LINE.search(text)) else ""
        if looks_like_toml(first):
            return ConfigSource(name, text, "toml", read_toml(text))
        if not first.startswith(("{", "[", "//", "/*")):
            return ConfigSource(name, text, "yaml", read_yaml(text))
        try:
            return ConfigSource(name, text, "json", read_json(text))
        except SeqvizError:
            # YAML's flow style looks like JSON with bare keys. With quoted keys, it is a slip in JSON.
            if re.match(r'\s*\{\s*"', text) or first.startswith("/"):
                raise
            return ConfigSource(name, text, "yaml", read_yaml(text))


def format_path(path: Path) -> str:
    """For example `samples[0].vision.fps`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
