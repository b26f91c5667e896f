"""Observing the forward pass that a training loop makes anyway.

A trace calls the model many times, which a live model cannot bear: some checkpoint functions add a probe's gradient to
`.grad`, and a sharded model waits for the other ranks. So nothing here calls the model: `watcher.py` only watches it,
and stops when the forward pass returns, before the backward pass recomputes anything.
"""

from collections.abc import Mapping
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.model.from_module import model_config_of
from seqviz.tracing import frames
from seqviz.tracing.inputs import given_inputs, joined_inputs, subject_of
from seqviz.tracing.passive import PassiveRecording
from seqviz.tracing.traced import marked_as_measured, opened_for_model
from seqviz.tracing.watcher import COMPILED, Watcher, is_compiled, named_arguments, unnoticed


class Observation(Watcher):
    """Waits, in this thread, for `model` to be called on the tokens of `batch`, and records that forward pass.

        observation = Observation(model, batch, overrides, context)
        observation.start()
        loss = model(**batch).loss      # the loop's own call
        observation.stop()
        measured = observation.result()

    Args:
        model: The live model, without a DistributedDataParallel wrapper.
        batch: Tensors by name. They are copied, since the loop may change them before `result` is called.
        model_config: Overrides of the model's config.
        context: Holds the tokenizer.

    Attributes:
        batch: What the tensors alone say, with assumed masks.
    """

    def __init__(self, model: nn.Module, batch: Any, model_config: Mapping[str, Any], context: PackContext) -> None:
        if not isinstance(batch, Mapping):
            raise SeqvizError(f"its batch is a {type(batch).__name__}, and not tensors by name.")
        if is_compiled(model):
            raise SeqvizError(COMPILED)
        super().__init__(model)
        copied = tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), dict(batch))
        self.batch = opened_for_model(copied, model_config_of(model), model_config, context)
        self.problem = "it was not called on this batch's tokens, in this thread, before the next batch."
        self._subject = subject_of(model, joined_inputs(given_inputs(copied, self.batch), self.batch), self.batch)
        self._recording: PassiveRecording | None = None  # of the forward pass that is under way
        self._recorded: PassiveRecording | None = None  # of the last one that returned

    def stop(self) -> None:
        if self._recording is not None:
            self._recording.is_over = True
        self._recording = None
        super().stop()

    def result(self) -> Batch:
        """The batch with the observed masks and positions. Raises `SeqvizError` with the reason if there are none."""
        if self._recorded is None:
            raise SeqvizError(self.problem)
        return marked_as_measured(
            self._recorded.applied_to(self.batch), f"{type(self._subject.model).__name__}, as it trained"
        )

    def _between_passes(self, frame: FrameType) -> None:
        if frames.starts_compiled_code(frame):
            self._give_up(COMPILED)
        elif frame.f_code.co_name == "forward":
            self._begin_if_on_the_batch(frame)

    def _begin_if_on_the_batch(self, frame: FrameType) -> None:
        """The outermost `forward` that is given the tokens counts, since a fused loss may call only the backbone."""
        module = frame.f_locals.get("self")
        if not isinstance(module, nn.Module) or module not in self._names or not any(True for _ in module.children()):
            return
        if self._recorded is not None and not torch.is_grad_enabled():
            return
        inputs = named_arguments(frame)
        token_keys = tuple(name for name, value in inputs.items() if self._holds_the_tokens(value))
        if token_keys:
            subject = replace(self._subject, model=module, inputs=inputs, token_keys=token_keys)
            self._recording, self._forward = PassiveRecording(subject), frame
            self._listen(self._recording)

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

    def _end_pass(self, result: Any) -> None:
        recording, self._recording = self._recording, None
        assert recording is not None
        self._stop_listening()
        recording.end()
        if recording.problem:
            self._recorded = None
            self._give_up(recording.problem)
        elif result is None:
            self.problem = "its forward pass did not return."
        else:
            self._recorded = recording
            # A pass without gradients, such as DPO's reference pass, stands only until the one that trains comes.
            if recording.has_gradients:
                self.stop()
