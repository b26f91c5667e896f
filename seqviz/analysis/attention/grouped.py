"""Grouped-query attention, where several query heads share one key and value head."""

import operator

from torch import Tensor

from seqviz.core.errors import SeqvizError


def repeat_kv(tensor: Tensor, n_rep: int) -> Tensor:
    """Widen [batch, seq, kv_heads, head_dim] so that output head h is input head h // n_rep.

    The result may be a view of `tensor`.
    """
    if not isinstance(tensor, Tensor) or tensor.ndim != 4:
        found = f"has shape {list(tensor.shape)}" if isinstance(tensor, Tensor) else "is not a torch tensor"
        raise SeqvizError(f"tensor {found}. Give a tensor [batch, seq, kv_heads, head_dim].", code="bad_rank")
    if isinstance(n_rep, bool) or not hasattr(n_rep, "__index__") or n_rep < 1:
        raise SeqvizError(
            f"n_rep is {n_rep!r}. Give the query heads per key head, a whole number from 1.", code="bad_repeats"
        )
    return tensor.unsqueeze(3).expand(-1, -1, -1, operator.index(n_rep), -1).flatten(2, 3)
