"""Reading a config's text, whether it is YAML, JSON or TOML."""

import re
from contextlib import suppress

from seqviz.core import limits
from seqviz.core.config.source import ConfigSource
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.validation.paths import Path
from seqviz.formats.config.decoding import with_plain_spaces
from seqviz.formats.config.json_reader import json_path_lines, read_json
from seqviz.formats.config.toml_reader import looks_like_toml, read_toml, toml_path_lines
from seqviz.formats.config.yaml_reader import read_yaml

# The first line that is neither blank nor a comment.
_FIRST_LINE = re.compile(r"^[ \t]*+([^\s#].{0,1000000})", re.MULTILINE)


def read_source(name: str, text: str) -> ConfigSource:
    """Parse a config's text. The syntax is told from the content, so a wrong file extension does no harm."""
    with error_location(name):
        limits.require_within(
            len(text), limits.CONFIG_BYTES, "characters", "Use `repeat` and {length: n} to shorten it."
        )
        text = with_plain_spaces(text)
        match = _FIRST_LINE.search(text)
        first_line = match[1] if match else ""
        if looks_like_toml(first_line):
            return ConfigSource(name, text, "toml", read_toml(text), toml_path_lines)
        if not first_line.startswith(("{", "[", "//", "/*")):
            return ConfigSource(name, text, "yaml", read_yaml(text), _yaml_path_lines)
        try:
            return ConfigSource(name, text, "json", read_json(text), _json_path_lines)
        except SeqvizError:
            # YAML's flow style looks like JSON with bare keys. Quoted keys or a // comment mean JSON with a mistake.
            if re.match(r'\s*\{\s*"', text) or first_line.startswith("/"):
                raise
            return ConfigSource(name, text, "yaml", read_yaml(text), _yaml_path_lines)


def _yaml_path_lines(text: str) -> dict[Path, int]:
    lines: dict[Path, int] = {}
    with suppress(SeqvizError):
        read_yaml(text, lines)
    return lines


def _json_path_lines(text: str) -> dict[Path, int]:
    try:
        return json_path_lines(text)
    except SeqvizError:
        return {}
