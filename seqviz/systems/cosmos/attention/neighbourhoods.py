"""NATTEN parameters resolved for each layer and token shape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout.rotary import AXES
from seqviz.core.masks.windows import Grid, neighbourhood
from seqviz.systems.cosmos.attention.natten import ParameterSet, Schedule, layer_place

GridShape = tuple[int, int, int]  # frames, height and width


@dataclass(frozen=True)
class Neighbourhood:
    """The attention window over one item's grid, with one value per axis. It raises where NATTEN would."""

    layout: tuple[int, ...]  # NATTEN's word for the size of the grid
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
        parts = [f"window {_format_sizes(self.window)}"]
        parts += [
            f"{name} {_format_sizes(sizes)}"
            for name, sizes in (("stride", self.stride), ("dilation", self.dilation))
            if max(sizes) > 1
        ]
        parts += [f"causal in {axis}" for axis, causal in zip(self.axes, self.is_causal, strict=True) if causal]
        return ", ".join(parts)


Windows = Mapping[GridShape, Neighbourhood]
"""A sparse layer: the neighbourhood of each token shape in the batch."""


def _format_sizes(values: Iterable[int]) -> str:
    return "×".join(map(str, values))


def _axis_problem(length: int, window: int, stride: int, dilation: int) -> str | None:
    if not 2 <= window <= length:
        return f"the window is {window}. Use 2 to {length}, or -1 for the whole axis."
    if not 1 <= stride <= window:
        return f"the stride is {stride}. Use 1 to {window}, the window."
    if not 1 <= dilation <= length // window:
        return f"the dilation is {dilation}. With a window of {window}, use 1 to {length // window}."
    return None


def rank_of(shape: GridShape) -> int:
    """Count the axes that are longer than 1: (1, 8, 8) has rank 2."""
    return sum(length > 1 for length in shape)


def dropped_axes_warning(shapes: Iterable[GridShape]) -> str | None:
    """Return a warning if an axis of size 1 gives a video the parameters of an image, or an image those of a line."""
    for shape in dict.fromkeys(shapes):
        if rank_of(shape) < (3 if shape[0] > 1 else 2):
            return (
                f"The {_format_sizes(shape)} token grid loses its axes of size 1 and takes the {rank_of(shape)}d "
                "parameters, so windows and causality apply to other axes than in larger items."
            )
    return None


def spatial_windows(shapes: Iterable[GridShape], schedule: Schedule) -> tuple[Windows | None, ...]:
    """Return each layer's windows, or None for a dense layer. Layers with equal parameters share one object."""
    distinct_shapes = list(dict.fromkeys(shapes))
    if not distinct_shapes:
        raise SeqvizError("three_way attention needs at least one vision item. Add one, or use two_way or flex.")
    rank = max(map(rank_of, distinct_shapes))
    chosen: list[ParameterSet | None] = []
    for layer, profiles in enumerate(schedule.layers):
        if profiles is not None and rank not in profiles:
            largest = _format_sizes(max(distinct_shapes, key=rank_of))
            remedy = f"Give a window of {rank} values, or add a {rank}d profile." if rank else "Make it dense (null)."
            raise SeqvizError(f"{layer_place(layer)}: the {largest} token grid has {rank} axes longer than 1. {remedy}")
        chosen.append(profiles[rank] if profiles else None)
    flattest = min(distinct_shapes, key=rank_of)
    if any(chosen) and rank_of(flattest) != rank:
        raise SeqvizError(
            f"natten_parameter_list: the batch mixes token grids of {rank} axes with one of {rank_of(flattest)} "
            f"({_format_sizes(flattest)}). Pack images and videos apart, or make every layer dense."
        )
    resolved: dict[ParameterSet | None, Windows | None] = {None: None}
    for layer, parameters in enumerate(chosen):
        if parameters and parameters not in resolved:
            with error_location(layer_place(layer)):
                resolved[parameters] = {shape: _resolve(parameters, shape) for shape in distinct_shapes}
    return tuple(resolved[parameters] for parameters in chosen)


def _resolve(parameters: ParameterSet, shape: GridShape) -> Neighbourhood:
    """Turn the parameters into sizes in tokens for one grid, without its axes of size 1."""
    axes = tuple(axis for axis, length in zip(AXES, shape, strict=True) if length > 1)
    layout = tuple(length for length in shape if length > 1)
    sizes = []
    per_axis = zip(layout, parameters.window, parameters.stride, parameters.dilation, strict=True)
    for length, window, stride, dilation in per_axis:
        if parameters.relative:
            window = int(min(length, max(2, window * length)))
            stride = max(1, int(stride * window))
            dilation = max(1, int(dilation * (length // window)))
        if window <= 0:  # stands for the whole axis
            window = length
        sizes.append((int(window), int(stride), int(dilation)))
    windows, strides, dilations = zip(*sizes, strict=True)
    return Neighbourhood(layout, windows, strides, dilations, parameters.is_causal, axes)


def temporal_causal_windows(shapes: Iterable[GridShape], action_slots: int) -> Windows | None:
    """Return the windows that every layer has under supertokens, or None if every clip is a single frame."""
    distinct_shapes = list(dict.fromkeys(shapes))
    if not distinct_shapes:
        raise SeqvizError("Temporal-causal attention needs at least one vision item. Add one.")
    is_single_frame = [frames == 1 for frames, _, _ in distinct_shapes]
    if all(is_single_frame):
        return None
    if any(is_single_frame):
        raise SeqvizError("Temporal-causal attention cannot mix single frames with longer clips. Pack them apart.")
    windows = {}
    for frames, height, width in distinct_shapes:
        layout = (frames, action_slots + height * width)
        if layout[1] == 1:
            raise SeqvizError(
                "Supertokens of one token are unsupported in temporal-causal attention. Use a larger frame, or "
                "add actions."
            )
        windows[frames, height, width] = Neighbourhood(layout, layout, (1, 1), (1, 1), (True, False), ("time", "slot"))
    return windows
