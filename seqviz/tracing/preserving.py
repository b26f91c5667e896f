"""Leaving a model, and the generators that it draws from, as they were."""

import copy
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Kernels such as batch norm's write to small buffers unannounced. Larger tensors are copied only before a write.
_COPIED_AT_ONCE = 2**20


@contextmanager
def preserved(model: nn.Module) -> Iterator[Callable[[Tensor], None]]:
    """Gives the function to call before any tensor is written to in place."""
    attributes = [(vars(module), dict(vars(module))) for module in model.modules()]
    # These hold a module's parameters, buffers and hooks, and any cache of its own.
    containers = [(own, copy.copy(own)) for _, saved in attributes for own in saved.values() if _is_container(own)]
    buffers = [*model.buffers(), *(own for _, saved in attributes for own in saved.values() if isinstance(own, Tensor))]
    data = [(tensor, tensor.data) for tensor in (*model.parameters(), *buffers) if _place(tensor)]
    unsaved = {_place(tensor): own for tensor, own in data}
    values: list[tuple[Tensor, Tensor]] = []

    def before_write(tensor: Tensor) -> None:
        if (own := unsaved.pop(_place(tensor), None)) is not None:
            values.append((own, own.clone()))

    values += [(own.data, own.data.clone()) for own in buffers if _place(own) and own.numel() <= _COPIED_AT_ONCE]
    try:
        with _generators_kept({tensor.device for tensor, _ in data}):
            yield before_write
    finally:
        for own, saved in (*attributes, *containers):
            own.clear()
            own.extend(saved) if isinstance(own, list) else own.update(saved)
        with torch.inference_mode():
            for own, saved in values:
                own.copy_(saved)
        for tensor, own in data:
            if tensor.data_ptr() != own.data_ptr():
                tensor.data = own
        # Weights cast without gradients would otherwise serve the rest of the caller's autocast block.
        torch.clear_autocast_cache()


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list | set) and type(value).__module__ in ("builtins", "collections")


def _place(tensor: Tensor) -> int:
    """0 for a tensor with no memory of its own, such as a sparse or a distributed one."""
    try:
        return tensor.untyped_storage().data_ptr()
    except (RuntimeError, NotImplementedError):
        return 0


@contextmanager
def _generators_kept(devices: set[torch.device]) -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    modules = {each: torch.get_device_module(each) for each in devices if each.type not in ("cpu", "meta")}
    on_devices = {device: module.get_rng_state(device) for device, module in modules.items()}
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
        for device, state in on_devices.items():
            modules[device].set_rng_state(state, device)
