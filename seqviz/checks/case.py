"""What a rule is given: a batch's tokens, its facts and, for a dump, what its tensors claim."""

from dataclasses import dataclass
from typing import Any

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

# Past this, a config is not spelt out token by token.
CONFIG_TOKENS = 2**21


class LackingError(Exception):
    """Raised by a rule that cannot go on without the facts or tensors that it names."""


class AbsentError(Exception):
    """Raised by a rule whose subject, which it names, the batch does not have."""


@dataclass(frozen=True, eq=False)
class Case:
    batch: Batch

    @property
    def model_config(self) -> ModelConfig:
        return self.batch.model_config

    @property
    def traits(self) -> Traits:
        return self.batch.traits

    @property
    def is_specified(self) -> bool:
        """Whether a packer laid it out, so that its samples and padding are known and not inferred."""
        return not self.batch.layout.inferred

    @property
    def view(self) -> TokenView:
        if self.is_specified and self.batch.layout.length > CONFIG_TOKENS:
            raise LackingError(f"a batch of at most {CONFIG_TOKENS:,} tokens")
        return self.batch.view

    def need(self, *names: str) -> tuple[Any, ...]:
        """These facts. If any is missing, the rule ends here and is listed as not run."""
        if missing := [name for name in names if self.model_config.lacks(name)]:
            raise LackingError(*missing)
        return tuple(getattr(self.model_config, name) for name in names)

    def only_with(self, subject: str, present: object) -> None:
        """Without its subject, the rule ends here and is listed as not applying."""
        if not present:
            raise AbsentError(subject)

    @property
    def ids(self) -> Ints:
        """A training batch must have them, so there a rule that reads them is listed as not run."""
        return self._expected("input_ids", self.view.ids)

    @property
    def targets(self) -> Ints:
        return self._expected("labels", self.view.targets)

    @property
    def positions(self) -> PositionIds:
        if (positions := self.view.positions) is None:
            raise AbsentError("position_ids")
        return positions

    def _expected(self, name: str, values: Ints | None) -> Ints:
        if values is None:
            raise (LackingError if self.traits.trains_on_ids else AbsentError)(name)
        return values

    @property
    def roles(self) -> dict[str, DumpField]:
        """A dump's tensors by role."""
        return dict(inputs.roles) if (inputs := self.batch.part(DumpInputs)) else {}

    @property
    def inputs(self) -> DumpInputs:
        if (inputs := self.batch.part(DumpInputs)) is None:
            raise AbsentError("a dump's tensors")
        return inputs

    def _claimed(self, name: str, otherwise: Any) -> Any:
        return getattr(columns, name) if (columns := self.batch.part(DumpColumns)) else otherwise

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
    def claimed_media(self) -> tuple[Media, ...]:
        """With the grids that the tensors give, even where those do not fit the tokens."""
        return self._claimed("media", ())

    @property
    def masked(self) -> Bools:
        """The padding that a mask marks."""
        return self._claimed("masked", np.zeros(self.view.length, dtype=bool))
