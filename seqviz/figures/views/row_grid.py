"""Draws the rows of a batch one above the other, as its [batch, sequence] tensors hold them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout import Layout, Loss, Modality
from seqviz.core.layout.naming import percent, pluralize
from seqviz.core.run_lengths import Ints, kept_before, offsets
from seqviz.figures.kit import bands, style
from seqviz.figures.kit.notes import note
from seqviz.figures.kit.picture import Json, Picture, edges_for, fixed_legend, legend_entries, token_axis

PADDING_FILL = style.translucent(style.MODALITY_COLOURS[Modality.PADDING], 0.2)
HATCH = {
    "shape": "/",
    "size": 6,
    "solidity": 0.22,
    "fgcolor": style.LINE,
    "fgopacity": 1,
    "bgcolor": PADDING_FILL,
    "fillmode": "overlay",
}
# Plotly would dim every bar but the clicked one.
_UNDIMMED = {"unselected": {"marker": {"opacity": 1}}}
_TOP, _AXIS = 26, 24
_BINS, _MOST_DIVIDERS = 100, 64


@dataclass(frozen=True, eq=False)
class RowGrid:
    """A layout seen as rows.

    Attributes:
        layout: The batch's layout, whose tokens lie on one flat axis.
        edges: Where the rows start on that axis, and where the last one ends.  [rows + 1]
        padding: The number of padding tokens in every row.  [rows]
        document_edges: Where the mask's documents start, and where the last one ends.
    """

    layout: Layout
    edges: Ints
    padding: Ints
    document_edges: Ints

    @classmethod
    def of(cls, layout: Layout) -> "RowGrid":
        table, edges = layout.segments, layout.row_offsets
        is_padding = table.modality == Modality.PADDING
        before = kept_before(table.start[is_padding], table.length[is_padding], edges)
        return cls(layout, edges, np.diff(before), layout.documents.offsets)

    def __len__(self) -> int:
        return len(self.padding)

    @property
    def width(self) -> int:
        return int(self.layout.row_lens.max())

    def span(self, row: int) -> tuple[int, int]:
        return int(self.edges[row]), int(self.edges[row + 1])

    def summary(self, row: int) -> str:
        slots, padding = int(self.layout.row_lens[row]), int(self.padding[row])
        return f"{pluralize(slots - padding, 'token')}, " + (f"{padding:,} of padding" if padding else "no padding")


def pale(colour: str) -> str:
    """Mix a colour with white. The result is opaque, so that text on it reads the same in both themes."""
    return style.hex_colour((channel + 255) // 2 for channel in style.rgb(colour))


def row_traces(rows: RowGrid, shown: Sequence[int], pixels: int, first_sample: int = 0) -> list[Json]:
    """Draw the `shown` rows as bars, with the position in the row on x and the row's number on y.

    `pixels` is the width of the longest row. Where the layout is a part of a larger batch, `first_sample` is the
    number that its first sample has there.
    """
    traces, width = [], rows.width
    for row in shown:
        start, stop = rows.span(row)
        if start < stop:
            pieces = bands.BandPieces.of(rows.layout, (start, stop), max(3, pixels * (stop - start) // width))
            trace = bands.band_trace(pieces, _track(pieces, first_sample), row)
            shapes = [HATCH["shape"] if colour == PADDING_FILL else "" for colour in trace["marker"]["color"]]
            marker = trace["marker"] | {"pattern": HATCH | {"shape": shapes}}
            font = {"size": 11, "color": [style.ink(colour) or style.SLATE for colour in marker["color"]]}
            bases = [base - start for base in trace["base"]]
            traces.append(trace | _UNDIMMED | {"base": bases, "marker": marker, "textfont": font})
    return [*traces, _dividers(rows, shown)]


def _dividers(rows: RowGrid, shown: Sequence[int]) -> Json:
    """Draw a line between the documents of a row, unless the row has too many of them."""
    x: list[float | None] = []
    y: list[float | None] = []
    for row in shown:
        start, stop = rows.span(row)
        first, last = np.searchsorted(rows.document_edges, [start + 1, stop])
        if last - first > _MOST_DIVIDERS:
            continue
        for edge in rows.document_edges[first:last].tolist():
            x += [edge - start - 0.5, edge - start - 0.5, None]
            y += [row - 0.5, row + 0.5, None]
    line = {"color": style.NOISY, "width": 1.5}
    return {"type": "scatter", "mode": "lines", "x": x, "y": y, "line": line, "hoverinfo": "skip", "showlegend": False}


def _track(pieces: bands.BandPieces, first_sample: int) -> bands.Track:
    """Colour a row by modality. If the batch has any loss, the tokens without one are pale."""
    sample, modality = pieces.column("sample"), pieces.column("modality")
    untrained = (pieces.column("loss") == Loss.NONE) & bool(pieces.layout.loss_count)

    def look(piece: int) -> tuple[str, list[str]]:
        if modality[piece] == Modality.PADDING:
            return PADDING_FILL, []
        colour = style.MODALITY_COLOURS[Modality(modality[piece])]
        number = first_sample + sample[piece]
        labels = [f"sample {number}", str(number)] if piece == 0 or sample[piece] != sample[piece - 1] else []
        return pale(colour) if untrained[piece] else colour, labels

    return bands.Track("row", [sample, modality, untrained], look)


def row_legend(*layouts: Layout) -> list[Json]:
    """Make the legend for `row_traces`."""
    entries = {}
    for layout in layouts:
        table = layout.segments
        for modality in layout.modality_counts:
            if modality is Modality.PADDING:
                continue
            colour, has_loss = style.MODALITY_COLOURS[modality], table.loss[table.modality == modality] != Loss.NONE
            if not has_loss.all():
                entries[modality.label] = pale(colour) if layout.loss_count else colour
            if has_loss.any():
                entries[f"{modality.label} with loss"] = colour
    legend = legend_entries(entries.items())
    if any(Modality.PADDING in layout.modality_counts for layout in layouts):
        legend.append(padding_legend_entry())
    return legend


def padding_legend_entry() -> Json:
    """Make the legend entry for hatched padding."""
    marker = {"color": PADDING_FILL, "pattern": HATCH}
    return {"type": "bar", "x": [None], "y": [None], "name": "padding", "marker": marker, "hoverinfo": "skip"}


def rows_figure(rows: RowGrid, shown: range, chosen: int | None = None, width: int = 760) -> go.Figure:
    """Draw the `shown` rows, with an outline around the chosen one. A click on a row reports its number as `y`."""
    row_height = 24 if len(shown) <= 4 else 18
    # Transparent bars cover the rows, to catch clicks and hovers.
    targets = _UNDIMMED | {
        "type": "bar",
        "orientation": "h",
        "base": -0.5,
        "x": [rows.width] * len(shown),
        "y": list(shown),
        "width": 0.96,
        "marker": {
            "color": style.CLEAR,
            "line": {"color": style.ACCENT, "width": [2 if row == chosen else 0 for row in shown]},
        },
        "hovertext": [f"row {row:,}: {rows.summary(row)}" for row in shown],
        "hoverinfo": "text",
        "showlegend": False,
        "cliponaxis": False,
    }
    layout = style.base_layout(_TOP + row_height * len(shown) + _AXIS) | {
        "margin": {"l": 104, "r": 16, "t": _TOP, "b": _AXIS, "pad": 0, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(1) | {"yanchor": "bottom"},
        "xaxis": token_axis((0, rows.width), width) | {"fixedrange": True},
        "yaxis": row_axis(shown, "row"),
    }
    return Picture([*row_traces(rows, shown, width), targets, *row_legend(rows.layout)], layout).figure()


def row_axis(shown: range, noun: str) -> Json:
    return {
        "range": [shown.stop - 0.5, shown.start - 0.5],
        "tickvals": list(shown),
        "ticktext": [f"{noun} {row:,} " for row in shown],
        "tickfont": {"size": 11},
        "showgrid": False,
        "fixedrange": True,
        "automargin": False,
    }


def padding_overview(rows: RowGrid, shown: range) -> go.Figure:
    """Draw the share of padding over all rows, in groups, with an outline around the `shown` rows.

    A click reports the first row of its group as `customdata`.
    """
    edges = edges_for((0, len(rows)), _BINS)
    padding, slots = np.diff(offsets(rows.padding)[edges]), np.diff(rows.edges[edges])
    first, last = edges[:-1], edges[1:] - 1
    bars = _UNDIMMED | {"type": "bar", "x": (first + last) / 2, "width": np.diff(edges), "showlegend": False}
    shares = {
        "y": padding / np.maximum(slots, 1),
        "marker": {"color": style.LINE, "line": {"width": 0}},
        "hoverinfo": "skip",
    }
    targets = {
        "y": np.ones(len(first)),
        "customdata": first.tolist(),
        "marker": {"color": style.FAINT},
        "hoverinfo": "text",
        "hovertext": [
            (f"row {first_row:,}" if first_row == last_row else f"rows {first_row:,}–{last_row:,}")
            + f": {percent(part, whole)} padding"
            for first_row, last_row, part, whole in zip(first, last, padding, slots, strict=True)
        ],
    }
    outline = {"type": "rect", "x0": shown.start - 0.5, "x1": shown.stop - 0.5, "y0": 0, "y1": 1}
    layout = style.base_layout(88) | {
        "margin": {"l": 40, "r": 20, "t": 20, "b": _AXIS, "pad": 0, "autoexpand": False},
        "annotations": [note("Padding in all rows; click to go there", 0, 1, 1, size=12)],
        "barmode": "overlay",
        "xaxis": token_axis((0, len(rows)), 300) | {"fixedrange": True},
        "yaxis": {
            "range": [0, 1],
            "tickvals": [0, 1],
            "tickformat": ".0%",
            "tickfont": {"size": 11},
            "fixedrange": True,
        },
        "shapes": [outline | {"line": {"color": style.ACCENT, "width": 2}}],
    }
    return Picture([bars | shares, bars | targets], layout).figure()
