"""Putting the global random generators back, so that a training run draws the numbers that it would have drawn."""

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch


@contextmanager
def random_state_kept(devices: Iterable["torch.device"] = ()) -> Iterator[None]:
    """Restore the global generators of Python, NumPy and torch on leaving, even after an exception.

    A dataloader draws its order from them, and so do collators and dropout.

    Args:
        devices: Accelerators whose generators are kept too. The CPU's always is, and so is the current CUDA
            device's once CUDA is in use. No other is read, since that would make a context on another rank's GPU.
    """
    import torch

    accelerators = {device for device in devices if device.type not in ("cpu", "meta")}
    if torch.cuda.is_initialized():
        accelerators.add(torch.device("cuda", torch.cuda.current_device()))
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        for device in accelerators:
            backend = torch.get_device_module(device)
            restore.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        yield
