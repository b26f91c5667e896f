"""Draws attention masks: one or several squares of queries by keys, with labelled bands on their edges.

`mask_picture` draws the squares. The `with_...` functions return a copy of its picture with an overlay added.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqviz.core.masks import Mask
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Ints, ints
from seqviz.figures.kit import bands, raster, style
from seqviz.figures.kit.picture import (
    Json,
    Picture,
    axis_id,
    axis_key,
    fixed_legend,
    follow,
    legend_entries,
    panel,
    token_axis,
)
from seqviz.figures.kit.scale import Scale, scale_of
from seqviz.figures.kit.ticks import word_ticks
from seqviz.figures.views.panes import Pane
from seqviz.figures.views.tracks import heading

# Sizes in pixels.
_BAND = 18  # the thickness of one track
_GAP = 3  # between the tracks and the square
_TICKS = 58  # left of a square, for its tick labels
_FOR_WORDS = 30  # more room for tick labels that are words
_TITLE = 16  # for the query axis's title
_AXIS = 42  # under a square, for its tick labels and title
_LEGEND = 44
_RIGHT, _TOP = 22, 28  # margins
_THINNEST = 3  # a difference between two masks is drawn at least this thick

_FEW_SEGMENTS = 6
_MOST_RINGS = 48
_TILE = 128  # tokens on a side of a FlexAttention block
_TILE_COLOURS = {"partial tile": style.VIOLET, "full tile": style.NOISY}
_TOKEN_LINE, _SEGMENT_LINE = "rgba(128,134,148,0.3)", "rgba(200,204,212,0.45)"
_MARKERS: Json = {"type": "scatter", "mode": "markers", "hoverinfo": "skip", "showlegend": False}


@dataclass(frozen=True)
class _Geometry:
    """The sizes, in pixels, of `count` squares side by side. They do not change while the user zooms."""

    side: int  # of one square
    count: int
    tracks: int  # along a square's edge
    words: int  # extra room for tick labels

    @classmethod
    def fitting(cls, width: int, height: int, count: int, tracks: int, words: bool) -> "_Geometry":
        """Make the squares as large as fit in `width` by `height`."""
        empty = cls(0, count, tracks, _FOR_WORDS if words else 0)
        return replace(empty, side=max(96, min((width - empty.width) // count, height - empty.height)))

    @property
    def bands(self) -> int:
        return _BAND * self.tracks

    @property
    def block(self) -> int:
        """The side of a square together with its bands."""
        return self.bands + _GAP + self.side

    @property
    def ticks(self) -> int:
        return _TICKS + self.words

    @property
    def axis(self) -> int:
        return _AXIS + self.words * 4 // 3

    @property
    def below(self) -> int:
        """The room under the squares. Under several of them, the legend fits in one row."""
        return self.axis + (_LEGEND if self.count == 1 else _LEGEND - 18)

    @property
    def inner_width(self) -> int:
        return self.count * (self.ticks + self.block) - self.ticks

    @property
    def width(self) -> int:
        return _TITLE + self.ticks + self.inner_width + _RIGHT

    @property
    def height(self) -> int:
        return _TOP + self.block + self.below

    def across(self, number: int, start: int, stop: int) -> list[float]:
        """Convert a range of pixels within square `number`'s block to a Plotly domain."""
        left = number * (self.ticks + self.block)
        return [(left + start) / self.inner_width, (left + stop) / self.inner_width]


def mask_picture(
    panes: Sequence[Pane],
    q: Span,
    k: Span,
    width: int,
    height: int,
    *,
    titles: Sequence[str] = (),
    knots: Sequence[Ints] | None = None,
    by_segment: bool = False,
) -> Picture:
    """Draw one square for each pane. The squares are as large as fit, and have one cell for each pixel.

    Args:
        panes: What to paint in the squares.
        q: The queries in view, on the first pane's axis.
        k: The keys in view, likewise.
        width: The room for the whole figure, in pixels.
        height: Likewise.
        titles: One for each pane, or none.
        knots: For each pane, the token indexes that line up with the other panes'. By default, only the ends do.
        by_segment: Whether to widen short segments.
    """
    knots = knots or [ints([0, pane.layout.length]) for pane in panes]
    scales = [scale_of(pane.layout, by_segment) for pane in panes]
    makers = []
    if not by_segment or any(pane.layout.sample_count > 1 for pane in panes):
        makers.append(bands.sample_track)
    if any(kind.camera is not None for pane in panes for kind in pane.layout.kinds):
        makers.append(bands.rig_track)
    makers.append(bands.modality_track)
    count_depth = 0  # how many bands thick the track of token counts is
    if by_segment:
        # The counts of many segments fit only if they are written across the track.
        count_depth = 2 if any(len(scale.segments) > _FEW_SEGMENTS + 1 for scale in scales) else 1
    has_words = any(pane.decode for pane in panes)
    geometry = _Geometry.fitting(width, height, len(panes), len(makers) + count_depth, has_words)
    figure: Json = style.base_layout(geometry.height) | {
        "width": geometry.width,
        "margin": {"l": _TITLE + geometry.ticks, "r": _RIGHT, "t": _TOP, "b": geometry.below, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-geometry.axis / geometry.block),
        "shapes": [],
        "annotations": [],
    }
    data: list[Json] = []
    panels = []
    for number, (pane, scale) in enumerate(zip(panes, scales, strict=True)):
        rows, columns = (follow(span, knots[0], knots[number]) for span in (q, k))
        # The square has the axes x and y. The bands on its left have another x axis, and those on top another y.
        x, y = axis_id("x", 2 * number + 1), axis_id("y", 2 * number + 1)
        left, top = axis_id("x", 2 * number + 2), axis_id("y", 2 * number + 2)
        q_edges, k_edges = scale.pixel_edges(rows, geometry.side), scale.pixel_edges(columns, geometry.side)
        data += [trace | {"xaxis": x, "yaxis": y} for trace in _square(pane, scale, q_edges, k_edges, geometry.side)]
        for span, axes, upright in ((columns, (x, top), False), (rows, (left, y), True)):
            pieces = bands.BandPieces.of(pane.layout, span, geometry.side, scale=scale)
            bars = [
                bands.band_trace(pieces, make(pieces), level, upright=upright, thickness=0.92)
                for level, make in enumerate(makers)
            ]
            if by_segment:
                counts, level = bands.count_track(pieces), len(makers) + (count_depth - 1) / 2
                bars.append(bands.band_trace(pieces, counts, level, upright=upright, thickness=count_depth - 0.08))
                bars.append(bands.turned_labels(pieces, counts, level, _BAND * count_depth, upright=upright))
            data += [trace | {"xaxis": axes[0], "yaxis": axes[1]} for trace in bars]
        figure |= _axes(geometry, number, (x, y, left, top), rows, columns, scale)
        figure[axis_key(x)] |= word_ticks(pane.decode, columns, geometry.side, scale, angle=-60)
        figure[axis_key(y)] |= word_ticks(pane.decode, rows, geometry.side, scale)
        figure["shapes"] += _token_lines(rows, columns, geometry.side, scale, x, y)
        if titles:
            figure["annotations"].append(heading(titles[number], geometry.across(number, 0, 0)[0], 1))
        viewer_panel = panel(pane.layout, x, y, knots[number], k_edges, q_edges, scale=scale, decode=pane.decode)
        panels.append(viewer_panel | {"overview": pane.overview_in(scale), "side": geometry.side})
    legend = dict.fromkeys(entry for pane in panes for entry in pane.legend)
    return Picture(data + legend_entries(legend), figure, panels, scales)


def _square(pane: Pane, scale: Scale, q_edges: Ints, k_edges: Ints, side: int) -> list[Json]:
    """Paint a pane. Its stressed cells are thickened until they can be seen, and also ringed if they are few."""
    rows, columns = (int(q_edges[0]), int(q_edges[-1])), (int(k_edges[0]), int(k_edges[-1]))
    codes = raster.painted(pane.paint, q_edges, k_edges)
    if pane.stressed is None:
        return [raster.image_trace(codes, pane.palette, rows, columns, scale)]
    stressed = np.where(codes >= pane.stressed, codes, 0)
    cells = np.argwhere(stressed)
    thin = [axis for axis in (0, 1) if codes.shape[axis] * _THINNEST > side]
    for axis in thin:
        # Spread the stressed cells by one cell in both directions. `lines` is a view, so this writes to `stressed`.
        lines = np.moveaxis(stressed, axis, 0)
        for targets, neighbours in ((lines[1:], lines[:-1].copy()), (lines[:-1], lines[1:].copy())):
            np.copyto(targets, neighbours, where=targets == 0)
    image = raster.image_trace(np.where(stressed, stressed, codes), pane.palette, rows, columns, scale)
    if not thin or not 0 < len(cells) <= _MOST_RINGS:
        return [image]
    colours = [style.hex_colour(pane.palette[codes[row, column]][:3]) for row, column in cells]
    rings = {
        "x": (image["x0"] + cells[:, 1] * image["dx"]).tolist(),
        "y": (image["y0"] + cells[:, 0] * image["dy"]).tolist(),
    }
    marker = {"symbol": "circle-open", "size": 16, "color": colours, "line": {"width": 2}}
    return [image, rings | _MARKERS | {"marker": marker}]


def _axes(
    geometry: _Geometry, number: int, ids: tuple[str, str, str, str], rows: Span, columns: Span, scale: Scale
) -> Json:
    """Return the layout entries of one square's four axes."""
    x, y, left, top = ids
    border = {"showline": True, "mirror": True, "linecolor": style.LINE}
    strip, levels = {"visible": False, "fixedrange": True}, [-0.5, geometry.tracks - 0.5]
    return {
        axis_key(x): token_axis(columns, geometry.side, scale=scale)
        | border
        | {"domain": geometry.across(number, geometry.bands + _GAP, geometry.block), "anchor": y}
        | {"title": {"text": "key (is seen)", "standoff": 4}},
        axis_key(y): token_axis(rows, geometry.side, downward=True, scale=scale)
        | {"domain": [0, geometry.side / geometry.block], "anchor": left, "scaleanchor": False}
        | {"title": {"text": "query (looks)" if number == 0 else "", "standoff": 4}},
        axis_key(left): strip | {"domain": geometry.across(number, 0, geometry.bands), "range": levels, "anchor": y},
        axis_key(top): strip | {"domain": [1 - geometry.bands / geometry.block, 1], "range": levels[::-1], "anchor": x},
    }


def _token_lines(rows: Span, columns: Span, side: int, scale: Scale, x: str, y: str) -> list[Json]:
    """Outline the square, and draw lines between its tokens if they fit, or else between its segments."""
    outline = {"type": "rect", "xref": f"{x} domain", "yref": f"{y} domain", "x0": 0, "x1": 1, "y0": 0, "y1": 1}
    shapes = [outline | {"line": {"color": style.LINE, "width": 1}}]
    if _lines_fit(rows, columns, 1, side, scale):
        shapes.append(_grid(rows, columns, scale, np.arange(*rows), np.arange(*columns), _TOKEN_LINE))
    elif scale.by_segment:
        across, down = (scale.segments[slice(*np.searchsorted(scale.segments, span))] for span in (rows, columns))
        if max(len(across), len(down)) * 20 <= side:
            shapes.append(_grid(rows, columns, scale, across, down, _SEGMENT_LINE))
    return [{"xref": x, "yref": y} | shape for shape in shapes]


def _lines_fit(rows: Span, columns: Span, step: int, side: int, scale: Scale) -> bool:
    """Whether lines this many tokens apart would be at least a few pixels apart, everywhere in view."""
    return all(
        (stop - start) * 6 <= side * step
        and np.diff(scale.pixels_at(np.arange(start, stop + 1, step), (start, stop), side)).min(initial=side) >= 6
        for start, stop in (rows, columns)
    )


def _grid(rows: Span, columns: Span, scale: Scale, across: Ints, down: Ints, colour: str) -> Json:
    """Make one path of horizontal lines at the queries `across`, and vertical lines at the keys `down`."""
    (top, bottom), (left, right) = scale.range(rows), scale.range(columns)
    path = "".join(f"M{left},{q}L{right},{q}" for q in scale.place(across).tolist())
    path += "".join(f"M{k},{top}L{k},{bottom}" for k in scale.place(down).tolist())
    return {"type": "path", "path": path or "M0,0", "line": {"color": colour, "width": 1}}


def overlaid(picture: Picture, data: Sequence[Json] = (), shapes: Sequence[Json] = ()) -> Picture:
    """Return a copy of the picture with these traces and shapes added."""
    layout = picture.layout | {"shapes": [*picture.layout["shapes"], *shapes]}
    return replace(picture, data=[*picture.data, *data], layout=layout)


def view_of(picture: Picture) -> tuple[Span, Span, int]:
    """Return the first square's span of queries, its span of keys, and its side in pixels."""
    first = picture.panels[0]
    return tuple(first["rows"][:2]), tuple(first["columns"][:2]), first["side"]


def with_selection(picture: Picture, query: int, key: int | None) -> Picture:
    """Outline the chosen query's row and the chosen key's column."""
    look, scale = {"type": "rect", "line": {"color": style.ACCENT, "width": 1.5}}, picture.scales[0]
    top, bottom = scale.range((query, query + 1))
    shapes = [look | {"xref": "x domain", "x0": 0, "x1": 1, "yref": "y", "y0": top, "y1": bottom}]
    if key is not None:
        left, right = scale.range((key, key + 1))
        shapes.append(look | {"yref": "y domain", "y0": 0, "y1": 1, "xref": "x", "x0": left, "x1": right})
    return overlaid(picture, shapes=shapes)


def with_ring(picture: Picture, query: int, key: int, number: int) -> Picture:
    """Ring one pair in square `number`. A dark ring inside a light one shows on any cell and in either theme."""
    square, scale = picture.panels[number], picture.scales[number]
    point = {
        "x": [float(scale.centre(key))] * 2,
        "y": [float(scale.centre(query))] * 2,
        "xaxis": square["x"],
        "yaxis": square["y"],
    }
    marker = {
        "symbol": "circle-open",
        "size": [22, 18],
        "color": ["#ffffff", "#15181f"],
        "opacity": 1,
        "line": {"width": 2},
    }
    return overlaid(picture, [point | _MARKERS | {"marker": marker}])


def with_zeroed_values(picture: Picture, start: Ints, stop: Ints) -> Picture:
    """Shade the keys whose values are zeroed: they take softmax weight, but add nothing to the output."""
    _, columns, _ = view_of(picture)
    shown = np.flatnonzero((stop > columns[0]) & (start < columns[1]))[:100]
    look = {"type": "rect", "xref": "x", "yref": "y domain", "y0": 0, "y1": 1, "fillcolor": "rgba(128,134,148,0.35)"}
    line = {"line": {"color": style.SLATE, "width": 1.5, "dash": "dash"}}
    ranges = (picture.scales[0].range((start[run], stop[run])) for run in shown)
    shapes = [look | line | {"x0": left, "x1": right} for left, right in ranges]
    return overlaid(picture, legend_entries([("value zeroed", style.SLATE)], "square-x-open"), shapes)


def with_tiles(picture: Picture, mask: Mask) -> Picture:
    """Tint the 128-token tiles that a kernel runs. A pixel of several tiles is full only if all of them are."""
    (rows, columns, side), scale = view_of(picture), picture.scales[0]

    def paint(q_edges: Ints, k_edges: Ints) -> raster.Codes:
        # 0 for an empty tile, 1 for a partial one and 2 for a full one.
        level = raster.levels(mask.counts(q_edges, k_edges), q_edges, k_edges)
        return (level > 0).view(np.uint8) + (level == raster.LEVELS - 1).view(np.uint8)

    def tile_edges(span: Span) -> Ints:
        return np.append(scale.pixel_edges(span, side)[:-1] // _TILE, -(-span[1] // _TILE)) * _TILE

    palette = [(0, 0, 0, 0), *((*style.rgb(colour), 150) for colour in _TILE_COLOURS.values())]
    codes = raster.painted(paint, tile_edges(rows), tile_edges(columns))
    lines = []
    if _lines_fit(rows, columns, _TILE, side, scale):
        across, down = (np.arange(-(-start // _TILE) * _TILE, stop, _TILE) for start, stop in (rows, columns))
        lines.append(_grid(rows, columns, scale, across, down, style.LINE) | {"xref": "x", "yref": "y"})
    legend = legend_entries(_TILE_COLOURS.items()) + legend_entries([("empty tile", style.SLATE)], "square-open")
    return overlaid(picture, [raster.image_trace(codes, palette, rows, columns, scale), *legend], lines)
