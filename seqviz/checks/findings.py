"""The result of a check."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from seqviz.core.escaping import visible
from seqviz.core.layout import Finding
from seqviz.core.layout.findings import SEVERITIES
from seqviz.core.layout.naming import pluralize

_MOST_NAMED = 20
_MEASURE = "to measure it: seqviz.check(batch, model=model), or seqviz check FILE --context config.json --measure"


@dataclass(frozen=True)
class NotRun:
    """A rule that could not be evaluated.

    Attributes:
        rule: The rule's name.
        needs: What it lacked: fields of the context, or keys of the batch.

    Example:
        >>> import seqviz
        >>> print(seqviz.NotRun("double-bos", ("bos_token_id",)))
        not run [double-bos] needs bos_token_id
    """

    rule: str
    needs: tuple[str, ...]  # facts of the context, or keys of the dump

    def __str__(self) -> str:
        return visible(f"not run [{self.rule}] needs {' and '.join(self.needs)}")


class Findings(list[Finding]):
    """The result of `check`: a list of findings, the most severe first. Printing it gives the verdict.

    Attributes:
        ran: The names of the rules that were evaluated.
        not_run: The rules that apply but lacked something, each as a `NotRun`.
        not_applicable: The rules whose subject the batch does not have.
        unread: The batch's keys that no rule looked at.
        basis: How the masks are known: `specified`, `given`, `measured` or `assumed`.
        assumed: What was assumed about the masks, in words.

    Example:
        >>> import seqviz
        >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
        >>> list(seqviz.check(batch))
        []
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
    ) -> None:
        super().__init__(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))
        self.not_run = tuple(not_run)  # for want of a fact or a tensor
        self.ran = tuple(ran)
        self.not_applicable = tuple(not_applicable)  # since the batch has nothing of their subject
        self.unread = tuple(unread)  # the keys of a dump that no rule saw
        self.basis = tuple(dict.fromkeys(basis))  # of the masks
        self.assumed = tuple(dict.fromkeys(assumed))  # in words

    @classmethod
    def joined(cls, parts: Sequence["Findings"]) -> "Findings":
        """Of several batches. A rule has run only if it lacked nothing in any of them."""
        not_run = {each.rule: each for part in parts for each in part.not_run}
        ran = dict.fromkeys(name for part in parts for name in part.ran if name not in not_run)
        rest = [each for each in parts[0].not_applicable if each.rule not in ran and each.rule not in not_run]
        return cls(
            chain(*parts),
            not_run.values(),
            ran,
            rest,
            *(chain(*(getattr(part, name) for part in parts)) for name in ("unread", "basis", "assumed")),
        )

    def with_findings(self, findings: Iterable[Finding]) -> "Findings":
        return Findings(findings, self.not_run, self.ran, self.not_applicable, self.unread, self.basis, self.assumed)

    @property
    def blind(self) -> bool:
        """Whether the token ids were never found, so that the lack of findings says little."""
        return any("input_ids" in each.needs for each in self.not_run)

    def passed(self, strict: bool = False) -> bool:
        """Whether the batch has no error.

        Args:
            strict: Also fail on a warning, and if the token ids were not found.

        Returns:
            Whether `seqviz check` would exit with 0.

        Example:
            >>> import seqviz
            >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
            >>> seqviz.check(batch).passed()
            True
        """
        grave = any(finding.severity in SEVERITIES[: 1 + strict] for finding in self)
        return not grave and not (strict and self.blind)

    def summary(self) -> str:
        counts = Counter[str](finding.severity for finding in self)
        found = [pluralize(counts[each], each) for each in SEVERITIES if counts[each]]
        verdict = ", ".join(["The token ids were not found"] * self.blind + found) or "No findings"
        scope = [f"{pluralize(len(self.ran), 'rule')} ran"]
        scope += [f"{len(self.not_run):,} not run"] * bool(self.not_run)
        scope += [f"{pluralize(len(self.unread), 'key')} not read"] * bool(self.unread)
        basis = f"; masks {' and '.join(self.basis)}" * bool(self.basis)
        return f"{verdict}; {', '.join(scope)}{basis}"

    def gaps(self) -> list[str]:
        """A line for each thing that was assumed or not checked. Rules that lack the same things share one."""
        lacking: dict[tuple[str, ...], list[str]] = {}
        for each in self.not_run:
            lacking.setdefault(each.needs, []).append(each.rule)
        lines = [str(NotRun(", ".join(names), needs)) for needs, names in lacking.items()]
        lines += [f"assumed: {each}" for each in self.assumed]
        lines += [_MEASURE] * ("assumed" in self.basis)
        more = f", and {len(self.unread) - _MOST_NAMED:,} more" * (len(self.unread) > _MOST_NAMED)
        if self.unread:
            lines.append(f"not read: {', '.join(self.unread[:_MOST_NAMED])}{more}")
        return [visible(line) for line in lines]

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data, which is what `seqviz check --json` prints.

        Returns:
            The findings, and the lists of what ran and what did not.

        Example:
            >>> import seqviz
            >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
            >>> seqviz.check(batch).to_dict()["findings"]
            []
        """
        names = ("rule", "severity", "message", "fix", "row")

        def listed(rules: Iterable[NotRun]) -> list[dict[str, Any]]:
            return [{"rule": each.rule, "needs": list(each.needs)} for each in rules]

        return {
            "findings": [
                {name: getattr(f, name) for name in names}
                | {"tokens": list(f.tokens)}
                | ({"batch": f.batch} if f.batch else {})
                for f in self
            ],
            "not_run": listed(self.not_run),
            "ran": list(self.ran),
            "not_applicable": listed(self.not_applicable),
            **{name: list(getattr(self, name)) for name in ("unread", "basis", "assumed")},
        }

    def __str__(self) -> str:
        lines = [f"{f.severity} [{f.rule}] {f.message} {f.fix}".rstrip() for f in self]
        return "\n".join([*lines, *self.gaps(), f"{self.summary()}."])
