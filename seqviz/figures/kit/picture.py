"""A figure drawn for one view and one size, with what the viewer needs to move it and name its tokens.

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
    """`panels` lists the subplots that move together. viewer.js reads them; `panel` makes one."""

    data: list[Json]
    layout: Json
    panels: list[Json] = field(default_factory=list)
    scales: Sequence[Scale] = ()  # each panel's, for what is drawn over it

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
    spell: Decode | None = None,
) -> Json:
    """`x` and `y` are Plotly's axis ids, and `columns` and `rows` the pixels' edges; without rows, y stays fixed.

    Panels move together so that their `knots` line up. `subplots` are further ones that share `x`.
    """
    table = layout.segments
    hovered = np.union1d(columns[:-1], columns[:0] if rows is None else rows[:-1])
    seen = np.unique(find_run(table.start, hovered))
    kinds, kind = np.unique(table.kind[seen], return_inverse=True)
    return {
        "x": x,
        "y": None if rows is None else y,
        "subplots": [x + y, *subplots],
        "knots": knots.tolist(),
        "scale": [scale.bends.tolist(), scale.places.tolist()] if scale.by_segment else None,
        "columns": [int(columns[0]), int(columns[-1]), columns[:-1].tolist()],
        "rows": None if rows is None else [int(rows[0]), int(rows[-1]), rows[:-1].tolist()],
        "kinds": [[each.label, each.unit, each.grid] for each in (layout.kinds[n] for n in kinds)],
        "segments": {
            "kind": kind.tolist(),
            **{name: getattr(table, name)[seen].tolist() for name in ("start", "sample", "first", "height", "width")},
            # By segment, hover gives the count that a thin band has no room for.
            "size": np.diff(scale.segments)[find_run(scale.segments, table.start[seen])].tolist()
            if scale.by_segment
            else None,
        },
        "words": dict(zip(map(str, hovered.tolist()), spell(hovered), strict=True)) if spell else {},
    }


def edges_for(span: Span, pixels: int) -> Ints:
    """A pixel each, or a token each where tokens are the fewer."""
    return BY_TOKEN.pixel_edges(span, pixels)


def follow(span: Span, knots: Ints, other_knots: Ints) -> Span:
    """The span on another panel's axis that lines up with this one."""
    start, stop = np.interp(span, knots, other_knots)
    first = min(int(start), int(other_knots[-1]) - 1)
    return first, max(first + 1, int(np.ceil(stop)))


def axis_id(letter: str, number: int) -> str:
    return letter if number == 1 else f"{letter}{number}"


def axis_key(axis: str) -> str:
    return f"{axis[0]}axis{axis[1:]}"


def token_axis(span: Span, pixels: int, *, downward: bool = False, scale: Scale = BY_TOKEN) -> Json:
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
    """A key to the colours, not a set of switches."""
    return {
        "orientation": "h",
        "x": 0,
        "y": y,
        "yanchor": "top",
        "itemclick": False,
        "itemdoubleclick": False,
        "font": {"size": 12},
    }
