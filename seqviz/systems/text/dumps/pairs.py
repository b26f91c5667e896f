"""Pairs for DPO and reward models. Every form is laid out as TRL's is: all chosen rows, then all rejected."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqviz.core.batch import Batch, Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.completions import shared_prefix
from seqviz.core.run_lengths import Ints, expand_runs
from seqviz.formats.dumps.fields import Field
from seqviz.formats.dumps.keys import Clues, Convention, DumpInputs, Roles
from seqviz.formats.dumps.rows import ROW_ROLES, read_rows
from seqviz.systems.text.dumps.joining import JoinedRows, beside, with_rows
from seqviz.systems.text.dumps.prompts import completions_of, read_parts

_SIDES = ("chosen", "rejected")
_NAMES = {
    "input_ids": ("ids", "tokens", "token_ids", "input_tokens"),
    "attention_mask": ("mask",),
    "labels": (),
    "loss_mask": ("completion_mask", "assistant_masks"),
    "position_ids": (),
}
_FIGURES: Roles = dict.fromkeys(("margin", "ref_chosen_logps", "ref_rejected_logps"), ())


def _spellings(side: str, role: str) -> tuple[str, ...]:
    forms = (f"{side}_{{}}", f"{{}}_{side}", f"{side}.{{}}")
    alone = (side,) * (role == "input_ids" and side != "prompt")
    return (*(form.format(name) for name in (role, *_NAMES[role]) for form in forms), *alone)


_APART: Roles = {
    **{f"{side}_{role}": _spellings(side, role) for side in _SIDES for role in _NAMES},
    **{f"prompt_{role}": _spellings("prompt", role) for role in ("input_ids", "attention_mask")},
    **_FIGURES,
}
_STACKED: Roles = {
    **ROW_ROLES,
    **{role: (*ROW_ROLES[role], f"concatenated_{role}") for role in ("input_ids", "attention_mask", "labels")},
    **_FIGURES,
}


class _Side(NamedTuple):
    rows: dict[str, JoinedRows]  # by role
    prompt_lens: Ints | None


def _join_sides(inputs: DumpInputs) -> DumpInputs:
    if missing := [side for side in _SIDES if f"{side}_input_ids" not in inputs]:
        raise SeqvizError(f"there is no `{missing[0]}_input_ids`, which a batch of pairs has. Add it.")
    chosen, rejected = sides = [_side(inputs, side) for side in _SIDES]
    if "prompt_input_ids" in inputs:
        ids = JoinedRows.of(inputs["prompt_input_ids"])
        prompts = ids.where(beside(inputs, "prompt_attention_mask", ids).values != 0)
        for side in sides:
            prompts.require_as_many(side.rows["input_ids"])
        # Older collators repeat the prompt in each side. Later ones leave it to the trainer to join them.
        whole = "labels" in chosen.rows or any(_opens_with(side, prompts) for side in sides)
        inputs.note("prompt_input_ids", "each side repeats it" if whole else "put before each side")
        chosen, rejected = (_with_prompt_lens(side, prompts) if whole else _after(prompts, side) for side in sides)
    if lone := chosen.rows.keys() ^ rejected.rows.keys():
        raise SeqvizError(f"only one of chosen and rejected has `{min(lone)}`. Give it for both.")
    rows = {role: each.above(rejected.rows[role]) for role, each in chosen.rows.items()}
    if chosen.prompt_lens is None or rejected.prompt_lens is None:
        return with_rows(inputs, rows)
    return with_rows(inputs, rows, np.append(chosen.prompt_lens, rejected.prompt_lens))


def _side(inputs: DumpInputs, side: str) -> _Side:
    ids = JoinedRows.of(inputs[f"{side}_input_ids"])
    rows = {role: beside(inputs, f"{side}_{role}", ids) for role in _NAMES if f"{side}_{role}" in inputs}
    return _Side(rows, None)


def _kept(rows: dict[str, JoinedRows]) -> JoinedRows:
    return rows.get("attention_mask") or rows["input_ids"].holding(1)


def _real_rows(rows: dict[str, JoinedRows]) -> list[Ints]:
    return rows["input_ids"].where(_kept(rows).values != 0).split()


def _opens_with(side: _Side, prompts: JoinedRows) -> bool:
    """Whether most rows do. A prompt's last token may have merged with the first of the answer."""
    opening = [
        shared_prefix(row, prompt) >= max(len(prompt) - 1, 2)
        for row, prompt in zip(_real_rows(side.rows), prompts.split(), strict=True)
    ]
    return 2 * sum(opening) > len(opening)


def _with_prompt_lens(side: _Side, prompts: JoinedRows) -> _Side:
    rows, kept = side.rows, _kept(side.rows)
    if rows.keys() & {"labels", "loss_mask"} and not _opens_with(side, prompts):
        return side  # the prompt was cut in one place only, so the loss says more than its length
    lens = kept.first_true() + prompts.lens
    if not rows.keys() & {"labels", "loss_mask"}:
        row, column = expand_runs(kept.lens)
        rows = rows | {"loss_mask": kept.holding(kept.values * (column >= lens[row]))}
    return _Side(rows, lens)


def _after(prompts: JoinedRows, side: _Side) -> _Side:
    """The prompts come without their padding, since the trainer flushes the joined rows to the left."""
    kept = _kept(side.rows)
    rows = {
        "input_ids": prompts.then(side.rows["input_ids"]),
        "attention_mask": prompts.holding(1).then(kept),
        "loss_mask": prompts.holding(0).then(side.rows.get("loss_mask", kept)),
    }
    return _Side(rows, prompts.lens)


def _finish(batch: Batch) -> Batch:
    inputs, columns = read_parts(batch)
    completions = completions_of(inputs, columns)
    if (count := len(completions)) % 2:
        raise SeqvizError(
            f"{inputs['input_ids'].key}: there are {count:,} rows. Give the chosen, then as many rejected."
        )
    if completions.first is None and columns.targets is not None:
        learnt = JoinedRows("", np.roll(columns.loss_mask, 1), np.diff(completions.edges))
        first = learnt.first_true()
        # With loss on the whole text, nothing says where a prompt ends.
        if (first > learnt.holding(~columns.padding).first_true() + 1).any():
            completions = replace(completions, first=completions.edges[:-1] + first)
    sequence = np.arange(count)
    completions = replace(completions, group=sequence % (count // 2), chosen=sequence < count // 2)
    if len(columns.later_starts):
        completions = replace(completions, needs=("rows that hold one sample each",))
    # A reward model learns from one score a row, and has no labels to miss.
    traits = replace(batch.traits, trains_on_ids=columns.targets is not None)
    return replace(batch, parts=(*batch.parts, completions), traits=traits)


def _is_stacked(clues: Clues) -> bool:
    """TRL's pairs have no key of their own, but its supervised batches always have labels."""
    found = clues.filling(_STACKED)
    if "input_ids" not in found:
        return False
    if found.keys() & _FIGURES.keys() or "concatenated_input_ids" in clues.names:
        return True
    if not {"input_ids", "attention_mask"} <= found.keys() or found.keys() & {"labels", "shift_labels", "position_ids"}:
        return False
    shapes = {found[role].shape for role in ("input_ids", "attention_mask", "loss_mask") if role in found}
    shape = shapes.pop()
    if shapes or len(shape) != 2 or not shape[0] or shape[0] % 2 or clues.names & {"label", "advantages"}:
        return False
    if clues.says("dpo") or clues.says("reward"):
        return True
    if "loss_mask" not in found:
        return _halves_open_alike(found)
    return "completion_mask" in clues.names and (clues.says("trl") or _prompts_recur(found))


def _rows_in(found: dict[str, Field]) -> dict[str, JoinedRows]:
    return {role: JoinedRows.of(found[role], whole=False) for role in ("input_ids", "attention_mask")}


def _prompts_recur(found: dict[str, Field]) -> bool:
    """Whether any two rows share a prompt, or a chosen row's ends as its rejected row's does, but is shorter."""
    rows, learnt = _rows_in(found), JoinedRows.of(found["loss_mask"], whole=False)
    row, column = expand_runs(learnt.lens)
    prompts = rows["input_ids"].where((column < learnt.first_true()[row]) & (_kept(rows).values != 0)).split()
    filled, half = [prompt.tobytes() for prompt in prompts if len(prompt)], len(prompts) // 2
    return len(set(filled)) < len(filled) or any(
        0 < min(len(one), len(other)) == shared_prefix(one[::-1], other[::-1])
        for one, other in zip(prompts[:half], prompts[half:], strict=True)
    )


def _halves_open_alike(found: dict[str, Field]) -> bool:
    """Whether most rows have more of their opening in common with their other half than with the next row."""
    rows = _real_rows(_rows_in(found))
    half = len(rows) // 2
    alike = sum(
        shared_prefix(rows[n], rows[n + half]) > shared_prefix(rows[n], rows[(n + 1) % half]) + 1 for n in range(half)
    )
    return half > 1 and 2 * alike > half


PAIRS = Convention(
    name="pairs",
    title="chosen and rejected keys",
    rank=54,
    recognises=lambda clues: {f"{side}_input_ids" for side in _SIDES} <= clues.filling(_APART).keys(),
    roles=_APART,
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
    roles=_STACKED,
    anchors=("input_ids",),
    derive=None,
)
