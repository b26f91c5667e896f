"""Rules, and what they give back.

There are three kinds. An invariant says what must hold, and any difference from it is a violation. An explanation names
a known cause of a violation, and runs only if there is one. A plain rule looks for one known fault in every batch.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from seqviz.checks.case import Case
from seqviz.core.layout import Finding, Layout, Severity
from seqviz.core.layout.findings import MAX_ROWS, MAX_TOKENS
from seqviz.core.run_lengths import Bools, Ints, find_run, ints, run_starts

Aspect = Literal["labels", "mask", "padding", "samples", "positions"]
"""A part of a batch that one fault can make meaningless. After an inverted mask, nothing says what is padding."""

RuleKind = Literal["invariant", "explanation", "rule"]


@dataclass(frozen=True)
class Spot:
    """The faulty tokens of one row. As text, it reads "token 5 (and 2 more)"."""

    index: int  # of the first faulty token, with the batch's rows laid end to end
    token: int  # of the same token, in its row
    row: int
    count: int

    def __str__(self) -> str:
        if self.count == 1:
            return f"token {self.token:,}"
        return f"token {self.token:,} (and {self.count - 1:,} more)"


@dataclass(frozen=True, eq=False)
class Hit:
    """Faulty tokens, which become one finding for each row that has any.

    Attributes:
        tokens: A flag for each token, or their indexes, with the rows laid end to end. If there are none, nothing is
            reported. Pass None for a fault of the whole batch.
        message: What is wrong, and what it does to training. A function is given each row's `Spot`.
        fix: What to change.
        severity: By default, the rule's.
        covers: Further tokens whose violation this hit explains, beside `tokens`.
    """

    tokens: Bools | Ints | None
    message: str | Callable[[Spot], str]
    fix: str
    severity: Severity | None = None
    covers: Bools | Ints | None = None

    @property
    def is_empty(self) -> bool:
        if self.tokens is None:
            return False
        return not (self.tokens.any() if self.tokens.dtype == bool else len(self.tokens))


Find = Callable[[Case], Iterable[Hit | Finding]]


@dataclass(frozen=True, eq=False)
class Rule:
    """A named check. The decorators `rule`, `invariant` and `explanation` make one, and describe its fields."""

    name: str
    find: Find
    severity: Severity
    topic: str
    unless: tuple[str, ...] = ()
    about: tuple[str, ...] = ()
    kind: RuleKind = "rule"
    explains: tuple[str, ...] = ()
    spoils: tuple[Aspect, ...] = ()
    trusts: tuple[Aspect, ...] = ()


def rule(
    name: str,
    severity: Severity = "error",
    *,
    topic: str,
    explains: str | tuple[str, ...] = (),
    spoils: tuple[Aspect, ...] = (),
    trusts: tuple[Aspect, ...] = (),
    unless: tuple[str, ...] = (),
    about: tuple[str, ...] = (),
) -> Callable[[Find], Rule]:
    """Make a rule of a function that takes a `Case` and yields hits, or findings that are ready as they are.

    If the function lacks a fact, the rule is listed as not run, and the batch can still pass.

    Args:
        name: The name under which its findings are reported.
        severity: That of its findings, unless a hit has another.
        topic: The view that shows its findings: "layout", "mask" or "positions".
        explains: The invariants whose violations it accounts for, at the tokens that it finds.
        spoils: The aspects that mean nothing in a row with this fault.
        trusts: The aspects that it relies on. It keeps quiet in the rows where another fault spoils one.
        unless: Rules of whose fault this one's would be a mere symptom. It keeps quiet in their rows.
        about: Roles of a dump's tensors. If any is named, the rule applies only to a batch that has one of them.
    """
    return lambda find: Rule(name, find, severity, topic, unless, about, "rule", _names(explains), spoils, trusts)


def invariant(
    name: str,
    severity: Severity = "error",
    *,
    topic: str,
    explains: str | tuple[str, ...] = (),
    spoils: tuple[Aspect, ...] = (),
    trusts: tuple[Aspect, ...] = (),
    unless: tuple[str, ...] = (),
    about: tuple[str, ...] = (),
) -> Callable[[Find], Rule]:
    """Make an invariant of a function that yields every token that differs from what is expected.

    The tokens that no other rule explains are reported under `name`. If the function lacks a fact, the verdict is
    incomplete. The arguments are those of `rule`.
    """
    return lambda find: Rule(name, find, severity, topic, unless, about, "invariant", _names(explains), spoils, trusts)


def explanation(
    name: str,
    severity: Severity = "error",
    *,
    of: str | tuple[str, ...],
    topic: str,
    spoils: tuple[Aspect, ...] = (),
    trusts: tuple[Aspect, ...] = (),
    unless: tuple[str, ...] = (),
    about: tuple[str, ...] = (),
) -> Callable[[Find], Rule]:
    """Make a rule that runs only if one of the invariants in `of` is violated. The other arguments are `rule`'s."""
    return lambda find: Rule(name, find, severity, topic, unless, about, "explanation", _names(of), spoils, trusts)


def _names(names: str | tuple[str, ...]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names


def violation(case: Case, name: str) -> Bools:
    """Flag the tokens that violate an invariant. Only a rule that explains the invariant may ask."""
    flags = np.zeros(case.batch.layout.length, dtype=bool)
    for hit in case.violations.get(name, ()):
        if isinstance(hit, Finding):
            flags[case.batch.layout.row_offsets[hit.row] + ints(hit.tokens)] = True
        elif hit.tokens is not None:
            flags[flat_indexes(hit.tokens)] = True
    return flags


def flat_indexes(tokens: Bools | Ints) -> Ints:
    """Turn flags or indexes into sorted indexes without repeats."""
    return ints(np.flatnonzero(tokens) if tokens.dtype == bool else np.unique(tokens))


def by_row(hit: Hit, layout: Layout, quiet_rows: Collection[int]) -> list[tuple[int, Ints]]:
    """Pair each row that has faulty tokens with their flat indexes. A fault of the whole batch goes to row 0."""
    if hit.tokens is None:
        return [] if 0 in quiet_rows else [(0, ints([]))]
    tokens = flat_indexes(hit.tokens)
    rows = find_run(layout.row_offsets[:-1], tokens)
    first = run_starts(rows)
    pairs = zip(rows[first].tolist(), np.split(tokens, first[1:]), strict=False)
    return [(row, indexes) for row, indexes in pairs if row not in quiet_rows]


def findings_of(rule: Rule, hit: Hit, rows: list[tuple[int, Ints]], layout: Layout) -> Iterator[Finding]:
    """Make a finding for each of the first `MAX_ROWS` rows. The last says how many more rows there are."""
    for number, (row, indexes) in enumerate(rows[:MAX_ROWS], 1):
        tokens = indexes - layout.row_offsets[row]
        message = hit.message
        if not isinstance(message, str):
            message = message(Spot(int(indexes[0]), int(tokens[0]), row, len(tokens)))
        if len(layout.row_lens) > 1 and len(tokens):
            message = f"Row {row:,}: {message}"
        if number == MAX_ROWS < len(rows):
            message += f" Later rows with this fault: {len(rows) - MAX_ROWS:,}."
        if len(tokens) > MAX_TOKENS:
            tokens = np.append(tokens[: MAX_TOKENS - 1], tokens[-1])
        severity = hit.severity or rule.severity
        yield Finding(rule.name, severity, message, hit.fix, row, tuple(tokens.tolist()), rule.topic)
