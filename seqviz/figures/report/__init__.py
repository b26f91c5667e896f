"""One offline HTML file with the figures, findings and config of a batch or a comparison."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from seqviz.analysis.compare.changes import Comparison
from seqviz.checks import Findings, check
from seqviz.core.batch import Batch
from seqviz.core.display import message_html
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.summary import sample_table
from seqviz.core.registry import ExtensionPoint
from seqviz.figures.basis import mask_basis, position_basis
from seqviz.figures.kit.scale import thin_modalities
from seqviz.figures.report.layers import MASK_HINT, layer_sections
from seqviz.figures.report.sections import ReportSection
from seqviz.figures.transcripts import Transcript, markup
from seqviz.figures.transcripts.sides import SAMPLES_AT_ONCE, have_words, side_by_side_html
from seqviz.figures.views.clocks import clocks_figure
from seqviz.figures.views.comparison import SideBySide
from seqviz.figures.views.positions import Positions, sequence_picture
from seqviz.figures.views.tracks import tracks_picture
from seqviz.formats.config.writing import config_text

_WIDTH = 1100
_MOST_SAMPLES = 50
_TRANSCRIPT_TOKENS = 12_000
_LAYOUT_HINT = "Read down at any token for its sample, split, frame and loss."
_POSITIONS_HINT = "Where a pixel holds many tokens, the band is their range."
_WORDS_HINT = "Hover over a token for its id, label and position."
_BY_SEGMENT = " Short segments are widened, so that each can be seen."

SECTIONS = ExtensionPoint[Callable[[Batch], Iterable[ReportSection]]]("report.sections")
"""A system contributes a function that returns extra sections for the end of a batch's report."""


def batch_report(batch: Batch, layer: int = 0, by_segment: bool | None = None) -> str:
    """Return the HTML of a batch's report.

    Args:
        batch: The batch to report on.
        layer: The layer whose mask comes first, and is the largest.
        by_segment: Whether to widen short segments. By default they are widened if one would be too thin to see.
    """
    layout, findings = batch.layout, check(batch)
    whole = (0, layout.length)
    if by_segment is None:
        by_segment = bool(thin_modalities(layout))
    sections = []
    if have_words(batch):
        transcript = Transcript(batch, findings, page_tokens=_TRANSCRIPT_TOKENS).opening_at_finding()
        sections.append(
            ReportSection("Transcript", _WORDS_HINT, html=transcript.html("`seqviz show` prints all.", findings=False))
        )
    tracks = tracks_picture([layout], whole, _WIDTH, by_segment=by_segment)
    positions = sequence_picture([Positions.of(batch)], whole, _WIDTH, by_segment=by_segment)
    layout_hint = _LAYOUT_HINT + _BY_SEGMENT if by_segment else _LAYOUT_HINT
    sections += [
        *layer_sections(batch, layer, by_segment),
        ReportSection("Layout", layout_hint, tracks),
        ReportSection("Positions", f"{position_basis(batch)} {_POSITIONS_HINT}", positions),
    ]
    timelines = batch.timelines(0)
    if len(timelines) > 1:
        sections.append(
            ReportSection("Clocks of sample 0", "Streams that keep step lie on one line.", clocks_figure(timelines))
        )
    sections += [section for sections_of in SECTIONS.contributions() for section in sections_of(batch.as_packed)]
    return render_report(
        batch.name, {"": (batch, findings)}, sections, [batch.description] if batch.description else []
    )


def comparison_report(comparison: Comparison, by_segment: bool | None = None) -> str:
    """Return the HTML of a report that shows two batches side by side. `by_segment` is as for `batch_report`."""
    a, b = comparison.a, comparison.b
    if by_segment is None:
        by_segment = bool(thin_modalities(a.layout) or thin_modalities(b.layout))
    scale_hint = _BY_SEGMENT if by_segment else ""
    side_by_side, whole = SideBySide(comparison, (a.name, b.name)), (0, a.layout.length)
    sides = {f"A, {a.name} · ": (a, check(a)), f"B, {b.name} · ": (b, check(b))}
    sections = []
    if have_words(a, b):
        samples = range(min(SAMPLES_AT_ONCE, max(a.layout.sample_count, b.layout.sample_count)))
        transcripts = [Transcript(*side) for side in sides.values()]
        sections.append(
            ReportSection(
                "Words",
                f"The first samples. {_WORDS_HINT}",
                html=side_by_side_html(transcripts[0], transcripts[1], samples),
            )
        )
    mask_bases = _for_both_sides(mask_basis(a.layer(comparison.a_layer)), mask_basis(b.layer(comparison.b_layer)))
    position_bases = _for_both_sides(position_basis(a), position_basis(b))
    masks = side_by_side.masks(whole, whole, _WIDTH, _WIDTH, by_segment=by_segment)
    layouts = side_by_side.layouts(whole, _WIDTH, by_segment=by_segment)
    positions = side_by_side.positions(whole, _WIDTH, by_segment=by_segment)
    sections += [
        ReportSection("Masks", f"{mask_bases} {MASK_HINT}{scale_hint}", masks),
        ReportSection("Layouts", _LAYOUT_HINT + scale_hint, layouts),
        ReportSection("Positions", f"{position_bases} {_POSITIONS_HINT}", positions),
    ]
    return render_report(f"{a.name} against {b.name}", sides, sections, comparison.sentences())


def _for_both_sides(a: str, b: str) -> str:
    return f"On both sides: {a}" if a == b else f"A: {a} B: {b}"


def render_report(
    title: str, batches: dict[str, tuple[Batch, Findings]], sections: Sequence[ReportSection], sentences: Sequence[str]
) -> str:
    """Fill in report.html. The keys of `batches` are the prefixes of their headings."""
    described = [
        {
            "label": label,
            "batch": batch,
            "findings": findings,
            "samples": sample_table(batch.layout, _MOST_SAMPLES),
            "config": batch.config and config_text(batch.config),
        }
        for label, (batch, findings) in batches.items()
    ]
    return rendered("report.html", title=title, sentences=sentences, batches=described, sections=sections)


def rendered(template: str, **values: object) -> str:
    """Render a template of this folder. Plotly's script is embedded, so that the file opens offline."""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["prose"] = message_html
    return environment.get_template(template).render(
        counted=pluralize, plotly=get_plotlyjs(), words_css=markup.CSS, **values
    )
