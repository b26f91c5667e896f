"""A tally as plain data: what `seqviz scan --json` prints."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from seqviz.core.layout import Finding
from seqviz.core.layout.findings import SEVERITIES
from seqviz.scanning.census.counting import Census
from seqviz.scanning.jobs import Job
from seqviz.scanning.tally import UNREADABLE, Example, Place, Tally, rule_key, worst

VERSION = 1
Summary = dict[str, Any]
# Each figure is one sum over another.
RATIOS = {
    "fill": ("tokens", "slots"),
    "loss_share": ("loss", "tokens"),
    "mean_length": ("tokens", "documents"),
    "pairs_per_token": ("pairs", "tokens"),
}


def summary_of(tally: Tally, jobs: Sequence[Job], superseded: Sequence[Job], census: Census) -> Summary:
    """`tally` is the sum of `jobs`. The `superseded` jobs are only listed."""
    totals, ranks = tally.series.totals(), sorted(tally.series.ranks)
    findings = [_finding(rule, examples, totals[rule_key(rule)]) for rule, examples in tally.examples.items()]
    # As for the other rules, a rule is listed once, with its most severe finding.
    most_severe_last = sorted(census.findings, key=lambda finding: -SEVERITIES.index(finding.severity))
    findings += {finding.rule: _finding_of_whole_run(finding) for finding in most_severe_last}.values()
    shortest, longest = min(tally.length_range, default=None), max(tally.length_range, default=None)
    unfinished_ranks = sorted({rank for job in jobs for rank in job.unfinished_ranks})
    skipped = sorted({*tally.skipped, *census.skipped})
    if not totals["batches"] and not unfinished_ranks:
        skipped.append("No batch was checked.")
    is_complete = not unfinished_ranks and not skipped
    missing = Counter(need for rule in sorted(tally.undecided) for need in sorted(tally.needs.get(rule, ())))
    if any(finding["severity"] == "error" for finding in findings):
        verdict = "failed"
    elif not is_complete or tally.undecided or totals[UNREADABLE] or totals["blind"]:
        verdict = "incomplete"
    else:
        verdict = "passed"
    return {
        "version": VERSION,
        "verdict": verdict,
        "missing": [need for need, _ in missing.most_common()],
        "name": ", ".join(sorted(tally.names)),
        **_figures(totals),
        "findings": sorted(
            findings,
            key=lambda finding: (SEVERITIES.index(finding["severity"]), finding["first"] or 0, finding["rule"]),
        ),
        "lengths": {
            "min": shortest,
            "max": longest,
            "histogram": [[length, count] for length, count in sorted(tally.lengths.items())],
        },
        **{name: _place(example.place) for name, example in sorted(tally.extremes.items())},
        "samples": census.to_dict(),
        "ignored": {rule: None if rule in census.ignored else count for rule, count in sorted(tally.ignored.items())},
        "severities": {
            finding["rule"]: finding["severity"] for finding in findings if finding["rule"] in tally.new_severities
        },
        "ran": sorted(tally.ran.keys() - tally.not_run.keys()),
        "not_run": [
            {
                "rule": rule,
                "needs": sorted(tally.needs.get(rule, ())),
                "batches": count,
                "blocks": rule in tally.undecided,
            }
            for rule, count in sorted(tally.not_run.items())
        ],
        "unread": sorted(tally.unread),
        "without_ids": totals["blind"],
        "mask_basis": dict(sorted(tally.bases.items())),
        "assumed": sorted(tally.assumed),
        "unreadable_batches": [_place(place) | {"problem": problem} for place, problem in tally.unreadable],
        "complete": is_complete,
        "world_size": tally.world_size,
        "unfinished_ranks": unfinished_ranks,
        "skipped": skipped,
        # One job needs no telling apart. Without its id and time, two scans of the same data give the same summary.
        "jobs": [_job(job) for job in jobs] if len(jobs) > 1 else [],
        "superseded": [_job(job) for job in superseded],
        "ranks": [_rank(rank, tally.series.totals(rank)) for rank in ranks],
        "notes": sorted({*tally.notes, *census.notes}),
    }


def findings_of_rank(run: Summary, rank: Summary, examples: Mapping[str, list[Example]]) -> list[dict[str, Any]]:
    """List the findings of one rank, in the run's order. Those about the run as a whole concern every rank.

    Args:
        run: The whole run's summary.
        rank: One of its `ranks`.
        examples: By rule, the examples on that rank, earliest first.
    """
    findings = []
    for finding in run["findings"]:
        rule = finding["rule"]
        if rule in rank["rules"] and rule in examples:
            findings.append(_finding(rule, examples[rule], rank["rules"][rule]))
        elif rule in rank["rules"]:
            findings.append(finding | {"batches": rank["rules"][rule]})
        elif not finding["examples"]:
            findings.append(finding)
    return findings


def _rank(rank: int, totals: Mapping[str, int]) -> dict[str, Any]:
    return {"rank": rank, **_figures(totals), "rules": _rules(totals)}


def _job(job: Job) -> dict[str, Any]:
    tallies = [part.tally for part in job.parts]
    return {
        "id": job.id,
        "name": ", ".join(sorted({name for tally in tallies for name in tally.names})),
        "started": datetime.fromtimestamp(job.started, UTC).isoformat(timespec="seconds") if job.started else None,
        "batches": sum(tally.series.totals()["batches"] for tally in tallies),
        "errors": sorted(job.errors),
        "world_size": job.world_size,
        "unfinished_ranks": list(job.unfinished_ranks),
    }


def _figures(totals: Mapping[str, int]) -> dict[str, Any]:
    """The figures of a run or of one rank. A figure that was not measured is None."""
    return {
        "batches": totals["batches"],
        "unreadable": totals[UNREADABLE],
        "tokens": totals["tokens"],
        "documents": totals["documents"],
        **{name: totals[part] / totals[whole] if totals[whole] else None for name, (part, whole) in RATIOS.items()},
        "truncated_answers": totals["truncated"] if totals["truncation_checked"] or totals["truncated"] else None,
        "attention_pairs": totals["pairs"],
        "attention_flops": totals["flops"] or None,
    }


def _rules(totals: Mapping[str, int]) -> dict[str, int]:
    """For each rule, the number of batches in which it found something."""
    prefix = rule_key("")
    return {key.removeprefix(prefix): count for key, count in sorted(totals.items()) if key.startswith(prefix)}


def _finding(rule: str, examples: list[Example], batches: int) -> dict[str, Any]:
    first, gravest = examples[0], worst(examples)
    # The first example is quoted, unless a later one is more severe.
    quoted = first if first.severity == gravest.severity else gravest
    return {
        "rule": rule,
        "severity": gravest.severity,
        "batches": batches,
        "first": first.place.step,
        "message": quoted.message,
        "fix": quoted.fix,
        "worst": _place(gravest.place),
        "examples": [_place(example.place) for example in examples],
    }


def _finding_of_whole_run(finding: Finding) -> dict[str, Any]:
    """A finding about the samples of all batches together, which no one batch has."""
    words = {"rule": finding.rule, "severity": finding.severity, "message": finding.message, "fix": finding.fix}
    return words | {"batches": None, "first": None, "worst": None, "examples": []}


def _place(place: Place) -> dict[str, Any]:
    return {"batch": place.step, "rank": place.rank, "name": place.name}
