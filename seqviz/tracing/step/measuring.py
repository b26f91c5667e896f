"""Running a step once in isolation, and measuring its masks and its loss as it runs.

The masks are traced from inside the user's code, at the moment when it calls the model. So the trace has the arguments,
the autocast and any other setting that the real call has, and a reference model or a generation runs only once.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.comparison import OutputComparison
from seqviz.core.layout.parts import IGNORE
from seqviz.core.model.from_module import model_config_of
from seqviz.core.progress import Progress, no_progress
from seqviz.formats.opening import ContextArgument, as_batch, make_context, read_context
from seqviz.tracing.alone.comparing import Compared, compare_forms
from seqviz.tracing.inputs import subject_of
from seqviz.tracing.loss.head import head_module
from seqviz.tracing.loss.latents import has_latents
from seqviz.tracing.loss.ledger import Ledger, enter_call
from seqviz.tracing.loss.normalisation import normalisation_of
from seqviz.tracing.measuring import measured_batch
from seqviz.tracing.observing import Observation
from seqviz.tracing.passive import OUTSIDE_ATTENTION
from seqviz.tracing.step.calls import CallWatcher, ModelCall, unseen
from seqviz.tracing.step.diffusion import measure_diffusion_step
from seqviz.tracing.step.placing import NOWHERE, Placement, Placer
from seqviz.tracing.step.running import FunctionStep, LossOf, TrainingStep, copied, step_failure
from seqviz.tracing.step.traced_calls import TracedCalls
from seqviz.tracing.traced import marked_as_measured, opened_for_model

_NOT_CALLED = (
    "layer masks",
    "a call of the model on this batch's tokens with gradients enabled, and the step made none",
)
_NO_FUNCTION = "micro-batches that are dicts of tensors and, in a trainer, a step that calls `compute_loss`"


@dataclass(eq=False)
class _MicroBatch:
    given: Any
    ledger: Ledger
    measured: Batch | None = None  # with its masks, if the model was called on exactly its rows
    traced_calls: list[Batch] = field(default_factory=list)  # the calls on a part of it, or on it in another shape
    was_called: bool = False
    compared: Compared | None = None  # with each sample alone


def measure_step(
    step: TrainingStep,
    context: Mapping[str, Any],
    packing: PackContext,
    progress: Progress = no_progress,
    measure_masks: bool = True,
) -> list[Batch]:
    """Measure one optimizer step, and leave the model and the user's objects as they were.

    One micro-batch is traced in full: the first with several samples in a row, or else the first. The masks of the
    others are observed as the step runs.

    Args:
        step: The step.
        context: Overrides of the model's config.
        packing: Holds the tokenizer.
        progress: Is told how far the trace is.
        measure_masks: Whether to measure the masks as well as the loss.

    Returns:
        The micro-batches, each with its `layout.measured_loss`.

    Raises:
        SeqvizError: A batch cannot be read, or the step fails or cannot be undone.
    """
    may_be_diffusion = head_module(step.model) is None and has_latents(step.batches[0])
    if may_be_diffusion and (latents := measure_diffusion_step(step, context, packing)):
        return latents
    measurement = _Measurement(step, context, packing, progress, measure_masks)
    with step.isolated():
        measurement.run()
    return measurement.result()


def measure_function(
    micro_batches: Any,
    context: ContextArgument,
    tokenizer: Any,
    model: Any,
    step: Callable[..., Any],
    progress: Progress,
) -> list[Batch]:
    """`measure_step` for the arguments of `check` and `trace`."""
    if not isinstance(model, nn.Module):
        raise SeqvizError("`step` needs the model that it trains. Give an nn.Module as `model`.")
    if isinstance(micro_batches, Mapping):
        micro_batches = [micro_batches]
    if not isinstance(micro_batches, list | tuple) or not micro_batches:
        raise SeqvizError("With `step`, give a list of the micro-batches of one optimizer step.")
    training_step = FunctionStep(model, micro_batches, step)
    return measure_step(training_step, read_context(context), make_context(tokenizer=tokenizer), progress)


def add_loss_of_forward(
    traced: Batch, model: nn.Module, inputs: Mapping[str, Any], forward: Callable[..., Any]
) -> Batch:
    """Add the loss to a batch that was traced through `forward`, if `forward` returns one on tokens."""
    if head_module(model) is None and traced.view.targets is None:
        return traced
    step = FunctionStep.of_forward(model, inputs, forward)
    measurement = _Measurement(step, {}, traced.context, no_progress, masks=False)
    measurement.add(traced, inputs)
    with step.isolated():
        measurement.run()
    return measurement.result()[0] if step.has_returned_loss else traced


def _is_padded_or_packed(batch: Batch) -> bool:
    return bool(batch.view.padding.any() or len(batch.view.later_starts))


class _Measurement:
    def __init__(
        self, step: TrainingStep, context: Mapping[str, Any], packing: PackContext, progress: Progress, masks: bool
    ) -> None:
        self._step, self._context, self._packing, self._progress = step, context, packing, progress
        self._measures_masks = masks
        self._micro_batches: list[_MicroBatch] = []
        self._traced_number = self._first_packed() if masks else 0
        self._announced: Any = None  # a micro-batch on which the model has not been called yet
        self._first_open = 0  # the micro-batches before this one are over
        self._placer = Placer()
        self._placements: dict[ModelCall, Placement] = {}
        self._observing: tuple[Observation, _MicroBatch] | None = None
        self._watcher = CallWatcher(step.model, self._on_call, owns_step=True)

    def _first_packed(self) -> int:
        for number, given in enumerate(self._step.batches):
            # GRPO's dataloader gives prompts, which only become a batch during the step.
            with suppress(SeqvizError):
                if isinstance(given, Mapping) and len(as_batch(given, self._context).view.later_starts):
                    return number
        return 0

    def run(self) -> None:
        step = self._step
        if not step.announces and not self._micro_batches:
            for given in step.batches:
                self._open(given)
        if isinstance(step, FunctionStep):
            for micro_batch in self._micro_batches:
                self._compare(micro_batch, step.loss_of, may_call_backward=True)
        self._watcher.start()
        try:
            step.run(step.batches, self._backward, self._announce)
        except SeqvizError:
            raise
        except Exception as error:  # the step is the user's own code
            raise step_failure(error) from error
        finally:
            self._watcher.stop()
            self._stop_observing()
        self._read_gradients()
        if not self._micro_batches:
            self._open(self._announced)

    def _open(self, given: Any) -> None:
        with unseen():
            named = {"input_ids": given} if isinstance(given, Tensor) else given
            batch = opened_for_model(named, model_config_of(self._step.model), self._context, self._packing)
        self.add(batch, named)

    def add(self, batch: Batch, given: Any) -> None:
        """Add a micro-batch that is open already, with the tensors that it was read from."""
        tensors = given if isinstance(given, Mapping) else {}
        self._micro_batches.append(_MicroBatch(given, Ledger(batch, tensors, self._step.settings)))

    def _announce(self, given: Any, loss_of: LossOf | None) -> None:
        self._read_gradients()
        self._announced = copied(given)
        if loss_of is not None:
            self._open_announced()
            with self._watcher.paused():
                self._compare(self._micro_batches[-1], loss_of)

    def _open_announced(self) -> None:
        if self._announced is not None:
            self._first_open = len(self._micro_batches)
            self._open(self._announced)
            self._announced = None

    def _compare(self, micro_batch: _MicroBatch, loss_of: LossOf, may_call_backward: bool = False) -> None:
        """Run the samples of the traced micro-batch alone. If it has no padding or packing, the first that has too."""
        number, batch = self._micro_batches.index(micro_batch), micro_batch.ledger.batch
        if not self._measures_masks or number < self._traced_number or not isinstance(micro_batch.given, Mapping):
            return
        earlier = [other.ledger.batch for other in self._micro_batches if other.compared]
        if earlier and (any(map(_is_padded_or_packed, earlier)) or not _is_padded_or_packed(batch)):
            return
        self._progress(0.0, "Running each sample alone")
        step = self._step
        # The comparison isolates the model by itself, and a second guard would only slow every operator down.
        with _disable_current_modes():
            micro_batch.compared = compare_forms(
                step.model, loss_of, micro_batch.given, batch, step.state(), may_call_backward
            )

    def _backward(self, loss: Tensor) -> None:
        """Go back only as far as the final hidden states, which spares nearly all of a backward pass."""
        self._stop_observing()
        if self._watcher.differentiable and loss.requires_grad:
            torch.autograd.grad(loss, self._watcher.differentiable, allow_unused=True)

    def _open_ledgers(self) -> dict[int, Ledger]:
        numbered = list(enumerate(self._micro_batches))[self._first_open :]
        return {number: micro_batch.ledger for number, micro_batch in numbered}

    def _read_gradients(self) -> None:
        self._stop_observing()
        for call in self._watcher.take_calls():
            enter_call(call, self._placements.pop(call), self._watcher.head, self._open_ledgers())

    def _on_call(self, call: ModelCall) -> None:
        self._stop_observing()
        self._open_announced()
        with unseen():
            batches = [(number, ledger.batch) for number, ledger in self._open_ledgers().items()]
            placement = self._placements[call] = self._placer.place(call, batches)
        numbers = np.unique(placement.micro_batch[placement.micro_batch != NOWHERE]).tolist()
        for number in numbers:
            self._micro_batches[number].was_called = True
        if not numbers or not self._measures_masks:
            return
        micro_batch = self._micro_batches[numbers[0]]
        batch = micro_batch.ledger.batch
        if not placement.is_all_of(numbers[0], batch, call):
            micro_batch.traced_calls.append(self._traced(call, self._batch_of_call(call, placement)))
        elif micro_batch.measured is None:
            # The observer knows the model's call by its ids.
            needs_trace = numbers[0] == self._traced_number or call.ids is None
            if needs_trace or not self._observe(micro_batch):
                micro_batch.measured = self._traced(call, batch, micro_batch.compared)

    def _traced(self, call: ModelCall, batch: Batch, compared: Compared | None = None) -> Batch:
        model = self._step.model
        subject = replace(subject_of(model, call.inputs, batch, call.repeater()), token_keys=(call.token_key,))
        # The trace isolates the model by itself, and a second guard would only slow every operator down.
        with self._watcher.paused(), _disable_current_modes():
            traced = measured_batch(subject, batch, self._progress, bool(compared and compared.are_samples_apart))
        return marked_as_measured(traced, f"{type(model).__name__}, as the training step called it")

    def _batch_of_call(self, call: ModelCall, placement: Placement) -> Batch:
        """The call's tokens as a batch of their own, with the samples, padding and targets of their micro-batches."""
        length = len(placement.index)
        samples, is_real, targets = np.full(length, -1), np.zeros(length, dtype=np.int64), np.full(length, IGNORE)
        for number, ledger in self._open_ledgers().items():
            view, here = ledger.batch.view, placement.micro_batch == number
            indexes = placement.index[here]
            samples[here] = samples.max() + 1 + view.document[indexes]
            is_real[here] = ~view.padding[indexes]
            targets[here] = IGNORE if view.targets is None else view.targets[indexes]
        columns = {"input_ids": call.ids, "attention_mask": is_real, "seq_idx": samples, "shift_labels": targets}
        tensors = {key: np.reshape(values, call.shape) for key, values in columns.items() if values is not None}
        context = {key: value for key, value in self._context.items() if key not in ("keys", "convention")}
        with unseen():
            return opened_for_model(tensors, model_config_of(self._step.model), context, self._packing)

    def _observe(self, micro_batch: _MicroBatch) -> bool:
        """Start to observe the call that is about to run. False if that is not possible, as under a profiler."""
        try:
            with unseen():
                observation = Observation(self._step.model, micro_batch.given, self._context, self._packing)
            observation.start()
        except SeqvizError:
            return False
        self._observing = observation, micro_batch
        return True

    def _stop_observing(self) -> None:
        if self._observing is None:
            return
        (observation, micro_batch), self._observing = self._observing, None
        observation.stop()
        with suppress(SeqvizError), unseen():
            observed = observation.result()
            # The traced micro-batch answers for what only a trace can show, since all pass through the same layers.
            gaps = tuple(
                gap for gap in observed.not_observed if gap[0] != OUTSIDE_ATTENTION and "seqviz.trace" not in gap[1]
            )
            micro_batch.measured = replace(observed, not_observed=gaps)

    def result(self) -> list[Batch]:
        ledgers = [micro_batch.ledger for micro_batch in self._micro_batches]
        samples = [sample for number, ledger in enumerate(ledgers) for sample in ledger.samples(0, number)]
        normalisation = normalisation_of(samples, is_whole_step=all(ledger.is_explained for ledger in ledgers))
        if self._measures_masks and not any(micro_batch.compared for micro_batch in self._micro_batches):
            traced = self._micro_batches[min(self._traced_number, len(ledgers) - 1)]
            length = traced.ledger.batch.layout.length
            traced.compared = Compared((OutputComparison.not_made("alone", length, _NO_FUNCTION),))
        batches = []
        for number, micro_batch in enumerate(self._micro_batches):
            batch = micro_batch.measured or micro_batch.ledger.batch
            if micro_batch.compared:
                batch = micro_batch.compared.applied_to(batch)
            if micro_batch.traced_calls:
                batch = replace(batch, parts=(*batch.parts, TracedCalls(tuple(micro_batch.traced_calls))))
            if self._measures_masks and not micro_batch.was_called:
                batch = replace(batch, not_observed=(*batch.not_observed, _NOT_CALLED))
            batches.append(micro_batch.ledger.applied_to(batch, normalisation if number == len(ledgers) - 1 else None))
        return batches
