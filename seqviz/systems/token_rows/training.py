"""One row as a trainer takes it: inputs and targets, with its own prompt and with a corrected one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seqviz.core.layout.parts import IGNORE, Ids
from seqviz.systems.token_rows.arrays import TokenRows, int32_ids
from seqviz.systems.token_rows.validation import require, require_row


@dataclass(frozen=True, eq=False)
class TrainingRow(Mapping[str, Any]):
    """A mapping of the metadata and the row's fields as lists. `tensors` holds the same fields."""

    tensors: Mapping[str, Tensor]  # int64, but for the float32 task_intent_targets
    metadata: Mapping[str, Any]
    source_row_sha256: str | None = None  # the caller's name for the row, which decides equality
    batch: TokenRows | None = None
    row: int | None = None

    def __post_init__(self) -> None:
        linked = (self.batch is None) == (self.row is None)
        require(linked, "row_index", "A row's link needs both `batch` and `row`. Give both, or neither.")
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
    """Targets are -100 under the prompt, then the answer. They are not shifted."""
    prompt, answer = batch.prompt_ids(row).long(), batch.answer_ids(row).long()
    corrected = torch.from_numpy(int32_ids(corrected_prompt_ids, "corrected_prompt_ids")).long()
    tensors = {"prompt_ids": prompt, "answer_ids": answer, "corrected_prompt_ids": corrected}
    for prefix, opening in (("", prompt), ("corrected_", corrected)):
        tensors[f"{prefix}input_ids"] = torch.cat([opening, answer])
        tensors[f"{prefix}target_ids"] = torch.cat([torch.full_like(opening, IGNORE), answer])
    if batch.task_intent_targets is not None:
        tensors["task_intent_targets"] = batch.task_intent_targets[row].clone()
    return TrainingRow(tensors, dict(metadata or {}), source_row_sha256, batch, row)
