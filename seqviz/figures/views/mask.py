"""Masks as maps: one or several squares of queries by keys, with labelled bands on their edges."""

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

_BAND, _GAP, _TICKS, _TITLE, _RIGHT, _TOP, _AXIS, _LEGEND = 18, 3, 58, 16, 22, 28, 42, 44
_FOR_WORDS = 30
_FEW_SEGMENTS = 6
_TILE = 128
_TILE_COLOURS = {"partial tile": style.VIOLET, "full tile": style.NOISY}
_GRID, _SEAM = "rgba(128,134,148,0.3)", "rgba(200,204,212,0.45)"
_THINNEST = 3
_MARKERS: Json = {"type": "scatter", "mode": "markers", "hoverinfo": "skip", "showlegend": False}
_MOST_RINGS = 48


@dataclass(frozen=True)
class _Frame:
    """The pixel geometry of `count` squares side by side. It stays as it is while the user zooms."""

    side: int
    count: int
    tracks: int
    words: int  # more room for the ticks

    @classmethod
    def fitting(cls, width: int, height: int, count: int, tracks: int, words: bool) -> "_Frame":
        empty = cls(0, count, tracks, _FOR_WORDS * words)
        return replace(empty, side=max(96, min((width - empty.width) // count, height - empty.height)))

    @property
    def bands(self) -> int:
        return _BAND * self.tracks

    @property
    def block(self) -> int:
        return self.bands + _GAP + self.side

    @property
    def ticks(self) -> int:
        return _TICKS + self.words

    @property
    def axis(self) -> int:
        return _AXIS + self.words * 4 // 3

    @property
    def below(self) -> int:
        """Under several squares the legend is one row."""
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
    """`q` and `k` are on the first pane's axis. The squares are as large as fit, and drawn pixel for pixel."""
    knots = knots or [ints([0, pane.layout.length]) for pane in panes]
    scales = [scale_of(pane.layout, by_segment) for pane in panes]
    makers = [bands.sample_track] * (not by_segment or any(pane.layout.sample_count > 1 for pane in panes))
    makers += [bands.rig_track] * any(kind.camera is not None for pane in panes for kind in pane.layout.kinds)
    makers.append(bands.modality_track)
    # The counts of many segments fit only if they are written across their track, which then takes two bands.
    depth = by_segment * (1 + any(len(scale.segments) > _FEW_SEGMENTS + 1 for scale in scales))
    frame = _Frame.fitting(width, height, len(panes), len(makers) + depth, any(pane.spell for pane in panes))
    figure: Json = style.base_layout(frame.height) | {
        "width": frame.width,
        "margin": {"l": _TITLE + frame.ticks, "r": _RIGHT, "t": _TOP, "b": frame.below, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-frame.axis / frame.block),
        "shapes": [],
        "annotations": [],
    }
    data: list[Json] = []
    panels = []
    for number, (pane, scale) in enumerate(zip(panes, scales, strict=True)):
        rows, columns = (follow(span, knots[0], knots[number]) for span in (q, k))
        x, y, left, top = (axis_id(letter, 2 * number + step) for step in (1, 2) for letter in "xy")
        q_edges, k_edges = scale.pixel_edges(rows, frame.side), scale.pixel_edges(columns, frame.side)
        data += [each | {"xaxis": x, "yaxis": y} for each in _square(pane, scale, q_edges, k_edges, frame.side)]
        for span, axes, upright in ((columns, (x, top), False), (rows, (left, y), True)):
            pieces = bands.BandPieces.of(pane.layout, span, frame.side, scale=scale)
            bars = [
                bands.band_trace(pieces, make(pieces), level, upright=upright, thickness=0.92)
                for level, make in enumerate(makers)
            ]
            if by_segment:
                counts, level = bands.count_track(pieces), len(makers) + (depth - 1) / 2
                bars.append(bands.band_trace(pieces, counts, level, upright=upright, thickness=depth - 0.08))
                bars.append(bands.turned_labels(pieces, counts, level, _BAND * depth, upright=upright))
            data += [each | {"xaxis": axes[0], "yaxis": axes[1]} for each in bars]
        figure |= _axes(frame, number, (x, y, left, top), rows, columns, scale)
        figure[axis_key(x)] |= word_ticks(pane.spell, columns, frame.side, scale, angle=-60)
        figure[axis_key(y)] |= word_ticks(pane.spell, rows, frame.side, scale)
        figure["shapes"] += _token_lines(rows, columns, frame.side, scale, x, y)
        if titles:
            figure["annotations"].append(heading(titles[number], frame.across(number, 0, 0)[0], 1))
        own = panel(pane.layout, x, y, knots[number], k_edges, q_edges, scale=scale, spell=pane.spell)
        panels.append(own | {"overview": pane.overview_in(scale), "side": frame.side})
    legend = dict.fromkeys(entry for pane in panes for entry in pane.legend)
    return Picture(data + legend_entries(legend), figure, panels, scales)


def _square(pane: Pane, scale: Scale, q_edges: Ints, k_edges: Ints, side: int) -> list[Json]:
    """What is stressed is drawn at least three pixels thick, and ringed where there is little of it."""
    rows, columns = (int(q_edges[0]), int(q_edges[-1])), (int(k_edges[0]), int(k_edges[-1]))
    codes = raster.painted(pane.paint, q_edges, k_edges)
    if pane.stressed is None:
        return [raster.image_trace(codes, pane.palette, rows, columns, scale)]
    stressed = np.where(codes >= pane.stressed, codes, 0)
    found, thin = np.argwhere(stressed), [axis for axis in (0, 1) if codes.shape[axis] * _THINNEST > side]
    for axis in thin:
        own = np.moveaxis(stressed, axis, 0)
        for cells, neighbours in ((own[1:], own[:-1].copy()), (own[:-1], own[1:].copy())):
            np.copyto(cells, neighbours, where=cells == 0)
    image = raster.image_trace(np.where(stressed, stressed, codes), pane.palette, rows, columns, scale)
    if not thin or not 0 < len(found) <= _MOST_RINGS:
        return [image]
    colours = [style.hex_colour(pane.palette[codes[row, column]][:3]) for row, column in found]
    rings = {
        "x": (image["x0"] + found[:, 1] * image["dx"]).tolist(),
        "y": (image["y0"] + found[:, 0] * image["dy"]).tolist(),
    }
    marker = {"symbol": "circle-open", "size": 16, "color": colours, "line": {"width": 2}}
    return [image, rings | _MARKERS | {"marker": marker}]


def _axes(frame: _Frame, number: int, ids: tuple[str, str, str, str], rows: Span, columns: Span, scale: Scale) -> Json:
    x, y, left, top = ids
    border = {"showline": True, "mirror": True, "linecolor": style.LINE}
    strip, levels = {"visible": False, "fixedrange": True}, [-0.5, frame.tracks - 0.5]
    return {
        axis_key(x): token_axis(columns, frame.side, scale=scale)
        | border
        | {"domain": frame.across(number, frame.bands + _GAP, frame.block), "anchor": y}
        | {"title": {"text": "key (is seen)", "standoff": 4}},
        axis_key(y): token_axis(rows, frame.side, downward=True, scale=scale)
        | {"domain": [0, frame.side / frame.block], "anchor": left, "scaleanchor": False}
        | {"title": {"text": "query (looks)" if number == 0 else "", "standoff": 4}},
        axis_key(left): strip | {"domain": frame.across(number, 0, frame.bands), "range": levels, "anchor": y},
        axis_key(top): strip | {"domain": [1 - frame.bands / frame.block, 1], "range": levels[::-1], "anchor": x},
    }


def _token_lines(rows: Span, columns: Span, side: int, scale: Scale, x: str, y: str) -> list[Json]:
    """The square's outline, and a line between tokens, or else segments, once they are large enough to count."""
    outline = {"type": "rect", "xref": f"{x} domain", "yref": f"{y} domain", "x0": 0, "x1": 1, "y0": 0, "y1": 1}
    shapes = [outline | {"line": {"color": style.LINE, "width": 1}}]
    if _countable(rows, columns, 1, side, scale):
        shapes.append(_grid(rows, columns, scale, np.arange(*rows), np.arange(*columns), _GRID))
    elif scale.by_segment:
        across, down = (scale.segments[slice(*np.searchsorted(scale.segments, span))] for span in (rows, columns))
        if max(len(across), len(down)) * 20 <= side:
            shapes.append(_grid(rows, columns, scale, across, down, _SEAM))
    return [{"xref": x, "yref": y} | shape for shape in shapes]


def _countable(rows: Span, columns: Span, step: int, side: int, scale: Scale) -> bool:
    """Whether lines this many tokens apart would be at least a few pixels apart, everywhere in view."""
    return all(
        (stop - start) * 6 <= side * step
        and np.diff(scale.pixels_at(np.arange(start, stop + 1, step), (start, stop), side)).min(initial=side) >= 6
        for start, stop in (rows, columns)
    )


def _grid(rows: Span, columns: Span, scale: Scale, across: Ints, down: Ints, colour: str) -> Json:
    (top, bottom), (left, right) = scale.range(rows), scale.range(columns)
    path = "".join(f"M{left},{q}L{right},{q}" for q in scale.place(across).tolist())
    path += "".join(f"M{k},{top}L{k},{bottom}" for k in scale.place(down).tolist())
    return {"type": "path", "path": path or "M0,0", "line": {"color": colour, "width": 1}}


def overlaid(picture: Picture, data: Sequence[Json] = (), shapes: Sequence[Json] = ()) -> Picture:
    layout = picture.layout | {"shapes": [*picture.layout["shapes"], *shapes]}
    return replace(picture, data=[*picture.data, *data], layout=layout)


def view_of(picture: Picture) -> tuple[Span, Span, int]:
    """The first square's rows, columns and side in pixels."""
    first = picture.panels[0]
    return tuple(first["rows"][:2]), tuple(first["columns"][:2]), first["side"]


def with_selection(picture: Picture, query: int, key: int | None) -> Picture:
    """Cross-hairs on the chosen query's row and key's column."""
    look, scale = {"type": "rect", "line": {"color": style.ACCENT, "width": 1.5}}, picture.scales[0]
    top, bottom = scale.range((query, query + 1))
    shapes = [look | {"xref": "x domain", "x0": 0, "x1": 1, "yref": "y", "y0": top, "y1": bottom}]
    if key is not None:
        left, right = scale.range((key, key + 1))
        shapes.append(look | {"yref": "y domain", "y0": 0, "y1": 1, "xref": "x", "x0": left, "x1": right})
    return overlaid(picture, shapes=shapes)


def with_ring(picture: Picture, query: int, key: int, number: int) -> Picture:
    """Around one pair, dark inside light, so that it shows on any cell and in either theme."""
    own, scale = picture.panels[number], picture.scales[number]
    at = {
        "x": [float(scale.centre(key))] * 2,
        "y": [float(scale.centre(query))] * 2,
        "xaxis": own["x"],
        "yaxis": own["y"],
    }
    marker = {
        "symbol": "circle-open",
        "size": [22, 18],
        "color": ["#ffffff", "#15181f"],
        "opacity": 1,
        "line": {"width": 2},
    }
    return overlaid(picture, [at | _MARKERS | {"marker": marker}])


def with_zeroed_values(picture: Picture, start: Ints, stop: Ints) -> Picture:
    """Dashed columns on keys that take softmax weight but add nothing."""
    _, columns, _ = view_of(picture)
    shown = np.flatnonzero((stop > columns[0]) & (start < columns[1]))[:100]
    look = {"type": "rect", "xref": "x", "yref": "y domain", "y0": 0, "y1": 1, "fillcolor": "rgba(128,134,148,0.35)"}
    line = {"line": {"color": style.SLATE, "width": 1.5, "dash": "dash"}}
    ranges = (picture.scales[0].range((start[n], stop[n])) for n in shown)
    shapes = [look | line | {"x0": left, "x1": right} for left, right in ranges]
    return overlaid(picture, legend_entries([("value zeroed", style.SLATE)], "square-x-open"), shapes)


def with_tiles(picture: Picture, mask: Mask) -> Picture:
    """Tint the 128-token tiles that a kernel runs. A pixel of several tiles is full only if all of them are."""
    (rows, columns, side), scale = view_of(picture), picture.scales[0]

    def paint(q_edges: Ints, k_edges: Ints) -> raster.Codes:
        level = raster.levels(mask.counts(q_edges, k_edges), q_edges, k_edges)
        return (level > 0).view(np.uint8) + (level == raster.LEVELS - 1).view(np.uint8)

    def tile_edges(span: Span) -> Ints:
        return np.append(scale.pixel_edges(span, side)[:-1] // _TILE, -(-span[1] // _TILE)) * _TILE

    palette = [(0, 0, 0, 0), *((*style.rgb(colour), 150) for colour in _TILE_COLOURS.values())]
    codes = raster.painted(paint, tile_edges(rows), tile_edges(columns))
    lines = []
    if _countable(rows, columns, _TILE, side, scale):
        across, down = (np.arange(-(-start // _TILE) * _TILE, stop, _TILE) for start, stop in (rows, columns))
        lines.append(_grid(rows, columns, scale, across, down, style.LINE) | {"xref": "x", "yref": "y"})
    legend = legend_entries(_TILE_COLOURS.items()) + legend_entries([("empty tile", style.SLATE)], "square-open")
    return overlaid(picture, [raster.image_trace(codes, palette, rows, columns, scale), *legend], lines)
