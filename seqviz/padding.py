"""Adding and removing padding. See docs/systems/text.md and docs/systems/speculative.md."""

from seqviz.analysis.attention.grouped import repeat_kv
from seqviz.systems.speculative.removal import PaddingOffsets, Unpadded, padding_offsets, remove_padding
from seqviz.systems.text.collating import Collated, collate
from seqviz.systems.text.stacking import left_pad_stack

__all__ = [
    "Collated",
    "PaddingOffsets",
    "Unpadded",
    "collate",
    "left_pad_stack",
    "padding_offsets",
    "remove_padding",
    "repeat_kv",
]
