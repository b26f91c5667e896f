"""Writing layouts and masks as plain data and arrays. `schemas.py` reads them back."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter

from seqviz.core import limits
from seqviz.core.layout import Kind
from seqviz.core.layout.parts import Ids
from seqviz.core.layout.table import as_array
from seqviz.core.masks import Mask, Reason
from seqviz.core.masks.staleness import Staleness
from seqviz.core.run_lengths import ints, offsets
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.schemas import LISTED_IDS, NO_IDS, RANGE_OF_IDS, StoredMask, StoredStaleness

Array = NDArray[Any]

MOST_CHARACTERS = 90_000_000  # safetensors refuses a header of 100 MB
_MASK_TEXT: TypeAdapter[Any] = TypeAdapter(
    tuple[tuple[StoredMask, ...], str, StoredStaleness | None], config=ConfigDict(defer_build=True)
)


def packed(arrays: dict[str, Array]) -> str:
    """Write arrays as text: safetensors, compressed and then base64-encoded."""
    text = base64.b64encode(zlib.compress(safetensors.numpy.save(arrays), 1)).decode()
    limits.require_within(len(text), MOST_CHARACTERS, "bytes of saved layout and masks", "Save fewer rows.")
    return text


def unpacked(text: str) -> dict[str, Array]:
    """Read what `packed` wrote, decompressing no more than the size limit."""
    return safetensors.numpy.load(zlib.decompressobj().decompress(base64.b64decode(text), bounds.UNPACKED_BYTES))


def as_text(value: Any) -> str:
    """Write a value as one string: its arrays, a colon, and the JSON that refers to them."""
    arrays: dict[str, Array] = {}
    plain = json.dumps(written(value, arrays), separators=(",", ":"))
    return f"{packed(arrays)}:{plain}"


def masks_of_text(text: str) -> tuple[tuple[Mask, ...], str, Staleness | None]:
    """Read a given mask that `as_text` wrote: its rows, how it was read, and where its tiles are stale."""
    arrays, _, plain = text.partition(":")
    return _MASK_TEXT.validate_python(json.loads(plain), context=unpacked(arrays))


def written(value: Any, arrays: dict[str, Array]) -> Any:
    """Convert a value to JSON data. Each array is added to `arrays`, and its key takes its place in the result."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        words, codes = np.unique(value.astype(str), return_inverse=True)
        return {"words": words.tolist(), "codes": written(codes, arrays)}
    if isinstance(value, np.ndarray):
        key = str(len(arrays))
        arrays[key] = np.array(value, order="C")
        return {"array": key}
    if isinstance(value, Kind):
        return {"kind": value._asdict()}
    if is_dataclass(value):
        parts = {}
        for field in fields(value):
            if not field.metadata.get("stored", True):
                continue
            member = getattr(value, field.name)
            if field.name in ("ids", "labels") and isinstance(member, tuple):
                parts[field.name] = _contents(member, arrays)
            else:
                parts[field.name] = written(member, arrays)
        return {"record": type(value).__name__, "fields": parts}
    if isinstance(value, tuple):
        return [written(member, arrays) for member in value]
    return value.item() if isinstance(value, np.generic) else value


def _contents(contents: Sequence[Ids | None], arrays: dict[str, Array]) -> Any:
    """Write each segment's ids or labels. A range stays a range, since it stands in for ids that nobody knows."""
    forms, parts = [], []
    for ids in contents:
        if ids is None:
            forms.append(NO_IDS)
            parts.append(ints([]))
        elif isinstance(ids, range):
            forms.append(RANGE_OF_IDS)
            parts.append(ints([ids.start, ids.stop, ids.step]))
        else:
            forms.append(LISTED_IDS)
            parts.append(ints(as_array(ids)))
    columns = ints(forms), offsets([len(part) for part in parts]), np.concatenate([ints([]), *parts])
    return {"contents": written(columns, arrays)}


def require_sound_mask(mask: Mask, length: int) -> None:
    """Check that a mask from a file is consistent, so that no later code indexes outside its arrays."""
    blocks = mask.blocks
    require(mask.length == length and 0 <= mask.first_query <= length and within(blocks.reason, len(Reason)))
    columns = [getattr(blocks, field.name) for field in fields(blocks) if field.name != "grids"]
    require(all(column.shape == (len(blocks),) and column.dtype.kind == "i" for column in columns))
    require(all(within(side, length + 1) for side in (blocks.q0, blocks.q1, blocks.k0, blocks.k1)))
    require(within(blocks.grid[blocks.gridded], len(blocks.grids)))
    require(mask.count() >= 0)


def within(values: Array, count: int) -> bool:
    """Whether every value is a valid index into `count` things."""
    return bool(((values >= 0) & (values < count)).all())


def require(condition: Any) -> None:
    """Raise a bare `ValueError`, which the caller turns into a message that the file is damaged."""
    if not condition:
        raise ValueError
