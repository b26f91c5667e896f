"""Token-row files, which open as a window of rows."""

from typing import TYPE_CHECKING

from seqviz.core.batch import Batch, PackContext
from seqviz.formats.extensions import FileFormat
from seqviz.formats.files import File

if TYPE_CHECKING:
    from seqviz.systems.token_rows.file import TokenRowFile

# Below this size the whole file is verified as it opens, which takes a fraction of a second.
_VERIFIED_BYTES = 16 * 1024**2


def recognises(file: File) -> bool:
    """By either of two names, so that a file with a damaged header is still refused as what it is."""
    is_safetensors = file.head[8:9] == b"{" and b"\0" in file.head[:8]
    header = file.head[8:][: int.from_bytes(file.head[:8], "little")]
    return is_safetensors and (b'"seqviz_token_rows"' in header or b'"header_sha256"' in header)


def open_file(file: File, context: PackContext) -> Batch:
    # Imported late, because they load torch.
    from seqviz.systems.token_rows.file import refuse_changes
    from seqviz.systems.token_rows.window import window_batch

    rows = _rows_of(file)
    if file.size <= _VERIFIED_BYTES:
        rows.verify()
    batch = window_batch(rows, 0, context)
    refuse_changes(rows, batch.changed)
    return batch


def look_at_file(file: File, context: PackContext) -> Batch:
    """Changed rows become findings, and the window is that of the first."""
    from seqviz.systems.token_rows.file import require_same_table
    from seqviz.systems.token_rows.window import window_batch

    rows, changed = _rows_of(file), []
    if file.size <= _VERIFIED_BYTES and not (changed := rows.changed_rows()):
        require_same_table(rows)
    return window_batch(rows, changed[0] if changed else 0, context)


def _rows_of(file: File) -> "TokenRowFile":
    from seqviz.systems.token_rows.file import open_rows, rows_in

    return open_rows(file.path) if file.path else rows_in(file.name, file.read())


FORMAT = FileFormat(recognises, open_file, look=look_at_file)
