"""What a rule is given, and what it gives back."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqviz.inputs.dumps.facts import Facts
from seqviz.inputs.dumps.keys import Reading
from seqviz.inputs.dumps.tape import Tape
from seqviz.layout import Finding, Layout, Severity
from seqviz.layout.findings import MAX_TOKENS
from seqviz.packers.batch import Batch
from seqviz.runs import Bools, Ints, changes, ints, locate

MOST_ROWS = 64


class LackingError(Exception):
    """Raised by a rule that cannot go on without the facts that it names."""


@dataclass(frozen=True, eq=False)
class Case:
    """A batch with its tensors, both by role (`reading`) and token by token (`tape`)."""

    batch: Batch
    reading: Reading
    tape: Tape

    @property
    def facts(self) -> Facts:
        return self.reading.facts

    def need(self, *names: str) -> tuple[Any, ...]:
        """These facts. If any is missing, the rule ends here and is listed as not run."""
        if missing := [name for name in names if self.facts.lacks(name)]:
            raise LackingError(*missing)
        return tuple(getattr(self.facts, name) for name in names)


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
    find: Callable[[Case], Iterable[Hit]]
    severity: Severity
    topic: str
    unless: tuple[str, ...]
    needs_tensors: bool


RULES: list[Rule] = []


def rule(
    name: str, severity: Severity = "error", *, topic: str, unless: tuple[str, ...] = (), needs_tensors: bool = True
) -> Callable[[Callable[[Case], Iterable[Hit]]], Rule]:
    """`unless` names the faults of which this one would be a mere symptom; it keeps quiet in their rows."""

    def register(find: Callable[[Case], Iterable[Hit]]) -> Rule:
        RULES.append(Rule(name, find, severity, topic, unless, needs_tensors))
        return RULES[-1]

    return register


def by_row(hit: Hit, layout: Layout, quiet: Collection[int]) -> list[tuple[int, Ints]]:
    """Each row's flat indexes."""
    if hit.tokens is None:
        return [] if 0 in quiet else [(0, ints([]))]
    tokens = ints(np.flatnonzero(hit.tokens) if hit.tokens.dtype == bool else np.unique(hit.tokens))
    row = locate(layout.row_offsets[:-1], tokens)
    first = changes(row)
    pairs = zip(row[first].tolist(), np.split(tokens, first[1:]), strict=False)
    return [pair for pair in pairs if pair[0] not in quiet]


def findings_of(rule: Rule, hit: Hit, rows: list[tuple[int, Ints]], layout: Layout) -> Iterator[Finding]:
    """One for each of the first rows; the last says how many more there are."""
    edges = layout.row_offsets
    for number, (row, flat) in enumerate(rows[:MOST_ROWS], 1):
        tokens = flat - edges[row]
        message = hit.message
        if not isinstance(message, str):
            message = message(Spot(int(flat[0]), int(tokens[0]), row, len(tokens)))
        if len(layout.row_lens) > 1 and len(tokens):
            message = f"Row {row:,}: {message}"
        if number == MOST_ROWS < len(rows):
            message += f" Later rows with this fault: {len(rows) - MOST_ROWS:,}."
        kept = np.append(tokens[: MAX_TOKENS - 1], tokens[-1]) if len(tokens) > MAX_TOKENS else tokens
        yield Finding(rule.name, hit.severity or rule.severity, message, hit.fix, row, tuple(kept.tolist()), rule.topic)
