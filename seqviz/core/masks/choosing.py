"""Validating the batch row, head and lengths that a caller gives with a dense mask, a mask_mod or a BlockMask."""

import operator
from typing import Any

from seqviz.core import limits
from seqviz.core.errors import SeqvizError


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """Validate that the argument `name` is a whole number of at least `least`, and return it as an int."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= limits.MASK_TOKENS:
        raise SeqvizError(f"{name} is {value!r}. Give a whole number from {least} to {limits.MASK_TOKENS:,}.")
    return operator.index(value)


def pick_row_and_head(values: Any, kept_axes: int, batch: int, head: int) -> Any:
    """Pick one batch row and head from [batch, heads, …], [batch, …] or […], where "…" is the last `kept_axes` axes.

    An axis of size 1 broadcasts, so it serves every row or head.
    """
    leading = values.shape[: values.ndim - kept_axes]
    for size, number, name in zip(leading, (batch, head), ("batch row", "head"), strict=False):
        if size != 1 and number >= size:
            raise SeqvizError(f"There is no {name} {number}. Use 0 to {size - 1}.")
        values = values[number if size != 1 else 0]
    return values


def is_block_mask(value: Any) -> bool:
    """Say whether this is a FlexAttention `BlockMask`, without importing torch."""
    return hasattr(value, "kv_num_blocks") and hasattr(value, "mask_mod")
