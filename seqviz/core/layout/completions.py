"""Sequences of a prompt and its completion, and which of them the loss compares."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from seqviz.core.layout.findings import Finding
from seqviz.core.layout.view import TokenView
from seqviz.core.run_lengths import Bools, Floats, Ints, find_run, run_starts, runs_to_flags


@dataclass(frozen=True, eq=False, kw_only=True)
class Completions:
    """A part of a batch. Arrays have one entry for each sequence, and indexes are on the flat token axis."""

    edges: Ints  # [sequences + 1], padding included; they are the rows, unless rows are packed
    first: Ints | None = None  # each completion's first token; None where nothing says where prompts end
    generated: bool = False  # whether the model sampled them, as in a rollout
    group: Ints | None = None  # sequences that are compared share a number, from 0 up
    chosen: Bools | None = None  # where the groups are pairs
    advantages: Floats | None = None
    assumption: str = ""  # in words, where the groups are inferred
    needs: tuple[str, ...] = ()  # what would show which sequences the loss compares, where that is unknown

    def __len__(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def is_completion(self) -> Bools | None:
        """For each token, padding included."""
        return None if self.first is None else runs_to_flags(self.first, self.edges[1:], int(self.edges[-1]))

    @cached_property
    def members(self) -> list[Ints]:
        """Each group's sequences, in order."""
        if self.group is None:
            return []
        order = np.argsort(self.group, kind="stable")
        return np.split(order, run_starts(self.group[order])[1:])

    def prompts(self, view: TokenView) -> list[Ints]:
        """Each one's ids, without padding."""
        assert view.ids is not None and self.first is not None
        spans = zip(self.edges[:-1].tolist(), self.first.tolist(), strict=True)
        return [view.ids[start:stop][~view.padding[start:stop]] for start, stop in spans]

    def side(self, sequence: int) -> str:
        """`chosen` or `rejected`; empty outside a pair."""
        return "" if self.chosen is None else "chosen" if self.chosen[sequence] else "rejected"

    def with_sides(self, findings: Iterable[Finding], row_edges: Ints) -> Iterator[Finding]:
        """Each finding in a row of a pair, with the row's side after its number."""
        for finding in findings:
            side, row = self.side(int(find_run(self.edges, row_edges[finding.row]))), f"Row {finding.row:,}"
            named = side and finding.message.startswith(f"{row}:")
            yield replace(finding, message=finding.message.replace(row, f"{row} ({side})", 1)) if named else finding


def shared_prefix(one: Ints | Bools, other: Ints | Bools) -> int:
    """How many values the two open with alike."""
    length = min(len(one), len(other))
    differing = np.flatnonzero(one[:length] != other[:length])
    return int(differing[0]) if len(differing) else length
