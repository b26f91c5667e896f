"""The figure of padding removal.

From left to right, it shows the padded grid with a row for each request, ribbons from each row to where its tokens
land, the flat stream running downwards, and a table of the operator's outputs.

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
from seqviz.figures.views.row_grid import HATCH, PADDING_FILL, padding_legend_entry, pale
from seqviz.systems.speculative.configured import SpeculativeBatch
from seqviz.systems.speculative.offsets import HOLE, FlatOffsets

_PHASE_COLOURS = {"prefill": style.BLUE, "decode": style.ACCENT, "idle": style.SILVER}
_LOST_COLOUR = pale(style.FAULT)

# Vertical sizes, in pixels.
_HEIGHT, _MAX_ROW_HEIGHT, _MIN_RUN_HEIGHT, _TEXT_HEIGHT = 540, 54, 2, 13
# Horizontal places, in hundredths of the width.
_GRID_RIGHT, _STREAM_LEFT, _STREAM_RIGHT = 46, 64, 74
_TABLE_COLUMNS = {"index": 77.5, "batch_id_<br>per_token": 85.5, "padding_<br>offset": 95.5}

_MAX_SLOTS_AS_CELLS = 32  # a wider grid draws runs of tokens as bars
_DIGITS_PER_ROW = 66  # that fit across the grid
_MAX_RUNS_DRAWN = 200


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
    """What is in view, and the conversions from slots and requests to the figure's coordinates."""

    batch: SpeculativeBatch
    stream: FlatOffsets
    shown: range  # of requests

    @cached_property
    def slots(self) -> int:
        """The number of grid columns drawn. A grid that is mostly padding is cut off soon after its longest row."""
        longest = int(self.stream.seq_lens[self.shown].max())
        cut = max(16, longest * 5 // 4)
        return cut if self.stream.max_seq_len > 2 * cut else self.stream.max_seq_len

    @cached_property
    def span(self) -> tuple[int, int]:
        """The start and stop of the stream's slots in view.

        It reaches to the next request's start, or to the stream's end, so that every hole shows on some page.
        """
        stream, shown = self.stream, self.shown
        ends = [stream.starts[shown], (stream.starts + stream.seq_lens)[shown], stream.cu_seqlens[[shown.stop]]]
        slots = np.concatenate(ends).clip(0, stream.token_num)
        shows_last_request = shown.stop == len(stream.seq_lens)
        return int(slots.min()), stream.token_num if shows_last_request else int(slots.max())

    @cached_property
    def token_height(self) -> float:
        return min(_MAX_ROW_HEIGHT, _HEIGHT / max(1, self.span[1] - self.span[0]))

    def x(self, slot: float) -> float:
        """Locate a column of the grid."""
        return _GRID_RIGHT * slot / self.slots

    def y(self, index: float) -> float:
        """Locate a slot of the stream."""
        return (index - self.span[0]) * self.token_height

    def row(self, request: int, share: float = 0.86) -> tuple[float, float]:
        """Return the top and bottom of a band in the middle of a request's row, that fills `share` of its height."""
        height = min(_MAX_ROW_HEIGHT, _HEIGHT / len(self.shown))
        middle = (request - self.shown.start + 0.5) * height
        return middle - share * height / 2, middle + share * height / 2

    def run(self, start: int, stop: int) -> tuple[float, float]:
        """Return the top and bottom of a run of the stream's slots, made tall enough to see."""
        return self.y(start), max(self.y(stop), self.y(start) + _MIN_RUN_HEIGHT)

    def kept(self, request: int) -> list[tuple[int, int]]:
        """List the runs of the stream's slots that end up holding this request's tokens."""
        return np.transpose(self.stream.kept(request))[:_MAX_RUNS_DRAWN].tolist()

    def token_id(self, request: int, column: int) -> str:
        layout = self.batch.layout
        return str(layout.token_ids(layout.tokens(self.batch.stream.starts[request] + column))[0])


def ribbons_figure(batch: SpeculativeBatch, stream: FlatOffsets, shown: range) -> go.Figure:
    """Draw the requests in `shown`, with the offsets `stream`: either `batch.stream` or `batch.supplied`."""
    scene = _Scene(batch, stream, shown)
    padding = [_padding_box(scene, request) for request in shown]
    boxes = [box for request in shown for box in _row_boxes(scene, request)] + list(_stream_boxes(scene))
    ribbons = [ribbon for request in shown for ribbon in _ribbons(scene, request)]
    legend = [(phase, _PHASE_COLOURS[phase]) for phase in ("prefill", "decode")]
    if stream.hole_count:
        legend.append(("hole: never written", style.FAULT))
    if stream.lost_count:
        legend.append(("lost: overwritten, or outside the stream", _LOST_COLOUR))
    data = [
        _bars(padding, HATCH),
        *ribbons,
        _bars(boxes),
        _table_trace(scene),
        *legend_entries(legend),
        padding_legend_entry(),
    ]

    height = int(max(scene.row(shown[-1], 1)[1], scene.y(scene.span[1]))) + _MIN_RUN_HEIGHT
    ticks = range(0, scene.slots, _tick_step(scene.slots))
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
        "tickvals": [
            *(scene.x(slot + 0.5) for slot in ticks),
            (_STREAM_LEFT + _STREAM_RIGHT) / 2,
            *_TABLE_COLUMNS.values(),
        ],
        "ticktext": [*(f"{slot:,}" for slot in ticks), "x_remove_<br>padding", *_TABLE_COLUMNS],
    }
    layout["yaxis"] |= {
        "tickvals": [scene.row(request, 0)[0] for request in shown],
        "ticktext": [f"request {request:,} · {batch.phase(request)}  " for request in shown],
    }
    return Picture(data, layout).figure()


def _tick_step(count: int) -> int:
    """Choose the smallest of 1, 2, 5, 10, 20, ... that gives at most 12 ticks."""
    steps = (unit * 10**power for power in range(10) for unit in (1, 2, 5))
    return next(step for step in steps if count <= 12 * step)


def _titles(scene: _Scene) -> list[Json]:
    stream = scene.stream
    cut = f", the first {scene.slots:,} drawn" if scene.slots < stream.max_seq_len else ""
    titles = {
        0: f"<b>Padded grid</b>  {len(stream.seq_lens):,} × {stream.max_seq_len:,} slots{cut}",
        _STREAM_LEFT: f"<b>Flat stream</b>  {pluralize(stream.token_num, 'slot')}",
    }
    return [note(text, x / 100, 1, 38, size=15) for x, text in titles.items()]


def _padding_box(scene: _Scene, request: int) -> _Box:
    length = int(scene.stream.seq_lens[request])
    hover = f"request {request:,}: {pluralize(scene.stream.max_seq_len - length, 'slot')} of padding"
    return _Box(scene.x(length), _GRID_RIGHT, *scene.row(request), PADDING_FILL, hover)


def _row_boxes(scene: _Scene, request: int) -> Iterator[_Box]:
    """Draw a request's live tokens in the grid: a cell for each if they fit, or else a bar for each run."""
    length, stream_start = int(scene.stream.seq_lens[request]), int(scene.stream.starts[request])
    phase, row = scene.batch.phase(request), scene.row(request)
    kept_columns = [(start - stream_start, stop - stream_start) for start, stop in scene.kept(request)]
    key = "input_ids" if phase == "prefill" else "draft_tokens"
    hover = f"request {request:,}: {pluralize(length, 'token')} from {key}"
    if scene.slots <= _MAX_SLOTS_AS_CELLS:
        for column in range(length):
            is_kept = any(start <= column < stop for start, stop in kept_columns)
            colour = _PHASE_COLOURS[phase] if is_kept else _LOST_COLOUR
            label = scene.token_id(request, column)
            if len(label) * scene.slots > _DIGITS_PER_ROW:
                label = ""
            yield _Box(scene.x(column), scene.x(column + 1), *row, colour, hover, label)
        return
    bars = [(start, stop, _PHASE_COLOURS[phase]) for start, stop in kept_columns]
    if sum(stop - start for start, stop in kept_columns) < length:
        bars.insert(0, (0, length, _LOST_COLOUR))  # underneath, so that it shows wherever no kept run covers it
    for start, stop, colour in bars:
        yield _Box(scene.x(start), max(scene.x(stop), scene.x(start) + 0.4), *row, colour, hover)


def _stream_boxes(scene: _Scene) -> Iterator[_Box]:
    """Draw the stream. Slots of requests that are not in view stay faint, and holes go last, so nothing hides them."""
    first, last = scene.span
    edges, owners = scene.stream.owners
    yield _Box(_STREAM_LEFT, _STREAM_RIGHT, 0, scene.y(last), style.FAINT)
    holes = np.flatnonzero((owners == HOLE) & (edges[1:] > first) & (edges[:-1] < last))[:_MAX_RUNS_DRAWN]
    runs = [(request, *run) for request in scene.shown for run in scene.kept(request)]
    runs += [(HOLE, max(first, edges[hole]), min(last, edges[hole + 1])) for hole in holes]
    for request, start, stop in runs:
        name = "hole" if request == HOLE else f"request {request:,}"
        colour = style.FAULT if request == HOLE else _PHASE_COLOURS[scene.batch.phase(request)]
        hover = f"{name}: slots {start:,} to {stop - 1:,}"
        if scene.token_height < _TEXT_HEIGHT:
            label = name if (stop - start) * scene.token_height >= _TEXT_HEIGHT else ""
            yield _Box(_STREAM_LEFT, _STREAM_RIGHT, *scene.run(start, stop), colour, hover, label)
            continue
        for index in range(start, stop):
            label = name if request == HOLE else scene.token_id(request, index - scene.stream.starts[request])
            yield _Box(_STREAM_LEFT, _STREAM_RIGHT, *scene.run(index, index + 1), colour, hover, label)


def _table_trace(scene: _Scene) -> Json:
    """Write the operator's outputs beside the stream. A hole's are zeros, in red."""
    padding_before = scene.stream.cum_offsets_out
    edges, owners = scene.stream.owners
    x: list[float] = []
    y: list[float] = []
    text: list[str] = []
    for index, middle in _table_lines(scene).items():
        request = owners[find_run(edges, index)]
        if request == HOLE:
            text += [f'<b style="color:{style.FAULT}">{value:,}</b>' for value in (index, 0, 0)]
        else:
            text += [f"{value:,}" for value in (index, request, padding_before[request])]
        x += _TABLE_COLUMNS.values()
        y += [middle] * len(_TABLE_COLUMNS)
    look = {"type": "scatter", "mode": "text", "textfont": {"size": 12}, "hoverinfo": "skip", "showlegend": False}
    return look | {"x": x, "y": y, "text": text, "cliponaxis": False}


def _table_lines(scene: _Scene) -> dict[int, float]:
    """Choose the slots that get a line in the table, and return each line's y by its slot.

    If there is no room for every slot, the first slot of each run gets a line where one fits, longest runs first.
    """
    if scene.token_height >= _TEXT_HEIGHT:
        return {index: scene.y(index + 0.5) for index in range(*scene.span)}
    lines: dict[int, float] = {}
    runs = [run for request in scene.shown for run in scene.kept(request)]
    for start, _ in sorted(runs, key=lambda run: run[1] - run[0], reverse=True):
        middle = min(scene.y(start) + _TEXT_HEIGHT / 2, scene.y(scene.span[1]) - _TEXT_HEIGHT / 2)
        if all(abs(middle - other) >= _TEXT_HEIGHT for other in lines.values()):
            lines[start] = middle
    return lines


def _ribbons(scene: _Scene, request: int) -> Iterator[Json]:
    """Draw a ribbon to each of a request's runs in the stream: straight over the row's padding, and then curving."""
    steps = np.linspace(0, 1, 17)
    eased = np.append(0, steps * steps * (3 - 2 * steps))  # smoothstep
    x = np.append(scene.x(int(scene.stream.seq_lens[request])), _GRID_RIGHT + (_STREAM_LEFT - _GRID_RIGHT) * steps)
    row_top, row_bottom = scene.row(request, share=0.3)
    opacity = 0.25 if request % 2 else 0.38  # alternates, to tell neighbours apart
    for start, stop in scene.kept(request):
        run_top, run_bottom = scene.run(start, stop)
        top = row_top + (run_top - row_top) * eased
        bottom = row_bottom + (run_bottom - row_bottom) * eased
        yield outline_trace(
            np.append(x, x[::-1]).round(2).tolist(),
            np.append(top, bottom[::-1]).round(1).tolist(),
            style.translucent(_PHASE_COLOURS[scene.batch.phase(request)], opacity),
        )


def _bars(boxes: list[_Box], pattern: Json | None = None) -> Json:
    """Draw all the boxes as one trace of horizontal bars, which can have hover text and labels."""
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
