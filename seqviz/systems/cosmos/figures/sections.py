"""What a report adds for a Cosmos batch."""

from collections.abc import Iterator

from seqviz.core.batch import Batch
from seqviz.core.layout.items import grids_of
from seqviz.figures.report.sections import ReportSection
from seqviz.systems.cosmos.figures.supertokens import supertoken_figure
from seqviz.systems.cosmos.packing.packer import Pack

_MOST_FRAMES = 16


def report_sections(batch: Batch) -> Iterator[ReportSection]:
    if (pack := batch.part(Pack)) and (case := pack.cases[0]):
        frames = range(min(_MOST_FRAMES, grids_of(batch.layout, 0)[0].frames))
        yield ReportSection("Supertokens of sample 0", f"The case: {case.value}.", supertoken_figure(pack, 0, frames))
