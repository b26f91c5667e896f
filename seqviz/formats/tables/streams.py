"""A file's bytes and text as streams, whether it is gzipped or not."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TextIO

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.formats.config.decoding import decode
from seqviz.formats.files import File

GZIP = b"\x1f\x8b"
BLOCK_SIZE = 2**20  # characters that are parsed at once


@contextmanager
def open_bytes(file: File) -> Iterator[BinaryIO]:
    """The file's content, unpacked as it is read."""
    with file.path.open("rb") if file.path else io.BytesIO(file.content or b"") as stream:
        try:
            unpacked: Any = gzip.GzipFile(fileobj=stream) if file.head.startswith(GZIP) else stream
            yield unpacked
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise SeqvizError("this gzip file is damaged or cut short. Write it again.") from None


def read_bytes(file: File) -> bytes:
    """The whole content, for what cannot be streamed."""
    remedy = "Cut it into shards, or save it as Parquet."
    limits.require_within(file.size, limits.FILE_BYTES, "bytes", remedy)
    with open_bytes(file) as stream:
        content = stream.read(limits.FILE_BYTES + 1)
    if len(content) > limits.FILE_BYTES:
        raise SeqvizError(f"this unpacks to over {limits.FILE_BYTES:,} bytes. {remedy}")
    return content


def head_of(file: File) -> File:
    """The file itself, or the start of its content if it is gzipped. That is enough to tell its format."""
    if not file.head.startswith(GZIP):
        return file
    with open_bytes(file) as stream:
        return File(file.name, stream.read(2 * len(file.head) + 2**17))


@contextmanager
def open_text(file: File) -> Iterator[TextIO]:
    """The file's text, with plain newlines. A long file in UTF-8 is streamed; any other is decoded whole."""
    with open_bytes(file) as stream:
        start = stream.read(BLOCK_SIZE)
        # Up to three bytes may fail to decode, since the block may end in the middle of a character.
        is_utf8 = b"\0" not in start and len(start.decode(errors="ignore").encode()) > len(start) - 4
        if is_utf8 and len(start) == BLOCK_SIZE:
            stream.seek(0)
            yield io.TextIOWrapper(stream, "utf-8-sig", errors="replace")
        else:
            yield io.StringIO(decode(start if len(start) < BLOCK_SIZE else read_bytes(file)))
