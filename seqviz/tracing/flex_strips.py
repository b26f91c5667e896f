"""FlexAttention without its N × N scores.

A trace runs compiled code eagerly, in order to see into it. Uncompiled, FlexAttention holds every head's scores at
once, which for 32 heads and 32,768 tokens is 128 GiB. Here it runs on one strip of queries at a time, and the backward
pass computes each strip's scores again.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.attention.flex_attention
import torch.utils.checkpoint
from torch import Tensor
from torch._higher_order_ops.flex_attention import math_attention

SCORES_AT_ONCE = 2**26


@contextmanager
def flex_in_strips() -> Iterator[None]:
    """Inside, `flex_attention` gives the same results from strips."""
    with patch.object(torch.nn.attention.flex_attention, "flex_attention_hop", _in_strips):
        yield


def _in_strips(
    query: Tensor, key: Tensor, value: Tensor, score_mod: Callable[..., Any], block_mask: Any, *options: Any
) -> tuple[Tensor, ...]:
    """This takes the place of torch's operator. `block_mask` is a tuple that ends with the mask_mod."""
    rows, heads, queries, _ = query.shape
    height = max(1, SCORES_AT_ONCE // (rows * heads * key.shape[2]))

    def attend(strip: Tensor, key: Tensor, value: Tensor, top: int) -> tuple[Tensor, ...]:
        def strip_score_mod(score: Tensor, b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Any:
            return score_mod(score, b, h, q + top, k)

        def strip_mask_mod(b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Any:
            return block_mask[-1](b, h, q + top, k)

        return math_attention(strip, key, value, strip_score_mod, (*block_mask[:-1], strip_mask_mod), *options)

    strips = [
        torch.utils.checkpoint.checkpoint(
            attend, query[:, :, top : top + height], key, value, top, use_reentrant=False, preserve_rng_state=False
        )
        for top in range(0, queries, height)
    ]
    return tuple(torch.cat(parts, dim=2) for parts in zip(*strips, strict=True))
