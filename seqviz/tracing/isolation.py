"""Running a live model so that nothing of the run remains.

The model runs in place, and not as a copy: hooks, closures, globals and the caller's `forward` all point at the live
modules, and a copy would leave them running the original. Instead, the run is a transaction that is always rolled back.

- `Snapshot` saves the Python state that can be reached from the model.
- `TensorGuard` saves tensors before they are written to, freezes them, and lets nothing be sent to another rank.
- Autograd sees stand-ins for the parameters, which share their memory but have no gradient and no hook.

A model that cannot be rolled back is refused before it runs.
"""

import io
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from seqviz.core.errors import SeqvizError
from seqviz.core.random_state import random_state_kept
from seqviz.tracing.snapshot import Snapshot
from seqviz.tracing.tensor_guard import TensorGuard

# Their modules keep state outside Python, or expect every rank to make the same passes.
_DISTRIBUTED_PACKAGES = (
    "torch.distributed.fsdp",
    "torch.distributed._composable",
    "deepspeed.runtime.engine",
    "megatron.core.distributed",
)


@contextmanager
def isolated(model: nn.Module, forward: Any = None, is_miniature: bool = False) -> Iterator[None]:
    """Undo all that forward and backward passes inside this block do to a model, even after an exception.

    Args:
        model: The model that will run. Any other module that is called inside is isolated when it is first called.
        forward: The function that will call the model, if there is one. What it refers to is restored too.
        is_miniature: Whether seqviz built the model. It only has to start each pass in the same state.

    Raises:
        SeqvizError: If the model cannot be isolated. It is then unchanged.
    """
    require_isolable(model)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    parameter_ids = {id(parameter) for parameter in model.parameters()}
    known_modules = {id(module): module for module in model.modules()}
    thread = threading.get_ident()

    def before_module_runs(module: nn.Module, args: Any) -> None:
        if id(module) not in known_modules and threading.get_ident() == thread:
            require_isolable(module)
            known_modules.update({id(inner): inner for inner in module.modules()})
            with torch._C.DisableTorchFunction():
                guard.protect(snapshot.save(module))

    def before_optimizer_steps(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if any(id(parameter) in parameter_ids for group in optimizer.param_groups for parameter in group["params"]):
            raise SeqvizError(
                "The traced pass steps the model's optimizer, and a trace must not train. The step was not taken. "
                "Give a `forward` that only computes the output or the loss."
            )

    restore = ExitStack()
    snapshot, guard = Snapshot(restore), TensorGuard(restore)
    try:
        # Saving and restoring are hidden from torch function modes, which could otherwise interrupt them.
        with torch._C.DisableTorchFunction():
            devices = {tensor.device for tensor in (*model.parameters(), *model.buffers())}
            restore.enter_context(random_state_kept(devices))
            # Casts of the stand-ins would otherwise fill memory until the caller's autocast block ends.
            restore.callback(torch.clear_autocast_cache)
            guard.protect(snapshot.save(model, forward))
            _use_stand_ins(model, trainable)
        with (
            register_module_forward_pre_hook(before_module_runs),
            register_optimizer_step_pre_hook(before_optimizer_steps),
            # The first would wait for other ranks and arm its reducer. The second would run the model in other threads.
            patch.object(nn.parallel.DistributedDataParallel, "forward", _call_wrapped_module),
            patch.object(nn.DataParallel, "forward", _call_wrapped_module),
            # Seeing every operator would take most of a miniature's time.
            nullcontext() if is_miniature and guard.has_copied_all else guard,
        ):
            yield
    finally:
        with torch._C.DisableTorchFunction():
            restore.close()


def require_isolable(model: nn.Module) -> None:
    """Raise a `SeqvizError` for a model on which a pass could not be undone. This only reads the model."""
    if _is_distributed(model):
        raise SeqvizError(
            "The model is sharded or synchronised over ranks, as under FSDP, DeepSpeed or tensor parallelism, so it "
            "cannot run a pass of its own. Trace it before it is wrapped, or give its config in its place."
        )
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise SeqvizError(
                f"The model's `{name}` has no shape yet, and a trace would give it one. Run it once first."
            )
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if issubclass(type(value), Iterator) and not issubclass(type(value), io.IOBase):
                place = f"{path}.{name}" if path else name
                raise SeqvizError(
                    f"The model's `{place}` is an iterator, and what a trace took from it could not be put back. "
                    "Keep an index in its place, or trace a second instance that is made without it."
                )


def _is_distributed(model: nn.Module) -> bool:
    classes = {base for module in model.modules() for base in type(module).__mro__}
    if any(base.__module__.startswith(_DISTRIBUTED_PACKAGES) for base in classes):
        return True
    # The marks of a DTensor, of DeepSpeed's ZeRO-3 and of the first FSDP, which show where no wrapper does.
    marks = ("device_mesh", "ds_id", "_fsdp_flattened")
    return any(hasattr(parameter, mark) for parameter in model.parameters() for mark in marks)


def _use_stand_ins(model: nn.Module, trainable: list[nn.Parameter]) -> None:
    """Let the model build the graph that it builds in training, although its own parameters are frozen.

    The snapshot puts the real ones back.
    """
    stand_ins = {}
    for parameter in trainable:
        # A subclass cannot be made anew, and a kernel may add gradients to an attribute, such as Megatron's
        # `main_grad`. These stay in place, frozen.
        has_tensors = any(isinstance(attribute, Tensor) for attribute in vars(parameter).values())
        if type(parameter) is nn.Parameter and not has_tensors and not parameter.is_inference():
            stand_in = nn.Parameter(parameter.data)
            vars(stand_in).update(vars(parameter))
            stand_in.register_post_accumulate_grad_hook(_drop_gradient)
            stand_ins[id(parameter)] = stand_in
    for module in model.modules():
        if not isinstance(module, torch.jit.ScriptModule):
            for name, held in list(module._parameters.items()):
                module._parameters[name] = stand_ins.get(id(held), held)


def _drop_gradient(stand_in: Tensor) -> None:
    """A checkpoint function that calls `backward` would otherwise fill memory with a second set of gradients."""
    stand_in.grad = None


def _call_wrapped_module(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    return wrapper.module(*args, **kwargs)
