"""Rows that lie end to end in one array, and the index of a shard of them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core.layout.parts import Ids
from seqviz.core.layout.table import as_array
from seqviz.core.run_lengths import offsets
from seqviz.systems.token_rows import validation as rules
from seqviz.systems.token_rows.hashing import digest_tensor
from seqviz.systems.token_rows.validation import DIGEST_BYTES, require, require_each, require_tensor

_LARGEST_ID = 2**31 - 1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TokenRows:
    """N unpadded rows, each a prompt followed by its answer. The tensors are checked, never copied."""

    token_ids: Tensor  # int32 [tokens]
    row_offsets: Tensor  # int64 [N + 1]
    prompt_lengths: Tensor  # int32 [N]
    prompt_sha256: Tensor  # uint8 [N, 32]
    window_sha256: Tensor  # uint8 [N, 32]
    authority_sha256: Tensor  # uint8 [A, 2, 32]: component and work id
    row_authority_index: Tensor  # int32 [N]
    global_cursor_start: int = 0
    task_intent_targets: Tensor | None = None  # float32 [N, K]

    def __post_init__(self) -> None:
        self._check_tokens()
        rules.require_prompt_lengths(self.prompt_lengths, self.row_offsets, "prompt_lengths")
        rules.require_row_digests(self.prompt_sha256, self.window_sha256, len(self))
        self._check_authority()
        cursor = self.global_cursor_start
        require(rules.is_count(cursor), "cursor", f"global_cursor_start: {cursor!r} will not do. Give an int from 0.")
        if (intent := self.task_intent_targets) is not None:
            require_tensor(intent, "task_intent_targets", "intent", torch.float32, len(self), "K")
            require(intent.shape[1] > 0, "intent", "task_intent_targets: the rows are empty. Give values, or None.")
            require_each(intent.isfinite(), "task_intent_targets", "intent", "a value is NaN or infinite. Correct it.")

    def _check_tokens(self) -> None:
        tokens, edges = self.token_ids, self.row_offsets
        require_tensor(tokens, "token_ids", "tokens", torch.int32, "tokens")
        if len(tokens) and tokens.min() < 0:
            remedy = "a negative id could pass for an ignored target. Give ids from 0."
            require_each(tokens >= 0, "token_ids", "tokens", remedy)
        require_tensor(edges, "row_offsets", "offsets", torch.int64, "N + 1")
        require(len(edges) > 1, "offsets", "row_offsets: there are no rows. Give 0, then the end of each row.")
        first, last = int(edges[0]), int(edges[-1])
        require(
            (first, last) == (0, len(tokens)),
            "offset_ends",
            f"row_offsets: they run from {first:,} to {last:,}. Make them run from 0 to {len(tokens):,}, the "
            "token count.",
        )
        rules.require_rising(edges, "row_offsets", "row_widths")

    def _check_authority(self) -> None:
        table, index = self.authority_sha256, self.row_authority_index
        require_tensor(table, "authority_sha256", "authority_table", torch.uint8, "A", 2, DIGEST_BYTES)
        require(len(table) > 0, "authority_table", "authority_sha256: it is empty. Give at least one pair of digests.")
        require_tensor(index, "row_authority_index", "authority_index", torch.int32, len(self))
        remedy = f"authority_sha256 has no such entry. Use 0 to {len(table) - 1}."
        require_each((index >= 0) & (index < len(table)), "row_authority_index", "authority_index", remedy)

    @classmethod
    def from_pairs(cls, pairs: Sequence[tuple[Ids | Tensor, Ids | Tensor]], **fields: Any) -> "TokenRows":
        """From (prompt, answer) pairs of ids. `fields` replace the defaults.

        By default a row's two digests are the SHA-256 of its prompt and of the whole row, as int32, and every
        row points at one pair of zero digests.
        """
        parts = [int32_ids(ids, f"pairs[{row}]") for row, pair in enumerate(pairs) for ids in pair]
        require(len(parts) == 2 * len(pairs) > 0, "offsets", "pairs: give at least one row, as (prompt, answer).")
        tokens, edges = np.concatenate(parts), offsets([len(part) for part in parts])
        starts, ends = edges[:-1:2].tolist(), edges[2::2].tolist()
        defaults: Mapping[str, Any] = {
            "prompt_sha256": digest_tensor(hashlib.sha256(prompt.data).digest() for prompt in parts[::2]),
            "window_sha256": digest_tensor(
                hashlib.sha256(tokens[start:end].data).digest() for start, end in zip(starts, ends, strict=True)
            ),
            "authority_sha256": torch.zeros(1, 2, DIGEST_BYTES, dtype=torch.uint8),
            "row_authority_index": torch.zeros(len(pairs), dtype=torch.int32),
        }
        return cls(
            token_ids=torch.from_numpy(tokens),
            row_offsets=torch.tensor([0, *ends]),
            prompt_lengths=torch.tensor(np.diff(edges)[::2], dtype=torch.int32),
            **{**defaults, **fields},
        )

    def __len__(self) -> int:
        return len(self.row_offsets) - 1

    def __repr__(self) -> str:
        return f"<TokenRows: {len(self):,} rows, {len(self.token_ids):,} tokens>"

    def row_ids(self, row: int) -> Tensor:
        """A view of the row's prompt and answer."""
        rules.require_row(row, len(self))
        return self.token_ids[int(self.row_offsets[row]) : int(self.row_offsets[row + 1])]

    def prompt_ids(self, row: int) -> Tensor:
        """A view."""
        return self.row_ids(row)[: int(self.prompt_lengths[row])]

    def answer_ids(self, row: int) -> Tensor:
        """A view."""
        return self.row_ids(row)[int(self.prompt_lengths[row]) :]

    def geometry(self) -> "ShardGeometry":
        return ShardGeometry(
            token_offsets=self.row_offsets,
            prompt_lengths=self.prompt_lengths,
            prompt_sha256=self.prompt_sha256,
            window_sha256=self.window_sha256,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardGeometry:
    """The index of N rows without their tokens. N may be 0."""

    token_offsets: Tensor  # int64 [N + 1]
    prompt_lengths: Tensor  # int32 [N]
    prompt_sha256: Tensor  # uint8 [N, 32]
    window_sha256: Tensor  # uint8 [N, 32]

    def __post_init__(self) -> None:
        require_tensor(self.prompt_lengths, "prompt_lengths", "geometry", torch.int32, "N")
        require_tensor(self.token_offsets, "token_offsets", "geometry", torch.int64, len(self) + 1)
        require(self.token_offsets[0] == 0, "geometry", "token_offsets[0]: it is not 0. Start the offsets at 0.")
        rules.require_rising(self.token_offsets, "token_offsets", "geometry")
        rules.require_prompt_lengths(self.prompt_lengths, self.token_offsets, "geometry")
        rules.require_row_digests(self.prompt_sha256, self.window_sha256, len(self))

    def __len__(self) -> int:
        return len(self.prompt_lengths)


def int32_ids(ids: Ids | Tensor, name: str) -> np.ndarray:
    """A caller's ids, refused where the cast would change them."""
    problem = f"{name}: these are not token ids. Give a flat list of whole numbers from 0 to {_LARGEST_ID:,}."
    try:
        array = as_array(ids) if isinstance(ids, range) else np.asarray(ids.cpu() if isinstance(ids, Tensor) else ids)
    except (ValueError, TypeError, RuntimeError):
        array = np.array(None)
    whole = array.size == 0 or (array.dtype.kind in "iu" and array.min() >= 0 and array.max() <= _LARGEST_ID)
    require(array.ndim == 1 and whole, "tokens", problem)
    return array.astype(np.int32)
