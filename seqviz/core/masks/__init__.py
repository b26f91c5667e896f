"""Attention masks as disjoint blocks. Nothing here builds N × N."""

from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.mask import Mask

__all__ = ["Blocks", "Mask", "Reason"]
