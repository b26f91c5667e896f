"""Stacking tensors of different lengths."""

from collections.abc import Sequence

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError


def left_pad_stack(tensors: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
    """Stack tensors [L_b, ...] as [B, longest, ...], with zeros in front of the shorter ones.

    The second result is bool [B, longest], true on real entries; or None where all lengths are equal, so
    that plain attention will do.
    """
    _require_alike(tensors)
    first, lengths = tensors[0], [len(tensor) for tensor in tensors]
    longest, rest = max(lengths), first.shape[1:]
    zeros = first.new_zeros((longest - min(lengths), *rest))
    pieces = [piece for tensor in tensors for piece in (zeros[: longest - len(tensor)], tensor)]
    stacked = torch.cat(pieces).reshape(len(tensors), longest, *rest)
    if not len(zeros):
        return stacked, None
    starts = longest - torch.tensor(lengths, device=first.device)
    return stacked, torch.arange(longest, device=first.device) >= starts[:, None]


def _require_alike(tensors: Sequence[Tensor]) -> None:
    if not isinstance(tensors, Sequence) or not tensors:
        raise SeqvizError("There is no list of tensors to stack. Give a list of at least one.", code="bad_shapes")
    first = tensors[0]
    for number, tensor in enumerate(tensors):
        place = f"tensors[{number}]"
        if not isinstance(tensor, Tensor) or tensor.ndim == 0:
            raise SeqvizError(f"{place} has no length to pad. Give a torch tensor [length, ...].", code="bad_shapes")
        if tensor.shape[1:] != first.shape[1:]:
            raise SeqvizError(
                f"{place} has shape {list(tensor.shape)}, but tensors[0] has {list(first.shape)}. Let only the first "
                "axis differ.",
                code="bad_shapes",
            )
        if tensor.dtype != first.dtype:
            raise SeqvizError(
                f"{place} is {tensor.dtype}, but tensors[0] is {first.dtype}. Convert them to one dtype.",
                code="bad_dtypes",
            )
        if tensor.device != first.device:
            raise SeqvizError(
                f"{place} is on {tensor.device}, but tensors[0] is on {first.device}. Move them to one device.",
                code="bad_devices",
            )
