"""The result of a check."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from seqviz.layout import Finding
from seqviz.layout.findings import SEVERITIES
from seqviz.layout.naming import counted


@dataclass(frozen=True)
class NotRun:
    rule: str
    needs: tuple[str, ...]  # facts of the context, or keys of the dump

    def __str__(self) -> str:
        return f"not run [{self.rule}] needs {' and '.join(self.needs)}"


class Findings(list[Finding]):
    """The findings, gravest first. `not_run` lists the checks that lacked a fact."""

    def __init__(self, findings: Iterable[Finding] = (), not_run: Iterable[NotRun] = ()) -> None:
        super().__init__(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))
        self.not_run = tuple(not_run)

    def passed(self, strict: bool = False) -> bool:
        """Whether there is no error; if `strict`, no warning either."""
        return not any(finding.severity in SEVERITIES[: 1 + strict] for finding in self)

    def summary(self) -> str:
        counts = Counter[str](finding.severity for finding in self)
        found = ", ".join(counted(counts[each], each) for each in SEVERITIES if counts[each]) or "No findings"
        return found + (f"; {counted(len(self.not_run), 'check')} not run" if self.not_run else "")

    def to_dict(self) -> dict[str, Any]:
        """What `seqviz check --json` prints."""
        names = ("rule", "severity", "message", "fix", "row")
        return {
            "findings": [{name: getattr(f, name) for name in names} | {"tokens": list(f.tokens)} for f in self],
            "not_run": [{"rule": each.rule, "needs": list(each.needs)} for each in self.not_run],
        }

    def __str__(self) -> str:
        lines = [f"{f.severity} [{f.rule}] {f.message} {f.fix}".rstrip() for f in self]
        lines += map(str, self.not_run)
        return "\n".join([*lines, f"{self.summary()}."])
