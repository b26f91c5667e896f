"""Stacking tensors of different lengths."""

from collections.abc import Sequence

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError


def left_pad_stack(tensors: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
    """Stack tensors of different lengths, with zeros in front of the shorter ones.

    Args:
        tensors: B tensors [length, ...] with the same dtype, device and trailing shape.

    Returns:
        The stack [B, longest, ...], and a bool mask [B, longest] that is true on real entries. The mask is None when
        all lengths are equal, so that attention needs no mask.

    Raises:
        SeqvizError: There are no tensors, one has rank 0, or they differ in trailing shape, dtype or device.

    Example:
        >>> import torch
        >>> from seqviz.padding import left_pad_stack
        >>> stacked, mask = left_pad_stack([torch.tensor([1, 2, 3]), torch.tensor([4])])
        >>> stacked.tolist(), mask.tolist()
        ([[1, 2, 3], [0, 0, 4]], [[True, True, True], [False, False, True]])
    """
    _require_alike(tensors)
    first = tensors[0]
    lengths = [len(tensor) for tensor in tensors]
    shortest, longest = min(lengths), max(lengths)
    trailing_shape = first.shape[1:]

    # One `cat` of zeros and tensors in turn copies each value once, and passes gradients.
    zeros = first.new_zeros((longest - shortest, *trailing_shape))
    pieces = [piece for tensor in tensors for piece in (zeros[: longest - len(tensor)], tensor)]
    stacked = torch.cat(pieces).reshape(len(tensors), longest, *trailing_shape)
    if shortest == longest:
        return stacked, None
    starts = longest - torch.tensor(lengths, device=first.device)  # [B]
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
