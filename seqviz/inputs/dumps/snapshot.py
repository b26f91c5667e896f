"""A batch's layout and layers, saved beside its tensors, so that it opens again unchanged."""

import base64
import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

from seqviz import limits
from seqviz.batch import Batch, Layer, Traits
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps import bounds
from seqviz.inputs.dumps.fields import Array, Dump
from seqviz.layout import Finding, Kind, Layout, Loss, Modality, Mode
from seqviz.layout.parts import Ids
from seqviz.layout.table import Segments, Slices, Splits, as_array
from seqviz.masks import Blocks, Mask, Reason
from seqviz.masks.bitmaps import Bitmaps
from seqviz.masks.windows import Grid, Window
from seqviz.runs import ints, offsets

VERSION = 1
_MOST_CHARACTERS = 90_000_000  # safetensors refuses a header of 100 MB
# The only classes that a file can have built. A field that is added to one needs a default, for older files.
_RECORDS = {each.__name__: each for each in (Layout, Segments, Splits, Slices, Mask, Blocks, Grid, Window, Bitmaps)}
_NONE, _RANGE, _VALUES = range(3)
_PLAIN = ("position_basis", "estimated", "time_margin")


def snapshot_of(batch: Batch, dump: Dump) -> dict[str, Any]:
    """Plain data. `dump` is what is saved with it."""
    arrays: dict[str, Array] = {}
    layers = list(batch.distinct_layers)
    parts = {
        "layout": _written(batch.layout, arrays),
        "layers": [
            {each.name: getattr(layer, each.name) for each in fields(Layer)[1:]}
            | {"mask": _written(layer.mask, arrays)}
            for layer in layers
        ],
        "layer_order": [layers.index(layer) for layer in batch.layers] or [0],
        "zeroed": _written(batch.zeroed, arrays),
        "other_loss": _written(batch.other_loss, arrays),
        "not_observed": batch.not_observed,
        "traits": asdict(batch.traits),
        "findings": [asdict(finding) for finding in batch.findings],
        **{name: getattr(batch, name) for name in _PLAIN},
    }
    packed = base64.b64encode(zlib.compress(safetensors.numpy.save(arrays), 1)).decode()
    limits.require_within(len(packed), _MOST_CHARACTERS, "bytes of saved layout and masks", "Save fewer rows.")
    return {"version": VERSION, "tensors_sha256": _digest(dump), "arrays": packed, **json.loads(json.dumps(parts))}


def restored(dump: Dump) -> Batch | None:
    """None if the tensors are no longer those that it was saved with."""
    saved = dump.snapshot
    try:
        if saved["version"] != VERSION:
            raise SeqvizError(f"its saved layout has another version than {VERSION}. Upgrade seqviz.")
        if saved["tensors_sha256"] != _digest(dump):
            return None
        unpacked = zlib.decompressobj().decompress(base64.b64decode(saved["arrays"]), bounds.UNPACKED_BYTES)
        return _batch(saved, partial(_read, arrays=safetensors.numpy.load(unpacked)))
    except SeqvizError:
        raise
    except Exception:  # damage can lie anywhere in it
        raise SeqvizError("its saved layout is damaged. Save the batch again.") from None


def _batch(saved: Mapping[str, Any], read: Any) -> Batch:
    layout = read(saved["layout"])
    _require_sound(layout)
    layers = []
    for each in saved["layers"]:
        mask = read(each["mask"])
        _require(mask.length == layout.length and _within(mask.blocks.reason, len(Reason)))
        _require(all(_within(getattr(mask.blocks, side), mask.length + 1) for side in ("q0", "q1", "k0", "k1")))
        _require(mask.count() >= 0)
        own: dict[str, Any] = {
            key: tuple(value) if key == "needs" else value for key, value in each.items() if key != "mask"
        }
        layers.append(Layer(partial(_itself, mask), **own))
    _require(0 < len(saved["layer_order"]) <= limits.LAYERS)
    return Batch(
        layout=layout,
        layers=tuple(layers[number] for number in saved["layer_order"]),
        zeroed=read(saved["zeroed"]),
        other_loss=read(saved["other_loss"]),
        not_observed=tuple((str(name), str(needs)) for name, needs in saved.get("not_observed", ())),
        traits=Traits(**saved["traits"]),
        findings=tuple(Finding(**each | {"tokens": tuple(each["tokens"])}) for each in saved["findings"]),
        **{name: saved[name] for name in _PLAIN},
    )


def _itself(mask: Mask) -> Mask:
    return mask


def _digest(dump: Dump) -> str:
    digest = hashlib.sha256()
    for key in sorted(dump.fields):
        digest.update(key.encode(errors="replace") + hashlib.sha256(dump.fields[key].fingerprint()).digest())
    return digest.hexdigest()


def _written(value: Any, arrays: dict[str, Array]) -> Any:
    """JSON in which each array is a key of `arrays`."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        words, codes = np.unique(value.astype(str), return_inverse=True)
        return {"words": words.tolist(), "codes": _written(codes, arrays)}
    if isinstance(value, np.ndarray):
        arrays[key := str(len(arrays))] = np.array(value, order="C")
        return {"array": key}
    if isinstance(value, Kind):
        return {"kind": list(value)}
    if is_dataclass(value):
        own = {each.name: getattr(value, each.name) for each in fields(value)}
        contents = {name for name in ("ids", "labels") if isinstance(own.get(name), tuple)}
        parts = {name: (_contents if name in contents else _written)(each, arrays) for name, each in own.items()}
        return {"record": type(value).__name__, "fields": parts}
    if isinstance(value, tuple):
        return [_written(each, arrays) for each in value]
    return value.item() if isinstance(value, np.generic) else value


def _contents(contents: Sequence[Ids | None], arrays: dict[str, Array]) -> Any:
    """A range stays one, since it stands in for ids that nobody knows."""
    forms = [_NONE if each is None else _RANGE if isinstance(each, range) else _VALUES for each in contents]
    parts = [
        ints([]) if each is None else ints([each.start, each.stop, each.step] if form == _RANGE else as_array(each))  # type: ignore[union-attr]
        for each, form in zip(contents, forms, strict=True)
    ]
    columns = ints(forms), offsets([len(each) for each in parts]), np.concatenate([ints([]), *parts])
    return {"contents": _written(columns, arrays)}


def _read(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"array": key}:
            return arrays[key]
        case {"words": words, "codes": codes}:
            return np.array(list(map(str, words)), dtype=object)[_read(codes, arrays)]
        case {"kind": [modality, label, unit, grid, role]}:
            return Kind(Modality(modality), str(label), str(unit), bool(grid), str(role))
        case {"contents": columns}:
            forms, edges, values = _read(columns, arrays)
            parts = zip(forms.tolist(), np.split(values, edges[1:-1]), strict=False)
            return tuple(None if form == _NONE else range(*own) if form == _RANGE else own for form, own in parts)
        case {"record": name, "fields": own}:
            own = {key: _read(each, arrays) for key, each in own.items()}
            if name == "Blocks" and "floor" not in own:  # older files have none
                own["floor"] = -own["q1"]
            return _RECORDS[name](**own)
        case list():
            return tuple(_read(each, arrays) for each in value)
    return value


def _require_sound(layout: Layout) -> None:
    table, splits = layout.segments, layout.splits
    bounds.require_tokens(layout.length)
    _require(len({len(getattr(table, each.name)) for each in fields(table)}) == 1)
    _require(min(table.length.min(), table.height.min(), table.width.min()) > 0)
    _require(np.array_equal(offsets(table.length), np.append(table.start, layout.length)))
    _require(np.array_equal(offsets(splits.length), np.append(splits.start, layout.length)))
    _require(layout.row_lens.sum() == layout.length and _within(table.sample + 1, limits.SAMPLES + 1))
    counts = {"kind": len(layout.kinds), "split": len(splits), "content": len(layout.ids)}
    counts |= {"modality": len(Modality), "loss": len(Loss)}
    _require(all(_within(getattr(table, name), count) for name, count in counts.items()))
    _require(_within(splits.mode, len(Mode)) and _within(splits.document, len(layout.document_lens)))
    _require(layout.given_positions is None or layout.given_positions.shape == (layout.position_rows, layout.length))


def _within(values: Array, count: int) -> bool:
    return bool(((values >= 0) & (values < count)).all())


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError
