"""Shows how far each token's state, at each module, is from the one that it has alone or in generation."""

from math import ceil

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout import Layout
from seqviz.core.layout.comparison import OutputComparison
from seqviz.figures.kit import style
from seqviz.figures.views.tracks import LEFT, RIGHT

_MOST_COLUMNS = 512
_MOST_BOUNDARIES = 64
_MOST_LABELS = 24
_LONGEST_LABEL = 15  # characters, which fit the margin that the tracks have
_LINE_HEIGHT = 20  # pixels
# The colours run from this many powers of ten under a module's tolerance to as many over it.
_POWERS = 2


def differences_figure(layout: Layout, comparison: OutputComparison, span: tuple[int, int] | None = None) -> go.Figure:
    """Draw a heatmap with a line for each module, the first on top. Red is more than rounding explains.

    Args:
        layout: The batch's layout, whose samples' boundaries are marked.
        comparison: One of its comparisons, which has been made.
        span: The first token to draw, and one past the last. Where tokens share a cell, it shows the largest.
    """
    start, stop = span or (0, layout.length)
    edges = np.unique(np.linspace(start, stop, min(stop - start, _MOST_COLUMNS) + 1).astype(int))
    differences = np.fmax.reduceat(comparison.differences[:, start:stop], edges[:-1] - start, axis=1)
    tolerances = comparison.tolerances[:, None]
    powers = np.log10((differences / tolerances).clip(10.0**-_POWERS, 10.0**_POWERS))
    names = [style.plain(name) for name in comparison.modules]
    heatmap = go.Heatmap(
        x=edges - 0.5,
        y=np.arange(len(names)),
        z=powers,
        customdata=differences,
        text=[
            [f"{name} (tolerance {tolerance:.2%})"] * (len(edges) - 1)
            for name, tolerance in zip(names, comparison.tolerances, strict=True)
        ],
        hovertemplate="%{text}<br>token %{x:,.0f} differs by %{customdata:.3~%}<extra></extra>",
        hoverongaps=False,
        colorscale=[
            (0, style.FAINT),
            (0.5, style.LINE),
            (0.5, style.translucent(style.FAULT, 0.35)),
            (1, style.FAULT),
        ],
        zmin=-_POWERS,
        zmax=_POWERS,
        ygap=2,
        colorbar={
            "orientation": "h",
            "x": 1,
            "xanchor": "right",
            "y": 1,
            "yanchor": "bottom",
            "len": 0.45,
            "thickness": 8,
            "outlinewidth": 0,
            "tickvals": [-_POWERS, 0, _POWERS],
            "ticktext": ["the same", "tolerance", f"{10**_POWERS}×"],
        },
    )
    labelled = range(len(names) - 1, -1, -ceil(len(names) / _MOST_LABELS))
    starts = layout.samples.starts
    starts = starts[(starts > start) & (starts < stop)]
    boundaries = [
        {
            "type": "line",
            "x0": token - 0.5,
            "x1": token - 0.5,
            "y0": 0,
            "y1": 1,
            "yref": "paper",
            "line": {"color": style.SLATE, "width": 1},
        }
        for token in (starts.tolist() if len(starts) <= _MOST_BOUNDARIES else ())
    ]
    return style.styled(
        go.Figure(heatmap),
        110 + _LINE_HEIGHT * min(len(names), _MOST_LABELS),
        margin={"l": LEFT, "r": RIGHT, "t": 56, "b": 44},
        shapes=boundaries,
        xaxis={"title": "token index", "range": [start - 0.5, stop - 0.5], "showgrid": False, "fixedrange": True},
        yaxis={
            "range": [len(names) - 0.5, -0.5],
            "tickvals": list(labelled),
            "ticktext": [style.plain(_short(comparison.modules[line])) for line in labelled],
            "tickfont": {"size": 12},
            "showgrid": False,
            "fixedrange": True,
        },
    )


def _short(name: str) -> str:
    """The end of a module's path, such as "layers.3" of "model.language_model.layers.3"."""
    while len(name) > _LONGEST_LABEL and "." in name:
        name = name.partition(".")[2]
    return name[-_LONGEST_LABEL:]
