"""Batches of rows, [batch, tokens], as most frameworks have them."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Bools, Ints, indexes_to_flags, offsets, runs_to_flags, true_runs
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.attention_mask import FullMask, KeyMask, masks_by_type, read_mask
from seqviz.formats.dumps.boundaries import number_boundaries, position_boundaries, read_offsets
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.fields import ID_KEYS, Array
from seqviz.formats.dumps.joining import without_repeats
from seqviz.formats.dumps.kernel import kernel_segments, names_megatron
from seqviz.formats.dumps.keys import DumpInputs, Roles
from seqviz.formats.dumps.media import vision_media
from seqviz.formats.dumps.positions import read_positions

SHAPING = ("input_ids", "labels", "shift_labels", "seq_idx", "position_ids", "attention_mask", "cu_seqlens")
ROW_ANCHORS = ("input_ids", "position_ids", "attention_mask", "seq_idx", "cu_seqlens")
ROW_ROLES: Roles = {
    "input_ids": ID_KEYS[1:],
    "labels": ("label_ids", "target_ids", "targets"),
    "shift_labels": (),
    "loss_mask": ("loss_masks", "completion_mask", "assistant_masks"),
    "position_ids": ("positions", "input_pos"),
    "cache_position": (),
    "attention_mask": ("block_mask", "mask_mod", "attn_mask", "input_mask"),
    "seq_idx": ("document_ids", "doc_ids", "sequence_id"),
    # Where Megatron has both, the padded offsets are the ones that index the row.
    "cu_seqlens": (
        *("cu_seqlens_padded", "cu_seqlens_q_padded", "cu_seq_lens_q"),
        *("cu_seqlens", "cu_seqlens_q", "cu_seq_lens"),
    ),
    "cu_seqlens_k": ("cu_seqlens_kv_padded", "cu_seq_lens_k", "cu_seqlens_k", "cu_seqlens_kv"),
    "max_seqlen": ("max_length_q", "max_seqlen_q"),
    "max_seqlen_k": ("max_length_k", "max_seqlen_kv"),
    "row_offsets": (),
    "token_type_ids": (),
    **dict.fromkeys(("mm_token_type_ids", "image_grid_thw", "video_grid_thw"), ()),
    "second_per_grid_ts": ("video_second_per_grid",),
}


def read_rows(inputs: DumpInputs) -> DumpColumns | None:
    if not any(role in inputs for role in SHAPING):
        return None
    row_edges = offsets(_row_lens(inputs))
    length, ids = int(row_edges[-1]), inputs.flat("input_ids")
    _require_few_changes(inputs, length)
    key_mask, full_mask = read_mask(inputs, row_edges, ids)
    typed = masks_by_type(inputs, row_edges, ids)
    # Padding is what the mask of the first type hides, or of full attention where there is any.
    first = typed.get("full_attention") or next(filter(None, typed.values()), None)
    key_mask = key_mask or (first if isinstance(first, KeyMask) else None)
    full_mask = full_mask or (first if isinstance(first, FullMask) else None)
    none = np.zeros(length, dtype=bool)
    columns = DumpColumns(
        row_edges=row_edges,
        boundaries=Boundaries.from_offsets(row_edges),
        padding=mask.padding if (mask := key_mask or full_mask) else none,
        ids=ids,
        positions=read_positions(inputs, row_edges),
        key_mask=key_mask,
        full_mask=full_mask,
        masks_by_type=typed,
    )
    types = _per_token(inputs, "mm_token_type_ids", length)
    columns = _with_targets(inputs, replace(columns, media=vision_media(inputs, ids, types, columns.padding)))
    columns = _with_documents(inputs, columns)
    columns = replace(columns, padding=columns.padding | _padding_by_id(inputs, columns))
    columns = replace(columns, boundaries=columns.boundaries.with_starts(np.flatnonzero(_unmarked_restarts(columns))))
    ignored = inputs.traits.thd and (columns.offsets or names_megatron(inputs))
    return replace(columns, kernel=kernel_segments(inputs, columns) if ignored or not full_mask else None)


def _require_few_changes(inputs: DumpInputs, length: int) -> None:
    """Refuses at once what the layout would only after all the work of reading it."""
    if length <= limits.SAMPLES:
        return
    own = {role: field.values.ravel() for role, field in inputs.roles.items() if field.size == length}
    role = "shift_labels" if "shift_labels" in own else "labels"
    scored = [own[name] >= least for name, least in ((role, 0), ("loss_mask", 1e-30)) if name in own]
    for flags in (np.all(scored, axis=0) if scored else None, own.get("attention_mask"), own.get("mm_token_type_ids")):
        count = 0 if flags is None else int(np.count_nonzero(flags[1:] != flags[:-1]))
        limits.require_within(count, limits.SEGMENTS, "segments (runs of like tokens)", "Save fewer rows.")
    if "position_ids" in own and "cu_seqlens" not in inputs and "seq_idx" not in own:
        falls = int(np.count_nonzero(own["position_ids"][1:] < own["position_ids"][:-1]))
        # Padding may restart the positions too, once for each sample.
        limits.require_within(falls // 2, limits.SAMPLES, "samples or more", "Save fewer rows.")


def _row_lens(inputs: DumpInputs) -> Ints:
    role = next(role for role in SHAPING if role in inputs)
    field = inputs[role]
    if role in ("input_ids", "labels", "shift_labels", "seq_idx"):
        bounds.require_tokens(field.size)
    shape = field.shape or (1,)
    lens = field.lens if len(shape) < 3 else None
    if role == "cu_seqlens":
        rows, width = math.prod(shape[:-1]), int(field.whole.max(initial=0))
    elif role == "position_ids" and len(shape) == 3:
        rows, width = shape[1] if shape[0] in (3, 4) else shape[0], shape[2]
    elif role == "attention_mask" and len(shape) > 2:
        rows, width = shape[0], shape[-2] if shape[-2] > 1 else shape[-1]
    else:
        rows, width = math.prod(shape[:-1]), shape[-1]
    bounds.require_tokens(rows * width)
    if lens is None and (edges := inputs.flat("row_offsets")) is not None and len(edges):
        lens = np.diff(edges)
        if edges[0] or edges[-1] != rows * width:
            raise SeqvizError(f"{inputs['row_offsets'].key}: these must run from 0 to {rows * width:,}. Fix them.")
    if not rows * width or (lens is not None and lens.min() <= 0):
        raise SeqvizError(f"{field.key}: a row holds no tokens. Save a batch that has some in every row.")
    return np.full(rows, width) if lens is None else lens


def _per_token(inputs: DumpInputs, role: str, length: int, *, whole: bool = True) -> Array | None:
    if role not in inputs:
        return None
    field = inputs[role]
    if field.values.size == length:
        return (field.whole if whole else field.values).ravel()
    # Class labels and a decoder's labels have shapes of their own, and `side-tensor-misaligned` reports the rest.
    if role in ("labels", "loss_mask", "mm_token_type_ids"):
        inputs.skip(role, "it has no value for each token")
        return None
    raise SeqvizError(f"{field.key}: there are {field.values.size:,} values for {length:,} tokens. Give one for each.")


def _with_targets(inputs: DumpInputs, columns: DumpColumns) -> DumpColumns:
    role = "shift_labels" if "shift_labels" in inputs else "labels"
    labels, weights = (
        _per_token(inputs, role, columns.length),
        _per_token(inputs, "loss_mask", columns.length, whole=False),
    )
    if inputs.model_config.is_encoder_decoder and role in inputs:
        inputs.skip(role, "they belong to the decoder's sequence")
        return replace(columns, causal=False)
    if inputs.model_config.is_causal is False or (
        inputs.model_config.is_causal is None and _is_masked_lm(columns.ids, labels)
    ):
        if labels is None:
            return replace(columns, causal=False)
        inputs.note(role, "not shifted, as in a masked language model")
        return replace(columns, causal=False, targets=np.where(labels >= 0, labels, IGNORE))
    said = inputs.model_config.label_convention
    pre_shifted = role == "shift_labels" or (said == "pre-shifted" if said else inputs.traits.pre_shifted)
    if labels is not None:
        inputs.note(role, "already shifted" if pre_shifted else "shifted by the model")
    elif weights is not None and columns.ids is not None and role not in inputs:
        inputs.note("loss_mask", "the tokens that are learnt, since there are no labels")
        labels = np.roll(columns.ids, -1) if pre_shifted else columns.ids
    else:
        return columns
    targets = np.where((labels >= 0) & (weights is None or weights > 0), labels, IGNORE)
    if not pre_shifted:
        targets = np.roll(targets, -1)
    if not pre_shifted or role not in inputs:
        targets[columns.row_edges[1:] - 1] = IGNORE
    return replace(columns, targets=targets, pre_shifted=pre_shifted)


def _is_masked_lm(ids: Ints | None, labels: Array | None) -> bool:
    """Most labelled tokens show one id, the mask's, whatever their labels are, and the labels are no later ids."""
    if ids is None or labels is None or (at := np.flatnonzero(labels >= 0)).size < 3:
        return False
    shown = np.sort(ids[at])[len(at) // 2]
    hidden = at[(ids[at] == shown) & (labels[at] != shown)]
    follow = (labels[hidden] == np.roll(ids, -1)[hidden]).sum()
    return 2 * len(hidden) > len(at) and len(np.unique(labels[hidden])) > 2 and 2 * follow < len(hidden)


def _with_documents(inputs: DumpInputs, columns: DumpColumns) -> DumpColumns:
    """From the offsets; else from `seq_idx`; else from positions."""
    boundaries_by_role, given = {}, None
    if "cu_seqlens" in inputs:
        given = read_offsets(inputs["cu_seqlens"], columns.row_edges, columns.masked)
        each = "one list for each row" if len(given.spans) > 2 else "over all rows, end to end"
        inputs.note("cu_seqlens", each if given.unpadded is None else "over the tokens that the mask keeps")
        if given.sound:
            boundaries_by_role["cu_seqlens"] = given.boundaries
    if (numbers := _per_token(inputs, "seq_idx", columns.length)) is not None:
        boundaries_by_role["seq_idx"] = number_boundaries(numbers, columns.row_edges)
    if columns.key_mask and columns.key_mask.numbers is not None:
        boundaries_by_role["attention_mask"] = number_boundaries(columns.key_mask.numbers, columns.row_edges)
    if positions := columns.positions:
        is_text = columns.is_text | columns.padding
        restarts = position_boundaries(positions.values, positions.text, is_text, columns.masked, columns.row_edges)
        boundaries_by_role["position_ids"] = without_repeats(restarts, columns)
    most_explicit = next(iter(boundaries_by_role.values()), columns.boundaries)
    return replace(
        columns,
        boundaries=columns.boundaries.with_starts(most_explicit.starts),
        offsets=given,
        boundaries_by_role=boundaries_by_role,
    )


def _padding_by_id(inputs: DumpInputs, columns: DumpColumns) -> Bools:
    """Runs of the pad id that end a segment or open a row, in rows where no mask has settled the matter."""
    model_config = inputs.model_config
    if columns.ids is None or model_config.pad_token_id is None:
        return np.zeros(columns.length, dtype=bool)
    row_start = indexes_to_flags(columns.row_edges[:-1], columns.length)
    unsettled = ~columns.rows_with(columns.masked)
    if columns.key_mask:
        unsettled &= columns.rows_with(columns.boundaries.flags & ~row_start)
    is_pad = (columns.ids == model_config.pad_token_id) & columns.in_rows(unsettled)
    start, stop = true_runs(is_pad, columns.document)
    closing = np.append(columns.boundaries.flags, True)[stop]
    # Where the ids are shared, a document's first such token is its EOS, and the last before its text is its BOS.
    start = start + (
        closing & ~columns.boundaries.flags[start] & (model_config.pad_token_id in model_config.eos_token_id)
    )
    stop = stop - (~closing & (model_config.pad_token_id == model_config.bos_token_id))
    # One such id alone may be a word, unless a BOS of another id follows it.
    before_bos = (np.append(columns.ids, 0)[stop] == model_config.bos_token_id) & (
        model_config.pad_token_id not in (model_config.bos_token_id, *model_config.eos_token_id)
    )
    sure = (stop - start > 1) | before_bos | (model_config.padding_side == "left")
    leading = row_start[np.minimum(start, columns.length - 1)] & sure
    return runs_to_flags(start[closing | leading], stop[closing | leading], columns.length)


def _unmarked_restarts(columns: DumpColumns) -> Bools:
    """Documents that the offsets miss: positions go back to 0, 1 over tokens that cannot be padding."""
    restarts = np.zeros(columns.length, dtype=bool)
    if (
        "cu_seqlens" in columns.boundaries_by_role
        and columns.ids is not None
        and columns.positions
        and columns.positions.text is not None
    ):
        at = np.flatnonzero((columns.boundaries_by_role["position_ids"].flags & columns.continues)[:-1])
        count = columns.positions.text
        restarts[at] = (count[at] == 0) & (count[at + 1] == 1) & (columns.ids[at] != columns.ids[at + 1])
    return restarts


def guessed_ids(inputs: DumpInputs) -> str | None:
    """Where no key names the ids: the largest unread tensor of whole numbers that has the batch's size, if known."""
    shaping = [inputs[role].size for role in ("labels", "shift_labels", "seq_idx") if role in inputs]
    found = {}
    for key in inputs.unread():
        field = inputs.dump.fields[key]
        # What cannot be read as whole numbers is no candidate, and stays on the list of what was not read.
        with suppress(SeqvizError):
            if key not in inputs.model_config.keys and ("int" in field.dtype or not field.dtype) and field.size > 1:
                bounds.require_tokens(field.size)
                if field.values.dtype.kind in "iu" and field.values.size and shaping[:1] in ([], [field.size]):
                    # Labels have negative values, and masks only 0 and 1.
                    found[key] = (field.size, field.values.min() >= 0, field.values.max() > 1)
    best = max(found, key=found.__getitem__, default=None)
    if best is None or not any(role in inputs for role in SHAPING):
        return best
    return best if all(found[best]) and (shaping or found[best][0] == _row_lens(inputs).sum()) else None
