"""A dump's `position_ids`, in each of the shapes that frameworks give them."""

from collections.abc import Mapping

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.view import PositionIds
from seqviz.core.run_lengths import Ints
from seqviz.formats.dumps.fields import Array, Field
from seqviz.formats.dumps.keys import DumpInputs

_LARGEST = 2.0**53


def read_positions(inputs: DumpInputs, row_edges: Ints) -> PositionIds | None:
    if "position_ids" not in inputs:
        return None
    field = inputs["position_ids"]
    if field.values.dtype.kind != "f":
        values = field.whole
    else:
        # Float16 turns every position past 65,504 into infinity, which no picture can place.
        most = 65_536 if field.dtype == "float16" else _LARGEST
        values = field.values.astype(np.promote_types(field.values.dtype, np.float32))
        values = np.nan_to_num(values, posinf=most, neginf=-most).clip(-most, most)
    values = _by_axis(inputs, values, row_edges)
    if len(values) > 1:
        inputs.note("position_ids", f"{'text, ' * (len(values) == 4)}time, height and width")
    return PositionIds(values[-3:], None if len(values) == 3 else values[0], field.dtype)


def _by_axis(inputs: DumpInputs, values: Array, row_edges: Ints) -> Array:
    """[1, 3 or 4, N]."""
    rows, length, width = len(row_edges) - 1, int(row_edges[-1]), int(row_edges[1])
    if values.size == length and (values.ndim < 3 or values.shape[0] in (rows, 1) or is_like_ids(inputs.roles)):
        return values.reshape(1, length)
    readings = []
    if values.ndim and values.shape[-1] == width and length == rows * width:
        cube = values if values.ndim > 2 else values.reshape(-1, 1, width)
        # verl puts the batch first.
        for each in (cube, cube.swapaxes(0, 1)) if cube.ndim == 3 else ():
            if len(each) in (1, 3, 4) and each.shape[1] in (1, rows):
                readings.append(np.broadcast_to(each, (len(each), rows, width)).reshape(-1, length))
    if not readings:
        raise SeqvizError(
            f"{inputs['position_ids'].key}: its shape is {list(values.shape)}, but the batch is [{rows}, {width}]. "
            f"Give [{rows}, {width}], or [3 or 4, {rows}, {width}]."
        )
    if "verl" in inputs.model_config.framework:
        readings.reverse()
    # Where the shape allows both, the true axes are those that agree most, as they do on text.
    return max(readings, key=lambda each: int((each[-3:] == each[-1]).all(axis=0).sum()))


def is_like_ids(roles: Mapping[str, Field]) -> bool:
    """Stacked micro-batches have three axes on every tensor, and mRoPE only on its positions."""
    return "input_ids" in roles and roles["input_ids"].values.shape == roles["position_ids"].values.shape
