"""Which work a run is made of, and whether all of it came to its end.

A *part* is what one process saw in one scan or one training loop. A *job* is one launch, with the parts of all its
ranks. A run holds one job or several. Each job is judged by its own parts, so one cannot make up for another.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from seqviz.scanning.series import Number
from seqviz.scanning.tally import Tally, worst

ID_LENGTH = 12
# Ids become file names, so a stored one must be nothing but hexadecimal digits.
Id = Annotated[str, Field(pattern=rf"^[0-9a-f]{{{ID_LENGTH}}}$")]


def id_of(*values: object) -> str:
    """The same id for the same values, in any process."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:ID_LENGTH]


@dataclass
class Origin:
    """Where a part comes from."""

    id: Id
    job: Id
    rank: Number = 0
    started: Annotated[float, Field(ge=0, le=2**34)] = 0  # in seconds since 1970; 0 if it is not known
    source: Id | None = None  # of the machine, the path and the split, in a scan of a path
    limit: Number | None = None  # how many rows or dumps of that source were asked for, if not all
    training: Id | None = None  # shared by a training run and its resumptions
    first_step: Number = 0  # the step that training was resumed at
    reached: Number = 0  # training has made all steps before this one


@dataclass
class Part:
    origin: Origin
    tally: Tally

    @property
    def ranks(self) -> set[int]:
        """One rank, except in a merged part of format 1."""
        return {self.origin.rank, *self.tally.finished, *self.tally.series.ranks}

    @property
    def progress(self) -> tuple[int, int, int]:
        """Of two copies of one part, the newer has the greater progress."""
        return self.tally.series.totals()["batches"], self.origin.reached, len(self.tally.finished)

    def resumes(self, earlier: "Part") -> bool:
        """Whether this part took up training at a step that `earlier` had reached, so that no step is missing."""
        new, old = self.origin, earlier.origin
        if new.training is None or new.training != old.training:
            return False
        if new.job == old.job and new.rank != old.rank:
            return False  # they ran side by side
        is_later = (new.started, new.first_step) > (old.started, old.first_step)
        return is_later and 0 < new.first_step <= old.reached


@dataclass(frozen=True)
class Job:
    id: str
    parts: Sequence[Part]
    unfinished_ranks: Sequence[int]

    @property
    def world_size(self) -> int:
        return max(part.tally.world_size for part in self.parts)

    @property
    def started(self) -> float:
        return min(part.origin.started for part in self.parts)

    @property
    def errors(self) -> set[str]:
        """The rules that found an error."""
        kept = (item for part in self.parts for item in part.tally.examples.items())
        return {rule for rule, examples in kept if worst(examples).severity == "error"}

    @property
    def traced_a_model(self) -> bool:
        return any("measured" in part.tally.bases for part in self.parts)

    def supersedes(self, earlier: "Job") -> bool:
        """Whether this job scanned the path of `earlier` again to its end, and would have found the same errors."""
        sources = {part.origin.source for part in self.parts}
        if None in sources or any(part.origin.source not in sources for part in earlier.parts):
            return False
        if self.started <= earlier.started or self.unfinished_ranks:
            return False
        limit, earlier_limit = self.parts[0].origin.limit, earlier.parts[0].origin.limit
        if limit is not None and (earlier_limit is None or limit < earlier_limit):
            return False
        # A scan without the tokenizer, the context or the model says nothing of an error that needed them.
        if earlier.errors and earlier.traced_a_model and not self.traced_a_model:
            return False
        return earlier.errors.isdisjoint(rule for part in self.parts for rule in part.tally.not_run)


def distinct(parts: Iterable[Part]) -> tuple[Part, ...]:
    """The newest copy of each part, in the order in which they started."""
    newest = {part.origin.id: part for part in sorted(parts, key=lambda part: part.progress)}
    return tuple(sorted(newest.values(), key=lambda part: (part.origin.started, part.origin.id)))


def jobs_of(parts: Sequence[Part]) -> list[Job]:
    """The jobs that these parts belong to, in the order of the parts."""
    by_job: dict[str, list[Part]] = {}
    for part in parts:
        by_job.setdefault(part.origin.job, []).append(part)
    resumptions = [part for part in parts if part.origin.first_step]
    return [Job(job, members, _unfinished_ranks(members, resumptions)) for job, members in by_job.items()]


def _unfinished_ranks(parts: Sequence[Part], resumptions: Sequence[Part]) -> list[int]:
    """The ranks of one job that finished fewer parts than some rank began.

    A job has several parts for each rank if it scans more than once, as with a new `watch` for each epoch. If rank 0
    has two parts and rank 1 has one, rank 1 is unfinished, however its one part ended.
    """
    begun: Counter[int] = Counter()
    finished: Counter[int] = Counter()
    for part in parts:
        begun.update(part.ranks)
        if part.tally.finished != part.ranks and any(later.resumes(part) for later in resumptions):
            finished.update(part.ranks)
        else:
            finished.update(part.tally.finished)
    world_size, expected = max(part.tally.world_size for part in parts), max(begun.values())
    return [rank for rank in range(world_size) if finished[rank] < expected]


def total_of(parts: Iterable[Part]) -> Tally:
    total = Tally()
    for part in parts:
        total.absorb(part.tally)
    return total
