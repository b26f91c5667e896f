"""Checking one batch after another into a tally."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from seqviz.checks import Findings
from seqviz.checks.doctor import all_findings, run_rules
from seqviz.checks.settings import RuleSettings
from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.escaping import visible
from seqviz.core.model.config import known_fields, misspelled_keys, model_config_from
from seqviz.core.model.from_module import model_config_of
from seqviz.core.run_lengths import ints
from seqviz.formats.opening import ContextArgument, as_batch, make_context, read_context
from seqviz.formats.storing import tensor_file
from seqviz.scanning.frameworks import fields_with_values, unwrapped
from seqviz.scanning.grouping import Placed, as_one_batch, groups_of, suspects_in
from seqviz.scanning.measures import measured, measured_rows
from seqviz.scanning.sources import Stretch
from seqviz.scanning.tally import Place, Tally

EXAMPLE_BYTES = 64 * 1024**2


@dataclass(frozen=True)
class Setup:
    """What every batch is read with. It can be sent to another process."""

    model_config: Mapping[str, Any]
    context: PackContext
    settings: RuleSettings = field(default_factory=RuleSettings)
    has_source: bool = False  # whether the samples will be compared with a source dataset


def setup_of(
    context: ContextArgument,
    tokenizer: Any,
    model: Any = None,
    defaults: Mapping[str, Any] | None = None,
    settings: RuleSettings | None = None,
) -> Setup:
    """Work out the model config once for a whole scan, so that a bad context is refused before any batch is read.

    The user's `context` wins over `defaults`, which are a trainer's settings, and those win over the model's config.
    """
    given = read_context(context)
    model_config = fields_with_values(model_config_of(unwrapped(model))) | dict(defaults or {}) | known_fields(given)
    # A model's config has hundreds of other keys, which would be searched again for every batch.
    # Only the misspelled ones are kept, for the verdict to point out.
    misspelled = {key: given[key] for key in misspelled_keys(given, model_config_from(model_config))}
    return Setup(misspelled | model_config, make_context(tokenizer=tokenizer), settings or RuleSettings())


@dataclass
class Scanner:
    """Checks batches one at a time, and adds each result to its `tally`."""

    setup: Setup
    tally: Tally = field(default_factory=Tally)
    model: Any = None  # set to None once it has been traced on a row of several samples
    trace_step: Callable[[Any], Batch] | None = None  # traces a batch through a trainer's own code
    _traced: bool = False

    def __post_init__(self) -> None:
        self.tally.apply(self.setup.settings)

    @property
    def awaits_trace(self) -> bool:
        return self.model is not None and not self._traced

    def check_stretch(self, stretch: Stretch, rank: int) -> Iterator[int]:
        """Check and record each batch of a stretch, and yield its step once that is done."""
        batches = ((thing, Place(step, rank, name)) for step, (name, thing) in stretch)
        # A user's rule may judge a batch as a whole, and a model must be traced on the row that it would get.
        if stretch.has_single_rows and self.model is None and not self.setup.settings.rules:
            for group in groups_of(batches):
                yield from self._check_rows(group)
        else:
            for thing, place in batches:
                self.check(thing, place)
                yield place.step

    def _check_rows(self, group: list[Placed]) -> Iterator[int]:
        suspects, is_logged = set(range(len(group))), False
        if len(group) > 1:
            # If the group cannot be read, checking its rows alone shows which of them is the cause.
            with suppress(Exception):
                batch = self._opened(as_one_batch(group))
                settings = self.setup.settings
                # The findings of an ignored rule are counted too, so its rows are suspects like any others.
                with_findings, findings = suspects_in(all_findings(batch, settings), len(group))
                findings, measures = settings.apply(findings), measured_rows(batch)
                steps = ints([place.step for _, place in group])
                self.tally.samples.add(batch, steps, group[0][1].rank, self.setup.has_source)
                suspects, is_logged = with_findings, True
        for number, (row, place) in enumerate(group):
            if number in suspects:
                self.check(row, place, is_logged=is_logged)
            else:
                self.tally.add(place, findings, measures[number], partial(self._dump_of, row))
            yield place.step

    def _dump_of(self, thing: Any) -> bytes:
        return _dump(self._opened(thing))

    def check(self, thing: Any, place: Place, *, is_logged: bool = False) -> Findings | None:
        """Check one batch and record it. Returns None if it is unreadable, or is an exception from its source.

        `is_logged` says that its samples are in the tally's log already.
        """
        try:
            if isinstance(thing, Exception):
                raise thing
            thing = with_named_ids(thing)
            batch = self._measured(thing, self._opened(thing), place)
            findings, measures = self.findings_in(batch), measured(batch)
            if not is_logged:
                self.tally.samples.add(batch, place.step, place.rank, self.setup.has_source)
        except Exception as error:  # one batch, however odd, must not cost the result of all the others
            self.tally.add_unreadable(place, problem_of(error))
            return None
        if findings.loss:
            self.tally.notes.add(f"Measured loss: {findings.loss}.")
        self.tally.add(place, findings, measures, lambda: _dump(batch))
        return findings

    def findings_in(self, batch: Batch) -> Findings:
        """Run the rules under this scan's settings, and record nothing."""
        return run_rules(batch, self.setup.settings)

    def _opened(self, thing: Any) -> Batch:
        if isinstance(thing, Batch) and thing.layout.measured_loss:
            return thing  # it was opened with this setup, and reading it again could lose what was measured
        batch = as_batch(thing, self.setup.model_config, self.setup.context)
        batch.verified_digest()
        return batch

    def _measured(self, thing: Any, batch: Batch, place: Place) -> Batch:
        """The batch with measured masks, if the model is due to be traced on it.

        One sample to a row cannot show a leak, so after such a batch the first packed one is traced too.
        """
        if self.model is None or batch.layout.sample_count < 2 or batch.layout.measured_loss:
            return batch
        model, is_packed = unwrapped(self.model), len(batch.view.later_starts) > 0
        if self._traced and not is_packed:
            return batch
        self._traced = True
        if is_packed:
            self.model = None
        try:
            from seqviz.tracing import trace

            if self.trace_step is not None:
                return self.trace_step(thing)
            return trace(model, thing, self.setup.model_config, tokenizer=self.setup.context.tokenizer)
        except Exception as error:  # the model is the user's, and may raise anything
            self.model = None
            self.tally.skip(f"The model was not traced on batch {place.step:,}: {problem_of(error)}")
            return batch

    def note_traced(self, is_final: bool) -> None:
        """Record a trace that was made elsewhere. Unless it `is_final`, the first packed batch is still traced."""
        self._traced = True
        if is_final:
            self.model = None

    def finish(self, rank: int) -> None:
        if self.awaits_trace:
            self.tally.notes.add("The model was not traced, since no batch holds several samples.")
        self.tally.finished.add(rank)


def problem_of(error: BaseException) -> str:
    """An exception as one short line for a verdict or a log."""
    if isinstance(error, SeqvizError):
        return " ".join(problem.removeprefix("batch: ") for problem in error.problems[:3])
    # A dataloader's worker sends its whole traceback, of which the last line says what happened.
    last_line = str(error).strip().rpartition("\n")[2]
    return visible(f"{type(error).__name__}: {last_line}"[:500])


def with_named_ids(thing: Any) -> Any:
    """A bare tensor is taken for the ids."""
    # A TensorDict has a dtype and a shape too.
    is_tensor = not isinstance(thing, Mapping) and hasattr(thing, "dtype") and hasattr(thing, "shape")
    return {"input_ids": thing} if is_tensor else thing


def _dump(batch: Batch) -> bytes:
    """The batch as a file to keep with the run. Empty if it is too large, or cannot be saved."""
    try:
        content = tensor_file(batch)
    except SeqvizError:
        return b""
    return content if len(content) <= EXAMPLE_BYTES else b""
