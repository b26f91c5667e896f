"""A dump's `position_ids`, in each of the shapes that frameworks give them."""

from collections.abc import Mapping

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.view import PositionIds
from seqviz.core.run_lengths import Ints
from seqviz.formats.dumps.fields import Array, DumpField
from seqviz.formats.dumps.keys import DumpInputs

_LARGEST = 2.0**53


def read_positions(inputs: DumpInputs, row_edges: Ints) -> PositionIds | None:
    """Read `position_ids` with one axis (text), three (time, height and width) or four (text, then those three)."""
    if "position_ids" not in inputs:
        return None
    field = inputs["position_ids"]
    if field.values.dtype.kind != "f":
        values = field.whole
    else:
        # Float16 turns every position past 65,504 into infinity, which no picture can place.
        largest = 65_536 if field.dtype == "float16" else _LARGEST
        values = field.values.astype(np.promote_types(field.values.dtype, np.float32))
        values = np.nan_to_num(values, posinf=largest, neginf=-largest).clip(-largest, largest)
    values = _by_axis(inputs, values, row_edges)
    if len(values) > 1:
        inputs.note("position_ids", "text, time, height and width" if len(values) == 4 else "time, height and width")
    return PositionIds(values[-3:], None if len(values) == 3 else values[0], field.dtype)


def _by_axis(inputs: DumpInputs, values: Array, row_edges: Ints) -> Array:
    """Reshape positions to [1, 3 or 4, N], from [rows, tokens], [axes, rows, tokens] or [rows, axes, tokens]."""
    rows, length, width = len(row_edges) - 1, int(row_edges[-1]), int(row_edges[1])
    if values.size == length and (
        values.ndim < 3 or values.shape[0] in (rows, 1) or positions_have_shape_of_ids(inputs.roles)
    ):
        return values.reshape(1, length)
    if (jagged_lens := inputs["position_ids"].lens) is not None:
        # Each row is [axes, its own tokens], as verl's jagged tensors have them.
        for axes in (3, 4):
            if np.array_equal(jagged_lens, axes * np.diff(row_edges)):
                return np.concatenate([row.reshape(axes, -1) for row in np.split(values, axes * row_edges[1:-1])], 1)
    readings = []
    if 1 <= values.ndim <= 3 and values.shape[-1] == width and length == rows * width:
        cube = values if values.ndim == 3 else values.reshape(-1, 1, width)
        # transformers puts the axes first, and verl puts the rows first.
        for axes_first in (cube, cube.swapaxes(0, 1)):
            axes, given_rows = axes_first.shape[:2]
            if axes in (1, 3, 4) and given_rows in (1, rows):
                readings.append(np.broadcast_to(axes_first, (axes, rows, width)).reshape(-1, length))
    if not readings:
        raise SeqvizError(
            f"{inputs['position_ids'].key}: its shape is {list(values.shape)}, but the batch is [{rows}, {width}]. "
            f"Give [{rows}, {width}], or [3 or 4, {rows}, {width}]."
        )
    return readings[0] if len(readings) == 1 else _likelier(inputs, *readings)


def _likelier(inputs: DumpInputs, axes_first: Array, rows_first: Array) -> Array:
    """Choose between the two readings of positions that have as many rows as axes."""
    framework, is_stated = inputs.framework, bool(inputs.model_config.framework)
    as_framework_has_it = rows_first if framework.rows_first_positions else axes_first
    if (is_stated and framework.name) or np.array_equal(axes_first, rows_first):
        return as_framework_has_it
    # Even verl puts the axes first just before it calls the model, so a detection yields to the values.
    ids = inputs.flat("input_ids")
    lead = _steps_like_mrope(axes_first, ids) - _steps_like_mrope(rows_first, ids)
    if lead:
        return axes_first if lead > 0 else rows_first
    if not inputs.knows_framework:
        inputs.undecided["the order of the positions' axes"] = "framework"
    return as_framework_has_it


def _steps_like_mrope(reading: Array, ids: Ints | None) -> int:
    """Count the tokens at which positions move as mRoPE's do, to choose between two readings of [3, 3, N].

    On text, all three axes are one past the largest before them. Along an image's placeholders, (time, height, width)
    rises in that order. That the axes are equal is no sign by itself: so are three identical rows.
    """
    previous, current = reading[-3:, :-1], reading[-3:, 1:]
    is_flat = (current == current[0]).all(axis=0)
    # A new sample starts at 0, and padding has 0 or 1.
    like_text = is_flat & ((current[0] == previous.max(axis=0) + 1) | (current[0] <= 1))
    change = current - previous
    rises = np.take_along_axis(change, (change != 0).argmax(axis=0)[None], axis=0)[0] > 0
    like_image = rises if ids is None else rises & (ids[1:] == ids[:-1])
    return int((like_text | like_image).sum())


def positions_have_shape_of_ids(roles: Mapping[str, DumpField]) -> bool:
    """Whether the positions have the shape of the ids.

    That tells stacked micro-batches, where every tensor has three axes, from mRoPE, where only the positions do.
    """
    return "input_ids" in roles and roles["input_ids"].values.shape == roles["position_ids"].values.shape
