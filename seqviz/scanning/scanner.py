"""Checking one batch after another into a tally."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from seqviz.checks import Findings
from seqviz.checks.doctor import run_rules
from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.escaping import visible
from seqviz.core.model.config import known_fields, misspelled_keys, model_config_from
from seqviz.core.model.from_module import model_config_of
from seqviz.formats.opening import ContextArgument, as_batch, make_context, read_context
from seqviz.formats.storing import tensor_file
from seqviz.scanning.frameworks import fields_with_values, unwrapped
from seqviz.scanning.measures import measured
from seqviz.scanning.precedents import Precedents
from seqviz.scanning.tally import Place, Tally

EXAMPLE_BYTES = 64 * 1024**2


@dataclass(frozen=True)
class Setup:
    """What every batch is read with. It can be sent to another process."""

    model_config: Mapping[str, Any]
    context: PackContext


def setup_of(
    context: ContextArgument, tokenizer: Any, model: Any = None, defaults: Mapping[str, Any] | None = None
) -> Setup:
    """Work out the model config once for a whole scan, so that a bad context is refused before any batch is read.

    The user's `context` wins over `defaults`, which are a trainer's settings, and those win over the model's config.
    """
    given = read_context(context)
    model_config = fields_with_values(model_config_of(unwrapped(model))) | dict(defaults or {}) | known_fields(given)
    # A model's config has hundreds of other keys, which would be searched again for every batch.
    # Only the misspelled ones are kept, for the verdict to point out.
    misspelled = {key: given[key] for key in misspelled_keys(given, model_config_from(model_config))}
    return Setup(misspelled | model_config, make_context(tokenizer=tokenizer))


@dataclass
class Scanner:
    """Checks batches one at a time, and adds each result to its `tally`."""

    setup: Setup
    tally: Tally = field(default_factory=Tally)
    model: Any = None  # set to None once it has been traced on a row of several samples
    _traced: bool = False

    @property
    def awaits_trace(self) -> bool:
        return self.model is not None and not self._traced

    @cached_property
    def _precedents(self) -> Precedents:
        return Precedents(model_config_from(self.setup.model_config), self.setup.context.tokenizer is not None)

    def check(self, thing: Any, place: Place) -> Findings | None:
        """Check one batch and record it. Returns None if it is unreadable, or is an exception from its source."""
        try:
            if isinstance(thing, Exception):
                raise thing
            thing, batch = with_named_ids(thing), None
            structure = self._precedents.structure(thing)
            if not (known := None if self.awaits_trace else self._precedents.recall(structure)):
                batch = self._measured(thing, inferred := self._opened(thing), place)
                known = run_rules(batch), measured(batch)
                # Labels that are read as shifted are held against their neighbours' ids, which a structure leaves out.
                if batch is inferred and not batch.traits.pre_shifted:
                    self._precedents.learn(structure, *known)
        except Exception as error:  # one batch, however odd, must not cost the result of all the others
            self.tally.add_unreadable(place, problem_of(error))
            return None
        self.tally.add(place, *known, lambda: _dump(batch or self._opened(thing)))
        return known[0]

    def _opened(self, thing: Any) -> Batch:
        batch = as_batch(thing, self.setup.model_config, self.setup.context)
        batch.verified_digest()
        return batch

    def _measured(self, thing: Any, batch: Batch, place: Place) -> Batch:
        """The batch with measured masks, if the model is due to be traced on it.

        One sample to a row cannot show a leak, so after such a batch the first packed one is traced too.
        """
        if self.model is None or batch.layout.sample_count < 2:
            return batch
        model, is_packed = unwrapped(self.model), len(batch.view.later_starts) > 0
        if self._traced and not is_packed:
            return batch
        self._traced = True
        if is_packed:
            self.model = None
        try:
            from seqviz.tracing import trace

            return trace(model, thing, self.setup.model_config, tokenizer=self.setup.context.tokenizer)
        except Exception as error:  # the model is the user's, and may raise anything
            self.model = None
            self.tally.skip(f"The model was not traced on batch {place.step:,}: {problem_of(error)}")
            return batch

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
    return {"input_ids": thing} if hasattr(thing, "dtype") and hasattr(thing, "shape") else thing


def _dump(batch: Batch) -> bytes:
    """The batch as a file to keep with the run. Empty if it is too large, or cannot be saved."""
    try:
        content = tensor_file(batch)
    except SeqvizError:
        return b""
    return content if len(content) <= EXAMPLE_BYTES else b""
