"""Judging the sample logs of a run: ranks that read the same data, samples that repeat, and rows that never come.

Several epochs are no fault, so a repeat counts only if it comes *early*: among the first N samples, where N is the
number of samples that are no repeat. In a healthy run those are exactly the first epoch.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from seqviz.core.layout import Finding, Severity
from seqviz.core.layout.naming import percent, pluralize
from seqviz.core.run_lengths import Bools, Ints, run_starts
from seqviz.scanning.census.hashing import Hashes, copies_in, earlier_copies, is_among
from seqviz.scanning.census.log import Records
from seqviz.scanning.census.source import Fate, fates_of
from seqviz.scanning.jobs import Job, Part

MOST_ROWS = 1000  # that a summary lists, of each fate
_MOST_NAMED = 8  # rows or ranks in a message
MOST_TIMES = 32  # the last bar of the histogram holds the samples that came this often or more
# Without the source, a repeat may be the dataset's own duplicate. It takes this many of a kind to rule out chance.
_BEYOND_CHANCE = 10
_FEWEST_REPEATED_BATCHES = 4
_SHARD = (
    "Give each data-parallel rank its own share: use a DistributedSampler, or `split_dataset_by_node` for a stream, "
    "with the global rank and one seed for all ranks."
)
_GIVE_SOURCE = "If the dataset itself has these duplicates, scan with `source=dataset`, and they will not count."


@dataclass
class Census:
    """The count of a run's samples. Jobs that do not resume each other are counted apart, and then added up."""

    counted: int = 0
    times: Counter[int] = field(default_factory=Counter)  # distinct samples, by how often each came
    rows: dict[str, Any] | None = None  # what became of the source's rows, in the latest job that had a source
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    ignored: set[str] = field(default_factory=set)  # the rules whose findings were left out

    def to_dict(self) -> dict[str, Any] | None:
        if not self.counted:
            return None
        times = [[count, samples] for count, samples in sorted(self.times.items())]
        return {"counted": self.counted, "distinct": self.times.total(), "times": times, "source": self.rows}

    def report(self, rule: str, severity: Severity, message: str, fix: str) -> None:
        self.findings.append(Finding(rule, severity, message, fix))


@dataclass(frozen=True)
class _Launch:
    """One reading of the data by all ranks of a job. A job that scans several loaders has one for each."""

    parts: Sequence[Part]
    is_finished: bool

    @property
    def first_step(self) -> int:
        return self.parts[0].origin.first_step


def census_of(jobs: Sequence[Job]) -> Census:
    census = Census()
    for launches in _trainings(jobs):
        earlier, census.findings = census.findings, []
        _count(launches, census)
        tally = launches[-1].parts[-1].tally
        census.ignored.update(finding.rule for finding in census.findings if finding.rule in tally.ignored)
        census.findings = earlier + [
            replace(finding, severity=tally.new_severities.get(finding.rule, finding.severity))
            for finding in census.findings
            if finding.rule not in tally.ignored
        ]
    return census


def _trainings(jobs: Sequence[Job]) -> list[list[_Launch]]:
    """Group the launches, so that each list is a first launch and those that resumed it."""
    trainings: list[list[_Launch]] = []
    latest: dict[str | None, list[_Launch]] = {}
    for job in jobs:
        by_number: dict[int, list[Part]] = {}
        earlier: Counter[int] = Counter()
        for part in job.parts:
            by_number.setdefault(earlier[part.origin.rank], []).append(part)
            earlier[part.origin.rank] += 1
        for parts in by_number.values():
            launch, training = _Launch(parts, not job.unfinished_ranks), parts[0].origin.training
            if training is None or not launch.first_step or training not in latest:
                latest[training] = []
                trainings.append(latest[training])
            latest[training].append(launch)
    return trainings


def _count(launches: Sequence[_Launch], census: Census) -> None:
    parts = [part for launch in launches for part in launch.parts]
    logs = [part.tally.samples for part in parts]
    end = min((log.stopped_at for log in logs if log.stopped_at is not None), default=None)
    by_launch = _records_of(launches, end)
    seen = np.concatenate(by_launch)
    if not len(seen):
        return
    census.counted += len(seen)
    _, times = np.unique(seen["hash"], return_counts=True)
    histogram = np.bincount(times.clip(max=MOST_TIMES)).tolist()
    census.times.update({count: samples for count, samples in enumerate(histogram) if samples})
    if end is not None:
        census.notes.append(f"Samples were counted only before step {end:,}, to bound the memory that this takes.")

    largest_step = int(np.unique(seen["step"], return_counts=True)[1].max())
    source = None
    if any(log.has_source for log in logs) and launches[-1].is_finished:
        is_all_read = end is None and not any(
            part.tally.samples.is_cut_short or part.tally.samples.uncounted or part.tally.unreadable for part in parts
        )
        source = _compare_with_source(parts, seen, largest_step, is_all_read, census)
    if any(log.is_dataset for log in logs):
        return

    # Ranks that read the same are reported once. After that, only the first of them counts.
    if source is None or _Repeats(seen, source, None).early.any():
        ranks_per_model = max(log.ranks_per_model for log in logs)
        seen = np.concatenate([_without_twins(records, ranks_per_model, census) for records in by_launch])
    if not any(log.repeats_unknown for log in logs):
        _report_repeats(_Repeats(seen, source, logs[-1].steps_per_epoch), launches, source, census)


def _records_of(launches: Sequence[_Launch], end: int | None) -> list[Records]:
    """Each launch's samples in the order of their steps, without the steps that a later launch made again."""
    by_launch = []
    for launch in reversed(launches):
        records = np.concatenate([part.tally.samples.table("seen") for part in launch.parts])
        if end is not None:
            records = records[records["step"] < end]
        by_launch.append(records[np.lexsort((records["rank"], records["step"]))])
        end = launch.first_step if end is None else min(end, launch.first_step)
    return by_launch[::-1]


# The source's rows


@dataclass(frozen=True, eq=False)
class _Source:
    expected: Hashes  # what one epoch should bring
    missing: int  # how many of those never came


def _compare_with_source(
    parts: Sequence[Part], seen: Records, largest_step: int, is_all_read: bool, census: Census
) -> _Source | None:
    logs = [part.tally.samples for part in parts]
    source = max(logs, key=lambda log: log.size("source")).table("source")
    fates, expected = fates_of(source["hash"], np.concatenate([log.table("matches") for log in logs]), seen["hash"])
    found, distinct = int((fates != Fate.MISSING).sum()), len(np.unique(seen["hash"]))
    if not all(log.has_source for log in logs) or 2 * found < min(distinct, max(len(source), 1)):
        census.skipped.append(
            f"The source was not compared, since only {found:,} of its {pluralize(len(source), 'sample')} resemble any "
            f"of the {distinct:,} that came. Give the tokenized dataset that these batches are made from. Samples "
            "that the batches join without boundaries, or mask at random, cannot be matched."
        )
        return None

    firsts = run_starts(source["row"])
    rows, row_fates = source["row"][firsts], np.maximum.reduceat(fates, firsts)
    by_fate = {fate: rows[row_fates == fate] for fate in Fate}
    dropped = by_fate[Fate.MISSING] if is_all_read else rows[:0]
    faulty = {"truncated": by_fate[Fate.TRUNCATED], "changed": by_fate[Fate.CHANGED], "dropped": dropped}
    census.rows = {"rows": len(rows), "whole": len(by_fate[Fate.WHOLE]), "split": len(by_fate[Fate.SPLIT])}
    census.rows |= {name: len(numbers) for name, numbers in faulty.items()}
    census.rows["not_reached"] = len(by_fate[Fate.MISSING]) - len(dropped)
    census.rows |= {f"{name}_rows": numbers[:MOST_ROWS].tolist() for name, numbers in faulty.items()}

    def some(fate: Fate) -> str:
        return f"{len(by_fate[fate]):,} of the source's {pluralize(len(rows), 'row')}"

    def named(fate: Fate) -> str:
        return _listed("row", by_fate[fate].tolist())

    missing = int((fates == Fate.MISSING).sum())
    if missing and is_all_read:
        message = f"{some(Fate.MISSING)} never came: {named(Fate.MISSING)}."
        if missing < largest_step:
            census.report("rows-dropped", "note", f"{message} That is less than a step, as `drop_last` leaves out.", "")
        else:
            fix = "Look at the sampler, at filters by length, and at how ranks and workers divide the data."
            census.report("rows-dropped", "warning", message, fix)
    if len(by_fate[Fate.TRUNCATED]):
        census.report(
            "rows-truncated",
            "warning",
            f"{some(Fate.TRUNCATED)} came without their end or their beginning: {named(Fate.TRUNCATED)}.",
            "Raise the maximum length, or drop or split these rows beforehand.",
        )
    if len(by_fate[Fate.CHANGED]):
        census.report(
            "rows-changed",
            "warning",
            f"{some(Fate.CHANGED)} came with other tokens than the source has: {named(Fate.CHANGED)}.",
            "Compare one with its batch. A collator that adds BOS or EOS does this, and may mean to.",
        )
    return _Source(expected[(fates != Fate.SPLIT) & (fates != Fate.CHANGED)], missing)


def _listed(noun: str, numbers: Sequence[int]) -> str:
    """Such as "rows 3, 5 and 8"."""
    texts = [str(number) for number in numbers[:_MOST_NAMED]]
    if len(numbers) > _MOST_NAMED:
        texts.append(f"{len(numbers) - _MOST_NAMED:,} more")
    if len(texts) == 1:
        return f"{noun} {texts[0]}"
    return f"{noun}s {', '.join(texts[:-1])} and {texts[-1]}"


# Ranks that read the same samples at the same steps


def _without_twins(records: Records, ranks_per_model: int, census: Census) -> Records:
    """Report ranks whose batches are the same at every step, and keep only the first rank of each such group."""
    groups = list(_ranks_by_content(records))
    largest = max(groups, key=len, default=[])
    if len(largest) > ranks_per_model:
        are_neighbours = all(group == list(range(group[0], group[0] + len(largest))) for group in groups)
        if len(groups) > 1 and are_neighbours:
            census.report(
                "ranks-read-same-data",
                "note",
                f"Each {len(largest)} neighbouring ranks get the same batches, as under tensor or context parallelism.",
                "If every rank holds a whole model, give each its own share of the data.",
            )
        else:
            ranks = sum(map(len, groups))
            census.report(
                "ranks-read-same-data",
                "error",
                f"{_listed('rank', largest).capitalize()} get the same samples at every step, so {ranks:,} ranks "
                f"train on the data of {len(groups):,}.",
                f"{_SHARD} If these ranks hold parts of one model, ignore this rule.",
            )
    return records[np.isin(records["rank"], [group[0] for group in groups])]


def _ranks_by_content(records: Records) -> Iterator[list[int]]:
    """Group the ranks by their samples, over the steps that all of them have finished."""
    if not len(records):
        return
    records = records[np.argsort(records["rank"], kind="stable")]
    firsts = run_starts(records["rank"])
    first_step, last_common_step = records["step"].min(), np.maximum.reduceat(records["step"], firsts).min()
    # A rank that crashed may have logged only some micro-batches of its last step.
    is_compared = records["step"] < max(last_common_step, first_step + 1)
    terms = records["hash"] * (2 * records["step"].astype(np.uint64) + 1) * is_compared
    groups: dict[object, list[int]] = {}
    for rank, digest in zip(records["rank"][firsts].tolist(), np.add.reduceat(terms, firsts).tolist(), strict=True):
        groups.setdefault(digest or ("nothing to compare", rank), []).append(rank)
    yield from groups.values()


# Samples that repeat


class _Repeats:
    """Which samples are repeats, and which of those come before the first epoch could have ended.

    With a source, a sample is a repeat only once it has come more often than the source has it.
    """

    def __init__(self, seen: Records, source: _Source | None, steps_per_epoch: int | None) -> None:
        _, step_sizes = np.unique(seen["step"], return_counts=True)
        self.largest_step = int(step_sizes.max())
        copies: Ints | int = 1
        if source is not None:
            seen = seen[is_among(seen["hash"], np.sort(source.expected))]
            copies = copies_in(seen["hash"], source.expected)
        self.seen = seen
        self.times_round: Ints = earlier_copies(seen["hash"]) // copies  # 0 until a sample is a repeat, then 1, 2, …
        self.is_repeat: Bools = self.times_round > 0
        # The step that holds the epoch's end is left out, since a sampler fills it with repeats.
        new = len(seen) - int(self.is_repeat.sum())
        self.in_first_epoch: Bools = np.ones(len(seen), dtype=bool)
        if new < len(seen):
            self.in_first_epoch = seen["step"] < max(int(seen["step"][new]), (steps_per_epoch or 0) - 1)
        self.early: Bools = self.is_repeat & self.in_first_epoch
        # `drop_last` can make an epoch shorter than the data by up to one step.
        self.shortest_epoch = max(new - self.largest_step, 1)
        # If steps differ in size, the last one that `drop_last` left out may be larger than the next epoch's first.
        self.allowed = 0 if step_sizes[:-1].min(initial=self.largest_step) == self.largest_step else self.largest_step


def _report_repeats(repeats: _Repeats, launches: Sequence[_Launch], source: _Source | None, census: Census) -> None:
    """Report the likeliest cause of early repeats. Without a source, only causes that no dataset explains count."""
    seen, early = repeats.seen, repeats.early
    count, first_epoch = int(early.sum()), int(repeats.in_first_epoch.sum())
    severity: Severity = "warning" if source is None else "error"
    otherwise = f" {_GIVE_SOURCE}" if source is None else ""

    for launch in launches[1:]:
        if repeated := _repeats_after_resume(repeats, launch.first_step):
            message = (
                f"After the resume at step {launch.first_step:,}, samples from before it come again, though the epoch "
                f"had not ended. {repeated[0]:,} of the next {pluralize(repeated[1], 'sample')} are repeats."
            )
            fix = "Save and restore the dataloader's position and its epoch, and leave `ignore_data_skip` off."
            census.report("samples-repeat", "error", message, fix)
            return
    if count > repeats.allowed:
        how_many = f"{count:,} of the first {pluralize(first_epoch, 'sample')} ({percent(count, first_epoch)})"
        if _only_across_ranks(repeats, fewest=_BEYOND_CHANCE if source is None else 1):
            message = f"The ranks' data overlap: {how_many} had been read by another rank."
            census.report("ranks-read-same-data", severity, message, _SHARD + otherwise)
            return
        if source is not None or _has_repeated_batches(repeats):
            message = (
                f"Samples repeat before others have come once: {how_many} are repeats, the first at step "
                f"{int(seen['step'][early][0]):,}."
            )
            fix = "Divide a stream among the workers with `get_worker_info`, and sample without replacement."
            census.report("samples-repeat", "warning", message, fix + otherwise)
            return
    all_repeats = int(repeats.is_repeat.sum())
    if source is not None and min(source.missing, all_repeats) >= repeats.largest_step:
        message = f"{all_repeats:,} samples are repeats, while {source.missing:,} of the source never come."
        census.report("samples-repeat", "warning", message, "Let the sampler or the stream reach every row.")


def _repeats_after_resume(repeats: _Repeats, step: int) -> tuple[int, int] | None:
    """If samples begin to repeat within their epoch at this resume, return how many do, and among how many.

    The samples after the resume are compared with those before it, since a dataset's own duplicates fall on both.
    """
    resume, first_epoch = int(np.searchsorted(repeats.seen["step"], step)), int(repeats.in_first_epoch.sum())
    if resume < first_epoch:
        is_early, width = repeats.early, min(resume, first_epoch - resume)
        before = int(is_early[resume - width : resume].sum())
    else:
        epochs = np.arange(len(repeats.seen)) // repeats.shortest_epoch
        is_early = repeats.times_round > epochs
        width = min(repeats.shortest_epoch - resume % repeats.shortest_epoch, len(epochs) - resume)
        # Duplicates make the epochs seem shorter than they are, so here all earlier ones count against a finding.
        before = int(is_early[:resume].sum())
    after = int(is_early[resume : resume + width].sum())
    starts_again = 2 * (after - before) > width and is_early.sum() > repeats.allowed
    is_shuffled_anew = after >= _BEYOND_CHANCE * (before + 1) + repeats.allowed
    return (after, width) if starts_again or is_shuffled_anew else None


def _only_across_ranks(repeats: _Repeats, fewest: int) -> bool:
    """Whether early repeats avoid the rank that first had the sample. A dataset's duplicates fall on any rank."""
    seen = repeats.seen[repeats.in_first_epoch]
    other_ranks = len(np.unique(seen["rank"])) - 1
    on_same_rank = earlier_copies(seen["hash"] + seen["rank"]) > 0
    within = int((on_same_rank & repeats.early[repeats.in_first_epoch]).sum())
    across = int(repeats.early.sum()) - within
    # A few duplicates that lie side by side in a dataset do fall on different ranks.
    is_common = fewest == 1 or 10 * across >= len(seen)
    return other_ranks > 0 and is_common and across >= max(fewest, _BEYOND_CHANCE * within) * other_ranks


def _has_repeated_batches(repeats: _Repeats) -> bool:
    """Whether a quarter of the early batches repeat another whole, as when every worker reads the whole stream."""
    seen = repeats.seen[repeats.in_first_epoch]
    firsts = run_starts(seen["step"], seen["rank"])
    has_several = np.minimum.reduceat(seen["hash"], firsts) < np.maximum.reduceat(seen["hash"], firsts)
    repeated = int((has_several & (earlier_copies(np.add.reduceat(seen["hash"], firsts)) > 0)).sum())
    return repeated >= _FEWEST_REPEATED_BATCHES and 4 * repeated >= len(firsts)
