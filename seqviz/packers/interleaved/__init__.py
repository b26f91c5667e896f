"""`layout: interleaved`: text, images and video in any order, as ByteDance's BAGEL packs them."""

from seqviz.packers.interleaved.batch import InterleavedBatch, pack
from seqviz.packers.interleaved.schema import Schema

__all__ = ["InterleavedBatch", "Schema", "pack"]
