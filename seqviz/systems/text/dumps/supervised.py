"""Supervised rows: transformers and TRL, Megatron and NeMo, torchtitan, torchtune and unsloth."""

from dataclasses import replace

import numpy as np

from seqviz.core.batch import Batch, Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.run_lengths import offsets
from seqviz.formats.dumps.fields import Field
from seqviz.formats.dumps.keys import Clues, Convention, DumpInputs, Roles
from seqviz.formats.dumps.rows import ROW_ANCHORS, ROW_ROLES, read_rows
from seqviz.systems.text.dumps.prompts import read_parts, with_prompts

_SHIFT_INFERRED = Finding(
    "label-shift-assumed",
    "note",
    "The labels are taken as already shifted, as torchtune's later datasets give them. Its earlier recipes shift "
    "them again.",
    "State `label_convention` in the context: `pre-shifted` or `shifted-by-model`.",
)


def _also(**keys: tuple[str, ...]) -> Roles:
    """The roles of rows, with more keys for some."""
    return {**ROW_ROLES, **{role: (*ROW_ROLES.get(role, ()), *more) for role, more in keys.items()}}


def _is_megatron(clues: Clues) -> bool:
    model_config, names = clues.model_config, clues.names
    if clues.says("megatron") or "nemo" in model_config.framework:
        return True
    if model_config.framework or model_config.label_convention == "shifted-by-model":
        return False
    if "input_ids" not in names and "tokens" in names:
        return True
    return (
        {"labels", "loss_mask"} <= names and "cu_seqlens" in clues.filling(ROW_ROLES) and "cu_seq_lens_q" not in names
    )


def _with_shift(inputs: DumpInputs) -> DumpInputs:
    """torchtune once shifted labels in its recipes, and now does in its datasets, so only the values tell."""
    ids, labels = inputs.flat("input_ids"), inputs.flat("labels")
    if ids is None or labels is None or len(ids) != len(labels):
        return inputs
    shifted = bool((labels[:-1] == ids[1:]).sum() > (labels == ids).sum())
    return replace(inputs, convention=replace(inputs.convention, traits=replace(inputs.traits, pre_shifted=shifted)))


def _with_shift_stated(batch: Batch) -> Batch:
    inputs, _ = read_parts(batch)
    inferred = inputs.traits.pre_shifted and not inputs.model_config.label_convention
    return replace(batch, findings=(*batch.findings, _SHIFT_INFERRED)) if inferred else batch


def _with_offsets(inputs: DumpInputs) -> DumpInputs:
    if (lens := inputs.flat("packed_seq_lengths")) is None or "cu_seqlens" in inputs:
        return inputs
    key = inputs["packed_seq_lengths"].key
    if not len(lens) or lens.min() < 0 or lens.sum(dtype=float) >= 2**31:
        raise SeqvizError(f"{key}: these are no lengths. Give each packed sample's number of tokens.")
    return replace(inputs, roles={**inputs.roles, "cu_seqlens": Field(key, offsets(lens).astype(np.int32))})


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
    roles=_also(context_lengths=()),
    finish=with_prompts,
)
TORCHTITAN = replace(
    TRANSFORMERS,
    name="torchtitan",
    title="torchtitan",
    rank=56,
    recognises=lambda clues: clues.says("torchtitan") or ("input" in clues.names and "input_ids" not in clues.names),
    # Its loaders yield the inputs and the labels as a tuple.
    roles=_also(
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
    recognises=lambda clues: (
        clues.says("torchtune")
        or (not clues.model_config.framework and "tokens" in clues.names and bool(clues.names & {"input_pos", "mask"}))
    ),
    roles=_also(attention_mask=("mask",)),
    anchors=("input_ids",),
    derive=_with_shift,
    finish=_with_shift_stated,
)
UNSLOTH = replace(
    TRANSFORMERS,
    name="unsloth",
    title="unsloth",
    rank=58,
    recognises=lambda clues: "packed_seq_lengths" in clues.names,
    roles=_also(packed_seq_lengths=()),
    # It builds every kernel's mask from the lengths.
    traits=Traits(trains_on_ids=True, counts_positions=True, thd=True),
    derive=_with_offsets,
)
