"""The ways from `check` and `trace` into the measuring of a step. Importing this loads no torch.

What they lead to is found by name, since it imports `check` and `trace` in its turn.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.progress import Progress, no_progress
from seqviz.core.registry import resolve


def is_trainer(thing: Any) -> bool:
    return hasattr(thing, "get_train_dataloader") and hasattr(thing, "args")


def measured_trainer(trainer: Any, context: Any, tokenizer: Any, progress: Progress = no_progress) -> list[Batch]:
    """The micro-batches of a trainer's first step, with their measured masks and loss."""
    return resolve("seqviz.scanning.first_step:measure_trainer")(trainer, context, tokenizer, progress)


def measured_function(
    micro_batches: Any,
    context: Any,
    tokenizer: Any,
    model: Any,
    step: Callable[..., Any],
    progress: Progress = no_progress,
) -> list[Batch]:
    """The same for a function that returns the loss of one optimizer step."""
    return resolve("seqviz.tracing.step.measuring:measure_function")(
        micro_batches, context, tokenizer, model, step, progress
    )


def traced_micro_batch(batches: list[Batch]) -> Batch:
    """The micro-batch of a measured step that was traced in full, with the normalisation of the whole step."""
    batch = next((batch for batch in batches if len(batch.view.later_starts)), batches[0])
    loss, of_step = batch.layout.measured_loss, batches[-1].layout.measured_loss
    assert loss is not None and of_step is not None
    loss = replace(loss, normalisation=of_step.normalisation, division_fault=of_step.division_fault)
    return replace(batch, layout=replace(batch.layout, measured_loss=loss))


def with_measured_loss(traced: Batch, model: Any, inputs: Mapping[str, Any], forward: Callable[..., Any]) -> Batch:
    """Add the loss to a batch that was traced through `forward`, if `forward` returns one."""
    return resolve("seqviz.tracing.step.measuring:add_loss_of_forward")(traced, model, inputs, forward)
