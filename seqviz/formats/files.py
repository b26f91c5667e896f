"""A file that the user gave us, by upload or by path."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from seqviz.core import limits
from seqviz.core.config.source import ConfigSource
from seqviz.core.errors import SeqvizError, error_location
from seqviz.formats.config.decoding import decode
from seqviz.formats.config.source import read_source

_HEAD_BYTES = 65_536


@dataclass(frozen=True, eq=False)
class File:
    """An uploaded file's bytes or a local file's path. Exactly one of `content` and `path` is set.

    A path comes only from the user, never from inside a file, so an upload cannot make the server read its disk.
    """

    name: str
    content: bytes | None = None
    path: Path | None = None

    @classmethod
    def at_path(cls, path: str | os.PathLike[str]) -> "File":
        path = Path(path)
        try:
            with path.open("rb") as stream:
                if path.is_file():
                    return cls(path.name, path=path)
                # A pipe can be read only once, so its content is kept.
                return cls(path.name, stream.read(limits.FILE_BYTES + 1))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise SeqvizError(f"{path}: this file cannot be opened ({cause}). Check the path.") from None

    @classmethod
    def of_text(cls, name: str, text: str) -> "File":
        return cls(name, text.encode(errors="replace"))

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path else len(self.content or b"")

    @cached_property
    def head(self) -> bytes:
        """The first bytes: enough to tell the format without reading a large file."""
        return self.first_bytes(_HEAD_BYTES)

    def start(self, size: int = _HEAD_BYTES) -> str:
        """Decode the first `size` bytes. Return an empty string if they are not text."""
        data = self.first_bytes(size)
        stop = len(data)
        # Step back to ASCII, so that the cut falls between two characters in UTF-8, UTF-16 and UTF-32 alike.
        while self.size > size and stop and not data[stop - 4 : stop].isascii():
            stop -= 4
        try:
            return decode(data[:stop])
        except SeqvizError:
            return ""

    def first_bytes(self, size: int) -> bytes:
        if self.path is None:
            return (self.content or b"")[:size]
        with self.path.open("rb") as stream:
            return stream.read(size)

    def read(self, limit: int = limits.FILE_BYTES) -> bytes:
        with error_location(self.name):
            limits.require_within(self.size, limit, "bytes", "Use a smaller file.")
        return self.path.read_bytes() if self.path else self.content or b""

    def text(self, limit: int = limits.CONFIG_BYTES) -> str:
        data = self.read(limit)
        with error_location(self.name):
            return decode(data)

    @property
    def source(self) -> ConfigSource:
        """The file as YAML, JSON or TOML, parsed once however many formats look at it, even if that fails."""
        if isinstance(self._parsed, ConfigSource):
            return self._parsed
        raise SeqvizError(self._parsed)

    @cached_property
    def _parsed(self) -> ConfigSource | tuple[str, ...]:
        try:
            return read_source(self.name, self.text())
        except SeqvizError as error:
            return error.problems
