"""Running the step of a diffusion model, whose batches hold latents and no token ids."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.tracing.loss.latents import latents_of
from seqviz.tracing.recorder.recording import Recording
from seqviz.tracing.step.calls import CallWatcher, ModelCall, unseen
from seqviz.tracing.step.running import TrainingStep, copied, step_failure
from seqviz.tracing.step.traced_calls import TracedCalls


def measure_diffusion_step(step: TrainingStep, context: Mapping[str, Any], packing: PackContext) -> list[Batch]:
    """Give the latents of each call of the model, with their measured loss. Empty if the model predicts no latents."""
    announced: list[Any] = []
    batch_of_call: dict[ModelCall, Any] = {}

    def on_call(call: ModelCall) -> None:
        batch_of_call[call] = announced[-1] if announced else None

    def backward(loss: Tensor) -> None:
        if watcher.differentiable and loss.requires_grad:
            torch.autograd.grad(loss, watcher.differentiable, allow_unused=True)

    watcher, recording = CallWatcher(step.model, on_call, owns_step=True), Recording(step.model, context, packing)
    with step.isolated():
        watcher.start()
        try:
            with recording:
                step.run(step.batches, backward, lambda given, _: announced.append(copied(given)))
        except SeqvizError:
            raise
        except Exception as error:  # the step is the user's own code
            raise step_failure(error) from error
        finally:
            watcher.stop()
        calls = watcher.take_calls()
        if not step.announces and len(calls) == len(step.batches):
            batch_of_call = dict(zip(calls, step.batches, strict=True))
        with unseen():
            batches = [latents_of(call, batch_of_call[call] or {}, step.model) for call in calls]
    return _with_masks([batch for batch in batches if batch is not None], recording)


def _with_masks(batches: list[Batch], recording: Recording) -> list[Batch]:
    """Attach the recorded attention, and say in words where the loss lies."""
    if not batches:
        return []
    unobserved: tuple[tuple[str, str], ...]
    try:
        calls, unobserved = TracedCalls(tuple(recording.passes)), ()
    except SeqvizError as error:
        calls, unobserved = TracedCalls(()), (("layer masks", f"a recording of the model's attention. {error}"),)
    losses = [batch.layout.measured_loss for batch in batches if batch.layout.measured_loss]
    with_loss, total = sum(int(loss.has_loss.sum()) for loss in losses), sum(len(loss.targets) for loss in losses)
    last = replace(losses[-1], normalisation=f"a diffusion loss on {with_loss:,} of {total:,} latents")
    batches[-1] = replace(batches[-1], layout=replace(batches[-1].layout, measured_loss=last))
    first = replace(batches[0], parts=(calls,), not_observed=unobserved)
    return [first, *(replace(batch, parts=(TracedCalls(()),)) for batch in batches[1:])]
