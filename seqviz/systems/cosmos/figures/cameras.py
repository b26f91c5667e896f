"""Draw what one query token attends to, on a grid with a row for each camera and a column for each frame."""

import math
from dataclasses import dataclass

import numpy as np
import plotly.graph_objects as go

from seqviz.analysis.attention.explain import PairExplanation, explain
from seqviz.core.layout import Layout, Modality
from seqviz.core.layout.items import Item, grids_of
from seqviz.core.layout.naming import percent
from seqviz.core.masks import Mask, Reason
from seqviz.core.run_lengths import Floats, ints
from seqviz.figures.kit import style
from seqviz.figures.kit.picture import Json, Picture

_MOST_ROWS = 48
_MOST_FRAMES = 128
_SEEN_COLOURS = (style.AMBER, style.GREEN, style.SKY, style.PINK)
# A mask block with one of these reasons shows that the sample's attention depends on views or controls.
_VIEW_REASONS = (Reason.CONTROL_OF_VIEW, Reason.ALL_VIEWS, Reason.SAME_VIEW, Reason.WEIGHTED_CONTROL)


@dataclass(frozen=True, eq=False)
class CameraRow:
    """One row of the grid: a camera of a vision item, or a LiDAR item."""

    item: Item
    first_frame: int
    shares: Floats  # [frames] the fraction of each frame's tokens that the query sees
    verdicts: list[PairExplanation]  # [frames] whether the query sees each frame, and why


def camera_rows(layout: Layout, mask: Mask, query: int) -> list[CameraRow]:
    """Work out the rows of the grid. There are none unless the query's sample has cameras, LiDAR or controls.

    If the sample has too many cameras or frames to draw, the ones around the query are kept.
    """
    token = layout.tokens(query)
    items = grids_of(layout, int(layout.segments.sample[token.segment[0]]))
    has_sensors = any(item.kind.camera is not None or item.kind.modality is Modality.LIDAR for item in items)
    if not has_sensors:
        reasons = mask.blocks.within(query, query + 1, 0, mask.length).reason
        if not np.isin(reasons, _VIEW_REASONS).any():
            return []
    items.sort(key=lambda item: (item.kind.modality, -item.number))  # Targets go above their controls.
    query_row = next((number for number, item in enumerate(items) if item.place_of(query) is not None), 0)
    top = _window_start(query_row, len(items), _MOST_ROWS)
    return [_camera_row(layout, mask, query, item, int(token.frame[0])) for item in items[top : top + _MOST_ROWS]]


def _window_start(centre: int, count: int, size: int) -> int:
    """Place a window of `size` around `centre`, shifted to stay within `range(count)`, and return its start."""
    return max(0, min(centre - size // 2, count - size))


def _camera_row(layout: Layout, mask: Mask, query: int, item: Item, query_frame: int) -> CameraRow:
    first_frame = _window_start(query_frame, item.frames, _MOST_FRAMES)
    frames = np.arange(first_frame, min(item.frames, first_frame + _MOST_FRAMES))
    frame_size = item.height * item.width
    starts = item.index_of(frames * frame_size)  # [frames] the first token of each frame
    # The edges alternate between a frame's start and its stop, so every second count is a gap between two frames.
    edges = np.stack([starts, starts + frame_size], axis=1).ravel()
    shares = mask.counts(ints([query, query + 1]), edges)[0, ::2] / frame_size

    # Frames with the same loss and the same share seen have the same reason, so only one of them is explained.
    losses = layout.segments.loss[layout.tokens(starts).segment]
    frame_groups = list(zip(losses.tolist(), shares.tolist(), strict=True))
    start_of_group = dict(zip(frame_groups, starts.tolist(), strict=True))
    verdicts = {}
    for (loss, share), start in start_of_group.items():
        key = start
        if 0 < share < 1:  # For a frame that is partly seen, explain the first token that is seen.
            key += int(mask.sees(query, np.arange(start, start + frame_size)).argmax())
        verdicts[loss, share] = explain(layout, mask, query, key)
    return CameraRow(item, first_frame, shares, [verdicts[group] for group in frame_groups])


def reason_colours(rows: list[CameraRow]) -> dict[PairExplanation, str]:
    """Choose a colour for each verdict. Those that allow attention come first, and the others are all faint."""
    verdicts = dict.fromkeys(verdict for row in rows for verdict in row.verdicts)
    seen = sorted((verdict for verdict in verdicts if verdict.allowed), key=lambda verdict: verdict.reason)
    colours = {verdict: _SEEN_COLOURS[number % len(_SEEN_COLOURS)] for number, verdict in enumerate(seen)}
    return colours | {verdict: style.FAINT for verdict in verdicts if not verdict.allowed}


def cameras_figure(rows: list[CameraRow], query: int, key: int | None) -> go.Figure:
    """Draw the grid, with a circle on the query's frame and a cross on the key's."""
    colours = reason_colours(rows)
    cells = [
        (row_number, row.first_frame + offset, row.item.kind.label, share, verdict)
        for row_number, row in enumerate(rows)
        for offset, (share, verdict) in enumerate(zip(row.shares.tolist(), row.verdicts, strict=True))
    ]
    widest = max(len(row.shares) for row in rows)
    gap = 0.06 if widest <= 40 else 0
    bars: Json = {
        "type": "bar",
        "orientation": "h",
        "y": [row_number for row_number, *_ in cells],
        "base": [frame - 0.5 + gap for _, frame, *_ in cells],
        "x": [1 - 2 * gap] * len(cells),
        "width": 0.84,
        "marker": {"color": [colours[verdict] for *_, verdict in cells], "line": {"width": 0}},
        "hovertext": [
            f"{style.plain(label)}, frame {frame}: {percent(share, 1)} seen<br>{style.plain(verdict.reason)}"
            for _, frame, label, share, verdict in cells
        ],
        "hoverinfo": "text",
    }
    marks = [_mark(rows, "query", query, "circle-open"), _mark(rows, "key", key, "x-thin-open")]
    labels = [style.plain(row.item.kind.label) for row in rows]
    fixed_axis = {"showgrid": False, "fixedrange": True, "tickfont": {"size": 11}}
    row_height = 13 if len(rows) > 12 else 24
    layout = style.base_layout(44 + len(rows) * row_height) | {
        "margin": {"l": 4, "r": 4, "t": 4, "b": 36},
        "barmode": "overlay",
        "showlegend": False,
        "xaxis": fixed_axis | {"title": {"text": "latent frame", "standoff": 4}, "dtick": math.ceil(widest / 12)},
        "yaxis": fixed_axis
        | {"range": [len(rows) - 0.5, -0.5], "tickvals": list(range(len(rows))), "ticktext": labels},
    }
    return Picture([bars, *filter(None, marks)], layout).figure()


def _mark(rows: list[CameraRow], name: str, token: int | None, symbol: str) -> Json | None:
    """Return a marker on the frame that holds a token, or None if no row holds it."""
    if token is None:
        return None
    for row_number, row in enumerate(rows):
        place = row.item.place_of(token)
        if place is not None:
            return {
                "type": "scatter",
                "mode": "markers",
                "name": name,
                "marker": {"symbol": symbol, "size": 10, "color": style.ACCENT, "line": {"width": 2.5}},
                "hoverinfo": "skip",
                "x": [place // (row.item.height * row.item.width)],
                "y": [row_number],
            }
    return None
