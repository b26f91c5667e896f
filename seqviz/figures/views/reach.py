"""How far influence has spread after each layer."""

import numpy as np
import plotly.graph_objects as go
from plotly.colors import sample_colorscale, unlabel_rgb

from seqviz.analysis.attention.reach import NEVER, Reach
from seqviz.core.layout import Layout
from seqviz.core.layout.items import Item
from seqviz.core.layout.naming import pluralize
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Ints, ints
from seqviz.figures.kit import bands, raster, style
from seqviz.figures.kit.frames import UNSEEN, frames_figure
from seqviz.figures.kit.picture import Json, Picture, fixed_legend, legend_entries, panel, token_axis
from seqviz.figures.kit.scale import scale_of
from seqviz.figures.kit.ticks import Decode
from seqviz.figures.views.tracks import index_title

_MOST_STEPS = 8
_NOT_YET = "#d9cff5"
_LEFT, _RIGHT, _TOP, _AXIS, _LEGEND, _BAND = 56, 20, 28, 44, 48, 20


def _steps(reach: Reach) -> tuple[Ints, list[str]]:
    """The last depth of each colour's step, and the colours. Only depths that add tokens get one."""
    growing = reach.growing if len(reach.growing) else np.array([1])
    last = np.unique(growing[np.ceil(np.linspace(0, len(growing), _MOST_STEPS + 1)[1:]).astype(int) - 1])
    colours = sample_colorscale(style.SEQUENTIAL, np.linspace(0.95, 0.2, max(2, len(last)))[: len(last)].tolist())
    return last, [style.hex_colour(map(round, unlabel_rgb(colour))) for colour in colours]


def _colouring(reach: Reach, layers: int) -> tuple[raster.Codes, list[raster.Colour], list[tuple[str, str]]]:
    """Each depth's code, with that of NEVER last; the palette; and its legend."""
    (last, colours), growing, depths = _steps(reach), reach.growing, np.arange(reach.layers + 1)
    codes = np.append(np.where(depths > layers, 1, 2 + np.searchsorted(last[:-1], depths)), 0).astype(np.uint8)
    legend = []
    for before, top, colour in zip([0, *last], last, colours, strict=False):
        if len(own := growing[(growing > before) & (growing <= min(top, layers))]):
            legend.append((f"{own[0]}–" * (len(own) > 1) + pluralize(int(own[-1]), "layer"), colour))
    legend += [("only after more layers", _NOT_YET)] * bool((growing > layers).any())
    legend.append((f"never, in {pluralize(reach.layers, 'layer')}", style.FAINT))
    return codes, [UNSEEN, *((*style.rgb(colour), 255) for colour in (_NOT_YET, *colours))], legend


def reach_frames_figure(reach: Reach, item: Item, layers: int, other: int | None) -> go.Figure:
    codes, palette, legend = _colouring(reach, layers)
    points = [("token", reach.token), *([("other token", other)] if other is not None else [])]
    return frames_figure(item, lambda at: codes[reach.depths(at)], palette, legend, points, width=600, height=420)


def reach_picture(
    reach: Reach, layout: Layout, layers: int, span: Span, width: int, by_segment: bool, spell: Decode | None = None
) -> Picture:
    """Along the sequence, with a row for each number of layers. A pixel shows the first of its tokens to arrive."""
    scale, pixels = scale_of(layout, by_segment), width - _LEFT - _RIGHT
    edges, (codes, palette, legend) = scale.pixel_edges(span, pixels), _colouring(reach, layers)

    def paint(rows: Ints, columns: Ints) -> raster.Codes:
        never = reach.layers + 1
        cuts = np.clip(columns - reach.start, 0, len(reach.depth))
        depth = np.append(np.where(reach.depth == NEVER, never, reach.depth)[: cuts[-1]], never)
        least = np.where(np.diff(cuts) > 0, np.minimum.reduceat(depth, cuts[:-1]), never)
        return np.where(least <= rows[:-1, None], codes[least], codes[NEVER])

    rows = (1, reach.layers + 1)
    image = raster.image_trace(raster.painted(paint, np.arange(1, rows[1] + 1), edges), palette, rows, span, scale)
    pieces = bands.BandPieces.of(layout, span, pixels, scale=scale)
    makers = [bands.sample_track, bands.modality_track] + [bands.count_track] * by_segment
    tracks = [(pieces, make(pieces)) for make in makers] + [bands.word_track(pieces, spell)] * bool(spell)
    tall, strip = min(220, 60 + 12 * reach.layers), _BAND * len(tracks)
    inner, fixed = tall + strip + 4, {"fixedrange": True, "showgrid": False, "automargin": False, "anchor": "x"}
    figure: Json = style.base_layout(_TOP + inner + _AXIS + _LEGEND) | {
        "width": width,
        "margin": {"l": _LEFT, "r": _RIGHT, "t": _TOP, "b": _AXIS + _LEGEND, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-_AXIS / inner),
        "xaxis": token_axis(span, pixels, scale=scale) | {"title": index_title(scale)},
        "yaxis": fixed
        | {"domain": [0, tall / inner], "range": [reach.layers + 0.5, 0.5], "scaleanchor": False}
        | {"title": {"text": "after layers", "standoff": 4}, "dtick": -(-reach.layers // 8)},
        "yaxis2": fixed | {"domain": [1 - strip / inner, 1], "range": [len(tracks) - 0.5, -0.5], "visible": False},
        "shapes": [],
    }
    left, right = scale.range((reach.token, reach.token + 1))
    frame = {"type": "rect", "xref": "x", "yref": "paper", "y0": 0, "y1": 1, "x0": left, "x1": right}
    figure["shapes"].append(frame | {"line": {"color": style.ACCENT, "width": 2}})
    data = [bands.band_trace(*pair, level) | {"yaxis": "y2"} for level, pair in enumerate(tracks)]
    data += [
        image | {"y0": 1, "dy": 1},
        *legend_entries(legend),
        *legend_entries([("token", style.ACCENT)], "square-open"),
    ]
    own = panel(layout, "x", "y", ints([0, layout.length]), edges, subplots=["xy2"], scale=scale, spell=spell)
    return Picture(data, figure, [own], [scale])


def growth_figure(reach: Reach, layers: int) -> go.Figure:
    last, colours = _steps(reach)
    depths = np.arange(1, reach.layers + 1)
    shown = [colours[int(np.searchsorted(last[:-1], n))] if n <= layers else _NOT_YET for n in depths]
    bars = go.Bar(x=depths, y=reach.counts[1:], marker_color=shown, hovertemplate="after %{x}: %{y:,}<extra></extra>")
    return style.styled(
        go.Figure(bars),
        height=200,
        margin={"t": 10},
        xaxis={"title": "layers", "dtick": -(-reach.layers // 12)},
        yaxis={"title": "tokens within reach", "tickformat": ",d"},
    )
