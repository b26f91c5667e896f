"""The rules that the fields of rows, shards and sealed prompts share."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError

DIGEST_BYTES = 32


def require(holds: bool | Tensor, code: str, problem: str) -> None:
    if not holds:
        raise SeqvizError(problem, code=code)


def require_tensor(value: Any, name: str, code: str, dtype: torch.dtype, *shape: int | str) -> None:
    """A letter in `shape` stands for any extent."""
    wanted = f"Give a contiguous {dtype} tensor of shape [{', '.join(map(str, shape))}] on the CPU."
    require(isinstance(value, Tensor), code, f"{name}: a {type(value).__name__} is no tensor. {wanted}")
    require(value.is_cpu, code, f"{name}: it is on {value.device}. {wanted}")
    require(value.layout == torch.strided and value.is_contiguous(), code, f"{name}: it is not contiguous. {wanted}")
    fits = value.ndim == len(shape) and all(
        isinstance(extent, str) or extent == found for extent, found in zip(shape, value.shape, strict=True)
    )
    require(fits and value.dtype == dtype, code, f"{name}: it is {value.dtype} of shape {list(value.shape)}. {wanted}")


def require_each(holds: Tensor, name: str, code: str, remedy: str) -> None:
    """Names the first entry for which the rule fails."""
    if not holds.all():
        first = int((~holds).reshape(len(holds), -1).any(dim=1).nonzero()[0])
        raise SeqvizError(f"{name}[{first}]: {remedy}", code=code)


def require_rising(offsets: Tensor, name: str, code: str) -> None:
    remedy = "this offset is not below the next. Give strictly increasing offsets."
    require_each(offsets[:-1] < offsets[1:], name, code, remedy)


def require_prompt_lengths(lengths: Tensor, offsets: Tensor, code: str) -> None:
    require_tensor(lengths, "prompt_lengths", code, torch.int32, len(offsets) - 1)
    remedy = "a row needs a prompt and an answer. Give a length above 0 and below the row's width."
    require_each((lengths > 0) & (lengths < offsets.diff()), "prompt_lengths", code, remedy)


def require_row_digests(prompt_sha256: Tensor, window_sha256: Tensor, rows: int) -> None:
    require_tensor(prompt_sha256, "prompt_sha256", "prompt_digests", torch.uint8, rows, DIGEST_BYTES)
    require_tensor(window_sha256, "window_sha256", "window_digests", torch.uint8, rows, DIGEST_BYTES)


def is_count(value: Any) -> bool:
    """Whether it is an integer that int64 holds, not negative and not a boolean."""
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < 2**63


def require_row(row: Any, rows: int) -> None:
    require(is_count(row) and row < rows, "row_index", f"There is no row {row!r}. Use 0 to {rows - 1:,}.")
