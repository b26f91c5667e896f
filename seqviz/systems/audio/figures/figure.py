"""Assembles the audio figure from its three parts, top to bottom: the waveforms, the text and the code streams."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout.naming import pluralize
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import Range, ribbons_trace
from seqviz.figures.kit.picture import Json, Picture, fixed_legend, legend_entries
from seqviz.systems.audio.batch import AudioBatch
from seqviz.systems.audio.collation import Clip
from seqviz.systems.audio.figures import marks, staircase, waves
from seqviz.systems.audio.figures.marks import GAP, SOUND_COLOUR, WIDTH, Box, annotation, middle
from seqviz.systems.audio.figures.text import TextStrip
from seqviz.systems.audio.options import Options

WAVEFORMS_SHOWN = 4
STREAMS_SHOWN = 2

_STREAM_COLUMNS = 40  # shared by the streams that are shown
_MIN_WAVEFORM_SHARE = 0.18  # of the width, so that a short clip stays readable beside a long one
# In pixels.
_MAX_COLUMN_WIDTH = 56
_MAX_CODEBOOK_HEIGHT = 30
_MAX_GRID_HEIGHT = 224
_TOP_MARGIN = 24
_LEGEND_HEIGHT = 78  # three lines, as in a narrow window
_LINE_HEIGHT = 14
_DIGIT_WIDTH = 7

# Neighbouring ribbons alternate between these, or they would read as one.
_DARK_RIBBON = style.translucent(SOUND_COLOUR, 0.34)
_LIGHT_RIBBON = style.translucent(SOUND_COLOUR, 0.17)

IndexedClips = Sequence[tuple[int, Clip]]


@dataclass
class _Canvas:
    """What has been drawn so far. It grows downwards, one horizontal lane at a time."""

    height: float = 0
    traces: list[Json] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    annotations: list[Json] = field(default_factory=list)
    lane_names: dict[float, str] = field(default_factory=dict)  # by the y of the lane's middle
    legend: dict[str, str] = field(default_factory=dict)  # colours by name

    def add_lane(self, height: float, name: str = "", gap_below: float = 0) -> Range:
        """Reserve a lane below the others, and return its top and bottom."""
        top = self.height
        self.height = top + height + gap_below
        if name:
            self.lane_names[top + height / 2] = f"{name}  "
        return top, top + height

    def figure(self) -> go.Figure:
        layout = style.base_layout(int(self.height) + _TOP_MARGIN + _LEGEND_HEIGHT) | {
            "margin": {"l": 92, "r": 12, "t": _TOP_MARGIN, "b": _LEGEND_HEIGHT, "autoexpand": False},
            "barmode": "overlay",
            "legend": fixed_legend(-6 / self.height),
            "xaxis": {"range": [-2, WIDTH + 2], "visible": False, "minallowed": -2, "maxallowed": WIDTH + 2},
            "yaxis": {
                "showgrid": False,
                "automargin": False,
                "fixedrange": True,
                "range": [self.height, 0],
                "tickvals": list(self.lane_names),
                "ticktext": list(self.lane_names.values()),
                "tickfont": {"size": 12},
            },
            "annotations": self.annotations,
        }
        data = [*self.traces, *marks.box_traces(self.boxes), *legend_entries(self.legend.items())]
        return Picture(data, layout).figure()


def audio_figure(batch: AudioBatch, row: int = 0, first_waveform: int = 0, first_stream: int = 0) -> go.Figure:
    """Draw one row of the batch. Only a few waveforms and streams fit, so the last two arguments choose which."""
    planned_row = batch.plan.row_at(row)
    strip = TextStrip.from_row(batch.plan, planned_row)
    waveform_clips = planned_row.clips_with_waveform[first_waveform : first_waveform + WAVEFORMS_SHOWN]
    stream_clips = planned_row.clips_with_codes[first_stream : first_stream + STREAMS_SHOWN]

    canvas = _Canvas()
    if waveform_clips:
        _draw_waveforms(canvas, waveform_clips, batch, strip)
    _draw_text(canvas, strip)
    if stream_clips:
        _draw_streams(canvas, stream_clips, batch.plan.options, strip)
    if planned_row.labels is not None:
        canvas.legend["has a loss"] = marks.LOSS_COLOUR
    return canvas.figure()


def _draw_waveforms(canvas: _Canvas, clips: IndexedClips, batch: AudioBatch, strip: TextStrip) -> None:
    """Draw the waveforms side by side, with a ribbon from every chunk down to its placeholder."""
    titles_lane = canvas.add_lane(20)
    if any(len(clip.cuts) for _, clip in clips):
        cuts_lane = canvas.add_lane(16, "VAD cuts", gap_below=3)
    else:
        cuts_lane = canvas.add_lane(0, gap_below=3)
    waveform_lane = canvas.add_lane(84, "waveform", gap_below=3)
    chunks_lane = canvas.add_lane(22, "chunks")
    ribbons_lane = canvas.add_lane(54)

    waveforms = [clip.waveform for _, clip in clips if clip.waveform is not None]
    lengths = np.array([max(1, len(waveform)) for waveform in waveforms], dtype=float)
    shares = np.maximum(lengths / lengths.sum(), _MIN_WAVEFORM_SHARE)
    widths = shares / shares.sum() * (WIDTH - GAP * (len(clips) - 1))
    x_ranges = marks.side_by_side(widths.tolist())

    for (clip_index, clip), waveform, (left, right) in zip(clips, waveforms, x_ranges, strict=True):
        plot = waves.WaveformPlot(clip, waveform, batch.recordings.get(waveform), (left, right))
        envelope_traces, has_dropped_audio = plot.envelope_traces(waveform_lane)
        canvas.traces += envelope_traces
        ribbons = [
            (chunks_x_range, strip.x_range(clip.slots[first], clip.slots[last]))
            for first, last, chunks_x_range in plot.chunk_groups()
        ]
        canvas.traces.append(ribbons_trace(ribbons[0::2], ribbons_lane, _DARK_RIBBON))
        canvas.traces.append(ribbons_trace(ribbons[1::2], ribbons_lane, _LIGHT_RIBBON))
        canvas.boxes += plot.cut_boxes(cuts_lane)
        canvas.boxes += plot.chunk_boxes(chunks_lane)

        short_title = f"clip {clip_index} · {len(waveform) / waveform.sample_rate:,.2f} s"
        long_title = f"{short_title} · {pluralize(len(waveform), 'sample')} in {pluralize(len(clip.chunks), 'chunk')}"
        title = marks.first_that_fits([long_title, short_title], right - left, default=short_title)
        canvas.annotations.append(annotation(title, left, middle(titles_lane)))
        if plot.is_sketch:
            canvas.legend["sketch: only the length is known"] = waves.SKETCH_COLOUR
        if has_dropped_audio:
            canvas.legend["in no chunk"] = waves.DROPPED_COLOUR


def _draw_text(canvas: _Canvas, strip: TextStrip) -> None:
    ids_lane = canvas.add_lane(30, "input_ids", gap_below=2)
    labels_lane = canvas.add_lane(0) if strip.labels is None else canvas.add_lane(24, "label_ids")
    canvas.boxes += strip.boxes(ids_lane, labels_lane)
    canvas.legend |= strip.legend()


def _draw_streams(canvas: _Canvas, clips: IndexedClips, options: Options, strip: TextStrip) -> None:
    """Draw the code streams side by side and centred, with a ribbon from every clip's placeholders down to its grid."""
    grids = [staircase.Staircase.from_clip(clip, options, _STREAM_COLUMNS // len(clips)) for _, clip in clips]
    column_counts = [max(1, len(grid.columns)) for grid in grids]
    codebooks = max(len(grid.ids) for grid in grids)
    available_width = WIDTH - GAP * (len(clips) - 1)
    cell_width = min(_MAX_COLUMN_WIDTH, available_width / sum(column_counts))
    cell_height = min(_MAX_CODEBOOK_HEIGHT, _MAX_GRID_HEIGHT / codebooks)
    margin = (available_width - sum(column_counts) * cell_width) / 2
    x_ranges = marks.side_by_side([count * cell_width for count in column_counts], left=margin)

    ribbons_lane = canvas.add_lane(40)
    titles_lane = canvas.add_lane(22)
    # Where cells are too small for a label each, only every few are labelled.
    codebooks_per_label = math.ceil(_LINE_HEIGHT / cell_height)
    for codebook in range(codebooks):
        canvas.add_lane(cell_height, f"codebook {codebook}" if codebook % codebooks_per_label == 0 else "")
    numbers_lane = canvas.add_lane(18, "column")
    grid_top, grid_bottom = titles_lane[1], numbers_lane[0]

    for (clip_index, clip), grid, x_range in zip(clips, grids, x_ranges, strict=True):
        left, right = x_range
        if len(clip.slots):
            ribbon = (strip.x_range(clip.slots[0], clip.slots[-1]), x_range)
            canvas.traces.append(ribbons_trace([ribbon], ribbons_lane, _LIGHT_RIBBON))
        canvas.boxes += grid.boxes(left, grid_top, cell_width, cell_height)
        titles = grid.titles(clip_index)
        title = marks.first_that_fits(titles, right - left + GAP, default=titles[-1])
        canvas.annotations.append(annotation(title, middle(x_range), middle(titles_lane), "center"))

        for drawn_column, column in enumerate(grid.columns.tolist()):
            x = left + (drawn_column + 0.5) * cell_width
            label_width = _DIGIT_WIDTH * len(str(grid.columns[-1])) + 4
            if column == staircase.SKIPPED:
                canvas.annotations.append(annotation("…", x, (grid_top + grid_bottom) / 2, "center", size=18))
            elif drawn_column % math.ceil(label_width / cell_width) == 0:
                canvas.annotations.append(annotation(str(column), x, middle(numbers_lane), "center", size=10))
    canvas.legend |= {
        "code": staircase.CODE_COLOUR,
        "stream BOS": staircase.BOS_COLOUR,
        "stream EOS": staircase.EOS_COLOUR,
    }
