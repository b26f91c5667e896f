"""Plots position ids along the sequence: one row for each rotary axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.batch import Batch
from seqviz.core.layout import Layout, Modality, Mode, Tokens
from seqviz.core.layout.rotary import axis_names
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Bools, Ints, find_run, ints, run_starts, true_runs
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

# Sizes in pixels.
_TOP, _AXIS, _LEGEND = 30, 44, 30  # the room above a plot, under it, and for the legend
_GAP = 12  # between two rows
_BANDS = 44  # the tracks above the rows, on a scale by segment
_MOST_SEGMENTS = 20_000
_LEAST_MARGIN = 1_000


@dataclass(frozen=True, eq=False)
class Positions:
    """A layout's positions, ready to plot.

    Some systems jump far ahead in time after the text. That `margin` is subtracted here, because it would flatten the
    rest of the plot.
    """

    layout: Layout
    margin: float = 0
    assumed: bool = False  # whether they are a guess at those that the model makes for itself
    margin_after: float | None = None  # the last time before a margin that was found in measured positions

    @classmethod
    def of(cls, batch: Batch) -> "Positions":
        given = batch.layout.given_positions
        if batch.position_basis == "measured" and not batch.time_margin and given is not None and len(given) > 1:
            margin, last_time = _margin_in(given[0])
            return cls(batch.layout, margin, margin_after=last_time)
        return cls(batch.layout, batch.time_margin, batch.position_basis == "assumed")

    @property
    def names(self) -> tuple[str, ...]:
        return axis_names(self.layout.position_rows)

    def label(self, row: int) -> str:
        margin = f" − {self.margin:,g}" if self.margin and row == 0 else ""
        prefix = "assumed<br>" if self.assumed else ""
        return prefix + self.names[row] + margin

    def at(self, tokens: Tokens) -> NDArray[Any]:
        """Return these tokens' positions, less the margin.  [rows, tokens]"""
        values, table = self.layout.positions(tokens).astype(np.float64), self.layout.segments
        if self.margin and self.margin_after is not None:
            values -= self.margin * (values > self.margin_after + self.margin)
        elif self.margin:
            after_text = self.layout.splits.mode[table.split[tokens.segment]] == Mode.FULL
            values[0] -= self.margin * after_text
            # Height and width include the margin too, where they start from the time position.
            values[1:] -= self.margin * (after_text & (table.diagonal | (table.corner != 0))[tokens.segment])
        return values

    def ranges(self, edges: Ints) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the least and the greatest position between every two edges. Both are [rows, cells]."""
        layout, table = self.layout, self.layout.segments
        if layout.given_positions is not None:
            values, starts = layout.given_positions[:, edges[0] : edges[-1]], edges[:-1] - edges[0]
            if self.margin and self.margin_after is not None:
                values = self.at(layout.tokens(np.arange(edges[0], edges[-1])))
        else:
            first, last = find_run(table.start, [edges[0], edges[-1] - 1])
            inside = np.arange(first + 1, last + 1)
            if len(inside) > _MOST_SEGMENTS:
                # Too many to visit; the longest segments hold the extremes.
                inside = inside[np.argpartition(-table.length[inside], _MOST_SEGMENTS // 2)[: _MOST_SEGMENTS // 2]]
            cuts = np.unique(np.concatenate([edges, table.start[inside], np.minimum(table.stop[inside], edges[-1])]))
            # Positions are regular within a segment, so the extremes of a piece lie at its ends, or where its first
            # line or frame ends. Only those tokens are looked up.
            begin, end = layout.tokens(cuts[:-1]), cuts[1:] - 1
            width, height = table.width[begin.segment], table.height[begin.segment]
            line_end = begin.index + width - 1 - begin.column
            frame_end = line_end + (height - 1 - begin.row) * width
            candidates = np.minimum([begin.index, line_end, line_end + 1, frame_end, frame_end + 1, end], end)
            indexes = np.unique(candidates)
            values, starts = self.at(layout.tokens(indexes)), np.searchsorted(indexes, edges[:-1])
        return np.minimum.reduceat(values, starts, axis=1), np.maximum.reduceat(values, starts, axis=1)


def _margin_in(times: NDArray[Any]) -> tuple[float, float]:
    """Find a jump in time that is much longer than all other steps together, and the last time before it.

    The times `[0, 1, 2, 15003, 15004]` give `(15000, 2)`. Without such a jump, the margin is 0.
    """
    distinct = np.unique(times).astype(np.float64)
    steps = np.diff(distinct)
    if not len(steps) or steps.max() < max(_LEAST_MARGIN, 2 * (steps.sum() - steps.max())):
        return 0, 0
    return float(np.ceil(steps.max()) - 1), float(distinct[steps.argmax()])


def sequence_picture(
    sources: Sequence[Positions],
    span: Span,
    width: int,
    *,
    row_height: int = 76,
    titles: Sequence[str] = (),
    knots: Sequence[Ints] | None = None,
    by_segment: bool = False,
    decoders: Sequence[Decode | None] = (),
) -> Picture:
    """Plot every position row along the token axis. Where a pixel holds many tokens, it shows their range.

    Args:
        sources: The batches' positions, drawn one above the other.
        span: The tokens in view, on the first source's axis.
        width: The figure's width in pixels.
        row_height: The height of one row. Fewer than three rows share the room of three.
        titles: One for each source, or none.
        knots: For each source, the token indexes that line up with the other sources'. By default, only the ends do.
        by_segment: Whether to widen short segments.
        decoders: For each source, what decodes its tokens for the hover label.
    """
    knots = knots or [ints([0, source.layout.length]) for source in sources]
    pixels = width - LEFT - RIGHT
    scales = [scale_of(source.layout, by_segment) for source in sources]
    strip = _BANDS if by_segment else 0
    most_rows = max(3, *(source.layout.position_rows for source in sources))
    block = strip + most_rows * (row_height + _GAP) - _GAP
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
        in_view, top = follow(span, knots[0], knots[number]), inner - number * (_TOP + block + _AXIS)
        # Cut at segments too, so that no pixel's range mixes two modalities.
        pieces, hovered = (
            bands.BandPieces.of(layout, in_view, pixels, scale=scale),
            scale.pixel_edges(in_view, pixels // 2),
        )
        edges = np.union1d(hovered, pieces.edges)
        low, high = source.ranges(edges)
        modality = layout.segments.modality[layout.tokens(edges[:-1]).segment]
        first_axis = (most_rows + 1) * number + 1
        row_axes = [axis_id("y", first_axis + row) for row in range(len(low))]
        # Heights are in pixels from the bottom of the plotting area.
        row_pitch, rows_top = (block - strip + _GAP) / len(row_axes), top - strip
        if by_segment:
            y = axis_id("y", first_axis + most_rows)
            for level, track in enumerate((bands.modality_track(pieces), bands.count_track(pieces))):
                data.append(bands.band_trace(pieces, track, level) | {"xaxis": x, "yaxis": y})
            figure[axis_key(y)] = {"visible": False, "fixedrange": True, "range": [1.5, -0.5], "anchor": x} | {
                "domain": [(rows_top + 4) / inner, top / inner]
            }
        for row, y in enumerate(row_axes):
            traces = _row_traces(edges, low[row], high[row], modality, scale, source.assumed)
            data += [trace | {"xaxis": x, "yaxis": y} for trace in traces]
            figure[axis_key(y)] = {
                "domain": [
                    max(0, (rows_top - (row + 1) * row_pitch + _GAP) / inner),
                    (rows_top - row * row_pitch) / inner,
                ],
                "anchor": x,
                "title": {"text": source.label(row), "standoff": 8},
                "fixedrange": True,
                "automargin": False,
                "tickformat": ",~g",
                "nticks": 4 if len(row_axes) > 1 else 8,
                "tickfont": {"size": 11},
            }
        figure[axis_key(x)] = token_axis(in_view, pixels, scale=scale) | {
            "anchor": row_axes[-1],
            "title": index_title(scale),
        }
        line = {"type": "line", "xref": x, "yref": "paper", "y0": (top - block) / inner, "y1": top / inner}
        figure["shapes"] += [
            line | {"x0": edge, "x1": edge, "line": {"color": style.LINE, "width": 1}}
            for edge in bands.boundaries(pieces, "sample")
        ]
        if titles:
            figure["annotations"].append(heading(titles[number], 0, top / inner))
        decode = decoders[number] if decoders else None
        others = [x + y for y in row_axes[1:]]
        panels.append(
            panel(layout, x, row_axes[0], knots[number], hovered, subplots=others, scale=scale, decode=decode)
        )
    present = dict.fromkeys(modality for source in sources for modality in source.layout.modality_counts)
    legend = [(modality.label, style.MODALITY_COLOURS[modality]) for modality in present]
    if any(source.assumed for source in sources):
        legend.append(("assumed, not the model's", style.SILVER))
    return Picture(data + legend_entries(legend), figure, panels, scales)


def _row_traces(
    edges: Ints, low: NDArray[Any], high: NDArray[Any], modality: Ints, scale: Scale, assumed: bool
) -> list[Json]:
    """Draw one position row, with a trace for each modality: dots if its cells are single tokens, or else a band."""
    traces = []
    low, high = np.round(low.astype(np.float64), 3), np.round(high.astype(np.float64), 3)
    base = {"type": "scatter", "hoverinfo": "skip", "showlegend": False}
    for code in np.unique(modality).tolist():
        colour = style.SILVER if assumed else style.MODALITY_COLOURS[Modality(code)]
        cells = modality == code
        if (np.diff(edges)[cells] == 1).all():
            symbol = "circle-open" if assumed else "circle"
            marker = {"color": colour, "size": 6 if cells.sum() < 150 else 3, "symbol": symbol}
            points = {"x": scale.centre(edges[:-1][cells]).tolist(), "y": low[cells].tolist()}
            traces.append(base | points | {"mode": "markers", "marker": marker})
        else:
            line = {"color": colour, "width": 2, "dash": "dot" if assumed else "solid"}
            fill = {"fill": "toself", "fillcolor": style.translucent(colour, 0.45), "line": line}
            traces.append(base | fill | {"mode": "lines"} | _band_outline(edges, low, high, cells, scale))
    return traces


def _band_outline(edges: Ints, low: NDArray[Any], high: NDArray[Any], cells: Bools, scale: Scale) -> Json:
    """Trace a polygon around every run of the chosen cells: forward along `high`, then back along `low`."""
    x: list[float | None] = []
    y: list[float | None] = []
    for first, last in zip(*true_runs(cells), strict=True):
        for values, direction in ((high, 1), (low, -1)):
            # A level stretch needs only its two ends.
            kept = run_starts(values[first:last]) + first
            kept = np.union1d(kept, np.append(kept[1:], last) - 1)
            x += scale.centre(np.append(edges[kept], edges[last] - 1)).tolist()[::direction]
            y += [*values[kept].tolist(), float(values[last - 1])][::direction]
        x.append(None)
        y.append(None)
    return {"x": x, "y": y}
