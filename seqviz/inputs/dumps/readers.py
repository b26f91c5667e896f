"""Dump files, told apart by their content. No reader runs a file's code or trusts the sizes that it declares."""

import io
import json
import math
import pickletools
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from seqviz import limits
from seqviz.errors import SeqvizError, at
from seqviz.inputs.dumps import bounds
from seqviz.inputs.dumps.fields import PLAIN_KEY, VERSION_KEY, Array, Dump, Stored, dump_of
from seqviz.inputs.dumps.keys import ANCHORS
from seqviz.inputs.files import File

_SAVE = 'Save it with `seqviz.save(batch, "batch.safetensors")`'
_TENSORS_ONLY = '`torch.save({k: v for k, v in batch.items() if torch.is_tensor(v)}, "batch.pt")`'
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
# Narrower than torch's own list, which lets a file call `bytearray` with any size, and which other libraries extend.
_TENSOR_PARTS = re.compile(
    r"collections OrderedDict|torch\._utils _rebuild_(tensor(_v[23])?|parameter)|torch\.storage UntypedStorage"
    r"|torch (\w+Storage|Size|device|bool|b?float\w+|u?int\d+)"
)
_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"{word[0].upper()}{bits}": f"{word}{bits}" for word in ("int", "uint", "float") for bits in (8, 16, 32, 64)},
}


def recognises(file: File) -> bool:
    if _is_safetensors(file.head) or file.head.startswith((b"PK\x03\x04", b"\x93NUMPY")) or _PICKLE.match(file.head):
        return True
    try:
        data = file.source.data
    except SeqvizError:
        return False
    if not isinstance(data, Mapping) or "samples" in data or "layout" in data:
        return False
    maps = [data, *(data[key] for key in ("batch", "inputs", "data") if isinstance(data.get(key), Mapping))]
    return any(key in data for key in (VERSION_KEY, "dtypes")) or any(
        isinstance(value, list) and (str(key).strip().lower() in ANCHORS or isinstance(data.get("context"), Mapping))
        for each in maps
        for key, value in each.items()
    )


def read_dump(file: File) -> Dump:
    if _is_safetensors(file.head):
        reader = _safetensors
    elif file.head.startswith(b"PK\x03\x04"):
        reader = _archive
    elif file.head.startswith(b"\x93NUMPY"):
        raise SeqvizError(f"{file.name}: this is one array with no name. {_SAVE}, or with `numpy.savez`.")
    elif _PICKLE.match(file.head):
        raise SeqvizError(f"{file.name}: this is a pickle, which could run code. {_SAVE}, or with {_TENSORS_ONLY}.")
    else:
        return dump_of(file.source.data, file.name)
    content = file.read()
    with at(file.name):
        data = reader(content)
    return dump_of(data, file.name)


@contextmanager
def _intact(what: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except SeqvizError:
        raise
    except Exception as error:  # each library reports damage with exceptions of its own choosing
        raise SeqvizError(f"this {what} is damaged or cut short ({type(error).__name__}). {_SAVE}.") from None


def _is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def _safetensors(content: bytes) -> dict[str, Any]:
    from safetensors import deserialize

    with _intact("safetensors file"):
        tensors = sorted(deserialize(content), key=lambda each: each[0])
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    data = {key: _json_or_text(text) for key, text in metadata.items()}
    for key, tensor in tensors:
        shape, dtype = tuple(tensor["shape"]), _SAFETENSORS_DTYPES.get(tensor["dtype"], tensor["dtype"].lower())
        data[key] = Stored(shape, dtype, partial(_from_bytes, tensor["data"], shape, dtype))
    return data


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _from_bytes(data: bytes, shape: tuple[int, ...], dtype: str) -> Array:
    if dtype not in _SAFETENSORS_DTYPES.values():
        raise SeqvizError(f"seqviz does not read {dtype}. Cast it to float32.")
    with _intact("tensor"):
        if dtype == "bfloat16":
            return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
        return (np.frombuffer(data, np.uint8) != 0 if dtype == "bool" else np.frombuffer(data, dtype)).reshape(shape)


def _archive(content: bytes) -> Any:
    with _intact("archive"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        members = archive.infolist()
        limits.require_within(len(members), bounds.KEYS, "files in an archive", "Save the batch alone.")
        unpacked = sum(member.file_size for member in members)
        limits.require_within(unpacked, bounds.UNPACKED_BYTES, "bytes unpacked", "Save a smaller batch.")
        names = archive.namelist()
        if len(set(names)) < len(names):
            raise SeqvizError(f"a name in this archive has a duplicate. {_SAVE}.")
        # Other methods unpack a whole block at once, whatever size they declare.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise SeqvizError(f"this archive is compressed in a way that neither NumPy nor torch writes. {_SAVE}.")
        if pickles := [member for member in members if member.filename.lower().endswith("/data.pkl")]:
            return _torch(content, [_unpacked(archive, member) for member in pickles])
        arrays = {each.filename[:-4]: _npy(archive, each) for each in members if each.filename.endswith(".npy")}
    if not arrays:
        raise SeqvizError(f"this archive is neither a .pt nor a .npz file. Unpack it. Or: {_SAVE}.")
    # What is no tensor travels in a .npz as one JSON text.
    plain = _json_or_text(str(arrays.pop(PLAIN_KEY).load())) if PLAIN_KEY in arrays else {}
    return (plain if isinstance(plain, dict) else {}) | arrays


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def _npy(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Stored:
    with archive.open(member) as stream:
        old = np.lib.format.read_magic(stream) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
    if dtype.hasobject:
        raise SeqvizError(f"{member.filename[:-4]} holds Python objects, which could run code. {_SAVE}.")
    if min(shape, default=0) < 0 or math.prod(shape) * max(1, dtype.itemsize) > member.file_size:
        raise SeqvizError(f"{member.filename[:-4]} declares more values than it holds. {_SAVE}.")

    def load() -> Array:
        with _intact("array"), archive.open(member) as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
            if dtype.kind not in "biufUS":
                raise SeqvizError(f"seqviz does not read {dtype}. Cast it to a plain dtype.")
            return array.astype(str if dtype.kind == "S" else dtype.newbyteorder("="), copy=False)

    return Stored(shape, dtype.name, load)


def _torch(content: bytes, pickles: list[bytes]) -> Any:
    for pickle in pickles:
        for code, argument, _ in pickletools.genops(pickle):
            if code.name == "STACK_GLOBAL" or (code.name == "GLOBAL" and not _TENSOR_PARTS.fullmatch(str(argument))):
                what = f" ({str(argument)[:80].replace(' ', '.')})" if argument else ""
                raise SeqvizError(
                    f"this file holds Python objects{what}, which could run code. {_SAVE}, or with {_TENSORS_ONLY}."
                )
    import torch

    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
