"""Reading dump files, which are recognised by their content.

No reader runs a file's code or trusts the sizes that it declares.
"""

import io
import json
import math
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError, error_location
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.conversion import StoredTensor
from seqviz.formats.dumps.fields import ID_KEYS, PLAIN_KEY, VERSION_KEY, Array, Dump, dump_of
from seqviz.formats.dumps.given_masks import is_mask
from seqviz.formats.dumps.id_files import IdFile
from seqviz.formats.dumps.keys import anchor_keys
from seqviz.formats.dumps.pickles import foreign_object, load_tensors
from seqviz.formats.files import File

_HOW_TO_SAVE = 'Save it with `seqviz.save(batch, "batch.safetensors")`'
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_WHOLE_PICKLE_START = re.compile(rb"\x80[\x04\x05]\x95.{4}\0{4}|\x80[\x02\x03]([\]}]q\0|\x8a\x0al)", re.DOTALL)
_JSON_START = re.compile(r'\s*\[?\s*\{\s*"')


def is_binary(file: File) -> bool:
    """Whether it is safetensors, a zip archive (`.pt` or `.npz`), a `.npy` file, a pickle or a file of ids."""
    return _has_signature(file.head) or bool(_PICKLE.match(file.head)) or is_id_file(file)


def _has_signature(head: bytes) -> bool:
    return _is_safetensors(head) or head.startswith((b"PK\x03\x04", b"\x93NUMPY"))


def is_id_file(file: File) -> bool:
    """Whether it is a `.bin` file in no other format. Bare ids have no signature, so only here does the name count."""
    head = file.head
    if not file.name.lower().endswith(".bin") or _has_signature(head) or _JSON_START.match(file.start()):
        return False
    # The id 640 starts as a pickle does, so a pickle's next opcode must fit too.
    return not _WHOLE_PICKLE_START.match(head)


def is_dump(data: Any) -> bool:
    """Whether data that is not a config, parsed from text or given in Python, is clearly a dump."""
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return any(_is_matrix(data[0].get(key)) for key in ID_KEYS)
    if not isinstance(data, Mapping):
        return False
    if VERSION_KEY in data or "dtypes" in data:
        return True
    anchors = anchor_keys()
    has_context = isinstance(data.get("context"), Mapping)
    inner_maps = [value for value in data.values() if isinstance(value, Mapping)]
    for members in (data, *inner_maps):
        for key, value in members.items():
            if hasattr(value, "dtype") or is_mask(value):
                return True
            if isinstance(value, list | tuple | range) and (has_context or str(key).strip().lower() in anchors):
                return True
    return False


def has_matrix(data: Any) -> bool:
    """Whether any key holds rows of whole numbers. No config has those at its top level."""
    return isinstance(data, Mapping) and any(map(_is_matrix, data.values()))


def _is_matrix(value: Any) -> bool:
    rows = value if isinstance(value, list) else []
    return bool(rows) and all(isinstance(row, list) and row and type(row[0]) is int for row in rows)


def read_dump(file: File) -> Dump:
    """Read a dump in any format. A bare pickle or a single `.npy` array is refused."""
    if is_id_file(file):
        return dump_of(IdFile.of(file).first_batch(), file.name)
    if _is_safetensors(file.head):
        reader = _read_safetensors
    elif file.head.startswith(b"PK\x03\x04"):
        reader = _read_archive
    elif file.head.startswith(b"\x93NUMPY"):
        raise SeqvizError(f"{file.name}: this is one array with no name. {_HOW_TO_SAVE}, or with `numpy.savez`.")
    elif _PICKLE.match(file.head):
        raise SeqvizError(f"{file.name}: this is a pickle, which could run code. {_HOW_TO_SAVE}.")
    else:
        return dump_of(file.source.data, file.name)
    content = file.read()
    with error_location(file.name):
        data = reader(content)
    return dump_of(data, file.name)


@contextmanager
def _refusing_damage(what: str) -> Iterator[None]:
    """Turn any failure in the block into a message that `what`, such as "archive", is damaged."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except SeqvizError:
        raise
    except Exception as error:  # each library reports damage with exceptions of its own choosing
        raise SeqvizError(f"this {what} is damaged or cut short ({type(error).__name__}). {_HOW_TO_SAVE}.") from None


def _is_safetensors(head: bytes) -> bool:
    """It starts with the 8-byte length of its JSON header, whose upper four bytes are zero, and then `{`."""
    return head[4:9] == b"\0\0\0\0{"


def _read_safetensors(content: bytes) -> dict[str, Any]:
    from safetensors.torch import load

    with _refusing_damage("safetensors file"):
        tensors = load(content)
        # The library reads metadata only from a path, which an upload lacks.
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    return {key: _json_or_text(text) for key, text in metadata.items()} | dict(sorted(tensors.items()))


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _read_archive(content: bytes) -> Any:
    """Read a zip archive, which is a `.pt` file if it holds `data.pkl`, and otherwise a `.npz` file."""
    with _refusing_damage("archive"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        members = archive.infolist()
        limits.require_within(len(members), bounds.KEYS, "files in an archive", "Save the batch alone.")
        unpacked = sum(member.file_size for member in members)
        limits.require_within(unpacked, bounds.UNPACKED_BYTES, "bytes unpacked", "Save a smaller batch.")
        names = archive.namelist()
        if len(set(names)) < len(names):
            raise SeqvizError(f"a name in this archive has a duplicate. {_HOW_TO_SAVE}.")
        # Other methods unpack a whole block at once, whatever size they declare.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise SeqvizError(
                f"this archive is compressed in a way that neither NumPy nor torch writes. {_HOW_TO_SAVE}."
            )
        if pickles := [member for member in members if member.filename.lower().endswith("/data.pkl")]:
            return _read_pt(content, [_unpacked(archive, member) for member in pickles])
        arrays = {
            member.filename[:-4]: _read_npy(archive, member) for member in members if member.filename.endswith(".npy")
        }
    if not arrays:
        raise SeqvizError(f"this archive is neither a .pt nor a .npz file. Unpack it. Or: {_HOW_TO_SAVE}.")
    # What is no tensor travels in a .npz as one JSON text.
    plain = _json_or_text(str(arrays.pop(PLAIN_KEY).load())) if PLAIN_KEY in arrays else {}
    return (plain if isinstance(plain, dict) else {}) | arrays


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def _read_npy(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> StoredTensor:
    """Check the header of one array in a `.npz` file. Its values are read only when they are needed."""
    with archive.open(member) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    if dtype.hasobject:
        raise SeqvizError(f"{member.filename[:-4]} holds Python objects, which could run code. {_HOW_TO_SAVE}.")
    if min(shape, default=0) < 0 or math.prod(shape) * max(1, dtype.itemsize) > member.file_size:
        raise SeqvizError(f"{member.filename[:-4]} declares more values than it holds. {_HOW_TO_SAVE}.")

    def load() -> Array:
        with _refusing_damage("array"), archive.open(member) as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
            if dtype.kind not in "biufUS":
                raise SeqvizError(f"seqviz does not read {dtype}. Cast it to a plain dtype.")
            return array.astype(str if dtype.kind == "S" else dtype.newbyteorder("="), copy=False)

    return StoredTensor(shape, dtype.name, load)


def _read_pt(content: bytes, pickles: list[bytes]) -> Any:
    if (name := foreign_object(pickles)) is not None:
        raise SeqvizError(f"this file holds Python objects ({name[:80]}), which could run code. {_HOW_TO_SAVE}.")
    return load_tensors(content, pickles)
