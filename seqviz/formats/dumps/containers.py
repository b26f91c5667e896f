"""Taking a batch's values out of the containers that trainers keep them in, such as jagged tensors and TensorDicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqviz.core.errors import SeqvizError

# Under these keys, verl and OpenRLHF keep what the processor gave for each row.
_PROCESSOR_OUTPUTS = ("multi_modal_inputs", "mm_train_inputs")
_PER_ITEM_KEYS = ("image_grid_thw", "video_grid_thw", "second_per_grid_ts")


def unpacked(key: str, value: Any) -> Any:
    """Return a value as a tensor, a list or a map. Anything that is in no known container is returned unchanged."""
    if type(value).__name__ in ("NonTensorData", "NonTensorStack"):  # a TensorDict's wrappers of Python objects
        value = value.tolist() if type(value).__name__ == "NonTensorStack" else value.data
    is_objects = isinstance(value, np.ndarray) and value.dtype.kind == "O" and value.ndim == 1
    if key.rpartition(".")[2] in _PROCESSOR_OUTPUTS and (is_objects or isinstance(value, list)):
        return _joined_grids(list(value))
    if is_objects and all(isinstance(item, str | int | float) for item in value):
        return value.tolist()
    return _rows_of_nested(key, value) if getattr(value, "is_nested", False) is True else value


def _joined_grids(rows: list[Any]) -> dict[str, Any]:
    """List the rows' grids under one key, as the trainer does before it calls the model. The pixels are left out."""
    joined = {}
    for key in _PER_ITEM_KEYS:
        if parts := [row[key] for row in rows if isinstance(row, Mapping) and row.get(key) is not None]:
            joined[key] = parts
    return joined


def _rows_of_nested(key: str, value: Any) -> list[Any]:
    try:
        if value.dim() == 3 and str(value.layout) == "torch.jagged":
            # verl's mRoPE positions are ragged in their last axis, which `unbind` forgets once they have been pickled.
            values, lens = value.values(), value.offsets().diff().tolist()
            if values.shape[-1] == sum(lens) and values.shape[0] in (3, 4):
                return list(values.split(lens, dim=-1))
        return list(value.unbind())
    except (RuntimeError, AssertionError):
        raise SeqvizError(f"{key}: this nested tensor's offsets do not fit its values. Save it again.") from None
