"""How a batch's results differ from those that its samples get in another way, such as each alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from seqviz.core.run_lengths import Bools, Floats

ComparedWith = Literal["alone", "generation"]


@dataclass(frozen=True, eq=False, kw_only=True)
class OutputComparison:
    """The difference at each token and module. It is one of a layout's `comparisons`.

    A difference is the distance between a token's two vectors, as a share of the vector's length in the batch.

    Attributes:
        against: "alone" for each sample by itself and without padding, or "generation" for cached generation.
        modules: The names of the model's modules in the order in which they ran, and then of the function's outputs.
        differences: [modules, N]. NaN where nothing was compared, and 0 under a hundredth of the tolerance.
        tolerances: [modules]. The largest difference that rounding may explain.
        is_result: [modules]. Flags the last module and the outputs. A difference that reaches none of them is no fault.
        is_pooled: [modules]. Flags the outputs that a sample has only one of. All its tokens show that difference.
        problem: What the comparison would have needed. Empty if it was made.
        loss_problem: The same for the comparison of the loss.
        loss_with_padding: The batch's loss, and the loss with more padding. Empty unless these differ.
        loss_of_samples: The batch's loss, and the sum or mean of its samples' own losses that is nearest to it. Empty
            unless these differ.
    """

    against: ComparedWith
    modules: tuple[str, ...]
    differences: Floats
    tolerances: Floats
    is_result: Bools
    is_pooled: Bools
    problem: str = ""
    loss_problem: str = ""
    loss_with_padding: tuple[float, ...] = ()
    loss_of_samples: tuple[float, ...] = ()

    @classmethod
    def not_made(cls, against: ComparedWith, length: int, problem: str) -> "OutputComparison":
        """A comparison of no modules, for a batch of `length` tokens."""
        flags = np.zeros(0, dtype=bool)
        return cls(
            against=against,
            modules=(),
            differences=np.zeros((0, length)),
            tolerances=np.zeros(0),
            is_result=flags,
            is_pooled=flags,
            problem=problem,
            loss_problem=problem,
        )

    @cached_property
    def exceeds(self) -> Bools:
        """[modules, N]. Where the difference is more than rounding."""
        return self.differences > self.tolerances[:, None]

    @cached_property
    def differing(self) -> Bools:
        """[N]. The tokens whose results differ."""
        return np.asarray(self.exceeds[self.is_result].any(axis=0))

    @cached_property
    def compared(self) -> Bools:
        """[N]. The tokens whose results were compared."""
        return np.asarray((~np.isnan(self.differences[self.is_result])).any(axis=0))
