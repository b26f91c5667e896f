"""Measuring the first optimizer step of a Trainer, which then trains as if nothing had happened."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.progress import Progress, no_progress
from seqviz.core.random_state import random_state_kept
from seqviz.formats.opening import ContextArgument
from seqviz.scanning import frameworks
from seqviz.scanning.collating import collator_findings
from seqviz.scanning.scanner import Scanner, Setup, problem_of, setup_of
from seqviz.scanning.sources import BatchSource, Named, SourceFailedError
from seqviz.scanning.trainers import trainer_source


def measure_trainer(
    trainer: Any, context: ContextArgument = None, tokenizer: Any = None, progress: Progress = no_progress
) -> list[Batch]:
    """The micro-batches of the trainer's first step, with their measured masks and loss."""
    tokenizer = frameworks.trainer_tokenizer(trainer) if tokenizer is None else tokenizer
    setup = setup_of(context, tokenizer, trainer.model, frameworks.trainer_config_fields(trainer))
    return _with_collator_findings(measure_batches(trainer, _first_batches(trainer), setup, progress), trainer, setup)


def measure_batches(trainer: Any, batches: list[Any], setup: Setup, progress: Progress = no_progress) -> list[Batch]:
    """Measure a step of the trainer on these micro-batches, which are as its dataloader gives them."""
    from seqviz.tracing.step.measuring import measure_step
    from seqviz.tracing.step.trainer import TrainerStep

    return measure_step(TrainerStep(trainer, batches), setup.model_config, setup.context, progress)


def _with_collator_findings(batches: list[Batch], trainer: Any, setup: Setup) -> list[Batch]:
    first, *rest = batches
    return [replace(first, findings=(*first.findings, *collator_findings(trainer, setup))), *rest]


def with_first_step_measured(source: BatchSource, trainer: Any, scanner: Scanner) -> BatchSource:
    """A trainer's batches for a scan, in which those of the first step have been run through the trainer's code."""
    (stretch,) = source.stretches
    scanner.trace_step = lambda batch: measure_batches(trainer, [batch], scanner.setup)[0]

    def read(start: int, stop: int | None) -> Iterator[Named]:
        batches = stretch.read(start, stop)
        first: list[Named] = []
        try:
            first.extend(islice(batches, trainer.args.gradient_accumulation_steps))
        except SourceFailedError:
            yield from first
            raise
        yield from _measured_for_scan(trainer, first, scanner)
        if frameworks.generates(trainer):
            scanner.tally.skip(
                "Only the first step was scanned, since the trainer generates its batches as it trains. "
                "Use `seqviz.ScanCallback`."
            )
        else:
            yield from batches

    return replace(source, stretches=[replace(stretch, read=read)])


def _measured_for_scan(trainer: Any, first: list[Named], scanner: Scanner) -> list[Named]:
    given = [batch for _, batch in first]
    if not given or any(isinstance(batch, Exception) for batch in given):
        return first
    try:
        measured = _with_collator_findings(measure_batches(trainer, given, scanner.setup), trainer, scanner.setup)
    except Exception as error:  # the step is the user's, and may raise anything
        scanner.note_traced(is_final=True)
        scanner.tally.skip(f"The model was not traced on batch 0: {problem_of(error)}")
        return first
    scanner.note_traced(is_final=any(len(batch.view.later_starts) for batch in measured))
    return [("", batch) for batch in measured]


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
