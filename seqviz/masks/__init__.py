"""Attention masks as disjoint blocks. Nothing here builds N × N."""

from seqviz.masks.blocks import Blocks, Reason
from seqviz.masks.mask import Mask

__all__ = ["Blocks", "Mask", "Reason"]
