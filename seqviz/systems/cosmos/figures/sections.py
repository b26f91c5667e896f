"""The section that an HTML report adds for a Cosmos batch."""

from collections.abc import Iterator

from seqviz.core.batch import Batch
from seqviz.core.layout.items import grids_of
from seqviz.figures.report.sections import ReportSection
from seqviz.systems.cosmos.figures.supertokens import has_supertokens, slot_case, supertoken_figure

_MOST_FRAMES = 16


def report_sections(batch: Batch) -> Iterator[ReportSection]:
    """Yield a figure of the first sample's supertokens, if it has any."""
    if has_supertokens(batch) and (case := slot_case(batch.layout, 0)):
        frames = range(min(_MOST_FRAMES, grids_of(batch.layout, 0)[0].frames))
        yield ReportSection(
            "Supertokens of sample 0", f"The case: {case.value}.", supertoken_figure(batch.layout, 0, frames)
        )
