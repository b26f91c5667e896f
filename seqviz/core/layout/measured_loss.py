"""What the loss of a real training step trains, as its gradient shows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Bools, Floats, Ints

UNEXPLAINED = -2
"""The target of a position that has a gradient, but not that of one token's log-probability."""
DENOISED = -3
"""The target of a latent whose own prediction has a gradient, as under a diffusion loss."""
MEDIA_KEYS = ("pixel_values", "pixel_values_videos", "input_features", "input_values")
"""The keys under which processors give images, videos and sound."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasuredLoss:
    """The real target and weight of each position. It is a layout's `measured_loss`.

    As in `TokenView.targets`, a target stands at the position that predicts it.

    Attributes:
        targets: [N]. IGNORE where no gradient arrives. UNEXPLAINED or DENOISED where no token is the target.
        weights: [N]. The factor of the target's negative log-probability in the step's loss. It is 0 where no gradient
            arrives, and NaN where it is not known.
        may_be_zero: [N]. Where a target may lack a gradient on purpose, as with an advantage of 0.
        problem: Why the targets cannot be judged. Empty if they can.
        normalisation: How the weights are normalised over the whole step, in words. Only the step's last micro-batch
            has this and the next.
        division_fault: How the weights depend on the step's division into micro-batches and ranks, if they do.
        unreached_keys: The batch's keys that hold its masks, positions or media, and that the model was not given.
        is_diffusion: Whether the positions are latents, of which only those with a gradient are known.
    """

    targets: Ints
    weights: Floats
    may_be_zero: Bools
    problem: str = ""
    normalisation: str = ""
    division_fault: str = ""
    unreached_keys: tuple[str, ...] = ()
    is_diffusion: bool = False

    @property
    def was_seen(self) -> bool:
        """Whether it shows which positions have loss. It does so even where their targets are not explained."""
        return not self.problem or bool(self.has_loss.any())

    @property
    def has_loss(self) -> Bools:
        return self.targets != IGNORE

    @cached_property
    def relative_weights(self) -> Floats:
        """The weights from -1 to 1, for drawing. An unknown one is drawn as the last that is known."""
        largest = np.nanmax(np.abs(self.weights), initial=0) or 1.0
        is_known = np.isfinite(self.weights) & self.has_loss
        last_known = np.maximum.accumulate(np.where(is_known, np.arange(len(is_known)), is_known.argmax()))
        stand_ins = self.weights[last_known] / largest if is_known.any() else 1.0
        return np.where(np.isnan(self.weights), stand_ins, self.weights / largest)
