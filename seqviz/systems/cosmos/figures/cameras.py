"""What one query sees, on a grid of cameras by frames."""

from dataclasses import dataclass

import numpy as np
import plotly.graph_objects as go

from seqviz.analysis.attention.explain import Verdict, explain
from seqviz.core.layout import Layout, Modality
from seqviz.core.layout.items import Item, grids_of
from seqviz.core.layout.naming import percent
from seqviz.core.masks import Mask, Reason
from seqviz.core.run_lengths import Floats, ints
from seqviz.figures.kit import style
from seqviz.figures.kit.picture import Json, Picture

_MOST_ROWS, _MOST_FRAMES = 48, 128
_SEEN_COLOURS = (style.AMBER, style.GREEN, style.SKY, style.PINK)
_BY_VIEW = (Reason.CONTROL_OF_VIEW, Reason.ALL_VIEWS, Reason.SAME_VIEW, Reason.WEIGHTED_CONTROL)


@dataclass(frozen=True, eq=False)
class Row:
    """One camera of one item, or a LiDAR item."""

    item: Item
    first_frame: int
    shares: Floats  # of each frame's tokens that the query sees
    verdicts: list[Verdict]


def camera_rows(layout: Layout, mask: Mask, query: int) -> list[Row]:
    """Empty unless the query's sample has cameras, LiDAR or controls. A large rig shows the part around the query."""
    token = layout.tokens(query)
    items = grids_of(layout, int(layout.segments.sample[token.segment[0]]))
    has_sensors = any(item.kind.camera is not None or item.kind.modality is Modality.LIDAR for item in items)
    if not (has_sensors or np.isin(mask.blocks.within(query, query + 1, 0, mask.length).reason, _BY_VIEW).any()):
        return []
    items.sort(key=lambda item: (item.kind.modality, -item.number))  # targets before their controls
    own = next((number for number, item in enumerate(items) if item.place_of(query) is not None), 0)
    top = _window(own, len(items), _MOST_ROWS)
    return [_row(layout, mask, query, item, int(token.frame[0])) for item in items[top : top + _MOST_ROWS]]


def _window(centre: int, count: int, most: int) -> int:
    return max(0, min(centre - most // 2, count - most))


def _row(layout: Layout, mask: Mask, query: int, item: Item, frame: int) -> Row:
    first, area = _window(frame, item.frames, _MOST_FRAMES), item.height * item.width
    starts = item.index_of(np.arange(first, min(item.frames, first + _MOST_FRAMES)) * area)
    edges = np.stack([starts, starts + area], axis=1).ravel()
    shares = mask.counts(ints([query, query + 1]), edges)[0, ::2] / area
    # Frames that are alike in loss and in what is seen of them have one reason, so it is worked out once.
    alike = list(zip(layout.segments.loss[layout.tokens(starts).segment].tolist(), shares.tolist(), strict=True))
    known = {}
    for like, start in dict(zip(alike, starts.tolist(), strict=True)).items():
        seen = mask.sees(query, np.arange(start, start + area)).argmax() if 0 < like[1] < 1 else 0
        known[like] = explain(layout, mask, query, start + int(seen))
    return Row(item, first, shares, [known[like] for like in alike])


def reason_colours(rows: list[Row]) -> dict[Verdict, str]:
    """The reasons to see come first, each in a colour of its own."""
    verdicts = dict.fromkeys(verdict for row in rows for verdict in row.verdicts)
    seen = sorted((each for each in verdicts if each.allowed), key=lambda each: each.reason)
    colours = {each: _SEEN_COLOURS[number % len(_SEEN_COLOURS)] for number, each in enumerate(seen)}
    return colours | {each: style.FAINT for each in verdicts if not each.allowed}


def cameras_figure(rows: list[Row], query: int, key: int | None) -> go.Figure:
    colours = reason_colours(rows)
    cells = [
        (level, row.first_frame + n, row.item.kind.label, share, verdict)
        for level, row in enumerate(rows)
        for n, (share, verdict) in enumerate(zip(row.shares.tolist(), row.verdicts, strict=True))
    ]
    widest = max(len(row.shares) for row in rows)
    gap = 0.06 if widest <= 40 else 0
    bars: Json = {
        "type": "bar",
        "orientation": "h",
        "y": [level for level, *_ in cells],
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
    marks = [_mark(rows, *each) for each in (("query", query, "circle-open"), ("key", key, "x-thin-open"))]
    labels = [style.plain(row.item.kind.label) for row in rows]
    fixed = {"showgrid": False, "fixedrange": True, "tickfont": {"size": 11}}
    layout = style.base_layout(44 + len(rows) * (13 if len(rows) > 12 else 24)) | {
        "margin": {"l": 4, "r": 4, "t": 4, "b": 36},
        "barmode": "overlay",
        "showlegend": False,
        "xaxis": fixed | {"title": {"text": "latent frame", "standoff": 4}, "dtick": -(-widest // 12)},
        "yaxis": fixed | {"range": [len(rows) - 0.5, -0.5], "tickvals": list(range(len(rows))), "ticktext": labels},
    }
    return Picture([bars, *filter(None, marks)], layout).figure()


def _mark(rows: list[Row], name: str, token: int | None, symbol: str) -> Json | None:
    for level, row in enumerate(rows):
        if token is not None and (place := row.item.place_of(token)) is not None:
            marker = {"symbol": symbol, "size": 10, "color": style.ACCENT, "line": {"width": 2.5}}
            at = {"x": [place // (row.item.height * row.item.width)], "y": [level]}
            return {"type": "scatter", "mode": "markers", "name": name, "marker": marker, "hoverinfo": "skip"} | at
    return None
