"""Prompt-and-answer rows in one flat array, and their file format. docs/systems/token-rows.md describes them."""

from seqviz.systems.token_rows.arrays import ShardGeometry, TokenRows
from seqviz.systems.token_rows.file import TokenRowFile, open_rows, save_rows
from seqviz.systems.token_rows.hashing import tensor_hash
from seqviz.systems.token_rows.sealing import HashDomains, SealedPrompt, seal_prompt
from seqviz.systems.token_rows.sources import SourceRange
from seqviz.systems.token_rows.training import TrainingRow, training_row
from seqviz.systems.token_rows.window import as_batch

__all__ = [
    "HashDomains",
    "SealedPrompt",
    "ShardGeometry",
    "SourceRange",
    "TokenRowFile",
    "TokenRows",
    "TrainingRow",
    "as_batch",
    "open_rows",
    "save_rows",
    "seal_prompt",
    "tensor_hash",
    "training_row",
]
