"""The order in which a batch is read: row by row, or pair by pair, or group by group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout.completions import Completions, shared_prefix
from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import Ints


@dataclass(frozen=True)
class Passage:
    """Tokens of one row, under one title."""

    title: str
    start: int
    stop: int
    row: int
    copies: tuple[int, ...] = ()  # of a prompt that is shown once: where it starts in each of its rows
    side: str = ""  # `chosen` or `rejected`
    advantage: float | None = None


@dataclass(frozen=True)
class TranscriptSection:
    passages: tuple[Passage, ...]
    title: str = ""
    prompt: Passage | None = None  # which they all follow
    side_by_side: bool = False

    @property
    def all_passages(self) -> tuple[Passage, ...]:
        return (self.prompt, *self.passages) if self.prompt else self.passages


def sections_of(batch: Batch, marked: Ints) -> list[TranscriptSection]:
    """`marked` are the tokens of findings, in order. None of them is hidden in a prompt that is shown once."""
    completions, edges = batch.part(Completions), batch.layout.row_offsets.tolist()
    if completions and completions.group is not None and np.array_equal(completions.edges, edges):
        return [_compared(batch, completions, number, marked) for number in range(len(completions.members))]
    return [TranscriptSection((Passage(f"Row {row:,}", *span, row),)) for row, span in enumerate(pairwise(edges))]


def _compared(batch: Batch, completions: Completions, number: int, marked: Ints) -> TranscriptSection:
    members, advantages = completions.members[number].tolist(), completions.advantages
    starts = completions.edges[members]
    shared = _shared_length(batch, completions, members)
    if (np.searchsorted(marked, starts + shared) > np.searchsorted(marked, starts))[1:].any():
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
    """The length of the prompt, if its ids, padding and loss are alike in all these rows; otherwise 0."""
    view, edges = batch.view, completions.edges
    columns = [each for each in (view.ids, view.padding, view.loss_mask) if each is not None]

    def alike() -> Iterator[int]:
        own = slice(edges[members[0]], edges[members[0] + 1])
        for row in members:
            yield from (shared_prefix(column[own], column[edges[row] : edges[row + 1]]) for column in columns)

    if completions.first is None:
        return min(min(alike()), int(np.diff(edges)[members].min()) - 1)
    lens = set((completions.first - edges[:-1])[members].tolist())
    return length if (length := lens.pop()) <= min(alike()) and not lens else 0
