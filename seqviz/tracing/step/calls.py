"""Watching how the user's code calls the model, and what gradient comes back to its final hidden states.

The hooks here only read. They add nothing to the autograd graph, so the step computes the same bits as without them.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from seqviz.core.run_lengths import Ints
from seqviz.tracing.loss.head import Head, backbone_of, head_module, logit_settings
from seqviz.tracing.passive import unnoticed
from seqviz.tracing.rows import tensors_in


@contextmanager
def unseen() -> Iterator[None]:
    """For our own tensor operations, which neither autograd, autocast nor a recording may notice."""
    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast(), unnoticed():
        yield


class Tapped:
    """A tensor of the forward pass, and the sum of the gradients that reach it."""

    def __init__(self, tensor: Tensor) -> None:
        self.value = tensor.detach()
        self.gradient: Tensor | None = None
        self._hook = tensor.register_hook(self._add)

    def _add(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            with unseen():
                self.gradient = gradient.clone() if self.gradient is None else self.gradient + gradient

    def stop(self) -> None:
        self._hook.remove()


@dataclass(eq=False)
class ModelCall:
    """One call of the model, or of its backbone alone, with gradients enabled."""

    module: nn.Module
    inputs: dict[str, Any]  # by name, also where they were given by position or in one dict
    positional: tuple[str, ...]  # the names of those that were given by position
    is_one_dict: bool  # as in `model(batch)`
    token_key: str  # the input that holds the ids or their embeddings; empty if none does
    ids: Ints | None  # [rows, tokens]
    is_half: bool = False
    hidden: list[Tapped] = field(default_factory=list)  # the backbone's output, and then the head's input
    outputs: list[Tapped] = field(default_factory=list)  # only of a model without a head

    @property
    def shape(self) -> tuple[int, ...]:
        """Its rows and tokens, or () if it has no tokens."""
        return tuple(self.inputs[self.token_key].shape[:2]) if self.token_key else ()

    def repeater(self) -> Callable[..., Any]:
        """A function that makes the same call with other values, which it takes by name."""
        module, positional, is_one_dict = self.module, self.positional, self.is_one_dict

        def repeat(**inputs: Any) -> Any:
            if is_one_dict:
                return module(inputs)
            arguments = [inputs.pop(name) for name in positional]
            return module(*arguments, **inputs)

        return repeat


class CallWatcher:
    """Lists the calls that this thread makes to a model between `start` and `stop`.

    Args:
        model: The model, without a DistributedDataParallel wrapper.
        on_call: Is given each call just before it runs.
        owns_step: Whether the step is run for seqviz alone. If not, an optimizer may change the head before it is read,
            so it is copied.
        only_lists: Whether to leave the head and the gradients alone. Calls without gradients are then listed too.
    """

    def __init__(
        self,
        model: nn.Module,
        on_call: Callable[[ModelCall], None] | None = None,
        owns_step: bool = False,
        only_lists: bool = False,
    ) -> None:
        self.calls: list[ModelCall] = []
        self.head: Head | None = None  # as soon as its whole weight has been seen
        self.differentiable: list[Tensor] = []  # with `owns_step`, the tensors that a backward pass has to reach
        self._model, self._on_call, self._owns_step, self._only_lists = model, on_call, owns_step, only_lists
        self._head_module, self._backbone = head_module(model), backbone_of(model)
        self._thread = threading.get_ident()
        self._depth = 0
        self._current: ModelCall | None = None
        self._hooks = ExitStack()

    @property
    def has_head(self) -> bool:
        return self._head_module is not None

    def start(self) -> None:
        keep = self._hooks.enter_context
        if self._head_module is not None and not self._only_lists:
            keep(self._head_module.register_forward_pre_hook(self._before_head))
            if self._backbone is not None:
                keep(self._backbone.register_forward_hook(self._after_backbone))
            self._watch_gathering(getattr(self._head_module, "weight", None))
        # The user's code may enter the model at any wrapper, or go straight to the backbone.
        entrances = [
            outer for outer in self._model.modules() if any(inner is self._backbone for inner in outer.modules())
        ]
        for module in entrances or [self._model]:
            keep(module.register_forward_pre_hook(self._enter, with_kwargs=True, prepend=True))
            keep(module.register_forward_hook(self._leave, always_call=True))

    def stop(self) -> None:
        """Take the hooks off the modules. Gradients that are still to come are received."""
        self._hooks.close()

    def take_calls(self) -> list[ModelCall]:
        """Hand over the calls so far, which receive no more gradients."""
        calls, self.calls, self.differentiable = self.calls, [], []
        for call in calls:
            for tapped in (*call.hidden, *call.outputs):
                tapped.stop()
        return calls

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()

    def _is_watching(self) -> bool:
        """Checkpointing calls modules again during the backward pass."""
        return threading.get_ident() == self._thread and torch._C._current_graph_task_id() == -1

    def _enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self._is_watching():
            return
        self._depth += 1
        if self._depth == 1 and (torch.is_grad_enabled() or self._only_lists):
            with unseen():
                self._current = _call_of(module, args, kwargs)
            self.calls.append(self._current)
            if self._on_call is not None:
                self._on_call(self._current)

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        if not self._is_watching():
            return
        self._depth = max(0, self._depth - 1)
        if self._depth == 0:
            if self._current is not None and not self.has_head and not self._only_lists:
                for tensor in tensors_in(output):
                    self._tap(self._current, self._current.outputs, tensor)
            self._current = None

    def _after_backbone(self, module: nn.Module, args: Any, output: Any) -> None:
        if self._is_watching() and self._current is not None:
            self._keep_head()
            self._tap(self._current, self._current.hidden, next(tensors_in(output), None))

    def _before_head(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        """Some models transform the backbone's output once more, so the head's own input is preferred."""
        if self._is_watching() and self.calls and args and torch.is_grad_enabled():
            call = self.calls[-1]
            self._keep_head()
            if self._current is call and tuple(args[0].shape[:-1]) == call.shape:
                self._tap(call, call.hidden, args[0])

    def _tap(self, call: ModelCall, taps: list[Tapped], tensor: Tensor | None) -> None:
        if type(tensor) is not Tensor or not tensor.is_floating_point() or tensor.ndim < 2:
            return
        call.is_half |= tensor.element_size() < 4 or torch.is_autocast_enabled(tensor.device.type)
        if self._owns_step:
            # Where only the head is trained, nothing before it has a gradient.
            self.differentiable.append(tensor if tensor.requires_grad else tensor.requires_grad_())
        if tensor.requires_grad:
            with unseen():
                taps.append(Tapped(tensor))

    def _keep_head(self, weight: Tensor | None = None) -> None:
        """Keep the head's weight if it is whole now. A sharded one is whole only while it is in use."""
        weight = getattr(self._head_module, "weight", None) if weight is None else weight
        bias = getattr(self._head_module, "bias", None)
        if self.head is not None or weight is None or not _is_whole(weight) or weight.ndim != 2:
            return
        if bias is not None and not _is_whole(bias):
            return
        with unseen():
            weight, bias = (
                tensor if tensor is None or self._owns_step else tensor.detach().to("cpu", copy=True)
                for tensor in (weight, bias)
            )
        assert weight is not None
        self.head = Head(weight, bias, **logit_settings(self._model))

    def _watch_gathering(self, weight: Any) -> None:
        """A fused loss gathers a sharded weight itself. Gathering it once more would wait for the other ranks."""
        if not hasattr(weight, "full_tensor") or "full_tensor" in vars(weight):
            return
        gather = weight.full_tensor

        def gather_and_keep(*args: Any, **kwargs: Any) -> Tensor:
            whole = gather(*args, **kwargs)
            self._keep_head(whole)
            return whole

        weight.full_tensor = gather_and_keep
        self._hooks.callback(vars(weight).pop, "full_tensor")


def _is_whole(tensor: Any) -> bool:
    if not isinstance(tensor, Tensor) or hasattr(tensor, "device_mesh") or tensor.is_meta:
        return False
    try:
        return tensor.is_floating_point() and tensor.untyped_storage().nbytes() > 0
    except (RuntimeError, NotImplementedError):  # a quantised weight has no memory of its own
        return False


def _call_of(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ModelCall:
    is_one_dict = len(args) == 1 and not kwargs and isinstance(args[0], Mapping)
    positional: tuple[str, ...] = ()
    if is_one_dict:
        inputs = dict(args[0])
    else:
        parameters = inspect.signature(module.forward).parameters.values() if args else ()
        names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
        positional = tuple(
            names[number] if number < len(names) else f"argument {number}" for number in range(len(args))
        )
        inputs = dict(zip(positional, args, strict=True)) | kwargs
    tensors = {name: value for name, value in inputs.items() if type(value) is Tensor}
    id_keys = [
        name
        for name, tensor in tensors.items()
        if tensor.ndim == 2 and tensor.dtype in (torch.int64, torch.int32) and not _names_no_ids(name)
    ]
    if "input_ids" in id_keys or (id_keys and "inputs_embeds" not in tensors):
        key = "input_ids" if "input_ids" in id_keys else id_keys[0]
        ids = tensors[key].to("cpu", torch.int64, copy=True).numpy()
        return ModelCall(module, inputs, positional, is_one_dict, key, ids)
    return ModelCall(
        module, inputs, positional, is_one_dict, "inputs_embeds" if "inputs_embeds" in tensors else "", None
    )


def _names_no_ids(name: str) -> bool:
    return any(word in name for word in ("mask", "pos", "label", "target", "type", "seq_idx", "grid", "time"))
