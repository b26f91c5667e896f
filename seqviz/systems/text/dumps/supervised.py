"""Supervised rows: transformers and TRL, Megatron and NeMo, torchtitan, torchtune, unsloth and (inputs, targets)."""

from dataclasses import replace

import numpy as np

from seqviz.core.batch import Batch, Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.run_lengths import offsets
from seqviz.formats.dumps.fields import DumpField
from seqviz.formats.dumps.id_files import LEFT_OUT_KEY
from seqviz.formats.dumps.keys import Convention, ConventionClues, DumpInputs, Roles
from seqviz.formats.dumps.rows import ROW_ANCHORS, ROW_ROLES, read_rows
from seqviz.systems.text.dumps.prompts import inputs_and_columns, with_prompts

_SHIFT_INFERRED = Finding(
    "label-shift-assumed",
    "note",
    "The labels are taken as already shifted, as torchtune's later datasets give them. Its earlier recipes shift "
    "them again.",
    "State `label_convention` in the context: `pre-shifted` or `shifted-by-model`.",
)
_TARGETS_EQUAL_INPUTS = Finding(
    "label-shift-assumed",
    "note",
    "The targets are the inputs themselves, so the model is taken to shift them. If it does not, as nanoGPT's does "
    "not, it learns to copy.",
    "State `label_convention` in the context: `pre-shifted` or `shifted-by-model`.",
)


def _row_roles_with(**more_keys: tuple[str, ...]) -> Roles:
    """Extend the usual roles with a trainer's keys: `input_ids=("input",)` also reads the key `input` as the ids."""
    return {**ROW_ROLES, **{role: (*ROW_ROLES.get(role, ()), *keys) for role, keys in more_keys.items()}}


def _is_megatron(clues: ConventionClues) -> bool:
    model_config, names = clues.model_config, clues.names
    if clues.says("megatron") or "nemo" in model_config.framework:
        return True
    if model_config.framework or model_config.label_convention == "shifted-by-model":
        return False
    if "input_ids" not in names and "tokens" in names:
        return True
    has_cu_seqlens = "cu_seqlens" in clues.filling(ROW_ROLES)
    # `cu_seq_lens_q` is transformers' spelling.
    return {"labels", "loss_mask"} <= names and has_cu_seqlens and "cu_seq_lens_q" not in names


def _is_torchtitan(clues: ConventionClues) -> bool:
    return clues.says("torchtitan") or ("input" in clues.names and "input_ids" not in clues.names)


def _is_torchtune(clues: ConventionClues) -> bool:
    if clues.says("torchtune"):
        return True
    return not clues.model_config.framework and "tokens" in clues.names and bool(clues.names & {"input_pos", "mask"})


def _with_inferred_shift(inputs: DumpInputs) -> DumpInputs:
    """Tell from the labels whether they are already shifted.

    torchtune once shifted them in its recipes, and now does so in its datasets. The keys are the same in both cases.
    A tuple has no keys to go by at all.
    """
    ids, labels = inputs.flat("input_ids"), inputs.flat("labels")
    if ids is None or labels is None or len(ids) != len(labels):
        return inputs
    matches_next_id, matches_same_id = (labels[:-1] == ids[1:]).sum(), (labels == ids).sum()
    if matches_next_id == matches_same_id:
        return inputs
    traits = replace(inputs.traits, pre_shifted=bool(matches_next_id > matches_same_id))
    return replace(inputs, convention=replace(inputs.convention, traits=traits))


def _with_shift_note(batch: Batch) -> Batch:
    """Add a note if the labels were taken as shifted without the user having said so."""
    inputs, _ = inputs_and_columns(batch)
    inferred = inputs.traits.pre_shifted and not inputs.model_config.label_convention
    return replace(batch, findings=(*batch.findings, _SHIFT_INFERRED)) if inferred else batch


def _with_unshifted_note(batch: Batch) -> Batch:
    """Add a note if a tuple's targets were taken as not yet shifted, which few of the loops that use tuples expect."""
    inputs, columns = inputs_and_columns(batch)
    inferred = columns.causal and not columns.pre_shifted and not inputs.model_config.label_convention
    return replace(batch, findings=(*batch.findings, _TARGETS_EQUAL_INPUTS)) if inferred else batch


def _with_cu_seqlens(inputs: DumpInputs) -> DumpInputs:
    """Derive `cu_seqlens` from unsloth's `packed_seq_lengths`: [3, 2] gives [0, 3, 5]."""
    lens = inputs.flat("packed_seq_lengths")
    if lens is None or "cu_seqlens" in inputs:
        return inputs
    key = inputs["packed_seq_lengths"].key
    if not len(lens) or lens.min() < 0 or lens.sum(dtype=float) >= 2**31:
        raise SeqvizError(f"{key}: these are no lengths. Give each packed sample's number of tokens.")
    return replace(inputs, roles={**inputs.roles, "cu_seqlens": DumpField(key, offsets(lens).astype(np.int32))})


# This takes any batch that no other convention recognises, so it has the last rank.
TRANSFORMERS = Convention(
    name="transformers",
    title="transformers or TRL",
    rank=100,
    recognises=lambda clues: True,
    roles=ROW_ROLES,
    anchors=ROW_ANCHORS,
    traits=Traits(trains_on_ids=True, counts_positions=True),
    read=read_rows,
)
MEGATRON = replace(
    TRANSFORMERS,
    name="megatron",
    title="Megatron",
    rank=60,
    recognises=_is_megatron,
    traits=Traits(trains_on_ids=True, pre_shifted=True, true_blocks=True, thd=True),
)
NEMO = replace(
    MEGATRON,
    name="nemo",
    title="NeMo",
    rank=59,
    recognises=lambda clues: "context_lengths" in clues.names,
    roles=_row_roles_with(context_lengths=()),
    finish=with_prompts,
)
TORCHTITAN = replace(
    TRANSFORMERS,
    name="torchtitan",
    title="torchtitan",
    rank=56,
    recognises=_is_torchtitan,
    # Its loaders yield the inputs and the labels as a tuple.
    roles=_row_roles_with(
        input_ids=("input",),
        labels=("1",),
        attention_mask=("attention_masks",),
        cu_seqlens=("cu_seq_q",),
        cu_seqlens_k=("cu_seq_k",),
        max_seqlen=("max_q",),
        max_seqlen_k=("max_k",),
    ),
    anchors=("input_ids", "attention_mask"),
    traits=Traits(trains_on_ids=True, pre_shifted=True, counts_positions=True),
)
TORCHTUNE = replace(
    TRANSFORMERS,
    name="torchtune",
    title="torchtune",
    rank=57,
    recognises=_is_torchtune,
    roles=_row_roles_with(attention_mask=("mask",)),
    anchors=("input_ids",),
    derive=_with_inferred_shift,
    finish=_with_shift_note,
)
INPUTS_AND_TARGETS = replace(
    TRANSFORMERS,
    name="inputs-targets",
    title="an (inputs, targets) tuple",
    rank=55,
    recognises=lambda clues: {"inputs", "targets"} <= clues.names and not clues.names & {"input_ids", "tokens"},
    roles=_row_roles_with(input_ids=("inputs",), **{LEFT_OUT_KEY: ()}),
    anchors=("input_ids",),
    traits=Traits(trains_on_ids=True, pre_shifted=True, counts_positions=True),
    derive=_with_inferred_shift,
    finish=_with_unshifted_note,
)
UNSLOTH = replace(
    TRANSFORMERS,
    name="unsloth",
    title="unsloth",
    rank=58,
    recognises=lambda clues: "packed_seq_lengths" in clues.names,
    roles=_row_roles_with(packed_seq_lengths=()),
    # It builds every kernel's mask from the lengths.
    traits=Traits(trains_on_ids=True, counts_positions=True, thd=True),
    derive=_with_cu_seqlens,
)
