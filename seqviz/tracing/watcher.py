"""Watching the forward passes that somebody else makes, without calling the model or putting a hook on it.

Python's profile function reports the calls of modules and of kernels that are Python functions, and a torch function
mode reports those of torch functions. The mode is taken off wherever its mere presence would change a result.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch._dynamo.eval_frame import OptimizedModule, skip_code
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode
from torch.utils._python_dispatch import _disable_current_modes

from seqviz.core.errors import SeqvizError
from seqviz.tracing import frames
from seqviz.tracing.rows import tensors_in

MODULE_CALL = nn.Module._call_impl.__code__
_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
# Under any torch function mode, torch drops this function's `weight`.
_L1_LOSS = nn.functional.l1_loss.__code__
# In evaluation mode these have a fused path, which rounds differently and which any torch function mode turns off.
_HAS_A_FAST_PATH = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
COMPILED = "it runs under `torch.compile`, and looking inside would change the compiled code."

KernelCall = tuple[str, dict[str, Any]]
"""The kind of an attention kernel, and its arguments."""


class Listener(Protocol):
    """A torch function mode that is also told of modules and kernels. The watcher calls it inside `own_work`."""

    @property
    def is_busy(self) -> bool: ...

    def own_work(self) -> AbstractContextManager[None]: ...

    def enter_module(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None: ...

    def leave_module(self, output: Any) -> None: ...

    def enter_unseen_call(self, kernel: KernelCall | None) -> None: ...

    def leave_unseen_call(self, result: Any) -> None: ...

    def note_fused(self, package: str) -> None: ...


@contextmanager
def unnoticed() -> Iterator[None]:
    """For the observer's own tensor operations, which checkpointing must not see.

    It counts the tensors that autograd saves and, if selective, the operators that run, and expects the same again
    when it recomputes.
    """
    with torch.no_grad(), _disable_current_modes():
        yield


def is_compiled(model: nn.Module) -> bool:
    return any(isinstance(module, OptimizedModule) or module._compiled_call_impl for module in model.modules())


class Watcher:
    """Reports, in this thread, what happens during a model's forward passes. A subclass says which passes count."""

    def __init__(self, model: nn.Module) -> None:
        self.problem = ""  # why watching was given up
        self._names = {module: name for name, module in model.named_modules()}
        self._is_on = False
        self._listener: Listener | None = None
        self._forward: FrameType | None = None  # of the pass that is under way
        self._aside: FrameType | None = None  # a call that runs as if nobody were watching
        self._modes_above: int | None = None  # while the listener is off the stack of modes, its place there

    def start(self) -> None:
        if sys.getprofile() is not None:
            raise SeqvizError("a profiler is running, and observing would replace it.")
        # Otherwise `torch.compile` would compile the profile function along with the model.
        skip_code(Watcher._on_event.__code__)
        self._is_on = True
        sys.setprofile(self._on_event)

    def stop(self) -> None:
        """May be called at any time, and more than once."""
        self._is_on = False
        if sys.getprofile() == self._on_event:
            sys.setprofile(None)
        self._stop_listening()
        self._forward = self._aside = None

    def _between_passes(self, frame: FrameType) -> None:
        """A function is called while no pass is under way. To begin one, set `_forward` and have a listener."""
        raise NotImplementedError

    def _end_pass(self, result: Any) -> None:
        """The pass has returned `result`, which is None if it raised."""
        raise NotImplementedError

    def _starts_compiled_code(self, frame: FrameType) -> bool:
        return frames.starts_compiled_code(frame)

    def _may_take_a_fast_path(self, module: Any) -> bool:
        return isinstance(module, _HAS_A_FAST_PATH) and not module.training

    def _listen(self, listener: Listener) -> None:
        self._listener = listener
        _push_mode(listener)

    def _stop_listening(self) -> None:
        if self._listener is not None:
            _remove_mode(self._listener)
        self._listener = None

    def _give_up(self, problem: str) -> None:
        self.problem = problem
        self.stop()

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        """The profile function. What it raises would come out of the model's own code."""
        # Compiled code may be running, so until the call that we stepped aside for returns, call no Python function.
        if self._aside is not None and (frame is not self._aside or event != "return"):
            return
        try:
            if not self._is_on:  # another thread stopped it, and only this one can remove its profile function
                self.stop()
            elif event == "call":
                self._on_call(frame)
            elif event == "return":
                self._on_return(frame, result)
        except Exception as error:  # the training step matters more than its observer
            self._give_up(f"the observer failed ({type(error).__name__}: {error}).")
        except BaseException:  # such as Ctrl-C, after which Python no longer calls this function
            self.stop()
            raise

    def _on_call(self, frame: FrameType) -> None:
        code, listener = frame.f_code, self._listener
        if listener is not None and listener.is_busy:
            return
        if code is _BACKWARD or code is _L1_LOSS:
            self._step_aside(frame)  # in a backward pass, checkpointing calls the modules again
        elif listener is None or self._forward is None:
            self._between_passes(frame)
        elif code is MODULE_CALL:
            values = frame.f_locals
            module = values["self"]
            with listener.own_work():
                listener.enter_module(self._names.get(module, ""), module, values["args"], values["kwargs"])
        elif package := frames.fused_package(frame):
            listener.note_fused(package)
        elif self._starts_compiled_code(frame):
            self._skip(frame, frames.compiled_kernel_call(frame))
        elif code.co_name == "forward" and self._may_take_a_fast_path(frame.f_locals.get("self")):
            self._skip(frame, None)
        elif kernel := frames.kernel_call(frame):
            self._skip(frame, kernel)

    def _on_return(self, frame: FrameType, result: Any) -> None:
        listener = self._listener
        if frame is self._aside:
            self._aside = None
            if listener is not None:
                with listener.own_work():
                    listener.leave_unseen_call(result)
                if self._modes_above is not None:
                    _insert_mode(listener, self._modes_above)
        elif listener is None or self._forward is None or listener.is_busy:
            return
        elif frame is self._forward:
            self._forward = None
            self._end_pass(result)
        elif frame.f_code is MODULE_CALL:
            with listener.own_work():
                listener.leave_module(result)

    def _skip(self, frame: FrameType, kernel: KernelCall | None) -> None:
        """Note a call that is not looked into: an attention kernel with its arguments, or None for anything else."""
        assert self._listener is not None
        with self._listener.own_work():
            self._listener.enter_unseen_call(kernel)
        self._step_aside(frame)

    def _step_aside(self, frame: FrameType) -> None:
        self._aside = frame
        self._modes_above = None if self._listener is None else _remove_mode(self._listener)


def named_arguments(frame: FrameType) -> dict[str, Tensor]:
    """The tensors that a function was called with. Those in a dict, as in `model(batch)`, go by their own keys.

    The second tensor of a list `images` is called `images.1`.
    """
    named: dict[str, Tensor] = {}
    for name, value in arguments_of(frame).items():
        for key, item in value.items() if isinstance(value, Mapping) else [(name, value)]:
            for number, tensor in enumerate(tensors_in(item)):
                named[f"{key}.{number}" if number else str(key)] = tensor
    return named


def arguments_of(frame: FrameType) -> dict[str, Any]:
    """What a function was called with, by the names of its parameters. `**kwargs` is one dict."""
    arguments = inspect.getargvalues(frame)
    names = filter(None, [*arguments.args, arguments.varargs, arguments.keywords])
    return {name: arguments.locals[name] for name in names}


def _remove_mode(mode: Listener) -> int | None:
    """Take it off torch's stack of modes. Gives how many lay above it, or None if it was not there."""
    stack = _get_current_function_mode_stack()
    if mode not in stack:
        return None
    above = stack[stack.index(mode) + 1 :]
    for _ in range(len(above) + 1):
        _pop_mode()
    for other in above:
        _push_mode(other)
    return len(above)


def _insert_mode(mode: Listener, modes_above: int) -> None:
    above = [_pop_mode() for _ in range(modes_above)]
    for other in (mode, *reversed(above)):
        _push_mode(other)
