"""A batch's layout and layers, saved beside its tensors, so that it opens again unchanged."""

import hashlib
import json
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from seqviz.core import limits
from seqviz.core.batch import Batch, Layer, Traits
from seqviz.core.batch.layers import Basis, LayerKind
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding, Layout, Loss, Modality, Mode, Severity
from seqviz.core.layout.table import Slices
from seqviz.core.masks import Mask
from seqviz.core.masks.mask import AppliedRule
from seqviz.core.rules.expression import bind_layer
from seqviz.core.rules.parsing import parse_rule
from seqviz.core.run_lengths import ints, offsets
from seqviz.formats.dumps import bounds, records
from seqviz.formats.dumps.fields import Array, Dump
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.formats.dumps.recipe import Recipe, recipe_of
from seqviz.formats.dumps.records import require, require_sound_mask, within, written
from seqviz.formats.dumps.schemas import BoolArray, IntArray, Number, Stored, StoredLayout, StoredMask

VERSION = 2
_READABLE_VERSIONS = (1, 2)
_SCALAR_FIELDS = ("position_basis", "estimated", "time_margin")  # the fields of `Batch` that are saved as they are
_MASK_FIELDS = {"make_mask": "mask", "make_every_head": "every_head", "make_intended": "intended"}  # as they are saved


class _Rule(Stored):
    """The fields of `AppliedRule`. A function is not saved, though its mask is."""

    text: str
    layer: int = Field(ge=0, lt=limits.LAYERS)
    base: StoredMask


class _Layer(Stored):
    """The fields of `Layer`. One that a file lacks keeps the default of `Layer`."""

    mask: StoredMask
    rule: _Rule | None = None
    basis: Basis
    kind: LayerKind
    name: str = ""
    assumption: str = ""
    needs: tuple[str, ...] = ()
    undecided: str = ""
    leak_severity: Severity = "error"
    leak_cause: str = ""
    leak_fix: str = ""
    every_head: StoredMask | None = None
    intended: StoredMask | None = None


class _Snapshot(Stored):
    """What `snapshot_of` writes. The fields that version 1 may lack have defaults."""

    version: int
    tensors_sha256: str
    arrays: str
    layout: StoredLayout
    layers: list[_Layer]
    layer_order: list[int] = Field(min_length=1, max_length=limits.LAYERS)
    zeroed: tuple[IntArray, IntArray]
    other_loss: BoolArray | None
    traits: Traits
    findings: tuple[Finding, ...]
    position_basis: Basis
    estimated: bool
    time_margin: Number
    packer_output: bool = False
    not_observed: tuple[tuple[str, str], ...] = ()
    assumptions: tuple[str, ...] = ()
    recipe: Recipe | None = None


def snapshot_of(batch: Batch, dump: Dump) -> dict[str, Any]:
    """Write the batch's layout and layers as JSON data, with a hash of `dump`, the values that are saved with them."""
    arrays: dict[str, Array] = {}
    layers = list(batch.distinct_layers)
    parts = {
        "layout": written(batch.layout, arrays),
        "layers": [_written_layer(layer, arrays) for layer in layers],
        "layer_order": [layers.index(layer) for layer in batch.layers] or [0],
        "zeroed": written(batch.zeroed, arrays),
        "other_loss": written(batch.other_loss, arrays),
        "packer_output": batch.to_check().part(DumpInputs) is None,
        "not_observed": batch.not_observed,
        "traits": asdict(batch.traits),
        "findings": [asdict(finding) for finding in batch.findings],
        **{name: getattr(batch, name) for name in _SCALAR_FIELDS},
    }
    if batch.assumptions:
        parts["assumptions"] = batch.assumptions
    plain = json.loads(json.dumps(parts))
    packed_arrays, recipe = records.packed(arrays), recipe_of(batch)
    if recipe and len(packed_arrays) + len(recipe.files) <= records.MOST_CHARACTERS:
        plain["recipe"] = recipe.model_dump(mode="json")
    return {"version": VERSION, "tensors_sha256": _digest(dump, VERSION), "arrays": packed_arrays, **plain}


def _written_layer(layer: Layer, arrays: dict[str, Array]) -> dict[str, Any]:
    description = {field.name: getattr(layer, field.name) for field in fields(Layer) if field.name not in _MASK_FIELDS}
    if rule := layer.rule:
        description["rule"] = {"text": rule.text, "layer": rule.layer, "base": written(rule.base, arrays)}
    masks = {"mask": layer.mask}
    if layer.make_every_head:
        masks["every_head"] = layer.make_every_head()
    if layer.make_intended:
        masks["intended"] = layer.make_intended()
    return description | {name: written(mask, arrays) for name, mask in masks.items()}


def restored(dump: Dump) -> Batch | None:
    """Rebuild a batch from the dump's snapshot. Return None if the tensors have changed since it was saved."""
    saved = dump.snapshot
    try:
        if saved["version"] not in _READABLE_VERSIONS:
            raise SeqvizError(f"its saved layout has a version that is not 1 to {VERSION}. Upgrade seqviz.")
        if saved["tensors_sha256"] != _digest(dump, saved["version"]):
            return None
        return _batch(_Snapshot.model_validate(saved, context=records.unpacked(saved["arrays"])))
    except SeqvizError:
        raise
    except Exception:  # damage can lie anywhere in it
        raise SeqvizError("its saved layout is damaged. Save the batch again.") from None


def holds_packer_output(dump: Dump) -> bool:
    """For a dump whose snapshot has been restored: whether seqviz made its tensors. Version 1 does not say."""
    return dump.snapshot.get("packer_output") is True


def _batch(saved: Any) -> Batch:
    """`saved` is a validated `_Snapshot`, in which layouts, masks and arrays have replaced their stored forms."""
    layout = saved.layout
    _require_sound(layout)
    layers = []
    for layer in saved.layers:
        described = {name: getattr(layer, name) for name in layer.model_fields_set - {"rule", *_MASK_FIELDS.values()}}
        for field_name, saved_name in _MASK_FIELDS.items():
            if (mask := getattr(layer, saved_name)) is not None:
                require_sound_mask(mask, layout.length)
                described[field_name] = partial(_itself, mask)
        described["make_mask"] = partial(_itself, _with_rule(layer.mask, layer.rule))
        layers.append(Layer(**described))
    batch = Batch(
        layout=layout,
        layers=tuple(layers[number] for number in saved.layer_order),
        zeroed=saved.zeroed,
        other_loss=saved.other_loss,
        not_observed=saved.not_observed,
        assumptions=saved.assumptions,
        traits=saved.traits,
        findings=saved.findings,
        parts=(saved.recipe,) if saved.recipe else (),
        **{name: getattr(saved, name) for name in _SCALAR_FIELDS},
    )
    rows = len(layout.row_lens)
    require(batch.other_loss is None or batch.other_loss.shape == (rows,))
    require(all(0 <= finding.row < rows for finding in batch.findings))
    require(all(abs(token) < 2**63 for finding in batch.findings for token in finding.tokens))
    require(batch.traits.splits or not batch.traits.image_shares_position)
    return batch


def _with_rule(mask: Mask, rule: Any) -> Mask:
    """Attach a saved `_Rule`, if there is one. It only explains the mask, which is not built again."""
    if rule is None:
        return mask
    require_sound_mask(rule.base, mask.length)
    if rule.text:
        bind_layer(parse_rule(rule.text), rule.layer)
    return replace(mask, rule=AppliedRule(rule.text, rule.layer, rule.base))


def _itself(mask: Mask) -> Mask:
    """A `make_mask` for a mask that already exists. Unlike a lambda, a partial of this can be pickled."""
    return mask


def _digest(dump: Dump, version: int) -> str:
    """Hash the dump's keys and values and, from version 2, their dtypes and shapes."""
    digest = hashlib.sha256()
    for key in sorted(dump.fields):
        digest.update(key.encode(errors="replace") + hashlib.sha256(dump.fields[key].fingerprint()).digest())
        if version > 1:
            digest.update(dump.fields[key].form().encode())
    return digest.hexdigest()


def _require_sound(layout: Layout) -> None:
    """Check that a layout from a file is consistent, so that no later code indexes outside its arrays."""
    table, splits = layout.segments, layout.splits
    bounds.require_tokens(layout.length)
    for columns in (table, splits):
        require(all(getattr(columns, field.name).shape == (len(columns),) for field in fields(columns)))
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
    if loss := layout.measured_loss:
        require(all(array.shape == (layout.length,) for array in (loss.targets, loss.weights, loss.may_be_zero)))
        require(not np.isinf(loss.weights).any())
    for comparison in layout.comparisons:
        modules = len(comparison.modules)
        require(comparison.differences.shape == (modules, layout.length) and (comparison.tolerances > 0).all())
        require({comparison.tolerances.shape, comparison.is_result.shape, comparison.is_pooled.shape} == {(modules,)})
    for contents in (layout.ids, layout.labels):
        if isinstance(contents, Slices):
            require(contents.values is None or contents.values.shape == (layout.length,))
        elif contents is not None:
            sizes = ints([-1 if ids is None else len(ids) for ids in contents])[table.content]
            require(((sizes < 0) | (sizes >= table.length)).all())
