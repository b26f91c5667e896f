"""A config's text with the data that it holds, and the line on which each value stands."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from seqviz.core.validation.paths import Path

Syntax = Literal["yaml", "json", "toml"]

_LEADING_PATH = re.compile(r"((?:\w+|\[\d+\])(?:\.\w+|\[\d+\])*): ")


@dataclass(frozen=True, eq=False)
class ConfigSource:
    name: str
    text: str
    syntax: Syntax
    data: Any
    # Gives the line of every path in the text. It takes a second pass, which only a file with a mistake pays for.
    find_lines: Callable[[str], dict[Path, int]] | None = None

    @cached_property
    def _lines(self) -> dict[Path, int]:
        return self.find_lines(self.text) if self.find_lines else {}

    def line(self, path: Path) -> int:
        """The line of the path or of its nearest parent; 0 if there is none."""
        return next((self._lines[path[:depth]] for depth in range(len(path), 0, -1) if path[:depth] in self._lines), 0)

    def place(self, path: Path) -> str:
        """Name the file, and the path's line if it is known: "a.yaml: line 3"."""
        line = self.line(path)
        return f"{self.name}: line {line}" if line else self.name

    def located(self, problem: str) -> str:
        """Put the file and line in front of a problem that starts with a path, such as `samples[0].action: `."""
        match = _LEADING_PATH.match(problem)
        parts = re.findall(r"\w+", match[1]) if match else []
        return f"{self.place(tuple(int(part) if part.isdecimal() else part for part in parts))}: {problem}"
