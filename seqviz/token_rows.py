"""Rows of a prompt and its answer in one flat array, and their file. docs/token-rows.md describes them."""

from seqviz.packers.token_rows.batch import as_batch
from seqviz.packers.token_rows.file import TokenRowFile, open_rows, save_rows
from seqviz.packers.token_rows.hashing import tensor_hash
from seqviz.packers.token_rows.rows import ShardGeometry, TokenRows
from seqviz.packers.token_rows.sealing import HashDomains, SealedPrompt, seal_prompt
from seqviz.packers.token_rows.sources import SourceRange
from seqviz.packers.token_rows.training import TrainingRow, training_row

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
