"""The three parts of the audio figure, one above the other."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout.naming import pluralize
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import Range, ribbons_trace
from seqviz.figures.kit.picture import Json, Picture, fixed_legend, legend_entries
from seqviz.systems.audio.collation import Clip
from seqviz.systems.audio.figures import marks, staircase, text, waves
from seqviz.systems.audio.figures.marks import GAP, SOUND, WIDTH, Box, note
from seqviz.systems.audio.laid_out import AudioBatch
from seqviz.systems.audio.options import Options

WAVEFORMS_SHOWN, STREAMS_SHOWN = 4, 2

Numbered = Sequence[tuple[int, Clip]]
_COLUMNS, _WIDEST_COLUMN = 40, 56
_GRID_HEIGHT, _TALLEST_CODEBOOK = 224, 30
_NARROWEST_WAVE = 0.18
_LEGEND = 58


@dataclass
class _Sheet:
    """What has been drawn so far, from the top down."""

    y: float = 0
    traces: list[Json] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    notes: list[Json] = field(default_factory=list)
    names: dict[float, str] = field(default_factory=dict)
    legend: dict[str, str] = field(default_factory=dict)

    def lane(self, height: float, name: str = "", below: float = 0) -> Range:
        top, self.y = self.y, self.y + height + below
        if name:
            self.names[top + height / 2] = f"{name}  "
        return top, top + height


def audio_figure(batch: AudioBatch, row: int = 0, first_waveform: int = 0, first_stream: int = 0) -> go.Figure:
    """Draws a few of the row's waveforms and streams, from these on."""
    plan, sheet = batch.plan, _Sheet()
    own, strip = plan.row(row), text.Strip.of(plan, plan.row(row))
    if heard := own.encoded_clips[first_waveform : first_waveform + WAVEFORMS_SHOWN]:
        _waveforms(sheet, heard, batch, strip)
    lanes = (
        sheet.lane(30, "input_ids", 2),
        sheet.lane(0 if own.labels is None else 24, "label_ids" * (own.labels is not None)),
    )
    sheet.boxes += strip.boxes(*lanes)
    present = np.unique(strip.kinds)
    sheet.legend |= {name: colour for kind, (name, colour) in enumerate(text.KINDS.items()) if kind in present}
    if coded := own.coded_clips[first_stream : first_stream + STREAMS_SHOWN]:
        _streams(sheet, coded, plan.options, strip)
    if own.labels is not None:
        sheet.legend["has a loss"] = marks.LOSS
    fixed = {"showgrid": False, "automargin": False, "fixedrange": True}
    layout = style.base_layout(int(sheet.y) + 24 + _LEGEND) | {
        "margin": {"l": 92, "r": 12, "t": 24, "b": _LEGEND, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-6 / sheet.y),
        "xaxis": {"range": [-2, WIDTH + 2], "visible": False, "minallowed": -2, "maxallowed": WIDTH + 2},
        "yaxis": fixed
        | {"range": [sheet.y, 0], "tickvals": list(sheet.names), "ticktext": list(sheet.names.values())}
        | {"tickfont": {"size": 12}},
        "annotations": sheet.notes,
    }
    data = [*sheet.traces, *marks.box_traces(sheet.boxes), *legend_entries(sheet.legend.items())]
    return Picture(data, layout).figure()


def _waveforms(sheet: _Sheet, clips: Numbered, batch: AudioBatch, strip: text.Strip) -> None:
    titles, has_cuts = sheet.lane(20), any(len(clip.cuts) for _, clip in clips)
    cuts_lane = sheet.lane(16 * has_cuts, "VAD cuts" * has_cuts, 3)
    wave_lane, chunks_lane, ribbons = sheet.lane(84, "waveform", 3), sheet.lane(22, "chunks"), sheet.lane(54)
    waveforms = [clip.waveform for _, clip in clips if clip.waveform is not None]
    lengths = np.array([max(1, len(waveform)) for waveform in waveforms], dtype=float)
    shares = np.maximum(lengths / lengths.sum(), _NARROWEST_WAVE)
    places = marks.side_by_side((shares / shares.sum() * (WIDTH - GAP * (len(clips) - 1))).tolist())
    for (number, clip), waveform, across in zip(clips, waveforms, places, strict=True):
        wave = waves.Wave(clip, waveform, batch.recordings.get(waveform), across)
        traces, dropped = wave.traces(wave_lane)
        ends = [(top, strip.across(clip.slots[first], clip.slots[last])) for first, last, top in wave.groups()]
        # Neighbours differ in shade, or they would read as one ribbon.
        shades = [style.translucent(SOUND, alpha) for alpha in (0.34, 0.17)]
        sheet.traces += traces + [ribbons_trace(ends[n::2], ribbons, shade) for n, shade in enumerate(shades)]
        sheet.boxes += wave.boxes(cuts_lane, chunks_lane)
        name = f"clip {number} · {len(waveform) / waveform.sample_rate:,.2f} s"
        sizes = f"{name} · {pluralize(len(waveform), 'sample')} in {pluralize(len(clip.chunks), 'chunk')}"
        sheet.notes.append(note(marks.fitting([sizes, name], across[1] - across[0]), across[0], sum(titles) / 2))
        sheet.legend |= {"sketch: only the length is known": waves.SKETCH} if wave.is_sketch else {}
        sheet.legend |= {"in no chunk": waves.DROPPED} if dropped else {}


def _streams(sheet: _Sheet, clips: Numbered, options: Options, strip: text.Strip) -> None:
    stairs = [staircase.Staircase.of(clip, options, _COLUMNS // len(clips)) for _, clip in clips]
    columns, codebooks = [max(1, len(each.columns)) for each in stairs], max(len(each.ids) for each in stairs)
    gaps = GAP * (len(clips) - 1)
    cell = min(_WIDEST_COLUMN, (WIDTH - gaps) / sum(columns)), min(_TALLEST_CODEBOOK, _GRID_HEIGHT / codebooks)
    places = marks.side_by_side([count * cell[0] for count in columns], (WIDTH - gaps - sum(columns) * cell[0]) / 2)
    ribbons, titles = sheet.lane(40), sheet.lane(22)
    step = int(np.ceil(14 / cell[1]))
    for codebook in range(codebooks):
        sheet.lane(cell[1], f"codebook {codebook}" * (codebook % step == 0))
    numbers = sheet.lane(18, "column")
    for (number, clip), each, across in zip(clips, stairs, places, strict=True):
        if len(clip.slots):
            ends = [(strip.across(clip.slots[0], clip.slots[-1]), across)]
            sheet.traces.append(ribbons_trace(ends, ribbons, style.translucent(SOUND, 0.17)))
        sheet.boxes += each.boxes(across[0], titles[1], cell)
        title = marks.fitting(each.titles(number), across[1] - across[0] + GAP)
        sheet.notes.append(note(title, sum(across) / 2, sum(titles) / 2, "center"))
        for place, column in enumerate(each.columns.tolist()):
            x = across[0] + (place + 0.5) * cell[0]
            if column == staircase.SKIPPED:
                sheet.notes.append(note("…", x, (titles[1] + numbers[0]) / 2, "center", 18))
            elif place % int(np.ceil((7 * len(str(each.columns[-1])) + 4) / cell[0])) == 0:
                sheet.notes.append(note(str(column), x, sum(numbers) / 2, "center", 10))
    sheet.legend |= {"code": staircase.CODE, "stream BOS": staircase.BOS, "stream EOS": staircase.EOS}
