"""Keeping a model's tensors as they are while it runs, without a second copy of its weights."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed
from torch.utils._python_dispatch import TorchDispatchMode

from seqviz.core.errors import SeqvizError
from seqviz.tracing.rows import tensors_in

# Some kernels write without declaring it, as batch norm does to its statistics. So memory up to this many bytes is
# copied at once. Larger memory is copied only when an operator is about to write to it.
COPIED_AT_ONCE = 2**20

_COLLECTIVES = {"c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional"}

Address = tuple[torch.device, int]


class TensorGuard(TorchDispatchMode):
    """Sees every operator before it runs, in the forward and the backward pass, however it was called.

    An operator's schema says which arguments it writes to, which covers in-place methods, `out=` and `_foreach_`
    alike. Memory is saved as bytes, so views, tied weights and expanded tensors need no care of their own.

    Args:
        restore: Is given the steps that put the tensors back. It must close after the guard is left.
    """

    supports_higher_order_operators = True  # such as FlexAttention

    def __init__(self, restore: ExitStack) -> None:
        super().__init__()
        self._restore = restore
        self._not_copied: set[Address] = set()
        self._protected: set[Address] = set()

    @property
    def has_copied_all(self) -> bool:
        """Whether all protected memory is saved already, so that no write to it has to be seen."""
        return not self._not_copied

    def protect(self, tensors: Iterable[Tensor]) -> None:
        """Save the tensors and their gradients, and freeze them.

        No backward pass can then reach their `.grad` or their hooks, or the hooks of DistributedDataParallel. That
        includes the pass that a checkpoint function starts inside another.
        """
        for tensor in tensors:
            if torch.nn.parameter.is_lazy(tensor):
                continue
            self._protect_values(tensor)
            if tensor.is_leaf:
                if tensor.grad is not None:
                    self._protect_values(tensor.grad)
                self._restore.callback(_restore_autograd, tensor, tensor.requires_grad, tensor.grad)
                tensor.requires_grad = False

    def _protect_values(self, tensor: Tensor) -> None:
        if not tensor.is_inference():
            # A backward pass that is still to come refuses a tensor whose count of writes has risen.
            self._restore.enter_context(torch.autograd.grad_mode._unsafe_preserve_version_counter(tensor))
        if tensor.layout is torch.sparse_coo:
            self._restore.callback(setattr, tensor, "data", tensor.data.clone())
        if (address := _address(tensor)) is None:
            return
        self._restore.callback(_restore_view, tensor, tensor.data)
        if address not in self._protected:
            self._protected.add(address)
            if tensor.untyped_storage().nbytes() <= COPIED_AT_ONCE:
                self._copy_memory(tensor)
            else:
                self._not_copied.add(address)

    def _copy_memory(self, tensor: Tensor) -> None:
        memory = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
        self._restore.callback(_restore_memory, memory, memory.clone())

    def _before_write(self, tensor: Tensor) -> None:
        address = _address(tensor)
        if address is None:
            # A subclass, such as a quantised weight, keeps its values in other tensors.
            for inner in tensors_in(vars(tensor)):
                self._before_write(inner)
        elif address in self._not_copied:
            self._not_copied.remove(address)
            self._copy_memory(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace in _COLLECTIVES and distributed.is_initialized() and distributed.get_world_size() > 1:
            raise SeqvizError(
                f"The model communicates with other ranks (`{func.name()}`), which do not expect a trace's passes. "
                "Nothing was sent. Trace it in a single process, or give its config in its place for a miniature."
            )
        for position, name in _written_arguments(func):
            for tensor in tensors_in(args[position] if position < len(args) else kwargs.get(name)):
                self._before_write(tensor)
        if (generator := kwargs.get("generator")) is not None:
            self._restore.callback(generator.set_state, generator.get_state())
        return func(*args, **kwargs)


@cache
def _written_arguments(operator: Any) -> list[tuple[int, str]]:
    """The position and the name of each. A higher-order operator has no schema, and writes to nothing."""
    arguments = operator._schema.arguments if hasattr(operator, "_schema") else []
    return [
        (position, argument.name)
        for position, argument in enumerate(arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


def _address(tensor: Tensor) -> Address | None:
    """Where its memory starts. None for a tensor with none of its own, such as a sparse or a distributed one."""
    try:
        return tensor.device, tensor.untyped_storage().data_ptr()
    except (RuntimeError, NotImplementedError):
        return None


def _restore_memory(memory: Tensor, saved: Tensor) -> None:
    # Weights may be mapped from a file that cannot be written to.
    if not memory.is_meta and not torch.equal(memory, saved):
        memory.copy_(saved)


def _restore_view(tensor: Tensor, saved: Tensor) -> None:
    """Undo `tensor.data = ...`, `resize_` and the like, which change what memory a tensor shows."""

    def view_of(tensor: Tensor) -> tuple[Any, ...]:
        return _address(tensor), tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()

    if not tensor.is_nested and view_of(tensor) != view_of(saved):
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = saved


def _restore_autograd(tensor: Tensor, requires_grad: bool, grad: Tensor | None) -> None:
    if not tensor.is_leaf:
        # The pass added an activation to it in place, as in `self.total += loss`.
        if tensor._is_view():
            return  # torch cannot detach a view. Its values are restored all the same
        tensor.detach_()
    with torch.inference_mode(tensor.is_inference()):
        tensor.requires_grad = requires_grad
    if tensor.grad is not grad:
        tensor.grad = grad
