"""Sequences made of a prompt and its completion, as in preference training and reinforcement learning."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from seqviz.core.layout.findings import Finding
from seqviz.core.layout.view import TokenView
from seqviz.core.run_lengths import Bools, Floats, Ints, find_run, run_starts, runs_to_flags


@dataclass(frozen=True, eq=False, kw_only=True)
class Completions:
    """Where a batch's completions start, and which of them the loss compares. It is one of `Batch.parts`.

    Arrays have one entry for each sequence. Token indexes are on the batch's flat axis, with the rows end to end.
    """

    edges: Ints  # [sequences + 1], padding included; they are the rows, unless rows are packed
    first: Ints | None = None  # each completion's first token; None where nothing says where prompts end
    generated: bool = False  # whether the model sampled them, as in a rollout
    group: Ints | None = None  # sequences that are compared share a number, from 0 up
    chosen: Bools | None = None  # true for the chosen side of a pair; None unless the groups are pairs
    advantages: Floats | None = None
    assumption: str = ""  # how the groups were inferred, if they were, in words for the user
    needs: tuple[str, ...] = ()  # what would show which sequences the loss compares, where that is unknown

    def __len__(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def is_completion(self) -> Bools | None:
        """Whether each token lies at or after the start of its sequence's completion, so trailing padding counts."""
        return None if self.first is None else runs_to_flags(self.first, self.edges[1:], int(self.edges[-1]))

    @cached_property
    def members(self) -> list[Ints]:
        """Each group's sequences, in order."""
        if self.group is None:
            return []
        order = np.argsort(self.group, kind="stable")
        return np.split(order, run_starts(self.group[order])[1:])

    def prompts(self, view: TokenView) -> list[Ints]:
        """Return the ids of each sequence's prompt, without padding."""
        assert view.ids is not None and self.first is not None
        spans = zip(self.edges[:-1].tolist(), self.first.tolist(), strict=True)
        return [view.ids[start:stop][~view.padding[start:stop]] for start, stop in spans]

    def side(self, sequence: int) -> str:
        """Return "chosen" or "rejected" for a sequence of a pair, and "" for any other."""
        if self.chosen is None:
            return ""
        return "chosen" if self.chosen[sequence] else "rejected"

    def with_sides(self, findings: Iterable[Finding], row_edges: Ints) -> Iterator[Finding]:
        """Yield the findings, with an opening "Row 3:" changed to "Row 3 (chosen):" where the row is in a pair."""
        for finding in findings:
            side = self.side(int(find_run(self.edges, row_edges[finding.row])))
            row = f"Row {finding.row:,}"
            if side and finding.message.startswith(f"{row}:"):
                yield replace(finding, message=finding.message.replace(row, f"{row} ({side})", 1))
            else:
                yield finding


def shared_prefix(one: Ints | Bools, other: Ints | Bools) -> int:
    """Return the length of the longest prefix that the two arrays have in common."""
    length = min(len(one), len(other))
    differing = np.flatnonzero(one[:length] != other[:length])
    return int(differing[0]) if len(differing) else length
