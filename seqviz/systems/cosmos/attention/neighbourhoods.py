"""NATTEN parameters resolved for each layer and token shape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout.rotary import AXES
from seqviz.core.masks.windows import Grid, neighbourhood
from seqviz.systems.cosmos.attention.natten import ParameterSet, Schedule, layer_place

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Neighbourhood:
    """The window over one item's grid. Making one that NATTEN would refuse raises."""

    layout: tuple[int, ...]
    window: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    is_causal: tuple[bool, ...]
    axes: tuple[str, ...]

    def __post_init__(self) -> None:
        problems = [
            f"on the {axis} axis of {length} tokens, {problem}"
            for axis, length, window, stride, dilation, _ in self._per_axis()
            if (problem := _axis_problem(length, window, stride, dilation))
        ]
        if problems:
            raise SeqvizError(problems)

    def _per_axis(self) -> Iterable[tuple[str, int, int, int, int, bool]]:
        return zip(self.axes, self.layout, self.window, self.stride, self.dilation, self.is_causal, strict=True)

    def grid(self) -> Grid:
        return Grid(tuple(neighbourhood(*axis) for axis in self._per_axis()))

    def as_dict(self) -> dict[str, list[Any]]:
        return {name: list(getattr(self, name)) for name in ("layout", "window", "stride", "dilation", "is_causal")}

    def __str__(self) -> str:
        parts = [f"window {_by(self.window)}"]
        parts += [
            f"{name} {_by(v)}" for name, v in (("stride", self.stride), ("dilation", self.dilation)) if max(v) > 1
        ]
        parts += [f"causal in {axis}" for axis, causal in zip(self.axes, self.is_causal, strict=True) if causal]
        return ", ".join(parts)


Windows = Mapping[Shape, Neighbourhood]
"""A sparse layer: the neighbourhood of each token shape in the batch."""


def _by(values: Iterable[int]) -> str:
    return "×".join(map(str, values))


def _axis_problem(length: int, window: int, stride: int, dilation: int) -> str | None:
    if not 2 <= window <= length:
        return f"the window is {window}. Use 2 to {length}, or -1 for the whole axis."
    if not 1 <= stride <= window:
        return f"the stride is {stride}. Use 1 to {window}, the window."
    if not 1 <= dilation <= length // window:
        return f"the dilation is {dilation}. With a window of {window}, use 1 to {length // window}."
    return None


def rank_of(shape: Shape) -> int:
    return sum(length > 1 for length in shape)


def dropped_axes_warning(shapes: Iterable[Shape]) -> str | None:
    """For a video that takes an image's parameters, or an image that takes a line's."""
    for shape in dict.fromkeys(shapes):
        if rank_of(shape) < (3 if shape[0] > 1 else 2):
            return (
                f"The {_by(shape)} token grid loses its axes of size 1 and takes the {rank_of(shape)}d parameters, "
                "so windows and causality apply to other axes than in larger items."
            )
    return None


def spatial_windows(shapes: Iterable[Shape], schedule: Schedule) -> tuple[Windows | None, ...]:
    """One entry per layer; None is dense. Layers with equal parameters share one entry."""
    distinct = list(dict.fromkeys(shapes))
    if not distinct:
        raise SeqvizError("three_way attention needs at least one vision item. Add one, or use two_way or flex.")
    rank = max(map(rank_of, distinct))
    chosen: list[ParameterSet | None] = []
    for layer, profiles in enumerate(schedule.layers):
        if profiles is not None and rank not in profiles:
            largest = _by(max(distinct, key=rank_of))
            remedy = f"Give a window of {rank} values, or add a {rank}d profile." if rank else "Make it dense (null)."
            raise SeqvizError(f"{layer_place(layer)}: the {largest} token grid has {rank} axes longer than 1. {remedy}")
        chosen.append(profiles[rank] if profiles else None)
    if any(chosen) and rank_of(flattest := min(distinct, key=rank_of)) != rank:
        raise SeqvizError(
            f"natten_parameter_list: the batch mixes token grids of {rank} axes with one of {rank_of(flattest)} "
            f"({_by(flattest)}). Pack images and videos apart, or make every layer dense."
        )
    resolved: dict[ParameterSet | None, Windows | None] = {None: None}
    for layer, parameters in enumerate(chosen):
        if parameters and parameters not in resolved:
            with error_location(layer_place(layer)):
                resolved[parameters] = {shape: _resolve(parameters, shape) for shape in distinct}
    return tuple(resolved[parameters] for parameters in chosen)


def _resolve(parameters: ParameterSet, shape: Shape) -> Neighbourhood:
    axes, layout = zip(*((axis, length) for axis, length in zip(AXES, shape, strict=True) if length > 1), strict=True)
    sizes = []
    for length, w, s, d in zip(layout, parameters.window, parameters.stride, parameters.dilation, strict=True):
        if parameters.relative:
            w = int(min(length, max(2, w * length)))
            s, d = max(1, int(s * w)), max(1, int(d * (length // w)))
        sizes.append((int(w) if w > 0 else length, int(s), int(d)))
    window, stride, dilation = zip(*sizes, strict=True)
    return Neighbourhood(layout, window, stride, dilation, parameters.is_causal, axes)


def temporal_causal_windows(shapes: Iterable[Shape], action_slots: int) -> Windows | None:
    """The one entry that every layer has; None when all clips are single frames."""
    distinct = list(dict.fromkeys(shapes))
    if not distinct:
        raise SeqvizError("Temporal-causal attention needs at least one vision item. Add one.")
    single = [frames == 1 for frames, _, _ in distinct]
    if all(single):
        return None
    if any(single):
        raise SeqvizError("Temporal-causal attention cannot mix single frames with longer clips. Pack them apart.")
    windows = {}
    for frames, height, width in distinct:
        layout = (frames, action_slots + height * width)
        if layout[1] == 1:
            raise SeqvizError(
                "Supertokens of one token are unsupported in temporal-causal attention. Use a larger frame, or "
                "add actions."
            )
        windows[frames, height, width] = Neighbourhood(layout, layout, (1, 1), (1, 1), (True, False), ("time", "slot"))
    return windows
