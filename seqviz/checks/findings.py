"""The result of a check: its findings, what they cover, and the verdict."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

from seqviz.core.escaping import visible
from seqviz.core.expectation import Expectation, expectation_as_dict
from seqviz.core.layout import Finding, Severity
from seqviz.core.layout.findings import SEVERITIES
from seqviz.core.layout.naming import pluralize

Verdict = Literal["passed", "failed", "incomplete"]
EXIT_CODES: dict[Verdict, int] = {"passed": 0, "failed": 1, "incomplete": 2}

_MOST_KEYS_NAMED = 20
_MOST_FACTS_NAMED = 2
_MEASURE = "to measure it: seqviz.check(batch, model=model), or seqviz check FILE --context config.json --measure"


@dataclass(frozen=True)
class NotRun:
    """A rule that could not be evaluated.

    Attributes:
        rule: The rule's name.
        needs: What it lacked: fields of the context, or keys of the batch.
        blocks: Whether the batch cannot pass without it. That is so for an invariant, but not for a check of words.

    Example:
        >>> import seqviz
        >>> print(seqviz.NotRun("double-bos", ("bos_token_id",)))
        not run [double-bos] needs bos_token_id
    """

    rule: str
    needs: tuple[str, ...]
    blocks: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        state = "undecided" if self.blocks else "not run"
        return visible(f"{state} [{self.rule}] needs {' and '.join(self.needs)}")


class Findings(list[Finding]):
    """The result of `check`: a list of findings, the most severe first. Printing it gives the verdict.

    Attributes:
        verdict: `"failed"` if there is an error. Otherwise `"incomplete"` if something that must hold could not be
            evaluated, and else `"passed"`.
        missing: The facts that would settle an incomplete verdict, the most useful first.
        expectation: What the batch was compared with, and where each part of that came from.
        ran: The names of the rules that were evaluated.
        not_run: The rules that apply but lacked something, each as a `NotRun`.
        not_applicable: The rules whose subject the batch does not have.
        unread: The batch's keys that no rule looked at.
        basis: How the masks are known: `specified`, `given`, `measured` or `assumed`.
        assumed: What was assumed about the masks, in words.
        loss: How a measured step's loss is normalised, in words. Empty if no loss was measured.
        ignored: For each rule that the settings ignore, how many findings were left out.
        severities: The severities that the settings gave to rules with findings.

    Example:
        >>> import seqviz
        >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
        >>> findings = seqviz.check(batch)
        >>> list(findings), findings.verdict
        ([], 'passed')
    """

    def __init__(
        self,
        findings: Iterable[Finding] = (),
        not_run: Iterable[NotRun] = (),
        ran: Iterable[str] = (),
        not_applicable: Iterable[NotRun] = (),
        unread: Iterable[str] = (),
        basis: Iterable[str] = (),
        assumed: Iterable[str] = (),
        expectation: Expectation | None = None,
    ) -> None:
        super().__init__(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))
        self.not_run = tuple(not_run)
        self.ran = tuple(ran)
        self.not_applicable = tuple(not_applicable)
        self.unread = tuple(unread)
        self.basis = tuple(dict.fromkeys(basis))
        self.assumed = tuple(dict.fromkeys(assumed))
        self.expectation = expectation or Expectation()
        self.loss = ""
        self.ignored: dict[str, int] = {}
        self.severities: dict[str, Severity] = {}

    @classmethod
    def joined(cls, parts: Sequence["Findings"]) -> "Findings":
        """Join the results of several batches. A rule has run only if it lacked nothing in any of them.

        The expectation is that of the first batch.
        """
        lacking = sorted(chain(*(part.not_run for part in parts)), key=lambda not_run: not_run.blocks)
        not_run = {not_run.rule: not_run for not_run in lacking}
        ran = dict.fromkeys(name for part in parts for name in part.ran if name not in not_run)
        return cls(
            chain(*parts),
            not_run=not_run.values(),
            ran=ran,
            not_applicable=[absent for absent in parts[0].not_applicable if absent.rule not in {*ran, *not_run}],
            unread=chain(*(part.unread for part in parts)),
            basis=chain(*(part.basis for part in parts)),
            assumed=chain(*(part.assumed for part in parts)),
            expectation=parts[0].expectation,
        )

    def with_findings(self, findings: Iterable[Finding]) -> "Findings":
        """Return a copy that has these findings in place of its own."""
        copy = Findings(findings)
        vars(copy).update(vars(self))
        return copy

    @property
    def blind(self) -> bool:
        """Whether the token ids were never found, so that the lack of findings says little."""
        return any("input_ids" in not_run.needs for not_run in self.not_run)

    @property
    def undecided(self) -> tuple[NotRun, ...]:
        """The rules that did not run, and without which the batch cannot pass."""
        return tuple(not_run for not_run in self.not_run if not_run.blocks)

    @property
    def missing(self) -> tuple[str, ...]:
        counts = Counter(need for not_run in self.undecided for need in not_run.needs)
        return tuple(need for need, _ in counts.most_common())

    @property
    def verdict(self) -> Verdict:
        return self._verdict(strict=False)

    def _verdict(self, strict: bool) -> Verdict:
        failing = ("error", "warning") if strict else ("error",)
        if any(finding.severity in failing for finding in self):
            return "failed"
        return "incomplete" if self.undecided else "passed"

    def passed(self, strict: bool = False) -> bool:
        """Whether the batch has no error, and everything that must hold of it was evaluated.

        Args:
            strict: Also fail on a warning.

        Returns:
            Whether `seqviz check` would exit with 0. It is false for an incomplete verdict too.

        Example:
            >>> import seqviz
            >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
            >>> seqviz.check(batch).passed()
            True
        """
        return self._verdict(strict) == "passed"

    def exit_code(self, strict: bool = False) -> int:
        """Return 0 if the batch passed, 1 if it failed and 2 if the verdict is incomplete."""
        return EXIT_CODES[self._verdict(strict)]

    def summary(self, strict: bool = False) -> str:
        """Give the verdict in one line, such as "Failed. 1 error; 30 rules ran; masks given"."""
        verdict = self._verdict(strict)
        opening = incomplete_for(self.missing) if verdict == "incomplete" else verdict.capitalize()
        counts = Counter[str](finding.severity for finding in self)
        found = ", ".join(pluralize(counts[severity], severity) for severity in SEVERITIES if counts[severity])
        scope = [f"{pluralize(len(self.ran), 'rule')} ran"]
        if self.not_run:
            scope.append(f"{len(self.not_run):,} not run")
        if self.ignored:
            scope.append(f"{len(self.ignored):,} ignored")
        if self.unread:
            scope.append(f"{pluralize(len(self.unread), 'key')} not read")
        parts = [found or "No findings", ", ".join(scope)]
        if self.basis:
            parts.append(f"masks {' and '.join(self.basis)}")
        return f"{opening}. {'; '.join(parts)}"

    def gaps(self) -> list[str]:
        """Give a line for the expectation, and one for each thing that was assumed or not checked."""
        lines = []
        if any(self.expectation):
            lines.append(f"expected: {self.expectation}")
        if self.loss:
            lines.append(f"loss: {self.loss}")
        for name, count in self.ignored.items():
            outcome = f"has {pluralize(count, 'finding')}" if count else "found nothing"
            lines.append(f"ignored [{name}], which {outcome}")
        lines += [f"severity of [{name}] set to {severity}" for name, severity in self.severities.items()]
        # Rules that lack the same things share a line.
        rules_by_lack: dict[tuple[tuple[str, ...], bool], list[str]] = {}
        for not_run in sorted(self.not_run, key=lambda not_run: not not_run.blocks):
            rules_by_lack.setdefault((not_run.needs, not_run.blocks), []).append(not_run.rule)
        lines += [str(NotRun(", ".join(names), needs, blocks)) for (needs, blocks), names in rules_by_lack.items()]
        lines += [f"assumed: {assumption}" for assumption in self.assumed]
        if "assumed" in self.basis:
            lines.append(_MEASURE)
        if self.unread:
            line = f"not read: {', '.join(self.unread[:_MOST_KEYS_NAMED])}"
            if len(self.unread) > _MOST_KEYS_NAMED:
                line += f", and {len(self.unread) - _MOST_KEYS_NAMED:,} more"
            lines.append(line)
        return [visible(line) for line in lines]

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data, which is what `seqviz check --json` prints.

        Returns:
            The verdict, the facts that are missing, the expectation, the findings, and the lists of what ran and what
            did not.

        Example:
            >>> import seqviz
            >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
            >>> result = seqviz.check(batch).to_dict()
            >>> result["verdict"], result["findings"]
            ('passed', [])
        """
        return {
            "verdict": self.verdict,
            "missing": list(self.missing),
            "expectation": expectation_as_dict(self.expectation),
            "findings": [_finding_as_dict(finding) for finding in self],
            "not_run": [{"rule": rule.rule, "needs": list(rule.needs), "blocks": rule.blocks} for rule in self.not_run],
            "ran": list(self.ran),
            "not_applicable": [{"rule": rule.rule, "needs": list(rule.needs)} for rule in self.not_applicable],
            "unread": list(self.unread),
            "basis": list(self.basis),
            "assumed": list(self.assumed),
            **({"loss": self.loss} if self.loss else {}),
            "ignored": dict(self.ignored),
            "severities": dict(self.severities),
        }

    def __str__(self) -> str:
        lines = [f"{finding.severity} [{finding.rule}] {finding.message} {finding.fix}".rstrip() for finding in self]
        return "\n".join([f"{self.summary()}.", *lines, *self.gaps()])


def incomplete_for(missing: Sequence[str]) -> str:
    """Open an incomplete verdict with the first facts that would settle it: "Incomplete: needs pad_token_id"."""
    if "input_ids" in missing:
        return "Incomplete: the token ids were not found, so name their key under `keys`"
    return visible(f"Incomplete: needs {' and '.join(missing[:_MOST_FACTS_NAMED])}")


def _finding_as_dict(finding: Finding) -> dict[str, Any]:
    data = {name: getattr(finding, name) for name in ("rule", "severity", "message", "fix", "row")}
    data["tokens"] = list(finding.tokens)
    if finding.batch:
        data["batch"] = finding.batch
    return data
