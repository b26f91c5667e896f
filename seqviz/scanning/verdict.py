"""A run's summary in words, for the terminal, the page and the report alike."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from seqviz.analysis.cost import format_flops
from seqviz.core.escaping import visible
from seqviz.core.layout.findings import SEVERITIES
from seqviz.core.layout.naming import percent, pluralize
from seqviz.scanning.summary import Summary

NOT_CHECKED = "not checked"
_MOST_LISTED = 5


def batches(count: int) -> str:
    return f"{count:,} batch{'' if count == 1 else 'es'}"


def headline(run: Summary) -> str:
    """Never "No findings" alone: what stands in the way of an all-clear comes first."""
    counts = Counter(each["severity"] for each in run["findings"])
    found = []
    if not run["complete"]:
        found.append("Unfinished" if run["unfinished_ranks"] else "Incomplete")
    found += [f"{batches(run['unreadable'])} could not be read"] * bool(run["unreadable"])
    found += [f"the token ids were not found in {batches(run['without_ids'])}"] * bool(run["without_ids"])
    found += [pluralize(counts[each], each) for each in SEVERITIES if counts[each]]
    text = ", ".join(found) or "No findings"
    scope = [
        f"{batches(run['batches'])}, {pluralize(run['tokens'], 'token')}",
        f"{pluralize(len(run['ran']), 'rule')} ran",
    ]
    scope[1] += f", {len(run['not_run']):,} not run" * bool(run["not_run"])
    scope[1] += f", {pluralize(len(run['unread']), 'key')} not read" * bool(run["unread"])
    scope += [f"masks {' and '.join(run['mask_basis'])}"] * bool(run["mask_basis"])
    return "; ".join([text[0].upper() + text[1:], *scope])


def spell_place(place: Mapping[str, Any], run: Summary) -> str:
    rank = f" on rank {place['rank']}" * (run["world_size"] > 1)
    return f"batch {place['batch']:,}{rank}" + f" ({place['name']})" * bool(place["name"])


def spell_extent(finding: Mapping[str, Any], run: Summary) -> str:
    return (
        f"In {finding['batches']:,} of {batches(run['batches'])}, first in {spell_place(finding['examples'][0], run)}."
    )


def spell_figures(figures: Mapping[str, Any]) -> dict[str, str]:
    """Of a run or of one rank, by label."""

    def spelt(name: str, spell: Any) -> str:
        return NOT_CHECKED if figures[name] is None else spell(figures[name])

    flops = {"Attention": format_flops(figures["attention_flops"])} if figures["attention_flops"] else {}
    return {
        "Fill": spelt("fill", lambda share: percent(share, 1)),
        "With loss": spelt("loss_share", lambda share: percent(share, 1)),
        "Samples": f"{figures['documents']:,}",
        "Mean length": spelt("mean_length", "{:,.0f}".format),
        "Truncated answers": spelt("truncated_answers", "{:,}".format),
        "Keys per token": spelt("pairs_per_token", "{:,.0f}".format),
    } | flops


def gaps(run: Summary) -> list[str]:
    """A line for each thing that was not checked, or was assumed."""
    lines = [*_unfinished(run), *(f"skipped: {sentence}" for sentence in run["skipped"])]
    named = run["unreadable_batches"][:_MOST_LISTED]
    lines += [f"not readable: {spell_place(each, run)}: {each['problem']}" for each in named]
    lines += [f"not readable: {run['unreadable'] - len(named):,} more"] * (run["unreadable"] > len(named))
    lacking: dict[tuple[str, int], list[str]] = {}
    for each in run["not_run"]:
        lacking.setdefault((" and ".join(each["needs"]), each["batches"]), []).append(each["rule"])
    lines += [f"not run in {batches(n)} [{', '.join(rules)}] needs {needs}" for (needs, n), rules in lacking.items()]
    lines += [f"not read: {', '.join(run['unread'])}"] * bool(run["unread"])
    if run["mask_basis"].keys() & {"assumed", "measured"}:
        bases = ", ".join(f"{basis} in {batches(count)}" for basis, count in run["mask_basis"].items())
        lines.append(f"masks: {bases}" + ". Give the model to measure one" * ("measured" not in run["mask_basis"]))
    return [*lines, *(f"assumed: {each}" for each in run["assumed"][:_MOST_LISTED]), *run["notes"], *_other_jobs(run)]


def _unfinished(run: Summary) -> list[str]:
    if not run["jobs"]:
        return [f"unfinished: {_what_is_missing(run)}"] if run["unfinished_ranks"] else []
    jobs = [job for job in run["jobs"] if job["unfinished_ranks"]]
    return _latest([f"unfinished: {spell_job(job)}: {_what_is_missing(job)}" for job in jobs], "unfinished")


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
            f"{label}: {spell_job(job)}: {batches(job['batches'])}, {pluralize(len(job['errors']), 'error')}"
            for job in jobs
        ]
        lines += _latest(described, label)
    return lines


def _latest(lines: list[str], label: str) -> list[str]:
    """The last few lines on jobs, after a count of the others."""
    if len(lines) <= _MOST_LISTED:
        return lines
    return [f"{label}: {pluralize(len(lines) - _MOST_LISTED, 'earlier job')}", *lines[-_MOST_LISTED:]]


def spell_job(job: Mapping[str, Any]) -> str:
    """Such as "job 3fa9c2d107be (dumps, 2026-03-01 14:05 UTC)"."""
    started = f", {job['started'][:16].replace('T', ' ')} UTC" if job["started"] else ""
    return f"job {job['id']} ({job['name']}{started})"


def spell_run(run: Summary) -> str:
    lines = [f"{run['name']}: {headline(run)}."]
    for each in run["findings"]:
        lines.append(f"{each['severity']} [{each['rule']}] {spell_extent(each, run)} {each['message']} {each['fix']}")
    return "\n".join(visible(line.rstrip()) for line in (*lines, figures_line(run), *gaps(run)))


def figures_line(run: Summary) -> str:
    return "; ".join(f"{label}: {text}" for label, text in spell_figures(run).items()) + "."


def differences(a: Summary, b: Summary) -> list[str]:
    """What changed from run A to run B. A rule that did not run is never said to be fixed."""
    lines = []
    found = [{each["rule"]: each for each in run["findings"]} for run in (a, b)]
    for rule in found[0] | found[1]:
        before, after = (_share(rule, own, run) for own, run in zip(found, (a, b), strict=True))
        lines.append(f"{rule}: {before} in A, {after} in B.")
    first, second = spell_figures(a), spell_figures(b)
    changed = [label for label in first if second.get(label, first[label]) != first[label]]
    return lines + [f"{label}: {first[label]} in A, {second[label]} in B." for label in changed]


def _share(rule: str, found: Mapping[str, Any], run: Summary) -> str:
    if rule in found:
        return f"{batches(found[rule]['batches'])} ({percent(found[rule]['batches'], max(run['batches'], 1))})"
    if rule not in run["ran"]:
        return NOT_CHECKED
    return "none" if run["complete"] and not run["unreadable"] else "none among the checked batches"
