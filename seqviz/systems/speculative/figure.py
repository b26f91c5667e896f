"""A padded grid of requests, joined by ribbons to the flat stream that it collapses into.

Everything is drawn on one pair of axes: x in hundredths of the width, y in pixels from the top.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import find_run
from seqviz.figures.kit import style
from seqviz.figures.kit.notes import note
from seqviz.figures.kit.outlines import outline_trace
from seqviz.figures.kit.picture import Json, Picture, fixed_legend, legend_entries
from seqviz.figures.views.row_grid import HATCH, PADDING_FILL, padding_key, pale
from seqviz.systems.speculative.configured import SpeculativeBatch
from seqviz.systems.speculative.offsets import HOLE, FlatOffsets

_COLOURS = {"prefill": style.BLUE, "decode": style.ACCENT, "idle": style.SILVER}
_LOST = pale(style.FAULT)
_HEIGHT, _TALLEST_ROW, _THINNEST, _LINE = 540, 54, 2, 13
_GRID_RIGHT, _STREAM_LEFT, _STREAM_RIGHT = 46, 64, 74
_TABLE = {"index": 78.5, "batch_id_<br>per_token": 87, "padding_<br>offset": 96}
_COUNTABLE_SLOTS, _DIGITS_A_ROW = 32, 66
_MOST_RUNS = 200


class _Box(NamedTuple):
    left: float
    right: float
    top: float
    bottom: float
    colour: str
    hover: str = ""
    label: str = ""


@dataclass(frozen=True, eq=False)
class _Scene:
    batch: SpeculativeBatch
    stream: FlatOffsets
    shown: range

    @cached_property
    def slots(self) -> int:
        """The grid's columns in view. A grid that is nearly all padding is cut off soon after its longest row."""
        longest = int(self.stream.seq_lens[self.shown].max())
        cut = max(16, longest * 5 // 4)
        return cut if self.stream.max_seq_len > 2 * cut else self.stream.max_seq_len

    @cached_property
    def span(self) -> tuple[int, int]:
        """The part of the stream in view. The spans of all requests together leave no hole out."""
        stream, shown = self.stream, self.shown
        ends = [stream.starts[shown], (stream.starts + stream.seq_lens)[shown], stream.cu_seqlens[[shown.stop]]]
        places = np.concatenate(ends).clip(0, stream.token_num)
        return int(places.min()), stream.token_num if shown.stop == len(stream.seq_lens) else int(places.max())

    @cached_property
    def token_height(self) -> float:
        return min(_TALLEST_ROW, _HEIGHT / max(1, self.span[1] - self.span[0]))

    def x(self, slot: float) -> float:
        return _GRID_RIGHT * slot / self.slots

    def y(self, index: float) -> float:
        return (index - self.span[0]) * self.token_height

    def row(self, request: int, share: float = 0.86) -> tuple[float, float]:
        height = min(_TALLEST_ROW, _HEIGHT / len(self.shown))
        middle = (request - self.shown.start + 0.5) * height
        return middle - share * height / 2, middle + share * height / 2

    def run(self, start: int, stop: int) -> tuple[float, float]:
        return self.y(start), max(self.y(stop), self.y(start) + _THINNEST)

    def kept(self, request: int) -> list[tuple[int, int]]:
        return np.transpose(self.stream.kept(request))[:_MOST_RUNS].tolist()

    def token_id(self, request: int, place: int) -> str:
        layout = self.batch.layout
        return str(layout.token_ids(layout.tokens(self.batch.stream.starts[request] + place))[0])


def ribbons_figure(batch: SpeculativeBatch, stream: FlatOffsets, shown: range) -> go.Figure:
    """`stream` is the batch's own, or the supplied one. Tokens get a cell each where there is room."""
    scene = _Scene(batch, stream, shown)
    padding = [_padding(scene, request) for request in shown]
    boxes = [box for request in shown for box in _grid_row(scene, request)] + list(_stream(scene))
    ribbons = [ribbon for request in shown for ribbon in _ribbons(scene, request)]
    legend = [(phase, _COLOURS[phase]) for phase in ("prefill", "decode")]
    legend += [("hole: never written", style.FAULT)] * bool(stream.hole_count)
    legend += [("lost: overwritten, or outside the stream", _LOST)] * bool(stream.lost_count)
    data = [_bars(padding, HATCH), *ribbons, _bars(boxes), _table(scene), *legend_entries(legend), padding_key()]

    height = int(max(scene.row(shown[-1], 1)[1], scene.y(scene.span[1]))) + _THINNEST
    ticks = range(0, scene.slots, _round_step(scene.slots))
    fixed = {"showgrid": False, "fixedrange": True, "automargin": False, "tickfont": {"size": 12}}
    layout: Json = style.base_layout(height + 104) | {
        "margin": {"l": 150, "r": 24, "t": 68, "b": 36, "pad": 0, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-6 / height),
        "xaxis": fixed | {"range": [0, 100], "side": "top", "tickangle": 0},
        "yaxis": fixed | {"range": [height, 0]},
        "annotations": _titles(scene),
    }
    layout["xaxis"] |= {
        "tickvals": [*(scene.x(slot + 0.5) for slot in ticks), (_STREAM_LEFT + _STREAM_RIGHT) / 2, *_TABLE.values()],
        "ticktext": [*(f"{slot:,}" for slot in ticks), "x_remove_<br>padding", *_TABLE],
    }
    layout["yaxis"] |= {
        "tickvals": [scene.row(request, 0)[0] for request in shown],
        "ticktext": [f"request {request:,} · {batch.phase(request)}  " for request in shown],
    }
    return Picture(data, layout).figure()


def _round_step(count: int) -> int:
    return next(step for power in range(10) for unit in (1, 2, 5) if count <= 12 * (step := unit * 10**power))


def _titles(scene: _Scene) -> list[Json]:
    stream = scene.stream
    cut = f", the first {scene.slots:,} drawn" * (scene.slots < stream.max_seq_len)
    titles = {
        0: f"<b>Padded grid</b>  {len(stream.seq_lens):,} × {stream.max_seq_len:,} slots{cut}",
        _STREAM_LEFT: f"<b>Flat stream</b>  {pluralize(stream.token_num, 'slot')}",
    }
    return [note(text, x / 100, 1, 38, size=15) for x, text in titles.items()]


def _padding(scene: _Scene, request: int) -> _Box:
    length = int(scene.stream.seq_lens[request])
    hover = f"request {request:,}: {pluralize(scene.stream.max_seq_len - length, 'slot')} of padding"
    return _Box(scene.x(length), _GRID_RIGHT, *scene.row(request), PADDING_FILL, hover)


def _grid_row(scene: _Scene, request: int) -> Iterator[_Box]:
    length, origin = int(scene.stream.seq_lens[request]), int(scene.stream.starts[request])
    phase, row = scene.batch.phase(request), scene.row(request)
    kept = [(start - origin, stop - origin) for start, stop in scene.kept(request)]
    key = "input_ids" if phase == "prefill" else "draft_tokens"
    hover = f"request {request:,}: {pluralize(length, 'token')} from {key}"
    if scene.slots <= _COUNTABLE_SLOTS:
        for place in range(length):
            colour = _COLOURS[phase] if any(start <= place < stop for start, stop in kept) else _LOST
            label = scene.token_id(request, place)
            label *= len(label) * scene.slots <= _DIGITS_A_ROW
            yield _Box(scene.x(place), scene.x(place + 1), *row, colour, hover, label)
        return
    lost = [(0, length, _LOST)] * (sum(stop - start for start, stop in kept) < length)
    for start, stop, colour in lost + [(*run, _COLOURS[phase]) for run in kept]:
        yield _Box(scene.x(start), max(scene.x(stop), scene.x(start) + 0.4), *row, colour, hover)


def _stream(scene: _Scene) -> Iterator[_Box]:
    """Other requests' slots stay faint. Holes come last, so that nothing covers them."""
    (first, last), (edges, owners) = scene.span, scene.stream.owners
    yield _Box(_STREAM_LEFT, _STREAM_RIGHT, 0, scene.y(last), style.FAINT)
    holes = np.flatnonzero((owners == HOLE) & (edges[1:] > first) & (edges[:-1] < last))[:_MOST_RUNS]
    runs = [(request, *run) for request in scene.shown for run in scene.kept(request)]
    for request, start, stop in runs + [(HOLE, max(first, edges[n]), min(last, edges[n + 1])) for n in holes]:
        name = "hole" if request == HOLE else f"request {request:,}"
        colour = style.FAULT if request == HOLE else _COLOURS[scene.batch.phase(request)]
        hover = f"{name}: slots {start:,} to {stop - 1:,}"
        if scene.token_height < _LINE:
            label = name if (stop - start) * scene.token_height >= _LINE else ""
            yield _Box(_STREAM_LEFT, _STREAM_RIGHT, *scene.run(start, stop), colour, hover, label)
            continue
        for index in range(start, stop):
            label = name if request == HOLE else scene.token_id(request, index - scene.stream.starts[request])
            yield _Box(_STREAM_LEFT, _STREAM_RIGHT, *scene.run(index, index + 1), colour, hover, label)


def _table(scene: _Scene) -> Json:
    """The operator's outputs beside the stream."""
    before, (edges, owners) = scene.stream.cum_offsets_out, scene.stream.owners
    x: list[float] = []
    y: list[float] = []
    text: list[str] = []
    for index, middle in _table_lines(scene).items():
        request = owners[find_run(edges, index)]
        values = (index, 0, 0) if request == HOLE else (index, request, before[request])
        x += _TABLE.values()
        y += [middle] * len(_TABLE)
        text += [f'<b style="color:{style.FAULT}">{n:,}</b>' if request == HOLE else f"{n:,}" for n in values]
    look = {"type": "scatter", "mode": "text", "textfont": {"size": 12}, "hoverinfo": "skip", "showlegend": False}
    return look | {"x": x, "y": y, "text": text, "cliponaxis": False}


def _table_lines(scene: _Scene) -> dict[int, float]:
    """The slots that get a line, and its height: every slot, or else the first of each run that has room."""
    if scene.token_height >= _LINE:
        return {index: scene.y(index + 0.5) for index in range(*scene.span)}
    lines: dict[int, float] = {}
    runs = [run for request in scene.shown for run in scene.kept(request)]
    for start, _ in sorted(runs, key=lambda run: run[0] - run[1]):
        middle = min(scene.y(start) + _LINE / 2, scene.y(scene.span[1]) - _LINE / 2)
        if all(abs(middle - other) >= _LINE for other in lines.values()):
            lines[start] = middle
    return lines


def _ribbons(scene: _Scene, request: int) -> Iterator[Json]:
    """From the row's last live token, over its padding, then curving to each run that it keeps."""
    steps = np.linspace(0, 1, 17)
    eased = np.append(0, steps * steps * (3 - 2 * steps))
    x = np.append(scene.x(int(scene.stream.seq_lens[request])), _GRID_RIGHT + (_STREAM_LEFT - _GRID_RIGHT) * steps)
    for start, stop in scene.kept(request):
        top, bottom = (
            a + (b - a) * eased for a, b in zip(scene.row(request, 0.3), scene.run(start, stop), strict=True)
        )
        yield outline_trace(
            np.append(x, x[::-1]).round(2).tolist(),
            np.append(top, bottom[::-1]).round(1).tolist(),
            style.translucent(_COLOURS[scene.batch.phase(request)], 0.25 if request % 2 else 0.38),
        )


def _bars(boxes: list[_Box], pattern: Json | None = None) -> Json:
    return {
        "type": "bar",
        "orientation": "h",
        "base": [box.left for box in boxes],
        "x": [box.right - box.left for box in boxes],
        "y": [(box.top + box.bottom) / 2 for box in boxes],
        "width": [box.bottom - box.top for box in boxes],
        "marker": {
            "color": [box.colour for box in boxes],
            "pattern": pattern,
            "line": {"color": style.SEAM, "width": [int(box.bottom - box.top > 4) for box in boxes]},
        },
        "text": [box.label for box in boxes],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "constraintext": "none",
        "textangle": 0,
        "textfont": {"size": 11, "color": [style.ink(box.colour) or style.SLATE for box in boxes]},
        "hovertext": [box.hover for box in boxes],
        "hoverinfo": ["text" if box.hover else "skip" for box in boxes],
        "showlegend": False,
    }
