"""A dump's values by name, whatever held them. Nothing is copied or converted until it is asked for."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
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
from seqviz.formats.dumps.given_masks import GivenMask, along_the_diagonal, given_mask, is_mask

VERSION = 2
VERSION_KEY = "seqviz_format"
PLAIN_KEY = "seqviz_json"
SNAPSHOT_KEY = "seqviz_snapshot"
CONTENTS_KEY = "seqviz_keys"
ID_KEYS = ("input_ids", "tokens", "token_ids", "input_tokens")
Array = NDArray[Any]

_OWN = ("context", "dtypes", "name", "description", VERSION_KEY, SNAPSHOT_KEY, CONTENTS_KEY)
_READABLE_VERSIONS = ("1", "2")  # version 1 has no list of contents
_MOST_AXES = 64
_MAP = object()
_DTYPE_NAMES = {
    "bf16": "bfloat16",
    **dict.fromkeys(("half", "fp16", "f16"), "float16"),
    **dict.fromkeys(("float", "fp32", "f32"), "float32"),
    "double": "float64",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "boolean": "bool",
}
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_DTYPES = ("bool", *_INTEGERS, "bfloat16", "float16", "float32", "float64")


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor in a file."""

    shape: tuple[int, ...]
    dtype: str
    load: Callable[[], Array]


@dataclass(frozen=True, eq=False)
class LeftOut(Stored):
    """A value that `save` did not write, such as pixels. Its key still counts, since rules ask which keys there are."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        super().__init__(shape, dtype, _refuse_left_out)


def _refuse_left_out() -> Array:
    raise SeqvizError(
        "this was left out when the batch was saved. Save it again, with its role under `keys` in the context."
    )


@dataclass(frozen=True, eq=False)
class Field:
    key: str
    raw: Any  # a tensor, an array, a `Stored`, a `GivenMask`, a number, a string, or nested lists of these
    named_dtype: str = ""

    @property
    def is_tensor(self) -> bool:
        return hasattr(self.raw, "shape") and hasattr(self.raw, "dtype")

    @property
    def dtype(self) -> str:
        """Empty for plain lists, which have none."""
        return self.named_dtype or (str(self.raw.dtype).removeprefix("torch.") if self.is_tensor else "")

    @property
    def has_common_dtype(self) -> bool:
        """Whether it has one that every format can name."""
        return self.dtype in _DTYPES

    @property
    def shape(self) -> tuple[int, ...]:
        """A tensor is not loaded for it."""
        if isinstance(self.raw, GivenMask):
            return len(self.raw.rows), 1, self.raw.length, self.raw.length
        return tuple(self.raw.shape) if self.is_tensor else self.values.shape

    @property
    def _sliceable(self) -> Any:
        return self.raw if self.is_tensor and not isinstance(self.raw, Stored) else self.values

    def part(self, index: tuple[int | slice, ...]) -> Array:
        """`values[index]`, without converting the rest or fetching it from its device."""
        return replace(self, raw=self._sliceable[index]).values

    def reshaped(self, shape: tuple[int, ...]) -> "Field":
        if not _strides(self._sliceable):
            raise SeqvizError(f"{self.key}: this tensor holds no plain values. Give a dense one, on a real device.")
        return replace(self, raw=self._sliceable.reshape(shape))

    def repeats(self, axis: int) -> bool:
        """Whether it was expanded along this axis."""
        return _strides(self._sliceable)[axis : axis + 1] == (0,)

    @cached_property
    def size(self) -> int:
        with error_location(self.key):
            return _count(self.raw, {}, 0)

    @cached_property
    def _loaded(self) -> tuple[Array, Ints | None]:
        limit, size = bounds.VALUES if self.is_tensor else bounds.LISTED_VALUES, self.size
        with error_location(self.key):
            limits.require_within(size, limit, "values", "Save a smaller batch.")
            try:
                return _array(self.raw), None
            except _UnevenError:
                pass
            with suppress(_UnevenError):
                parts = [_array(part).ravel() for part in self.raw]
                return np.concatenate([part for part in parts if part.size] or [ints([])]), ints([*map(len, parts)])
            raise SeqvizError("this is no tensor: its lists are uneven, or hold other things than numbers. Fix it.")

    @property
    def lens(self) -> Ints | None:
        """For a list of uneven rows, their lengths. The rows then lie end to end in `values`."""
        return self._loaded[1]

    @property
    def words(self) -> list[str]:
        return [str(word).strip().lower() for word in self._loaded[0].ravel().tolist()]

    @cached_property
    def values(self) -> Array:
        """Numbers. Those of a dtype that NumPy lacks are float32."""
        values = self._loaded[0]
        with error_location(self.key), np.errstate(all="ignore"):
            if values.dtype.kind not in "biuf":
                values = _parsed(values)
            if self.named_dtype == "bfloat16":
                return round_to_dtype(values, "bfloat16")
            if self.named_dtype in _INTEGERS:
                return _whole(values)
            return values.astype(self.named_dtype, copy=False) if self.named_dtype else values

    @cached_property
    def whole(self) -> Ints:
        values = self.values
        with error_location(self.key):
            return _whole(values)

    def fingerprint(self) -> bytes:
        """The same in every format that holds these values."""
        if isinstance(self.raw, GivenMask):
            return self.raw.text.encode()
        if isinstance(self.raw, LeftOut):
            return b""
        values = self._loaded[0]
        return (self.values.astype(np.float64) if values.dtype.kind in "biuf" else values).tobytes()

    def form(self) -> str:
        """Its dtype and shape, which the fingerprint leaves out. This too is the same in every format."""
        if isinstance(self.raw, GivenMask | LeftOut):
            return ""
        values = self._loaded[0]
        # JSON has no shape for a tensor without values, and saves a rare dtype as float32.
        shape = values.shape if values.size else ()
        dtype = self.dtype if self.has_common_dtype else "float32" if self.dtype.startswith("float") else ""
        return f"{dtype} {list(shape)}"

    def plain(self) -> Any:
        """As Python's own numbers, strings and lists."""
        if isinstance(self.raw, GivenMask):
            return self.raw.text
        values, lens = self._loaded
        return values.tolist() if lens is None else [part.tolist() for part in np.split(values, np.cumsum(lens)[:-1])]


@dataclass(frozen=True, eq=False)
class Dump:
    name: str
    fields: Mapping[str, Field]  # nested maps are flattened: `vision.timesteps`
    context: Mapping[str, Any]
    title: str = ""
    description: str = ""
    snapshot: Any = None  # what seqviz saved beside the tensors; see snapshot.py
    null_masks: tuple[str, ...] = ()  # the keys in a dict of masks by layer type whose mask is None


def dump_of(batch: Any, name: str = "batch") -> Dump:
    """From a dict, a `BatchEncoding` or a `PackedSequence`; or from a mask alone."""
    if is_mask(batch) or isinstance(batch, FunctionType | partial) or getattr(batch, "ndim", 0) == 4:
        batch, name = {"attention_mask": batch}, "mask" if name == "batch" else name
    with error_location(name):
        batch = batch[0] if _holds_maps(batch) and len(batch) == 1 else batch
        if (members := _members(batch) if not _holds_maps(batch) else dict(enumerate(batch))) is None:
            raise SeqvizError(f"this is a {type(batch).__name__}, not a batch. Give a dict of tensors by name.")
        own = {key: _decoded(key, members[key]) for key in _OWN if members.get(key) is not None}
        if str(version := own.get(VERSION_KEY, VERSION)).removesuffix(".0") not in _READABLE_VERSIONS:
            raise SeqvizError(
                f"this dump has version {display_value(version)}, but this seqviz reads up to {VERSION}. Upgrade it."
            )
        for key in ("context", "dtypes", CONTENTS_KEY):
            if not isinstance(own.setdefault(key, {}) or {}, Mapping):
                raise SeqvizError(f"{key}: {display_value(own[key])} will not do. Give a map of keys and values.")
        fields: dict[str, Field] = {}
        null_masks = []
        for visited, (key, value) in enumerate(_flattened({k: v for k, v in members.items() if k not in _OWN}, "", 0)):
            limits.require_within(visited, bounds.KEYS, "keys", "Save the batch alone.")
            if key in fields:
                raise SeqvizError(f"the key `{key}` has a duplicate. Keep one.")
            if value is None and key.split(".")[-2:-1] == ["attention_mask"]:
                null_masks.append(key)
            elif value is not None and value is not _MAP:
                fields[key] = Field(key, _unbound(key, value))
        fields |= {key: _as_mask(field, fields) for key, field in fields.items()}
        for key, dtype in (own["dtypes"] or {}).items():
            if key in fields and dtype:
                fields[key] = replace(fields[key], named_dtype=_dtype_named(key, dtype))
        fields = _as_listed(fields, own[CONTENTS_KEY] or {})
    title, description = (text if isinstance(text := own.get(key), str) else "" for key in ("name", "description"))
    return Dump(name, fields, own["context"] or {}, title, description, own.get(SNAPSHOT_KEY), tuple(null_masks))


def _as_listed(fields: Mapping[str, Field], contents: Mapping[Any, Any]) -> dict[str, Field]:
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
                listed[key] = Field(key, LeftOut(tuple(shape), dtype))
            case _:
                raise SeqvizError(
                    f"{CONTENTS_KEY}: the entry for {display_value(key)} is damaged. Save the batch again."
                )
    return listed | dict(fields)


def _is_shape(sides: list[Any]) -> bool:
    return len(sides) <= _MOST_AXES and all(type(side) is int and 0 <= side < 2**63 for side in sides)


def _as_mask(field: Field, fields: Mapping[str, Field]) -> Field:
    """A mask that is no tensor as blocks, and one that is expanded over heads as one head. Others stay."""
    raw, named = field.raw, "mask" in field.key.lower()
    if is_mask(raw) or (named and callable(raw)):
        shape = _token_shape(field.key, fields)
        with error_location(field.key):
            return replace(field, raw=given_mask(raw, shape))
    if field.key.endswith("nested_attention_masks") and isinstance(raw, list | tuple) and raw:
        limits.require_within(field.size, bounds.VALUES, "values", "Save a smaller batch.")
        samples = [Field(field.key, each).values for each in raw]
        with error_location(field.key):
            return replace(field, raw=along_the_diagonal(samples))
    if named and len(strides := _strides(raw)) == 4 and strides[1] == 0:
        return replace(field, raw=raw[:, :1])
    return field


def _token_shape(key: str, fields: Mapping[str, Field]) -> tuple[int, int] | None:
    """[rows, tokens], from a tensor beside this key or in a map around it."""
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
    if isinstance(value, np.ndarray):
        return value.strides
    return tuple(value.stride()) if str(getattr(value, "layout", "")) == "torch.strided" else ()


def _holds_maps(value: Any) -> bool:
    """Whether it is a list of batches. Lists of other records, such as messages, stay one value."""
    first = _members(value[0]) if type(value) in (list, tuple) and value else None
    return first is not None and any(key in ID_KEYS or hasattr(each, "dtype") for key, each in first.items())


def _unbound(key: str, value: Any) -> Any:
    """A nested tensor as its rows."""
    try:
        return list(value.unbind()) if getattr(value, "is_nested", False) else value
    except (RuntimeError, AssertionError):
        raise SeqvizError(f"{key}: this nested tensor's offsets do not fit its values. Save it again.") from None


def _members(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Stored | type) or hasattr(value, "dtype") or is_mask(value):
        return None
    if is_dataclass(value) or hasattr(value, "sample_lens") or hasattr(value, "sequence_indexes"):
        return {
            name: getattr(value, name, None) for name in getattr(value, "__dataclass_fields__", None) or vars(value)
        }
    return value._asdict() if hasattr(value, "_asdict") else None


def _flattened(members: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    limits.require_within(depth, limits.NESTING, "levels of nesting", "Save the batch alone.")
    for key, value in members.items():
        name = prefix + (str(key) if isinstance(key, str | int) else "?")
        inner = dict(enumerate(value)) if _holds_maps(value) else _members(value)
        yield name, value if inner is None else _MAP
        if inner is not None:
            yield from _flattened(inner, f"{name}.", depth + 1)


def _decoded(key: str, value: Any) -> Any:
    """Formats that hold only tensors carry maps as JSON text."""
    if hasattr(value, "dtype"):
        value = Field(key, value).plain()
    if isinstance(value, str) and key in ("context", "dtypes", CONTENTS_KEY):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _dtype_named(key: str, dtype: Any) -> str:
    name = dtype.strip().lower().rpartition(".")[2] if isinstance(dtype, str) else ""
    if (name := _DTYPE_NAMES.get(name, name)) not in _DTYPES:
        raise SeqvizError(f"dtypes.{key}: {display_value(dtype)} is no dtype. Use one of {', '.join(_DTYPES)}.")
    return name


def _count(value: Any, seen: dict[int, int], depth: int) -> int:
    """A small pickle or YAML file can name one list many times over, so each is counted once and multiplied."""
    if not isinstance(value, list | tuple):
        return math.prod(side or 1 for side in value.shape) if hasattr(value, "shape") else 1
    limits.require_within(depth, limits.NESTING, "levels of nesting", "Save tensors, or lists of numbers.")
    if id(value) not in seen:
        flat = set(map(type, value)) <= {int, float, bool, str}
        seen[id(value)] = max(1, len(value) if flat else sum(map(partial(_count, seen=seen, depth=depth + 1), value)))
    return seen[id(value)]


class _UnevenError(Exception):
    pass


def _array(value: Any) -> Array:
    if isinstance(value, Stored):
        return value.load()
    if isinstance(value, GivenMask):
        raise SeqvizError("this is a mask of pairs, which cannot serve here. Give it as `attention_mask`.")
    if "complex" in str(getattr(value, "dtype", "")):
        raise SeqvizError(f"seqviz does not read {value.dtype}. Cast it to a real dtype.")
    if hasattr(value, "detach"):
        try:
            tensor = value.detach().cpu()
            known = str(tensor.dtype).removeprefix("torch.") in set(_DTYPES) - {"bfloat16"}
            return (tensor if known or not tensor.is_floating_point() else tensor.float()).numpy()
        except (RuntimeError, TypeError):
            raise SeqvizError("this tensor holds no plain values. Give a dense one, on a real device.") from None
    if not isinstance(value, list | tuple | range | int | float | str | np.ndarray | np.generic):
        raise SeqvizError(f"this is a {type(value).__name__}, not a tensor. Give a tensor, or leave it out.")
    try:
        if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
            value = [_array(part) for part in value]
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise _UnevenError from None
    if array.dtype.kind not in "biufU":
        raise SeqvizError("this holds other things than numbers of ordinary size, such as null. Fix or remove it.")
    return array


def _parsed(words: Array) -> Array:
    """Numbers in quotes."""
    words = np.char.lower(np.char.strip(words))
    if np.isin(words, ("true", "false")).all():
        return words == "true"
    for dtype in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            return words.astype(dtype)
    raise SeqvizError("this holds text where numbers should be. Give numbers.")


def _whole(values: Array) -> Ints:
    if values.size and values.dtype.kind != "b" and not -(2**53) < float(values.min()) <= float(values.max()) < 2**53:
        raise SeqvizError("this holds NaN or a huge number. Give whole numbers of ordinary size.")
    result = values.astype(np.int64, copy=False)
    if values.dtype.kind == "f" and (result != values).any():
        raise SeqvizError(f"{values[result != values].flat[0]:g} is no whole number. Give whole numbers.")
    return result
