"""Token rows as a batch: all of them, or a window onto a file."""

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
from seqviz.systems.token_rows.file import TokenRowFile, readable, unverified_rows, were_changed
from seqviz.systems.token_rows.training import training_row
from seqviz.systems.token_rows.validation import require_row

WINDOW_ROWS, WINDOW_TOKENS = 2_000, 2_000_000
_WHOLE_FILE_ROWS = 20_000

_DIGESTS = ("prompt_sha256", "window_sha256", "authority_sha256", "row_sha256")
_MOST_FINDINGS = 3


class Hashed(NamedTuple):
    """Rows as they are now, with their digests as they were written."""

    rows: TokenRows
    row_sha256: NDArray[np.uint8]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TokenRowsBatch(Batch):
    """Sample s is row `first_row + s`."""

    system: str = "token_rows"
    load: Callable[[], Hashed]  # views need only the layout, so a config's arrays are made late
    corrected_prompt: Callable[[int], Ids | None] = lambda _: None  # of a sample
    changed: Sequence[int] = ()  # the rows in this batch that fail their digests
    file: TokenRowFile | None = None
    first_row: int = 0

    @cached_property
    def hashed(self) -> Hashed:
        return self.load()

    @property
    def rows(self) -> TokenRows:
        return self.hashed.rows

    @property
    def window(self) -> range:
        """The numbers of the rows that the batch holds."""
        return range(self.first_row, self.first_row + self.layout.sample_count)

    @cached_property
    def whole(self) -> TokenRowFile:
        """The file, or the one that these rows would make."""
        return self.file or TokenRowFile(self.name, stored.all_arrays(*self.hashed))

    def row_fields(self, sample: int) -> dict[str, torch.Tensor]:
        """The training row, with its corrected forms only if it has a corrected prompt."""
        corrected = self.corrected_prompt(sample)
        fields = training_row(self.rows, sample, corrected_prompt_ids=() if corrected is None else corrected).tensors
        return {name: each for name, each in fields.items() if corrected is not None or "corrected" not in name}

    def to_dict(self) -> dict[str, Any]:
        arrays = stored.arrays_of(self.rows) | {"row_sha256": self.hashed.row_sha256}
        return {
            "rows": len(self.rows),
            "first_row": self.first_row,
            **{name: _hex(array) if name in _DIGESTS else array.tolist() for name, array in arrays.items()},
            "global_cursor_start": self.rows.global_cursor_start,
            "changed_rows": list(self.changed),
            "training_rows": [
                {name: each.tolist() for name, each in self.row_fields(sample).items()}
                for sample in range(len(self.rows))
            ],
        }

    def tensors(self) -> dict[str, torch.Tensor]:
        """Saved with `metadata()`, they are a token-row file."""
        arrays = stored.all_arrays(*self.hashed)
        return {name: torch.tensor(array, device=self.context.device) for name, array in arrays.items()}

    def verified_digest(self) -> bytes:
        if self.file is None or len(self.window) == len(self.file):
            return b""
        self.file.verify()
        return readable(self.file)["table_sha256"].tobytes()

    def side_outputs(self) -> dict[str, torch.Tensor]:
        return self.tensors()

    def metadata(self) -> dict[str, str]:
        return dict(stored.METADATA)


def _hex(digests: NDArray[np.uint8]) -> Any:
    return digests.tobytes().hex() if digests.ndim == 1 else [_hex(each) for each in digests]


def row_document(prompt: Ids, answer: Ids, repeat: int = 1) -> Document:
    """One row, of which only the answer is trained on."""
    parts = [TextPart(PROMPT, 0, prompt, trained=False), TextPart(ANSWER, 0, answer, trained=True)]
    return Document([text_split(parts)], repeat)


def rows_layout(documents: Sequence[Document], first_row: int = 0) -> Layout:
    """That of a padding-free batch, since the model shifts the targets. A later window names its rows."""
    layout = build_layout(documents, next_token_labels=True)
    if not first_row:
        return layout
    names = np.array([f"row {first_row + sample}" for sample in range(len(layout.splits))], dtype=object)
    return replace(layout, splits=replace(layout.splits, name=names))


def change_findings(layout: Layout, changed: Sequence[int], first_row: int = 0) -> Iterable[Finding]:
    groups = [[row] for row in changed] if len(changed) <= _MOST_FINDINGS else [list(changed)]
    for rows in groups:
        yield Finding(
            "token-row-changed",
            "error",
            f"{were_changed(rows).capitalize()} after hashing, so the model would not train on what was written.",
            "Restore the rows from their source, or hash them again.",
            tokens=span_tokens(*layout.sample_span(rows[0] - first_row)),
            topic="layout",
        )


def _layout_of(rows: TokenRows, first_row: int = 0) -> Layout:
    tokens, edges, lengths = rows.token_ids.numpy(), rows.row_offsets.tolist(), rows.prompt_lengths.tolist()
    documents = [
        row_document(tokens[start : start + length], tokens[start + length : stop])
        for (start, stop), length in zip(pairwise(edges), lengths, strict=True)
    ]
    return rows_layout(documents, first_row)


def as_batch(rows: TokenRows, name: str = "token rows") -> Batch:
    """The rows in the shared layout, for masks, figures, checks and comparisons."""
    return TokenRowsBatch(
        name=name,
        layout=_layout_of(rows),
        load=lambda: Hashed(rows, stored.row_digests(stored.arrays_of(rows), 0, len(rows))),
    )


def window_batch(file: TokenRowFile, row: int, context: PackContext) -> TokenRowsBatch:
    """The window that holds `row`. Changed rows become findings, unless they can no longer be laid out."""
    start, stop = _window(file, row)
    changed = file.changed_rows(start, stop)
    try:
        hashed = Hashed(*unverified_rows(file, start, stop))
    except SeqvizError:
        file.rows(start, stop)  # names the rows, where a change is the cause
        raise
    layout = _layout_of(hashed.rows, start)
    batch = TokenRowsBatch(
        name=file.name,
        layout=layout,
        findings=tuple(change_findings(layout, changed, start)),
        context=context,
        load=lambda: hashed,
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


def _window(file: TokenRowFile, row: int) -> tuple[int, int]:
    """Windows start at round numbers, unless long rows would then leave `row` out."""
    require_row(row, len(file))
    if len(file) <= _WHOLE_FILE_ROWS and file.token_count <= WINDOW_TOKENS:
        return 0, len(file)
    edges = readable(file)["row_offsets"]

    def stop_from(start: int) -> int:
        widths = np.diff(edges[start : start + WINDOW_ROWS + 1].clip(0, file.token_count)).clip(0)
        return start + max(1, int((np.cumsum(widths) <= WINDOW_TOKENS).sum()))

    start = row - row % WINDOW_ROWS
    return (start, stop_from(start)) if row < stop_from(start) else (row, stop_from(row))
