"""One offline HTML file with the figures, findings and config of a batch or a comparison."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from seqviz import figures
from seqviz.batch import Batch
from seqviz.checks import check
from seqviz.compare.changes import Comparison
from seqviz.config.writing import config_text
from seqviz.figures.views.clocks import clocks_figure
from seqviz.figures.views.comparison import SideBySide
from seqviz.layout.naming import counted
from seqviz.layout.summary import sample_table
from seqviz.registry import every
from seqviz.report.sections import Section

_WIDTH = 1100
_MOST_SAMPLES = 50
_MASK_HINT = (
    "A row is a query, and a coloured cell is a key that it sees; paler where only some of a pixel's pairs are."
)
_LAYOUT_HINT = "Read down at any token for its sample, split, frame and loss."
_POSITIONS_HINT = "Where a pixel holds many tokens, the band is their range."


def batch_report(batch: Batch, layer: int = 0) -> str:
    sections = [
        Section(f"Applied mask, layer {layer}", _MASK_HINT, figures.mask_figure(batch, layer=layer, size=860)),
        Section("Layout", _LAYOUT_HINT, figures.layout_figure(batch, width=_WIDTH)),
        Section("Positions", _POSITIONS_HINT, figures.positions_figure(batch, width=_WIDTH)),
    ]
    if len(lines := batch.timelines(0)) > 1:
        sections.append(Section("Clocks of sample 0", "Streams that keep step lie on one line.", clocks_figure(lines)))
    sections += [section for sections_of in every("report_sections") for section in sections_of(batch)]
    return _render(batch.name, {"": batch}, sections, [batch.description] if batch.description else [])


def comparison_report(comparison: Comparison) -> str:
    a, b = comparison.a, comparison.b
    both, whole = SideBySide(comparison, (a.name, b.name)), (0, a.layout.length)
    sections = [
        Section("Masks", _MASK_HINT, both.masks(whole, whole, _WIDTH, _WIDTH).figure()),
        Section("Layouts", _LAYOUT_HINT, both.layouts(whole, _WIDTH).figure()),
        Section("Positions", _POSITIONS_HINT, both.positions(whole, _WIDTH).figure()),
    ]
    return _render(
        f"{a.name} against {b.name}", {f"A, {a.name} · ": a, f"B, {b.name} · ": b}, sections, comparison.sentences()
    )


def _render(title: str, batches: dict[str, Batch], sections: Sequence[Section], sentences: Sequence[str]) -> str:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    described = [
        {
            "label": label,
            "batch": batch,
            "findings": check(batch),
            "samples": sample_table(batch.layout, _MOST_SAMPLES),
            "config": batch.config and config_text(batch.config),
        }
        for label, batch in batches.items()
    ]
    return environment.get_template("report.html").render(
        title=title, sentences=sentences, batches=described, sections=sections, counted=counted, plotly=get_plotlyjs()
    )
