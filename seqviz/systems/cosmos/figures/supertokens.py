"""Draw a sample's supertokens. A supertoken is one latent frame: its action slots, followed by its patches."""

import numpy as np
import plotly.graph_objects as go

from seqviz.core.batch import Batch
from seqviz.core.layout import Layout, Loss, Modality
from seqviz.core.layout.items import grids_of
from seqviz.figures.kit import style
from seqviz.systems.cosmos.packing.packer import Pack
from seqviz.systems.cosmos.packing.samples import SlotCase
from seqviz.systems.cosmos.packing.segments import NULL_SLOT

# The names in the legend.
_NULL = "null slot"
_ACTION = "action (always clean)"
_CLEAN = "clean patches"
_NOISY = "noisy patches, with loss"
_COLOURS = {
    _NULL: style.SILVER,
    _ACTION: style.MODALITY_COLOURS[Modality.ACTION],
    _CLEAN: "#f6dda6",  # opaque, so that its label reads in both themes
    _NOISY: style.MODALITY_COLOURS[Modality.VISION],
}
_PATCHES = (_CLEAN, _NOISY)
_MOST_SLOTS = 64
_LABELLED_SLOTS = 8

# One rectangle of the figure: its frame, its left edge, its width and its text. A row's slots span 0 to 1.
_Cell = tuple[int, float, float, str]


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
    """Work out from the layout what a sample's action slots hold. Return None for a sample without vision."""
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


def _cells(layout: Layout, sample: int, frames: range, origin: float) -> dict[str, list[_Cell]]:
    """Lay out the slots and patches of these frames, by their name in the legend. Times count from `origin`."""
    table = layout.segments
    slots = action_slots(layout, sample)
    clip = grids_of(layout, sample)[0]
    drawn_slots = min(slots, _MOST_SLOTS)
    patches_left = 1.01 if slots else 0.0
    cells: dict[str, list[_Cell]] = {name: [] for name in _COLOURS}
    for frame in frames:
        start, stop = clip.frame_span(frame)
        # The slots that are drawn, and then the frame's first patch.
        tokens = layout.tokens(np.append(np.arange(start - slots, start - slots + drawn_slots), start))
        *slot_times, time = (layout.positions(tokens)[0].astype(np.float64) - origin).round(3).tolist()
        for slot, slot_time in enumerate(slot_times):
            is_null = layout.kinds[table.kind[tokens.segment[slot]]] == NULL_SLOT
            if not is_null:
                content = f"action {tokens.frame[slot]}"
            elif frame == 0:
                content = "null, zeroed"
            else:
                content = "null"
            text = f"<b>{content}</b><br>#{tokens.index[slot]:,} · time {slot_time:+g}"
            cells[_NULL if is_null else _ACTION].append((frame, slot / drawn_slots, 1 / drawn_slots, text))
        segment = tokens.segment[-1]
        noisy = table.loss[segment] == Loss.MSE
        state = f"MSE loss at timestep {table.timestep[segment]:g}" if noisy else "clean, no loss"
        text = f"<b>{clip.height}×{clip.width} patches, {state}</b><br>#{start:,}–{stop - 1:,} · time {time:+g}"
        cells[_NOISY if noisy else _CLEAN].append((frame, patches_left, 0.75, text))
    return cells


def supertoken_figure(layout: Layout, sample: int, frames: range) -> go.Figure:
    """Draw one row for each of these frames. Times count from the position at which the sample's media start."""
    slots = action_slots(layout, sample)
    first_segment = grids_of(layout, sample)[0].segments[0]
    origin = float(layout.segments.clock[first_segment])
    figure = go.Figure()
    for name, cells in _cells(layout, sample, frames, origin).items():
        if cells:
            rows, lefts, widths, texts = zip(*cells, strict=True)
            figure.add_bar(
                name=name,
                y=rows,
                base=lefts,
                x=np.array(widths) - 0.004,
                orientation="h",
                marker_color=_COLOURS[name],
                text=texts if name in _PATCHES or slots <= _LABELLED_SLOTS else None,
                textposition="inside",
                insidetextanchor="middle",
                textfont={"size": 12, "color": style.ink(_COLOURS[name])},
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
