"""What each token can read on one layer, and how seqviz knows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from seqviz.core.layout import Layout, Severity
from seqviz.core.masks import Mask
from seqviz.core.masks.splits import split_blocks

Basis = Literal["specified", "given", "measured", "assumed"]
"""Computed from a config, read from a dump, recorded from a model, or inferred."""

LayerKind = Literal["attention", "recurrent", "convolution", "feed-forward"]


@dataclass(frozen=True, eq=False)
class Layer:
    """Layers that are alike share one of these, and so one mask. A state's mask is all that the state can carry."""

    make_mask: Callable[[], Mask]  # many commands never ask for it
    basis: Basis = "specified"
    kind: LayerKind = "attention"
    name: str = ""  # such as `sliding_attention`
    assumption: str = ""  # in words, where the basis is `assumed`
    needs: tuple[str, ...] = ()  # the facts without which the mask is only the likely one
    leak_severity: Severity = "error"
    leak_cause: str = "The mask joins samples"
    leak_fix: str = "Block every pair whose query and key lie in different samples."

    @cached_property
    def mask(self) -> Mask:
        return self.make_mask()


def declared_mask(layout: Layout) -> Mask:
    return Mask(layout.length, split_blocks(layout.document_lens, layout.splits.length, layout.splits.mode))
