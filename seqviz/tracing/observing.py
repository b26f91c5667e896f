"""Observing the forward pass that a training loop makes anyway.

A trace calls the model many times, which a live model cannot bear: some checkpoint functions add a probe's gradient to
`.grad`, and a sharded model waits for the other ranks. So nothing here calls the model, or even puts a hook on it.
Python's profile function reports the calls of modules and kernels, and a torch function mode those of torch functions.
Both are removed when the forward pass returns, before the backward pass recomputes anything.
"""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.eval_frame import OptimizedModule, skip_code
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode
from torch.utils._pytree import tree_map_only

from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.model.from_module import model_config_of
from seqviz.tracing import frames
from seqviz.tracing.inputs import given_inputs, joined_inputs, subject_of
from seqviz.tracing.passive import PassiveRecording, unnoticed
from seqviz.tracing.rows import tensors_in
from seqviz.tracing.traced import marked_as_measured, opened_for_model

_MODULE_CALL = nn.Module._call_impl.__code__
_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
# Under any torch function mode, torch drops this function's `weight`.
_L1_LOSS = nn.functional.l1_loss.__code__
# In evaluation mode these have a fused path, which rounds differently and which any torch function mode turns off.
_HAS_A_FAST_PATH = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_COMPILED = "it runs under `torch.compile`, and looking inside would change the compiled code."


class Observation:
    """Waits, in this thread, for `model` to be called on the tokens of `batch`, and records that forward pass.

        observation = Observation(model, batch, facts, context)
        observation.start()
        loss = model(**batch).loss      # the loop's own call
        observation.stop()
        measured = observation.result()

    Args:
        model: The live model, without a DistributedDataParallel wrapper.
        batch: Tensors by name. They are copied, since the loop may change them before `result` is called.
        facts: Overrides of the model's config.
        context: Holds the tokenizer.

    Attributes:
        batch: What the tensors alone say, with assumed masks.
    """

    def __init__(self, model: nn.Module, batch: Any, model_config: Mapping[str, Any], context: PackContext) -> None:
        if not isinstance(batch, Mapping):
            raise SeqvizError(f"its batch is a {type(batch).__name__}, and not tensors by name.")
        if any(isinstance(module, OptimizedModule) or module._compiled_call_impl for module in model.modules()):
            raise SeqvizError(_COMPILED)
        copied = tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), dict(batch))
        self.batch = opened_for_model(copied, model_config_of(model), model_config, context)
        self._subject = subject_of(model, joined_inputs(given_inputs(copied, self.batch), self.batch), self.batch)
        self._names = {module: name for name, module in model.named_modules()}
        self._is_on = False
        self._recording: PassiveRecording | None = None  # of the forward pass that is under way
        self._recorded: PassiveRecording | None = None  # of the last one that returned
        self._forward: FrameType | None = None
        self._aside: FrameType | None = None  # a call that runs as if nobody were observing
        self._modes_above: int | None = None  # while the recording is off the stack of modes, its place there
        self._problem = "it was not called on this batch's tokens, in this thread, before the next batch."

    def start(self) -> None:
        if sys.getprofile() is not None:
            raise SeqvizError("a profiler is running, and observing would replace it.")
        # Otherwise `torch.compile` would compile the profile function along with the model.
        skip_code(Observation._on_event.__code__)
        self._is_on = True
        sys.setprofile(self._on_event)

    def stop(self) -> None:
        """May be called at any time, and more than once."""
        self._is_on = False
        if sys.getprofile() == self._on_event:
            sys.setprofile(None)
        if self._recording is not None:
            self._recording.is_over = True
            _remove_mode(self._recording)
        self._recording = self._forward = self._aside = None

    def result(self) -> Batch:
        """The batch with the observed masks and positions. Raises `SeqvizError` with the reason if there are none."""
        if self._recorded is None:
            raise SeqvizError(self._problem)
        return marked_as_measured(
            self._recorded.applied_to(self.batch), f"{type(self._subject.model).__name__}, as it trained"
        )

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

    def _give_up(self, problem: str) -> None:
        self._problem = problem
        self.stop()

    def _on_call(self, frame: FrameType) -> None:
        code, recording = frame.f_code, self._recording
        if code is _BACKWARD:
            self._step_aside(frame)  # checkpointing calls the modules again there
        elif recording is None:
            if frames.starts_compiled_code(frame):
                self._give_up(_COMPILED)
            elif code.co_name == "forward":
                self._begin_if_on_the_batch(frame)
        elif recording.is_busy:
            return
        elif code is _MODULE_CALL:
            values = frame.f_locals
            module = values["self"]
            with recording.own_work():
                recording.enter_module(self._names.get(module, ""), module, values["args"], values["kwargs"])
        elif code is _L1_LOSS:
            self._step_aside(frame)
        elif package := frames.fused_package(frame):
            recording.note_fused(package)
        elif frames.starts_compiled_code(frame):
            self._skip(frame, frames.compiled_kernel_call(frame))
        elif code.co_name == "forward" and _may_take_a_fast_path(frame.f_locals.get("self")):
            self._skip(frame, None)
        elif kernel := frames.kernel_call(frame):
            self._skip(frame, kernel)

    def _on_return(self, frame: FrameType, result: Any) -> None:
        recording = self._recording
        if frame is self._aside:
            self._aside = None
            if recording is not None:
                with recording.own_work():
                    recording.leave_unseen_call(result)
                if self._modes_above is not None:
                    _insert_mode(recording, self._modes_above)
        elif recording is None or recording.is_busy:
            return
        elif frame is self._forward:
            self._end(recording, has_returned=result is not None)
        elif frame.f_code is _MODULE_CALL:
            with recording.own_work():
                recording.leave_module(result)

    def _begin_if_on_the_batch(self, frame: FrameType) -> None:
        """The outermost `forward` that is given the tokens counts, since a fused loss may call only the backbone."""
        module = frame.f_locals.get("self")
        if not isinstance(module, nn.Module) or module not in self._names or not any(True for _ in module.children()):
            return
        if self._recorded is not None and not torch.is_grad_enabled():
            return
        inputs = _named_arguments(frame)
        token_keys = tuple(name for name, value in inputs.items() if self._holds_the_tokens(value))
        if token_keys:
            subject = replace(self._subject, model=module, inputs=inputs, token_keys=token_keys)
            self._recording, self._forward = PassiveRecording(subject), frame
            _push_mode(self._recording)

    def _holds_the_tokens(self, value: Any) -> bool:
        """By value, since the loop may have moved the batch to a device, or fetched a later batch ahead of time."""
        if not isinstance(value, Tensor) or hasattr(value, "device_mesh"):
            return False
        with unnoticed():
            for key in self._subject.token_keys:
                tokens = self._subject.inputs[key]
                is_alike = tokens.shape == value.shape and tokens.is_floating_point() == value.is_floating_point()
                if is_alike and value.dtype != torch.bool and torch.equal(tokens.to(value), value):
                    return True
        return False

    def _end(self, recording: PassiveRecording, has_returned: bool) -> None:
        _remove_mode(recording)
        recording.end()
        self._recording = self._forward = None
        if recording.problem:
            self._recorded = None
            self._give_up(recording.problem)
        elif has_returned:
            self._recorded = recording
            # A pass without gradients, such as DPO's reference pass, stands only until the one that trains comes.
            if recording.has_gradients:
                self.stop()
        else:
            self._problem = "its forward pass did not return."

    def _skip(self, frame: FrameType, kernel: tuple[str, dict[str, Any]] | None) -> None:
        """Note a call that is not looked into: an attention kernel with its arguments, or None for anything else."""
        assert self._recording is not None
        with self._recording.own_work():
            self._recording.enter_unseen_call(kernel)
        self._step_aside(frame)

    def _step_aside(self, frame: FrameType) -> None:
        self._aside = frame
        self._modes_above = None if self._recording is None else _remove_mode(self._recording)


def _may_take_a_fast_path(module: Any) -> bool:
    return isinstance(module, _HAS_A_FAST_PATH) and not module.training


def _named_arguments(frame: FrameType) -> dict[str, Any]:
    """The tensors that a function was called with. Those in a dict, as in `model(batch)`, go by their own keys."""
    arguments = inspect.getargvalues(frame)
    named: dict[str, Any] = {}
    for name in filter(None, [*arguments.args, arguments.varargs, arguments.keywords]):
        value = arguments.locals[name]
        for key, item in value.items() if isinstance(value, Mapping) else [(name, value)]:
            for number, tensor in enumerate(tensors_in(item)):
                named[f"{key}.{number}" if number else str(key)] = tensor
    return named


def _remove_mode(mode: PassiveRecording) -> int | None:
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


def _insert_mode(mode: PassiveRecording, modes_above: int) -> None:
    above = [_pop_mode() for _ in range(modes_above)]
    for other in (mode, *reversed(above)):
        _push_mode(other)
