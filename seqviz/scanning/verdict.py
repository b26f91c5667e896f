"""A run's summary in words, for the terminal, the page and the report alike."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from seqviz.analysis.cost import format_flops
from seqviz.checks.findings import incomplete_for
from seqviz.core.escaping import visible
from seqviz.core.layout.findings import SEVERITIES
from seqviz.core.layout.naming import percent, pluralize
from seqviz.scanning.census.counting import MOST_TIMES
from seqviz.scanning.summary import Summary

NOT_CHECKED = "not checked"
FATES = ("whole", "split", "truncated", "changed", "dropped", "not_reached")  # of a source's rows
_MOST_LISTED = 5


def batches(count: int) -> str:
    return f"{count:,} batch{'' if count == 1 else 'es'}"


def headline(run: Summary, strict: bool = False) -> str:
    """The verdict in one line. Whatever stands in the way of an all-clear comes first."""
    problems = []
    if not run["complete"]:
        problems.append("Unfinished" if run["unfinished_ranks"] else "Incomplete")
    if run["unreadable"]:
        problems.append(f"{batches(run['unreadable'])} could not be read")
    if run["without_ids"]:
        problems.append(f"the token ids were not found in {batches(run['without_ids'])}")
    elif run["missing"] and run["verdict"] == "incomplete":
        problems = [incomplete_for(run["missing"]), *(problem for problem in problems if problem != "Incomplete")]
    counts = Counter(finding["severity"] for finding in run["findings"])
    problems += [pluralize(counts[severity], severity) for severity in SEVERITIES if counts[severity]]
    verdict = ", ".join(problems) or "No findings"

    rules = f"{pluralize(len(run['ran']), 'rule')} ran"
    if run["not_run"]:
        rules += f", {len(run['not_run']):,} not run"
    if run["ignored"]:
        rules += f", {len(run['ignored']):,} ignored"
    if run["unread"]:
        rules += f", {pluralize(len(run['unread']), 'key')} not read"
    parts = [verdict[0].upper() + verdict[1:], f"{batches(run['batches'])}, {pluralize(run['tokens'], 'token')}", rules]
    if run["mask_basis"]:
        parts.append(f"masks {' and '.join(run['mask_basis'])}")
    if verdict.startswith(("Unfinished", "Incomplete")):
        return "; ".join(parts)
    word = "failed" if strict and counts["warning"] else run["verdict"]
    return f"{word.capitalize()}. {'; '.join(parts)}"


def format_place(place: Mapping[str, Any], run: Summary) -> str:
    """Such as "batch 12 on rank 1 (step-12.pt)"."""
    text = f"batch {place['batch']:,}"
    if run["world_size"] > 1:
        text += f" on rank {place['rank']}"
    if place["name"]:
        text += f" ({place['name']})"
    return text


def format_extent(finding: Mapping[str, Any], run: Summary) -> str:
    """How widespread a finding is: in how many batches, and in which first."""
    if not finding["examples"]:
        return "Over the whole run."
    return (
        f"In {finding['batches']:,} of {batches(run['batches'])}, first in {format_place(finding['examples'][0], run)}."
    )


def format_figures(figures: Mapping[str, Any]) -> dict[str, str]:
    """The figures of a run or of one rank as text, by their labels."""

    def text_of(name: str, formatter: Callable[[Any], str]) -> str:
        return NOT_CHECKED if figures[name] is None else formatter(figures[name])

    flops = {"Attention": format_flops(figures["attention_flops"])} if figures["attention_flops"] else {}
    return {
        "Fill": text_of("fill", lambda share: percent(share, 1)),
        "With loss": text_of("loss_share", lambda share: percent(share, 1)),
        "Samples": f"{figures['documents']:,}",
        "Mean length": text_of("mean_length", "{:,.0f}".format),
        "Truncated answers": text_of("truncated_answers", "{:,}".format),
        "Keys per token": text_of("pairs_per_token", "{:,.0f}".format),
    } | flops


def gaps(run: Summary) -> list[str]:
    """A line for each thing that was not checked, or was assumed."""
    lines = [*_unfinished(run), *(f"skipped: {sentence}" for sentence in run["skipped"])]

    named = run["unreadable_batches"][:_MOST_LISTED]
    lines += [f"not readable: {format_place(batch, run)}: {batch['problem']}" for batch in named]
    if run["unreadable"] > len(named):
        lines.append(f"not readable: {run['unreadable'] - len(named):,} more")

    for rule, count in run["ignored"].items():
        where = "over the whole run" if count is None else f"in {batches(count)}"
        lines.append(f"ignored [{rule}], which {'found nothing' if count == 0 else f'has findings {where}'}")
    lines += [f"severity of [{rule}] set to {severity}" for rule, severity in run["severities"].items()]

    # Rules that lacked the same things in as many batches share a line.
    rules_by_need: dict[tuple[str, str, int], list[str]] = {}
    for not_run in sorted(run["not_run"], key=lambda not_run: not not_run["blocks"]):
        state = "undecided" if not_run["blocks"] else "not run"
        rules_by_need.setdefault((state, " and ".join(not_run["needs"]), not_run["batches"]), []).append(
            not_run["rule"]
        )
    for (state, needs, count), rules in rules_by_need.items():
        lines.append(f"{state} in {batches(count)} [{', '.join(rules)}] needs {needs}")
    if run["unread"]:
        lines.append(f"not read: {', '.join(run['unread'])}")

    if run["mask_basis"].keys() & {"assumed", "measured"}:
        bases = ", ".join(f"{basis} in {batches(count)}" for basis, count in run["mask_basis"].items())
        advice = "" if "measured" in run["mask_basis"] else ". Give the model to measure one"
        lines.append(f"masks: {bases}{advice}")
    lines += [f"assumed: {assumption}" for assumption in run["assumed"][:_MOST_LISTED]]
    return [*lines, *run["notes"], *_other_jobs(run)]


def _unfinished(run: Summary) -> list[str]:
    if not run["jobs"]:
        return [f"unfinished: {_what_is_missing(run)}"] if run["unfinished_ranks"] else []
    jobs = [job for job in run["jobs"] if job["unfinished_ranks"]]
    return _latest([f"unfinished: {format_job(job)}: {_what_is_missing(job)}" for job in jobs], "unfinished")


def _what_is_missing(job: Mapping[str, Any]) -> str:
    if job["world_size"] == 1:
        return "later batches were not checked"
    ranks = job["unfinished_ranks"]
    listed = ", ".join(map(str, ranks[:20])) + (", …" if len(ranks) > 20 else "")
    return f"of {job['world_size']:,} ranks, no finished part is here from {listed}"


def _other_jobs(run: Summary) -> list[str]:
    """Which jobs a run of several is the sum of, and which of its folder it leaves out."""
    lines = []
    for label, jobs in (("added up", run["jobs"]), ("superseded by a later scan", run["superseded"])):
        described = [
            f"{label}: {format_job(job)}: {batches(job['batches'])}, {pluralize(len(job['errors']), 'error')}"
            for job in jobs
        ]
        lines += _latest(described, label)
    return lines


def _latest(lines: list[str], label: str) -> list[str]:
    """The last few lines on jobs, after a count of the others."""
    if len(lines) <= _MOST_LISTED:
        return lines
    return [f"{label}: {pluralize(len(lines) - _MOST_LISTED, 'earlier job')}", *lines[-_MOST_LISTED:]]


def format_job(job: Mapping[str, Any]) -> str:
    """Such as "job 3fa9c2d107be (dumps, 2026-03-01 14:05 UTC)"."""
    started = f", {job['started'][:16].replace('T', ' ')} UTC" if job["started"] else ""
    return f"job {job['id']} ({job['name']}{started})"


def format_run(run: Summary) -> str:
    """The whole verdict, as `print(run)` shows it."""
    lines = [f"{run['name']}: {headline(run)}."]
    for finding in run["findings"]:
        extent = format_extent(finding, run)
        lines.append(f"{finding['severity']} [{finding['rule']}] {extent} {finding['message']} {finding['fix']}")
    return "\n".join(visible(line.rstrip()) for line in (*lines, figures_line(run), *sample_lines(run), *gaps(run)))


def figures_line(run: Summary) -> str:
    return "; ".join(f"{label}: {text}" for label, text in format_figures(run).items()) + "."


def sample_lines(run: Summary) -> list[str]:
    """How often the samples came, and what became of the source's rows. Nothing if no sample had token ids."""
    if not (samples := run["samples"]):
        return []
    if samples["distinct"] == samples["counted"]:
        lines = ["Every sample came once."]
    else:
        (fewest, _), (most, _) = samples["times"][0], samples["times"][-1]
        times = f"{fewest:,} to {most:,}" if fewest < most else f"{most:,}"
        or_more = " or more" if most == MOST_TIMES else ""
        lines = [f"{pluralize(samples['distinct'], 'distinct sample')} came {times}{or_more} times each."]
    if source := samples["source"]:
        fates = [f"{source[name]:,} {name.replace('_', ' ')}" for name in FATES if source[name]]
        lines.append(f"Of the source's {pluralize(source['rows'], 'row')}: {', '.join(fates)}.")
    return lines


def differences(a: Summary, b: Summary) -> list[str]:
    """What changed from run A to run B. A rule that did not run is never said to be fixed."""
    rules = dict.fromkeys(finding["rule"] for run in (a, b) for finding in run["findings"])
    lines = [f"{rule}: {_share(rule, a)} in A, {_share(rule, b)} in B." for rule in rules]
    figures_a, figures_b = format_figures(a), format_figures(b)
    for label, text in figures_a.items():
        if label in figures_b and figures_b[label] != text:
            lines.append(f"{label}: {text} in A, {figures_b[label]} in B.")
    return lines


def _share(rule: str, run: Summary) -> str:
    """In how many of a run's batches a rule found something, such as "3 batches (3%)"."""
    for finding in run["findings"]:
        if finding["rule"] == rule and not finding["examples"]:
            return "found"
        if finding["rule"] == rule:
            return f"{batches(finding['batches'])} ({percent(finding['batches'], max(run['batches'], 1))})"
    if rule in run["ignored"]:
        return "ignored"
    if rule not in run["ran"] and not _was_counted(rule, run):
        return NOT_CHECKED
    return "none" if run["complete"] and not run["unreadable"] else "none among the checked batches"


def _was_counted(rule: str, run: Summary) -> bool:
    """Whether this is one of the findings about a whole run's samples, and the run would have shown it."""
    samples = run["samples"]
    if not samples:
        return False
    if rule == "ranks-read-same-data":
        return len(run["ranks"]) > 1
    if not samples["source"]:
        return rule == "samples-repeat" and samples["distinct"] == samples["counted"]
    if rule == "rows-dropped":
        return not samples["source"]["not_reached"]
    return rule in ("samples-repeat", "rows-truncated", "rows-changed")
