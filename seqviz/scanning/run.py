"""The result of a scan: starting one, saving it, loading it, and merging several."""

import os
import secrets
import socket
import time
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from seqviz.checks.settings import RuleSettings
from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.escaping import visible
from seqviz.core.layout.findings import SEVERITIES
from seqviz.core.validation.fields import display_value
from seqviz.formats.files import File
from seqviz.formats.opening import PathLike, open_file
from seqviz.scanning import storage
from seqviz.scanning.census.counting import Census, census_of
from seqviz.scanning.frameworks import process_rank
from seqviz.scanning.jobs import Origin, Part, distinct, id_of, jobs_of, total_of
from seqviz.scanning.launch import launch_name
from seqviz.scanning.summary import Summary, summary_of
from seqviz.scanning.tally import Example, Tally, worst
from seqviz.scanning.verdict import format_run, headline


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of `scan`, `watch` or `ScanCallback`: what one or more jobs found. Printing it gives the verdict.

    Attributes:
        name: What was scanned, such as a folder's name.
        rank: The rank whose part of a job this is, or None for a whole run.

    Example:
        >>> import seqviz
        >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
        >>> run = seqviz.scan([batch] * 3, progress=False)
        >>> print(run)
        list: Passed. No findings; 3 batches, 9 tokens; ...
    """

    parts: tuple[Part, ...]
    superseded: tuple[Part, ...] = ()  # earlier scans of a path that was scanned again; they are not counted
    rank: int | None = None  # if it is one rank's part of a job
    is_copy: bool = True  # whether it was loaded or merged; if not, it is the one part that a scan fills

    def __str__(self) -> str:
        return format_run(self.to_dict())

    def __repr__(self) -> str:
        return visible(f"<Run {self.name!r}: {headline(self.to_dict())}>")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    @cached_property
    def tally(self) -> Tally:
        """The sum of all parts. For a single part it is that part's own tally, which a scan adds to."""
        return self.parts[0].tally if len(self.parts) == 1 else total_of(self.parts)

    @property
    def name(self) -> str:
        return ", ".join(sorted(self.tally.names))

    def to_dict(self) -> Summary:
        """The run as plain data, which is what `seqviz scan --json` prints.

        Returns:
            Its counts, figures and findings, and what was not checked.

        Example:
            >>> import seqviz
            >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
            >>> run = seqviz.scan([batch] * 3, progress=False)
            >>> run.to_dict()["tokens"]
            9
        """
        return summary_of(self.tally, jobs_of(self.parts), jobs_of(self.superseded), self.census)

    @property
    def census(self) -> Census:
        """The count of the samples. It sorts them all, so it is made again only once the run has grown."""
        state = [(part.progress, part.tally.samples.has_source) for part in self.parts]
        if vars(self).get("_census_state") != state:
            vars(self).update(_census_state=state, _census=census_of(jobs_of(self.parts)))
        return vars(self)["_census"]

    def with_settings(self, settings: RuleSettings) -> "Run":
        """A copy in which these rules are ignored, or have another severity."""
        if not settings.ignore and not settings.severities:
            return self
        parts = deepcopy(self.parts)
        for part in parts:
            part.tally.apply(settings)
        return replace(self, parts=parts, is_copy=True)

    def passed(self, strict: bool = False) -> bool:
        """Whether every job finished, nothing was skipped, every batch was read and judged, and none has an error.

        One rank's own result answers for that rank alone. Load the folder to judge the whole job.

        Args:
            strict: Also fail on a warning.

        Returns:
            Whether `seqviz scan` would exit with 0.

        Example:
            >>> import seqviz
            >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
            >>> run = seqviz.scan([batch] * 3, progress=False)
            >>> run.passed()
            True
        """
        summary = self.to_dict()
        if self.rank is None:
            is_complete = summary["complete"]
        else:
            is_complete = self.rank in self.tally.finished and not self.tally.skipped
        is_decided = not self.tally.undecided and not summary["without_ids"]
        return is_complete and is_decided and not summary["unreadable"] and not self.is_faulty(strict)

    def is_faulty(self, strict: bool = False) -> bool:
        """Whether any batch has an error; with `strict`, also a warning."""
        failing = SEVERITIES[:2] if strict else SEVERITIES[:1]
        severities = [*self.tally.severities(), *(finding.severity for finding in self.census.findings)]
        return any(severity in failing for severity in severities)

    def save(self, folder: PathLike) -> None:
        """Add this run to a folder, or bring it up to date there. What the folder holds already stays as it is.

        Args:
            folder: It is made if need be. Under `torchrun`, every rank gives the same one.

        Raises:
            SeqvizError: The folder cannot be written.

        Example:
            >>> import seqviz
            >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
            >>> run = seqviz.scan([batch] * 3, progress=False)
            >>> run.save("scan")
            >>> seqviz.scanning.load("scan").passed()
            True
        """
        write = storage.copy_part if self.is_copy else storage.write_part
        for part in (*self.parts, *self.superseded):
            write(part, Path(folder))

    def discard(self, folder: PathLike) -> None:
        """Take back what `save` wrote. A scan that is refused before its first batch must leave no unfinished job."""
        for part in self.parts:
            storage.remove_part(part, Path(folder))

    def reach(self, step: int) -> None:
        """Record that training has made all steps before `step`, so that a job resumed there leaves no gap."""
        self.parts[0].origin.reached = step

    def job(self, job: str) -> "Run":
        """One job of this run alone, also one that was superseded.

        Args:
            job: The job's id, as the verdict prints it.

        Returns:
            A run of that job's parts.

        Raises:
            SeqvizError: The run has no such job.

        Example:
            >>> import seqviz
            >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
            >>> run = seqviz.scan([batch] * 3, progress=False)
            >>> both = seqviz.scanning.merge(run, seqviz.scan([batch], progress=False))
            >>> first = both.to_dict()["jobs"][0]["id"]
            >>> both.job(first).to_dict()["batches"]
            3
        """
        jobs = {known.id: known for known in jobs_of((*self.superseded, *self.parts))}
        if job not in jobs:
            raise SeqvizError(f"This run has no job {display_value(job)}. It has: {', '.join(jobs)}.")
        return Run(tuple(jobs[job].parts))

    def worst(self, rule: str | None = None) -> Batch:
        """Open one of the batches that the run kept.

        Args:
            rule: The rule whose worst batch to open, or `"emptiest"` or `"costliest"`. By default, the worst of all.

        Returns:
            The batch, ready for `check`, `show` or the figures.

        Raises:
            SeqvizError: The run kept no such batch.

        Example:
            >>> import seqviz
            >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
            >>> run = seqviz.scan([batch] * 3, progress=False)
            >>> run.worst("costliest").mask().count()
            6
        """
        kept = self.tally.examples | {name: [example] for name, example in self.tally.extremes.items()}
        if rule is None and not self.tally.examples:
            raise SeqvizError("This run has no findings. Ask for its `costliest` or `emptiest` batch.")
        if rule is not None and rule not in kept:
            raise SeqvizError(f"This run kept no batch for {display_value(rule)}. It has: {', '.join(kept) or 'none'}.")
        return self.opened(worst(kept[rule] if rule else map(worst, self.tally.examples.values())))

    def opened(self, example: Example, context: PackContext | None = None) -> Batch:
        """Open a kept example as a batch."""
        place = example.place
        on_rank = f" on rank {place.rank}" if self.tally.world_size > 1 else ""
        name = f"Batch {place.step:,}{on_rank} of {self.name}"
        if not example.dump:
            raise SeqvizError(f"{name} was too large to keep, or its file was not given with the run.")
        return replace(open_file(File(name, example.dump), context or PackContext()), name=name)


def start_run(
    name: str,
    *,
    notes: Iterable[str] = (),
    skipped: Iterable[str] = (),
    source: str | None = None,
    limit: int | None = None,
    training: str | None = None,
    first_step: int = 0,
) -> Run:
    """This process's part of a new job, for a `Scanner` to fill through its `tally`. It waits for no other rank.

    Args:
        name: What the verdict calls the run.
        notes: Sentences on what was read. They do not change the verdict.
        skipped: Sentences on what should have been checked and will not be. They make the run incomplete.
        source: The path and split that the job scans, if all its ranks scan the same. In a folder, a finished scan
            supersedes earlier ones of the same source.
        limit: How many rows or dumps of `source` are scanned, if not all.
        training: A name that a training run shares with its resumptions, such as its `output_dir`.
        first_step: The step at which training was resumed.
    """
    rank, world_size = process_rank()
    part_id = id_of(secrets.token_hex(16))
    origin = Origin(
        id=part_id,
        job=part_id if world_size == 1 else id_of(launch_name(), world_size, source, limit, first_step),
        rank=rank,
        started=time.time(),
        # Paths are stored as hashes, since a run may be passed on. On another machine, a path may hold other data.
        source=id_of(socket.gethostname(), source) if source else None,
        limit=limit if source else None,
        training=id_of(training) if training else None,
        first_step=first_step,
        reached=first_step,
    )
    tally = Tally({name}, world_size, notes=set(notes))
    for sentence in skipped:
        tally.skip(sentence)
    return Run((Part(origin, tally),), rank=rank if world_size > 1 else None, is_copy=False)


def merge(*runs: Run | PathLike | Sequence[Run | PathLike]) -> Run:
    """Several runs as one. The order does not matter, and a part that is given twice counts once.

    Args:
        runs: Runs, the folders of saved runs, or lists of these.

    Returns:
        A run with the jobs of them all.

    Raises:
        SeqvizError: Nothing was given, or a folder holds no readable run.

    Example:
        >>> import seqviz
        >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
        >>> run = seqviz.scan([batch] * 3, progress=False)
        >>> both = seqviz.scanning.merge(run, seqviz.scan([batch], progress=False))
        >>> both.to_dict()["batches"]
        4
    """
    parts: list[Part] = []
    for argument in runs:
        for given in argument if isinstance(argument, list | tuple) else [argument]:
            # A run that is still being filled must not change the merged one.
            parts += load(given).parts if isinstance(given, str | os.PathLike) else deepcopy(given.parts)  # type: ignore[union-attr]
    if not parts:
        raise SeqvizError("There is nothing to merge. Give at least one run.")
    for part in parts:
        # The user asked for their sum, so none may supersede another once the merged run is saved and opened.
        part.origin.source = None
    return Run(distinct(parts))


def load(folder: PathLike) -> Run:
    """A saved run: the sum of the jobs in its folder, without the scans that a later one superseded.

    Args:
        folder: The folder that was given to `save`, or as `output`.

    Returns:
        The run, with the batches that it kept.

    Raises:
        SeqvizError: The folder holds no run, or a part of it is damaged.

    Example:
        >>> import seqviz
        >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
        >>> run = seqviz.scan([batch] * 3, progress=False)
        >>> run.save("scan")
        >>> seqviz.scanning.load("scan").to_dict()["batches"]
        3
    """
    return run_of_files(storage.files_in(Path(folder)))


def run_of_files(files: Sequence[File]) -> Run:
    """The run that these files of one folder hold."""
    parts = storage.read_parts(files)
    jobs = jobs_of(parts)
    superseded = {job.id for job in jobs if any(later.supersedes(job) for later in jobs)}
    return Run(
        parts=tuple(part for part in parts if part.origin.job not in superseded),
        superseded=tuple(part for part in parts if part.origin.job in superseded),
    )
