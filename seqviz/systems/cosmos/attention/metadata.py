"""Cosmos's NATTEN calls. They return the resolved parameters, where it hands them to a GPU kernel.

`head_dim`, `device`, `dtype` and `requires_grad` only steer that kernel, and are accepted and unused.
"""

import warnings
from collections.abc import Sequence
from typing import Any

from seqviz.core.errors import SeqvizError
from seqviz.core.escaping import visible
from seqviz.systems.cosmos.attention.natten import Schedule, read_schedule
from seqviz.systems.cosmos.attention.neighbourhoods import (
    Shape,
    Windows,
    dropped_axes_warning,
    spatial_windows,
    temporal_causal_windows,
)

Layers = list[list[dict[str, list[Any]]] | None]
"""Per layer: None if dense, else each item's layout, window, stride, dilation and is_causal."""


def verify_natten_parameter_list(natten_parameter_list: Any, num_layers: int) -> Any:
    """Returns the list if it is valid. Keys that have no effect get a warning."""
    _schedule(natten_parameter_list, num_layers)
    return natten_parameter_list


def generate_natten_metadata(
    token_shapes: Sequence[Sequence[int]] | None,
    head_dim: int,
    num_layers: int,
    device: Any,
    dtype: Any,
    requires_grad: bool,
    natten_parameter_list: Any = None,
) -> Layers | None:
    """None if every layer is dense."""
    shapes = _shapes(token_shapes)
    layers = spatial_windows(shapes, _schedule(natten_parameter_list, num_layers))
    if not any(layers):
        return None
    if warning := dropped_axes_warning(shapes):
        warnings.warn(warning, stacklevel=2)
    return _listed(shapes, layers)


def generate_temporal_causal_natten_metadata(
    vision_token_shapes: Sequence[Sequence[int]] | None,
    num_action_tokens_per_supertoken: int,
    num_layers: int,
    head_dim: int,
    device: Any,
    dtype: Any,
    requires_grad: bool,
) -> Layers:
    shapes = _shapes(vision_token_shapes)
    return _listed(shapes, [temporal_causal_windows(shapes, num_action_tokens_per_supertoken)] * num_layers)


def _schedule(parameter_list: Any, num_layers: int) -> Schedule:
    schedule = read_schedule(parameter_list, num_layers)
    if schedule.ignored:
        warnings.warn(visible(f"These keys have no effect: {', '.join(schedule.ignored)}."), stacklevel=3)
    return schedule


def _shapes(token_shapes: Sequence[Sequence[int]] | None) -> list[Shape]:
    for number, shape in enumerate(token_shapes or ()):
        if len(shape) != 3 or min(shape) < 1:
            raise SeqvizError(f"Token shape {number} is {list(shape)}. Give (T, H, W), each at least 1.")
    return [(int(frames), int(height), int(width)) for frames, height, width in token_shapes or ()]


def _listed(shapes: Sequence[Shape], layers: Sequence[Windows | None]) -> Layers:
    return [[windows[shape].as_dict() for shape in shapes] if windows else None for windows in layers]
