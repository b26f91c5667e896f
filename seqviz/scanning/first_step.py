"""Measuring the first optimizer step of a Trainer, which then trains as if nothing had happened."""

from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.progress import Progress, no_progress
from seqviz.core.random_state import random_state_kept
from seqviz.formats.opening import ContextArgument
from seqviz.scanning import frameworks
from seqviz.scanning.scanner import Setup, setup_of
from seqviz.scanning.trainers import trainer_source


def measure_trainer(
    trainer: Any, context: ContextArgument = None, tokenizer: Any = None, progress: Progress = no_progress
) -> list[Batch]:
    """The micro-batches of the trainer's first step, with their measured masks and loss."""
    tokenizer = frameworks.trainer_tokenizer(trainer) if tokenizer is None else tokenizer
    setup = setup_of(context, tokenizer, trainer.model, frameworks.trainer_config_fields(trainer))
    return measure_batches(trainer, _first_batches(trainer), setup, progress)


def measure_batches(trainer: Any, batches: list[Any], setup: Setup, progress: Progress = no_progress) -> list[Batch]:
    """Measure a step of the trainer on these micro-batches, which are as its dataloader gives them."""
    from seqviz.tracing.step.measuring import measure_step
    from seqviz.tracing.step.trainer import TrainerStep

    return measure_step(TrainerStep(trainer, batches), setup.model_config, setup.context, progress)


def _first_batches(trainer: Any) -> list[Any]:
    count = trainer.args.gradient_accumulation_steps
    with random_state_kept(), trainer_source(trainer, count) as source:
        batches = []
        for _, (_, batch) in source.stretches[0]:
            if isinstance(batch, Exception):
                raise batch
            batches.append(batch)
    if not batches:
        raise SeqvizError("The trainer's dataloader gives no batches. Check its `train_dataset`.")
    return batches
