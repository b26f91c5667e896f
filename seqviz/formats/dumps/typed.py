"""Holding what a file has built to the annotations of its class, so that damage shows on opening and not later."""

from collections.abc import Callable, Sequence
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

Record = TypeVar("Record")
_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def typed(record_class: type[Record], **values: Any) -> Record:
    """Raises an exception of no certain kind if a value is not what its field is declared to be."""
    record = record_class(**values)
    for name in values:
        if not _is(values[name], _hints(record_class)[name]):
            raise TypeError(name)
    return record


def _is(value: Any, hint: Any) -> bool:
    origin, own = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_is(value, each) for each in own)
    if origin is Literal:
        return value in own
    if origin is np.ndarray:
        (scalar,) = get_args(own[1])
        kinds = "biuf" if scalar is Any else "iuf" if get_origin(scalar) is np.floating else np.dtype(scalar).kind
        return isinstance(value, np.ndarray) and value.dtype.kind in kinds
    if origin is tuple and own[-1] is not ...:
        return isinstance(value, tuple) and len(value) == len(own) and all(map(_is, value, own))
    if origin in (tuple, Sequence):
        # A file builds other sequences, such as ranges, only from numbers that have been checked.
        if not isinstance(value, tuple):
            return origin is Sequence and isinstance(value, Sequence) and not isinstance(value, str)
        return all(_is(each, own[0]) for each in value)
    if hint in (int, float):
        return isinstance(value, hint | int) and abs(value) < 2**63
    return isinstance(value, origin or hint)
