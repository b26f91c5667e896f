"""The values for each token that a convention reads from a dump. The layout and the masks are built from them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from seqviz.core.layout import Kind, Modality
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.view import TokenView
from seqviz.core.run_lengths import Bools, Floats, Ints, ints
from seqviz.formats.dumps.attention_mask import FullMask, KeyMask
from seqviz.formats.dumps.boundaries import CuSeqlens
from seqviz.formats.dumps.causes import LeakCause

IMAGE = Kind(Modality.VISION, "image", grid=True)
VIDEO = Kind(Modality.VISION, "video", "frame", grid=True)
KEY_PREFIXES = {IMAGE: "image", VIDEO: "video"}
"""How transformers' keys for each kind start, as in `image_grid_thw` and `video_token_id`."""


@dataclass(frozen=True, eq=False)
class KernelSegments:
    """The segments within which the kernel attends when there is no 4D mask. They may differ from the samples."""

    boundaries: Boundaries
    cause: LeakCause | None = None  # why they differ from the samples, if they do
    needs: tuple[str, ...] = ()  # the model config fields without which these segments are only the likely ones
    unreached: Bools | None = None  # [N]: the tokens that lie in no segment
    assumption: str = ""  # what is assumed besides the model and the kernel


@dataclass(frozen=True, eq=False, kw_only=True)
class DumpColumns(TokenView):
    """A dump's tokens, with its rows laid end to end, and what each of its tensors says about them."""

    pre_shifted: bool = True  # whether the dump's labels were already shifted to the next token
    causal: bool = True
    timesteps: Floats | None = None  # [N]: the diffusion timesteps; NaN where a token has none
    offsets: CuSeqlens | None = None
    boundaries_by_role: dict[str, Boundaries] = field(default_factory=dict)  # where each tensor starts samples
    key_mask: KeyMask | None = None
    full_mask: FullMask | None = None
    masks_by_type: dict[str, KeyMask | FullMask | None] = field(default_factory=dict)  # by layer type
    kernel: KernelSegments | None = None  # None if a full mask or the declared splits decide what attends
    values: dict[str, Ints] = field(default_factory=dict)  # see `Batch.token_values`
    position_restarts: Ints = field(default_factory=lambda: ints([]))  # the tokens that may have any position
    other_loss: Bools | None = None  # [rows]: the rows whose loss is on something other than their tokens

    @cached_property
    def masked(self) -> Bools:
        """The padding that a mask marks."""
        mask = self.key_mask or self.full_mask
        return mask.padding if mask else np.zeros(self.length, dtype=bool)

    @property
    def full_masks(self) -> list[FullMask]:
        masks = dict.fromkeys([self.full_mask, *self.masks_by_type.values()])
        return [mask for mask in masks if isinstance(mask, FullMask)]
