"""Supervised rows: those of transformers and the trainers built on it, Megatron, torchtitan, torchtune and OpenRLHF."""

from dataclasses import replace

import numpy as np

from seqviz.core.batch import Batch, Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.run_lengths import Bools, Ints, offsets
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


def _with_traits(inputs: DumpInputs, **changes: bool) -> DumpInputs:
    return replace(inputs, convention=replace(inputs.convention, traits=replace(inputs.traits, **changes)))


def _is_megatron(clues: ConventionClues) -> bool:
    model_config, names = clues.model_config, clues.names
    if clues.framework.convention == "megatron" or "megatron" in model_config.model_type:
        return True
    # Whoever builds Megatron's `PackedSeqParams` hands the labels to a model that does not shift them.
    if {"qkv_format", "labels"} <= names:
        return True
    if clues.knows_framework or model_config.label_convention == "shifted-by-model":
        return False
    if "input_ids" not in names and "tokens" in names:
        return True
    has_cu_seqlens = "cu_seqlens" in clues.filling(ROW_ROLES)
    # `cu_seq_lens_q` is transformers' spelling.
    return {"labels", "loss_mask"} <= names and has_cu_seqlens and "cu_seq_lens_q" not in names


def _is_torchtitan(clues: ConventionClues) -> bool:
    return clues.framework.convention == "torchtitan" or ("input" in clues.names and "input_ids" not in clues.names)


def _is_torchtune(clues: ConventionClues) -> bool:
    if clues.framework.convention == "torchtune":
        return True
    return not clues.knows_framework and "tokens" in clues.names and bool(clues.names & {"input_pos", "mask"})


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
    return _with_traits(inputs, pre_shifted=bool(matches_next_id > matches_same_id))


def _as_torchtune(inputs: DumpInputs) -> DumpInputs:
    """Read a batch or a dataset's row. A packed row has `seq_lens`, from which the collator will build its mask."""
    inputs = _with_no_loss_mask(inputs)
    if "packed_seq_lengths" in inputs and "attention_mask" not in inputs:
        inputs = _with_traits(_with_cu_seqlens(inputs), thd=True)
    return _with_inferred_shift(inputs)


def _with_no_loss_mask(inputs: DumpInputs) -> DumpInputs:
    """Read the `mask` of a row of torchtune's datasets, in which true means no loss and not "attend".

    Its collators drop that mask, and give their own only as [batch, tokens, tokens]. Another loop may still have a
    padding mask under the same keys.
    """
    mask, ids, labels = inputs.roles.get("attention_mask"), inputs.flat("input_ids"), inputs.flat("labels")
    if mask is None or ids is None or mask.key.rpartition(".")[2] != "mask" or mask.key in inputs.model_config.keys:
        return inputs
    if mask.shape != inputs["input_ids"].shape:
        return inputs
    no_loss = mask.values.ravel() != 0
    if inputs.framework.convention != "torchtune" and not _are_masked_by(labels, no_loss):
        if len(np.unique(ids[~no_loss])) <= 1:
            return inputs  # the false entries are one repeated id, so they are padding
        inputs.undecided["the meaning of `mask`"] = "framework"
    inputs.note("attention_mask", "true means no loss")
    roles = {role: field for role, field in inputs.roles.items() if role != "attention_mask"}
    # The labels were made from the mask, and only they reach the loss.
    if labels is None:
        return replace(inputs, roles=roles | {"loss_mask": DumpField(mask.key, mask.values == 0)})
    return replace(inputs, roles=roles | {"no_loss_mask": mask})


def _are_masked_by(labels: Ints | None, no_loss: Bools) -> bool:
    """Whether the labels are ignored just where `no_loss` is true, before or after they are shifted."""
    if labels is None or len(labels) != len(no_loss):
        return False
    return np.array_equal(labels < 0, no_loss) or np.array_equal(labels[:-1] < 0, no_loss[1:])


def _is_openrlhf(clues: ConventionClues) -> bool:
    """Recognise its supervised batches, which have a loss mask and no labels."""
    if clues.framework.convention == "openrlhf":
        return bool(clues.names & {"loss_mask", "loss_masks"}) and "labels" not in clues.names
    return {"inputs", "attention_masks", "loss_masks"} <= clues.names


def _as_openrlhf(inputs: DumpInputs) -> DumpInputs:
    """Drop the middle axis of [batch, 1, tokens], and ask whether the loss mask is shifted if nothing says so."""
    roles = {
        role: field.reshaped((field.shape[0], -1)) if len(field.shape) == 3 and field.shape[1] == 1 else field
        for role, field in inputs.roles.items()
    }
    inputs = replace(inputs, roles=roles)
    if inputs.framework.convention == "openrlhf" or inputs.model_config.label_convention:
        return inputs
    if inputs.knows_framework:
        return _with_traits(inputs, pre_shifted=False)
    inputs.undecided["the shift of the loss mask"] = "framework"
    return inputs


def _is_swift_on_megatron(clues: ConventionClues) -> bool:
    if clues.framework.convention == "ms-swift-megatron":
        return True
    # A stated "ms-swift" leaves open whether it runs on Megatron.
    if clues.knows_framework and not clues.says("swift"):
        return False
    if {"attention_mask", "attention_mask_2d"} <= clues.names and clues.says("swift"):
        return True
    fields = clues.filling(ROW_ROLES)
    if "input_ids" not in clues.names or not {"input_ids", "labels", "attention_mask"} <= fields.keys():
        return False
    ids, labels, mask = fields["input_ids"], fields["labels"], fields["attention_mask"]
    if mask.dtype != "bool" or len(ids.shape) != 2 or labels.shape != ids.shape or ids.shape[1] < 2:
        return False
    if mask.shape != (ids.shape[0], 1, ids.shape[1], ids.shape[1]) or not mask.is_tensor:
        return False
    # Under transformers, a mask that hides only the future would be one fault, and shifted labels would be another.
    first_query = mask.part((0, 0, 0))
    has_loss = labels.values[:, :-1] >= 0
    are_shifted = has_loss.any() and (labels.values[:, :-1] == ids.values[:, 1:])[has_loss].mean() > 0.5
    return bool(not first_query[0] and first_query[1:].all() and are_shifted)


def _as_swift_on_megatron(inputs: DumpInputs) -> DumpInputs:
    """Tell the collator's batch from the trainer's, which has rolled the labels and removed the collator's keys."""
    if not inputs.knows_framework:
        inputs.undecided["the meaning of the mask and the shift of the labels"] = "framework"
    if any(key.rpartition(".")[2] == "qkv_format" for key in inputs.dump.fields):
        return inputs
    is_from_collator = bool(inputs.dump.fields.keys() & {"seq_lens", "num_samples", "attention_mask_2d"})
    return _with_traits(inputs, pre_shifted=not is_from_collator)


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
    """Derive `cu_seqlens` from the lengths of packed samples: [3, 2] gives [0, 3, 5]."""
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
    roles=_row_roles_with(padding_mask=()),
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
SWIFT_ON_MEGATRON = replace(
    MEGATRON,
    name="ms-swift-megatron",
    title="ms-swift on Megatron",
    rank=59,
    recognises=_is_swift_on_megatron,
    derive=_as_swift_on_megatron,
)
OPENRLHF = replace(
    TRANSFORMERS,
    name="openrlhf",
    title="OpenRLHF's SFT",
    rank=55,
    recognises=_is_openrlhf,
    roles=_row_roles_with(input_ids=("inputs", "sequences"), attention_mask=("attention_masks",)),
    anchors=("input_ids",),
    # It makes the positions from the mask, so padding does not move them.
    traits=Traits(trains_on_ids=True, pre_shifted=True),
    derive=_as_openrlhf,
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
        padding_mask=(),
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
    roles=_row_roles_with(attention_mask=("mask",), packed_seq_lengths=("seq_lens",)),
    anchors=("input_ids",),
    derive=_as_torchtune,
    finish=_with_shift_note,
)
INPUTS_AND_TARGETS = replace(
    TRANSFORMERS,
    name="inputs-targets",
    title="inputs and targets, as in nanoGPT",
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
