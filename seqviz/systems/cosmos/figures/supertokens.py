"""A row for each supertoken: its action slots, then its frame's patches."""

import numpy as np
import plotly.graph_objects as go

from seqviz.core.batch import Batch
from seqviz.core.layout import Layout, Loss, Modality
from seqviz.core.layout.items import grids_of
from seqviz.figures.kit import style
from seqviz.systems.cosmos.packing.packer import Pack
from seqviz.systems.cosmos.packing.samples import SlotCase
from seqviz.systems.cosmos.packing.segments import NULL_SLOT

_CLEAN, _NOISY = "clean patches", "noisy patches, with loss"
_LOOKS = {
    "null slot": style.SILVER,
    "action (always clean)": style.MODALITY_COLOURS[Modality.ACTION],
    _CLEAN: "#f6dda6",  # opaque, so that its label reads in both themes
    _NOISY: style.MODALITY_COLOURS[Modality.VISION],
}
_PATCHES = (_CLEAN, _NOISY)
_MOST_SLOTS = 64
_LABELLED_SLOTS = 8


def has_supertokens(batch: Batch) -> bool:
    """Whether seqviz packed this batch's video as supertokens. A saved one says so in its model config."""
    if pack := batch.part(Pack):
        return pack.options.video_temporal_causal
    return batch.position_basis == "specified" and bool(batch.model_config.video_temporal_causal)


def action_slots(layout: Layout, sample: int) -> int:
    """Count the action slots in each supertoken of a sample. They are the segment before a frame's patches."""
    table = layout.segments
    before = grids_of(layout, sample)[0].segments[0] - 1
    has_slots = before >= 0 and table.sample[before] == sample and table.modality[before] == Modality.ACTION
    return int(table.length[before]) if has_slots else 0


def slot_case(layout: Layout, sample: int) -> SlotCase | None:
    """Tell from a layout of supertokens what a sample's slots hold. A sample without vision has no case."""
    clips = grids_of(layout, sample)
    if not clips:
        return None
    if not action_slots(layout, sample):
        return SlotCase.NO_SLOTS
    # Each frame is one segment, and its slots are the segment before it.
    is_null = [layout.kinds[kind] == NULL_SLOT for kind in layout.segments.kind[clips[0].segments - 1]]
    if all(is_null):
        return SlotCase.NO_ACTIONS_YET
    if is_null[0]:
        return SlotCase.TRAINING
    return SlotCase.STEP if clips[0].frames == 1 else SlotCase.CONTINUATION


def supertoken_figure(layout: Layout, sample: int, frames: range) -> go.Figure:
    """Times are counted from the clock at which the sample's media start."""
    table, slots = layout.segments, action_slots(layout, sample)
    clip = grids_of(layout, sample)[0]
    origin, drawn = float(table.clock[clip.segments[0]]), min(slots, _MOST_SLOTS)
    cells: dict[str, list[tuple[int, float, float, str]]] = {name: [] for name in _LOOKS}
    for frame in frames:
        start, stop = clip.frame_span(frame)
        tokens = layout.tokens(np.append(np.arange(start - slots, start - slots + drawn), start))
        *slot_times, time = (layout.positions(tokens)[0].astype(np.float64) - origin).round(3).tolist()
        for slot, slot_time in enumerate(slot_times):
            is_null = layout.kinds[table.kind[tokens.segment[slot]]] == NULL_SLOT
            what = ("null, value zeroed" if frame == 0 else "null") if is_null else f"action {tokens.frame[slot]}"
            text = f"<b>{what}</b><br>#{tokens.index[slot]:,} · time {slot_time:+g}"
            cells["null slot" if is_null else "action (always clean)"].append((frame, slot / drawn, 1 / drawn, text))
        segment = tokens.segment[-1]
        noisy = table.loss[segment] == Loss.MSE
        state = f"MSE loss at timestep {table.timestep[segment]:g}" if noisy else "clean, no loss"
        text = f"<b>{clip.height}×{clip.width} patches, {state}</b><br>#{start:,}–{stop - 1:,} · time {time:+g}"
        cells[_NOISY if noisy else _CLEAN].append((frame, 1.01 * bool(slots), 0.75, text))

    figure = go.Figure()
    for name, members in cells.items():
        if members:
            rows, lefts, widths, texts = zip(*members, strict=True)
            figure.add_bar(
                name=name,
                y=rows,
                base=lefts,
                x=np.array(widths) - 0.004,
                orientation="h",
                marker_color=_LOOKS[name],
                text=texts if name in _PATCHES or slots <= _LABELLED_SLOTS else None,
                textposition="inside",
                insidetextanchor="middle",
                textfont={"size": 12, "color": style.ink(_LOOKS[name])},
                textangle=0,
                hovertext=texts,
                hoverinfo="text",
            )
    return style.styled(
        figure,
        height=70 + len(frames) * (64 if len(frames) <= 6 else 38),
        barmode="overlay",
        bargap=0.08,
        showlegend=True,
        margin={"l": 70, "r": 0, "t": 36, "b": 34},
        xaxis={
            "showticklabels": False,
            "showgrid": False,
            "fixedrange": True,
            "title": f"token order within a supertoken → (# is the token index; times count from {origin:,.9g})",
        },
        yaxis={
            "range": [frames.stop - 0.5, frames.start - 0.5],
            "tickvals": list(frames),
            "ticktext": [f"frame {frame} " for frame in frames],
            "showgrid": False,
            "fixedrange": True,
        },
    )
