"""Reading a batch of rows, [batch, tokens], as most frameworks have it."""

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
from seqviz.formats.dumps.architectures import known_architecture
from seqviz.formats.dumps.attention_mask import FullMask, KeyMask, masks_by_type, read_mask
from seqviz.formats.dumps.boundaries import number_boundaries, position_boundaries, read_offsets
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.fields import ID_KEYS, Array
from seqviz.formats.dumps.kernel import kernel_segments
from seqviz.formats.dumps.keys import DumpInputs, Roles
from seqviz.formats.dumps.media import vision_media
from seqviz.formats.dumps.positions import read_positions
from seqviz.formats.dumps.repeated_positions import without_repeats

# The roles from which the batch's shape can be taken, in order of preference.
_SHAPE_ROLES = ("input_ids", "labels", "shift_labels", "seq_idx", "position_ids", "attention_mask", "cu_seqlens")
ROW_ANCHORS = ("input_ids", "position_ids", "attention_mask", "seq_idx", "cu_seqlens")
ROW_ROLES: Roles = {
    "input_ids": ID_KEYS[1:],
    "labels": ("label_ids", "target_ids", "targets"),
    "shift_labels": (),
    "loss_mask": ("loss_masks", "completion_mask", "assistant_masks", "loss_weights"),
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
    """Read the masks, positions, targets, samples and padding. Return None if no tensor shows the batch's shape."""
    if not any(role in inputs for role in _SHAPE_ROLES):
        return None
    row_edges = offsets(_row_lens(inputs))
    length, ids = int(row_edges[-1]), inputs.flat("input_ids")
    _require_few_changes(inputs, length)
    key_mask, full_mask = read_mask(inputs, row_edges, ids)
    typed_masks = masks_by_type(inputs, row_edges, ids)
    # With masks by layer type, the padding comes from that of full attention, or else from the first.
    main_mask = typed_masks.get("full_attention") or next(filter(None, typed_masks.values()), None)
    key_mask = key_mask or (main_mask if isinstance(main_mask, KeyMask) else None)
    full_mask = full_mask or (main_mask if isinstance(main_mask, FullMask) else None)
    mask = key_mask or full_mask
    padding = mask.padding if mask else np.zeros(length, dtype=bool)
    if (is_padding := _per_token(inputs, "padding_mask", length)) is not None:
        inputs.note("padding_mask", "true is padding")
        padding = padding | (is_padding != 0)
    columns = DumpColumns(
        row_edges=row_edges,
        boundaries=Boundaries.from_offsets(row_edges),
        padding=padding,
        ids=ids,
        positions=read_positions(inputs, row_edges),
        key_mask=key_mask,
        full_mask=full_mask,
        masks_by_type=typed_masks,
    )
    types = _per_token(inputs, "mm_token_type_ids", length)
    columns = _with_targets(inputs, replace(columns, media=vision_media(inputs, ids, types, columns.padding)))
    columns = _with_boundary_labels_masked(inputs, _with_samples(inputs, columns))
    columns = replace(columns, padding=columns.padding | _padding_by_id(inputs, columns))
    columns = replace(columns, boundaries=columns.boundaries.with_starts(np.flatnonzero(_unmarked_restarts(columns))))
    # Megatron's kernels ignore even a 4D mask.
    ignores_mask = inputs.traits.thd and (columns.offsets or inputs.framework.ignores_mask)
    return replace(columns, kernel=kernel_segments(inputs, columns) if ignores_mask or not full_mask else None)


def _require_few_changes(inputs: DumpInputs, length: int) -> None:
    """Refuse a batch with too many segments or samples now, and not after all the work of reading it."""
    if length <= limits.SAMPLES:
        return
    per_token = {role: field.values.ravel() for role, field in inputs.roles.items() if field.size == length}
    label_role = "shift_labels" if "shift_labels" in per_token else "labels"
    lowest_with_loss = {label_role: 0, "loss_mask": 1e-30}
    conditions = [per_token[role] >= lowest for role, lowest in lowest_with_loss.items() if role in per_token]
    has_loss = np.all(conditions, axis=0) if conditions else None
    for flags in (has_loss, per_token.get("attention_mask"), per_token.get("mm_token_type_ids")):
        count = 0 if flags is None else int(np.count_nonzero(flags[1:] != flags[:-1]))
        limits.require_within(count, limits.SEGMENTS, "segments (runs of like tokens)", "Save fewer rows.")
    if "position_ids" in per_token and "cu_seqlens" not in inputs and "seq_idx" not in per_token:
        positions = per_token["position_ids"]
        drops = int(np.count_nonzero(positions[1:] < positions[:-1]))
        # Padding may restart the positions too, once for each sample.
        limits.require_within(drops // 2, limits.SAMPLES, "samples or more", "Save fewer rows.")


def _row_lens(inputs: DumpInputs) -> Ints:
    """Return each row's length, from the first tensor that shows the batch's shape."""
    role = next(role for role in _SHAPE_ROLES if role in inputs)
    field = inputs[role]
    if role in ("input_ids", "labels", "shift_labels", "seq_idx"):
        bounds.require_tokens(field.size)
    shape = field.shape or (1,)
    lens = field.lens if len(shape) < 3 else None
    if role == "cu_seqlens":
        rows, width = math.prod(shape[:-1]), int(field.whole.max(initial=0))
    elif role == "position_ids" and len(shape) == 3:
        rows = shape[1] if shape[0] in (3, 4) else shape[0]
        width = shape[2]
    elif role == "attention_mask" and len(shape) > 2:
        rows = shape[0]
        width = shape[-2] if shape[-2] > 1 else shape[-1]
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
    """Return a role's values as [N], or None if it is missing or skipped. `whole` requires whole numbers."""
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
    """Work out the id that each token is trained to predict, from the labels and the loss mask."""
    model_config = inputs.model_config
    role = "shift_labels" if "shift_labels" in inputs else "labels"
    labels = _per_token(inputs, role, columns.length)
    weights = _per_token(inputs, "loss_mask", columns.length, whole=False)
    objective = model_config.objective
    if labels is not None and model_config.ignore_index is not None:
        labels = np.where(labels == model_config.ignore_index, IGNORE, labels)
    if (model_config.is_encoder_decoder or objective == "sequence-to-sequence") and role in inputs:
        inputs.skip(role, "they belong to the decoder's sequence")
        return replace(columns, causal=False)
    causal = model_config.is_causal
    if causal is None:
        causal = objective != "masked-token" if objective else not _is_masked_lm(inputs, columns, labels)
    if objective != "next-token" and (objective or not causal):
        if labels is None or objective == "sample-classes":
            return replace(columns, causal=causal)
        inputs.note(role, "not shifted, since each belongs to its own token")
        return replace(columns, causal=causal, targets=np.where(labels >= 0, labels, IGNORE))
    if role == "shift_labels":
        pre_shifted = True
    elif model_config.label_convention:
        pre_shifted = model_config.label_convention == "pre-shifted"
    else:
        pre_shifted = inputs.traits.pre_shifted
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
        # These targets were shifted here, so the last token of each row got one from the next row.
        targets[columns.row_edges[1:] - 1] = IGNORE
    return replace(columns, targets=targets, pre_shifted=pre_shifted)


def _is_masked_lm(inputs: DumpInputs, columns: DumpColumns, labels: Array | None) -> bool:
    """Whether the labels look like a masked language model's.

    There, most labelled tokens have one id, that of [MASK], while their labels vary and are not the next token.
    """
    ids, model_config = columns.ids, inputs.model_config
    if ids is None or labels is None or model_config.label_convention:
        return False
    if known_architecture(model_config.model_type) and not columns.full_mask:
        return False  # the model is causal, so such labels are a fault
    # Labels that were padded on the wrong side stand on one id too, but it is the pad's.
    labelled = np.flatnonzero((labels >= 0) & ~columns.padding & (ids != model_config.pad_token_id))
    if labelled.size < 3:
        return False
    # An id that most of them have is also their median.
    mask_id = np.sort(ids[labelled])[len(labelled) // 2]
    masked = labelled[(ids[labelled] == mask_id) & (labels[labelled] != mask_id)]
    next_token_labels = (labels[masked] == np.roll(ids, -1)[masked]).sum()
    return (
        2 * len(masked) > len(labelled) and len(np.unique(labels[masked])) > 2 and 2 * next_token_labels < len(masked)
    )


def _with_samples(inputs: DumpInputs, columns: DumpColumns) -> DumpColumns:
    """Find where each tensor starts samples, and use the most explicit: offsets, `seq_idx`, mask numbers, positions."""
    boundaries_by_role, cu_seqlens = {}, None
    if "cu_seqlens" in inputs:
        cu_seqlens = read_offsets(inputs["cu_seqlens"], columns.row_edges, columns.masked)
        if cu_seqlens.unpadded is not None:
            inputs.note("cu_seqlens", "over the tokens that the mask keeps")
        elif len(cu_seqlens.spans) > 2:
            inputs.note("cu_seqlens", "one list for each row")
        else:
            inputs.note("cu_seqlens", "over all rows, end to end")
        if cu_seqlens.sound:
            boundaries_by_role["cu_seqlens"] = cu_seqlens.boundaries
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
        offsets=cu_seqlens,
        boundaries_by_role=boundaries_by_role,
    )


def _with_boundary_labels_masked(inputs: DumpInputs, columns: DumpColumns) -> DumpColumns:
    """Take the loss off the last token before each offset, if the framework's forward pass does."""
    offsets = columns.boundaries_by_role.get("cu_seqlens")
    if not inputs.framework.masks_boundary_labels or offsets is None or columns.targets is None:
        return columns
    targets = columns.targets.copy()
    targets[offsets.stops - 1] = IGNORE
    return replace(columns, targets=targets)


def _padding_by_id(inputs: DumpInputs, columns: DumpColumns) -> Bools:
    """Flag the runs of the pad id that end a sample or start a row, in rows where no mask marks the padding."""
    model_config = inputs.model_config
    pad, bos, eos_ids = model_config.pad_token_id, model_config.bos_token_id, model_config.eos_token_id
    if columns.ids is None or pad is None:
        return np.zeros(columns.length, dtype=bool)
    is_row_start = indexes_to_flags(columns.row_edges[:-1], columns.length)
    is_sample_start = columns.boundaries.flags
    unmarked_rows = ~columns.rows_with(columns.masked)
    if columns.key_mask:
        # A mask of all ones is believed for a row of one sample, but not for a packed row.
        unmarked_rows &= columns.rows_with(is_sample_start & ~is_row_start)
    start, stop = true_runs((columns.ids == pad) & columns.in_rows(unmarked_rows), columns.document)
    ends_sample = np.append(is_sample_start, True)[stop]
    if pad in eos_ids:
        # The first token of a run that follows a sample's text is its EOS.
        start = start + (ends_sample & ~is_sample_start[start])
    if pad == bos:
        # The last token of a run that comes before a sample's text is its BOS.
        stop = stop - ~ends_sample
    # One pad id alone at the start of a row may be a real token, unless a BOS with another id follows it.
    before_bos = (np.append(columns.ids, 0)[stop] == bos) & (pad not in (bos, *eos_ids))
    is_certain = (stop - start > 1) | before_bos | (model_config.padding_side == "left")
    starts_row = is_row_start[np.minimum(start, columns.length - 1)] & is_certain
    is_padding = ends_sample | starts_row
    return runs_to_flags(start[is_padding], stop[is_padding], columns.length)


def _unmarked_restarts(columns: DumpColumns) -> Bools:
    """Flag the sample starts that the offsets miss: positions go back to 0, 1 over two ids that differ.

    Padding often restarts its positions too, but it repeats one id.
    """
    restarts = np.zeros(columns.length, dtype=bool)
    if (
        "cu_seqlens" in columns.boundaries_by_role
        and columns.ids is not None
        and columns.positions
        and columns.positions.text is not None
    ):
        starts = np.flatnonzero((columns.boundaries_by_role["position_ids"].flags & columns.continues)[:-1])
        positions = columns.positions.text
        restarts[starts] = (
            (positions[starts] == 0) & (positions[starts + 1] == 1) & (columns.ids[starts] != columns.ids[starts + 1])
        )
    return restarts


def guessed_ids(inputs: DumpInputs) -> str | None:
    """Guess which key holds the token ids: the largest unread tensor of whole numbers that fits the batch."""
    known_sizes = [inputs[role].size for role in ("labels", "shift_labels", "seq_idx") if role in inputs]
    scores = {}
    for key in inputs.unread():
        field = inputs.dump.fields[key]
        # What cannot be read as whole numbers is no candidate, and stays on the list of what was not read.
        with suppress(SeqvizError):
            if key not in inputs.model_config.keys and ("int" in field.dtype or not field.dtype) and field.size > 1:
                bounds.require_tokens(field.size)
                fits = not known_sizes or field.size == known_sizes[0]
                if field.values.dtype.kind in "iu" and field.values.size and fits:
                    # Ids are told from labels, which have negative values, and from masks, which have only 0 and 1.
                    scores[key] = (field.size, field.values.min() >= 0, field.values.max() > 1)
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or not any(role in inputs for role in _SHAPE_ROLES):
        return best
    # Other tensors already make this a batch, so the guess is taken only if it looks like ids and has their size.
    size, none_negative, some_above_one = scores[best]
    if none_negative and some_above_one and (known_sizes or size == _row_lens(inputs).sum()):
        return best
    return None
