"""Running the rules on one batch: causes before their symptoms, and explanations before what they leave unexplained."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from graphlib import TopologicalSorter

import numpy as np

from seqviz.checks.case import AbsentError, Case, LackingError, UndecidedError
from seqviz.checks.findings import NotRun
from seqviz.checks.rule import Hit, Rule, by_row, findings_of, flat_indexes
from seqviz.core.layout import Finding
from seqviz.core.run_lengths import Bools


@lru_cache(maxsize=8)
def _in_order(rules: tuple[Rule, ...]) -> list[tuple[Rule, frozenset[str]]]:
    """Sort the rules, and pair each with the names of the causes in whose rows it keeps quiet."""
    by_name = {rule.name: rule for rule in rules}
    causes, earlier = {}, {}
    for rule in rules:
        spoilers = [other.name for other in rules if other is not rule and set(other.spoils) & set(rule.trusts)]
        causes[rule.name] = [name for name in (*spoilers, *rule.unless) if name in by_name]
        explainers = [other.name for other in rules if rule.name in other.explains]
        earlier[rule.name] = [*causes[rule.name], *explainers]
    return [(by_name[name], frozenset(causes[name])) for name in TopologicalSorter(earlier).static_order()]


class Examination:
    """The results of running rules on one batch.

    Attributes:
        findings: What the rules found. The packer's own findings are not among them.
        ran: The names of the rules that were evaluated.
        not_run: The rules that lacked something.
        not_applicable: The rules whose subject the batch does not have.
    """

    def __init__(self, case: Case, rules: dict[str, Rule], ignored: frozenset[str] = frozenset()) -> None:
        self.findings: list[Finding] = []
        self.ran: list[str] = []
        self.not_run: list[NotRun] = []
        self.not_applicable: list[NotRun] = []
        self._case, self._rules = case, rules
        self._faulty_rows: dict[str, set[int]] = {}  # by the name of the rule that found them
        self._explained: dict[str, Bools] = {}  # by the name of the invariant
        self._stopped_by: dict[str, tuple[type[Exception], tuple[str, ...]]] = {}  # by the name of the invariant
        self._told_by_packer = {finding.rule for finding in case.batch.findings}
        for rule, causes in _in_order(tuple(rules.values())):
            try:
                # A fault that the user ignores must not keep the other rules quiet.
                self._run(rule, causes - ignored)
                self.ran.append(rule.name)
            except LackingError as error:
                blocks = rule.kind == "invariant" or isinstance(error, UndecidedError)
                self.not_run.append(NotRun(rule.name, error.args, blocks))
            except AbsentError as error:
                self.not_applicable.append(NotRun(rule.name, error.args))

    def _run(self, rule: Rule, causes: frozenset[str]) -> None:
        case = self._case
        if rule.name in self._told_by_packer:
            for finding in case.batch.findings:
                if finding.rule == rule.name:
                    self._explain_row(rule, finding.row)
            return
        invariants = [name for name in rule.explains if name in self._rules]
        for name in invariants:
            self._evaluate(name)
        if rule.kind == "explanation" and not any(case.violations[name] for name in invariants):
            self._require_subject(rule)
            if all(name in self._stopped_by for name in invariants):
                # The invariant itself is listed, with whatever it lacks.
                raise AbsentError(f"a violation of {' or '.join(rule.explains)}")
            return
        for hit in case.violations[rule.name] if rule.name in case.violations else self._hits(rule):
            quiet_rows = {row for cause in causes & self._faulty_rows.keys() for row in self._faulty_rows[cause]}
            if isinstance(hit, Finding):
                self._report_finding(rule, hit, quiet_rows)
            else:
                self._report_hit(rule, hit, quiet_rows)
        if rule.name in self._stopped_by:
            error_type, names = self._stopped_by[rule.name]
            raise error_type(*names)

    def _require_subject(self, rule: Rule) -> None:
        if rule.about and self._case.roles.keys().isdisjoint(rule.about):
            raise AbsentError(" or ".join(rule.about))

    def _hits(self, rule: Rule) -> Iterable[Hit | Finding]:
        self._require_subject(rule)
        return (hit for hit in rule.find(self._case) if isinstance(hit, Finding) or not hit.is_empty)

    def _evaluate(self, name: str) -> None:
        """Evaluate an invariant ahead of its turn, for a rule that explains it."""
        if name in self._case.violations:
            return
        hits = self._case.violations[name] = []
        try:
            # What it finds before it has to stop still stands.
            hits.extend(self._hits(self._rules[name]))
        except (LackingError, AbsentError) as error:
            self._stopped_by[name] = type(error), error.args

    def _report_finding(self, rule: Rule, finding: Finding, quiet_rows: set[int]) -> None:
        self._explain_row(rule, finding.row)
        if rule.name in self._explained and finding.tokens:
            row_start = self._case.batch.layout.row_offsets[finding.row]
            if self._explained[rule.name][row_start + np.array(finding.tokens)].all():
                return
        if finding.row not in quiet_rows:
            self._faulty_rows.setdefault(rule.name, set()).add(finding.row)
            self.findings.append(finding)

    def _report_hit(self, rule: Rule, hit: Hit, quiet_rows: set[int]) -> None:
        layout = self._case.batch.layout
        for name in rule.explains:
            for tokens in (hit.tokens, hit.covers):
                if tokens is not None:
                    self._explained_flags(name)[flat_indexes(tokens)] = True
        if rule.name in self._explained and hit.tokens is not None:
            tokens = flat_indexes(hit.tokens)
            hit = replace(hit, tokens=tokens[~self._explained[rule.name][tokens]])
        rows = [] if hit.is_empty else by_row(hit, layout, quiet_rows)
        self._faulty_rows.setdefault(rule.name, set()).update(row for row, _ in rows)
        self.findings += findings_of(rule, hit, rows, layout)

    def _explain_row(self, rule: Rule, row: int) -> None:
        """A ready finding lists only some of its tokens, so it explains its whole row."""
        edges = self._case.batch.layout.row_offsets
        for name in rule.explains:
            self._explained_flags(name)[edges[row] : edges[row + 1]] = True

    def _explained_flags(self, name: str) -> Bools:
        if name not in self._explained:
            self._explained[name] = np.zeros(self._case.batch.layout.length, dtype=bool)
        return self._explained[name]
