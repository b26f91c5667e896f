"""A dump's values by name, whatever held them. Nothing is copied or converted until it is asked for."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property, partial
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core import limits
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.run_lengths import Ints, ints, round_to_dtype
from seqviz.core.validation.fields import display_value
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.containers import unpacked
from seqviz.formats.dumps.conversion import (
    COMMON_DTYPES,
    INTEGER_DTYPES,
    LeftOut,
    StoredTensor,
    UnevenError,
    count_values,
    normalise_dtype,
    parse_numbers,
    to_array,
    to_whole_numbers,
)
from seqviz.formats.dumps.frameworks import detected_caller, detected_in
from seqviz.formats.dumps.given_masks import GivenMask, along_the_diagonal, given_mask, is_mask
from seqviz.formats.dumps.tuples import named_members

VERSION = 2
VERSION_KEY = "seqviz_format"
PLAIN_KEY = "seqviz_json"
SNAPSHOT_KEY = "seqviz_snapshot"
CONTENTS_KEY = "seqviz_keys"
ID_KEYS = ("input_ids", "tokens", "token_ids", "input_tokens")
Array = NDArray[Any]

# These keys describe the dump, and are not values of the batch.
_RESERVED_KEYS = ("context", "dtypes", "name", "description", VERSION_KEY, SNAPSHOT_KEY, CONTENTS_KEY)
_READABLE_VERSIONS = ("1", "2")  # version 1 has no list of contents
_MOST_AXES = 64
_MAP = object()  # what `_flattened` yields for a nested map itself, so that maps count toward the limit on keys


@dataclass(frozen=True, eq=False)
class DumpField:
    """One value of a dump, with a uniform way to read it as a NumPy array."""

    key: str
    raw: Any  # a tensor, an array, a `StoredTensor`, a `GivenMask`, a number, a string, or nested lists of these
    named_dtype: str = ""  # from the file's `dtypes` map, in formats that cannot hold the dtype itself

    @property
    def is_tensor(self) -> bool:
        return hasattr(self.raw, "shape") and hasattr(self.raw, "dtype")

    @property
    def dtype(self) -> str:
        """The dtype's name, such as "int64". It is empty for plain lists, which have none."""
        return self.named_dtype or (str(self.raw.dtype).removeprefix("torch.") if self.is_tensor else "")

    @property
    def has_common_dtype(self) -> bool:
        """Whether its dtype is one that every file format can name."""
        return self.dtype in COMMON_DTYPES

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape, found without loading a tensor's values."""
        if isinstance(self.raw, GivenMask):
            return len(self.raw.rows), 1, self.raw.length, self.raw.length
        return tuple(self.raw.shape) if self.is_tensor else self.values.shape

    @property
    def _sliceable(self) -> Any:
        return self.raw if self.is_tensor and not isinstance(self.raw, StoredTensor) else self.values

    def part(self, index: tuple[int | slice, ...]) -> Array:
        """Return `values[index]`, without converting the rest or fetching it from its device."""
        return replace(self, raw=self._sliceable[index]).values

    def on_host(self) -> "DumpField":
        """Fetch a tensor from its GPU in one transfer, since each `part` would otherwise wait for the GPU anew."""
        if getattr(self.raw, "is_cpu", True) or self.raw.is_meta or not _strides(self.raw):
            return self
        # An expanded axis is fetched once, and stays expanded.
        distinct = self.raw[tuple(slice(None) if stride else slice(1) for stride in self.raw.stride())]
        return replace(self, raw=distinct.detach().cpu().expand(self.raw.shape))

    def reshaped(self, shape: tuple[int, ...]) -> "DumpField":
        if not _strides(self._sliceable):
            raise SeqvizError(f"{self.key}: this tensor holds no plain values. Give a dense one, on a real device.")
        return replace(self, raw=self._sliceable.reshape(shape))

    def repeats(self, axis: int) -> bool:
        """Whether it was expanded along this axis, so that every slice is the same memory."""
        return _strides(self._sliceable)[axis : axis + 1] == (0,)

    @cached_property
    def size(self) -> int:
        """The number of values, counted without converting them."""
        with error_location(self.key):
            return count_values(self.raw, {}, 0)

    @cached_property
    def _loaded(self) -> tuple[Array, Ints | None]:
        """The array and, for a list of uneven rows, their lengths."""
        limit = bounds.VALUES if self.is_tensor else bounds.LISTED_VALUES
        size = self.size
        with error_location(self.key):
            limits.require_within(size, limit, "values", "Save a smaller batch.")
            try:
                return to_array(self.raw), None
            except UnevenError:
                pass
            with suppress(UnevenError):
                parts = [to_array(part).ravel() for part in self.raw]
                return np.concatenate([part for part in parts if part.size] or [ints([])]), ints([*map(len, parts)])
            raise SeqvizError("this is no tensor: its lists are uneven, or hold other things than numbers. Fix it.")

    @property
    def lens(self) -> Ints | None:
        """For a list of uneven rows, their lengths. The rows then lie end to end in `values`."""
        return self._loaded[1]

    @property
    def is_text(self) -> bool:
        """Whether it is a list of strings, in which some may be missing."""
        return isinstance(self.raw, list) and all(item is None or isinstance(item, str) for item in self.raw)

    @property
    def words(self) -> list[str]:
        """The values as lower-case strings, for fields such as `attn_modes`."""
        return [str(word).strip().lower() for word in self._loaded[0].ravel().tolist()]

    @cached_property
    def values(self) -> Array:
        """The values as numbers. A dtype that NumPy lacks, such as bfloat16, becomes float32."""
        values = self._loaded[0]
        with error_location(self.key), np.errstate(all="ignore"):
            if values.dtype.kind not in "biuf":
                values = parse_numbers(values)
            if self.named_dtype == "bfloat16":
                return round_to_dtype(values, "bfloat16")
            if self.named_dtype in INTEGER_DTYPES:
                return to_whole_numbers(values)
            return values.astype(self.named_dtype, copy=False) if self.named_dtype else values

    @cached_property
    def whole(self) -> Ints:
        """The values as int64. Raises `SeqvizError` unless all are whole numbers."""
        values = self.values
        with error_location(self.key):
            return to_whole_numbers(values)

    def fingerprint(self) -> bytes:
        """Return the values as bytes to hash. They are the same in every file format."""
        if isinstance(self.raw, GivenMask):
            return self.raw.text.encode()
        if isinstance(self.raw, LeftOut):
            return b""
        values = self._loaded[0]
        return (self.values.astype(np.float64) if values.dtype.kind in "biuf" else values).tobytes()

    def form(self) -> str:
        """Describe the dtype and shape, which the fingerprint leaves out. This too is the same in every format."""
        if isinstance(self.raw, GivenMask | LeftOut):
            return ""
        values = self._loaded[0]
        # JSON has no shape for a tensor without values, and saves a rare dtype as float32.
        shape = values.shape if values.size else ()
        dtype = self.dtype
        if not self.has_common_dtype:
            dtype = "float32" if dtype.startswith("float") else ""
        return f"{dtype} {list(shape)}"

    def plain(self) -> Any:
        """Return the value as Python numbers, strings and lists, which JSON can hold."""
        if isinstance(self.raw, GivenMask):
            return self.raw.text
        if self.is_text:
            return list(self.raw)
        values, lens = self._loaded
        return values.tolist() if lens is None else [part.tolist() for part in np.split(values, np.cumsum(lens)[:-1])]


@dataclass(frozen=True, eq=False)
class Dump:
    """A batch's values by key, before anything is known about what they mean."""

    name: str
    fields: Mapping[str, DumpField]  # nested maps are flattened: `vision.timesteps`
    context: Mapping[str, Any]
    title: str = ""
    description: str = ""
    snapshot: Any = None  # what seqviz saved beside the tensors; see snapshot.py
    null_masks: tuple[str, ...] = ()  # the keys in a dict of masks by layer type whose mask is None


def dump_of(batch: Any, name: str = "batch") -> Dump:
    """Collect the values of a dict, a `BatchEncoding`, a `TensorDict` or a dataclass such as `PackedSequence`.

    A collator's tuple and a mask alone are accepted too.
    """
    detection = detected_in([batch], "batch")
    if (named := named_members(batch)) is not None:
        batch = named
    if is_mask(batch) or isinstance(batch, FunctionType | partial) or getattr(batch, "ndim", 0) == 4:
        batch = {"attention_mask": batch}
        if name == "batch":
            name = "mask"
    with error_location(name):
        if _is_list_of_batches(batch) and len(batch) == 1:
            batch = batch[0]
        members = dict(enumerate(batch)) if _is_list_of_batches(batch) else _members(batch)
        if members is None:
            raise SeqvizError(f"this is a {type(batch).__name__}, not a batch. Give a dict of tensors by name.")
        header = _read_header(members)
        fields, null_masks = _read_fields({key: value for key, value in members.items() if key not in _RESERVED_KEYS})
        for key, dtype in (header["dtypes"] or {}).items():
            if key in fields and dtype:
                fields[key] = replace(fields[key], named_dtype=normalise_dtype(key, dtype))
        fields = _as_listed(fields, header[CONTENTS_KEY] or {})
    texts = {key: value for key, value in header.items() if isinstance(value, str)}
    title, description = texts.get("name", ""), texts.get("description", "")
    context = {**detection, **(header["context"] or {})}
    return Dump(name, fields, context, title, description, header.get(SNAPSHOT_KEY), null_masks)


def is_one_batch(value: Any) -> bool:
    """Whether it is one batch, though it could also be iterated over, as a tuple or verl's `DataProto` can."""
    # A dataclass that is a loader or a dataset is none of a framework's classes of batch.
    is_data_object = is_dataclass(value) and not hasattr(value, "__iter__") and bool(detected_in([value], "batch"))
    return isinstance(value, Mapping) or is_data_object or named_members(value) is not None


def with_detected_caller(dump: Dump) -> Dump:
    """Record the framework whose code is calling, in a dump of a batch that is in memory and names none itself."""
    return replace(dump, context={**detected_caller(), **dump.context})


def _read_header(members: Mapping[Any, Any]) -> dict[str, Any]:
    """Decode the values under the reserved keys, and refuse a version that this release cannot read."""
    header = {key: _decoded(key, members[key]) for key in _RESERVED_KEYS if members.get(key) is not None}
    version = header.get(VERSION_KEY, VERSION)
    if str(version).removesuffix(".0") not in _READABLE_VERSIONS:
        raise SeqvizError(
            f"this dump has version {display_value(version)}, but this seqviz reads up to {VERSION}. Upgrade it."
        )
    for key in ("context", "dtypes", CONTENTS_KEY):
        if not isinstance(header.setdefault(key, {}) or {}, Mapping):
            raise SeqvizError(f"{key}: {display_value(header[key])} will not do. Give a map of keys and values.")
    return header


def _read_fields(members: Mapping[Any, Any]) -> tuple[dict[str, DumpField], tuple[str, ...]]:
    """Flatten a batch's values into fields. Also return the keys of the per-layer-type masks that are None."""
    fields: dict[str, DumpField] = {}
    null_masks = []
    for visited, (key, value) in enumerate(_flattened(members, "", 0)):
        limits.require_within(visited, bounds.KEYS, "keys", "Save the batch alone.")
        if key in fields:
            raise SeqvizError(f"the key `{key}` has a duplicate. Keep one.")
        if value is None and key.split(".")[-2:-1] == ["attention_mask"]:
            null_masks.append(key)
        elif value is not None and value is not _MAP:
            fields[key] = DumpField(key, value)
    return {key: _as_mask(field, fields) for key, field in fields.items()}, tuple(null_masks)


def _as_listed(fields: Mapping[str, DumpField], contents: Mapping[Any, Any]) -> dict[str, DumpField]:
    """The fields in the order that they had when they were saved, with a stand-in for each that was left out.

    `contents` maps each key to None, or to the dtype and shape of a value that was left out. Order matters because it
    is the order of a file's batches and of their findings, and no format keeps it by itself.
    """
    limits.require_within(len(contents), bounds.KEYS + 1, "keys", "Save the batch alone.")
    listed = {}
    for key, left_out in contents.items():
        match left_out:
            case _ if key in fields:
                listed[key] = fields[key]
            case None:
                pass  # it was removed from the file later
            case {"dtype": str(dtype), "shape": list(shape)} if isinstance(key, str) and _is_shape(shape):
                listed[key] = DumpField(key, LeftOut(tuple(shape), dtype))
            case _:
                raise SeqvizError(
                    f"{CONTENTS_KEY}: the entry for {display_value(key)} is damaged. Save the batch again."
                )
    return listed | dict(fields)


def _is_shape(sides: list[Any]) -> bool:
    return len(sides) <= _MOST_AXES and all(type(side) is int and 0 <= side < 2**63 for side in sides)


def _as_mask(field: DumpField, fields: Mapping[str, DumpField]) -> DumpField:
    """Convert a mask object or function to a `GivenMask`, and reduce a mask expanded over heads to one head.

    Any other field is returned unchanged.
    """
    raw, named_as_mask = field.raw, "mask" in field.key.lower()
    if is_mask(raw) or (named_as_mask and callable(raw)):
        shape = _token_shape(field.key, fields)
        with error_location(field.key):
            return replace(field, raw=given_mask(raw, shape))
    if field.key.endswith("nested_attention_masks") and isinstance(raw, list | tuple) and raw:
        limits.require_within(field.size, bounds.VALUES, "values", "Save a smaller batch.")
        samples = [DumpField(field.key, sample_mask).values for sample_mask in raw]
        with error_location(field.key):
            return replace(field, raw=along_the_diagonal(samples))
    if named_as_mask and len(strides := _strides(raw)) == 4 and strides[1] == 0:
        return replace(field, raw=raw[:, :1])
    return field


def _token_shape(key: str, fields: Mapping[str, DumpField]) -> tuple[int, int] | None:
    """Find the batch's [rows, tokens] from a tensor beside this key, or in a map that encloses it."""
    places = key.split(".")[:-1]
    for depth in range(len(places), -1, -1):
        for name in ("sample_lens", *ID_KEYS, "labels", "position_ids"):
            if (field := fields.get(".".join([*places[:depth], name]))) is None or not (shape := field.shape):
                continue
            if name == "sample_lens":
                return 1, int(field.whole.sum())
            return shape[-2] if len(shape) > 1 else 1, shape[-1]
    return None


def _strides(value: Any) -> tuple[int, ...]:
    """Return the strides of an array or a dense tensor, and () for anything else."""
    if isinstance(value, np.ndarray):
        return value.strides
    return tuple(value.stride()) if str(getattr(value, "layout", "")) == "torch.strided" else ()


def _is_list_of_batches(value: Any) -> bool:
    """Whether it is a list of batches. Lists of other records, such as messages, stay one value."""
    first = _members(value[0]) if type(value) in (list, tuple) and value else None
    return first is not None and any(key in ID_KEYS or hasattr(member, "dtype") for key, member in first.items())


def _members(value: Any) -> Mapping[Any, Any] | None:
    """Return the contents of a map, a dataclass, a named tuple or a pack object by name, and None for other values."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, StoredTensor | type) or hasattr(value, "dtype") or is_mask(value):
        return None
    if is_dataclass(value) or hasattr(value, "sample_lens") or hasattr(value, "sequence_indexes"):
        return {
            name: getattr(value, name, None) for name in getattr(value, "__dataclass_fields__", None) or vars(value)
        }
    return value._asdict() if hasattr(value, "_asdict") else None


def _flattened(members: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield every value under a dotted key: `{"vision": {"timesteps": t}}` gives `("vision.timesteps", t)`."""
    limits.require_within(depth, limits.NESTING, "levels of nesting", "Save the batch alone.")
    for key, value in members.items():
        name = prefix + (str(key) if isinstance(key, str | int) else "?")
        value = unpacked(name, value)
        inner = dict(enumerate(value)) if _is_list_of_batches(value) else _members(value)
        yield name, value if inner is None else _MAP
        if inner is not None:
            yield from _flattened(inner, f"{name}.", depth + 1)


def _decoded(key: str, value: Any) -> Any:
    """Decode the value of a reserved key. Formats that hold only tensors carry maps as JSON text."""
    if hasattr(value, "dtype"):
        value = DumpField(key, value).plain()
    if isinstance(value, str) and key in ("context", "dtypes", CONTENTS_KEY):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
