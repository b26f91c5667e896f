"""Shadows: integer tensors that say where each element of a real tensor came from.

A shadow has the shape of its tensor. When the model slices, transposes or joins the tensor, the same is done to the
shadow, so the model's own tensors are never touched.
"""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

Value = TypeVar("Value")

NOWHERE = -1  # in a shadow, an element that has no source

PRODUCTS = {"mul", "multiply", "mul_", "__mul__", "__rmul__", "__imul__"}
JOINS = {"cat", "concat", "concatenate", "stack"}
# These leave every element in its place.
CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16", "cpu", "cuda", "contiguous", "clone", "detach"}
# These keep the order of the elements, so the result's shape says all.
RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as"}
# These move elements, and are repeated on the shadow with the same arguments.
MOVES = {
    *("__getitem__", "transpose", "swapaxes", "permute", "movedim", "expand", "expand_as", "narrow", "select"),
    *("split", "split_with_sizes", "chunk", "unbind", "index_select", "gather", "repeat", "repeat_interleave", "tile"),
    *("flip", "roll"),
}


class ByTensor(Generic[Value]):
    """A map from tensors to values, which forgets a value as soon as its tensor is freed."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Tensor], Value]] = {}

    def get(self, tensor: object) -> Value | None:
        entry = self._entries.get(id(tensor))
        return None if entry is None else entry[1]

    def set(self, tensor: Tensor, value: Value) -> None:
        key, entries = id(tensor), self._entries
        entries[key] = weakref.ref(tensor, lambda _: entries.pop(key, None)), value


def moved(name: str, shadow: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> list[Tensor]:
    """Repeat a call of `RESHAPES` or `MOVES` on the shadow of its first argument. Gives a shadow for each result."""
    if name in RESHAPES:
        # `view(dtype)` can change the number of elements, and then leaves no shadow.
        return [shadow.reshape(result.shape)] if result.numel() == shadow.numel() else []
    options = {key: on_device(value, shadow.device) for key, value in kwargs.items()}
    shadows = getattr(shadow, name)(*on_device(tuple(args[1:]), shadow.device), **options)
    return [shadows] if isinstance(shadows, Tensor) else list(shadows)


def on_device(index: Any, device: torch.device) -> Any:
    """Move the tensors in an index, such as `(slice(None), tensor)`, to the shadow's device."""
    if isinstance(index, tuple):
        return tuple(on_device(part, device) for part in index)
    return index.to(device) if isinstance(index, Tensor) else index


def joined_axis(args: Sequence[Any], kwargs: Mapping[str, Any], result: Tensor) -> int:
    """The axis of the result along which `cat` or `stack` has joined its parts."""
    axis = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis", 0))
    return int(axis) % result.ndim


def results_of(result: Any) -> Sequence[Tensor]:
    return [result] if isinstance(result, Tensor) else result
