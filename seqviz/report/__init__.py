"""One offline HTML file with the figures, findings and config of a batch or a comparison."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from seqviz import figures
from seqviz.compare.changes import Comparison
from seqviz.config.writing import config_text
from seqviz.figures.clocks import clocks_figure
from seqviz.figures.comparison import SideBySide
from seqviz.figures.supertokens import supertoken_figure
from seqviz.layout.items import grids_of
from seqviz.layout.naming import counted
from seqviz.layout.summary import sample_table
from seqviz.packers.batch import Batch
from seqviz.packers.cosmos import CosmosBatch
from seqviz.packers.cosmos.timeline import timelines

_WIDTH = 1100
_MOST_SAMPLES = 50
_MOST_FRAMES = 16
_MASK_HINT = (
    "A row is a query, and a coloured cell is a key that it sees; paler where only some of a pixel's pairs are."
)
_LAYOUT_HINT = "Read down at any token for its sample, split, frame and loss."
_POSITIONS_HINT = "Where a pixel holds many tokens, the band is their range."


@dataclass(frozen=True)
class _Section:
    title: str
    hint: str
    figure: go.Figure

    @property
    def plain_data(self) -> Any:
        return json.loads(self.figure.to_json())


def batch_report(batch: Batch, layer: int = 0) -> str:
    sections = [
        _Section(f"Applied mask, layer {layer}", _MASK_HINT, figures.mask_figure(batch, layer=layer, size=860)),
        _Section("Layout", _LAYOUT_HINT, figures.layout_figure(batch, width=_WIDTH)),
        _Section("Positions", _POSITIONS_HINT, figures.positions_figure(batch, width=_WIDTH)),
    ]
    if isinstance(batch, CosmosBatch) and batch.pack.options.mrope:
        if len(lines := timelines(batch.pack, 0, batch.model.sound_fps)) > 1:
            sections.append(
                _Section("Clocks of sample 0", "Streams that keep step lie on one line.", clocks_figure(lines))
            )
        if case := batch.pack.cases[0]:
            frames = range(min(_MOST_FRAMES, grids_of(batch.layout, 0)[0].frames))
            sections.append(
                _Section(
                    "Supertokens of sample 0", f"The case: {case.value}.", supertoken_figure(batch.pack, 0, frames)
                )
            )
    return _render(batch.name, {"": batch}, sections, [batch.description] if batch.description else [])


def comparison_report(comparison: Comparison) -> str:
    a, b = comparison.a, comparison.b
    both, whole = SideBySide(comparison, (a.name, b.name)), (0, a.layout.length)
    sections = [
        _Section("Masks", _MASK_HINT, both.masks(whole, whole, _WIDTH, _WIDTH).figure()),
        _Section("Layouts", _LAYOUT_HINT, both.layouts(whole, _WIDTH).figure()),
        _Section("Positions", _POSITIONS_HINT, both.positions(whole, _WIDTH).figure()),
    ]
    return _render(
        f"{a.name} against {b.name}", {f"A, {a.name} · ": a, f"B, {b.name} · ": b}, sections, comparison.sentences()
    )


def _render(title: str, batches: dict[str, Batch], sections: Sequence[_Section], sentences: Sequence[str]) -> str:
    from seqviz.checks import check

    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    described = [
        {
            "label": label,
            "batch": batch,
            "findings": list(check(batch)),
            "samples": sample_table(batch.layout, _MOST_SAMPLES),
            "config": batch.config and config_text(batch.config),
        }
        for label, batch in batches.items()
    ]
    return environment.get_template("report.html").render(
        title=title, sentences=sentences, batches=described, sections=sections, counted=counted, plotly=get_plotlyjs()
    )
