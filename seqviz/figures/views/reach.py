"""How far influence has spread after each layer."""

import numpy as np
import plotly.graph_objects as go
from plotly.colors import sample_colorscale, unlabel_rgb

from seqviz.attention.reach import NEVER, Reach
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.frames import UNSEEN, frames_figure
from seqviz.layout.items import Item
from seqviz.layout.naming import counted
from seqviz.runs import Ints

_MOST_STEPS = 8


def _steps(reach: Reach) -> tuple[Ints, list[str]]:
    """The last depth of each colour's step, and the colours. Only depths that add tokens get one."""
    growing = reach.growing if len(reach.growing) else np.array([1])
    last = np.unique(growing[np.ceil(np.linspace(0, len(growing), _MOST_STEPS + 1)[1:]).astype(int) - 1])
    colours = sample_colorscale(style.SEQUENTIAL, np.linspace(0.95, 0.2, max(2, len(last)))[: len(last)].tolist())
    return last, [style.hex_colour(map(round, unlabel_rgb(colour))) for colour in colours]


def reach_frames_figure(reach: Reach, item: Item, layers: int, other: int | None) -> go.Figure:
    last, colours = _steps(reach)

    def paint(indexes: Ints) -> raster.Codes:
        depth = reach.depths(indexes)
        return np.where((depth == NEVER) | (depth > layers), 0, 1 + np.searchsorted(last, depth)).astype(np.uint8)

    growing = reach.growing
    legend = []
    for before, top, colour in zip([0, *last], last, colours, strict=False):
        if len(own := growing[(growing > before) & (growing <= min(top, layers))]):
            legend.append((f"{own[0]}–" * (len(own) > 1) + counted(int(own[-1]), "layer"), colour))
    points = [("token", reach.token), *([("other token", other)] if other is not None else [])]
    palette = [UNSEEN, *((*style.rgb(colour), 255) for colour in colours)]
    return frames_figure(item, paint, palette, [*legend, ("out of reach", style.FAINT)], points, width=720, height=540)


def growth_figure(reach: Reach, layers: int) -> go.Figure:
    last, colours = _steps(reach)
    depths = np.arange(1, reach.layers + 1)
    shown = [colours[int(np.searchsorted(last[:-1], n))] if n <= layers else style.FAINT for n in depths]
    bars = go.Bar(x=depths, y=reach.counts[1:], marker_color=shown, hovertemplate="after %{x}: %{y:,}<extra></extra>")
    return style.styled(
        go.Figure(bars),
        height=250,
        margin={"t": 10},
        xaxis={"title": "layers", "dtick": -(-reach.layers // 12)},
        yaxis={"title": "tokens within reach", "tickformat": ",d"},
    )
