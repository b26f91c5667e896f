"""Torch devices. Torch is imported late, since pictures and summaries never need it."""

from typing import TYPE_CHECKING

from seqviz.core.errors import SeqvizError

if TYPE_CHECKING:
    import torch


def available_devices() -> list[str]:
    import torch

    return ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]


def devices_in_use() -> list[str]:
    """The CPU, and the GPUs on which this process holds tensors.

    Touching any other GPU would make a context on it, which takes memory from the rank that trains there.
    """
    import torch

    if not torch.cuda.is_initialized():
        return ["cpu"]
    gpus = [number for number in range(torch.cuda.device_count()) if torch.cuda.memory_allocated(number)]
    return ["cpu", *(f"cuda:{number}" for number in gpus)]


def resolve_device(device: "str | torch.device") -> "torch.device":
    """Return the torch device, after checking that a tensor can be made on it. Raises `SeqvizError` if not."""
    import torch

    try:
        resolved = torch.device(device)
        torch.empty(0, device=resolved)
    # Each backend reports its absence with an exception of its own choosing.
    except (RuntimeError, AssertionError, TypeError, ImportError):
        choices = ", ".join(available_devices())
        raise SeqvizError(f"The device {str(device)!r} is not available here. Use one of: {choices}.") from None
    return resolved
