"""What a model is called with."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.model.config import known_fields
from seqviz.core.model.from_module import model_config_of
from seqviz.formats.dumps.fields import DumpField
from seqviz.formats.dumps.given_masks import GivenMask
from seqviz.formats.dumps.kernel import turns_cache_off
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.tracing.rows import TokenAxes
from seqviz.tracing.subject import Forward, ModelUnderTest, prompt_length

_NO_INPUTS = ("context", "name", "description", "dtypes", "seqviz_format", "seqviz_keys", "seqviz_snapshot")


def inputs_of(batch: Batch) -> DumpInputs:
    inputs = batch.part(DumpInputs)
    if inputs is None or len(set(batch.layout.row_lens.tolist())) != 1:
        raise SeqvizError(f"{batch.name}: a model cannot be called with this. Give tensors of [rows, tokens], by name.")
    return inputs


def mask_dtype(model: nn.Module) -> torch.dtype:
    """The dtype in which a model attends. On a GPU, sdpa refuses an additive mask of any other."""
    weights = [weight for weight in model.parameters() if weight.is_floating_point() and weight.element_size() > 1]
    # Norms and adapters are often kept in float32, so the largest weight decides.
    largest = max(weights, key=Tensor.numel, default=torch.empty(0))
    if largest.device.type != "meta" and torch.is_autocast_enabled(largest.device.type):
        return torch.get_autocast_dtype(largest.device.type)
    return largest.dtype


def value_of(field: DumpField, mask_dtype: torch.dtype = torch.float32) -> Any:
    """Turn a dump's value into a model's argument. An additive mask that has no dtype of its own gets `mask_dtype`."""
    if isinstance(field.raw, Tensor | int | float | str):
        return field.raw
    if isinstance(field.raw, GivenMask):
        return additive(torch.stack([row.dense() for row in field.raw.rows]), mask_dtype)
    tensor = torch.from_numpy(np.array(field.values))
    if not field.dtype and tensor.is_floating_point() and tensor.ndim == 4 and "mask" in field.key:
        # The lowest float32 would become -inf, and a query that sees nothing would give NaN.
        return tensor.clamp(min=torch.finfo(mask_dtype).min).to(mask_dtype)
    dtype = getattr(torch, field.dtype, None)
    tensor = tensor.to(
        dtype if isinstance(dtype, torch.dtype) else torch.float32 if tensor.is_floating_point() else None
    )
    return tensor if tensor.ndim else tensor.item()


def additive(allowed: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """From bool [rows, N, N], the 4D mask that both eager and sdpa obey."""
    return torch.zeros_like(allowed, dtype=dtype).masked_fill_(~allowed, torch.finfo(dtype).min)[:, None]


def stored_inputs(batch: Batch, mask_dtype: torch.dtype = torch.float32) -> dict[str, Any]:
    """A file's tensors under their own names, without the facts that stand beside them."""
    dump, found = inputs_of(batch).dump, dict[str, Any]()
    values = {}
    for key, field in dump.fields.items():
        # What holds no numbers, such as a list of names, is no input of a model.
        with suppress(SeqvizError):
            if key == "use_cache" or not known_fields({key: None}):
                values[key] = value_of(field, mask_dtype)
    for key, value in (values | dict.fromkeys(dump.null_masks)).items():
        outer, _, inner = key.partition(".")
        if outer == "attention_mask" and inner:
            found.setdefault(outer, {})[inner] = value
        elif not inner:
            found[key] = value
    return found


def given_inputs(given: Mapping[str, Any], batch: Batch, mask_dtype: torch.dtype = torch.float32) -> dict[str, Any]:
    """The caller's own, with lists and arrays that seqviz reads as tensors turned into them."""
    read = {
        each.key: each for each in inputs_of(batch).roles.values() if isinstance(given.get(each.key), list | np.ndarray)
    }
    return {
        key: value_of(read[key], mask_dtype) if key in read else value
        for key, value in given.items()
        if key not in _NO_INPUTS
    }


def joined_inputs(inputs: dict[str, Any], batch: Batch) -> dict[str, Any]:
    """For rollouts that keep prompts and completions apart, the whole rows that their trainer calls the model with."""
    if "prompt_ids" not in inputs or "input_ids" in inputs or batch.view.ids is None:
        return inputs
    shape = len(batch.layout.row_lens), -1
    ids, is_real = torch.tensor(batch.view.ids), torch.tensor(~batch.view.padding)
    return {"input_ids": ids.view(shape), "attention_mask": is_real.long().view(shape)}


def with_trainers_cache(inputs: dict[str, Any], batch: Batch, model: nn.Module) -> dict[str, Any]:
    """Call a model that has a cache without it, if the batch's framework does. The batch's own `use_cache` wins."""
    if turns_cache_off(inputs_of(batch)) and model_config_of(model).get("use_cache"):
        return {"use_cache": False} | inputs
    return inputs


def subject_of(
    model: nn.Module, inputs: Mapping[str, Any], batch: Batch, forward: Forward | None = None
) -> ModelUnderTest:
    roles = inputs_of(batch).roles
    rows = TokenAxes(len(batch.layout.row_lens), int(batch.layout.row_lens[0]), prompt_length(model))
    names = ("input_ids", "inputs_embeds", roles["input_ids"].key if "input_ids" in roles else "")
    keys = [key for key, value in inputs.items() if key in names and isinstance(value, Tensor)]
    if not keys:
        floats = {key: each for key, each in inputs.items() if isinstance(each, Tensor) and each.is_floating_point()}
        keys = [key for key, each in floats.items() if each.ndim == 3 and rows.axes(each.shape) and "mask" not in key][
            :1
        ]
    return ModelUnderTest(model, inputs, rows, tuple(keys), batch.view.padding, forward)
