"""The result of a scan."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seqviz.batch import Batch, PackContext
from seqviz.config.fields import shown
from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.inputs.opening import PathLike, open_file
from seqviz.layout.findings import SEVERITIES
from seqviz.scanning import storage
from seqviz.scanning.summary import Summary, summary_of
from seqviz.scanning.tally import Example, Tally, worst
from seqviz.scanning.verdict import headline, spell_run


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Printing it gives the verdict."""

    tally: Tally
    rank: int | None = None  # if it is one rank's part of a run

    def __str__(self) -> str:
        return spell_run(self.to_dict())

    def __repr__(self) -> str:
        return f"<Run {self.name!r}: {headline(self.to_dict())}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    @property
    def name(self) -> str:
        return ", ".join(sorted(self.tally.names))

    def to_dict(self) -> Summary:
        """What `seqviz scan --json` prints."""
        return summary_of(self.tally)

    def passed(self, strict: bool = False) -> bool:
        """Whether every batch was read and none has an error; if `strict`, no warning either, and ids were found."""
        run = self.to_dict()
        finished = run["complete"] if self.rank is None else self.rank in self.tally.finished
        return finished and not run["unreadable"] and not self.is_faulty(strict)

    def is_faulty(self, strict: bool = False) -> bool:
        grave = any(worst(each).severity in SEVERITIES[: 1 + strict] for each in self.tally.examples.values())
        return grave or (strict and self.tally.series.totals()["blind"] > 0)

    def save(self, folder: PathLike) -> None:
        """Under `torchrun`, every rank gives the same folder and writes its own part of it."""
        storage.write_part(self.tally, Path(folder), self.rank)

    def worst(self, rule: str | None = None) -> Batch:
        """The worst batch with this rule's fault, or of all. `emptiest` and `costliest` give those batches."""
        kept = self.tally.examples | {name: [each] for name, each in self.tally.extremes.items()}
        if rule is None and not self.tally.examples:
            raise SeqvizError("This run has no findings. Ask for its `costliest` or `emptiest` batch.")
        if rule is not None and rule not in kept:
            raise SeqvizError(f"This run kept no batch for {shown(rule)}. It has: {', '.join(kept) or 'none'}.")
        return self.opened(worst(kept[rule] if rule else map(worst, self.tally.examples.values())))

    def opened(self, example: Example, context: PackContext | None = None) -> Batch:
        place = example.place
        name = f"Batch {place.step:,}{f' on rank {place.rank}' * (self.tally.world_size > 1)} of {self.name}"
        if not example.dump:
            raise SeqvizError(f"{name} was too large to keep, or its file was not given with the run.")
        return replace(open_file(File(name, example.dump), context or PackContext()), name=name)


def merge(*runs: Run | PathLike | Sequence[Run | PathLike]) -> Run:
    """Several runs, or saved ones, as one. The order does not matter."""
    whole = Tally()
    for given in runs:
        for each in given if isinstance(given, list | tuple) else [given]:
            whole.absorb((load(each) if isinstance(each, str | os.PathLike) else each).tally)  # type: ignore[union-attr]
    return Run(whole)


def load(folder: PathLike) -> Run:
    """A saved run, with the parts of all its ranks merged."""
    return Run(storage.read_parts(storage.files_in(Path(folder))))
