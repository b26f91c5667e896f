"""Figures of time as the model sees it: mRoPE time against seconds, and the rotary angles of tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from seqviz.core.layout import Layout, Modality
from seqviz.core.layout.rotary import AXES, Rotary
from seqviz.core.layout.timeline import Timeline
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Ints
from seqviz.figures.kit import style

_SYMBOLS = {Modality.VISION: "square", Modality.ACTION: "circle", Modality.SOUND: "diamond"}
_ROW_COLOURS = (style.VIOLET, style.SAMPLE_COLOURS[0], style.SILVER)
# Cyclic, since an angle of 2π is an angle of 0.
_ANGLE_COLOURS = [[0, "#f2f0fa"], [0.25, "#8b79dc"], [0.5, "#241a52"], [0.75, "#10b0b8"], [1, "#f2f0fa"]]
_MOST_COLUMNS = 240


def clocks_figure(lines: Sequence[Timeline]) -> go.Figure:
    """Plot every stream's mRoPE time against seconds. Streams that are in sync lie on one line."""
    figure = go.Figure()
    cameras = [line for line in lines if line.camera is not None]
    cameras_end_apart = len({line.times[-1] for line in cameras}) == len(cameras)
    for line in lines:
        if line in cameras and cameras_end_apart:
            line_end = {"x": line.seconds[-1], "y": line.times[-1], "xanchor": "left", "xshift": 8, "showarrow": False}
            figure.add_annotation(text=style.plain(line.label), **line_end)
        label = "each camera" if line in cameras else style.plain(line.label)
        size = 11 if line.modality is Modality.VISION else 6
        figure.add_scatter(
            x=line.seconds,
            y=line.times,
            showlegend=line not in cameras[1:],
            mode="lines+markers" if len(line.times) <= 100 else "lines",
            name=f"{label}, {line.fps:g} {line.fps_unit}{' (assumed)' if line.assumed else ''}",
            line={"color": style.MODALITY_COLOURS[line.modality], "width": 2.5},
            marker={"symbol": _SYMBOLS.get(line.modality, "cross"), "size": size},
            hovertemplate="%{x:.3f} s is at +%{y:.6~g}<extra></extra>",
        )
    title = f"mRoPE time after {lines[0].origin:,.9g}"
    return style.styled(figure, height=480, xaxis_title="seconds", yaxis_title=title, showlegend=True)


def rotary_tokens(span: Span) -> Ints:
    """Choose the tokens for `rotary_figure`: the span's first ones, since skipping any would alias fast frequencies."""
    return np.arange(span[0], min(span[1], span[0] + _MOST_COLUMNS))


def rotary_figure(layout: Layout, rotary: Rotary, tokens: Ints) -> go.Figure:
    """Draw a heatmap of every rotary frequency's angle at these tokens. A strip shows its position row."""
    angles = rotary.angles(layout.positions(layout.tokens(tokens)))  # [tokens, frequencies]
    rows: NDArray[Any] = rotary.rows() if layout.position_rows == 3 else np.zeros(angles.shape[1], dtype=np.int64)
    figure = go.Figure(
        go.Heatmap(
            x=tokens,
            z=np.mod(angles.T, 2 * np.pi).astype(np.float32),
            zmin=0,
            zmax=2 * np.pi,
            colorscale=_ANGLE_COLOURS,
            colorbar={
                "title": "angle",
                "tickvals": [0, np.pi, 2 * np.pi],
                "ticktext": ["0", "π", "2π"],
                "thickness": 12,
            },
            hovertemplate="token %{x:,}, frequency %{y}<br>%{z:.3f} rad<extra></extra>",
        )
    )
    for row in np.unique(rows).tolist():
        frequencies = np.flatnonzero(rows == row)
        figure.add_bar(
            y=frequencies,
            x=np.ones(len(frequencies)),
            orientation="h",
            width=1,
            xaxis="x2",
            name=f"reads {AXES[row] if layout.position_rows == 3 else 'the position'} ({len(frequencies)})",
            marker={"color": _ROW_COLOURS[row], "line_width": 0},
            customdata=2 * np.pi / rotary.frequencies()[frequencies],
            hovertemplate="frequency %{y}: one turn in %{customdata:,.4~r} positions",
        )
    return style.styled(
        figure,
        height=520,
        barmode="overlay",
        showlegend=True,
        xaxis={"domain": [0.03, 1], "title": "token index", "tickformat": ",d"},
        xaxis2={"domain": [0, 0.022], "visible": False, "fixedrange": True},
        yaxis={"autorange": "reversed", "anchor": "x2", "title": "frequency (0 turns fastest)"},
    )
