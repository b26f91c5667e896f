"""What a model is called with, and what it says of itself."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqviz.batch import Batch
from seqviz.batch.facts import stated
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps.fields import Field
from seqviz.inputs.dumps.keys import Inputs
from seqviz.tracing.rows import Rows
from seqviz.tracing.subject import Forward, Subject, prompt_length

OFFSET_KEYS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
_SAME_NAME = ("input_ids", "position_ids", "attention_mask", "seq_idx", "labels")
_NO_INPUTS = ("context", "name", "description", "dtypes", "seqviz_format")


def _inputs_of(batch: Batch) -> Inputs:
    inputs = batch.part(Inputs)
    if inputs is None or len(set(batch.layout.row_lens.tolist())) != 1:
        raise SeqvizError(f"{batch.name}: a model cannot be called with this. Give tensors of [rows, tokens], by name.")
    return inputs


def _value(field: Field) -> Any:
    if isinstance(field.raw, Tensor | int | float | str):
        return field.raw
    tensor = torch.from_numpy(np.array(field.values))
    dtype = getattr(torch, field.dtype, None)
    tensor = tensor.to(
        dtype if isinstance(dtype, torch.dtype) else torch.float32 if tensor.is_floating_point() else None
    )
    return tensor if tensor.ndim else tensor.item()


def stored_inputs(batch: Batch) -> dict[str, Any]:
    """A file's tensors under their own names, without the facts that stand beside them."""
    dump, found = _inputs_of(batch).dump, dict[str, Any]()
    values = {key: _value(each) for key, each in dump.fields.items() if key == "use_cache" or not stated({key: None})}
    for key, value in (values | dict.fromkeys(dump.null_masks)).items():
        outer, _, inner = key.partition(".")
        if outer == "attention_mask" and inner:
            found.setdefault(outer, {})[inner] = value
        elif not inner:
            found[key] = value
    return found


def given_inputs(given: Mapping[str, Any], batch: Batch) -> dict[str, Any]:
    """The caller's own, with lists and arrays that seqviz reads as tensors turned into them."""
    read = {each.key: each for each in _inputs_of(batch).roles.values()}
    return {key: _value(read[key]) if key in read else value for key, value in given.items() if key not in _NO_INPUTS}


def transformers_inputs(batch: Batch, model: nn.Module) -> tuple[dict[str, Any], bool]:
    """Any convention's tensors under transformers' names, with whether a trainer's offsets were handed over."""
    inputs, stored = _inputs_of(batch), stored_inputs(batch)
    if "input_ids" not in inputs:
        raise SeqvizError(f"{batch.name}: a miniature needs token ids. Save the batch with its `input_ids`.")
    shape = len(batch.layout.row_lens), int(batch.layout.row_lens[0])
    taken = {*inspect.signature(model.forward).parameters, *OFFSET_KEYS} - {"inputs_embeds", "logits_to_keep"}
    found = {key: value for key, value in stored.items() if key in taken}
    found |= {role: _value(inputs[role]) for role in _SAME_NAME if role in inputs}
    for key in _SAME_NAME:
        if isinstance(value := found.get(key), Tensor):
            value = value.reshape(shape) if value.numel() == shape[0] * shape[1] and value.ndim < 3 else value
            found[key] = value.long() if key in ("input_ids", "labels") else value
    if not getattr(model.config, "is_encoder_decoder", False):
        found.pop("labels", None)
    if inputs.traits.true_blocks and isinstance(mask := found.get("attention_mask"), Tensor) and mask.ndim > 2:
        found["attention_mask"] = mask == 0
    handed = "cu_seqlens" in inputs and "cu_seq_lens_q" not in stored
    if handed:
        edges = torch.tensor([*np.flatnonzero(batch.view.boundaries), batch.layout.length], dtype=torch.int32)
        edges = own.int() if (own := _value(inputs["cu_seqlens"]).squeeze()).ndim == 1 else edges
        found |= dict(zip(OFFSET_KEYS, (edges, edges, *[int(edges.diff().max())] * 2), strict=True))
    return found, handed


def subject_of(model: nn.Module, inputs: Mapping[str, Any], batch: Batch, forward: Forward | None = None) -> Subject:
    roles = _inputs_of(batch).roles
    rows = Rows(len(batch.layout.row_lens), int(batch.layout.row_lens[0]), prompt_length(model))
    names = ("input_ids", "inputs_embeds", roles["input_ids"].key if "input_ids" in roles else "")
    keys = [key for key, value in inputs.items() if key in names and isinstance(value, Tensor)]
    if not keys:
        floats = {key: each for key, each in inputs.items() if isinstance(each, Tensor) and each.is_floating_point()}
        keys = [key for key, each in floats.items() if each.ndim == 3 and rows.axes(each.shape) and "mask" not in key][
            :1
        ]
    return Subject(model, inputs, rows, tuple(keys), batch.view.padding, forward)


def model_facts(model: nn.Module) -> dict[str, Any]:
    """From a transformers model's config and state. Other models state nothing."""
    inner: Any = next((each for each in model.modules() if hasattr(each, "can_generate")), None)
    if inner is None:
        return {}
    config = inner.config
    facts = stated(config.to_dict()) | {"attn_implementation": config.get_text_config()._attn_implementation}
    if any(each.training and getattr(each, "gradient_checkpointing", False) is True for each in inner.modules()):
        facts |= {"gradient_checkpointing": True, "use_cache": False}
    causal = [each.is_causal for each in inner.modules() if isinstance(getattr(each, "is_causal", None), bool)]
    is_encoder = not inner.can_generate() and not any(causal) and (causal or "Masked" in type(inner).__name__)
    if is_encoder or getattr(config, "is_encoder_decoder", False):
        facts["is_causal"] = False
    return facts
