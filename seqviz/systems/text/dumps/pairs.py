"""Preference pairs, for DPO and reward models.

A dump has either separate keys for the two sides, such as `chosen_input_ids` and `rejected_input_ids`, or stacked rows
as TRL makes them: all the chosen rows, then all the rejected ones. Separate keys are joined into the stacked form.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqviz.core.batch import Batch, Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.completions import shared_prefix
from seqviz.core.run_lengths import Ints, expand_runs
from seqviz.formats.dumps.fields import DumpField
from seqviz.formats.dumps.keys import Convention, ConventionClues, DumpInputs, Roles
from seqviz.formats.dumps.rows import ROW_ROLES, read_rows
from seqviz.systems.text.dumps.joining import JoinedRows, values_for, with_rows
from seqviz.systems.text.dumps.prompts import completions_of, inputs_and_columns

_SIDES = ("chosen", "rejected")
# The roles that a side may have, with the other names that trainers use for them.
_ALIASES = {
    "input_ids": ("ids", "tokens", "token_ids", "input_tokens"),
    "attention_mask": ("mask",),
    "labels": (),
    "loss_mask": ("completion_mask", "assistant_masks"),
    "position_ids": (),
}
# One number for each pair. No other kind of batch has these.
_PER_PAIR_ROLES: Roles = dict.fromkeys(("margin", "ref_chosen_logps", "ref_rejected_logps"), ())


def _possible_keys(side: str, role: str) -> tuple[str, ...]:
    """List the keys that may hold a side's role: `chosen_labels`, `labels_chosen`, `chosen.labels` and so on."""
    keys = []
    for name in (role, *_ALIASES[role]):
        keys += [f"{side}_{name}", f"{name}_{side}", f"{side}.{name}"]
    if role == "input_ids" and side != "prompt":
        keys.append(side)
    return tuple(keys)


_SEPARATE_ROLES: Roles = {
    **{f"{side}_{role}": _possible_keys(side, role) for side in _SIDES for role in _ALIASES},
    **{f"prompt_{role}": _possible_keys("prompt", role) for role in ("input_ids", "attention_mask")},
    **_PER_PAIR_ROLES,
}
_STACKED_ROLES: Roles = {
    **ROW_ROLES,
    **{role: (*ROW_ROLES[role], f"concatenated_{role}") for role in ("input_ids", "attention_mask", "labels")},
    **_PER_PAIR_ROLES,
}
_TUPLE_ROLES: Roles = {"input_ids": ("inputs",), "labels": ("targets",)}


class _Side(NamedTuple):
    """The chosen rows, or the rejected ones."""

    rows: dict[str, JoinedRows]  # by role
    prompt_lens: Ints | None  # the columns before each answer, if they are known


def _join_sides(inputs: DumpInputs) -> DumpInputs:
    """Turn separate keys for the prompt and the two sides into stacked rows."""
    for name in _SIDES:
        if f"{name}_input_ids" not in inputs:
            raise SeqvizError(f"there is no `{name}_input_ids`, which a batch of pairs has. Add it.")
    sides = [_read_side(inputs, name) for name in _SIDES]
    if "prompt_input_ids" in inputs:
        ids = JoinedRows.of(inputs["prompt_input_ids"])
        prompts = ids.select(values_for(inputs, "prompt_attention_mask", ids).values != 0)
        for side in sides:
            prompts.require_same_row_count(side.rows["input_ids"])
        # Older collators repeat the prompt in each side. Later ones leave it to the trainer to join them.
        if "labels" in sides[0].rows or any(_starts_with_prompts(side, prompts) for side in sides):
            inputs.note("prompt_input_ids", "each side repeats it")
            sides = [_with_prompt_lens(side, prompts) for side in sides]
        else:
            inputs.note("prompt_input_ids", "put before each side")
            sides = [_with_prompts_in_front(side, prompts) for side in sides]

    chosen, rejected = sides
    one_sided_roles = chosen.rows.keys() ^ rejected.rows.keys()
    if one_sided_roles:
        raise SeqvizError(f"only one of chosen and rejected has `{min(one_sided_roles)}`. Give it for both.")
    rows = {role: chosen.rows[role].stacked_above(rejected.rows[role]) for role in chosen.rows}
    if chosen.prompt_lens is None or rejected.prompt_lens is None:
        return with_rows(inputs, rows)
    return with_rows(inputs, rows, np.append(chosen.prompt_lens, rejected.prompt_lens))


def _read_side(inputs: DumpInputs, side: str) -> _Side:
    ids = JoinedRows.of(inputs[f"{side}_input_ids"])
    rows = {role: values_for(inputs, f"{side}_{role}", ids) for role in _ALIASES if f"{side}_{role}" in inputs}
    return _Side(rows, None)


def _attention_mask(rows: dict[str, JoinedRows]) -> JoinedRows:
    return rows.get("attention_mask") or rows["input_ids"].with_values(1)


def _unpadded_ids(rows: dict[str, JoinedRows]) -> list[Ints]:
    return rows["input_ids"].select(_attention_mask(rows).values != 0).split()


def _starts_with_prompts(side: _Side, prompts: JoinedRows) -> bool:
    """Say whether most rows start with their prompt, but for its last token, which may have merged with the answer."""
    matches = [
        shared_prefix(row, prompt) >= max(len(prompt) - 1, 2)
        for row, prompt in zip(_unpadded_ids(side.rows), prompts.split(), strict=True)
    ]
    return 2 * sum(matches) > len(matches)


def _with_prompt_lens(side: _Side, prompts: JoinedRows) -> _Side:
    """Record where the prompts end in a side that repeats them. Without a loss mask, what follows them is trained."""
    rows, attention_mask = side.rows, _attention_mask(side.rows)
    states_its_loss = "labels" in rows or "loss_mask" in rows
    if states_its_loss and not _starts_with_prompts(side, prompts):
        return side  # only one copy of the prompt was truncated, so the labels are a better guide than its length
    left_padding = attention_mask.first_true()
    prompt_lens = left_padding + prompts.lens
    if not states_its_loss:
        row, column = expand_runs(attention_mask.lens)
        after_prompt = column >= prompt_lens[row]
        rows = rows | {"loss_mask": attention_mask.with_values(attention_mask.values * after_prompt)}
    return _Side(rows, prompt_lens)


def _with_prompts_in_front(side: _Side, prompts: JoinedRows) -> _Side:
    """Put each prompt before its answer. The prompts have no padding, as the trainer moves the joined rows left."""
    attention_mask = _attention_mask(side.rows)
    rows = {
        "input_ids": prompts.followed_by(side.rows["input_ids"]),
        "attention_mask": prompts.with_values(1).followed_by(attention_mask),
        "loss_mask": prompts.with_values(0).followed_by(side.rows.get("loss_mask", attention_mask)),
    }
    return _Side(rows, prompts.lens)


def _finish(batch: Batch) -> Batch:
    """Record which rows form a pair, which of them is chosen, and where their answers start."""
    inputs, columns = inputs_and_columns(batch)
    completions = completions_of(inputs, columns)
    count = len(completions)
    if count % 2:
        raise SeqvizError(
            f"{inputs['input_ids'].key}: there are {count:,} rows. Give the chosen, then as many rejected."
        )
    if completions.first is None and columns.targets is not None:
        # The loss mask is on the token that predicts, so its target is one token later.
        target_mask = JoinedRows("", np.roll(columns.loss_mask, 1), np.diff(completions.edges))
        first_target = target_mask.first_true()
        first_token = target_mask.with_values(~columns.padding).first_true()
        # With loss on the whole text, nothing says where a prompt ends.
        if (first_target > first_token + 1).any():
            completions = replace(completions, first=completions.edges[:-1] + first_target)
    row, pair_count = np.arange(count), count // 2
    completions = replace(completions, group=row % pair_count, chosen=row < pair_count)
    if len(columns.later_starts):
        completions = replace(completions, needs=("rows that hold one sample each",))
    # A reward model learns from one score a row, and has no labels to miss.
    traits = replace(batch.traits, trains_on_ids=columns.targets is not None)
    return replace(batch, parts=(*batch.parts, completions), traits=traits)


def _has_separate_sides(clues: ConventionClues) -> bool:
    return {"chosen_input_ids", "rejected_input_ids"} <= clues.filling(_SEPARATE_ROLES).keys()


def _is_stacked(clues: ConventionClues) -> bool:
    """Recognise TRL's stacked pairs. They may have no telling key, but they lack the labels of supervised batches."""
    fields = clues.filling(_STACKED_ROLES)
    if "input_ids" not in fields:
        return False
    if fields.keys() & _PER_PAIR_ROLES.keys() or "concatenated_input_ids" in clues.names:
        return True
    if "attention_mask" not in fields or fields.keys() & {"labels", "shift_labels", "position_ids"}:
        return False
    if clues.names & {"label", "advantages"}:
        return False

    shape = fields["input_ids"].shape
    if any(fields[role].shape != shape for role in ("attention_mask", "loss_mask") if role in fields):
        return False
    if len(shape) != 2 or shape[0] == 0 or shape[0] % 2:
        return False

    if clues.says("dpo") or clues.says("reward"):
        return True
    if "loss_mask" not in fields:
        return _halves_start_alike(fields)
    return "completion_mask" in clues.names and (clues.framework.stacks_pairs or _prompts_recur(fields))


def _is_stacked_tuple(clues: ConventionClues) -> bool:
    """Recognise the (ids, labels) of torchtune's DPO collator. Unless the framework is known, the prompts must pair."""
    fields = clues.filling(_TUPLE_ROLES)
    if clues.names != {"inputs", "targets"} or not {"input_ids", "labels"} <= fields.keys():
        return False
    ids, labels = fields["input_ids"].values, fields["labels"].values
    if ids.ndim != 2 or ids.shape != labels.shape or not ids.size or len(ids) % 2:
        return False
    if clues.knows_framework:
        return clues.framework.convention == "torchtune"
    has_loss = labels >= 0
    if (labels != ids)[has_loss].any():
        return False
    prompts = [row[:length].tobytes() for row, length in zip(ids, has_loss.argmax(axis=1), strict=True) if length > 1]
    pair_count = len(ids) // 2
    alike = sum(chosen == rejected for chosen, rejected in zip(prompts, prompts[pair_count:], strict=False))
    return len(prompts) == len(ids) and 2 * alike > pair_count


def _ids_and_mask(fields: dict[str, DumpField]) -> dict[str, JoinedRows]:
    return {role: JoinedRows.of(fields[role], as_integers=False) for role in ("input_ids", "attention_mask")}


def _prompts_recur(fields: dict[str, DumpField]) -> bool:
    """Say whether two rows have the same prompt, or a pair's prompts differ only in how much was cut from the start."""
    rows = _ids_and_mask(fields)
    completion_mask = JoinedRows.of(fields["loss_mask"], as_integers=False)
    row, column = expand_runs(completion_mask.lens)
    in_prompt = (column < completion_mask.first_true()[row]) & (_attention_mask(rows).values != 0)
    prompts = rows["input_ids"].select(in_prompt).split()

    nonempty = [prompt.tobytes() for prompt in prompts if len(prompt)]
    if len(set(nonempty)) < len(nonempty):
        return True
    pair_count = len(prompts) // 2
    for chosen, rejected in zip(prompts[:pair_count], prompts[pair_count:], strict=True):
        shorter_len = min(len(chosen), len(rejected))
        if shorter_len and shared_prefix(chosen[::-1], rejected[::-1]) == shorter_len:
            return True
    return False


def _halves_start_alike(fields: dict[str, DumpField]) -> bool:
    """Say whether most rows of the first half share a longer prefix with their partner than with their neighbour.

    The neighbour shows how much any two rows share, such as a system prompt.
    """
    rows = _unpadded_ids(_ids_and_mask(fields))
    pair_count = len(rows) // 2
    alike = 0
    for number, row in enumerate(rows[:pair_count]):
        partner, neighbour = rows[number + pair_count], rows[(number + 1) % pair_count]
        if shared_prefix(row, partner) > shared_prefix(row, neighbour) + 1:
            alike += 1
    return pair_count > 1 and 2 * alike > pair_count


PAIRS = Convention(
    name="pairs",
    title="chosen and rejected keys",
    rank=54,
    recognises=_has_separate_sides,
    roles=_SEPARATE_ROLES,
    anchors=("chosen_input_ids",),
    traits=Traits(trains_on_ids=True, counts_positions=True),
    derive=_join_sides,
    read=read_rows,
    finish=_finish,
)
TRL_PAIRS = replace(
    PAIRS,
    name="trl-pairs",
    title="TRL's DPO or rewards",
    rank=55,
    recognises=_is_stacked,
    roles=_STACKED_ROLES,
    anchors=("input_ids",),
    derive=None,
)
TORCHTUNE_PAIRS = replace(
    TRL_PAIRS,
    name="torchtune-pairs",
    title="torchtune's DPO",
    rank=54,
    recognises=_is_stacked_tuple,
    roles=_TUPLE_ROLES,
)
