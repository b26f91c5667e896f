"""Writing a dump. Every form carries `seqviz_format`, and keeps dtypes, since several faults lie in them."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.errors import SeqvizError
from seqviz.inputs.dumps.fields import PLAIN_KEY, VERSION, VERSION_KEY, Field
from seqviz.inputs.dumps.keys import Reading
from seqviz.saving import replacing, safetensors_bytes

if TYPE_CHECKING:
    import torch

_MOST_UNREAD_VALUES = 2**16


def parts_of(reading: Reading) -> tuple[dict[str, "torch.Tensor"], dict[str, Any]]:
    """Tensors, and plain data. Large values that no check reads, such as pixels and latents, are left out."""
    import torch

    tensors: dict[str, torch.Tensor] = {}
    plain: dict[str, Any] = {VERSION_KEY: VERSION, "context": reading.facts.model_dump(exclude_defaults=True)}
    plain |= {
        key: text for key, text in (("name", reading.dump.title), ("description", reading.dump.description)) if text
    }
    for key, field in reading.dump.fields.items():
        is_read = field in reading.roles.values()
        try:
            if not is_read and field.size > _MOST_UNREAD_VALUES and not _is_per_token(field, reading):
                continue
            if isinstance(dtype := getattr(torch, field.dtype, None), torch.dtype) and field.lens is None:
                tensors[key] = torch.from_numpy(np.array(field.values, order="C")).to(dtype)
            else:
                plain[key] = field.plain()
        except SeqvizError:
            if is_read:
                raise
    return tensors, plain


def _is_per_token(field: Field, reading: Reading) -> bool:
    """The user may yet give such a key a role."""
    return ("input_ids" not in reading and "int" in field.dtype) or any(
        field.size == each.size for each in reading.roles.values()
    )


def as_metadata(plain: dict[str, Any]) -> dict[str, str]:
    return {key: json.dumps(value) for key, value in plain.items()}


def write_dump(reading: Reading, path: str | os.PathLike[str]) -> None:
    """In the format that the suffix names: `.pt`, `.npz` or `.json`; otherwise safetensors."""
    import torch

    tensors, plain = parts_of(reading)
    suffix = Path(path).suffix.lower()
    with replacing(path) as temporary, temporary.open("wb") as stream:
        if suffix in (".pt", ".pth"):
            torch.save(plain | tensors, stream)
        elif suffix == ".json":
            dtypes = {key: reading.dump.fields[key].dtype for key in tensors}
            lists = {key: tensor.tolist() for key, tensor in tensors.items()}
            stream.write(json.dumps(plain | lists | {"dtypes": dtypes}).encode())
        elif suffix == ".npz":
            # NumPy has no bfloat16, and would give plain lists a dtype that they never had.
            wide = {key: "bfloat16" for key, tensor in tensors.items() if tensor.dtype is torch.bfloat16}
            arrays: dict[str, Any] = {key: reading.dump.fields[key].values for key in tensors}
            arrays[PLAIN_KEY] = json.dumps(plain | {"dtypes": wide})
            np.savez(stream, **arrays)
        else:
            stream.write(safetensors_bytes(tensors, as_metadata(plain)))
