"""Calling a miniature with a batch of any convention."""

import inspect
from typing import Any

import torch
from torch import Tensor

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.boundaries import Boundaries
from seqviz.formats.dumps.causes import LeakCause
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.kernel import uses_cache
from seqviz.tracing.inputs import additive, inputs_of, stored_inputs, value_of
from seqviz.tracing.miniature.building import Miniature

_OFFSET_KEYS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
_SAME_NAME = ("input_ids", "position_ids", "attention_mask", "seq_idx", "labels")
_HANDED_OVER = "the trainer's code; its offsets are assumed to be handed over to attention"
_SEPARATED_BY_TRAINER = {
    LeakCause.NUMBERS: "the trainer's code; its patch is assumed to separate the samples that the mask numbers",
    LeakCause.POSITION_ZERO: "the trainer's code; it is assumed to start a sample at every position 0",
}


def miniature_inputs(small: Miniature, batch: Batch) -> tuple[dict[str, Any], str]:
    """Return the batch's tensors under transformers' names, and what a trainer is assumed to do on the way."""
    inputs, stored = inputs_of(batch), stored_inputs(batch)
    if "input_ids" not in inputs:
        raise SeqvizError(f"{batch.name}: a miniature needs token ids. Save the batch with its `input_ids`.")
    shape = len(batch.layout.row_lens), int(batch.layout.row_lens[0])
    taken = {*inspect.signature(small.model.forward).parameters, *_OFFSET_KEYS, "use_cache"}
    cache = uses_cache(inputs)
    arguments: dict[str, Any] = {} if cache is None else {"use_cache": cache}
    arguments |= {key: stored[key] for key in stored.keys() & taken - {"inputs_embeds", "logits_to_keep"}}
    for key in _SAME_NAME:
        if key in inputs and isinstance(value := value_of(inputs[key]), Tensor):
            value = value.reshape(shape) if value.numel() == shape[0] * shape[1] and value.ndim < 3 else value
            arguments[key] = value.long() if key in ("input_ids", "labels") else value
    if not batch.model_config.is_encoder_decoder:
        arguments.pop("labels", None)
    if inputs.traits.true_blocks and isinstance(mask := arguments.get("attention_mask"), Tensor) and mask.ndim > 2:
        arguments["attention_mask"] = mask == 0
    assumed, is_flash = "", "flash" in small.attn_implementation
    columns = batch.part(DumpColumns)
    if columns and columns.kernel and columns.kernel.cause in _SEPARATED_BY_TRAINER:
        assumed = " and ".join(columns.kernel.needs) or _SEPARATED_BY_TRAINER[columns.kernel.cause]
        numbers = arguments.pop("attention_mask", None)
        if columns.kernel.cause is not LeakCause.NUMBERS:
            numbers = torch.tensor(columns.kernel.boundaries.sample_of_token).reshape(shape)
        if is_flash:
            arguments |= _offsets(columns.kernel.boundaries)
        else:
            arguments["attention_mask"] = additive((numbers[:, :, None] == numbers[:, None]).tril())
    elif is_flash and columns and columns.offsets and "cu_seq_lens_q" not in stored:
        assumed = _HANDED_OVER
        arguments |= _offsets(columns.offsets.boundaries)
    return small.inputs(arguments), assumed


def _offsets(boundaries: Boundaries) -> dict[str, Any]:
    edges = torch.tensor(boundaries.offsets, dtype=torch.int32)
    return dict(zip(_OFFSET_KEYS, (edges, edges, *[int(edges.diff().max())] * 2), strict=True))
