"""Validating the tensors that users pass to the library's functions."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from seqviz.core.devices import resolve_device
from seqviz.core.errors import SeqvizError

Integers = Tensor | Sequence[int]


def integer_tensor(values: Any, name: str, rank: int = 1) -> Tensor:
    """Turn a tensor, an array or nested lists of whole numbers into a tensor with `rank` axes.

    A tensor is returned as it is, so do not write to the result. `name` is the argument's name, for messages.
    """
    remedy = f"Give whole numbers, as {'a list or ' if rank == 1 else ''}a tensor of rank {rank}."
    try:
        tensor = values if isinstance(values, Tensor) else torch.tensor(values)
    # Torch has no one exception for what it cannot convert.
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise SeqvizError(f"{name} cannot be read as a tensor. {remedy}", code="bad_dtypes") from None
    if tensor.ndim != rank:
        raise SeqvizError(f"{name} has shape {list(tensor.shape)}. {remedy}", code="bad_rank")
    if not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool):
        return tensor
    if tensor.numel():
        raise SeqvizError(f"{name} is {tensor.dtype}. {remedy}", code="bad_dtypes")
    # An empty list becomes float32.
    return tensor.long()


def common_device(values: Iterable[object], device: str | torch.device | None = None) -> torch.device:
    """Where results go: `device` if it is given, else the one accelerator among the tensors, else the CPU."""
    if device is not None:
        return resolve_device(device)
    devices = {value.device for value in values if isinstance(value, Tensor) and value.device.type != "cpu"}
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise SeqvizError(f"The tensors are on {names}. Move them to one device.", code="bad_devices")
    return devices.pop() if devices else torch.device("cpu")
