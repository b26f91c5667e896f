"""Masks as maps: one or several squares of queries by keys, with labelled bands on their edges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqviz.figures.kit import bands, raster, style
from seqviz.figures.kit.picture import (
    Json,
    Picture,
    axis_id,
    axis_key,
    edges_for,
    fixed_legend,
    follow,
    legend_entries,
    panel,
    token_axis,
)
from seqviz.figures.views.panes import Pane
from seqviz.figures.views.tracks import heading
from seqviz.masks import Mask
from seqviz.masks.mask import Span
from seqviz.runs import Ints, ints

_BANDS, _GAP, _TICKS, _RIGHT, _TOP, _AXIS, _LEGEND = 36, 3, 74, 22, 28, 42, 44
_TILE = 128
_TILE_COLOURS = {"partial tile": style.VIOLET, "full tile": style.NOISY}


@dataclass(frozen=True)
class _Frame:
    """The pixel geometry of `count` squares side by side."""

    side: int
    count: int

    @classmethod
    def fitting(cls, width: int, height: int, count: int) -> "_Frame":
        across = (width - _RIGHT) // count - _TICKS - _BANDS - _GAP
        return cls(max(96, min(across, height - _TOP - _BANDS - _GAP - _AXIS - _LEGEND)), count)

    @property
    def block(self) -> int:
        return _BANDS + _GAP + self.side

    @property
    def inner_width(self) -> int:
        return self.count * (_TICKS + self.block) - _TICKS

    def across(self, number: int, start: int, stop: int) -> list[float]:
        left = number * (_TICKS + self.block)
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
) -> Picture:
    """`q` and `k` are on the first pane's axis. The squares are as large as fit, and drawn pixel for pixel."""
    knots = knots or [ints([0, pane.layout.length]) for pane in panes]
    frame = _Frame.fitting(width, height, len(panes))
    figure: Json = style.base_layout(_TOP + frame.block + _AXIS + _LEGEND) | {
        "width": _TICKS + frame.inner_width + _RIGHT,
        "margin": {"l": _TICKS, "r": _RIGHT, "t": _TOP, "b": _AXIS + _LEGEND, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-_AXIS / frame.block),
        "shapes": [],
        "annotations": [],
    }
    data: list[Json] = []
    panels = []
    for number, pane in enumerate(panes):
        rows, columns = (follow(span, knots[0], knots[number]) for span in (q, k))
        x, y, left, top = (axis_id(letter, 2 * number + step) for step in (1, 2) for letter in "xy")
        q_edges, k_edges = edges_for(rows, frame.side), edges_for(columns, frame.side)
        image = raster.image_trace(pane.paint(q_edges, k_edges), pane.palette, rows, columns)
        data.append(image | {"xaxis": x, "yaxis": y})
        for span, axes, upright in ((columns, (x, top), False), (rows, (left, y), True)):
            pieces = bands.BandPieces.of(pane.layout, span, frame.side)
            for level, track in enumerate((bands.sample_track(pieces), bands.modality_track(pieces))):
                bars = bands.band_trace(pieces, track, level, upright=upright, thickness=0.92)
                data.append(bars | {"xaxis": axes[0], "yaxis": axes[1]})
        figure |= _axes(frame, number, (x, y, left, top), rows, columns)
        figure["shapes"] += _token_lines(rows, columns, frame.side, x, y)
        if titles:
            figure["annotations"].append(heading(titles[number], frame.across(number, 0, 0)[0], 1))
        panels.append(panel(pane.layout, x, y, knots[number], k_edges, q_edges) | {"overview": pane.overview})
    legend = dict.fromkeys(entry for pane in panes for entry in pane.legend)
    return Picture(data + legend_entries(legend), figure, panels)


def _axes(frame: _Frame, number: int, ids: tuple[str, str, str, str], rows: Span, columns: Span) -> Json:
    x, y, left, top = ids
    border = {"showline": True, "mirror": True, "linecolor": style.LINE}
    strip = {"visible": False, "fixedrange": True}
    return {
        axis_key(x): token_axis(columns, frame.side)
        | border
        | {"domain": frame.across(number, _BANDS + _GAP, frame.block), "anchor": y}
        | {"title": {"text": "key (is seen)", "standoff": 4}},
        axis_key(y): token_axis(rows, frame.side, downward=True)
        | {"domain": [0, frame.side / frame.block], "anchor": left, "scaleanchor": False}
        | {"title": {"text": "query (looks)" if number == 0 else "", "standoff": 4}},
        axis_key(left): strip | {"domain": frame.across(number, 0, _BANDS), "range": [-0.5, 1.5], "anchor": y},
        axis_key(top): strip | {"domain": [1 - _BANDS / frame.block, 1], "range": [1.5, -0.5], "anchor": x},
    }


def _token_lines(rows: Span, columns: Span, side: int, x: str, y: str) -> list[Json]:
    """The square's outline, and a line between tokens once they are large enough to count."""
    outline = {"type": "rect", "xref": f"{x} domain", "yref": f"{y} domain", "x0": 0, "x1": 1, "y0": 0, "y1": 1}
    shapes = [outline | {"line": {"color": style.LINE, "width": 1}}]
    if max(rows[1] - rows[0], columns[1] - columns[0]) * 7 <= side:
        shapes.append(_grid(rows, columns, 1, "rgba(128,134,148,0.3)") | {"xref": x, "yref": y})
    return shapes


def _grid(rows: Span, columns: Span, step: int, colour: str) -> Json:
    (top, bottom), (left, right) = ((start - 0.5, stop - 0.5) for start, stop in (rows, columns))
    across, down = (range(-(-start // step) * step, stop, step) for start, stop in (rows, columns))
    path = "".join(f"M{left},{q - 0.5}L{right},{q - 0.5}" for q in across)
    path += "".join(f"M{k - 0.5},{top}L{k - 0.5},{bottom}" for k in down)
    return {"type": "path", "path": path or "M0,0", "line": {"color": colour, "width": 1}}


def _overlaid(picture: Picture, data: Sequence[Json] = (), shapes: Sequence[Json] = ()) -> Picture:
    layout = picture.layout | {"shapes": [*picture.layout["shapes"], *shapes]}
    return replace(picture, data=[*picture.data, *data], layout=layout)


def _view(picture: Picture) -> tuple[Span, Span, int]:
    first = picture.panels[0]
    side = picture.layout["height"] - _TOP - _BANDS - _GAP - _AXIS - _LEGEND
    return tuple(first["rows"][:2]), tuple(first["columns"][:2]), side


def with_selection(picture: Picture, query: int, key: int | None) -> Picture:
    """Cross-hairs on the chosen query's row and key's column."""
    look = {"type": "rect", "line": {"color": style.ACCENT, "width": 1.5}}
    shapes = [look | {"xref": "x domain", "x0": 0, "x1": 1, "yref": "y", "y0": query - 0.5, "y1": query + 0.5}]
    if key is not None:
        shapes.append(look | {"yref": "y domain", "y0": 0, "y1": 1, "xref": "x", "x0": key - 0.5, "x1": key + 0.5})
    return _overlaid(picture, shapes=shapes)


def with_zeroed_values(picture: Picture, start: Ints, stop: Ints) -> Picture:
    """Dashed columns on keys that take softmax weight but add nothing."""
    _, columns, _ = _view(picture)
    shown = np.flatnonzero((stop > columns[0]) & (start < columns[1]))[:100]
    look = {"type": "rect", "xref": "x", "yref": "y domain", "y0": 0, "y1": 1, "fillcolor": "rgba(128,134,148,0.35)"}
    line = {"line": {"color": style.SLATE, "width": 1.5, "dash": "dash"}}
    shapes = [look | line | {"x0": start[n] - 0.5, "x1": stop[n] - 0.5} for n in shown]
    return _overlaid(picture, legend_entries([("value zeroed", style.SLATE)], "square-x-open"), shapes)


def with_tiles(picture: Picture, mask: Mask) -> Picture:
    """Tint the 128-token tiles that a kernel runs. A pixel of several tiles is full only if all of them are."""
    rows, columns, side = _view(picture)
    q, k = ((start // _TILE, -(-stop // _TILE)) for start, stop in (rows, columns))
    q_edges, k_edges = edges_for(q, side) * _TILE, edges_for(k, side) * _TILE
    level = raster.levels(mask.counts(q_edges, k_edges), q_edges, k_edges)
    codes = (level > 0).view(np.uint8) + (level == raster.LEVELS - 1).view(np.uint8)
    palette = [(0, 0, 0, 0), *((*style.rgb(colour), 150) for colour in _TILE_COLOURS.values())]
    image = raster.image_trace(codes, palette, (q[0] * _TILE, q[1] * _TILE), (k[0] * _TILE, k[1] * _TILE))
    countable = max(q[1] - q[0], k[1] - k[0]) * 6 <= side
    lines = [_grid(rows, columns, _TILE, style.LINE) | {"xref": "x", "yref": "y"}] if countable else []
    legend = legend_entries(_TILE_COLOURS.items()) + legend_entries([("empty tile", style.SLATE)], "square-open")
    return _overlaid(picture, [image, *legend], lines)
