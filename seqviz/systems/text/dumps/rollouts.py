"""Rollouts: the batches of TRL's GRPO and RLOO, verl and OpenRLHF."""

from dataclasses import replace

import numpy as np

from seqviz.core.batch import Batch, Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.completions import Completions
from seqviz.core.run_lengths import Bools, Floats, offsets
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.keys import Clues, Convention, DumpInputs, Roles
from seqviz.formats.dumps.rows import ROW_ROLES, read_rows
from seqviz.systems.text.dumps.grouping import grouped
from seqviz.systems.text.dumps.joining import JoinedRows, beside, with_rows
from seqviz.systems.text.dumps.prompts import completions_of, read_parts

VISION_ROLES: Roles = {
    role: ROW_ROLES[role] for role in ("mm_token_type_ids", "image_grid_thw", "video_grid_thw", "second_per_grid_ts")
}
_TRL: Roles = {
    "prompt_ids": (),
    "prompt_mask": (),
    "completion_ids": (),
    "completion_mask": (),
    "tool_mask": ("env_mask",),
    "advantages": (),
    **VISION_ROLES,
}
_VERL: Roles = {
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
    prompts, completions = _required(inputs, "prompt_ids"), _required(inputs, "completion_ids")
    kept = beside(inputs, "completion_mask", completions)
    learnt = kept.holding(kept.values * beside(inputs, "tool_mask", completions).values)
    rows = {
        "input_ids": prompts.then(completions),
        "attention_mask": beside(inputs, "prompt_mask", prompts).then(kept),
        "loss_mask": prompts.holding(0).then(learnt),
    }
    return with_rows(inputs, rows, prompts.lens)


def _join_verl(inputs: DumpInputs) -> DumpInputs:
    if "input_ids" in inputs:
        ids = JoinedRows.of(inputs["input_ids"])
    else:
        ids = _required(inputs, "prompts").then(_required(inputs, "responses"))
    masks = [JoinedRows.of(inputs[role], whole=False) for role in ("loss_mask", "response_mask") if role in inputs]
    tail = (
        JoinedRows.of(inputs["responses"])
        if "responses" in inputs
        else (masks or [_required(inputs, "response_mask")])[-1]
    )
    learnt = _in_last_columns(tail.holding(1), ids)
    prompt_lens = ids.lens - tail.lens
    for mask in masks:
        learnt = learnt.holding(learnt.values * _in_last_columns(mask, ids).values)
    if not masks and "attention_mask" in inputs:
        learnt = learnt.holding(learnt.values * beside(inputs, "attention_mask", ids).values)
    if "responses" not in inputs and prompt_lens.max() <= 1:
        # OpenRLHF's later masks cover every predicted token, and are 0 on the prompt.
        prompt_lens = learnt.first_true()
    rows = {"input_ids": ids, "loss_mask": replace(learnt, key=(masks or [tail])[0].key)}
    return with_rows(inputs, rows, prompt_lens)


def _in_last_columns(values: JoinedRows, ids: JoinedRows) -> JoinedRows:
    ids.require_as_many(values)
    if ((spare := ids.lens - values.lens) < 0).any():
        raise SeqvizError(
            f"{values.key}: its rows are longer than those of `{ids.key}`. Cover their last columns only."
        )
    return JoinedRows(values.key, np.zeros(spare.sum(), values.values.dtype), spare).then(values)


def _finish(batch: Batch) -> Batch:
    inputs, columns = read_parts(batch)
    plain = replace(completions_of(inputs, columns), generated=True, advantages=_advantages(inputs, columns))
    return replace(
        batch,
        parts=(*batch.parts, grouped(plain, inputs, columns)),
        other_loss=_dropped(inputs, columns, plain),
        # These trainers always pad prompts on the left, which rotary positions do not feel.
        traits=replace(batch.traits, counts_positions=inputs.model_config.position_embedding == "absolute"),
    )


def _advantages(inputs: DumpInputs, columns: DumpColumns) -> Floats | None:
    """One for each row. Where each token has one, their mean over the tokens that are learnt."""
    if "advantages" not in inputs:
        return None
    field, lens = inputs["advantages"], np.diff(columns.row_edges)
    if field.values.size == len(lens):
        return field.values.ravel().astype(np.float64)
    ids = JoinedRows(inputs["input_ids"].key, np.roll(columns.loss_mask, 1), lens)
    values = np.where(ids.values, _in_last_columns(JoinedRows.of(field, whole=False), ids).values, 0).astype(np.float64)
    inputs.note("advantages", "shown as each row's mean")
    return np.add.reduceat(values, offsets(lens)[:-1]) / np.maximum(ids.sums(), 1)


def _dropped(inputs: DumpInputs, columns: DumpColumns, completions: Completions) -> Bools | None:
    """Completions that never stop and are masked whole, as `mask_truncated_completions` does on purpose."""
    learning = columns.rows_with(columns.loss_mask)
    if not learning.any() or columns.ids is None or completions.is_completion is None:
        return None
    return ~learning & ~columns.rows_with(
        np.isin(columns.ids, inputs.model_config.eos_token_id) & completions.is_completion
    )


def _is_verl(clues: Clues) -> bool:
    found = clues.filling(_VERL).keys()
    has_ids = "input_ids" in found or {"prompts", "responses"} <= found
    return has_ids and bool(found & {"responses", "response_mask"})


TRL_ROLLOUTS = Convention(
    name="trl-rollouts",
    shuffles_groups=True,
    title="TRL's GRPO or RLOO",
    rank=52,
    recognises=lambda clues: {"prompt_ids", "completion_ids"} <= clues.filling(_TRL).keys(),
    roles=_TRL,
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
    roles=_VERL,
    anchors=("response_mask", "responses"),
    derive=_join_verl,
)
