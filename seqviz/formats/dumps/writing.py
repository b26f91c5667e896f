"""Writing a dump. Every format carries `seqviz_format` and keeps dtypes, since a wrong dtype can itself be a fault."""

import io
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.core.batch import ModelConfig
from seqviz.core.errors import SeqvizError
from seqviz.core.model.config import misspelled_keys
from seqviz.formats.dumps.fields import CONTENTS_KEY, PLAIN_KEY, VERSION, VERSION_KEY, Dump, DumpField
from seqviz.formats.dumps.keys import SIDE_KEYS, read_keys
from seqviz.formats.dumps.nesting import batches_in
from seqviz.formats.safe_writing import safetensors_bytes

if TYPE_CHECKING:
    import torch

_MOST_UNREAD_VALUES = 2**16  # a value that no check reads is saved if it is no larger than this


def parts_of(
    dump: Dump, model_config: ModelConfig, context: Mapping[str, Any]
) -> tuple[dict[str, "torch.Tensor"], dict[str, Any]]:
    """Split a dump into what its file holds: tensors, and plain data.

    Python objects are left out, and so are large values that no check reads, such as pixels and latents. Their keys,
    dtypes and shapes are kept, so that the file gets the verdict that the dump gets.

    Args:
        dump: The values to save.
        model_config: It says which role each key has, and so which values are needed.
        context: What to write as the file's context.
    """
    import torch

    tensors: dict[str, torch.Tensor] = {}
    plain: dict[str, Any] = {VERSION_KEY: VERSION, "context": context}
    plain |= {key: text for key, text in (("name", dump.title), ("description", dump.description)) if text}
    plain |= dict.fromkeys(dump.null_masks)
    batches = [read_keys(batch, model_config) for batch in batches_in(dump).values() or [dump]]
    # Fields are matched by the identity of their values, since a nested batch's keys lack their prefix in the file.
    read = {id(field.raw): field for inputs in batches for field in inputs.roles.values()}
    has_ids = all("input_ids" in inputs or not inputs.traits.trains_on_ids for inputs in batches)

    def is_worth_saving(field: DumpField) -> bool:
        if id(field.raw) in read or field.key.rpartition(".")[2] in SIDE_KEYS or field.size <= _MOST_UNREAD_VALUES:
            return True
        # It may be given a role later, or be taken for the ids.
        may_be_ids = not has_ids and ("int" in field.dtype or not field.dtype)
        return may_be_ids or any(field.size == other.size for other in read.values())

    contents: dict[str, Any] = dict.fromkeys(dump.fields)
    for key, field in dump.fields.items():
        try:
            if not is_worth_saving(field):
                contents[key] = _outline(field)
            elif isinstance(dtype := getattr(torch, field.dtype, None), torch.dtype) and field.lens is None:
                tensors[key] = torch.from_numpy(np.array(field.values, order="C")).to(dtype)
            else:
                plain[key] = field.plain()
                if field.named_dtype:
                    plain.setdefault("dtypes", {})[key] = field.named_dtype
        except SeqvizError:
            if id(field.raw) in read:
                raise
            contents[key] = _outline(field)
    return tensors, plain | {CONTENTS_KEY: contents}


def _outline(field: DumpField) -> dict[str, Any]:
    """Describe a value that is left out. One that is not a tensor has the name of its type in place of a dtype."""
    if field.is_tensor and isinstance(field.raw.shape, tuple):
        return {"dtype": field.dtype, "shape": [int(side) for side in field.shape]}
    return {"dtype": type(field.raw).__name__, "shape": [len(field.raw)] if isinstance(field.raw, list | tuple) else []}


def context_to_save(model_config: ModelConfig, *given: Mapping[str, Any]) -> dict[str, Any]:
    """Write the model config as plain data. Misspelt keys of the `given` contexts stay, since findings name them."""
    misspellings = {key: None for context in given for key in misspelled_keys(context, model_config)}
    return misspellings | model_config.model_dump(exclude_defaults=True)


def as_metadata(plain: dict[str, Any]) -> dict[str, str]:
    """Encode each value as JSON, since safetensors metadata holds only strings."""
    return {key: json.dumps(value) for key, value in plain.items()}


def dump_bytes(tensors: dict[str, "torch.Tensor"], plain: dict[str, Any], suffix: str) -> bytes:
    """Write a file's bytes in the format that the suffix names: `.pt`, `.npz`, `.json`, or otherwise safetensors."""
    import torch

    stream = io.BytesIO()
    fields = [DumpField(key, tensor) for key, tensor in tensors.items()]
    list_dtypes = plain.get("dtypes", {})  # of uneven rows, which are no tensors
    if suffix in (".pt", ".pth"):
        torch.save(plain | tensors, stream)
    elif suffix == ".json":
        lists = {key: tensor.tolist() for key, tensor in tensors.items()}
        dtypes = {field.key: field.dtype if field.has_common_dtype else "float32" for field in fields}
        stream.write(json.dumps(plain | lists | {"dtypes": list_dtypes | dtypes}).encode())
    elif suffix == ".npz":
        # NumPy has no bfloat16, and would give plain lists a dtype that they never had.
        bfloat16_dtypes = {field.key: field.dtype for field in fields if field.dtype == "bfloat16"}
        arrays: dict[str, Any] = {field.key: field.values for field in fields}
        arrays[PLAIN_KEY] = json.dumps(plain | {"dtypes": list_dtypes | bfloat16_dtypes})
        np.savez(stream, **arrays)
    else:
        return safetensors_bytes(tensors, as_metadata(plain))
    return stream.getvalue()
