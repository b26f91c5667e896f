"""Reading a dump's `attention_mask`, which has one value for each key (2D) or for each query-key pair (4D)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.masks.dense import BLOCKS_AT
from seqviz.core.run_lengths import Bools, Ints
from seqviz.formats.dumps.fields import Array
from seqviz.formats.dumps.full_mask import FullMask, first_batch_key, read_dense_mask, read_given_mask
from seqviz.formats.dumps.given_masks import GivenMask
from seqviz.formats.dumps.keys import DumpInputs

__all__ = ["FullMask", "KeyMask", "masks_by_type", "read_mask"]


@dataclass(frozen=True, eq=False)
class KeyMask:
    """A mask with one value for each token, like the usual [batch, tokens] `attention_mask`."""

    kept: Bools  # [N]: the keys that the model will attend to
    inverted: Bools  # [rows]: the rows that seem to keep their padding and hide their text
    padding: Bools  # [N]: the padding that was meant, with any inversion undone
    numbers: Ints | None  # [N]: set if the mask numbers the samples 1, 2, 3 and so on


def masks_by_type(inputs: DumpInputs, row_edges: Ints, ids: Ints | None) -> dict[str, KeyMask | FullMask | None]:
    """Read a dict of masks by layer type. A type whose mask is None attends as if there were no mask."""
    masks: dict[str, KeyMask | FullMask | None] = {key.rpartition(".")[2]: None for key in inputs.dump.null_masks}
    for role in inputs.roles:
        if role.startswith("attention_mask."):
            # Read as if it were the only one, so that notes and messages carry its own key.
            alone = replace(inputs, roles={**inputs.roles, "attention_mask": inputs[role]})
            by_key, full = read_mask(alone, row_edges, ids)
            masks[role.partition(".")[2]] = by_key or full
    return dict(sorted(masks.items()))


def read_mask(inputs: DumpInputs, row_edges: Ints, ids: Ints | None) -> tuple[KeyMask | None, FullMask | None]:
    """Read `attention_mask` as a key mask or as a full mask, by its shape. At most one of the two is returned."""
    if "attention_mask" not in inputs:
        return None, None
    field, row_lens = inputs["attention_mask"], np.diff(row_edges)
    if isinstance(field.raw, GivenMask):
        return None, read_given_mask(inputs, row_lens, ids)
    shape, rows, width = field.shape, len(row_lens), int(row_lens[0])
    is_rectangular = bool((row_lens == width).all()) and len(shape) > 0
    if (
        is_rectangular
        and len(shape) == 4
        and shape[2] == 1
        and field.values.dtype.kind == "f"
        and (field.values == 1).any()
    ):
        # A float [batch, 1, 1, keys] mask is added to the scores, so ones and zeros hide nothing. It is expanded to a
        # full mask, whose reader reports that fault.
        shape = (*shape[:2], width, shape[3])
        field = replace(field, raw=np.broadcast_to(field.values, shape))
    size = math.prod(shape)
    by_key = len(shape) <= 2 or shape[-2] == 1 or shape[-1] == width != shape[-2]
    if by_key and size == row_edges[-1]:
        return _key_mask(inputs, field.values.ravel(), row_edges, ids), None
    if is_rectangular and (keys := shape[-1]) >= width:
        # There may be more keys than tokens, because of a KV cache.
        if by_key and size == rows * keys and shape[0] in (rows, keys):
            past = first_batch_key(inputs, keys, width)
            return _key_mask(inputs, field.values[..., past : past + width].ravel(), row_edges, ids), None
        mask_rows = shape[0] if len(shape) > 2 else 1
        if 2 <= len(shape) <= 4 and size and shape[-2] == width and mask_rows in (1, rows):
            field = field.reshaped((mask_rows, size // (mask_rows * width * keys), width, keys))
            return None, read_dense_mask(inputs, field, rows, ids, partial(_keeps, inputs, may_block=True))
    raise SeqvizError(
        f"{field.key}: its shape is {list(inputs['attention_mask'].shape)}, but the batch is [{rows}, {width}]. "
        f"Give [{rows}, {width}] or [{rows}, 1, {width}, {width}]."
    )


def _keeps(inputs: DumpInputs, additive: bool, may_block: bool) -> Callable[[Array], Bools]:
    """Note how the mask's values are read, and return the function that flags those which allow attention.

    `may_block` says whether this is a kind of mask in which true blocks under Megatron's convention.
    """
    if additive:
        inputs.note("attention_mask", f"added to the scores; {BLOCKS_AT} or less blocks")
        return lambda values: values > BLOCKS_AT
    if inputs.traits.true_blocks and may_block:
        inputs.note("attention_mask", "true blocks, as in Megatron")
        return lambda values: values == 0
    inputs.note("attention_mask", "true or 1 keeps")
    return lambda values: values if values.dtype.kind == "b" else values != 0


def _key_mask(inputs: DumpInputs, values: Array, row_edges: Ints, ids: Ints | None) -> KeyMask:
    """Read one value for each token, as flags, as sample numbers or as values that are added to the scores."""
    # transformers casts a 2D mask to bool, whatever its values, so only a mask with more axes is added to the scores.
    axes = inputs["attention_mask"].values.ndim
    is_extended = values.dtype.kind == "f" and axes == 4
    additive = is_extended or (axes > 2 and float(values.min()) <= BLOCKS_AT)
    kept = _keeps(inputs, additive, may_block=values.dtype.kind == "b")(values)
    numbers = None
    if values.max() > 1 and values.min() >= 0:
        inputs.note("attention_mask", "numbers the samples; 0 is padding")
        numbers = np.nan_to_num(values).clip(0, 2**31).astype(np.int64)
    inverted = np.zeros(len(row_edges) - 1, dtype=bool)
    if ids is not None and not kept.all():
        # A row is inverted if it hides text, and all that it keeps is one repeated id: the pad id, if that is known.
        kept_low, kept_high = _id_range(ids, kept, row_edges)
        hidden_low, hidden_high = _id_range(ids, ~kept, row_edges)
        pad = inputs.model_config.pad_token_id
        if pad is None:
            hides_text = hidden_low < hidden_high
            keeps_only_padding = kept_low == kept_high
        else:
            hides_text = (hidden_low <= hidden_high) & ((hidden_low != pad) | (hidden_high != pad))
            keeps_only_padding = (kept_low == kept_high) & (kept_low == pad)
        inverted = hides_text & keeps_only_padding
        # A row without padding is all zeros once inverted, so it keeps no id at all.
        if inverted.any() or not kept.any():
            inverted |= hides_text & (kept_low > kept_high)
    return KeyMask(kept, inverted, kept == np.repeat(inverted, np.diff(row_edges)), numbers)


def _id_range(ids: Ints, chosen: Bools, row_edges: Ints) -> tuple[Ints, Ints]:
    """Return each row's lowest and highest id among the chosen tokens. If it has none, lowest exceeds highest."""
    return (
        np.minimum.reduceat(np.where(chosen, ids, 2**62), row_edges[:-1]),
        np.maximum.reduceat(np.where(chosen, ids, -(2**62)), row_edges[:-1]),
    )
