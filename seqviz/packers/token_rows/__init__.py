"""`layout: token_rows`: rows of a prompt and its answer in one flat array."""

from seqviz.packers.token_rows.configured import pack
from seqviz.packers.token_rows.schema import Schema

__all__ = ["Schema", "pack"]
