"""The order in which a batch is read: row by row, by preference pair (DPO), or by group of completions (GRPO)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout.completions import Completions, shared_prefix
from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import Ints


@dataclass(frozen=True)
class Passage:
    """A span of tokens within one row, shown under one title."""

    title: str
    start: int
    stop: int
    row: int
    copies: tuple[int, ...] = ()  # for a shared prompt, which is shown once: where it starts in every row
    side: str = ""  # `chosen` or `rejected`
    advantage: float | None = None


@dataclass(frozen=True)
class TranscriptSection:
    """Passages that are shown together: one row, a preference pair, or a group of completions."""

    passages: tuple[Passage, ...]
    title: str = ""
    prompt: Passage | None = None  # the opening that the passages share, shown once above them
    side_by_side: bool = False

    @property
    def all_passages(self) -> tuple[Passage, ...]:
        return (self.prompt, *self.passages) if self.prompt else self.passages


def sections_of(batch: Batch, marked: Ints) -> list[TranscriptSection]:
    """Arrange the batch's rows into sections. `marked` holds the tokens that have findings, sorted."""
    completions, edges = batch.part(Completions), batch.layout.row_offsets.tolist()
    if completions and completions.group is not None and np.array_equal(completions.edges, edges):
        return [_pair_or_group(batch, completions, number, marked) for number in range(len(completions.members))]
    return [TranscriptSection((Passage(f"Row {row:,}", *span, row),)) for row, span in enumerate(pairwise(edges))]


def _pair_or_group(batch: Batch, completions: Completions, number: int, marked: Ints) -> TranscriptSection:
    members, advantages = completions.members[number].tolist(), completions.advantages
    starts = completions.edges[members]
    shared = _shared_length(batch, completions, members)
    # Showing the prompt once would hide a finding in any copy but the first, so then every row is shown whole.
    prompt_has_finding = np.searchsorted(marked, starts + shared) > np.searchsorted(marked, starts)
    if prompt_has_finding[1:].any():
        shared = 0
    passages = tuple(
        Passage(
            f"Row {row:,}",
            int(completions.edges[row]) + shared,
            int(completions.edges[row + 1]),
            row,
            side=completions.side(row),
            advantage=None if advantages is None else float(advantages[row]),
        )
        for row in members
    )
    name = "Prompt" if completions.first is not None else "Shared opening"
    prompt = Passage(name, int(starts[0]), int(starts[0]) + shared, members[0], tuple(starts.tolist()))
    is_pair = completions.chosen is not None
    title = f"Pair {number:,}" if is_pair else f"Group {number:,} · {pluralize(len(members), 'completion')}"
    return TranscriptSection(passages, title, prompt if shared else None, is_pair)


def _shared_length(batch: Batch, completions: Completions, members: Sequence[int]) -> int:
    """Count the opening tokens that can be shown once, because their ids, padding and loss agree in all these rows.

    If the batch says where its answers start, that is the whole prompt or nothing.
    """
    view, edges = batch.view, completions.edges
    columns = [column for column in (view.ids, view.padding, view.loss_mask) if column is not None]
    first_row = slice(edges[members[0]], edges[members[0] + 1])
    common = min(
        shared_prefix(column[first_row], column[edges[row] : edges[row + 1]]) for row in members for column in columns
    )
    if completions.first is None:
        # Every row keeps at least one token to show.
        return min(common, int(np.diff(edges)[members].min()) - 1)
    prompt_length, *other_lengths = set((completions.first - edges[:-1])[members].tolist())
    return prompt_length if prompt_length <= common and not other_lengths else 0
