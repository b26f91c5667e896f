"""`Picture`: a figure drawn for one span of tokens and one size, with what the viewer needs to pan and zoom it.

Figures here are plain dicts: Plotly's own validation would take longer than the drawing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout import Layout
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Ints, find_run
from seqviz.figures.kit.scale import BY_TOKEN, Scale
from seqviz.figures.kit.style import LINE
from seqviz.figures.kit.ticks import Decode, segment_ticks

Json = dict[str, Any]


@dataclass(frozen=True)
class Picture:
    """A Plotly figure as plain dicts, and the data for the app's viewer.

    Attributes:
        data: Plotly traces.
        layout: The Plotly layout.
        panels: The subplots that pan and zoom together. `panel` makes one, and viewer.js reads them.
        scales: The scale of every panel, for overlays that are added later.
    """

    data: list[Json]
    layout: Json
    panels: list[Json] = field(default_factory=list)
    scales: Sequence[Scale] = ()

    def figure(self) -> go.Figure:
        return go.Figure({"data": self.data, "layout": self.layout})


def panel(
    layout: Layout,
    x: str,
    y: str,
    knots: Ints,
    columns: Ints,
    rows: Ints | None = None,
    subplots: Sequence[str] = (),
    *,
    scale: Scale = BY_TOKEN,
    decode: Decode | None = None,
) -> Json:
    """Describe a subplot to viewer.js, which pans it, zooms it and names the token under the pointer.

    Args:
        layout: The tokens that the subplot shows.
        x: Plotly's id of its x axis, such as "x2".
        y: The id of its y axis.
        knots: Token indexes that line up across panels: `knots[i]` here stays level with `knots[i]` of the others.
        columns: The token index at every pixel edge along x.
        rows: The same along y, for a mask. Without them, the y axis stays fixed.
        subplots: Further subplots that share the x axis, such as "xy2".
        scale: Where tokens lie along the axes.
        decode: Gives the words for the hover label.
    """
    table = layout.segments
    hovered = np.union1d(columns[:-1], columns[:0] if rows is None else rows[:-1])
    hovered_segments = np.unique(find_run(table.start, hovered))
    kinds, kind = np.unique(table.kind[hovered_segments], return_inverse=True)
    sizes = None
    if scale.by_segment:
        # The hover label gives the token count that a thin band has no room for.
        sizes = np.diff(scale.segments)[find_run(scale.segments, table.start[hovered_segments])].tolist()
    return {
        "x": x,
        "y": None if rows is None else y,
        "subplots": [x + y, *subplots],
        "knots": knots.tolist(),
        "scale": [scale.bends.tolist(), scale.places.tolist()] if scale.by_segment else None,
        "columns": [int(columns[0]), int(columns[-1]), columns[:-1].tolist()],
        "rows": None if rows is None else [int(rows[0]), int(rows[-1]), rows[:-1].tolist()],
        "kinds": [[used.label, used.unit, used.grid] for used in (layout.kinds[number] for number in kinds)],
        "segments": {
            "kind": kind.tolist(),
            **{
                name: getattr(table, name)[hovered_segments].tolist()
                for name in ("start", "sample", "first", "height", "width")
            },
            "size": sizes,
        },
        "words": dict(zip(map(str, hovered.tolist()), decode(hovered), strict=True)) if decode else {},
    }


def edges_for(span: Span, pixels: int) -> Ints:
    """Cut a span into one cell for each pixel, or one for each token if tokens are fewer. Return the cells' edges."""
    return BY_TOKEN.pixel_edges(span, pixels)


def follow(span: Span, knots: Ints, other_knots: Ints) -> Span:
    """Map a span on one panel's axis to the span that lines up with it on another's. It is never empty."""
    start, stop = np.interp(span, knots, other_knots)
    first = min(int(start), int(other_knots[-1]) - 1)
    return first, max(first + 1, int(np.ceil(stop)))


def axis_id(letter: str, number: int) -> str:
    """Return the id by which a trace refers to an axis: "x", "x2", "x3" and so on."""
    return letter if number == 1 else f"{letter}{number}"


def axis_key(axis: str) -> str:
    """Return the key of an axis in a Plotly layout: "x2" gives "xaxis2"."""
    return f"{axis[0]}axis{axis[1:]}"


def token_axis(span: Span, pixels: int, *, downward: bool = False, scale: Scale = BY_TOKEN) -> Json:
    """Return the Plotly settings of an axis that shows `span` over `pixels` pixels, with token indexes as ticks."""
    ends, ticks = list(scale.range(span)), max(3, pixels // 80)
    # Plotly would otherwise put ticks between tokens.
    even = {"dtick": 1} if span[1] - span[0] <= ticks else {"nticks": ticks + 1}
    return {
        "range": ends[::-1] if downward else ends,
        "tickformat": ",d",
        "showgrid": False,
        "automargin": False,
        "ticks": "outside",
        "tickcolor": LINE,
        "tickangle": 0,
        "tickfont": {"size": 11},
        **(segment_ticks(scale, span, pixels, downward) if scale.by_segment else even),
    }


def legend_entries(entries: Iterable[tuple[str, str]], symbol: str = "square") -> list[Json]:
    """Make empty traces that only add these (name, colour) pairs to the legend."""
    return [
        {
            "type": "scatter",
            "x": [None],
            "y": [None],
            "mode": "markers",
            "name": name,
            "marker": {"color": colour, "size": 12, "symbol": symbol},
            "hoverinfo": "skip",
        }
        for name, colour in entries
    ]


def fixed_legend(y: float) -> Json:
    """Return the settings of a horizontal legend whose entries do not hide traces when they are clicked."""
    return {
        "orientation": "h",
        "x": 0,
        "y": y,
        "yanchor": "top",
        "itemclick": False,
        "itemdoubleclick": False,
        "font": {"size": 12},
    }
