"""A dump's `attention_mask`: one flag for each key, or one for each pair."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.masks.dense import BLOCKS_AT
from seqviz.core.run_lengths import Bools, Ints
from seqviz.formats.dumps.fields import Array
from seqviz.formats.dumps.full_mask import FullMask, first_own_key, of_given, of_tensor
from seqviz.formats.dumps.given_masks import GivenMask
from seqviz.formats.dumps.keys import DumpInputs

__all__ = ["FullMask", "KeyMask", "masks_by_type", "read_mask"]


@dataclass(frozen=True, eq=False)
class KeyMask:
    kept: Bools  # [N], as the model reads it
    inverted: Bools  # [rows]
    padding: Bools  # [N], as it was meant
    numbers: Ints | None  # where the mask numbers the documents 1, 2, 3


def masks_by_type(inputs: DumpInputs, row_edges: Ints, ids: Ints | None) -> dict[str, KeyMask | FullMask | None]:
    """From a dict of masks by layer type. A type whose mask is None attends as if there were no mask."""
    masks: dict[str, KeyMask | FullMask | None] = {key.rpartition(".")[2]: None for key in inputs.dump.null_masks}
    for role in inputs.roles:
        if role.startswith("attention_mask."):
            # Read as if it were the only one, so that notes and messages carry its own key.
            alone = replace(inputs, roles={**inputs.roles, "attention_mask": inputs[role]})
            by_key, full = read_mask(alone, row_edges, ids)
            masks[role.partition(".")[2]] = by_key or full
    return dict(sorted(masks.items()))


def read_mask(inputs: DumpInputs, row_edges: Ints, ids: Ints | None) -> tuple[KeyMask | None, FullMask | None]:
    if "attention_mask" not in inputs:
        return None, None
    field, lens = inputs["attention_mask"], np.diff(row_edges)
    if isinstance(field.raw, GivenMask):
        return None, of_given(inputs, lens, ids)
    shape, rows, width = field.shape, len(lens), int(lens[0])
    even = bool((lens == width).all()) and len(shape) > 0
    if even and len(shape) == 4 and shape[2] == 1 and field.values.dtype.kind == "f" and (field.values == 1).any():
        # This one is added to the scores as it stands, so its ones keep nothing.
        shape = (*shape[:2], width, shape[3])
        field = replace(field, raw=np.broadcast_to(field.values, shape))
    size = math.prod(shape)
    by_key = len(shape) <= 2 or shape[-2] == 1 or shape[-1] == width != shape[-2]
    if by_key and size == row_edges[-1]:
        return _key_mask(inputs, field.values.ravel(), row_edges, ids), None
    if even and (keys := shape[-1]) >= width:
        if by_key and size == rows * keys and shape[0] in (rows, keys):
            past = first_own_key(inputs, keys, width)
            return _key_mask(inputs, field.values[..., past : past + width].ravel(), row_edges, ids), None
        count = shape[0] if len(shape) > 2 else 1
        if 2 <= len(shape) <= 4 and size and shape[-2] == width and count in (1, rows):
            field = field.reshaped((count, size // (count * width * keys), width, keys))
            return None, of_tensor(inputs, field, rows, ids, partial(_keeps, inputs, may_block=True))
    raise SeqvizError(
        f"{field.key}: its shape is {list(inputs['attention_mask'].shape)}, but the batch is [{rows}, {width}]. "
        f"Give [{rows}, {width}] or [{rows}, 1, {width}, {width}]."
    )


def _keeps(inputs: DumpInputs, additive: bool, may_block: bool) -> Callable[[Array], Bools]:
    """`may_block`: whether this is a mask in which, by some conventions, true blocks."""
    if additive:
        inputs.note("attention_mask", f"added to the scores; {BLOCKS_AT} or less blocks")
        return lambda values: values > BLOCKS_AT
    if inputs.traits.true_blocks and may_block:
        inputs.note("attention_mask", "true blocks, as in Megatron")
        return lambda values: values == 0
    inputs.note("attention_mask", "true or 1 keeps")
    return lambda values: values if values.dtype.kind == "b" else values != 0


def _key_mask(inputs: DumpInputs, values: Array, row_edges: Ints, ids: Ints | None) -> KeyMask:
    extended = values.dtype.kind == "f" and inputs["attention_mask"].values.ndim == 4
    kept = _keeps(inputs, extended or float(values.min()) <= BLOCKS_AT, values.dtype.kind == "b")(values)
    numbers = None
    if values.max() > 1 and values.min() >= 0:
        inputs.note("attention_mask", "numbers the samples; 0 is padding")
        numbers = np.nan_to_num(values).clip(0, 2**31).astype(np.int64)
    inverted = np.zeros(len(row_edges) - 1, dtype=bool)
    if ids is not None and not kept.all():
        (kept_low, kept_high), (low, high) = (_id_range(ids, each, row_edges) for each in (kept, ~kept))
        pad = inputs.model_config.pad_token_id
        hides_text = low < high if pad is None else (low <= high) & ((low != pad) | (high != pad))
        inverted = hides_text & (kept_low == kept_high) & (pad is None or kept_low == pad)
        # A row without padding is all zeros once inverted.
        if inverted.any() or not kept.any():
            inverted |= hides_text & (kept_low > kept_high)
    return KeyMask(kept, inverted, kept == np.repeat(inverted, np.diff(row_edges)), numbers)


def _id_range(ids: Ints, chosen: Bools, row_edges: Ints) -> tuple[Ints, Ints]:
    """Each row's lowest and highest id among the chosen tokens."""
    return (
        np.minimum.reduceat(np.where(chosen, ids, 2**62), row_edges[:-1]),
        np.maximum.reduceat(np.where(chosen, ids, -(2**62)), row_edges[:-1]),
    )
