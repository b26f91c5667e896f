"""Reading `natten_parameter_list`. Types are strict, as in NATTEN: 1 is no float, and 1.0 no integer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqviz.core.errors import SeqvizError, error_location

_PROFILES = {"1d": 1, "2d": 2, "3d": 3}
_INTEGER_KEYS = ("window_size", "stride", "dilation")
_FLOAT_KEYS = ("window_size_float", "stride_float", "dilation_float")
_TYPE_DESCRIPTIONS = {int: "a whole number such as 2", float: "a float such as 0.5 or 1.0", bool: "true or false"}


@dataclass(frozen=True)
class ParameterSet:
    """NATTEN's parameters, with one value per axis. They are sizes in tokens, or fractions if `relative` is set."""

    window: tuple[float, ...]
    stride: tuple[float, ...]
    dilation: tuple[float, ...]
    is_causal: tuple[bool, ...]
    relative: bool


Profiles = Mapping[int, ParameterSet | None]
"""A layer's parameters by rank, which is the number of a grid's axes that are longer than 1. None means dense."""


@dataclass(frozen=True)
class Schedule:
    """A parsed `natten_parameter_list`. A dense layer's entry is None."""

    layers: tuple[Profiles | None, ...]
    ignored: tuple[str, ...] = ()  # paths of keys that have no effect


def read_schedule(parameter_list: Any, num_layers: int) -> Schedule:
    """Parse the list, and report the problems of all its layers in one error."""
    if parameter_list is None:
        return Schedule((None,) * num_layers)
    if not isinstance(parameter_list, list | tuple):
        raise SeqvizError("natten_parameter_list: give null, or a list with one entry per layer.")
    if len(parameter_list) != num_layers:
        raise SeqvizError(
            f"natten_parameter_list: it has {len(parameter_list)} entries for {num_layers} layers. Give one per "
            f"layer (null for a dense one), or set model.num_layers to {len(parameter_list)}."
        )
    layers = []
    problems: list[str] = []
    ignored: list[str] = []
    for layer, entry in enumerate(parameter_list):
        try:
            with error_location(layer_place(layer)):
                profiles, unused = _read_entry(entry)
        except SeqvizError as error:
            problems += error.problems
            continue
        layers.append(profiles)
        ignored += [f"natten_parameter_list[{layer}].{key}" for key in unused]
    if problems:
        raise SeqvizError(problems)
    return Schedule(tuple(layers), tuple(ignored))


def layer_place(layer: int) -> str:
    """Return the words that locate a layer's entry in an error message."""
    return f"natten_parameter_list[{layer}]: layer {layer}"


def _read_entry(entry: Any) -> tuple[Profiles | None, list[str]]:
    """Return one layer's profiles (None if it is dense), and the keys that have no effect."""
    if entry is None:
        return None, []
    if not isinstance(entry, Mapping):
        raise SeqvizError("give null, a set such as {window_size: [4, 4]}, or a map from 1d, 2d and 3d to sets.")
    if not any(name in entry for name in _PROFILES):
        parameters, unused = _read_set(entry)
        return {len(parameters.window): parameters}, unused
    profiles: dict[int, ParameterSet | None] = {}
    unused = [str(key) for key in entry if key not in _PROFILES]
    for name, rank in _PROFILES.items():
        if name not in entry:
            continue
        profiles[rank] = None
        if entry[name] is not None:
            with error_location(f"profile {name}"):
                profiles[rank], extra = _read_set(entry[name], rank)
            unused += [f"{name}.{key}" for key in extra]
    return (profiles if any(profiles.values()) else None), unused


def _read_set(values: Any, rank: int | None = None) -> tuple[ParameterSet, list[str]]:
    """Return one set of parameters, and the keys that have no effect. In a profile, it must have `rank` axes."""
    if not isinstance(values, Mapping):
        raise SeqvizError("give null, or a set such as {window_size: [4, 4]}.")
    integers, floats = ([key for key in keys if key in values] for keys in (_INTEGER_KEYS, _FLOAT_KEYS))
    if integers and floats:
        raise SeqvizError(
            f"{integers[0]} and {floats[0]} mix the two forms. Use only the _float keys, or none of them."
        )
    keys, value_type, default = (_FLOAT_KEYS, float, 0.0) if floats else (_INTEGER_KEYS, int, 1)
    window = values.get(keys[0])
    if window is None:
        raise SeqvizError("there is no window. Add window_size (tokens) or window_size_float (shares of each axis).")
    if not isinstance(window, list | tuple) or not 1 <= len(window) <= 3:
        raise SeqvizError(f"{keys[0]} is {window!r}. Give a list with one value per axis, for 1 to 3 axes.")
    if rank is not None and len(window) != rank:
        raise SeqvizError(f"{keys[0]} has {len(window)} values. Give {rank}, one per axis of this profile.")
    window, stride, dilation = (_per_axis(key, values.get(key, default), value_type, len(window)) for key in keys)
    is_causal = _per_axis("is_causal", values.get("is_causal", False), bool, len(window))
    if floats:
        for key, shares in zip(keys[1:], (stride, dilation), strict=True):
            for axis, share in enumerate(shares):
                if not 0 <= share <= 1:
                    raise SeqvizError(f"{key} is {share} on axis {axis}. Use 0.0 to 1.0.")
    unused = [str(key) for key in values if key not in (*keys, "is_causal")]
    return ParameterSet(window, stride, dilation, is_causal, relative=bool(floats)), unused


def _per_axis(key: str, value: Any, value_type: type, rank: int) -> tuple[Any, ...]:
    """Return one value per axis, repeating a single value: 2 gives (2, 2, 2) for three axes."""
    values = tuple(value) if isinstance(value, list | tuple) else (value,) * rank
    if len(values) != rank:
        raise SeqvizError(f"{key} has {len(values)} values. Give one, or {rank} as the window has.")
    for axis, axis_value in enumerate(values):
        if type(axis_value) is not value_type or (isinstance(axis_value, float) and not math.isfinite(axis_value)):
            raise SeqvizError(
                f"{key} is {axis_value!r} on axis {axis}. Types are strict here: use {_TYPE_DESCRIPTIONS[value_type]}."
            )
    return values
