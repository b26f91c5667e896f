"""The rows of a batch, one above the other, as its [batch, slots] tensors hold them."""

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
    """Where each row starts, and how much of it is padding."""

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
    """Opaque, so that the ink on it is the same in both themes."""
    return style.hex_colour((channel + 255) // 2 for channel in style.rgb(colour))


def row_traces(rows: RowGrid, shown: Sequence[int], pixels: int, first_sample: int = 0) -> list[Json]:
    """Bars on axes of slots by row numbers. `pixels` is the width of the longest row.

    `first_sample` is the number to give sample 0, where the layout is a part of a larger batch.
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
    """Where one document ends inside a row and another starts; nothing in a row where they would crowd."""
    x: list[float | None] = []
    y: list[float | None] = []
    for row in shown:
        start, stop = rows.span(row)
        first, last = np.searchsorted(rows.document_edges, [start + 1, stop])
        for edge in rows.document_edges[first:last].tolist() if last - first <= _MOST_DIVIDERS else ():
            x += [edge - start - 0.5, edge - start - 0.5, None]
            y += [row - 0.5, row + 0.5, None]
    line = {"color": style.NOISY, "width": 1.5}
    return {"type": "scatter", "mode": "lines", "x": x, "y": y, "line": line, "hoverinfo": "skip", "showlegend": False}


def _track(pieces: bands.BandPieces, first_sample: int) -> bands.Track:
    sample, modality = pieces.column("sample"), pieces.column("modality")
    untrained = (pieces.column("loss") == Loss.NONE) & bool(pieces.layout.loss_count)

    def look(n: int) -> tuple[str, list[str]]:
        if modality[n] == Modality.PADDING:
            return PADDING_FILL, []
        colour = style.MODALITY_COLOURS[Modality(modality[n])]
        number = first_sample + sample[n]
        labels = [f"sample {number}", str(number)] if n == 0 or sample[n] != sample[n - 1] else []
        return pale(colour) if untrained[n] else colour, labels

    return bands.Track("row", [sample, modality, untrained], look)


def row_legend(*layouts: Layout) -> list[Json]:
    entries = {}
    for layout in layouts:
        table = layout.segments
        for modality in [each for each in layout.modality_counts if each is not Modality.PADDING]:
            colour, has_loss = style.MODALITY_COLOURS[modality], table.loss[table.modality == modality] != Loss.NONE
            if not has_loss.all():
                entries[modality.label] = pale(colour) if layout.loss_count else colour
            if has_loss.any():
                entries[f"{modality.label} with loss"] = colour
    padded = any(Modality.PADDING in layout.modality_counts for layout in layouts)
    return legend_entries(entries.items()) + [padding_key()] * padded


def padding_key() -> Json:
    marker = {"color": PADDING_FILL, "pattern": HATCH}
    return {"type": "bar", "x": [None], "y": [None], "name": "padding", "marker": marker, "hoverinfo": "skip"}


def rows_figure(rows: RowGrid, shown: range, chosen: int | None = None, width: int = 760) -> go.Figure:
    """A click or a hover anywhere on a row finds it, and reports the row as `y`."""
    row_height = 24 if len(shown) <= 4 else 18
    targets = _UNDIMMED | {
        "type": "bar",
        "orientation": "h",
        "base": -0.5,
        "x": [rows.width] * len(shown),
        "y": list(shown),
        "width": 0.96,
        "marker": {
            "color": style.CLEAR,
            "line": {"color": style.ACCENT, "width": [2 * (row == chosen) for row in shown]},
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
    """The exact share of padding along all rows. A click reports a group's first row as `customdata`."""
    edges = edges_for((0, len(rows)), _BINS)
    padding, slots = np.diff(offsets(rows.padding)[edges]), np.diff(rows.edges[edges])
    first, last = edges[:-1], edges[1:] - 1
    place = _UNDIMMED | {"type": "bar", "x": (first + last) / 2, "width": np.diff(edges), "showlegend": False}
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
            (f"row {a:,}" if a == b else f"rows {a:,}–{b:,}") + f": {percent(part, whole)} padding"
            for a, b, part, whole in zip(first, last, padding, slots, strict=True)
        ],
    }
    frame = {"type": "rect", "x0": shown.start - 0.5, "x1": shown.stop - 0.5, "y0": 0, "y1": 1}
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
        "shapes": [frame | {"line": {"color": style.ACCENT, "width": 2}}],
    }
    return Picture([place | shares, place | targets], layout).figure()
