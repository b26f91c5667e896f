"""The offline report of several modes."""

import html

from seqviz.analysis.compare.overview import Overview
from seqviz.analysis.compare.sweeps import Sweep
from seqviz.checks import check
from seqviz.figures.kit.scale import thin_modalities
from seqviz.figures.report import render_report
from seqviz.figures.report.sections import ReportSection
from seqviz.figures.views import modes


def modes_report(
    overview: Overview, by_segment: bool | None = None, order: str = "", sweep: Sweep | None = None
) -> str:
    """Return the HTML of a report with a card for every mode.

    Args:
        overview: The modes. The findings, samples and config of the first are listed in full.
        by_segment: Whether to widen short segments. By default they are widened if one would be too thin to see.
        order: The label of the metric to sort by. By default, the modes stay as they are listed.
        sweep: A sweep to plot under the cards.
    """
    reference = overview.reference
    batch = reference.batch
    if by_segment is None:
        by_segment = bool(thin_modalities(batch.layout))
    hint = f"{modes.HINT} Within a picture, short segments are widened." if by_segment else modes.HINT
    cards = f"<style>{modes.CSS}</style>{modes.ModeCards(overview, by_segment).grid(order)}"
    sections = [ReportSection("Modes", hint, html=cards)]

    new_findings = [
        f"{mode.name}: {finding.severity} [{finding.rule}] {finding.message} {finding.fix}"
        for mode in overview.summaries
        for finding in mode.findings_not_in(reference)
    ]
    if new_findings:
        sections.append(ReportSection("New findings", "The first mode has none of these.", html=_list(new_findings)))
    if overview.refused:
        reasons = [f"{name}: {reason}" for name, reason in overview.refused.items()]
        sections.append(ReportSection("Left out", "The batch cannot be packed in these modes.", html=_list(reasons)))
    if sweep:
        gaps = _list([f"{point}: {reason}" for reason, point in sweep.refused.items()])
        sections.append(ReportSection("Sweep", "Each line is one mode.", modes.sweep_figure(sweep), gaps))
    return render_report(f"Modes of {batch.name}", {"": (batch, check(batch))}, sections, [])


def _list(sentences: list[str]) -> str:
    return f"<ul>{''.join(f'<li>{html.escape(sentence)}</li>' for sentence in sentences)}</ul>"
