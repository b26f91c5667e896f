"""Writes token-row files, and reads a few rows of one without touching the rest. stored.py defines the format."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from mmap import ACCESS_READ, mmap
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.run_lengths import Ints
from seqviz.formats.safe_writing import atomic_write
from seqviz.systems.token_rows import stored
from seqviz.systems.token_rows.arrays import TokenRows
from seqviz.systems.token_rows.stored import RESTORE_THE_FILE, Arrays
from seqviz.systems.token_rows.validation import is_count

_ROWS_HASHED_AT_ONCE = 65_536
_MAX_ROWS_NAMED = 10


@dataclass(frozen=True, eq=False, repr=False)
class TokenRowFile:
    """A token-row file that `open_rows` has opened. `len(file)` is its number of rows.

    Only the header has been checked so far. A row is checked against its digest whenever it is read.

    Attributes:
        name: The file's name, without its folder.
        token_count: The number of tokens in all rows.

    Example:
        >>> from seqviz import token_rows
        >>> rows = token_rows.TokenRows.from_pairs([([3, 10], [24]), ([38], [45])])
        >>> token_rows.save_rows(rows, "rows.safetensors")
        >>> file = token_rows.open_rows("rows.safetensors")
        >>> len(file), file.token_count
        (2, 5)
    """

    name: str
    _arrays: Arrays  # read their values only through `readable_arrays`
    _mapping: mmap | None = None  # None if the content is in memory

    def __len__(self) -> int:
        return len(self._arrays["prompt_lengths"])

    def __repr__(self) -> str:
        return f"<TokenRowFile {self.name!r}: {len(self):,} rows, {self.token_count:,} tokens>"

    @property
    def token_count(self) -> int:
        return len(self._arrays["token_ids"])

    def rows(self, start: int = 0, stop: int | None = None) -> TokenRows:
        """Read a range of rows, and verify them against their digests.

        Args:
            start: The first row to read.
            stop: The row after the last one to read. By default, the end of the file.

        Returns:
            A copy of those rows, numbered from 0.

        Raises:
            SeqvizError: If one of the rows was changed after the file was written, or the range is empty or reaches
                outside the file.

        Example:
            >>> from seqviz import token_rows
            >>> rows = token_rows.TokenRows.from_pairs([([3, 10], [24]), ([38], [45])])
            >>> token_rows.save_rows(rows, "rows.safetensors")
            >>> token_rows.open_rows("rows.safetensors").rows(1, 2).token_ids.tolist()
            [38, 45]
        """
        stop = len(self) if stop is None else stop
        refuse_changed_rows(self, self.changed_rows(start, stop))
        rows, _ = read_unverified_rows(self, start, stop)
        return rows

    def changed_rows(self, start: int = 0, stop: int | None = None) -> list[int]:
        """Find the rows in a range that no longer match their digests.

        Args:
            start: The first row to check.
            stop: The row after the last one to check. By default, the end of the file.

        Returns:
            The numbers of the changed rows, in order.

        Raises:
            SeqvizError: If the range is empty or reaches outside the file, or the file is too damaged to tell.

        Example:
            >>> from pathlib import Path
            >>> from seqviz import token_rows
            >>> path = Path("rows.safetensors")
            >>> token_rows.save_rows(token_rows.TokenRows.from_pairs([([3, 10], [24]), ([38], [45])]), path)
            >>> token_45, token_46 = (45).to_bytes(4, "little"), (46).to_bytes(4, "little")
            >>> _ = path.write_bytes(path.read_bytes().replace(token_45, token_46))
            >>> token_rows.open_rows(path).changed_rows()
            [1]
        """
        stop = len(self) if stop is None else stop
        if not (is_count(start) and is_count(stop) and start < stop <= len(self)):
            raise SeqvizError(
                f"{self.name}: there are no rows {start!r} to {stop!r}. Use a range within 0 to {len(self):,}.",
                code="row_index",
            )
        arrays = readable_arrays(self)
        changed: list[int] = []
        for part_start in range(start, stop, _ROWS_HASHED_AT_ONCE):
            part_stop = min(stop, part_start + _ROWS_HASHED_AT_ONCE)
            # Offsets that swing back and forth would make every row hash most of the file, which would take hours.
            if row_lengths(self, part_start, part_stop).sum() > 4 * self.token_count:
                raise SeqvizError(
                    f"{self.name}: the offsets of rows {part_start:,} to {part_stop - 1:,} are scrambled. "
                    f"{RESTORE_THE_FILE}",
                    code="altered",
                )
            differs = stored.row_digests(arrays, part_start, part_stop) != arrays["row_sha256"][part_start:part_stop]
            changed += (part_start + np.flatnonzero(differs.any(axis=1))).tolist()
        return changed

    def verify(self) -> None:
        """Read the whole file, and check that it is as it was written.

        Raises:
            SeqvizError: If rows were changed, in which case it names them, or if rows were reordered or replaced.

        Example:
            >>> from seqviz import token_rows
            >>> token_rows.save_rows(token_rows.TokenRows.from_pairs([([3, 10], [24])]), "rows.safetensors")
            >>> token_rows.open_rows("rows.safetensors").verify()
        """
        refuse_changed_rows(self, self.changed_rows())
        verify_digest_table(self)


def save_rows(rows: TokenRows, path: str | os.PathLike[str]) -> None:
    """Write a token-row file: a safetensors file in which every row has its own digest.

    Args:
        rows: The rows to write.
        path: Where to write them. A file that is there is replaced, but only once the new one is complete.

    Raises:
        SeqvizError: If the file cannot be written. Whatever was at `path` is then left as it was.

    Example:
        >>> from seqviz import token_rows
        >>> token_rows.save_rows(token_rows.TokenRows.from_pairs([([3, 10], [24])]), "rows.safetensors")
        >>> len(token_rows.open_rows("rows.safetensors"))
        1
    """
    arrays = stored.file_arrays(rows)
    with atomic_write(path) as temporary:
        try:
            save_file(arrays, temporary, stored.METADATA)
        except SafetensorError as error:
            # `atomic_write` turns an OSError into a message that names the path.
            raise OSError(0, str(error)) from None
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())


def open_rows(path: str | os.PathLike[str]) -> TokenRowFile:
    """Map a token-row file into memory, without reading its rows.

    Args:
        path: A file that `save_rows` or `seqviz pack` wrote.

    Returns:
        The open file. Its size, its version and its header have been checked.

    Raises:
        SeqvizError: If the file cannot be opened, is not a token-row file, has a newer version, is cut short, or has a
            damaged header.

    Example:
        >>> from seqviz import token_rows
        >>> token_rows.save_rows(token_rows.TokenRows.from_pairs([([3, 10], [24]), ([38], [45])]), "rows.safetensors")
        >>> token_rows.open_rows("rows.safetensors")
        <TokenRowFile 'rows.safetensors': 2 rows, 5 tokens>
    """
    content: bytes | mmap
    try:
        with open(path, "rb") as stream:
            # An empty file cannot be mapped, and neither can a pipe, whose size is also 0.
            can_be_mapped = os.fstat(stream.fileno()).st_size > 0
            content = mmap(stream.fileno(), 0, access=ACCESS_READ) if can_be_mapped else stream.read()
    except OSError as error:
        raise SeqvizError(f"{path}: this file cannot be opened ({error.strerror}). Check the path.") from None
    return open_content(os.path.basename(path), content)


def open_content(name: str, content: bytes | mmap) -> TokenRowFile:
    """Open a token-row file from its bytes, such as those of an upload."""
    with error_location(name):
        return TokenRowFile(name, stored.parse_file(content), content if isinstance(content, mmap) else None)


def readable_arrays(file: TokenRowFile) -> Arrays:
    """Return the file's arrays, unless the file has shrunk: touching a mapped page that is gone kills the process."""
    if file._mapping is not None and file._mapping.size() < len(file._mapping):
        raise SeqvizError(f"{file.name}: the file was cut short while it was open. Open it again.", code="truncated")
    return file._arrays


def row_lengths(file: TokenRowFile, start: int, stop: int) -> Ints:
    """Return the token counts of these rows. Damaged offsets never give a negative count, or one beyond the file's."""
    row_offsets = readable_arrays(file)["row_offsets"][start : stop + 1]
    return np.diff(row_offsets.clip(0, file.token_count)).clip(0)


def read_unverified_rows(file: TokenRowFile, start: int, stop: int) -> tuple[TokenRows, NDArray[np.uint8]]:
    """Return copies of these rows as they are now, and of their digests as they were written."""
    arrays = readable_arrays(file)
    row_offsets = arrays["row_offsets"][start : stop + 1]
    fields = {name: arrays[name][start:stop] for name in stored.PER_ROW_FIELDS if name in arrays}
    fields["token_ids"] = arrays["token_ids"][row_offsets[0] : row_offsets[-1]]
    fields["row_offsets"] = row_offsets - row_offsets[0]
    fields["authority_sha256"] = arrays["authority_sha256"]
    tensors: dict[str, Any] = {name: torch.from_numpy(array.copy()) for name, array in fields.items()}
    with error_location(f"{file.name}, counting from row {start}"):
        rows = TokenRows(global_cursor_start=int(arrays["global_cursor_start"][0]), **tensors)
    return rows, arrays["row_sha256"][start:stop].copy()


def verify_digest_table(file: TokenRowFile) -> None:
    """Check the digest of all the rows' digests. It finds a row that was moved or replaced together with its digest."""
    arrays = readable_arrays(file)
    if not np.array_equal(stored.table_digest(arrays), arrays["table_sha256"]):
        raise SeqvizError(
            f"{file.name}: rows were reordered, or replaced along with their digests. {RESTORE_THE_FILE}",
            code="altered",
        )


def refuse_changed_rows(file: TokenRowFile, changed: Sequence[int]) -> None:
    if changed:
        raise SeqvizError(
            f"{file.name}: {describe_changed_rows(changed)} after the file was written. {RESTORE_THE_FILE}",
            code="altered",
        )


def describe_changed_rows(rows: Sequence[int]) -> str:
    """For example, `[3, 5, 7]` gives "rows 3, 5 and 7 were changed"."""
    if len(rows) == 1:
        return f"row {rows[0]} was changed"
    names = [str(row) for row in rows[:_MAX_ROWS_NAMED]]
    if len(rows) > _MAX_ROWS_NAMED:
        names.append(f"{len(rows) - _MAX_ROWS_NAMED:,} more")
    return f"rows {', '.join(names[:-1])} and {names[-1]} were changed"
