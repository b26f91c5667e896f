"""Lays out token rows as a `Batch`, which masks, figures and checks work on.

A large file is never read whole. Its batch is a window: a few thousand consecutive rows.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Document, Finding, Layout, build_layout
from seqviz.core.layout.findings import span_tokens
from seqviz.core.layout.parts import Ids
from seqviz.core.layout.text import ANSWER, PROMPT, TextPart, text_split
from seqviz.systems.token_rows import stored
from seqviz.systems.token_rows.arrays import TokenRows
from seqviz.systems.token_rows.file import (
    TokenRowFile,
    describe_changed_rows,
    read_unverified_rows,
    readable_arrays,
    row_lengths,
)
from seqviz.systems.token_rows.training import training_row
from seqviz.systems.token_rows.validation import require_row

# The most that a window holds, unless one row alone is longer.
WINDOW_ROWS = 2_000
WINDOW_TOKENS = 2_000_000
# A file of up to this many rows, and `WINDOW_TOKENS` tokens, needs no window.
_MAX_ROWS_READ_WHOLE = 20_000

_DIGEST_FIELDS = ("prompt_sha256", "window_sha256", "authority_sha256", "row_sha256")
_MAX_SEPARATE_FINDINGS = 3


class HashedRows(NamedTuple):
    """Rows as they are now, with their digests as they were written. The two differ where a row was changed."""

    rows: TokenRows
    row_sha256: NDArray[np.uint8]  # [rows, 32]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TokenRowsBatch(Batch):
    """Token rows as a batch. Sample `s` of the layout is row `first_row + s` of the file."""

    system: str = "token_rows"
    # Most views need only the layout, so a config's arrays are not built and hashed until they are needed.
    load_rows: Callable[[], HashedRows]
    corrected_prompt: Callable[[int], Ids | None] = lambda sample: None
    changed: Sequence[int] = ()  # the rows in the window that no longer match their digests
    file: TokenRowFile | None = None  # None if the rows came from a config or from memory
    first_row: int = 0

    @cached_property
    def hashed_rows(self) -> HashedRows:
        return self.load_rows()

    @property
    def rows(self) -> TokenRows:
        return self.hashed_rows.rows

    @property
    def window(self) -> range:
        """The numbers, in the file, of the rows that the batch holds."""
        return range(self.first_row, self.first_row + self.layout.sample_count)

    @cached_property
    def as_file(self) -> TokenRowFile:
        """The whole file that the rows came from or, if there is none, the file that they would make."""
        return self.file or TokenRowFile(self.name, stored.file_arrays(*self.hashed_rows))

    def training_tensors(self, sample: int) -> dict[str, torch.Tensor]:
        """Return a sample's `training_row`. Its `corrected_` fields are left out if it has no corrected prompt."""
        corrected_prompt = self.corrected_prompt(sample)
        if corrected_prompt is not None:
            return dict(training_row(self.rows, sample, corrected_prompt_ids=corrected_prompt).tensors)
        tensors = training_row(self.rows, sample).tensors
        return {name: tensor for name, tensor in tensors.items() if not name.startswith("corrected_")}

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {"rows": len(self.rows), "first_row": self.first_row}
        arrays = stored.field_arrays(self.rows) | {"row_sha256": self.hashed_rows.row_sha256}
        for name, array in arrays.items():
            data[name] = _hex_digests(array) if name in _DIGEST_FIELDS else array.tolist()
        data["global_cursor_start"] = self.rows.global_cursor_start  # a number, not an array of one
        data["changed_rows"] = list(self.changed)
        data["training_rows"] = [
            {name: tensor.tolist() for name, tensor in self.training_tensors(sample).items()}
            for sample in range(len(self.rows))
        ]
        return data

    def tensors(self) -> dict[str, torch.Tensor]:
        """Return the tensors that make a token-row file when they are saved with `metadata()`."""
        arrays = stored.file_arrays(*self.hashed_rows)
        return {name: torch.tensor(array, device=self.context.device) for name, array in arrays.items()}

    def verified_digest(self) -> bytes:
        """If the batch is only a window, verify the whole file and return the digest of all its rows."""
        if self.file is None or len(self.window) == len(self.file):
            return b""
        self.file.verify()
        return readable_arrays(self.file)["table_sha256"].tobytes()

    def side_outputs(self) -> dict[str, torch.Tensor]:
        return self.tensors()

    def metadata(self) -> dict[str, str]:
        return dict(stored.METADATA)


def _hex_digests(digests: NDArray[np.uint8]) -> Any:
    """Turn a [..., 32] array into nested lists of hex strings."""
    if digests.ndim == 1:
        return digests.tobytes().hex()
    return [_hex_digests(part) for part in digests]


def row_document(prompt: Ids, answer: Ids, repeat: int = 1) -> Document:
    """Describe one row for the layout. Only its answer is trained on."""
    parts = [TextPart(PROMPT, 0, prompt, trained=False), TextPart(ANSWER, 0, answer, trained=True)]
    return Document([text_split(parts)], repeat)


def rows_layout(documents: Sequence[Document], first_row: int = 0) -> Layout:
    """Lay out rows as a padding-free batch: every row is causal, and sees no other row."""
    layout = build_layout(documents, next_token_labels=True)
    if first_row == 0:
        return layout
    # In a later window sample 0 is not row 0, so every sample is named after its row.
    names = np.array([f"row {first_row + sample}" for sample in range(len(layout.splits))], dtype=object)
    return replace(layout, splits=replace(layout.splits, name=names))


def changed_row_findings(layout: Layout, changed: Sequence[int], first_row: int = 0) -> Iterable[Finding]:
    """Yield an error for every changed row or, if they are many, one error for all of them."""
    groups = [[row] for row in changed] if len(changed) <= _MAX_SEPARATE_FINDINGS else [list(changed)]
    for rows in groups:
        yield Finding(
            "token-row-changed",
            "error",
            f"{describe_changed_rows(rows).capitalize()} after hashing, so the model would not train on what was "
            "written.",
            "Restore the rows from their source, or hash them again.",
            tokens=span_tokens(*layout.sample_span(rows[0] - first_row)),
            topic="layout",
        )


def _documents(rows: TokenRows) -> list[Document]:
    token_ids = rows.token_ids.numpy()
    row_spans = pairwise(rows.row_offsets.tolist())
    documents = []
    for (start, stop), prompt_length in zip(row_spans, rows.prompt_lengths.tolist(), strict=True):
        answer_start = start + prompt_length
        documents.append(row_document(token_ids[start:answer_start], token_ids[answer_start:stop]))
    return documents


def as_batch(rows: TokenRows, name: str = "token rows") -> Batch:
    """Lay out token rows as a `seqviz.Batch`, for masks, figures, checks and comparisons.

    Args:
        rows: The rows.
        name: What figures and messages call the batch.

    Returns:
        A batch in which every row is one causal sample, whose positions count from 0.

    Raises:
        SeqvizError: If the rows have more tokens than a batch may have.

    Example:
        >>> from seqviz import token_rows
        >>> batch = token_rows.as_batch(token_rows.TokenRows.from_pairs([([3, 10], [24]), ([38], [45])]))
        >>> batch.layout.sample_count, batch.layout.length
        (2, 5)
    """

    def load_rows() -> HashedRows:
        return HashedRows(rows, stored.row_digests(stored.field_arrays(rows), 0, len(rows)))

    return TokenRowsBatch(name=name, layout=rows_layout(_documents(rows)), load_rows=load_rows)


def window_batch(file: TokenRowFile, row: int, context: PackContext) -> TokenRowsBatch:
    """Read the window that holds `row`. Changed rows become findings, unless they are too damaged to lay out."""
    start, stop = _window_around(file, row)
    changed = file.changed_rows(start, stop)
    try:
        hashed_rows = HashedRows(*read_unverified_rows(file, start, stop))
    except SeqvizError:
        # If a change is why the rows are not valid, this raises a more useful error, which names the changed rows.
        file.rows(start, stop)
        raise
    layout = rows_layout(_documents(hashed_rows.rows), start)
    batch = TokenRowsBatch(
        name=file.name,
        layout=layout,
        findings=tuple(changed_row_findings(layout, changed, start)),
        context=context,
        load_rows=lambda: hashed_rows,
        changed=changed,
        file=file,
        first_row=start,
    )
    if stop - start == len(file):
        return batch
    note = Finding(
        "token-rows-window",
        "note",
        f"Only rows {start:,} to {stop - 1:,} of the file's {len(file):,} are read and verified. "
        f"Sample 0 is row {start:,}.",
        "The Token rows page moves this window, and verifies the whole file.",
        topic="layout",
    )
    return replace(batch, name=f"{file.name} · rows {start:,}–{stop - 1:,}", findings=(*batch.findings, note))


def _window_around(file: TokenRowFile, row: int) -> tuple[int, int]:
    """Return the first row of the window that holds `row`, and the row after its last."""
    require_row(row, len(file))
    if len(file) <= _MAX_ROWS_READ_WHOLE and file.token_count <= WINDOW_TOKENS:
        return 0, len(file)
    # A window starts at a round number, unless its rows are so long that it would end before `row`.
    start = row - row % WINDOW_ROWS
    if _window_stop(file, start) <= row:
        start = row
    return start, _window_stop(file, start)


def _window_stop(file: TokenRowFile, start: int) -> int:
    running_token_counts = np.cumsum(row_lengths(file, start, start + WINDOW_ROWS))
    rows_that_fit = int((running_token_counts <= WINDOW_TOKENS).sum())
    return start + max(1, rows_that_fit)
