"""Loading a `.pt` file without running its code.

Only the listed parts of torch may appear in its pickles. NumPy's and transformers' classes are read into stand-ins
that hold their data and do nothing else.
"""

import io
import math
import pickletools
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

# Narrower than torch's own list, which lets a file call `bytearray` with any size, and which other libraries extend.
_TORCH_PARTS = re.compile(
    r"collections\.OrderedDict|_codecs\.encode|__builtin__\.set"
    r"|torch\._utils\._rebuild_(tensor(_v[23])?|parameter|nested_tensor)|torch\.storage\.UntypedStorage"
    r"|torch\.(\w+Storage|Size|Tensor|device|bool|b?float\w+|u?int\d+)|torch\._tensor\._rebuild_from_type_v2"
    r"|torch\.nested\._internal\.nested_tensor\.(_rebuild_njt|NestedTensor)|torch\._dynamo\.decorators\._DimRange"
)


class _Ignored:
    """Stands in for an object whose content is not needed."""

    def __setstate__(self, state: Any) -> None:
        pass


class _Map(dict[Any, Any]):
    """Stands in for a `BatchEncoding` or a `BatchFeature`."""

    def __setstate__(self, state: Any) -> None:
        self.update(state["data"])


class _Dtype:
    """Stands in for `numpy.dtype`."""

    def __init__(self, code: str, *_: Any) -> None:
        self.value = np.dtype(code)

    def __setstate__(self, state: Any) -> None:
        self.value = self.value.newbyteorder(state[1])


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.value)[0].item()


class _Array(np.ndarray):
    """Stands in for an array. It starts empty whatever size is asked for, and takes only what the file holds."""

    def __new__(cls, *_: Any) -> "_Array":
        return super().__new__(cls, (0,))

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran, data = state
        if dtype.value.kind == "O":
            # verl keeps each row's `uid` so. The items are in a list, and have passed this same loader.
            is_whole = isinstance(data, list) and math.prod(shape) == len(data)
        else:
            is_whole = dtype.value.kind in "biufcU" and math.prod(shape) * dtype.value.itemsize == len(data)
        if not is_whole:
            raise ValueError
        super().__setstate__((version, shape, dtype.value, fortran, data))


_STAND_INS: dict[str, Any] = {
    "transformers.tokenization_utils_base.BatchEncoding": _Map,
    "transformers.feature_extraction_utils.BatchFeature": _Map,
    "transformers.image_processing_base.BatchFeature": _Map,
    "tokenizers.Encoding": _Ignored,
    "numpy.ndarray": _Ignored,
    "numpy.dtype": _Dtype,
    **{f"numpy.{core}.multiarray._reconstruct": _Array for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
}


def _names(pickles: list[bytes]) -> Iterator[str]:
    """Yield the dotted name of every class and function that the pickles refer to, without loading them."""
    for pickle in pickles:
        for code, argument, _ in pickletools.genops(pickle):
            if code.name in ("GLOBAL", "STACK_GLOBAL"):
                # STACK_GLOBAL takes its name from the stack, where it cannot be checked, so it is always refused.
                yield str(argument).replace(" ", ".", 1) if argument else "of a later protocol"


def foreign_object(pickles: list[bytes]) -> str | None:
    """Return the first name in the pickles that is not allowed, or None if they are safe to load."""
    return next((name for name in _names(pickles) if name not in _STAND_INS and not _TORCH_PARTS.fullmatch(name)), None)


def load_tensors(content: bytes, pickles: list[bytes]) -> Any:
    """Load a `.pt` file whose pickles `foreign_object` has accepted."""
    import torch

    if any(name.startswith("torch.nested") for name in _names(pickles)):
        import_module("torch._dynamo")  # torch reads a jagged tensor only once this is loaded
    with torch.serialization.safe_globals([(stand_in, name) for name, stand_in in _STAND_INS.items()]):
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
