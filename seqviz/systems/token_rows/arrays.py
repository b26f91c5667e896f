"""Token rows in memory: `TokenRows` holds the rows, and `ShardGeometry` only their index."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.parts import Ids
from seqviz.core.layout.table import as_array
from seqviz.core.run_lengths import offsets
from seqviz.systems.token_rows.hashing import stack_digests
from seqviz.systems.token_rows.validation import (
    DIGEST_BYTES,
    require,
    require_all,
    require_count,
    require_increasing,
    require_prompt_lengths,
    require_row,
    require_row_digests,
    require_tensor,
)

_MAX_TOKEN_ID = 2**31 - 1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TokenRows:
    """N rows that lie end to end in one array, without padding. Every row is a prompt followed by its answer.

    `from_pairs` is the easy way to make one. The constructor takes contiguous CPU tensors of exactly these dtypes,
    and validates them without copying them. The digests, the cursor and the intent targets are the caller's own:
    seqviz carries them, and gives them no meaning.

    Args:
        token_ids: int32 [tokens]. None may be negative.
        row_offsets: int64 [N + 1]. Row r is `token_ids[row_offsets[r] : row_offsets[r + 1]]`.
        prompt_lengths: int32 [N]. How many of a row's tokens are its prompt. The rest are its answer.
        prompt_sha256: uint8 [N, 32]. A digest that identifies every prompt.
        window_sha256: uint8 [N, 32]. A digest that identifies every whole row.
        authority_sha256: uint8 [A, 2, 32]. A table of where rows came from: a component's digest and a work id.
        row_authority_index: int32 [N]. Every row's entry in that table.
        global_cursor_start: The place of these rows in their corpus.
        task_intent_targets: float32 [N, K]. Optional numbers that travel beside every row.

    Raises:
        SeqvizError: If a field has the wrong type or shape, or contradicts another. Its `code` names the rule.

    Example:
        >>> from seqviz import token_rows
        >>> rows = token_rows.TokenRows.from_pairs([([3, 10, 17], [24, 31]), ([38], [45])])
        >>> rows.token_ids.tolist()
        [3, 10, 17, 24, 31, 38, 45]
        >>> rows.row_offsets.tolist(), rows.prompt_lengths.tolist()
        ([0, 5, 7], [3, 1])
    """

    token_ids: Tensor
    row_offsets: Tensor
    prompt_lengths: Tensor
    prompt_sha256: Tensor
    window_sha256: Tensor
    authority_sha256: Tensor
    row_authority_index: Tensor
    global_cursor_start: int = 0
    task_intent_targets: Tensor | None = None

    def __post_init__(self) -> None:
        self._check_tokens()
        self._check_offsets()
        require_prompt_lengths(self.prompt_lengths, self.row_offsets, code="prompt_lengths")
        require_row_digests(self.prompt_sha256, self.window_sha256, len(self))
        self._check_authority()
        require_count(self.global_cursor_start, "global_cursor_start", code="cursor")
        self._check_intent_targets()

    def _check_tokens(self) -> None:
        require_tensor(self.token_ids, "token_ids", torch.int32, ["tokens"], code="tokens")
        # `min` comes first, so that valid rows need no boolean tensor as long as all their tokens.
        if len(self.token_ids) and self.token_ids.min() < 0:
            message = "a negative id could pass for an ignored target. Give ids from 0."
            require_all(self.token_ids >= 0, "token_ids", message, code="tokens")

    def _check_offsets(self) -> None:
        require_tensor(self.row_offsets, "row_offsets", torch.int64, ["N + 1"], code="offsets")
        if len(self.row_offsets) < 2:
            raise SeqvizError("row_offsets: there are no rows. Give 0, then the end of each row.", code="offsets")
        first, last = int(self.row_offsets[0]), int(self.row_offsets[-1])
        if first != 0 or last != len(self.token_ids):
            raise SeqvizError(
                f"row_offsets: they run from {first:,} to {last:,}. Make them run from 0 to {len(self.token_ids):,}, "
                "the token count.",
                code="offset_ends",
            )
        require_increasing(self.row_offsets, "row_offsets", code="row_widths")

    def _check_authority(self) -> None:
        table, index = self.authority_sha256, self.row_authority_index
        require_tensor(table, "authority_sha256", torch.uint8, ["A", 2, DIGEST_BYTES], code="authority_table")
        if not len(table):
            raise SeqvizError(
                "authority_sha256: it is empty. Give at least one pair of digests.", code="authority_table"
            )
        require_tensor(index, "row_authority_index", torch.int32, [len(self)], code="authority_index")
        message = f"authority_sha256 has no such entry. Use 0 to {len(table) - 1}."
        require_all((index >= 0) & (index < len(table)), "row_authority_index", message, code="authority_index")

    def _check_intent_targets(self) -> None:
        targets = self.task_intent_targets
        if targets is None:
            return
        require_tensor(targets, "task_intent_targets", torch.float32, [len(self), "K"], code="intent")
        require(targets.shape[1] > 0, "task_intent_targets: the rows are empty. Give values, or None.", code="intent")
        require_all(targets.isfinite(), "task_intent_targets", "a value is NaN or infinite. Correct it.", code="intent")

    @classmethod
    def from_pairs(cls, pairs: Sequence[tuple[Ids | Tensor, Ids | Tensor]], **fields: Any) -> "TokenRows":
        """Make rows from prompts and answers.

        Args:
            pairs: The `(prompt ids, answer ids)` of every row, as lists, arrays or tensors.
            **fields: Other arguments of the constructor, which replace the defaults. By default `prompt_sha256` and
                `window_sha256` are the SHA-256 of the prompt and of the whole row, as int32, and the authority table
                has one pair of zero digests.

        Returns:
            The rows, with a copy of the ids.

        Raises:
            SeqvizError: If there are no pairs, a prompt or an answer is empty, an id is not from 0 to 2³¹ − 1, or one
                of `fields` is not valid.

        Example:
            >>> from seqviz import token_rows
            >>> token_rows.TokenRows.from_pairs([([3, 10], [24]), ([38], [45])], global_cursor_start=1_000)
            <TokenRows: 2 rows, 5 tokens>
        """
        # Prompts and answers alternate in `parts`.
        parts = [int32_ids(ids, f"pairs[{row}]") for row, pair in enumerate(pairs) for ids in pair]
        if not parts or len(parts) != 2 * len(pairs):
            raise SeqvizError("pairs: give at least one row, as (prompt, answer).", code="offsets")
        prompts = parts[::2]
        token_ids = np.concatenate(parts)
        row_offsets = offsets([len(part) for part in parts])[::2].tolist()
        defaults: dict[str, Any] = {
            "prompt_sha256": stack_digests(hashlib.sha256(prompt.data).digest() for prompt in prompts),
            "window_sha256": stack_digests(
                hashlib.sha256(token_ids[start:end].data).digest() for start, end in pairwise(row_offsets)
            ),
            "authority_sha256": torch.zeros(1, 2, DIGEST_BYTES, dtype=torch.uint8),
            "row_authority_index": torch.zeros(len(pairs), dtype=torch.int32),
        }
        return cls(
            token_ids=torch.from_numpy(token_ids),
            row_offsets=torch.tensor(row_offsets),
            prompt_lengths=torch.tensor([len(prompt) for prompt in prompts], dtype=torch.int32),
            **(defaults | fields),
        )

    def __len__(self) -> int:
        return len(self.row_offsets) - 1

    def __repr__(self) -> str:
        return f"<TokenRows: {len(self):,} rows, {len(self.token_ids):,} tokens>"

    def row_ids(self, row: int) -> Tensor:
        """Return a row's prompt followed by its answer.

        Args:
            row: The row's number, from 0.

        Returns:
            A view into `token_ids`, not a copy.

        Raises:
            SeqvizError: If there is no such row.

        Example:
            >>> from seqviz import token_rows
            >>> token_rows.TokenRows.from_pairs([([3, 10], [24])]).row_ids(0).tolist()
            [3, 10, 24]
        """
        require_row(row, len(self))
        return self.token_ids[int(self.row_offsets[row]) : int(self.row_offsets[row + 1])]

    def prompt_ids(self, row: int) -> Tensor:
        """Return a row's prompt.

        Args:
            row: The row's number, from 0.

        Returns:
            A view into `token_ids`, not a copy.

        Raises:
            SeqvizError: If there is no such row.

        Example:
            >>> from seqviz import token_rows
            >>> token_rows.TokenRows.from_pairs([([3, 10], [24])]).prompt_ids(0).tolist()
            [3, 10]
        """
        return self.row_ids(row)[: int(self.prompt_lengths[row])]

    def answer_ids(self, row: int) -> Tensor:
        """Return a row's answer.

        Args:
            row: The row's number, from 0.

        Returns:
            A view into `token_ids`, not a copy.

        Raises:
            SeqvizError: If there is no such row.

        Example:
            >>> from seqviz import token_rows
            >>> token_rows.TokenRows.from_pairs([([3, 10], [24])]).answer_ids(0).tolist()
            [24]
        """
        return self.row_ids(row)[int(self.prompt_lengths[row]) :]

    def geometry(self) -> "ShardGeometry":
        """Return the index of these rows, without their tokens.

        Returns:
            The offsets, the prompt lengths and the two digests of every row. The tensors are shared, not copied.

        Example:
            >>> from seqviz import token_rows
            >>> token_rows.TokenRows.from_pairs([([3, 10], [24]), ([38], [45])]).geometry().token_offsets.tolist()
            [0, 3, 5]
        """
        return ShardGeometry(
            token_offsets=self.row_offsets,
            prompt_lengths=self.prompt_lengths,
            prompt_sha256=self.prompt_sha256,
            window_sha256=self.window_sha256,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardGeometry:
    """The index of a shard of N rows, without their tokens. Unlike `TokenRows`, it may have no rows.

    Args:
        token_offsets: int64 [N + 1]. Where every row starts, from 0, and then where the last one ends.
        prompt_lengths: int32 [N]. How many of a row's tokens are its prompt.
        prompt_sha256: uint8 [N, 32]. A digest that identifies every prompt.
        window_sha256: uint8 [N, 32]. A digest that identifies every whole row.

    Raises:
        SeqvizError: If a field is not a contiguous CPU tensor of its dtype and shape, the offsets do not increase from
            0, or a row lacks a prompt or an answer.

    Example:
        >>> import torch
        >>> from seqviz import token_rows
        >>> digests = torch.zeros(2, 32, dtype=torch.uint8)
        >>> geometry = token_rows.ShardGeometry(
        ...     token_offsets=torch.tensor([0, 5, 7]),
        ...     prompt_lengths=torch.tensor([3, 1], dtype=torch.int32),
        ...     prompt_sha256=digests,
        ...     window_sha256=digests,
        ... )
        >>> len(geometry)
        2
    """

    token_offsets: Tensor
    prompt_lengths: Tensor
    prompt_sha256: Tensor
    window_sha256: Tensor

    def __post_init__(self) -> None:
        require_tensor(self.prompt_lengths, "prompt_lengths", torch.int32, ["N"], code="geometry")
        require_tensor(self.token_offsets, "token_offsets", torch.int64, [len(self) + 1], code="geometry")
        require(self.token_offsets[0] == 0, "token_offsets[0]: it is not 0. Start the offsets at 0.", code="geometry")
        require_increasing(self.token_offsets, "token_offsets", code="geometry")
        require_prompt_lengths(self.prompt_lengths, self.token_offsets, code="geometry")
        require_row_digests(self.prompt_sha256, self.window_sha256, len(self))

    def __len__(self) -> int:
        return len(self.prompt_lengths)


def int32_ids(ids: Ids | Tensor, name: str) -> NDArray[np.int32]:
    """Copy a caller's token ids to int32. Ids that the cast would change, and negative ones, are refused."""
    message = f"{name}: these are not token ids. Give a flat list of whole numbers from 0 to {_MAX_TOKEN_ID:,}."
    try:
        values = ids.cpu() if isinstance(ids, Tensor) else ids
        array = as_array(values) if isinstance(values, range) else np.asarray(values)
    except (ValueError, TypeError, RuntimeError):
        raise SeqvizError(message, code="tokens") from None
    require(array.ndim == 1, message, code="tokens")
    # An empty list becomes an array of floats, which is fine.
    if array.size:
        require(array.dtype.kind in "iu" and array.min() >= 0 and array.max() <= _MAX_TOKEN_ID, message, code="tokens")
    return array.astype(np.int32)
