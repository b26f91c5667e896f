"""The position rows along the sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.figures.kit import bands, style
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
from seqviz.figures.views.tracks import LEFT, RIGHT, heading
from seqviz.layout import Layout, Modality, Mode, Tokens
from seqviz.layout.rotary import AXES
from seqviz.masks.mask import Span
from seqviz.runs import Ints, changes, ints, locate

_TOP, _AXIS, _LEGEND, _GAP = 30, 44, 30, 12
_MOST_SEGMENTS = 20_000


@dataclass(frozen=True, eq=False)
class Positions:
    """A layout's positions, less a `margin` that would otherwise flatten everything after the text."""

    layout: Layout
    margin: float = 0

    @property
    def names(self) -> tuple[str, ...]:
        return AXES if self.layout.position_rows == 3 else ("position",)

    def label(self, row: int) -> str:
        return self.names[row] + (f" − {self.margin:,g}" if self.margin and row == 0 else "")

    def at(self, tokens: Tokens) -> NDArray[Any]:
        values, table = self.layout.positions(tokens).astype(np.float64), self.layout.segments
        if self.margin:
            after = self.layout.splits.mode[table.split[tokens.segment]] == Mode.FULL
            values[0] -= self.margin * after
            # Height and width hold the margin too where they count from the clock.
            values[1:] -= self.margin * (after & (table.diagonal | (table.corner != 0))[tokens.segment])
        return values

    def ranges(self, edges: Ints) -> tuple[NDArray[Any], NDArray[Any]]:
        """The least and the greatest value between each two edges: [rows, pixels] twice."""
        layout, table = self.layout, self.layout.segments
        if layout.given_positions is not None:
            values, starts = layout.given_positions[:, edges[0] : edges[-1]], edges[:-1] - edges[0]
        else:
            first, last = locate(table.start, [edges[0], edges[-1] - 1])
            inside = np.arange(first + 1, last + 1)
            if len(inside) > _MOST_SEGMENTS:
                # Too many to visit; the longest segments hold the extremes.
                inside = inside[np.argpartition(-table.length[inside], _MOST_SEGMENTS // 2)[: _MOST_SEGMENTS // 2]]
            cuts = np.unique(np.concatenate([edges, table.start[inside], np.minimum(table.stop[inside], edges[-1])]))
            # Within a segment, extremes lie at a piece's ends or where its first line or frame ends.
            begin, end = layout.tokens(cuts[:-1]), cuts[1:] - 1
            width, height = table.width[begin.segment], table.height[begin.segment]
            line_end = begin.index + width - 1 - begin.column
            frame_end = line_end + (height - 1 - begin.row) * width
            candidates = np.minimum([begin.index, line_end, line_end + 1, frame_end, frame_end + 1, end], end)
            indexes = np.unique(candidates)
            values, starts = self.at(layout.tokens(indexes)), np.searchsorted(indexes, edges[:-1])
        return np.minimum.reduceat(values, starts, axis=1), np.maximum.reduceat(values, starts, axis=1)


def sequence_picture(
    sources: Sequence[Positions],
    span: Span,
    width: int,
    *,
    row_height: int = 76,
    titles: Sequence[str] = (),
    knots: Sequence[Ints] | None = None,
) -> Picture:
    """Each position row along the token axis. Where a pixel holds many tokens, it shows their range."""
    knots = knots or [ints([0, source.layout.length]) for source in sources]
    pixels = width - LEFT - RIGHT
    block = 3 * row_height + 2 * _GAP
    height = len(sources) * (_TOP + block + _AXIS) + _LEGEND
    inner = height - _TOP - _AXIS - _LEGEND
    figure: Json = style.base_layout(height) | {
        "width": width,
        "margin": {"l": LEFT, "r": RIGHT, "t": _TOP, "b": _AXIS + _LEGEND, "autoexpand": False},
        "legend": fixed_legend(-_AXIS / inner),
        "showlegend": True,
        "shapes": [],
        "annotations": [],
    }
    data: list[Json] = []
    panels = []
    for number, source in enumerate(sources):
        layout, x = source.layout, axis_id("x", number + 1)
        own, top = follow(span, knots[0], knots[number]), inner - number * (_TOP + block + _AXIS)
        # Cut at segments too, so that no pixel's range mixes two modalities.
        pieces, hovered = bands.BandPieces.of(layout, own, pixels), edges_for(own, pixels // 2)
        edges = np.union1d(hovered, pieces.edges)
        low, high = source.ranges(edges)
        modality = layout.segments.modality[layout.tokens(edges[:-1]).segment]
        ys = [axis_id("y", 3 * number + row + 1) for row in range(len(low))]
        tall = (block + _GAP) / len(ys)
        for row, y in enumerate(ys):
            data += [trace | {"xaxis": x, "yaxis": y} for trace in _row_traces(edges, low[row], high[row], modality)]
            figure[axis_key(y)] = {
                "domain": [max(0, (top - (row + 1) * tall + _GAP) / inner), (top - row * tall) / inner],
                "anchor": x,
                "title": {"text": source.label(row), "standoff": 8},
                "fixedrange": True,
                "automargin": False,
                "tickformat": ",~g",
                "nticks": 4 if len(ys) > 1 else 8,
                "tickfont": {"size": 11},
            }
        figure[axis_key(x)] = token_axis(own, pixels) | {
            "anchor": ys[-1],
            "title": {"text": "token index", "standoff": 4},
        }
        line = {"type": "line", "xref": x, "yref": "paper", "y0": (top - block) / inner, "y1": top / inner}
        figure["shapes"] += [
            line | {"x0": edge, "x1": edge, "line": {"color": style.LINE, "width": 1}}
            for edge in bands.boundaries(pieces, "sample")
        ]
        if titles:
            figure["annotations"].append(heading(titles[number], 0, top / inner))
        panels.append(panel(layout, x, ys[0], knots[number], hovered, subplots=[x + y for y in ys[1:]]))
    present = dict.fromkeys(modality for source in sources for modality in source.layout.modality_counts)
    return Picture(data + legend_entries((m.label, style.MODALITY_COLOURS[m]) for m in present), figure, panels)


def _row_traces(edges: Ints, low: NDArray[Any], high: NDArray[Any], modality: Ints) -> list[Json]:
    """Dots for single tokens; else one outline a modality, around the ranges of its pixels."""
    traces = []
    low, high = np.round(low.astype(np.float64), 3), np.round(high.astype(np.float64), 3)
    for code in np.unique(modality).tolist():
        colour = style.MODALITY_COLOURS[Modality(code)]
        look = {"type": "scatter", "hoverinfo": "skip", "showlegend": False}
        if edges[-1] - edges[0] == len(low):
            own = modality == code
            marker = {"color": colour, "size": 6 if len(low) < 150 else 3}
            traces.append(
                look | {"mode": "markers", "x": edges[:-1][own].tolist(), "y": low[own].tolist(), "marker": marker}
            )
            continue
        x: list[Any] = []
        y: list[Any] = []
        runs = np.append(changes(modality), len(modality))
        for first, last in zip(runs[:-1].tolist(), runs[1:].tolist(), strict=True):
            if modality[first] == code:
                for values, backward in ((high, False), (low, True)):
                    # A level stretch needs only its two ends.
                    kept = changes(values[first:last]) + first
                    kept = np.union1d(kept, np.append(kept[1:], last) - 1)
                    along = [*edges[kept].tolist(), int(edges[last]) - 1]
                    level = [*values[kept].tolist(), float(values[last - 1])]
                    x += along[::-1] if backward else along
                    y += level[::-1] if backward else level
                x.append(None)
                y.append(None)
        fill = {"fill": "toself", "fillcolor": style.translucent(colour, 0.45), "line": {"color": colour, "width": 2}}
        traces.append(look | fill | {"mode": "lines", "x": x, "y": y})
    return traces
