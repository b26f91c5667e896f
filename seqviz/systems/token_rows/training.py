"""Turns one token row into the inputs and targets that a trainer takes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.parts import IGNORE, Ids
from seqviz.systems.token_rows.arrays import TokenRows, int32_ids
from seqviz.systems.token_rows.validation import require_row


@dataclass(frozen=True, eq=False)
class TrainingRow(Mapping[str, Any]):
    """One row for a trainer, as `training_row` makes it. It is a mapping of its metadata and of its fields as lists.

    Two rows that both have a `source_row_sha256` are equal when that is equal. Otherwise their contents decide.

    Attributes:
        tensors: The fields as tensors. They are int64, except for the float32 `task_intent_targets`.
        metadata: The caller's other values. A field hides a value of the same name.
        source_row_sha256: The caller's identifier for the row, or None.
        batch: The `TokenRows` that the row came from, or None.
        row: The row's number in `batch`, or None.

    Example:
        >>> from seqviz import token_rows
        >>> rows = token_rows.TokenRows.from_pairs([([3, 10], [24])])
        >>> row = token_rows.training_row(rows, 0, metadata={"split": "train"})
        >>> row["split"], row["input_ids"], row.tensors["input_ids"]
        ('train', [3, 10, 24], tensor([ 3, 10, 24]))
    """

    tensors: Mapping[str, Tensor]
    metadata: Mapping[str, Any]
    source_row_sha256: str | None = None
    batch: TokenRows | None = None
    row: int | None = None

    def __post_init__(self) -> None:
        if (self.batch is None) != (self.row is None):
            raise SeqvizError("A row's link needs both `batch` and `row`. Give both, or neither.", code="row_index")
        if self.batch is not None:
            require_row(self.row, len(self.batch))

    def __getitem__(self, key: str) -> Any:
        return self.tensors[key].tolist() if key in self.tensors else self.metadata[key]

    def __iter__(self) -> Iterator[str]:
        return iter({**self.metadata, **self.tensors})

    def __len__(self) -> int:
        return len({*self.metadata, *self.tensors})

    def __eq__(self, other: object) -> bool:
        if isinstance(other, TrainingRow) and self.source_row_sha256 and other.source_row_sha256:
            return self.source_row_sha256 == other.source_row_sha256
        return super().__eq__(other)


def training_row(
    batch: TokenRows,
    row: int,
    *,
    corrected_prompt_ids: Ids | Tensor = (),
    metadata: Mapping[str, Any] | None = None,
    source_row_sha256: str | None = None,
) -> TrainingRow:
    """Build the inputs and targets of one row, both with its own prompt and with a corrected one.

    The targets are -100 under the prompt, and then the answer. They are not shifted, because the model shifts them.

    Args:
        batch: The rows.
        row: The row's number, from 0.
        corrected_prompt_ids: Another prompt for the same answer. It may be empty.
        metadata: Other values that the result should carry.
        source_row_sha256: Your identifier for the row, which decides whether two results are equal.

    Returns:
        A mapping of `prompt_ids`, `answer_ids`, `input_ids`, `target_ids`, `corrected_prompt_ids`,
        `corrected_input_ids` and `corrected_target_ids`, and of `task_intent_targets` if the rows have them.

    Raises:
        SeqvizError: If there is no such row, or `corrected_prompt_ids` are not token ids.

    Example:
        >>> from seqviz import token_rows
        >>> rows = token_rows.TokenRows.from_pairs([([3, 10, 17], [24, 31])])
        >>> row = token_rows.training_row(rows, 0, corrected_prompt_ids=[900])
        >>> row["target_ids"]
        [-100, -100, -100, 24, 31]
        >>> row["corrected_input_ids"]
        [900, 24, 31]
    """
    prompt, answer = batch.prompt_ids(row).long(), batch.answer_ids(row).long()
    corrected_prompt = torch.from_numpy(int32_ids(corrected_prompt_ids, "corrected_prompt_ids")).long()
    tensors = {
        "prompt_ids": prompt,
        "answer_ids": answer,
        "corrected_prompt_ids": corrected_prompt,
        "input_ids": torch.cat([prompt, answer]),
        "target_ids": torch.cat([torch.full_like(prompt, IGNORE), answer]),
        "corrected_input_ids": torch.cat([corrected_prompt, answer]),
        "corrected_target_ids": torch.cat([torch.full_like(corrected_prompt, IGNORE), answer]),
    }
    if batch.task_intent_targets is not None:
        tensors["task_intent_targets"] = batch.task_intent_targets[row].clone()
    return TrainingRow(tensors, dict(metadata or {}), source_row_sha256, batch, row)
