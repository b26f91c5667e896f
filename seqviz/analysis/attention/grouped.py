"""Grouped-query attention, where several query heads share one key and value head."""

import operator

from torch import Tensor

from seqviz.core.errors import SeqvizError


def repeat_kv(tensor: Tensor, n_rep: int) -> Tensor:
    """Repeat each key or value head, so that there is one for every query head.

    Args:
        tensor: Keys or values, as [batch, seq, kv_heads, head_dim].
        n_rep: The number of query heads that share one key and value head.

    Returns:
        A tensor [batch, seq, kv_heads * n_rep, head_dim] whose head `h` is the input's head `h // n_rep`. It may be
        a view of `tensor`.

    Raises:
        SeqvizError: If `tensor` does not have four dimensions, or `n_rep` is not a whole number from 1.

    Example:
        >>> import torch
        >>> from seqviz.padding import repeat_kv
        >>> repeat_kv(torch.tensor([5, 6]).view(1, 1, 2, 1), 2).flatten().tolist()
        [5, 5, 6, 6]
    """
    if not isinstance(tensor, Tensor) or tensor.ndim != 4:
        problem = f"has shape {list(tensor.shape)}" if isinstance(tensor, Tensor) else "is not a torch tensor"
        raise SeqvizError(f"tensor {problem}. Give a tensor [batch, seq, kv_heads, head_dim].", code="bad_rank")
    if isinstance(n_rep, bool) or not hasattr(n_rep, "__index__") or n_rep < 1:
        raise SeqvizError(
            f"n_rep is {n_rep!r}. Give the query heads per key head, a whole number from 1.", code="bad_repeats"
        )
    return tensor.unsqueeze(3).expand(-1, -1, -1, operator.index(n_rep), -1).flatten(2, 3)
