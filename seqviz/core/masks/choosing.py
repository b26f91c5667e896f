"""Validating the batch row, head and lengths that a caller gives with a dense mask, a mask_mod or a BlockMask."""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from seqviz.core import limits
from seqviz.core.devices import available_devices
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


class _NoHead:
    """Stands in for a mask_mod's `h`. Any use of it fails, even those that a plain object would allow."""

    was_compared = False

    def _refuse(self, *_: object) -> NoReturn:
        self.was_compared = True
        raise TypeError

    __eq__ = __ne__ = __bool__ = __hash__ = _refuse


def reads_head(mask_mod: Callable[..., Any]) -> bool:
    """Say whether a mask_mod, which is known to run, uses its argument `h`. If it does not, one head shows them all."""
    import torch

    for device in available_devices():
        zero = torch.zeros((), dtype=torch.long, device=device)
        head = _NoHead()
        with suppress(Exception):  # the user's function can raise anything
            mask_mod(zero, head, zero, zero)
            return head.was_compared
    return True
