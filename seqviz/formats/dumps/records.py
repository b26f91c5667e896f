"""Layouts and masks as plain data and arrays, and back."""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from seqviz.core import limits
from seqviz.core.layout import Kind, Layout, Modality
from seqviz.core.layout.parts import Ids
from seqviz.core.layout.table import Segments, Slices, Splits, as_array
from seqviz.core.masks import Blocks, Mask, Reason
from seqviz.core.masks.bitmaps import Bitmaps
from seqviz.core.masks.staleness import Staleness
from seqviz.core.masks.windows import Grid, Window
from seqviz.core.run_lengths import ints, offsets
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.typed import typed

Array = NDArray[Any]

_MOST_CHARACTERS = 90_000_000  # safetensors refuses a header of 100 MB
# The only classes that a file can have built. A field that is added to one needs a default, for older files.
_RECORDS = {
    each.__name__: each for each in (Layout, Segments, Splits, Slices, Mask, Blocks, Grid, Window, Bitmaps, Staleness)
}
_NONE, _RANGE, _VALUES = range(3)


def packed(arrays: dict[str, Array]) -> str:
    text = base64.b64encode(zlib.compress(safetensors.numpy.save(arrays), 1)).decode()
    limits.require_within(len(text), _MOST_CHARACTERS, "bytes of saved layout and masks", "Save fewer rows.")
    return text


def unpacked(text: str) -> dict[str, Array]:
    return safetensors.numpy.load(zlib.decompressobj().decompress(base64.b64decode(text), bounds.UNPACKED_BYTES))


def as_text(value: Any) -> str:
    arrays: dict[str, Array] = {}
    plain = json.dumps(written(value, arrays), separators=(",", ":"))
    return f"{packed(arrays)}:{plain}"


def of_text(text: str) -> Any:
    arrays, _, plain = text.partition(":")
    return read(json.loads(plain), unpacked(arrays))


def written(value: Any, arrays: dict[str, Array]) -> Any:
    """JSON in which each array is a key of `arrays`."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        words, codes = np.unique(value.astype(str), return_inverse=True)
        return {"words": words.tolist(), "codes": written(codes, arrays)}
    if isinstance(value, np.ndarray):
        arrays[key := str(len(arrays))] = np.array(value, order="C")
        return {"array": key}
    if isinstance(value, Kind):
        return {"kind": list(value)}
    if is_dataclass(value):
        own = {each.name: getattr(value, each.name) for each in fields(value)}
        contents = {name for name in ("ids", "labels") if isinstance(own.get(name), tuple)}
        parts = {name: (_contents if name in contents else written)(each, arrays) for name, each in own.items()}
        return {"record": type(value).__name__, "fields": parts}
    if isinstance(value, tuple):
        return [written(each, arrays) for each in value]
    return value.item() if isinstance(value, np.generic) else value


def _contents(contents: Sequence[Ids | None], arrays: dict[str, Array]) -> Any:
    """A range stays one, since it stands in for ids that nobody knows."""
    forms = [_NONE if each is None else _RANGE if isinstance(each, range) else _VALUES for each in contents]
    parts = [
        ints([]) if each is None else ints([each.start, each.stop, each.step] if form == _RANGE else as_array(each))  # type: ignore[union-attr]
        for each, form in zip(contents, forms, strict=True)
    ]
    columns = ints(forms), offsets([len(each) for each in parts]), np.concatenate([ints([]), *parts])
    return {"contents": written(columns, arrays)}


def read(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"array": key}:
            return arrays[key]
        case {"words": words, "codes": codes}:
            return np.array(list(map(str, words)), dtype=object)[read(codes, arrays)]
        case {"kind": [modality, label, unit, grid, role]}:
            return Kind(Modality(modality), str(label), str(unit), bool(grid), str(role))
        case {"contents": columns}:
            forms, edges, values = read(columns, arrays)
            parts = zip(forms.tolist(), np.split(values, edges[1:-1]), strict=False)
            return tuple(None if form == _NONE else range(*own) if form == _RANGE else own for form, own in parts)
        case {"record": name, "fields": own}:
            own = {key: read(each, arrays) for key, each in own.items()}
            if name == "Blocks" and "floor" not in own:  # older files have none
                own["floor"] = -own["q1"]
            return typed(_RECORDS[name], **own)
        case list():
            return tuple(read(each, arrays) for each in value)
    return value


def require_sound_mask(mask: Mask, length: int) -> None:
    blocks = mask.blocks
    require(mask.length == length and 0 <= mask.first_query <= length and within(blocks.reason, len(Reason)))
    columns = [getattr(blocks, each.name) for each in fields(blocks) if each.name != "grids"]
    require(all(each.shape == (len(blocks),) and each.dtype.kind == "i" for each in columns))
    require(all(within(side, length + 1) for side in (blocks.q0, blocks.q1, blocks.k0, blocks.k1)))
    require(mask.count() >= 0)


def within(values: Array, count: int) -> bool:
    return bool(((values >= 0) & (values < count)).all())


def require(condition: Any) -> None:
    """Whoever reads a file turns any exception into its own message."""
    if not condition:
        raise ValueError
