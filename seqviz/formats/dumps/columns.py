"""What a convention reads from a dump: the tokens, from which its layout is built, and the tensors' own claims."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from seqviz.core.layout import Kind, Modality
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.view import TokenView
from seqviz.core.run_lengths import Bools, Floats, Ints
from seqviz.formats.dumps.attention_mask import FullMask, KeyMask
from seqviz.formats.dumps.boundaries import Offsets
from seqviz.formats.dumps.causes import LeakCause

IMAGE = Kind(Modality.VISION, "image", grid=True)
VIDEO = Kind(Modality.VISION, "video", "frame", grid=True)
KEY_PREFIXES = {IMAGE: "image", VIDEO: "video"}
"""How transformers' keys for each kind start, as in `image_grid_thw` and `video_token_id`."""


@dataclass(frozen=True, eq=False)
class KernelSegments:
    """Without a 4D mask: the segments within which the kernel attends, and why they may differ from the documents."""

    boundaries: Boundaries
    cause: LeakCause | None = None
    needs: tuple[str, ...] = ()  # the facts without which this is only the likely case
    unreached: Bools | None = None  # tokens that lie in no segment
    assumption: str = ""  # beyond the model and the kernel


@dataclass(frozen=True, eq=False, kw_only=True)
class DumpColumns(TokenView):
    pre_shifted: bool = True
    causal: bool = True
    timesteps: Floats | None = None
    offsets: Offsets | None = None
    boundaries_by_role: dict[str, Boundaries] = field(default_factory=dict)  # what each tensor claims
    key_mask: KeyMask | None = None
    full_mask: FullMask | None = None
    masks_by_type: dict[str, KeyMask | FullMask | None] = field(default_factory=dict)  # of layer
    kernel: KernelSegments | None = None
    values: dict[str, Ints] = field(default_factory=dict)  # see `Batch.token_values`
    other_loss: Bools | None = None  # the rows that learn from something which is no token of theirs

    @cached_property
    def masked(self) -> Bools:
        """The padding that a mask marks."""
        mask = self.key_mask or self.full_mask
        return mask.padding if mask else np.zeros(self.length, dtype=bool)

    @property
    def full_masks(self) -> list[FullMask]:
        masks = dict.fromkeys([self.full_mask, *self.masks_by_type.values()])
        return [mask for mask in masks if isinstance(mask, FullMask)]
