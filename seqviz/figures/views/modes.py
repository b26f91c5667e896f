"""Draws several modes at once: an HTML card for each, and the lines of a sweep."""

import html
from dataclasses import dataclass, field

import plotly.graph_objects as go

from seqviz.analysis.compare.overview import METRICS, Metric, ModeSummary, Overview
from seqviz.analysis.compare.sweeps import Sweep
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.scale import scale_of
from seqviz.figures.views.panes import mask_pane

_PIXELS = 192  # the side of a picture that fills its frame
# One mode with four times the tokens would leave all the others a sixteenth of their frames.
_LONGEST_TO_SCALE = 1.5
_LINE_COLOURS = (style.SLATE, style.BLUE, style.AMBER, style.GREEN, style.PINK, style.SKY, style.VIOLET)
_LEGEND_LINE_HEIGHT = 21
_DASHES = ("solid", "dash", "dot", "dashdot")
_SYMBOLS = ("circle", "square-open", "diamond-open", "triangle-up-open", "x-thin-open")

HINT = "A picture's side grows with its tokens, and a bar with its number."
CSS = """
.sv-modes { display: grid; grid-template-columns: repeat(auto-fill, minmax(250px, 1fr)); gap: 1.2rem; margin: 1rem 0; }
.sv-mode { font-size: 0.8rem; line-height: 1.35; overflow-wrap: anywhere; }
.sv-mode-frame { width: 132px; height: 132px; margin-bottom: 0.3rem; background: rgba(128, 134, 148, 0.08); }
.sv-mode-frame img { display: block; image-rendering: pixelated; outline: 1px solid rgba(128, 134, 148, 0.6); }
.sv-mode > b { display: block; font-size: 0.9rem; }
.sv-mode p { margin: 0; font-size: 0.75rem; opacity: 0.75; }
.sv-mode p.sv-mode-error { color: #d7191c; opacity: 1; }
.sv-mode p.sv-mode-warning { color: #b87c00; opacity: 1; }
.sv-mode-row { display: flex; gap: 0.4rem; margin-top: 1px; font-variant-numeric: tabular-nums; white-space: nowrap; }
.sv-mode-row span:first-child { flex: 1; min-width: 0; overflow: hidden; opacity: 0.75; }
.sv-mode-row b { min-width: 2.9rem; text-align: right; }
"""


@dataclass(frozen=True, eq=False)
class ModeCards:
    """Draws the cards of an overview. They need `CSS`."""

    overview: Overview
    by_segment: bool = False
    _cards: dict[ModeSummary, str] = field(default_factory=dict, init=False)

    @property
    def frame_tokens(self) -> int:
        """How many tokens fill a frame: those of the longest mode that is not far longer than the reference."""
        limit = _LONGEST_TO_SCALE * self.overview.reference.batch.layout.length
        lengths = (mode.batch.layout.length for mode in self.overview.summaries)
        return max(length for length in lengths if length <= limit)

    def grid(self, order: str = "") -> str:
        """Return the HTML of all cards, sorted as for `Overview.sorted_by`."""
        return f'<div class="sv-modes">{"".join(map(self.card, self.overview.sorted_by(order)))}</div>'

    def card(self, mode: ModeSummary) -> str:
        """Return the HTML of one mode: its mask, its name, and its numbers against the reference's."""
        if mode not in self._cards:
            rows = "".join(self._metric_row(mode, metric) for metric in METRICS)
            notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes(mode))
            name = f"<b>{html.escape(mode.name)}</b>"
            self._cards[mode] = (
                f'<div class="sv-mode">{self._picture(mode)}{name}{rows}{self._findings(mode)}{notes}</div>'
            )
        return self._cards[mode]

    def _picture(self, mode: ModeSummary) -> str:
        layout = mode.batch.layout
        share = min(1, layout.length / self.frame_tokens)
        pane = mask_pane(layout, mode.priced.mask)
        edges = scale_of(layout, self.by_segment).pixel_edges((0, layout.length), max(1, round(share * _PIXELS)))
        source = raster.data_uri(raster.painted(pane.paint, edges, edges), pane.palette)
        size = f"width: {share:.1%}; height: {share:.1%}"
        image = f'<img src="{source}" style="{size}" alt="The mask of {html.escape(mode.name)}">'
        return f'<div class="sv-mode-frame">{image}</div>'

    def _metric_row(self, mode: ModeSummary, metric: Metric) -> str:
        """Draw a number over a bar, which is full for the mode that has the most."""
        text, against = self.overview.describe(mode, metric)
        largest = 1 if metric.is_share else max(other.values[metric.key] or 0 for other in self.overview.summaries)
        share = (mode.values[metric.key] or 0) / (largest or 1)
        bar = f"linear-gradient(to right, {style.translucent(style.ACCENT, 0.2)} {share:.1%}, transparent 0)"
        cells = f"<span>{metric.label}</span><span>{html.escape(text)}</span><b>{html.escape(against)}</b>"
        return f'<div class="sv-mode-row" style="background: {bar}">{cells}</div>'

    def _findings(self, mode: ModeSummary) -> str:
        """Count the findings, and name those that the mode gains and loses against the reference."""
        reference = self.overview.reference
        lines = [f'<div class="sv-mode-row"><span>Findings</span><span>{mode.describe_findings()}</span></div>']
        for finding in mode.findings if mode is reference else mode.findings_not_in(reference):
            label = finding.rule if mode is reference else f"new: {finding.rule}"
            hover = html.escape(finding.message)
            lines.append(f'<p class="sv-mode-{finding.severity}" title="{hover}">{html.escape(label)}</p>')
        if mode.verdict != "incomplete":  # or else the rule may only not have run
            lines += [f"<p>gone: {html.escape(finding.rule)}</p>" for finding in reference.findings_not_in(mode)]
        return "".join(lines)

    def _notes(self, mode: ModeSummary) -> list[str]:
        notes = [mode.note] if mode.note else []
        reference = self.overview.reference
        if mode is not reference and mode.values == reference.values:
            # Its card would otherwise look like a copy of the reference's.
            subjects = ", ".join(mode.differs_in(reference))
            notes.append(f"It costs the same, and differs in {subjects}." if subjects else "No difference was found.")
        if len(mode.batch.distinct_layers) > 1:
            notes.append(f"Its layers differ. This is layer {mode.priced.layer}.")
        if mode.batch.layout.length > self.frame_tokens:
            notes.append(f"Too long for the scale: drawn {mode.batch.layout.length / self.frame_tokens:,.1f}× smaller.")
        return notes


def sweep_figure(sweep: Sweep) -> go.Figure:
    """Draw one line for each mode. Many modes cost the same, so their dashes and markers differ too."""
    figure = go.Figure()
    for number, (name, line) in enumerate(sweep.lines.items()):
        figure.add_scatter(
            x=list(sweep.values),
            y=[None if value is None else float(value) for value in line],
            text=["" if value is None else sweep.metric.format(value) for value in line],
            name=style.plain(name),
            mode="lines+markers",
            line={"color": _LINE_COLOURS[number % len(_LINE_COLOURS)], "dash": _DASHES[number % len(_DASHES)]},
            marker={"symbol": _SYMBOLS[number % len(_SYMBOLS)], "size": 8},
            hovertemplate=f"{style.plain(name)}<br>%{{x:,}}: %{{text}}<extra></extra>",
        )
    log_axis = {"type": "log", "exponentformat": "SI", "minorloglabels": "complete"}
    y_axis = {"tickformat": ".0%"} if sweep.metric.is_share else log_axis
    return style.styled(
        figure,
        max(420, 100 + _LEGEND_LINE_HEIGHT * len(sweep.lines)),
        xaxis={"title": {"text": style.plain(sweep.setting.name)}, "type": "log", "tickvals": list(sweep.values)},
        yaxis={"title": {"text": sweep.metric.label}, **y_axis},
        legend={"orientation": "v", "x": 1.02, "y": 1, "yanchor": "top"},
    )
