"""The token-row file: its tensors, its digests and its safetensors header. docs/systems/token-rows.md defines it."""

import hashlib
import math
from collections.abc import Mapping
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
AGAIN = "Copy it again from its source, or write it again."
# What a row's digest covers beside its tokens, in order.
PER_ROW = ("prompt_lengths", "prompt_sha256", "window_sha256", "row_authority_index", "task_intent_targets")

_ROW_DOMAIN, _HEADER_DOMAIN = b"seqviz.token_rows.row.v1\0", b"seqviz.token_rows.header.v1\0"
_LARGEST_HEADER = 65_536
_DTYPES: dict[str, np.dtype[Any]] = {
    "I32": np.dtype("<i4"),
    "I64": np.dtype("<i8"),
    "U8": np.dtype("u1"),
    "F32": np.dtype("<f4"),
}
# In a shape, None is any extent from 1, and "N" the number of rows.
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


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    dtype: str
    shape: list[NonNegativeInt]
    data_offsets: list[NonNegativeInt] = Field(min_length=2, max_length=2)


class _Header(BaseModel):
    model_config = ConfigDict(extra="allow")

    metadata: dict[str, str] = Field(alias="__metadata__")


def arrays_of(rows: TokenRows) -> dict[str, NDArray[Any]]:
    """Views of the fields."""
    fields = {name: value for name, value in vars(rows).items() if name != "global_cursor_start" and value is not None}
    arrays = {name: tensor.detach().numpy() for name, tensor in fields.items()}
    return arrays | {"global_cursor_start": np.array([rows.global_cursor_start], dtype=np.int64)}


def all_arrays(rows: TokenRows, row_sha256: NDArray[np.uint8] | None = None) -> dict[str, NDArray[Any]]:
    """All that a file holds. Rows that were hashed earlier bring their digests, so that no change is hidden."""
    arrays = arrays_of(rows)
    arrays["row_sha256"] = row_digests(arrays, 0, len(rows)) if row_sha256 is None else row_sha256
    arrays["table_sha256"] = table_digest(arrays)
    return arrays | {"header_sha256": header_digest(arrays)}


def row_digests(arrays: Arrays, start: int, stop: int) -> NDArray[np.uint8]:
    """[stop − start, 32]. Only these rows are read."""
    columns = [arrays[name][start:stop].reshape(stop - start, -1).view(np.uint8) for name in PER_ROW if name in arrays]
    model_config, tokens, edges = (
        np.hstack(columns),
        arrays["token_ids"].data,
        arrays["row_offsets"][start : stop + 1].tolist(),
    )
    digests = bytearray()
    for fact, first, last in zip(model_config, edges, edges[1:], strict=False):
        digest = hashlib.sha256(_ROW_DOMAIN + fact.tobytes())
        # A slice would forgive an offset that lies outside the tokens.
        if 0 <= first < last <= len(tokens):
            digest.update(tokens[first:last])
        digests += digest.digest()
    return np.frombuffer(digests, np.uint8).reshape(-1, DIGEST_BYTES)


def table_digest(arrays: Arrays) -> NDArray[np.uint8]:
    return np.frombuffer(bytearray(hashlib.sha256(arrays["row_sha256"].data).digest()), np.uint8)


def header_digest(arrays: Arrays) -> NDArray[np.uint8]:
    """Covers all that belongs to no one row."""
    digest = hashlib.sha256(_HEADER_DOMAIN)
    digest.update(np.array([len(arrays["prompt_lengths"]), len(arrays["token_ids"])], dtype="<u8").data)
    for name in ("global_cursor_start", "table_sha256", "authority_sha256"):
        digest.update(arrays[name].data)
    return np.frombuffer(bytearray(digest.digest()), np.uint8)


def mapped_arrays(content: bytes | mmap) -> Arrays:
    """Views into a file's bytes. The safetensors library would copy an upload, and not say that a file is cut short."""
    size = int.from_bytes(content[:8], "little")
    if len(content) < 8 + min(size, _LARGEST_HEADER):
        raise SeqvizError(f"the file is cut short inside its header. {AGAIN}", code="truncated")
    entries = _entries(content[8 : 8 + min(size, _LARGEST_HEADER)])
    end = 0
    for entry in sorted(entries.values(), key=lambda entry: entry.data_offsets):
        if entry.data_offsets != [end, end := end + math.prod(entry.shape) * _DTYPES[entry.dtype].itemsize]:
            raise _damaged("its tensors do not lie end to end")
    if len(content) != (whole := 8 + size + end):
        cause, code = ("is cut short", "truncated") if len(content) < whole else ("has grown", "altered")
        raise SeqvizError(f"the file {cause}: it has {len(content):,} bytes, not {whole:,}. {AGAIN}", code=code)
    arrays = {
        name: np.frombuffer(
            content, _DTYPES[entry.dtype], math.prod(entry.shape), 8 + size + entry.data_offsets[0]
        ).reshape(entry.shape)
        for name, entry in entries.items()
    }
    if not np.array_equal(header_digest(arrays), arrays["header_sha256"]):
        raise _damaged("its sizes, cursor or authority table no longer match their digest")
    return arrays


def _entries(text: bytes) -> dict[str, _Entry]:
    try:
        header = _Header.model_validate_json(text)
        version = header.metadata["seqviz_token_rows"]
    except (ValidationError, KeyError):
        raise SeqvizError(f"this is not a token-row file, or its header is damaged. {AGAIN}", code="altered") from None
    if version != VERSION:
        raise SeqvizError(
            f"the file has version {version[:20]!r}, but this seqviz reads {VERSION}. Upgrade seqviz.", code="version"
        )
    try:
        entries = {name: _Entry.model_validate(entry) for name, entry in (header.model_extra or {}).items()}
    except ValidationError:
        raise _damaged("its header cannot be read") from None
    if odd := (entries.keys() ^ _TENSORS.keys()) - ({"task_intent_targets"} - entries.keys()):
        raise _damaged(f"the tensor {min(odd)[:60]!r} is {'unknown' if min(odd) in entries else 'missing'}")
    rows = math.prod(entries["prompt_lengths"].shape)
    for name, entry in entries.items():
        dtype, shape = _TENSORS[name]
        known = {"N": rows, "N + 1": rows + 1}
        fits = len(shape) == len(entry.shape) and all(
            (found > 0 and extent in (None, found)) or known.get(str(extent)) == found
            for extent, found in zip(shape, entry.shape, strict=True)
        )
        if entry.dtype != dtype or not fits:
            raise _damaged(f"the type or shape of {name} is wrong")
    return entries


def _damaged(sign: str) -> SeqvizError:
    return SeqvizError(f"the file was changed after it was written: {sign}. {AGAIN}", code="altered")
