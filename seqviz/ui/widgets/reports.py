"""The buttons that download a report."""

from seqviz.analysis.compare.changes import Comparison
from seqviz.core.batch import Batch
from seqviz.figures.report import batch_report, comparison_report
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace


def report_button(batch: Batch) -> None:
    space = workspace()
    name = f"{widgets.file_stem(batch.name)}.html"
    widgets.download("Report", lambda: batch_report(batch, space.view.layer), name, help="One offline HTML file.")


def comparison_report_button(comparison: Comparison) -> None:
    widgets.download("Comparison report", lambda: comparison_report(comparison), "comparison.html")
