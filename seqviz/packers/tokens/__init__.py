"""`layout: tokens`: prompts and answers as padded, padding-free or naively concatenated rows."""

from seqviz.packers.tokens.batch import TokensBatch, pack
from seqviz.packers.tokens.schema import Schema

__all__ = ["Schema", "TokensBatch", "pack"]
