"""What a rule is given: a batch's tokens, its model config and, for a dump, what its tensors claim."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from seqviz.core.batch import Batch, ModelConfig, Traits
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.view import Media, PositionIds, TokenView
from seqviz.core.run_lengths import Bools, Ints
from seqviz.formats.dumps.attention_mask import FullMask, KeyMask
from seqviz.formats.dumps.boundaries import CuSeqlens
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.fields import DumpField
from seqviz.formats.dumps.keys import DumpInputs

T = TypeVar("T")

# A longer config is not expanded to one value for each token.
CONFIG_TOKENS = 2**21


class LackingError(Exception):
    """Raised by a rule that cannot go on without the fields of the context, or the tensors, that it names.

    The rule is listed as not run. If it is an invariant, the verdict is incomplete as well.
    """


class UndecidedError(LackingError):
    """A `LackingError` that makes the verdict incomplete, whatever kind of rule raises it."""


class AbsentError(Exception):
    """Raised by a rule whose subject, which it names, the batch does not have."""


@dataclass(frozen=True, eq=False)
class Case:
    """One batch under examination. A property that the batch lacks raises, and so ends the rule that asked for it."""

    batch: Batch
    results: dict[Any, Any] = field(default_factory=dict)  # of the functions that `per_case` wraps
    violations: dict[str, list[Any]] = field(default_factory=dict)  # the hits of the invariants that rules explain
    read_keys: set[str] = field(default_factory=set)  # the tensors that a rule has read, though they fill no role

    @cached_property
    def model_config(self) -> ModelConfig:
        return self.batch.model_config

    @cached_property
    def traits(self) -> Traits:
        return self.batch.traits

    @cached_property
    def is_specified(self) -> bool:
        """Whether a packer laid it out, so that its samples and padding are known and not inferred."""
        return not self.batch.layout.inferred

    @cached_property
    def view(self) -> TokenView:
        if self.is_specified and self.batch.layout.length > CONFIG_TOKENS:
            raise LackingError(f"a batch of at most {CONFIG_TOKENS:,} tokens")
        return self.batch.view

    def need(self, *names: str) -> tuple[Any, ...]:
        """Return these fields of the model config. If any is missing, the rule ends here, as not run."""
        if missing := [name for name in names if self.model_config.lacks(name)]:
            raise LackingError(*missing)
        return tuple(getattr(self.model_config, name) for name in names)

    def only_with(self, subject: str, present: object) -> None:
        """Without its subject, the rule ends here and is listed as not applying."""
        if not present:
            raise AbsentError(subject)

    @property
    def ids(self) -> Ints:
        """A batch of text must have them, so there a rule that reads them is listed as not run."""
        if self.view.ids is None:
            raise (LackingError if self.traits.trains_on_ids else AbsentError)("input_ids")
        return self.view.ids

    @property
    def targets(self) -> Ints:
        if self.view.targets is None:
            raise AbsentError("labels")
        return self.view.targets

    @property
    def positions(self) -> PositionIds:
        if (positions := self.view.positions) is None:
            raise AbsentError("position_ids")
        return positions

    @cached_property
    def roles(self) -> dict[str, DumpField]:
        """A dump's tensors by role."""
        return dict(inputs.roles) if (inputs := self.batch.part(DumpInputs)) else {}

    @cached_property
    def inputs(self) -> DumpInputs:
        if (inputs := self.batch.part(DumpInputs)) is None:
            raise AbsentError("a dump's tensors")
        return inputs

    @cached_property
    def columns(self) -> DumpColumns | None:
        return self.batch.part(DumpColumns)

    def _claimed(self, name: str, otherwise: Any) -> Any:
        return getattr(self.columns, name) if self.columns else otherwise

    @property
    def offsets(self) -> CuSeqlens | None:
        return self._claimed("offsets", None)

    @property
    def key_mask(self) -> KeyMask | None:
        return self._claimed("key_mask", None)

    @property
    def full_masks(self) -> list[FullMask]:
        return self._claimed("full_masks", [])

    @property
    def boundaries_by_role(self) -> dict[str, Boundaries]:
        return self._claimed("boundaries_by_role", {})

    @property
    def position_restarts(self) -> Ints:
        return self._claimed("position_restarts", np.zeros(0, dtype=np.int64))

    @property
    def claimed_media(self) -> tuple[Media, ...]:
        """With the grids that the tensors give, even where those do not fit the tokens."""
        return self._claimed("media", ())

    @cached_property
    def masked(self) -> Bools:
        """The padding that a mask marks."""
        return self._claimed("masked", np.zeros(self.view.length, dtype=bool))


def per_case(compute: Callable[[Case], T]) -> Callable[[Case], T]:
    """Make a function of a case run once for each check, however many rules call it. Do not write to its result."""

    @wraps(compute)
    def cached(case: Case) -> T:
        if compute not in case.results:
            try:
                case.results[compute] = compute(case)
            except (LackingError, AbsentError) as error:
                # A copy without the traceback, whose frames would keep the case alive until a garbage collection.
                case.results[compute] = type(error)(*error.args)
        result = case.results[compute]
        if isinstance(result, LackingError | AbsentError):
            raise type(result)(*result.args)
        return result

    return cached
