"""Writing token-row files, and reading a few rows of one without touching the rest."""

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
from seqviz.formats.safe_writing import atomic_write
from seqviz.systems.token_rows import stored
from seqviz.systems.token_rows.arrays import TokenRows
from seqviz.systems.token_rows.stored import AGAIN, Arrays
from seqviz.systems.token_rows.validation import is_count, require

_ROWS_AT_ONCE = 65_536
_NAMED_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class TokenRowFile:
    """An open file. Only its header has been checked; each row is checked when it is read."""

    name: str
    _arrays: Arrays
    _mapping: mmap | None = None

    def __len__(self) -> int:
        return len(self._arrays["prompt_lengths"])

    def __repr__(self) -> str:
        return f"<TokenRowFile {self.name!r}: {len(self):,} rows, {self.token_count:,} tokens>"

    @property
    def token_count(self) -> int:
        return len(self._arrays["token_ids"])

    def rows(self, start: int = 0, stop: int | None = None) -> TokenRows:
        """A copy of the rows from `start` up to `stop`. Raises if one of them was changed."""
        stop = len(self) if stop is None else stop
        refuse_changes(self, self.changed_rows(start, stop))
        return unverified_rows(self, start, stop)[0]

    def changed_rows(self, start: int = 0, stop: int | None = None) -> list[int]:
        """The rows in this range that no longer match their digests."""
        stop = len(self) if stop is None else stop
        problem = f"{self.name}: there are no rows {start!r} to {stop!r}. Use a range within 0 to {len(self):,}."
        require(is_count(start) and is_count(stop) and start < stop <= len(self), "row_index", problem)
        arrays, changed = readable(self), []
        for first in range(start, stop, _ROWS_AT_ONCE):
            last = min(stop, first + _ROWS_AT_ONCE)
            # Offsets that swing back and forth would have every row hash most of the file.
            widths = np.diff(arrays["row_offsets"][first : last + 1].clip(0, self.token_count)).clip(0)
            problem = f"{self.name}: the offsets of rows {first:,} to {last - 1:,} are scrambled. {AGAIN}"
            require(widths.sum() <= 4 * self.token_count, "altered", problem)
            differs = stored.row_digests(arrays, first, last) != arrays["row_sha256"][first:last]
            changed += (first + np.flatnonzero(differs.any(axis=1))).tolist()
        return changed

    def verify(self) -> None:
        """Reads the whole file, and raises with the numbers of the rows that were changed."""
        refuse_changes(self, self.changed_rows())
        require_same_table(self)


def refuse_changes(file: TokenRowFile, changed: Sequence[int]) -> None:
    if changed:
        raise SeqvizError(f"{file.name}: {were_changed(changed)} after the file was written. {AGAIN}", code="altered")


def were_changed(rows: Sequence[int]) -> str:
    """For example "rows 3 and 7 were changed"."""
    names = [str(row) for row in rows[:_NAMED_ROWS]]
    last = f"{len(rows) - _NAMED_ROWS:,} more" if len(rows) > _NAMED_ROWS else names.pop()
    return f"rows {', '.join(names)} and {last} were changed" if names else f"row {last} was changed"


def readable(file: TokenRowFile) -> Arrays:
    """Touching a mapped page that the file has lost would end the process."""
    intact = file._mapping is None or file._mapping.size() >= len(file._mapping)
    require(intact, "truncated", f"{file.name}: the file was cut short while it was open. Open it again.")
    return file._arrays


def require_same_table(file: TokenRowFile) -> None:
    arrays = readable(file)
    problem = f"{file.name}: rows were reordered, or replaced along with their digests. {AGAIN}"
    require(np.array_equal(stored.table_digest(arrays), arrays["table_sha256"]), "altered", problem)


def unverified_rows(file: TokenRowFile, start: int, stop: int) -> tuple[TokenRows, NDArray[np.uint8]]:
    """Copies of the rows as they are now, and of their digests as they were written."""
    arrays = readable(file)
    edges = arrays["row_offsets"][start : stop + 1]
    fields: dict[str, Any] = {name: arrays[name][start:stop] for name in stored.PER_ROW if name in arrays}
    fields |= {
        "token_ids": arrays["token_ids"][edges[0] : edges[-1]],
        "row_offsets": edges - edges[0],
        "authority_sha256": arrays["authority_sha256"],
    }
    with error_location(f"{file.name}, counting from row {start}"):
        rows = TokenRows(
            global_cursor_start=int(arrays["global_cursor_start"][0]),
            **{name: torch.from_numpy(array.copy()) for name, array in fields.items()},
        )
    return rows, arrays["row_sha256"][start:stop].copy()


def save_rows(rows: TokenRows, path: str | os.PathLike[str]) -> None:
    """Write a token-row file. A failure leaves whatever was at `path` as it was."""
    arrays = stored.all_arrays(rows)
    with atomic_write(path) as temporary:
        try:
            save_file(arrays, temporary, stored.METADATA)
        except SafetensorError as error:
            raise OSError(0, str(error)) from None
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())


def open_rows(path: str | os.PathLike[str]) -> TokenRowFile:
    """Map a token-row file into memory. Its size, its version and its header are checked at once."""
    name = os.path.basename(path)
    try:
        with open(path, "rb") as stream:
            if not os.fstat(stream.fileno()).st_size:
                return rows_in(name, stream.read())
            mapping = mmap(stream.fileno(), 0, access=ACCESS_READ)
    except OSError as error:
        raise SeqvizError(f"{path}: this file cannot be opened ({error.strerror}). Check the path.") from None
    return rows_in(name, mapping)


def rows_in(name: str, content: bytes | mmap) -> TokenRowFile:
    with error_location(name):
        return TokenRowFile(name, stored.mapped_arrays(content), content if isinstance(content, mmap) else None)
