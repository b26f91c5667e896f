"""The names of a batch's layers, and the bar chart that picks one."""

import plotly.graph_objects as go

from seqviz.core.batch import Batch
from seqviz.core.layout.naming import percent
from seqviz.figures.kit import style

_HATCHES = {"recurrent": "/", "convolution": "."}


def layer_name(batch: Batch, number: int) -> str:
    """For example "layer 3: mamba (recurrent)"."""
    layer = batch.layer(number)
    if layer.name in ("", layer.kind):
        return f"layer {number}: {layer.kind}"
    return f"layer {number}: {layer.name} ({layer.kind})"


def layer_strip(batch: Batch, chosen: int) -> go.Figure:
    """Draw a bar for every layer, as tall as its share of allowed pairs. Layers with a state are hatched."""
    layers, pairs = range(batch.num_layers), batch.layout.length**2
    counts = [batch.mask(layer).count() for layer in layers]
    bars = go.Bar(
        x=list(layers),
        y=[count / pairs for count in counts],
        marker_color=[style.ACCENT if layer == chosen else style.LINE for layer in layers],
        marker_pattern={
            "shape": [_HATCHES.get(batch.layer(layer).kind, "") for layer in layers],
            "size": 5,
            "solidity": 0.5,
        },
        hovertext=[
            f"{style.plain(layer_name(batch, layer))}<br>{percent(counts[layer], pairs)} of pairs allowed"
            for layer in layers
        ],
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
