"""Checking batches as a model trains on them."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, Generic, Self, TypeVar

from pydantic import Field

from seqviz.checks.findings import incomplete_for
from seqviz.checks.settings import Ignore, Rules, Severities, rule_settings
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.escaping import visible
from seqviz.core.layout import Finding
from seqviz.core.progress import once_every
from seqviz.core.random_state import random_state_kept
from seqviz.core.validation.fields import Size, StrictModel, Whole
from seqviz.core.validation.messages import validated
from seqviz.formats.opening import ContextArgument, PathLike, as_batch
from seqviz.scanning import frameworks
from seqviz.scanning.driving import SAVE_SECONDS
from seqviz.scanning.run import Run, start_run
from seqviz.scanning.scanner import Scanner, Setup, problem_of, setup_of, with_named_ids
from seqviz.scanning.summary import RATIOS
from seqviz.scanning.tally import UNREADABLE, Place

if TYPE_CHECKING:
    from seqviz.tracing.loss.ledger import LossSettings
    from seqviz.tracing.observing import Observation
    from seqviz.tracing.step.watching import WatchedStep

T = TypeVar("T")
EVERY = 1
_LEFT_EARLY = (
    "The loop ended before its batches did. If that was a `break` and no crash, write "
    "`with seqviz.watch(...) as batches:`, and the run will count as finished."
)
_INSTEAD_OF_OBSERVING = (
    "Its masks are assumed. Measure it with `seqviz.trace` before training, and then give the callback `trace=False`, "
    "or give `watch` the model's config as its context in place of the model."
)


class _Settings(StrictModel):
    every: Size
    first_step: Annotated[Whole, Field(ge=0, lt=2**31)] = 0


def interval(every: int) -> int:
    return validated(_Settings, {"every": every}).every


class Watcher:
    """What a trainer's callback and a loop's wrapper share. None of its methods raises.

    For each batch that is due, call `before_step`, let the model train on it, and call `after_step`. To have a
    step's loss measured too, call `measure_loss` before its first batch.
    """

    def __init__(
        self, run: Run, setup: Setup, model: Any, every: int, output: PathLike | None, logger: logging.Logger
    ) -> None:
        self.run, self.every, self.output, self.logger = run, every, output, logger
        self.rank = run.rank or 0
        self.scanner = Scanner(setup, run.tally)
        if every > 1:
            run.tally.notes.add(f"Only one step in {every:,} was checked.")
            run.tally.samples.repeats_unknown = True
        self._model = frameworks.unwrapped(model)  # None once there is nothing more to observe
        self._has_observed = False
        self._observation: Observation | None = None
        self._step: WatchedStep | None = None  # while its loss is being measured
        self._waiting: tuple[Batch, Place] | None = None  # a batch that is checked once the model has trained on it
        self._trained_model = self._model
        self._warned: set[str] = set()
        self._save_is_due = once_every(SAVE_SECONDS)

    @property
    def is_observing(self) -> bool:
        return self._waiting is not None

    def measure_loss(self, settings: "LossSettings | None" = None, is_whole_step: bool = False) -> None:
        """Measure the loss of the batches from now until `after_step` is told that the step has ended."""
        if self._trained_model is None:
            return
        with self._checking():
            from seqviz.tracing.step.watching import LossSettings, WatchedStep, is_compiled

            # For a compiled model, the observer says why nothing is measured.
            if not is_compiled(self._trained_model):
                self._step = WatchedStep(self._trained_model, settings or LossSettings(), is_whole_step)

    def before_step(self, batch: Any, place: Place, stop_on_error: bool = False) -> Finding | None:
        """Check the batch, and give its first error.

        If the model is to be observed on this batch, the check waits for `after_step`. With `stop_on_error` it does
        not wait when the tensors alone show an error, since the model will then never get them.
        """
        with self._checking():
            if self._is_worth_observing(batch):
                self._start_observing(batch, place, stop_on_error)
            if self._step is not None and (self.is_observing or not stop_on_error):
                self._start_measuring(self._step, batch, place)
            if not self.is_observing:
                return self._check(batch, place)
        return None

    def after_step(self, ends_step: bool = True) -> Finding | None:
        """Check the batch that the model was watched on, if any, and give its first error.

        Args:
            ends_step: Whether it was the last micro-batch of its optimizer step.
        """
        step, waiting, observation = self._step, self._waiting, self._observation
        self._waiting = self._observation = None
        if ends_step:
            self._step = None
        if waiting is None:
            return None
        batch, place = waiting
        if observation is not None:
            with self._checking():
                batch = self._observed(observation, place)
        if step is not None:
            with self._checking():
                batch = step.end(batch, ends_step)
        with self._checking():
            return self._check(batch, place)
        return None

    def _observed(self, observation: "Observation", place: Place) -> Batch:
        observation.stop()
        batch = observation.batch
        try:
            batch = observation.result()
        except Exception as error:  # the batch is still checked, with assumed masks
            self._give_up_observing(place, error)
        self._has_observed = True
        if len(batch.view.later_starts):
            self._model = None
        return batch

    def _start_measuring(self, step: "WatchedStep", given: Any, place: Place) -> None:
        setup = self.scanner.setup
        # A batch that cannot be read is reported by its check.
        with suppress(SeqvizError):
            batch = step.begin(with_named_ids(given), setup.model_config, setup.context)
            self._waiting = self._waiting or (batch, place)

    def _is_worth_observing(self, batch: Any) -> bool:
        """The first batch is. One sample to a row cannot show a leak, so the first packed batch is too."""
        if self._model is None:
            return False
        try:
            opened = as_batch(with_named_ids(batch), self.scanner.setup.model_config, self.scanner.setup.context)
            return not self._has_observed or len(opened.view.later_starts) > 0
        except Exception:  # the check says why it cannot be read
            return False

    def _start_observing(self, batch: Any, place: Place, stop_on_error: bool) -> None:
        try:
            from seqviz.tracing.observing import Observation

            observation = Observation(
                self._model, with_named_ids(batch), self.scanner.setup.model_config, self.scanner.setup.context
            )
            if stop_on_error and _first_error(self.scanner.findings_in(observation.batch)):
                return
            observation.start()
            self._observation, self._waiting = observation, (observation.batch, place)
        except Exception as error:  # the model is the user's, and may raise anything
            self._give_up_observing(place, error)

    def _give_up_observing(self, place: Place, error: Exception) -> None:
        self._model = None
        self.skip(f"The model was not observed at step {place.step:,}: {problem_of(error)} {_INSTEAD_OF_OBSERVING}")

    def _check(self, batch: Any, place: Place) -> Finding | None:
        tally, step = self.scanner.tally, place.step
        is_first, warnings_before = not tally.series.ranks, len(self._warned)
        findings = self.scanner.check(batch, place)
        if findings is None:
            self.warn(UNREADABLE, f"the batch of step {step:,} cannot be read: {tally.unreadable[-1][1]}")
        else:
            for finding in findings:
                if finding.severity != "note":
                    text = f"{finding.severity} [{finding.rule}] at step {step:,}: {finding.message} {finding.fix}"
                    self.warn(finding.rule, text)
            if findings.blind:
                self.warn("blind", f"the token ids were not found at step {step:,}, so few rules ran.")
            elif findings.undecided:
                self.warn(
                    "undecided", f"the batch of step {step:,} cannot be judged. {incomplete_for(findings.missing)}."
                )
        if is_first or len(self._warned) > warnings_before or self._save_is_due():
            self.save()
        return _first_error(findings or ())

    def warn(self, subject: str, text: str) -> None:
        """Once for each subject."""
        if subject not in self._warned:
            self._warned.add(subject)
            place = "" if self.run.rank is None else f" on rank {self.rank}"
            self.logger.warning("seqviz%s: %s", place, visible(text.rstrip()))

    def skip(self, sentence: str, subject: str = "") -> None:
        """Say that something goes unchecked, which makes the run incomplete. Once for each subject."""
        subject = f"skipped {subject or sentence}"
        if subject not in self._warned:
            self.run.tally.skip(sentence)
            self.warn(subject, sentence)
            self.save()

    @contextmanager
    def _checking(self) -> Iterator[None]:
        try:
            with random_state_kept():
                yield
        except Exception as error:  # the run matters more than its watcher
            self.skip(f"A check failed, and training goes on. {problem_of(error)}", type(error).__name__)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """For saving and logging, whose failure leaves no batch unchecked."""
        try:
            yield
        except Exception as error:  # the run matters more than its watcher
            self.warn(type(error).__name__, f"a result was not reported, and training goes on. {problem_of(error)}")

    def metrics(self) -> dict[str, float]:
        """The figures for a trainer's log, over this rank's checked batches so far."""
        tally = self.scanner.tally
        totals, severities = tally.series.totals(), tally.severities()
        figures: dict[str, float] = {name: totals[name] for name in ("batches", UNREADABLE)}
        figures |= {"errors": severities.count("error"), "warnings": severities.count("warning")}
        figures["rules_not_run"] = len(tally.not_run)
        figures |= {name: totals[part] / totals[whole] for name, (part, whole) in RATIOS.items() if totals[whole]}
        if totals["truncation_checked"]:
            figures["truncated_answers"] = totals["truncated"]
        return {f"seqviz/{name}": value for name, value in figures.items()}

    def save(self) -> None:
        if self.output is not None:
            with self.reporting():
                self.run.save(self.output)

    def begin(self) -> None:
        """Save the run as unfinished, which is how a crash from now on leaves it."""
        self.run.tally.finished.clear()
        self.save()

    def finish(self) -> None:
        self.scanner.finish(self.rank)
        self.save()


def _first_error(findings: Iterable[Finding]) -> Finding | None:
    return next((finding for finding in findings if finding.severity == "error"), None)


class Watched(Generic[T]):
    """The same batches. Steps count on from one epoch to the next, and `run` is the result so far.

    Python does not tell an iterator whether its loop was left by `break` or by an exception, so the run is finished
    only when the batches run out. A `with` block does learn of an exception, so within one, its end decides.
    """

    def __init__(
        self,
        batches: Iterable[T],
        watcher: Watcher,
        stop_on_error: bool,
        log: Callable[[Mapping[str, float]], Any] | None,
    ) -> None:
        self._batches, self._watcher, self._stop_on_error, self._log = batches, watcher, stop_on_error, log
        self._step = watcher.run.parts[0].origin.first_step
        self._is_in_block = False
        self._has_begun = False
        self.run = watcher.run

    def __enter__(self) -> Self:
        self._is_in_block = True
        self._watcher.begin()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._is_in_block = False
        self._watcher.after_step()
        self.run.tally.notes.discard(_LEFT_EARLY)
        if exception_type is None:
            self._watcher.finish()
        else:
            self._watcher.save()

    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        """Such as a dataloader's `sampler`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._batches, name)

    def __iter__(self) -> Iterator[T]:
        watcher = self._watcher
        watcher.after_step()  # of an earlier iterator that was dropped in the middle
        self.run.tally.notes.discard(_LEFT_EARLY)
        watcher.begin()
        try:
            yield from self._checked_batches()
        except BaseException as error:
            watcher.after_step()
            if isinstance(error, GeneratorExit) and not self._is_in_block and not self.run.tally.finished:
                self.run.tally.notes.add(_LEFT_EARLY)
            watcher.save()
            raise
        if self._is_in_block:
            watcher.save()
        else:
            watcher.finish()

    def _checked_batches(self) -> Iterator[T]:
        watcher = self._watcher
        for batch in self._batches:
            step, self._step = self._step, self._step + 1
            self.run.reach(self._step)
            if step % watcher.every:
                yield batch
                continue
            if not self._has_begun:
                self._has_begun = True
                watcher.measure_loss()
            error = watcher.before_step(batch, Place(step, watcher.rank), self._stop_on_error)
            if watcher.is_observing:
                yield batch
                self._report(watcher.after_step(), step)
            else:
                watcher.after_step()
                self._report(error, step)
                yield batch

    def _report(self, error: Finding | None, step: int) -> None:
        if self._log:
            with self._watcher.reporting():
                self._log(self._watcher.metrics())
        if error and self._stop_on_error:
            raise SeqvizError(f"Step {step:,}: [{error.rule}] {error.message} {error.fix}".rstrip(), code=error.rule)


def watch(
    batches: Iterable[T],
    context: ContextArgument = None,
    *,
    tokenizer: Any = None,
    model: Any = None,
    every: int = EVERY,
    stop_on_error: bool = False,
    output: PathLike | None = None,
    log: Callable[[Mapping[str, float]], Any] | None = None,
    first_step: int = 0,
    ignore: Ignore = (),
    severities: Severities = None,
    rules: Rules = (),
) -> Watched[T]:
    """Wrap a training loop's batches: `for batch in seqviz.watch(loader, model=model)`.

    Each rule warns once, through the logger `seqviz`. The run is finished when the batches run out. For a loop that
    ends with `break`, write `with seqviz.watch(loader) as batches:`, which can tell that from a crash.

    Args:
        batches: A dataloader or any iterable. The loop gets its items as they are.
        context: Overrides of the model's config, as a dict or a file.
        tokenizer: Supplies the special ids, the words and the chat template.
        model: Its masks, positions and loss are measured as the loop trains on the first batch. seqviz never calls it.
        every: Only each nth batch is checked. By default, all are.
        stop_on_error: Raise `SeqvizError` before the loop gets a batch with an error. An error that only the model's
            forward pass shows is raised before the next batch.
        output: A folder that the result is saved to as the loop goes. It holds training data.
        log: A function such as `wandb.log`, which is given the figures after each check.
        first_step: How many batches a resumed loop had before. The run then continues the one in `output`.
        ignore: Rules whose findings do not count, as for `check`.
        severities: Another severity for some rules, as for `check`.
        rules: Your own rules, as for `check`.

    Returns:
        An iterable of the same batches. Its `run` is the result so far.

    Raises:
        SeqvizError: The context or `every` is not valid; or, with `stop_on_error`, a batch has an error.

    Example:
        >>> import seqviz
        >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
        >>> batches = seqviz.watch([batch] * 3)
        >>> for batch in batches:
        ...     pass  # the training step
        >>> batches.run.to_dict()["batches"]
        3
    """
    defaults = frameworks.loader_config_fields(batches)
    setup = setup_of(context, tokenizer, model, defaults, rule_settings(ignore, severities, rules))
    asked = validated(_Settings, {"every": every, "first_step": first_step})
    training = None if output is None else os.path.realpath(output)
    run = start_run("training", training=training, first_step=asked.first_step)
    watcher = Watcher(run, setup, model, asked.every, output, logging.getLogger("seqviz"))
    return Watched(batches, watcher, stop_on_error, log)
