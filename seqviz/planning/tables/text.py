"""A text file's beginning, end and lines."""

import io
import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from seqviz import limits
from seqviz.config.decoding import decode
from seqviz.inputs.files import File
from seqviz.planning.settings import Progress

_LINE = re.compile(r".*\n|.+")
_BLOCK_BYTES = 2**22
_TAIL_BYTES = 4_096
_LINES_BETWEEN_REPORTS = 16_384


def stream_of(file: File) -> BinaryIO:
    return file.path.open("rb") if file.path else io.BytesIO(file.content or b"")


def tail_of(file: File) -> str:
    with stream_of(file) as stream:
        stream.seek(-min(file.size, _TAIL_BYTES), os.SEEK_END)
        return stream.read().decode(errors="replace")


def line_count(file: File) -> int:
    """Without any empty lines at the end."""
    with stream_of(file) as stream:
        breaks = sum(block.count(b"\n") for block in iter(lambda: stream.read(_BLOCK_BYTES), b""))
    tail = tail_of(file)
    return breaks + 1 - tail[len(tail.rstrip()) :].count("\n")


def is_plain_utf8(file: File) -> bool:
    """Whether pyarrow can read it as it is. The wide encodings all have zero bytes."""
    return b"\0" not in file.head


def whole_text(file: File) -> str:
    limits.require_within(file.size, limits.FILE_BYTES, "bytes", "Cut it into shards, or save it as Parquet.")
    return decode(file.read())


def lines_of(file: File, progress: Progress) -> Iterator[str]:
    text = whole_text(file)
    for number, line in enumerate(_LINE.finditer(text)):
        if number % _LINES_BETWEEN_REPORTS == 0:
            progress(f"Reading {file.name}", line.start() / len(text))
        yield line[0]
