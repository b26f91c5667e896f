"""`layout: cosmos`: the sequence packer of NVIDIA Cosmos."""

from seqviz.packers.cosmos.batch import CosmosBatch, pack
from seqviz.packers.cosmos.schema import Schema

__all__ = ["CosmosBatch", "Schema", "pack"]
