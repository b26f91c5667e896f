"""A row for each supertoken: its action slots, then its frame's patches."""

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout import Loss, Modality
from seqviz.core.layout.items import grids_of
from seqviz.figures.kit import style
from seqviz.systems.cosmos.packing.packer import Pack
from seqviz.systems.cosmos.packing.segments import NULL_SLOT

_LOOKS = {
    "null slot": style.SILVER,
    "action (always clean)": style.MODALITY_COLOURS[Modality.ACTION],
    "clean patches": "#f6dda6",  # opaque, so that its label reads in both themes
    "noisy patches, with loss": style.MODALITY_COLOURS[Modality.VISION],
}
_MOST_SLOTS = 64
_LABELLED_SLOTS = 8


def supertoken_figure(pack: Pack, sample: int, frames: range) -> go.Figure:
    """Times are counted from the clock at which the sample's media start."""
    layout, table, slots = pack.layout, pack.layout.segments, pack.media.action_slots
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
        cells["noisy patches, with loss" if noisy else "clean patches"].append((frame, 1.01 * bool(slots), 0.75, text))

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
                text=texts if "patches" in name or slots <= _LABELLED_SLOTS else None,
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
