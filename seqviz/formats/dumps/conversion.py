"""Converting a dump's raw values (tensors, nested lists, numbers in quotes) to NumPy arrays, within size limits."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints
from seqviz.core.validation.fields import display_value
from seqviz.formats.dumps.given_masks import GivenMask

Array = NDArray[Any]

_DTYPE_ALIASES = {
    "bf16": "bfloat16",
    **dict.fromkeys(("half", "fp16", "f16"), "float16"),
    **dict.fromkeys(("float", "fp32", "f32"), "float32"),
    "double": "float64",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "boolean": "bool",
}
INTEGER_DTYPES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
COMMON_DTYPES = ("bool", *INTEGER_DTYPES, "bfloat16", "float16", "float32", "float64")


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """A tensor in a file, which is loaded only when its values are needed."""

    shape: tuple[int, ...]
    dtype: str
    load: Callable[[], Array]


@dataclass(frozen=True, eq=False)
class LeftOut(StoredTensor):
    """A value that `save` did not write, such as pixels. Its key still counts, since rules ask which keys there are."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        super().__init__(shape, dtype, _refuse_left_out)


def _refuse_left_out() -> Array:
    raise SeqvizError(
        "this was left out when the batch was saved. Save it again, with its role under `keys` in the context."
    )


def normalise_dtype(key: str, dtype: Any) -> str:
    """Normalise a dtype's name: "torch.long" gives "int64"."""
    name = dtype.strip().lower().rpartition(".")[2] if isinstance(dtype, str) else ""
    if (name := _DTYPE_ALIASES.get(name, name)) not in COMMON_DTYPES:
        raise SeqvizError(f"dtypes.{key}: {display_value(dtype)} is no dtype. Use one of {', '.join(COMMON_DTYPES)}.")
    return name


def count_values(value: Any, seen: dict[int, int], depth: int) -> int:
    """Count the values in a tensor or nested lists.

    A small pickle or YAML file can refer to one list many times over, so `seen` remembers each list's count by its id.
    """
    if not isinstance(value, list | tuple):
        return math.prod(side or 1 for side in value.shape) if hasattr(value, "shape") else 1
    limits.require_within(depth, limits.NESTING, "levels of nesting", "Save tensors, or lists of numbers.")
    if id(value) not in seen:
        flat = set(map(type, value)) <= {int, float, bool, str}
        seen[id(value)] = max(
            1, len(value) if flat else sum(map(partial(count_values, seen=seen, depth=depth + 1), value))
        )
    return seen[id(value)]


class UnevenError(Exception):
    """Nested lists do not form a rectangular array."""


def to_array(value: Any) -> Array:
    """Convert a tensor, a number or nested lists to a NumPy array of numbers or strings."""
    if isinstance(value, StoredTensor):
        return value.load()
    if isinstance(value, GivenMask):
        raise SeqvizError("this is a mask of pairs, which cannot serve here. Give it as `attention_mask`.")
    if "complex" in str(getattr(value, "dtype", "")):
        raise SeqvizError(f"seqviz does not read {value.dtype}. Cast it to a real dtype.")
    if hasattr(value, "detach"):
        try:
            tensor = value.detach().cpu()
            numpy_has_dtype = str(tensor.dtype).removeprefix("torch.") in set(COMMON_DTYPES) - {"bfloat16"}
            return (tensor if numpy_has_dtype or not tensor.is_floating_point() else tensor.float()).numpy()
        except (RuntimeError, TypeError):
            raise SeqvizError("this tensor holds no plain values. Give a dense one, on a real device.") from None
    if not isinstance(value, list | tuple | range | int | float | str | np.ndarray | np.generic):
        raise SeqvizError(f"this is a {type(value).__name__}, not a tensor. Give a tensor, or leave it out.")
    try:
        if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
            value = [to_array(part) for part in value]
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise UnevenError from None
    if array.dtype.kind not in "biufU":
        raise SeqvizError("this holds other things than numbers of ordinary size, such as null. Fix or remove it.")
    return array


def parse_numbers(words: Array) -> Array:
    """Parse numbers or booleans that were written as strings, such as "1" or "true"."""
    words = np.char.lower(np.char.strip(words))
    if np.isin(words, ("true", "false")).all():
        return words == "true"
    for dtype in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            return words.astype(dtype)
    raise SeqvizError("this holds text where numbers should be. Give numbers.")


def to_whole_numbers(values: Array) -> Ints:
    """Convert to int64, refusing fractions, NaN and numbers too large for float64 to hold exactly."""
    if values.size and values.dtype.kind != "b" and not -(2**53) < float(values.min()) <= float(values.max()) < 2**53:
        raise SeqvizError("this holds NaN or a huge number. Give whole numbers of ordinary size.")
    result = values.astype(np.int64, copy=False)
    if values.dtype.kind == "f" and (result != values).any():
        raise SeqvizError(f"{values[result != values].flat[0]:g} is no whole number. Give whole numbers.")
    return result
