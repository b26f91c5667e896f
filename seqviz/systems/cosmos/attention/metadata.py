"""Cosmos's NATTEN functions. Where Cosmos hands the resolved parameters to a GPU kernel, these return them."""

import warnings
from collections.abc import Sequence
from typing import Any

from seqviz.core.errors import SeqvizError
from seqviz.core.escaping import visible
from seqviz.systems.cosmos.attention.natten import Schedule, read_schedule
from seqviz.systems.cosmos.attention.neighbourhoods import (
    GridShape,
    Windows,
    dropped_axes_warning,
    spatial_windows,
    temporal_causal_windows,
)

Layers = list[list[dict[str, list[Any]]] | None]
"""Per layer: None if dense, else each item's layout, window, stride, dilation and is_causal."""


def verify_natten_parameter_list(natten_parameter_list: Any, num_layers: int) -> Any:
    """Check a list of NATTEN parameters, and warn about keys that have no effect.

    Args:
        natten_parameter_list: None, or one entry per layer. An entry is None for a dense layer, a set such as
            `{"window_size": [4, 4]}`, or a map from "1d", "2d" and "3d" to such sets.
        num_layers: The number of layers in the model.

    Returns:
        The list, unchanged.

    Raises:
        SeqvizError: If the list has the wrong length, or an entry is invalid.

    Example:
        >>> from seqviz import cosmos
        >>> cosmos.verify_natten_parameter_list([None, {"window_size": [4, 4]}], num_layers=2)
        [None, {'window_size': [4, 4]}]
    """
    _read_and_warn(natten_parameter_list, num_layers)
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
    """Resolve each layer's NATTEN parameters for each vision item.

    Args:
        token_shapes: The (T, H, W) of each vision item, in tokens.
        head_dim: Unused, since it only steers Cosmos's kernel.
        num_layers: The number of layers in the model.
        device: Unused.
        dtype: Unused.
        requires_grad: Unused.
        natten_parameter_list: One entry per layer, as `verify_natten_parameter_list` describes.

    Returns:
        None if every layer is dense. Otherwise one entry per layer: None if it is dense, or else a dict for each item,
        with its `layout`, `window`, `stride`, `dilation` and `is_causal`.

    Raises:
        SeqvizError: If there is no item, or the parameters are invalid or do not fit an item.

    Example:
        >>> from seqviz import cosmos
        >>> parameters = [{"window_size_float": [0.5, 1.0]}]
        >>> layers = cosmos.generate_natten_metadata([(1, 8, 8)], 128, 1, "cpu", None, False, parameters)
        >>> layers[0][0]["window"]
        [4, 8]
    """
    shapes = _checked_shapes(token_shapes)
    layers = spatial_windows(shapes, _read_and_warn(natten_parameter_list, num_layers))
    if not any(layers):
        return None
    if warning := dropped_axes_warning(shapes):
        warnings.warn(warning, stacklevel=2)
    return _as_metadata(shapes, layers)


def generate_temporal_causal_natten_metadata(
    vision_token_shapes: Sequence[Sequence[int]] | None,
    num_action_tokens_per_supertoken: int,
    num_layers: int,
    head_dim: int,
    device: Any,
    dtype: Any,
    requires_grad: bool,
) -> Layers:
    """Return the NATTEN parameters that let a supertoken see itself and the earlier ones.

    Args:
        vision_token_shapes: The (T, H, W) of each clip, in tokens.
        num_action_tokens_per_supertoken: The action slots in front of each frame.
        num_layers: The number of layers in the model.
        head_dim: Unused, since it only steers Cosmos's kernel.
        device: Unused.
        dtype: Unused.
        requires_grad: Unused.

    Returns:
        One entry per layer, as from `generate_natten_metadata`. The entries are None if every clip is a single frame.

    Raises:
        SeqvizError: If there is no clip, single frames are mixed with longer clips, or a supertoken has one token.

    Example:
        >>> from seqviz import cosmos
        >>> layers = cosmos.generate_temporal_causal_natten_metadata([(3, 2, 2)], 4, 1, 128, "cpu", None, False)
        >>> layers[0][0]["layout"], layers[0][0]["is_causal"]
        ([3, 8], [True, False])
    """
    shapes = _checked_shapes(vision_token_shapes)
    return _as_metadata(shapes, [temporal_causal_windows(shapes, num_action_tokens_per_supertoken)] * num_layers)


def _read_and_warn(parameter_list: Any, num_layers: int) -> Schedule:
    schedule = read_schedule(parameter_list, num_layers)
    if schedule.ignored:
        warnings.warn(visible(f"These keys have no effect: {', '.join(schedule.ignored)}."), stacklevel=3)
    return schedule


def _checked_shapes(token_shapes: Sequence[Sequence[int]] | None) -> list[GridShape]:
    for number, shape in enumerate(token_shapes or ()):
        if len(shape) != 3 or min(shape) < 1:
            raise SeqvizError(f"Token shape {number} is {list(shape)}. Give (T, H, W), each at least 1.")
    return [(int(frames), int(height), int(width)) for frames, height, width in token_shapes or ()]


def _as_metadata(shapes: Sequence[GridShape], layers: Sequence[Windows | None]) -> Layers:
    return [[windows[shape].as_dict() for shape in shapes] if windows else None for windows in layers]
