"""Checking batches as a model trains on them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from seqviz.config.fields import Section, Size
from seqviz.config.validation import validated
from seqviz.errors import SeqvizError
from seqviz.inputs.opening import Given, PathLike
from seqviz.layout import Finding
from seqviz.random_state import random_state_kept
from seqviz.scanning import frameworks, progress
from seqviz.scanning.driving import SAVE_SECONDS
from seqviz.scanning.run import start_run
from seqviz.scanning.scanner import Scanner, Setup, problem_of, setup_of
from seqviz.scanning.summary import RATIOS
from seqviz.scanning.tally import UNREADABLE, Place, worst

T = TypeVar("T")
EVERY = 10


class _Settings(Section):
    every: Size


def interval(every: int) -> int:
    return validated(_Settings, {"every": every}).every


class Watcher:
    """What a trainer's callback and a loop's wrapper share. None of its methods raises."""

    def __init__(
        self, name: str, setup: Setup, model: Any, every: int, output: PathLike | None, logger: logging.Logger
    ) -> None:
        self.rank, _ = frameworks.process_rank()
        notes = {f"Only one step in {every:,} was checked."} if every > 1 else set()
        self.run = start_run(name, notes=notes)
        self.scanner = Scanner(setup, self.run.tally, model, fewest_documents=1)
        self.every, self.output, self.logger = every, output, logger
        self.first_step = 0
        self._warned: set[str] = set()
        self._save_is_due = progress.every(SAVE_SECONDS)

    def is_due(self, step: int) -> bool:
        return (step - self.first_step) % self.every == 0

    def check(self, batch: Any, step: int, name: str = "") -> Finding | None:
        """Gives the batch's first error, if it has one."""
        with self.guarded(), random_state_kept():
            tally = self.scanner.tally
            notes, is_first = tally.notes | tally.skipped, not tally.series.ranks
            findings = self.scanner.check(batch, Place(step, self.rank, name))
            for note in (tally.notes | tally.skipped) - notes:
                self.warn(note, note)
            if findings is None:
                self.warn(UNREADABLE, f"the batch of step {step:,} cannot be read: {tally.unreadable[-1][1]}")
            new = [each for each in findings or () if each.severity != "note" and each.rule not in self._warned]
            for each in new:
                self.warn(each.rule, f"{each.severity} [{each.rule}] at step {step:,}: {each.message} {each.fix}")
            if findings is not None and findings.blind:
                self.warn("blind", f"the token ids were not found at step {step:,}, so few rules ran.")
            if new or is_first or self._save_is_due():
                self.save()
            return next((each for each in findings or () if each.severity == "error"), None)
        return None

    def warn(self, subject: str, text: str) -> None:
        """Once for each subject."""
        if subject not in self._warned:
            self._warned.add(subject)
            self.logger.warning("seqviz%s: %s", f" on rank {self.rank}" * (self.run.rank is not None), text.rstrip())

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the run matters more than its watcher
            self.warn(type(error).__name__, f"a check failed, and training goes on. {problem_of(error)}")

    def metrics(self) -> dict[str, float]:
        """Over this rank's checked batches so far."""
        tally = self.scanner.tally
        totals, severities = tally.series.totals(), [worst(each).severity for each in tally.examples.values()]
        figures: dict[str, float] = {name: totals[name] for name in ("batches", UNREADABLE)}
        figures |= {"errors": severities.count("error"), "warnings": severities.count("warning")}
        figures["rules_not_run"] = len(tally.not_run)
        figures |= {name: totals[part] / totals[whole] for name, (part, whole) in RATIOS.items() if totals[whole]}
        figures |= {"truncated_answers": totals["truncated"]} if totals["truncation_checked"] else {}
        return {f"seqviz/{name}": value for name, value in figures.items()}

    def save(self) -> None:
        with self.guarded():
            if self.output is not None:
                self.run.save(self.output)

    def finish(self, complete: bool) -> None:
        if complete:
            self.scanner.finish(self.rank)
        self.save()


class Watched(Generic[T]):
    """The same batches. Steps count on from one epoch to the next, and `run` is the result so far."""

    def __init__(
        self,
        batches: Iterable[T],
        watcher: Watcher,
        stop_on_error: bool,
        log: Callable[[Mapping[str, float]], Any] | None,
    ) -> None:
        self._batches, self._watcher, self._stop_on_error, self._log = batches, watcher, stop_on_error, log
        self._step = 0
        self.run = watcher.run

    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        """Such as a dataloader's `sampler`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._batches, name)

    def __iter__(self) -> Iterator[T]:
        watcher, complete = self._watcher, False
        watcher.scanner.tally.finished.clear()
        try:
            for batch in self._batches:
                step, self._step = self._step, self._step + 1
                if watcher.is_due(step):
                    self._check(batch, step)
                yield batch
            complete = True
        except GeneratorExit:  # the loop has had enough
            complete = True
            raise
        finally:
            watcher.finish(complete)

    def _check(self, batch: T, step: int) -> None:
        error = self._watcher.check(batch, step)
        if self._log:
            with self._watcher.guarded():
                self._log(self._watcher.metrics())
        if error and self._stop_on_error:
            raise SeqvizError(f"Step {step:,}: [{error.rule}] {error.message} {error.fix}".rstrip(), code=error.rule)


def watch(
    batches: Iterable[T],
    context: Given = None,
    *,
    tokenizer: Any = None,
    model: Any = None,
    every: int = EVERY,
    stop_on_error: bool = False,
    output: PathLike | None = None,
    log: Callable[[Mapping[str, float]], Any] | None = None,
) -> Watched[T]:
    """Wrap a training loop's batches: `for batch in seqviz.watch(loader, model=model)`.

    Every `every`th batch is checked before the loop gets it, and each rule warns once, through the logger `seqviz`.
    With `stop_on_error`, a batch with an error raises `SeqvizError` instead. `log`, such as `wandb.log`, is given
    the figures after each check. `output` is a folder that the result is saved to as the loop goes.
    """
    setup, logger = setup_of(context, tokenizer, model), logging.getLogger("seqviz")
    return Watched(batches, Watcher("training", setup, model, interval(every), output, logger), stop_on_error, log)
