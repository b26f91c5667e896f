"""The position rows along the sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.batch import Batch
from seqviz.core.layout import Layout, Modality, Mode, Tokens
from seqviz.core.layout.rotary import AXES
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Ints, find_run, ints, run_starts
from seqviz.figures.kit import bands, style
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
from seqviz.figures.kit.ticks import Decode
from seqviz.figures.views.tracks import LEFT, RIGHT, heading, index_title

_TOP, _AXIS, _LEGEND, _GAP, _BANDS = 30, 44, 30, 12, 44
_MOST_SEGMENTS = 20_000


@dataclass(frozen=True, eq=False)
class Positions:
    """A layout's positions, less a `margin` that would otherwise flatten everything after the text."""

    layout: Layout
    margin: float = 0
    assumed: bool = False  # whether they are a guess at those that the model makes for itself

    @classmethod
    def of(cls, batch: Batch) -> "Positions":
        return cls(batch.layout, batch.time_margin, batch.position_basis == "assumed")

    @property
    def names(self) -> tuple[str, ...]:
        return AXES if self.layout.position_rows == 3 else ("position",)

    def label(self, row: int) -> str:
        margin = f" − {self.margin:,g}" if self.margin and row == 0 else ""
        return "assumed<br>" * self.assumed + self.names[row] + margin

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
            first, last = find_run(table.start, [edges[0], edges[-1] - 1])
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
    by_segment: bool = False,
    spells: Sequence[Decode | None] = (),
) -> Picture:
    """Each position row along the token axis. Where a pixel holds many tokens, it shows their range."""
    knots = knots or [ints([0, source.layout.length]) for source in sources]
    pixels = width - LEFT - RIGHT
    scales, strip = [scale_of(source.layout, by_segment) for source in sources], _BANDS * by_segment
    block = strip + 3 * row_height + 2 * _GAP
    height = len(sources) * (_TOP + block + _AXIS) + _LEGEND
    inner = height - _TOP - _AXIS - _LEGEND
    figure: Json = style.base_layout(height) | {
        "width": width,
        "margin": {"l": LEFT, "r": RIGHT, "t": _TOP, "b": _AXIS + _LEGEND, "autoexpand": False},
        "legend": fixed_legend(-_AXIS / inner),
        "showlegend": True,
        "barmode": "overlay",
        "shapes": [],
        "annotations": [],
    }
    data: list[Json] = []
    panels = []
    for number, (source, scale) in enumerate(zip(sources, scales, strict=True)):
        layout, x = source.layout, axis_id("x", number + 1)
        own, top = follow(span, knots[0], knots[number]), inner - number * (_TOP + block + _AXIS)
        # Cut at segments too, so that no pixel's range mixes two modalities.
        pieces, hovered = bands.BandPieces.of(layout, own, pixels, scale=scale), scale.pixel_edges(own, pixels // 2)
        edges = np.union1d(hovered, pieces.edges)
        low, high = source.ranges(edges)
        modality = layout.segments.modality[layout.tokens(edges[:-1]).segment]
        ys = [axis_id("y", 4 * number + row + 1) for row in range(len(low))]
        tall, rows_top = (block - strip + _GAP) / len(ys), top - strip
        if by_segment:
            y = axis_id("y", 4 * number + 4)
            for level, track in enumerate((bands.modality_track(pieces), bands.count_track(pieces))):
                data.append(bands.band_trace(pieces, track, level) | {"xaxis": x, "yaxis": y})
            figure[axis_key(y)] = {"visible": False, "fixedrange": True, "range": [1.5, -0.5], "anchor": x} | {
                "domain": [(rows_top + 4) / inner, top / inner]
            }
        for row, y in enumerate(ys):
            traces = _row_traces(edges, low[row], high[row], modality, scale, source.assumed)
            data += [trace | {"xaxis": x, "yaxis": y} for trace in traces]
            figure[axis_key(y)] = {
                "domain": [max(0, (rows_top - (row + 1) * tall + _GAP) / inner), (rows_top - row * tall) / inner],
                "anchor": x,
                "title": {"text": source.label(row), "standoff": 8},
                "fixedrange": True,
                "automargin": False,
                "tickformat": ",~g",
                "nticks": 4 if len(ys) > 1 else 8,
                "tickfont": {"size": 11},
            }
        figure[axis_key(x)] = token_axis(own, pixels, scale=scale) | {"anchor": ys[-1], "title": index_title(scale)}
        line = {"type": "line", "xref": x, "yref": "paper", "y0": (top - block) / inner, "y1": top / inner}
        figure["shapes"] += [
            line | {"x0": edge, "x1": edge, "line": {"color": style.LINE, "width": 1}}
            for edge in bands.boundaries(pieces, "sample")
        ]
        if titles:
            figure["annotations"].append(heading(titles[number], 0, top / inner))
        spell, others = spells[number] if spells else None, [x + y for y in ys[1:]]
        panels.append(panel(layout, x, ys[0], knots[number], hovered, subplots=others, scale=scale, spell=spell))
    present = dict.fromkeys(modality for source in sources for modality in source.layout.modality_counts)
    legend = [(m.label, style.MODALITY_COLOURS[m]) for m in present]
    legend += [("assumed, not the model's", style.SILVER)] * any(source.assumed for source in sources)
    return Picture(data + legend_entries(legend), figure, panels, scales)


def _row_traces(
    edges: Ints, low: NDArray[Any], high: NDArray[Any], modality: Ints, scale: Scale, assumed: bool
) -> list[Json]:
    """Dots for single tokens; else one outline a modality, around the ranges of its pixels."""
    traces = []
    low, high = np.round(low.astype(np.float64), 3), np.round(high.astype(np.float64), 3)
    for code in np.unique(modality).tolist():
        colour, own = style.SILVER if assumed else style.MODALITY_COLOURS[Modality(code)], modality == code
        look = {"type": "scatter", "hoverinfo": "skip", "showlegend": False}
        if (np.diff(edges)[own] == 1).all():
            marker = {"color": colour, "size": 6 if own.sum() < 150 else 3, "symbol": "circle" + "-open" * assumed}
            at = {"x": scale.centre(edges[:-1][own]).tolist(), "y": low[own].tolist()}
            traces.append(look | at | {"mode": "markers", "marker": marker})
            continue
        x: list[Any] = []
        y: list[Any] = []
        runs = np.append(run_starts(modality), len(modality))
        for first, last in zip(runs[:-1].tolist(), runs[1:].tolist(), strict=True):
            if modality[first] == code:
                for values, backward in ((high, False), (low, True)):
                    # A level stretch needs only its two ends.
                    kept = run_starts(values[first:last]) + first
                    kept = np.union1d(kept, np.append(kept[1:], last) - 1)
                    along = scale.centre(np.append(edges[kept], edges[last] - 1)).tolist()
                    level = [*values[kept].tolist(), float(values[last - 1])]
                    x += along[::-1] if backward else along
                    y += level[::-1] if backward else level
                x.append(None)
                y.append(None)
        line = {"color": colour, "width": 2, "dash": "dot" if assumed else "solid"}
        fill = {"fill": "toself", "fillcolor": style.translucent(colour, 0.45), "line": line}
        traces.append(look | fill | {"mode": "lines", "x": x, "y": y})
    return traces
