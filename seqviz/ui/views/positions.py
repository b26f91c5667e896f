"""The Positions page: position ids along the sequence, on each frame's grid, over time, and as rotary angles."""

from dataclasses import replace

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.layout import Modality
from seqviz.core.layout.items import grids_of
from seqviz.core.layout.naming import describe_token, pluralize
from seqviz.core.layout.timeline import drift, head_start, target_video
from seqviz.core.registry import Default
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.clocks import clocks_figure, rotary_figure, rotary_tokens
from seqviz.figures.views.layers import layer_name
from seqviz.figures.views.positions import Positions, sequence_picture
from seqviz.figures.views.space import grid_figure, space_figure
from seqviz.figures.views.words import decoder_for
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.layers import layer_picker
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.scales import scale_row
from seqviz.ui.widgets.viewer import live_chart

_SEQUENCE = "Sequence and frames"
_VIEWS = (_SEQUENCE, "Clocks", "3D", "Rotary angles")
_SAMPLE_TO_OFFER = Default("positions.sample")


@widgets.panel
def positions_panel(batch: Batch) -> None:
    layout, positions = batch.layout, Positions.of(batch)
    if positions.assumed and not _wants_assumed_positions():
        widgets.show_findings(batch.findings, "positions")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        view = choices.tabs("positions", _VIEWS)
        sample = choices.number("Sample", "in_sample", 0, layout.sample_count - 1, 0)
        if len(batch.distinct_layers) > 1:
            layer_picker(batch)
        label = f"Take out the margin of {positions.margin:,g}"
        if positions.margin and view in (_SEQUENCE, "3D") and not choices.toggle(label, "less_margin", True):
            positions = replace(positions, margin=0)
    if len(batch.distinct_layers) > 1:
        _layer_note(batch, workspace().view.layer)
    if view == "Clocks":
        _clocks(batch, sample)
    elif view == "Rotary angles":
        _rotary(batch, sample)
    elif view == _SEQUENCE:
        _sequence(batch, positions)
        _frames(batch, sample)
    elif layout.position_rows >= 3 and layout.sample_count:
        st.caption("Drag to turn. Text runs along the diagonal; each frame is a sheet. Large grids are thinned evenly.")
        widgets.chart(space_figure(positions, layout.sample_span(sample)))
    else:
        shape = "two position rows, so its tokens lie in a plane"
        if layout.position_rows == 1:
            shape = "one position row, so its tokens lie on a line"
        widgets.nothing_here(f"This batch has {shape}.", _SAMPLE_TO_OFFER.value())
    widgets.show_findings(batch.findings, "positions")


def _wants_assumed_positions() -> bool:
    """Warn that the positions are assumed, and return whether the user wants them drawn anyway."""
    st.warning(
        "**The model's positions are not known.** This batch holds none, so the model makes its own. To see them, "
        "save the batch with its `position_ids`, or measure it with `seqviz.trace(model, batch)`.",
        icon=":material/help:",
    )
    return choices.toggle("Draw assumed positions instead, which may not be the model's", "assumed", False)


def _layer_note(batch: Batch, number: int) -> None:
    use = (
        f"Every attention layer is given the same positions, which are {batch.position_basis}."
        if batch.layer(number).kind == "attention"
        else "It has no attention to rotate; the positions below are those of the attention layers."
    )
    st.caption(widgets.plain(f"This is {layer_name(batch, number)}. {use}"))


def _sequence(batch: Batch, positions: Positions) -> None:
    by_segment = scale_row(positions.layout)

    def draw(width: int, _: int) -> Picture:
        span = workspace().view.spans(positions.layout.length)[1]
        return sequence_picture([positions], span, width, by_segment=by_segment, decoders=[decoder_for(batch)])

    live_chart("positions", draw, width=1150)


def _frames(batch: Batch, sample: int) -> None:
    items = grids_of(batch.layout, sample)
    if not items:
        st.caption(f"Sample {sample} has no image or video, and so no patch grid to draw.")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        item = items[choices.number("Item", "item", 0, len(items) - 1, len(items) - 1, label_visibility="collapsed")]
        title = st.container(width=380)
        frame = choices.number("Frame", "frame", 0, item.frames - 1, 0, slider=True, label_visibility="collapsed")
    with title:
        which = f", frame {frame} of {item.frames}" if item.frames > 1 else ""
        widgets.heading(f"Sample {sample}'s {item.kind.label}{which}", f"{item.height}×{item.width} patches")
    widgets.chart(grid_figure(batch.layout, item, frame), "grid", toolbar=False)


def _clocks(batch: Batch, sample: int) -> None:
    """Draw how fast each modality's time position advances, and how far it drifts from the video's."""
    timelines = batch.timelines(sample)
    if not timelines:
        widgets.nothing_here(
            "This sample has no video, actions or sound with a rate on an mRoPE clock.", _SAMPLE_TO_OFFER.value()
        )
        return
    cameras = [timeline for timeline in timelines if timeline.camera is not None]
    labels = ["each camera" if timeline in cameras else timeline.label for timeline in timelines]
    figures = {
        f"{label[0].upper()}{label[1:]}, positions a second": f"{timeline.speed:.4g}"
        for label, timeline in zip(labels, timelines, strict=True)
    }
    if len(cameras) > 1:
        figures["One instant, from camera to camera"] = f"{cameras[-1].times[0] - cameras[-2].times[0]:+.4g}"
    if video := target_video(timelines):
        for timeline in timelines:
            if timeline.modality is Modality.VISION:
                continue
            if at_start := head_start(timeline, video):
                figures[f"Start of {timeline.label}, from the video's"] = f"{at_start:+.4g}"
            ahead = round(drift(timeline, video), 3)
            figures[f"Drift of {timeline.label} after {timeline.seconds[-1]:.3g} s"] = (
                f"{ahead:+.4g}" if ahead else "none"
            )
    widgets.show_figures(figures)
    widgets.chart(clocks_figure(timelines), "clocks")


def _rotary(batch: Batch, sample: int) -> None:
    layout, rotary = batch.layout, batch.model_config.rotary(batch.layout.position_rows)
    start, stop = layout.sample_span(sample) if layout.sample_count else (0, layout.length)
    if start == stop:
        st.caption(f"Sample {sample} has no tokens.")
        return
    if rotary is None:
        line = "This batch does not state its model's head_dim, rope_theta and, for three rows, mrope_section."
        widgets.nothing_here(line, _SAMPLE_TO_OFFER.value())
        return
    first = choices.number("From token", "from", start, max(start, stop - 2), start, slider=True)
    tokens = rotary_tokens((first, max(stop, first + 1)))
    order = "interleaved" if rotary.interleaved else "chunked"
    sections = f", {order} sections {list(rotary.sections)}" if layout.position_rows == 3 else ""
    hint = f"head_dim {rotary.head_dim}, theta {rotary.theta:,.0f}{sections}"
    widgets.heading(f"{pluralize(len(tokens), 'token')} from {describe_token(layout, first)}", hint)
    widgets.chart(rotary_figure(layout, rotary, tokens), "rotary")
