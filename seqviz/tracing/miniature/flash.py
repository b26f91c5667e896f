"""flash-attn's two kernels in plain torch, so that transformers' own flash dispatch runs on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    deterministic: bool = False,
) -> Tensor:
    """Attend within rows of [rows, tokens, heads, size]. Dropout and the cap on scores change no pair."""
    queries, keys = q.shape[1], k.shape[1]
    left, right = window_size[0], 0 if causal else window_size[1]
    allowed = None
    if left >= 0 or right > 0 or (right == 0 and queries != keys):
        # flash-attn lines up the last query with the last key.
        allowed = torch.ones(queries, keys, dtype=torch.bool, device=q.device)
        allowed = allowed.triu(keys - queries - left) if left >= 0 else allowed
        allowed = allowed.tril(keys - queries + right) if right >= 0 else allowed
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    is_causal = allowed is None and right == 0
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, attn_mask=allowed, is_causal=is_causal, scale=softmax_scale, enable_gqa=True
    ).transpose(1, 2)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    deterministic: bool = False,
) -> Tensor:
    """Attend within segments of [tokens, heads, size]. A query in no segment gives zeros."""
    out = q.new_zeros(*q.shape[:2], v.shape[-1])
    for (q0, q1), (k0, k1) in zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True):
        if q0 < q1 and k0 < k1:
            segment = q[None, q0:q1], k[None, k0:k1], v[None, k0:k1]
            out[q0:q1] = flash_attn_func(*segment, 0.0, softmax_scale, causal, window_size)[0]
    return out


def _kernels(*_: Any, **__: Any) -> tuple[Any, ...]:
    from transformers import modeling_flash_attention_utils as dispatch

    # Later versions of transformers also load a kernel for decoding, which a miniature never does.
    for_decoding = [None] if hasattr(dispatch, "_flash_with_kvcache_fn") else []
    return flash_attn_func, flash_attn_varlen_func, *for_decoding, dispatch._pad_input, dispatch._unpad_input


@contextmanager
def flash_stand_ins() -> Iterator[None]:
    """Inside, any transformers model that is set to flash attention calls the functions above."""
    from transformers import modeling_flash_attention_utils as dispatch

    # transformers keeps the kernels that it has loaded in these globals, which are put back afterwards.
    loaded = [name for name in vars(dispatch) if name.startswith("_") and name.endswith(("_fn", "_implementation"))]
    replaced: dict[str, Any] = dict.fromkeys(loaded) | {"_lazy_imports": _kernels}

    # GPT-J and others with flash classes of their own ask this as they are imported, and transformers may fetch a
    # kernel to find out. On a yes they only import the dispatch, which a real model of their kind may need later too.
    replaced["is_flash_attn_available"] = lambda *_, **__: True
    with (
        patch.multiple(dispatch, **replaced),
        # The real kernels need half precision, and these do not. transformers 4.57 casts to the weights' dtype.
        patch("transformers.integrations.flash_attention.get_target_dtype", lambda *_: None, create=True),
    ):
        yield
