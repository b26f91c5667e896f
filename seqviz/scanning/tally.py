"""What a scan has seen so far. Only its log of samples grows with the batches, and two add up in either order."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from seqviz.checks import Findings
from seqviz.checks.settings import RuleSettings
from seqviz.core.layout import Finding, Severity
from seqviz.core.layout.findings import SEVERITIES
from seqviz.core.run_lengths import ints
from seqviz.scanning.census.log import SampleLog
from seqviz.scanning.measures import Measures, sums_of
from seqviz.scanning.series import Number, Series, Total

FIRST_EXAMPLES = 2  # of each rule, beside its worst
MOST_NAMED = 50  # batches that could not be read, keys that were not, and things that were skipped
UNREADABLE = "unreadable"
# Four to each doubling.
LENGTH_EDGES = ints(np.unique(np.ceil(2 ** (np.arange(4 * 32) / 4))))
_EDGE_LIST: list[int] = LENGTH_EDGES.tolist()
Extreme = Literal["emptiest", "costliest"]


@dataclass(frozen=True, order=True)
class Place:
    """Where a batch stands in a run."""

    step: Number  # the batch's number, from 0; in training, its step
    rank: Number = 0
    name: str = ""  # its file or row, if it has one


@dataclass(frozen=True)
class Example:
    """A batch that a run keeps, as an example of a rule's finding or as its emptiest or costliest."""

    place: Place
    weight: Annotated[float, Field(allow_inf_nan=False)]  # the more, the worse
    severity: Severity = "note"
    message: str = ""
    fix: str = ""
    dump: bytes = field(default=b"", repr=False, compare=False)  # the whole batch, unless it is too large


@dataclass
class Tally:
    """Counts and examples over the batches seen so far. Saved runs store these fields by name."""

    names: set[str] = field(default_factory=set)
    world_size: Annotated[int, Field(ge=1, le=2**20)] = 1
    finished: set[Number] = field(default_factory=set)  # in one part: the ranks that came to their end. See `Job`
    series: Series = field(default_factory=Series)
    examples: dict[str, Annotated[list[Example], Field(min_length=1)]] = field(default_factory=dict)  # by rule
    extremes: dict[Extreme, Example] = field(default_factory=dict)
    lengths: dict[Number, Total] = field(default_factory=dict)  # samples, by the lower of their LENGTH_EDGES
    length_range: list[Number] = field(default_factory=list)  # the shortest and the longest
    ran: dict[str, Total] = field(default_factory=dict)  # these three count batches
    not_run: dict[str, Total] = field(default_factory=dict)
    bases: dict[str, Total] = field(default_factory=dict)
    needs: dict[str, set[str]] = field(default_factory=dict)  # of the rules that were not run
    undecided: set[str] = field(default_factory=set)  # those of them without which the run cannot pass
    unread: set[str] = field(default_factory=set)
    assumed: set[str] = field(default_factory=set)  # of the masks, in words
    unreadable: list[tuple[Place, str]] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)  # on what was read, and what the user chose to leave out
    skipped: set[str] = field(default_factory=set)  # what should have been checked and was not; see `skip`
    ignored: dict[str, Total] = field(default_factory=dict)  # for each ignored rule, the batches with its findings
    new_severities: dict[str, Severity] = field(default_factory=dict)  # that the user gave to rules
    samples: SampleLog = field(default_factory=SampleLog)

    def add(self, place: Place, findings: Findings, measures: Measures, dump: Callable[[], bytes]) -> None:
        """Record one checked batch. `dump` gives its file, and is called only if the batch is kept."""
        file: list[bytes] = []

        def dumped() -> bytes:
            if not file:
                file.append(dump())
            return file[0]

        by_rule = {rule: _example(place, findings, rule) for rule in {finding.rule for finding in findings}}
        for rule, example in by_rule.items():
            if example in _kept([*self.examples.get(rule, ()), example]):
                self._keep(rule, [replace(example, dump=dumped())])
        waste = 1 - measures.tokens / max(measures.slots, 1)
        extremes: dict[Extreme, float] = {"emptiest": waste, "costliest": measures.pairs}
        for name, weight in extremes.items():
            if weight and (name not in self.extremes or weight > self.extremes[name].weight):
                self.extremes[name] = Example(place, weight, dump=dumped())
        lengths = measures.lengths.tolist()
        for length in lengths:
            edge = _EDGE_LIST[bisect_right(_EDGE_LIST, length) - 1]
            self.lengths[edge] = self.lengths.get(edge, 0) + 1
        self._widen_length_range(lengths)
        _count(self.ignored, {rule: 1 for rule, count in findings.ignored.items() if count})
        _count(self.ran, dict.fromkeys(findings.ran, 1))
        _count(self.not_run, {not_run.rule: 1 for not_run in findings.not_run})
        _count(self.bases, dict.fromkeys(measures.bases, 1))
        for not_run in findings.not_run:
            self.needs.setdefault(not_run.rule, set()).update(not_run.needs)
            if not_run.blocks:
                self.undecided.add(not_run.rule)
        self.unread = _capped_union(self.unread, findings.unread)
        self.assumed = _capped_union(self.assumed, findings.assumed)
        self.series.add(place.step, place.rank, sums_of(measures, findings) | {rule_key(rule): 1 for rule in by_rule})

    def add_unreadable(self, place: Place, problem: str) -> None:
        self.unreadable = sorted([*self.unreadable, (place, problem[:500])])[:MOST_NAMED]
        self.series.add(place.step, place.rank, {"batches": 1, UNREADABLE: 1})

    def skip(self, sentence: str) -> None:
        """Record that something which should have been checked was not, so that the run is incomplete.

        Args:
            sentence: What was skipped and why, with the remedy if there is one.
        """
        self.skipped = _capped_union(self.skipped, [sentence])

    def apply(self, settings: RuleSettings) -> None:
        """Record which rules are ignored or have another severity, also for the batches that were added before."""
        for rule in settings.ignore:
            self.ignored[rule] = self.ignored.get(rule, 0) + self.series.remove(rule_key(rule))
            for by_rule in (self.examples, self.ran, self.not_run, self.needs, self.new_severities):
                by_rule.pop(rule, None)
            self.undecided.discard(rule)
        for rule, severity in settings.severities.items():
            self.new_severities[rule] = severity
            if rule in self.examples:
                self.examples[rule] = [replace(example, severity=severity) for example in self.examples[rule]]

    def severities(self) -> list[Severity]:
        """For each rule that found something, the severity of its worst finding."""
        return [worst(examples).severity for examples in self.examples.values()]

    def absorb(self, other: "Tally") -> None:
        """Add the other's batches, but for `finished` and `samples`, which are judged part by part."""
        self.series.absorb(other.series)
        self.names |= other.names
        self.notes |= other.notes
        self.undecided |= other.undecided
        self.new_severities |= other.new_severities
        self.skipped = _capped_union(self.skipped, other.skipped)
        self.world_size = max(self.world_size, other.world_size)
        for rule, examples in other.examples.items():
            self._keep(rule, examples)
        for name, example in other.extremes.items():
            self.extremes[name] = worst([example, self.extremes.get(name, example)])
        for counts in ("lengths", "ran", "not_run", "bases", "ignored"):
            _count(getattr(self, counts), getattr(other, counts))
        for rule, needs in other.needs.items():
            self.needs.setdefault(rule, set()).update(needs)
        self._widen_length_range(other.length_range)
        self.unread = _capped_union(self.unread, other.unread)
        self.assumed = _capped_union(self.assumed, other.assumed)
        self.unreadable = sorted([*self.unreadable, *other.unreadable])[:MOST_NAMED]

    def _keep(self, rule: str, examples: Iterable[Example]) -> None:
        self.examples[rule] = _kept([*self.examples.get(rule, ()), *examples])

    def _widen_length_range(self, lengths: list[int]) -> None:
        seen = [*self.length_range, *lengths]
        if seen:
            self.length_range = [min(seen), max(seen)]


def _capped_union(texts: set[str], more: Iterable[str]) -> set[str]:
    """The union, cut to its first `MOST_NAMED` in sorted order, so that the order of adding does not matter."""
    return texts if texts.issuperset(more) else set(sorted(texts.union(more))[:MOST_NAMED])


def rule_key(rule: str) -> str:
    """The name under which a `Series` counts the batches in which this rule found something."""
    return f"rule:{rule}"


def worst(examples: Iterable[Example]) -> Example:
    """The most severe example; among those, the one with the greatest weight, and then the earliest."""
    return min(examples, key=lambda example: (SEVERITIES.index(example.severity), -example.weight, _order(example)))


def _order(example: Example) -> tuple[Place, str, float]:
    return example.place, example.message, example.weight


def _kept(examples: list[Example]) -> list[Example]:
    """The examples of one rule that a run keeps: the first few, and the worst."""
    ordered, gravest = sorted(dict.fromkeys(examples), key=_order), worst(examples)
    return list(dict.fromkeys([*ordered[:FIRST_EXAMPLES], gravest]))


def _example(place: Place, findings: Iterable[Finding], rule: str) -> Example:
    """A batch as an example of one rule. Its weight is the number of tokens that the rule's findings point at."""
    of_rule = [finding for finding in findings if finding.rule == rule]
    weight = sum(len(finding.tokens) or 1 for finding in of_rule)
    gravest = of_rule[0]  # findings are sorted by severity
    return Example(place, weight, gravest.severity, gravest.message, gravest.fix)


def _count(counts: dict[Any, int], more: dict[Any, int]) -> None:
    for key, value in more.items():
        counts[key] = counts.get(key, 0) + value
