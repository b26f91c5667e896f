"""`layout: speculative`: padding removal for a step of speculative decoding, after FastDeploy."""

from seqviz.packers.speculative.batch import SpeculativeBatch, pack
from seqviz.packers.speculative.schema import Schema

__all__ = ["Schema", "SpeculativeBatch", "pack"]
