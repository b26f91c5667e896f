"""A rule, and what it gives back."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from seqviz.checks.case import Case
from seqviz.core.layout import Finding, Layout, Severity
from seqviz.core.layout.findings import MAX_ROWS, MAX_TOKENS
from seqviz.core.run_lengths import Bools, Ints, find_run, ints, run_starts


@dataclass(frozen=True)
class Spot:
    """The faulty tokens of one row."""

    index: int  # of the first, on the batch's flat axis
    token: int  # and in its row
    row: int
    count: int

    def __str__(self) -> str:
        return f"token {self.token:,}" + (f" (and {self.count - 1:,} more)" if self.count > 1 else "")


@dataclass(frozen=True, eq=False)
class Hit:
    """Faulty tokens, as flags or flat indexes. A hit with no tokens is no finding, unless they are None."""

    tokens: Bools | Ints | None
    message: str | Callable[[Spot], str]  # what is wrong, and what it does to training
    fix: str
    severity: Severity | None = None  # by default, the rule's


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    find: Callable[[Case], Iterable[Hit | Finding]]
    severity: Severity
    topic: str
    unless: tuple[str, ...]
    about: tuple[str, ...]


def rule(
    name: str, severity: Severity = "error", *, topic: str, unless: tuple[str, ...] = (), about: tuple[str, ...] = ()
) -> Callable[[Callable[[Case], Iterable[Hit | Finding]]], Rule]:
    """`unless` names the faults of which this one would be a mere symptom; it keeps quiet in their rows.

    The function yields hits, or findings that are ready as they are.

    `about` names roles of a dump's tensors. The rule applies only to a batch that has one of them.
    """
    return lambda find: Rule(name, find, severity, topic, unless, about)


def by_row(hit: Hit, layout: Layout, quiet: Collection[int]) -> list[tuple[int, Ints]]:
    """Each row's flat indexes."""
    if hit.tokens is None:
        return [] if 0 in quiet else [(0, ints([]))]
    tokens = ints(np.flatnonzero(hit.tokens) if hit.tokens.dtype == bool else np.unique(hit.tokens))
    row = find_run(layout.row_offsets[:-1], tokens)
    first = run_starts(row)
    pairs = zip(row[first].tolist(), np.split(tokens, first[1:]), strict=False)
    return [pair for pair in pairs if pair[0] not in quiet]


def findings_of(rule: Rule, hit: Hit, rows: list[tuple[int, Ints]], layout: Layout) -> Iterator[Finding]:
    """One for each of the first rows; the last says how many more there are."""
    edges = layout.row_offsets
    for number, (row, flat) in enumerate(rows[:MAX_ROWS], 1):
        tokens = flat - edges[row]
        message = hit.message
        if not isinstance(message, str):
            message = message(Spot(int(flat[0]), int(tokens[0]), row, len(tokens)))
        if len(layout.row_lens) > 1 and len(tokens):
            message = f"Row {row:,}: {message}"
        if number == MAX_ROWS < len(rows):
            message += f" Later rows with this fault: {len(rows) - MAX_ROWS:,}."
        kept = np.append(tokens[: MAX_TOKENS - 1], tokens[-1]) if len(tokens) > MAX_TOKENS else tokens
        yield Finding(rule.name, hit.severity or rule.severity, message, hit.fix, row, tuple(kept.tolist()), rule.topic)
