"""Figures of a token's reach: which tokens are connected to it after each number of layers.

A token's "depth" is the number of layers after which it is first reached.
"""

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

_MOST_COLOURS = 8
_NOT_YET = "#d9cff5"  # for tokens that need more layers than the user has chosen
# Sizes in pixels.
_LEFT, _RIGHT, _TOP = 56, 20, 28
_AXIS, _LEGEND, _BAND = 44, 48, 20


def _depth_groups(reach: Reach) -> tuple[Ints, list[str]]:
    """Group the depths at which the reach grows, a few to a colour. Return every group's last depth, and its colour."""
    growing = reach.growing if len(reach.growing) else np.array([1])
    last = np.unique(growing[np.ceil(np.linspace(0, len(growing), _MOST_COLOURS + 1)[1:]).astype(int) - 1])
    colours = sample_colorscale(style.SEQUENTIAL, np.linspace(0.95, 0.2, max(2, len(last)))[: len(last)].tolist())
    return last, [style.hex_colour(map(round, unlabel_rgb(colour))) for colour in colours]


def _colouring(reach: Reach, layers: int) -> tuple[raster.Codes, list[raster.Colour], list[tuple[str, str]]]:
    """Colour the depths, up to the chosen number of `layers`.

    Returns:
        The palette code of every depth, the palette, and its legend. The code for NEVER is last, since NEVER is -1.
    """
    last, colours = _depth_groups(reach)
    growing, depths = reach.growing, np.arange(reach.layers + 1)
    palette = [UNSEEN, *((*style.rgb(colour), 255) for colour in (_NOT_YET, *colours))]
    codes = np.append(np.where(depths > layers, 1, 2 + np.searchsorted(last[:-1], depths)), 0).astype(np.uint8)
    legend = []
    for before, top, colour in zip([0, *last], last, colours, strict=False):
        in_group = growing[(growing > before) & (growing <= min(top, layers))]
        if len(in_group):
            name = pluralize(int(in_group[-1]), "layer")
            legend.append((f"{in_group[0]}–{name}" if len(in_group) > 1 else name, colour))
    if (growing > layers).any():
        legend.append(("only after more layers", _NOT_YET))
    legend.append((f"never, in {pluralize(reach.layers, 'layer')}", style.FAINT))
    return codes, palette, legend


def reach_frames_figure(reach: Reach, item: Item, layers: int, other: int | None) -> go.Figure:
    """Colour the patches of an image or video by their depth. `other` is a second token to mark."""
    codes, palette, legend = _colouring(reach, layers)
    points = [("token", reach.token)]
    if other is not None:
        points.append(("other token", other))
    return frames_figure(
        item, lambda tokens: codes[reach.depths(tokens)], palette, legend, points, width=600, height=420
    )


def reach_picture(
    reach: Reach, layout: Layout, layers: int, span: Span, width: int, by_segment: bool, decode: Decode | None = None
) -> Picture:
    """Draw the reach along the sequence, in a row for each number of layers. A pixel shows its tokens' least depth."""
    scale, pixels = scale_of(layout, by_segment), width - _LEFT - _RIGHT
    edges = scale.pixel_edges(span, pixels)
    codes, palette, legend = _colouring(reach, layers)

    def paint(rows: Ints, columns: Ints) -> raster.Codes:
        never = reach.layers + 1
        cuts = np.clip(columns - reach.start, 0, len(reach.depth))
        depth = np.append(np.where(reach.depth == NEVER, never, reach.depth)[: cuts[-1]], never)
        least = np.where(np.diff(cuts) > 0, np.minimum.reduceat(depth, cuts[:-1]), never)
        return np.where(least <= rows[:-1, None], codes[least], codes[NEVER])

    rows = (1, reach.layers + 1)
    image = raster.image_trace(raster.painted(paint, np.arange(1, rows[1] + 1), edges), palette, rows, span, scale)
    pieces = bands.BandPieces.of(layout, span, pixels, scale=scale)
    tracks = [(pieces, bands.sample_track(pieces)), (pieces, bands.modality_track(pieces))]
    if by_segment:
        tracks.append((pieces, bands.count_track(pieces)))
    if decode:
        tracks.append(bands.word_track(pieces, decode))
    image_height, bands_height = min(220, 60 + 12 * reach.layers), _BAND * len(tracks)
    inner = image_height + bands_height + 4
    fixed = {"fixedrange": True, "showgrid": False, "automargin": False, "anchor": "x"}
    figure: Json = style.base_layout(_TOP + inner + _AXIS + _LEGEND) | {
        "width": width,
        "margin": {"l": _LEFT, "r": _RIGHT, "t": _TOP, "b": _AXIS + _LEGEND, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-_AXIS / inner),
        "xaxis": token_axis(span, pixels, scale=scale) | {"title": index_title(scale)},
        "yaxis": fixed
        | {"domain": [0, image_height / inner], "range": [reach.layers + 0.5, 0.5], "scaleanchor": False}
        | {"title": {"text": "after layers", "standoff": 4}, "dtick": -(-reach.layers // 8)},
        "yaxis2": fixed
        | {"domain": [1 - bands_height / inner, 1], "range": [len(tracks) - 0.5, -0.5], "visible": False},
        "shapes": [],
    }
    left, right = scale.range((reach.token, reach.token + 1))
    outline = {"type": "rect", "xref": "x", "yref": "paper", "y0": 0, "y1": 1, "x0": left, "x1": right}
    figure["shapes"].append(outline | {"line": {"color": style.ACCENT, "width": 2}})
    data = [bands.band_trace(*pair, level) | {"yaxis": "y2"} for level, pair in enumerate(tracks)]
    data += [
        image | {"y0": 1, "dy": 1},
        *legend_entries(legend),
        *legend_entries([("token", style.ACCENT)], "square-open"),
    ]
    knots = ints([0, layout.length])
    viewer_panel = panel(layout, "x", "y", knots, edges, subplots=["xy2"], scale=scale, decode=decode)
    return Picture(data, figure, [viewer_panel], [scale])


def growth_figure(reach: Reach, layers: int) -> go.Figure:
    """Draw a bar for each number of layers, as tall as the number of tokens within reach."""
    last, colours = _depth_groups(reach)
    depths = np.arange(1, reach.layers + 1)
    bar_colours = [colours[int(np.searchsorted(last[:-1], depth))] if depth <= layers else _NOT_YET for depth in depths]
    bars = go.Bar(
        x=depths, y=reach.counts[1:], marker_color=bar_colours, hovertemplate="after %{x}: %{y:,}<extra></extra>"
    )
    return style.styled(
        go.Figure(bars),
        height=200,
        margin={"t": 10},
        xaxis={"title": "layers", "dtick": -(-reach.layers // 12)},
        yaxis={"title": "tokens within reach", "tickformat": ",d"},
    )
