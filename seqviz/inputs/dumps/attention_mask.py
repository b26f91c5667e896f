"""A dump's `attention_mask`: one flag for each key, or one for each pair."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqviz import limits
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps import bounds
from seqviz.inputs.dumps.fields import Array
from seqviz.inputs.dumps.keys import Inputs
from seqviz.masks import Blocks
from seqviz.masks.dense import dense_blocks
from seqviz.runs import Bools, Ints

BLOCKS_AT = -1000


@dataclass(frozen=True, eq=False)
class KeyMask:
    kept: Bools  # [N], as the model reads it
    inverted: Bools  # [rows]
    padding: Bools  # [N], as it was meant
    numbers: Ints | None  # where the mask numbers the documents 1, 2, 3


@dataclass(frozen=True, eq=False)
class FullMask:
    allowed: Bools  # [rows, Q, Q], without cached keys; rows that share a mask share its memory
    keyless: Bools  # [N]
    inverted: Bools  # [rows]
    not_additive: Bools  # [rows]
    padding: Bools  # [N]

    def blocks(self) -> Blocks:
        width = self.allowed.shape[1]
        shared = dense_blocks(self.allowed[0]) if not self.allowed.strides[0] else None
        parts, count = [], 0
        for row, allowed in enumerate(self.allowed):
            parts.append((dense_blocks(allowed) if shared is None else shared).shifted(row * width, row * width))
            count += len(parts[-1])
            limits.require_within(count, limits.KEY_RUNS, "runs of keys", "Save fewer rows of this mask.")
        return Blocks.join(*parts)


def masks_by_type(inputs: Inputs, row_edges: Ints, ids: Ints | None) -> dict[str, KeyMask | FullMask | None]:
    """From a dict of masks by layer type. A type whose mask is None attends as if there were no mask."""
    masks: dict[str, KeyMask | FullMask | None] = {key.rpartition(".")[2]: None for key in inputs.dump.null_masks}
    for role in inputs.roles:
        if role.startswith("attention_mask."):
            # Read as if it were the only one, so that notes and messages carry its own key.
            alone = replace(inputs, roles={**inputs.roles, "attention_mask": inputs[role]})
            by_key, full = read_mask(alone, row_edges, ids)
            masks[role.partition(".")[2]] = by_key or full
    return dict(sorted(masks.items()))


def read_mask(inputs: Inputs, row_edges: Ints, ids: Ints | None) -> tuple[KeyMask | None, FullMask | None]:
    if "attention_mask" not in inputs:
        return None, None
    field, lens = inputs["attention_mask"], np.diff(row_edges)
    values, rows, width = field.values, len(lens), int(lens[0])
    even = bool((lens == width).all()) and values.ndim > 0
    if even and values.ndim == 4 and values.shape[2] == 1 and values.dtype.kind == "f" and (values == 1).any():
        # This one is added to the scores as it stands, so its ones keep nothing.
        values = np.broadcast_to(values, (*values.shape[:2], width, values.shape[3]))
    by_key = values.ndim <= 2 or values.shape[-2] == 1 or values.shape[-1] == width != values.shape[-2]
    if by_key and values.size == row_edges[-1]:
        return _key_mask(inputs, values.ravel(), row_edges, ids), None
    if even and values.shape[-1] >= width:
        keys = values.shape[-1]
        if by_key and values.size == rows * keys and values.shape[0] in (rows, keys):
            return _key_mask(inputs, _own_keys(inputs, values, width).ravel(), row_edges, ids), None
        if 2 <= values.ndim <= 4 and values.size and values.shape[-2] == width:
            values = values.reshape(len(values) if values.ndim > 2 else 1, -1, width, keys)
            if len(values) in (1, rows):
                return None, _full_mask(inputs, values, rows, ids)
    raise SeqvizError(
        f"{field.key}: its shape is {list(field.values.shape)}, but the batch is [{rows}, {width}]. "
        f"Give [{rows}, {width}] or [{rows}, 1, {width}, {width}]."
    )


def _own_keys(inputs: Inputs, values: Array, width: int) -> Array:
    """Without the keys of a KV cache. A static cache also has empty slots after the batch's own."""
    spare, cached = values.shape[-1] - width, inputs.flat("cache_position")
    past = int(cached[0]) if cached is not None and len(cached) else inputs.facts.past_length
    past = past if past is not None and 0 <= past <= spare else spare
    return values[..., past : past + width]


def _keeps(inputs: Inputs, values: Array, additive: bool) -> Bools:
    if additive:
        inputs.note("attention_mask", f"added to the scores; {BLOCKS_AT} or less blocks")
        return values > BLOCKS_AT
    if inputs.traits.true_blocks and (values.dtype.kind == "b" or values.ndim > 1):
        inputs.note("attention_mask", "true blocks, as in Megatron")
        return values == 0
    inputs.note("attention_mask", "true or 1 keeps")
    return values if values.dtype.kind == "b" else values != 0


def _key_mask(inputs: Inputs, values: Array, row_edges: Ints, ids: Ints | None) -> KeyMask:
    extended = values.dtype.kind == "f" and inputs["attention_mask"].values.ndim == 4
    kept = _keeps(inputs, values, extended or float(values.min()) <= BLOCKS_AT)
    numbers = None
    if values.max() > 1 and values.min() >= 0:
        inputs.note("attention_mask", "numbers the documents; 0 is padding")
        numbers = np.nan_to_num(values).clip(0, 2**31).astype(np.int64)
    inverted = np.zeros(len(row_edges) - 1, dtype=bool)
    if ids is not None and not kept.all():
        (kept_low, kept_high), (low, high) = (_id_range(ids, each, row_edges) for each in (kept, ~kept))
        pad = inputs.facts.pad_token_id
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


def _full_mask(inputs: Inputs, values: Array, rows: int, ids: Ints | None) -> FullMask:
    """`values` is [1 or rows, heads, Q, K]. A pair counts as allowed if any head allows it."""
    width = values.shape[2]
    limits.require_within(rows * width * width, bounds.MASK_CELLS, "pairs in a mask", "Save fewer rows.")
    is_float = values.dtype.kind == "f"
    keeps: Array = _keeps(inputs, values, is_float or float(values.min()) <= BLOCKS_AT)
    keyless = np.asarray(~np.all(keeps.any(axis=3), axis=1))
    allowed = meant = _own_keys(inputs, keeps[:, 0] if keeps.shape[1] == 1 else keeps.max(axis=1), width)

    not_additive = np.zeros(len(values), dtype=bool)
    if is_float and (values.max(axis=(1, 2, 3)) == 1).any():
        ones = values == 1
        not_additive = (ones | (values == 0)).all(axis=(1, 2, 3)) & ones.any(axis=(1, 2, 3))
        meant = np.where(not_additive[:, None, None], _own_keys(inputs, ones[:, 0], width), allowed)

    # Padding is seen by no one. Tokens that others see, but that do not see themselves, tell of an inverted mask.
    blind = ~np.diagonal(meant, axis1=1, axis2=2)
    odd = (blind & meant.any(axis=1)).sum(axis=1)
    inverted = (odd > 0) & (2 * odd >= blind.sum(axis=1))
    if inverted.any():
        inverted &= np.triu(meant, 1).any(axis=(1, 2))
        meant = meant ^ inverted[:, None, None]

    def each_row(array: Any) -> Bools:
        return np.broadcast_to(array, (rows, *array.shape[1:]))

    hidden, alone = (each_row(each).ravel() for each in _unseen(meant))
    pad = inputs.facts.pad_token_id
    if ids is not None:
        repeated = (np.roll(alone, 1) & (np.roll(ids, 1) == ids)) | (np.roll(alone, -1) & (np.roll(ids, -1) == ids))
        # Without the pad's id, a lone token counts as padding only beside its like, or at the start of a row.
        repeated[::width] = True
        hidden = hidden | (alone & (repeated if pad is None else ids == pad))
    return FullMask(each_row(allowed), each_row(keyless).ravel(), each_row(inverted), each_row(not_additive), hidden)


def _unseen(allowed: Bools) -> tuple[Bools, Bools]:
    """[rows, Q] twice: the keys that no real query sees, and the tokens that see and are seen by only themselves."""
    keys, queries = allowed.sum(axis=2, dtype=np.int32), allowed.sum(axis=1, dtype=np.int32)
    # To keep NaN away, transformers lets the queries of left padding see every key.
    opened = np.logical_and.accumulate(keys == allowed.shape[2], axis=1)
    opened &= ~opened[:, -1:]
    hidden = queries == opened.sum(axis=1, keepdims=True)
    return hidden, np.diagonal(allowed, axis1=1, axis2=2) & (keys == 1) & (queries == 1)
