"""Adding and removing padding. See docs/tokens.md and docs/speculative.md."""

from seqviz.attention.grouped import repeat_kv
from seqviz.packers.padded import left_pad_stack
from seqviz.packers.speculative.removal import PaddingOffsets, Unpadded, padding_offsets, remove_padding
from seqviz.packers.tokens.collating import Collated, collate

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
