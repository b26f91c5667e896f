"""Recognises a token-row file and opens it as a batch. A large file opens as a window of its rows.

This module is imported whenever any file is opened, so it imports the modules that load torch only once it needs them.
"""

from typing import TYPE_CHECKING

from seqviz.core.batch import Batch, PackContext
from seqviz.formats.extensions import FileFormat
from seqviz.formats.files import File

if TYPE_CHECKING:
    from seqviz.systems.token_rows.file import TokenRowFile

# Below this size the whole file is verified as it opens, which takes a fraction of a second.
_MAX_BYTES_VERIFIED_ON_OPENING = 16 * 1024**2


def recognises(file: File) -> bool:
    """Look for either of two names in the header, so that a file with one damaged still gets the right message."""
    # A safetensors file starts with the size of its JSON header, in 8 bytes.
    size_bytes, rest = file.head[:8], file.head[8:]
    is_safetensors = b"\0" in size_bytes and rest.startswith(b"{")
    header = rest[: int.from_bytes(size_bytes, "little")]
    return is_safetensors and (b'"seqviz_token_rows"' in header or b'"header_sha256"' in header)


def open_file(file: File, context: PackContext) -> Batch:
    """Open the first window of rows. Refuse the file if any row that is read was changed."""
    from seqviz.systems.token_rows.file import refuse_changed_rows
    from seqviz.systems.token_rows.window import window_batch

    row_file = _open_row_file(file)
    if file.size <= _MAX_BYTES_VERIFIED_ON_OPENING:
        row_file.verify()
    batch = window_batch(row_file, 0, context)
    refuse_changed_rows(row_file, batch.changed)
    return batch


def look_at_file(file: File, context: PackContext) -> Batch:
    """Open the file for the app. Changed rows become findings instead of an error, and the first one is in view."""
    from seqviz.systems.token_rows.file import verify_digest_table
    from seqviz.systems.token_rows.window import window_batch

    row_file = _open_row_file(file)
    changed = []
    if file.size <= _MAX_BYTES_VERIFIED_ON_OPENING:
        changed = row_file.changed_rows()
        if not changed:
            verify_digest_table(row_file)
    return window_batch(row_file, changed[0] if changed else 0, context)


def _open_row_file(file: File) -> "TokenRowFile":
    from seqviz.systems.token_rows.file import open_content, open_rows

    return open_rows(file.path) if file.path else open_content(file.name, file.read())


FORMAT = FileFormat(recognises, open_file, look=look_at_file)
