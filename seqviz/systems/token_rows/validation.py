"""The validation that token rows, shards and sealed prompts share.

Every refusal is a `SeqvizError` with a `code` that names the broken rule. Callers rely on those codes, and on the order
in which the rules are checked, so docs/systems/token-rows.md lists both.
"""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError

DIGEST_BYTES = 32  # of SHA-256


def require(condition: bool | Tensor, message: str, *, code: str) -> None:
    if not condition:
        raise SeqvizError(message, code=code)


def require_tensor(value: Any, name: str, dtype: torch.dtype, shape: list[int | str], *, code: str) -> None:
    """Require a contiguous CPU tensor of this dtype and shape. A string in `shape`, such as "N", matches any size."""
    if not isinstance(value, Tensor):
        problem = f"a {type(value).__name__} is not a tensor"
    elif not value.is_cpu:
        problem = f"it is on {value.device}"
    elif value.layout != torch.strided or not value.is_contiguous():
        problem = "it is not contiguous"
    elif value.dtype != dtype or not _has_shape(value, shape):
        problem = f"it is {value.dtype} of shape {list(value.shape)}"
    else:
        return
    sizes = ", ".join(map(str, shape))
    raise SeqvizError(f"{name}: {problem}. Give a contiguous {dtype} tensor of shape [{sizes}] on the CPU.", code=code)


def _has_shape(tensor: Tensor, shape: list[int | str]) -> bool:
    if tensor.ndim != len(shape):
        return False
    return all(isinstance(wanted, str) or wanted == size for wanted, size in zip(shape, tensor.shape, strict=True))


def require_all(is_valid: Tensor, name: str, message: str, *, code: str) -> None:
    """Require that a boolean tensor is all true. The error gives the first bad index of its first axis: `name[3]`."""
    if not is_valid.all():
        has_bad_value = (~is_valid).reshape(len(is_valid), -1).any(dim=1)
        raise SeqvizError(f"{name}[{int(has_bad_value.nonzero()[0])}]: {message}", code=code)


def require_increasing(offsets: Tensor, name: str, *, code: str) -> None:
    message = "this offset is not below the next. Give strictly increasing offsets."
    require_all(offsets[:-1] < offsets[1:], name, message, code=code)


def require_prompt_lengths(lengths: Tensor, offsets: Tensor, *, code: str) -> None:
    require_tensor(lengths, "prompt_lengths", torch.int32, [len(offsets) - 1], code=code)
    message = "a row needs a prompt and an answer. Give a length above 0 and below the row's width."
    require_all((lengths > 0) & (lengths < offsets.diff()), "prompt_lengths", message, code=code)


def require_row_digests(prompt_sha256: Tensor, window_sha256: Tensor, row_count: int) -> None:
    require_tensor(prompt_sha256, "prompt_sha256", torch.uint8, [row_count, DIGEST_BYTES], code="prompt_digests")
    require_tensor(window_sha256, "window_sha256", torch.uint8, [row_count, DIGEST_BYTES], code="window_digests")


def is_count(value: Any) -> bool:
    """Return whether the value is an integer, not a boolean, from 0 to the largest int64."""
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < 2**63


def require_count(value: Any, name: str, *, code: str) -> None:
    if not is_count(value):
        raise SeqvizError(f"{name}: {value!r} is not allowed. Give an int of 0 or more.", code=code)


def require_row(row: Any, row_count: int) -> None:
    if not is_count(row) or row >= row_count:
        raise SeqvizError(f"There is no row {row!r}. Use 0 to {row_count - 1:,}.", code="row_index")
