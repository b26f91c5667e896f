"""The format of a token-row file: its tensors, its digests and its header. docs/systems/token-rows.md defines it.

It is a safetensors file: 8 bytes that give the header's size, the header as JSON, and then the tensors end to end.
Three levels of digest let a reader verify a few rows without reading the others:

- `row_sha256` has a digest of every row.
- `table_sha256` is the digest of `row_sha256`.
- `header_sha256` covers `table_sha256`, and everything that belongs to no single row.
"""

import hashlib
import math
from collections.abc import Mapping
from itertools import pairwise
from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from seqviz.core.errors import SeqvizError
from seqviz.systems.token_rows.arrays import TokenRows
from seqviz.systems.token_rows.validation import DIGEST_BYTES

Arrays = Mapping[str, NDArray[Any]]

VERSION = "1"
METADATA = {"seqviz_token_rows": VERSION}
RESTORE_THE_FILE = "Copy it again from its source, or write it again."
# The fields with one entry for every row. A row's digest covers them in this order, and then its tokens.
PER_ROW_FIELDS = ("prompt_lengths", "prompt_sha256", "window_sha256", "row_authority_index", "task_intent_targets")

_ROW_DOMAIN = b"seqviz.token_rows.row.v1\0"
_HEADER_DOMAIN = b"seqviz.token_rows.header.v1\0"
_HEADER_START = 8
_MAX_HEADER_BYTES = 65_536
_DTYPES: dict[str, np.dtype[Any]] = {
    "I32": np.dtype("<i4"),
    "I64": np.dtype("<i8"),
    "U8": np.dtype("u1"),
    "F32": np.dtype("<f4"),
}
# The dtype and shape of every tensor. In a shape, "N" is the number of rows, and None is any size from 1.
_TENSORS: dict[str, tuple[str, tuple[int | str | None, ...]]] = {
    "token_ids": ("I32", (None,)),
    "row_offsets": ("I64", ("N + 1",)),
    "prompt_lengths": ("I32", (None,)),
    "prompt_sha256": ("U8", ("N", DIGEST_BYTES)),
    "window_sha256": ("U8", ("N", DIGEST_BYTES)),
    "authority_sha256": ("U8", (None, 2, DIGEST_BYTES)),
    "row_authority_index": ("I32", ("N",)),
    "global_cursor_start": ("I64", (1,)),
    "task_intent_targets": ("F32", ("N", None)),
    "row_sha256": ("U8", ("N", DIGEST_BYTES)),
    "table_sha256": ("U8", (DIGEST_BYTES,)),
    "header_sha256": ("U8", (DIGEST_BYTES,)),
}
_OPTIONAL_TENSORS = {"task_intent_targets"}


class _TensorEntry(BaseModel):
    """What a safetensors header says about one tensor."""

    model_config = ConfigDict(extra="forbid", strict=True)

    dtype: str
    shape: list[NonNegativeInt]
    data_offsets: list[NonNegativeInt] = Field(min_length=2, max_length=2)  # in bytes, from the header's end


class _Header(BaseModel):
    """A safetensors header. Every key but the metadata is a tensor's name."""

    model_config = ConfigDict(extra="allow")

    metadata: dict[str, str] = Field(alias="__metadata__")


def field_arrays(rows: TokenRows) -> dict[str, NDArray[Any]]:
    """Return the fields of the rows as arrays that share their memory."""
    arrays = {
        name: value.detach().numpy()
        for name, value in vars(rows).items()
        if name != "global_cursor_start" and value is not None
    }
    arrays["global_cursor_start"] = np.array([rows.global_cursor_start], dtype=np.int64)
    return arrays


def file_arrays(rows: TokenRows, row_sha256: NDArray[np.uint8] | None = None) -> dict[str, NDArray[Any]]:
    """Return every array of a file: the fields and the three levels of digest.

    Pass `row_sha256` for rows that were hashed earlier. Hashing them again would hide any change made since.
    """
    arrays = field_arrays(rows)
    arrays["row_sha256"] = row_digests(arrays, 0, len(rows)) if row_sha256 is None else row_sha256
    arrays["table_sha256"] = table_digest(arrays)
    arrays["header_sha256"] = header_digest(arrays)
    return arrays


def row_digests(arrays: Arrays, start: int, stop: int) -> NDArray[np.uint8]:
    """Compute the digests of the rows from `start` up to `stop`, as [rows, 32]. No other row is read."""
    fields = [arrays[name][start:stop] for name in PER_ROW_FIELDS if name in arrays]
    field_bytes = np.hstack([field.reshape(stop - start, -1).view(np.uint8) for field in fields])  # [rows, bytes]
    token_ids = arrays["token_ids"].data
    row_offsets = arrays["row_offsets"][start : stop + 1].tolist()
    digests = bytearray()
    for row_bytes, (row_start, row_end) in zip(field_bytes, pairwise(row_offsets), strict=True):
        digest = hashlib.sha256(_ROW_DOMAIN + row_bytes.tobytes())
        # Slicing would clip a damaged offset, and the row might still match. Without its tokens it cannot.
        if 0 <= row_start < row_end <= len(token_ids):
            digest.update(token_ids[row_start:row_end])
        digests += digest.digest()
    return np.frombuffer(digests, np.uint8).reshape(-1, DIGEST_BYTES)


def table_digest(arrays: Arrays) -> NDArray[np.uint8]:
    digest = hashlib.sha256(arrays["row_sha256"].data)
    return np.frombuffer(bytearray(digest.digest()), np.uint8)


def header_digest(arrays: Arrays) -> NDArray[np.uint8]:
    row_and_token_counts = np.array([len(arrays["prompt_lengths"]), len(arrays["token_ids"])], dtype="<u8")
    digest = hashlib.sha256(_HEADER_DOMAIN)
    digest.update(row_and_token_counts.data)
    for name in ("global_cursor_start", "table_sha256", "authority_sha256"):
        digest.update(arrays[name].data)
    return np.frombuffer(bytearray(digest.digest()), np.uint8)


def parse_file(content: bytes | mmap) -> Arrays:
    """Check a file's size and header, and return its tensors as views into `content`.

    The safetensors library is not used, because it would copy an upload and would not say that a file is cut short.
    """
    header_size = int.from_bytes(content[:_HEADER_START], "little")
    header_end = _HEADER_START + min(header_size, _MAX_HEADER_BYTES)
    if len(content) < header_end:
        raise SeqvizError(f"the file is cut short inside its header. {RESTORE_THE_FILE}", code="truncated")
    entries = _parse_header(content[_HEADER_START:header_end])
    _check_tensors(entries)
    data_start = _HEADER_START + header_size
    _check_file_size(len(content), expected=data_start + _data_size(entries))

    arrays = {}
    for name, entry in entries.items():
        offset = data_start + entry.data_offsets[0]
        arrays[name] = np.frombuffer(content, _DTYPES[entry.dtype], math.prod(entry.shape), offset).reshape(entry.shape)
    if not np.array_equal(header_digest(arrays), arrays["header_sha256"]):
        raise _altered_error("its sizes, cursor or authority table no longer match their digest")
    return arrays


def _parse_header(text: bytes) -> dict[str, _TensorEntry]:
    try:
        header = _Header.model_validate_json(text)
        version = header.metadata["seqviz_token_rows"]
    except (ValidationError, KeyError):
        raise SeqvizError(
            f"this is not a token-row file, or its header is damaged. {RESTORE_THE_FILE}", code="altered"
        ) from None
    if version != VERSION:
        raise SeqvizError(
            f"the file has version {version[:20]!r}, but this seqviz reads {VERSION}. Upgrade seqviz.", code="version"
        )
    try:
        return {name: _TensorEntry.model_validate(entry) for name, entry in (header.model_extra or {}).items()}
    except ValidationError:
        raise _altered_error("its header cannot be read") from None


def _check_tensors(entries: Mapping[str, _TensorEntry]) -> None:
    """Require exactly the tensors of the format, with their dtypes and shapes."""
    unknown = entries.keys() - _TENSORS.keys()
    missing = _TENSORS.keys() - entries.keys() - _OPTIONAL_TENSORS
    if unknown or missing:
        name = min(unknown | missing)
        raise _altered_error(f"the tensor {name[:60]!r} is {'unknown' if name in unknown else 'missing'}")
    row_count = math.prod(entries["prompt_lengths"].shape)
    for name, entry in entries.items():
        dtype, shape = _TENSORS[name]
        if entry.dtype != dtype or not _shape_matches(entry.shape, shape, row_count):
            raise _altered_error(f"the type or shape of {name} is wrong")


def _shape_matches(shape: list[int], expected: tuple[int | str | None, ...], row_count: int) -> bool:
    if len(shape) != len(expected):
        return False
    named_sizes = {"N": row_count, "N + 1": row_count + 1}
    for size, expected_size in zip(shape, expected, strict=True):
        if expected_size is None:
            matches = size > 0
        elif isinstance(expected_size, str):
            matches = size == named_sizes[expected_size]
        else:
            matches = size == expected_size
        if not matches:
            return False
    return True


def _data_size(entries: Mapping[str, _TensorEntry]) -> int:
    """Return the bytes that the tensors take. They must lie end to end, with no gap and no overlap."""
    start = 0
    for entry in sorted(entries.values(), key=lambda entry: entry.data_offsets):
        end = start + math.prod(entry.shape) * _DTYPES[entry.dtype].itemsize
        if entry.data_offsets != [start, end]:
            raise _altered_error("its tensors do not lie end to end")
        start = end
    return start


def _check_file_size(size: int, expected: int) -> None:
    details = f"it has {size:,} bytes, not {expected:,}. {RESTORE_THE_FILE}"
    if size < expected:
        raise SeqvizError(f"the file is cut short: {details}", code="truncated")
    if size > expected:
        raise SeqvizError(f"the file has grown: {details}", code="altered")


def _altered_error(evidence: str) -> SeqvizError:
    return SeqvizError(f"the file was changed after it was written: {evidence}. {RESTORE_THE_FILE}", code="altered")
