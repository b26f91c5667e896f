"""The buttons that download a report."""

from seqviz.analysis.compare.changes import Comparison
from seqviz.core.batch import Batch
from seqviz.figures.report import batch_report, comparison_report
from seqviz.ui import widgets
from seqviz.ui.state.entries import Entry
from seqviz.ui.state.workspace import workspace


def report_button(batch: Batch) -> None:
    space, hint = workspace(), "One offline HTML file."
    entry = space.entry
    name = f"{widgets.file_stem(batch.name)}.html"
    widgets.download("Report", lambda: batch_report(batch, space.view.layer, _scale_of(entry)), name, help=hint)


def comparison_report_button(comparison: Comparison) -> None:
    entry = workspace().entry
    widgets.download("Comparison report", lambda: comparison_report(comparison, _scale_of(entry)), "comparison.html")


def _scale_of(entry: Entry) -> bool | None:
    """Return how the user has set "By segment", or None if it was left to seqviz."""
    return {"True": True, "False": False}.get(entry.choices.get("by_segment", ""))
