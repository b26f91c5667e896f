"""One offline HTML file that reports on a scanned training run, or on two side by side."""

from collections.abc import Iterator
from contextlib import suppress

from seqviz.checks.doctor import run_rules
from seqviz.core.errors import SeqvizError
from seqviz.figures.report import rendered
from seqviz.figures.report.sections import ReportSection
from seqviz.figures.views.runs import findings_figure, ranks_figure, samples_figure, steps_figure
from seqviz.figures.views.values import values_figure
from seqviz.scanning import Run, verdict

_MOST_SHOWN = 8


def run_report(run: Run, other: Run | None = None) -> str:
    runs = [run, other] if other else [run]
    summaries = [shown.to_dict() for shown in runs]
    sections = [
        ReportSection(
            "Findings over the steps", "A diamond is a batch that the run's folder holds.", findings_figure(runs)
        ),
        ReportSection("Figures over the steps", "Of the batches that were checked.", steps_figure(runs)),
    ]
    if any(summary["samples"] for summary in summaries):
        sentences = " ".join(line for summary in summaries for line in verdict.sample_lines(summary))
        sections.append(ReportSection("Samples", sentences, samples_figure(runs)))
    if any(len(summary["ranks"]) > 1 for summary in summaries):
        sections.append(ReportSection("By rank", "A step waits for the rank with the most work.", ranks_figure(runs)))
    sections += [section for shown in runs for section in _worst_batches(shown)]
    return rendered(
        "run.html",
        title=" against ".join(shown.name for shown in runs),
        sentences=verdict.differences(*summaries) if other else [],
        runs=summaries,
        verdict=verdict,
        sections=sections,
    )


def _worst_batches(run: Run) -> Iterator[ReportSection]:
    """For each rule with findings, show the tokens at fault in the worst batch that the run kept."""
    for summary in run.to_dict()["findings"][:_MOST_SHOWN]:
        # A batch may have been too large to keep.
        with suppress(SeqvizError):
            batch = run.worst(summary["rule"])
            batch_name = batch.model_config.batch_name
            for finding in run_rules(batch):
                if finding.rule == summary["rule"] and finding.tokens and finding.batch == batch_name:
                    tokens = [int(batch.layout.row_offsets[finding.row]) + token for token in finding.tokens]
                    title = f"The worst of {finding.rule}: {batch.name}"
                    yield ReportSection(title, finding.message, values_figure(batch.layout, tokens[0], tokens))
                    break
