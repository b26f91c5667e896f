"""Values painted onto the patches of an image or a video, with the frames laid out like a contact sheet."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout import Layout
from seqviz.core.layout.items import Item
from seqviz.core.masks import Mask
from seqviz.core.run_lengths import Ints
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.picture import Json, Picture, fixed_legend, legend_entries

_MOST_FRAMES = 96
_MOST_PATCHES = 1_000_000
UNSEEN = (128, 134, 148, 45)  # RGBA, for a patch that is not attended to


def frames_figure(
    item: Item,
    paint: Callable[[Ints], raster.Codes],
    palette: Sequence[raster.Colour],
    legend: Sequence[tuple[str, str]],
    points: Sequence[tuple[str, int]] = (),
    *,
    width: int = 420,
    height: int = 420,
) -> go.Figure:
    """Draw an item's frames in a grid, with one cell for each patch.

    A very long clip shows only the frames around the first point, and a very large frame only every n-th patch.

    Args:
        item: The image or video.
        paint: Takes token indexes, and returns their indexes into `palette`.
        palette: RGBA colours.
        legend: Pairs of a name and a colour.
        points: Up to two tokens to mark, as pairs of a name and a token index. Those outside the item are skipped.
        width: The room for the grid, in pixels.
        height: Likewise.
    """
    places = {name: place for name, token in points if (place := item.place_of(token)) is not None}
    frame_tokens = item.height * item.width
    count = min(item.frames, _MOST_FRAMES)
    centre_frame = next(iter(places.values()), 0) // frame_tokens
    first = min(max(0, centre_frame - count // 2), item.frames - count)
    step = math.ceil(math.sqrt(count * frame_tokens / _MOST_PATCHES))
    frames, rows, columns = np.ix_(
        np.arange(first, first + count), np.arange(0, item.height, step), np.arange(0, item.width, step)
    )
    codes = paint(item.index_of(frames * frame_tokens + rows * item.width + columns))

    frame_height, frame_width = codes.shape[1:]
    # A cell holds one frame, with room above it for its number. The grid is about the shape of the figure.
    cell_height, cell_width = frame_height + max(1, round(frame_height * 0.55)), frame_width + max(1, frame_width // 10)
    across = min(count, max(1, round(math.sqrt(count * cell_height * width / (cell_width * height)))))
    down = math.ceil(count / across)
    sheet = np.full((down * cell_height, across * cell_width), len(palette), dtype=np.uint8)
    corners = [
        (number // across * cell_height + cell_height - frame_height, number % across * cell_width)
        for number in range(count)
    ]
    for (top, left), frame in zip(corners, codes, strict=True):
        sheet[top : top + frame_height, left : left + frame_width] = frame

    data = [raster.image_trace(sheet, [*palette, (0, 0, 0, 0)], (0, sheet.shape[0]), (0, sheet.shape[1]))]
    if item.frames > 1:
        data.append(_frame_numbers(corners, first, "frame " if across <= 5 else ""))
    for (name, place), symbol in zip(places.items(), ("circle-open", "x-thin-open"), strict=False):
        frame, (row, column) = place // frame_tokens - first, divmod(place % frame_tokens, item.width)
        if 0 <= frame < count:
            point = {"x": [corners[frame][1] + column // step], "y": [corners[frame][0] + row // step]}
            marker = {"symbol": symbol, "size": 12, "color": style.ACCENT, "line": {"width": 2.5}}
            data.append(
                {"type": "scatter", "mode": "markers", "name": name, "marker": marker, "hoverinfo": "name"} | point
            )
    drawn_height = int(min(height, width * sheet.shape[0] / sheet.shape[1]))
    hidden = {"visible": False, "constrain": "domain"}
    layout = style.base_layout(drawn_height + 52) | {
        "margin": {"l": 0, "r": 0, "t": 4, "b": 48, "autoexpand": False},
        "xaxis": hidden | {"range": [-0.5, sheet.shape[1] - 0.5], "constraintoward": "left"},
        "yaxis": hidden | {"range": [sheet.shape[0] - 0.5, -0.5], "scaleanchor": "x", "constraintoward": "top"},
        "legend": fixed_legend(0),
        "showlegend": True,
    }
    return Picture(data + legend_entries(legend), layout).figure()


def _frame_numbers(corners: list[tuple[int, int]], first: int, prefix: str) -> Json:
    return {
        "type": "scatter",
        "mode": "text",
        "x": [left - 0.5 for _, left in corners],
        "y": [top - 0.5 for top, _ in corners],
        "text": [f"{prefix}{first + number}" for number in range(len(corners))],
        "textposition": "top right",
        "textfont": {"size": 10},
        "hoverinfo": "skip",
        "showlegend": False,
        "cliponaxis": False,
    }


def seen_figure(layout: Layout, mask: Mask, item: Item, query: int, key: int | None) -> go.Figure:
    """Draw which patches of an item one query attends to. They are red if the item belongs to another sample."""
    same_sample = layout.segments.sample[layout.tokens(query).segment[0]] == item.sample
    colour = style.MODALITY_COLOURS[item.kind.modality] if same_sample else style.FAULT

    def paint(indexes: Ints) -> raster.Codes:
        return mask.sees(query, indexes).view(np.uint8)

    legend = [("seen" if same_sample else "seen across samples", colour), ("not seen", style.FAINT)]
    points = [("query", query)]
    if key is not None:
        points.append(("key", key))
    return frames_figure(item, paint, [UNSEEN, (*style.rgb(colour), 255)], legend, points, height=330)
