"""Writing a dump. Every form carries `seqviz_format`, and keeps dtypes, since several faults lie in them."""

import io
import json
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.batch import Facts
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps.fields import PLAIN_KEY, VERSION, VERSION_KEY, Dump, Field
from seqviz.inputs.dumps.keys import read_keys
from seqviz.inputs.dumps.nesting import batches_in
from seqviz.saving import safetensors_bytes

if TYPE_CHECKING:
    import torch

_MOST_UNREAD_VALUES = 2**16


def parts_of(dump: Dump, facts: Facts) -> tuple[dict[str, "torch.Tensor"], dict[str, Any]]:
    """Tensors, and plain data. Large values that no check reads, such as pixels and latents, are left out."""
    import torch

    tensors: dict[str, torch.Tensor] = {}
    plain: dict[str, Any] = {VERSION_KEY: VERSION, "context": facts.model_dump(exclude_defaults=True)}
    plain |= {key: text for key, text in (("name", dump.title), ("description", dump.description)) if text}
    plain |= dict.fromkeys(dump.null_masks)
    batches = [read_keys(each, facts) for each in batches_in(dump).values() or [dump]]
    # By the values themselves, since a batch's keys lack the name that it has in the file.
    read = {id(field.raw): field for inputs in batches for field in inputs.roles.values()}
    has_ids = all("input_ids" in inputs or not inputs.traits.trains_on_ids for inputs in batches)

    def may_get_a_role(field: Field) -> bool:
        return any(field.size == each.size for each in read.values()) or (not has_ids and "int" in field.dtype)

    for key, field in dump.fields.items():
        try:
            if id(field.raw) not in read and field.size > _MOST_UNREAD_VALUES and not may_get_a_role(field):
                continue
            if isinstance(dtype := getattr(torch, field.dtype, None), torch.dtype) and field.lens is None:
                tensors[key] = torch.from_numpy(np.array(field.values, order="C")).to(dtype)
            else:
                plain[key] = field.plain()
        except SeqvizError:
            if id(field.raw) in read:
                raise
    return tensors, plain


def as_metadata(plain: dict[str, Any]) -> dict[str, str]:
    return {key: json.dumps(value) for key, value in plain.items()}


def dump_bytes(tensors: dict[str, "torch.Tensor"], plain: dict[str, Any], suffix: str) -> bytes:
    """In the format that the suffix names: `.pt`, `.npz` or `.json`; otherwise safetensors."""
    import torch

    stream = io.BytesIO()
    dtypes = {key: str(tensor.dtype).removeprefix("torch.") for key, tensor in tensors.items()}
    if suffix in (".pt", ".pth"):
        torch.save(plain | tensors, stream)
    elif suffix == ".json":
        stream.write(
            json.dumps(plain | {key: each.tolist() for key, each in tensors.items()} | {"dtypes": dtypes}).encode()
        )
    elif suffix == ".npz":
        # NumPy has no bfloat16, and would give plain lists a dtype that they never had.
        wide = {key: dtype for key, dtype in dtypes.items() if dtype == "bfloat16"}
        arrays: dict[str, Any] = {key: Field(key, tensor).values for key, tensor in tensors.items()}
        arrays[PLAIN_KEY] = json.dumps(plain | {"dtypes": wide})
        np.savez(stream, **arrays)
    else:
        return safetensors_bytes(tensors, as_metadata(plain))
    return stream.getvalue()
