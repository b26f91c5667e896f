"""`layout: audio`: the batch collator of Boson AI's Higgs-Audio."""

from seqviz.packers.audio.configured import pack
from seqviz.packers.audio.schema import Schema

__all__ = ["Schema", "pack"]
