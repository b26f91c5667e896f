"""What each token can read on one layer, and how seqviz knows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from seqviz.core.layout import Layout, Severity
from seqviz.core.masks import Mask
from seqviz.core.masks.mask import AppliedRule
from seqviz.core.masks.splits import split_blocks

Basis = Literal["specified", "given", "measured", "assumed"]
"""Computed from a config, read from a dump, recorded from a model, or inferred."""

LayerKind = Literal["attention", "recurrent", "convolution", "feed-forward"]


@dataclass(frozen=True, eq=False)
class Layer:
    """How tokens read one another on one layer. Layers that are alike share one `Layer`, and so one mask.

    For a recurrent or convolutional layer, the mask holds every pair that the layer's state could connect.
    """

    make_mask: Callable[[], Mask]  # called on first use, because many commands never need the mask
    basis: Basis = "specified"
    kind: LayerKind = "attention"
    name: str = ""  # such as `sliding_attention`
    assumption: str = ""  # what was assumed, in words for the user, if the basis is `assumed`
    needs: tuple[str, ...] = ()  # the missing fields of the model config that would make the mask certain
    undecided: str = ""  # what is needed before a batch with this layer can pass, if its mask cannot be judged
    # `make_mask` gives the pairs that any head allows. Where heads differ, this gives the pairs that all of them do.
    make_every_head: Callable[[], Mask] | None = None
    # What the layer should allow, where its source knows more than the layout's splits and the model config say.
    make_intended: Callable[[], Mask] | None = None
    # How to report a leak on this layer.
    leak_severity: Severity = "error"
    leak_cause: str = "The mask joins samples"
    leak_fix: str = "Block every pair whose query and key lie in different samples."

    @cached_property
    def mask(self) -> Mask:
        return self.make_mask()

    @property
    def rule(self) -> AppliedRule | None:
        """The rule that the user wrote this layer's mask as, if any. Such a mask is its own intended mask."""
        return self.mask.rule if self.basis == "specified" else None


def declared_mask(layout: Layout) -> Mask:
    return Mask(layout.length, split_blocks(layout.document_lens, layout.splits.length, layout.splits.mode))
