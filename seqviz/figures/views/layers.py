"""Every layer's density at a glance."""

from collections.abc import Sequence

import plotly.graph_objects as go

from seqviz.figures.kit import style
from seqviz.layout.naming import percent


def layer_strip(counts: Sequence[int], pairs: int, chosen: int) -> go.Figure:
    """`counts` are each layer's allowed pairs, of `pairs` in all."""
    bars = go.Bar(
        x=list(range(len(counts))),
        y=[count / pairs for count in counts],
        marker_color=[style.ACCENT if layer == chosen else style.LINE for layer in range(len(counts))],
        hovertext=[f"layer {layer}: {percent(count, pairs)} of pairs allowed" for layer, count in enumerate(counts)],
        hoverinfo="text",
    )
    return style.styled(
        go.Figure(bars),
        height=84,
        margin={"l": 44, "r": 4, "t": 4, "b": 20},
        bargap=0.15,
        # A click anywhere above a short bar must still pick its layer.
        hovermode="x",
        dragmode=False,
        xaxis={"fixedrange": True, "dtick": max(1, len(counts) // 9), "tickfont_size": 11, "showgrid": False},
        yaxis={"fixedrange": True, "tickformat": ".2~%", "nticks": 3, "tickfont_size": 11},
    )
