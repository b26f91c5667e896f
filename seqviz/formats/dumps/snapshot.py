"""A batch's layout and layers, saved beside its tensors, so that it opens again unchanged."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import partial
from typing import Any

import numpy as np

from seqviz.core import limits
from seqviz.core.batch import Batch, Layer, Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding, Layout, Loss, Modality, Mode
from seqviz.core.layout.table import Slices
from seqviz.core.masks import Mask
from seqviz.core.run_lengths import ints, offsets
from seqviz.formats.dumps import bounds, records
from seqviz.formats.dumps.fields import Array, Dump
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.formats.dumps.records import require, require_sound_mask, within, written
from seqviz.formats.dumps.typed import typed

VERSION = 2
_READABLE_VERSIONS = (1, 2)
_PLAIN = ("position_basis", "estimated", "time_margin")


def snapshot_of(batch: Batch, dump: Dump) -> dict[str, Any]:
    """Plain data. `dump` is what is saved with it."""
    arrays: dict[str, Array] = {}
    layers = list(batch.distinct_layers)
    parts = {
        "layout": written(batch.layout, arrays),
        "layers": [
            {each.name: getattr(layer, each.name) for each in fields(Layer)[1:]} | {"mask": written(layer.mask, arrays)}
            for layer in layers
        ],
        "layer_order": [layers.index(layer) for layer in batch.layers] or [0],
        "zeroed": written(batch.zeroed, arrays),
        "other_loss": written(batch.other_loss, arrays),
        "packer_output": batch.to_check().part(DumpInputs) is None,
        "not_observed": batch.not_observed,
        "traits": asdict(batch.traits),
        "findings": [asdict(finding) for finding in batch.findings],
        **{name: getattr(batch, name) for name in _PLAIN},
    }
    plain = json.loads(json.dumps(parts))
    return {"version": VERSION, "tensors_sha256": _digest(dump, VERSION), "arrays": records.packed(arrays), **plain}


def restored(dump: Dump) -> Batch | None:
    """None if the tensors are no longer those that it was saved with."""
    saved = dump.snapshot
    try:
        if saved["version"] not in _READABLE_VERSIONS:
            raise SeqvizError(f"its saved layout has a version that is not 1 to {VERSION}. Upgrade seqviz.")
        if saved["tensors_sha256"] != _digest(dump, saved["version"]):
            return None
        return _batch(saved, partial(records.read, arrays=records.unpacked(saved["arrays"])))
    except SeqvizError:
        raise
    except Exception:  # damage can lie anywhere in it
        raise SeqvizError("its saved layout is damaged. Save the batch again.") from None


def holds_packer_output(dump: Dump) -> bool:
    """For a dump whose snapshot has been restored: whether seqviz made its tensors. Version 1 does not say."""
    return dump.snapshot.get("packer_output") is True


def _batch(saved: Mapping[str, Any], read: Any) -> Batch:
    layout = read(saved["layout"])
    _require_sound(layout)
    layers = []
    for each in saved["layers"]:
        mask = read(each["mask"])
        require_sound_mask(mask, layout.length)
        own: dict[str, Any] = {
            key: tuple(value) if key == "needs" else value for key, value in each.items() if key != "mask"
        }
        layers.append(typed(Layer, make_mask=partial(_itself, mask), **own))
    require(0 < len(saved["layer_order"]) <= limits.LAYERS)
    batch = typed(
        Batch,
        layout=layout,
        layers=tuple(layers[number] for number in saved["layer_order"]),
        zeroed=read(saved["zeroed"]),
        other_loss=read(saved["other_loss"]),
        not_observed=tuple((str(name), str(needs)) for name, needs in saved.get("not_observed", ())),
        traits=typed(Traits, **saved["traits"]),
        findings=tuple(typed(Finding, **each | {"tokens": tuple(each["tokens"])}) for each in saved["findings"]),
        **{name: saved[name] for name in _PLAIN},
    )
    rows = len(layout.row_lens)
    require(batch.other_loss is None or batch.other_loss.shape == (rows,))
    require(all(0 <= each.row < rows for each in batch.findings))
    require(batch.traits.splits or not batch.traits.image_shares_position)
    return batch


def _itself(mask: Mask) -> Mask:
    return mask


def _digest(dump: Dump, version: int) -> str:
    digest = hashlib.sha256()
    for key in sorted(dump.fields):
        digest.update(key.encode(errors="replace") + hashlib.sha256(dump.fields[key].fingerprint()).digest())
        if version > 1:
            digest.update(dump.fields[key].form().encode())
    return digest.hexdigest()


def _require_sound(layout: Layout) -> None:
    table, splits = layout.segments, layout.splits
    bounds.require_tokens(layout.length)
    for own in (table, splits):
        require(all(getattr(own, each.name).shape == (len(own),) for each in fields(own)))
    require(min(table.length.min(), table.height.min(), table.width.min()) > 0)
    require(np.array_equal(offsets(table.length), np.append(table.start, layout.length)))
    require(np.array_equal(offsets(splits.length), np.append(splits.start, layout.length)))
    require(layout.row_lens.sum() == layout.length and within(table.sample + 1, limits.SAMPLES + 1))
    counts = {"kind": len(layout.kinds), "split": len(splits), "content": len(layout.ids)}
    counts |= {"modality": len(Modality), "loss": len(Loss)}
    require(all(within(getattr(table, name), count) for name, count in counts.items()))
    require(within(splits.mode, len(Mode)) and within(splits.document, len(layout.document_lens)))
    require(layout.given_positions is None or layout.given_positions.shape == (layout.position_rows, layout.length))
    require(layout.text_positions is None or layout.text_positions.shape == (layout.length,))
    for contents in (layout.ids, layout.labels):
        if isinstance(contents, Slices):
            require(contents.values is None or contents.values.shape == (layout.length,))
        elif contents is not None:
            sizes = ints([-1 if each is None else len(each) for each in contents])[table.content]
            require(((sizes < 0) | (sizes >= table.length)).all())
