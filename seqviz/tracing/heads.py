"""Which pairs the heads of one attention call allow, from a bool mask, an additive mask or scores."""

import torch
from torch import Tensor

from seqviz.core.masks.dense import BLOCKS_AT

# ALiBi's steepest heads fall below `BLOCKS_AT` on long rows, by design. Only a mask takes one head this far down.
_HIDES_FROM_ONE_HEAD = -60_000


def allowed_in_any_head(values: Tensor, head_axis: int) -> Tensor:
    highest = values.amax(head_axis)
    return highest if values.dtype == torch.bool else ~(highest <= BLOCKS_AT)


def allowed_in_every_head(values: Tensor, head_axis: int) -> Tensor:
    lowest = values.amin(head_axis)
    if values.dtype == torch.bool:
        return lowest
    return ~(lowest <= _HIDES_FROM_ONE_HEAD) & allowed_in_any_head(values, head_axis)
