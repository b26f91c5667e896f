"""Rollouts: the batches of TRL's GRPO and RLOO, verl and OpenRLHF."""

from dataclasses import replace

import numpy as np

from seqviz.core.batch import Batch, Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.completions import Completions
from seqviz.core.run_lengths import Bools, Floats, offsets
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.fields import DumpField
from seqviz.formats.dumps.keys import Convention, ConventionClues, DumpInputs, Roles
from seqviz.formats.dumps.rows import ROW_ROLES, read_rows
from seqviz.systems.text.dumps.grouping import with_groups
from seqviz.systems.text.dumps.joining import JoinedRows, values_for, with_rows
from seqviz.systems.text.dumps.prompts import completions_of, inputs_and_columns

VISION_ROLES: Roles = {
    role: ROW_ROLES[role] for role in ("mm_token_type_ids", "image_grid_thw", "video_grid_thw", "second_per_grid_ts")
}
_TRL_ROLES: Roles = {
    "prompt_ids": (),
    "prompt_mask": (),
    "completion_ids": (),
    "completion_mask": (),
    "tool_mask": ("env_mask",),
    "advantages": (),
    **VISION_ROLES,
}
_VERL_ROLES: Roles = {
    **ROW_ROLES,
    "input_ids": ("sequences",),
    "prompts": (),
    "responses": (),
    "response_mask": ("action_mask",),
    "advantages": (),
    "uid": (),
}


def _required(inputs: DumpInputs, role: str) -> JoinedRows:
    if role not in inputs:
        raise SeqvizError(f"there is no `{role}`, which a batch of {inputs.convention.title} has. Add it.")
    return JoinedRows.of(inputs[role])


def _join_trl(inputs: DumpInputs) -> DumpInputs:
    """Join each prompt to its completion, as TRL does before it calls the model."""
    prompts, completions = _required(inputs, "prompt_ids"), _required(inputs, "completion_ids")
    completion_mask = values_for(inputs, "completion_mask", completions)
    # The model reads what a tool returned, but is not trained to predict it.
    tool_mask = values_for(inputs, "tool_mask", completions)
    target_mask = completion_mask.with_values(completion_mask.values * tool_mask.values)
    rows = {
        "input_ids": prompts.followed_by(completions),
        "attention_mask": values_for(inputs, "prompt_mask", prompts).followed_by(completion_mask),
        "loss_mask": prompts.with_values(0).followed_by(target_mask),
    }
    return with_rows(inputs, rows, prompts.lens)


def _join_verl(inputs: DumpInputs) -> DumpInputs:
    """Make whole rows of a verl or OpenRLHF batch, whose responses and masks cover only the rows' last columns."""
    inputs = _padded_again(inputs)
    if "input_ids" in inputs:
        ids = JoinedRows.of(inputs["input_ids"])
    else:
        ids = _required(inputs, "prompts").followed_by(_required(inputs, "responses"))
    masks = [
        JoinedRows.of(inputs[role], as_integers=False) for role in ("loss_mask", "response_mask") if role in inputs
    ]
    # Only the lengths of the responses matter, and a mask has those too.
    if "responses" in inputs:
        responses = JoinedRows.of(inputs["responses"])
    elif masks:
        responses = masks[-1]
    else:
        responses = _required(inputs, "response_mask")

    target_mask = _in_last_columns(responses.with_values(1), ids)
    for mask in masks:
        target_mask = target_mask.with_values(target_mask.values * _in_last_columns(mask, ids).values)
    if not masks and "attention_mask" in inputs:
        target_mask = target_mask.with_values(target_mask.values * values_for(inputs, "attention_mask", ids).values)

    prompt_lens = ids.lens - responses.lens
    if "responses" not in inputs and prompt_lens.max() <= 1:
        # In later versions of OpenRLHF, the mask covers every predicted token, and is 0 on the prompt.
        prompt_lens = target_mask.first_true()
    mask_key = masks[0].key if masks else responses.key
    return with_rows(inputs, {"input_ids": ids, "loss_mask": replace(target_mask, key=mask_key)}, prompt_lens)


def _padded_again(inputs: DumpInputs) -> DumpInputs:
    """Undo what verl does for its workers, which get jagged ids and positions beside masks that are still padded."""
    if "input_ids" not in inputs or "attention_mask" not in inputs or len(inputs["attention_mask"].shape) != 2:
        return inputs
    ids, mask = JoinedRows.of(inputs["input_ids"]), inputs["attention_mask"]
    if len(ids.lens) != mask.shape[0] or (ids.lens >= mask.shape[1]).all():
        return inputs
    kept = mask.values != 0
    if len(differing := np.flatnonzero(kept.sum(axis=1) != ids.lens)):
        row = int(differing[0])
        raise SeqvizError(
            f"{ids.key}: row {row:,} has {ids.lens[row]:,} tokens, but `{mask.key}` keeps {kept[row].sum():,}. Remove "
            "the padding by the same mask that the batch carries."
        )
    padded_ids = np.full(kept.shape, inputs.model_config.pad_token_id or 0)
    if "responses" in inputs and inputs.model_config.pad_token_id is None:
        responses = inputs["responses"].whole
        if responses.ndim == 2 and len(responses) == len(kept) and 0 < responses.shape[1] <= kept.shape[1]:
            pads = responses[~kept[:, -responses.shape[1] :]]
            padded_ids[:] = pads[0] if len(pads) else 0
    padded_ids[kept] = ids.values
    inputs.note("input_ids", f"jagged, and padded again by `{mask.key}`")
    roles = {**inputs.roles, "input_ids": DumpField(ids.key, padded_ids)}
    if "position_ids" in inputs:
        roles["position_ids"] = _padded_positions(inputs["position_ids"], kept)
    return replace(inputs, roles=roles)


def _padded_positions(field: DumpField, kept: Bools) -> DumpField:
    """Pad rows of [tokens] or [axes, tokens] with zeros. Positions of any other size are left for their reader."""
    lens, values = kept.sum(axis=1), field.values.ravel()
    axes = len(values) // max(1, int(lens.sum()))
    if axes not in (1, 3, 4) or len(values) != axes * lens.sum():
        return field
    padded = np.zeros((len(kept), axes, kept.shape[1]), values.dtype)
    padded[np.broadcast_to(kept[:, None], padded.shape)] = values
    return DumpField(field.key, padded[:, 0] if axes == 1 else padded)


def _in_last_columns(values: JoinedRows, ids: JoinedRows) -> JoinedRows:
    """Pad each row of `values` with zeros on the left, to the length of its row of `ids`."""
    ids.require_same_row_count(values)
    missing_lens = ids.lens - values.lens
    if (missing_lens < 0).any():
        raise SeqvizError(
            f"{values.key}: its rows are longer than those of `{ids.key}`. Cover their last columns only."
        )
    zeros = JoinedRows(values.key, np.zeros(missing_lens.sum(), values.values.dtype), missing_lens)
    return zeros.followed_by(values)


def _finish(batch: Batch) -> Batch:
    """Record the completions, with their advantages and their groups."""
    inputs, columns = inputs_and_columns(batch)
    completions = replace(completions_of(inputs, columns), generated=True, advantages=_advantages(inputs, columns))
    return replace(
        batch,
        parts=(*batch.parts, with_groups(completions, inputs, columns)),
        other_loss=_masked_on_purpose(inputs, columns, completions),
        # These trainers always pad prompts on the left, which matters only to absolute position embeddings.
        traits=replace(batch.traits, counts_positions=inputs.model_config.position_embedding == "absolute"),
    )


def _advantages(inputs: DumpInputs, columns: DumpColumns) -> Floats | None:
    """Give one advantage for each row. If the dump has one for each token, take their mean over the targets."""
    if "advantages" not in inputs:
        return None
    field, lens = inputs["advantages"], np.diff(columns.row_edges)
    if field.values.size == len(lens):
        return field.values.ravel().astype(np.float64)
    # The loss mask is on the token that predicts, so its target is one token later.
    target_mask = JoinedRows(inputs["input_ids"].key, np.roll(columns.loss_mask, 1), lens)
    per_token = _in_last_columns(JoinedRows.of(field, as_integers=False), target_mask).values
    on_targets = np.where(target_mask.values, per_token, 0).astype(np.float64)
    inputs.note("advantages", "shown as each row's mean")
    return np.add.reduceat(on_targets, offsets(lens)[:-1]) / np.maximum(target_mask.row_sums(), 1)


def _masked_on_purpose(inputs: DumpInputs, columns: DumpColumns, completions: Completions) -> Bools | None:
    """Flag the tokens of rows that have no loss and no EOS, which is what `mask_truncated_completions` leaves."""
    row_has_loss = columns.rows_with(columns.loss_mask)
    if not row_has_loss.any() or columns.ids is None or completions.is_completion is None:
        return None
    ends_completion = np.isin(columns.ids, inputs.model_config.eos_token_id) & completions.is_completion
    return ~row_has_loss & ~columns.rows_with(ends_completion)


def _is_verl(clues: ConventionClues) -> bool:
    roles = clues.filling(_VERL_ROLES).keys()
    has_ids = "input_ids" in roles or {"prompts", "responses"} <= roles
    return has_ids and bool(roles & {"responses", "response_mask"})


TRL_ROLLOUTS = Convention(
    name="trl-rollouts",
    shuffles_groups=True,
    title="TRL's GRPO or RLOO",
    rank=52,
    recognises=lambda clues: {"prompt_ids", "completion_ids"} <= clues.filling(_TRL_ROLES).keys(),
    roles=_TRL_ROLES,
    anchors=("completion_ids",),
    traits=Traits(trains_on_ids=True),
    derive=_join_trl,
    read=read_rows,
    finish=_finish,
)
VERL = replace(
    TRL_ROLLOUTS,
    name="verl",
    title="verl or OpenRLHF",
    rank=53,
    recognises=_is_verl,
    roles=_VERL_ROLES,
    anchors=("response_mask", "responses"),
    derive=_join_verl,
    # OpenRLHF's `Experience` has the prompts' text and the reference answers under these names.
    text_roles=("prompts", "labels"),
)
