"""The Reach page."""

import html

import numpy as np
import streamlit as st

from seqviz.analysis.attention.reach import NEVER, Reach, Sources, reach, sources
from seqviz.core.batch import Batch
from seqviz.core.layout import Layout
from seqviz.core.layout.items import grids_of
from seqviz.core.layout.naming import describe_token, percent, pluralize
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.run_lengths import Ints, ints
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.layers import layer_name
from seqviz.figures.views.reach import growth_figure, reach_frames_figure, reach_picture
from seqviz.figures.views.words import decoder_for
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.scales import scale_row
from seqviz.ui.widgets.token_picker import central_token, token_picker
from seqviz.ui.widgets.viewer import live_chart

_MOST_ITEMS = 4
# One layer would hide what a window lets through in the end.
_WHERE_NOT_STATED = 32


@widgets.panel
def reach_panel(batch: Batch) -> None:
    layout, space = batch.layout, workspace()
    token = central_token(layout) if space.view.query is None else space.view.query
    most = batch.num_layers if batch.knows_layers else _WHERE_NOT_STATED
    with st.container(horizontal=True, vertical_alignment="bottom"):
        token_picker(layout, token, "", lambda chosen: space.look(query=chosen))
        layers = choices.number("After this many layers", "layers", 1, most, most, slider=True)
    found = space.latest("reach", (token, batch), lambda: reach([batch.mask(n) for n in range(most)], token))
    reached = found.within(layers)

    left, right = st.columns([7, 4], gap="medium")
    with left:
        _pictures(batch, found, layers, reached)
    with right:
        _answers(batch, found, layers, reached)
        _connection(layout, found)
        widgets.chart(growth_figure(found, layers), "growth", toolbar=False)


def _sample_of(layout: Layout, token: int) -> int:
    return int(layout.segments.sample[layout.tokens(token).segment[0]])


def _pictures(batch: Batch, found: Reach, layers: int, reached: Ints) -> None:
    """The token's own frames first, if it has any; then the sequence; then the other frames that it may read."""
    layout, space = batch.layout, workspace()
    samples = np.unique(layout.segments.sample[layout.tokens(reached).segment])[:_MOST_ITEMS]
    shown = dict.fromkeys([_sample_of(layout, found.token), *samples.tolist()])
    items = [item for sample in shown for item in grids_of(layout, sample)]
    items.sort(key=lambda item: item.place_of(found.token) is None)
    above, sequence, below = st.container(), st.container(gap="xsmall"), st.container()
    for item in items[:_MOST_ITEMS]:
        with below if item.place_of(found.token) is None else above:
            widgets.heading(f"Sample {item.sample}'s {item.kind.label}", "by the layers that it takes to get here")
            key = f"reach-item-{item.starts[0]}"
            widgets.chart(reach_frames_figure(found, item, layers, space.view.key), key, toolbar=False)
    if len(items) > _MOST_ITEMS:
        below.caption(f"{_MOST_ITEMS} of {len(items)} images and clips are drawn. The sequence covers them all.")
    with sequence:
        widgets.heading("Along the sequence", "scroll to zoom, and click to choose the token")
        by_segment = scale_row(layout)

        def draw(width: int, _: int) -> Picture:
            span = space.view.spans(layout.length)[1]
            return reach_picture(found, layout, layers, span, width, by_segment, decoder_for(batch))

        live_chart("reach", draw, width=620, on_click=lambda _, token, __: space.look(query=token))


def _answers(batch: Batch, found: Reach, layers: int, reached: Ints) -> None:
    layout = batch.layout
    sample, kinds = _sample_of(layout, found.token), sources(layout, found.token, reached)
    widgets.heading(describe_token(layout, found.token))
    figures = {f"Within reach after {pluralize(layers, 'layer')}": f"{len(reached):,}"}
    if sample != NO_SAMPLE:
        size = int(layout.segments.length[layout.segments.sample == sample].sum())
        figures["Of its sample"] = percent(len(kinds.own), size)
    widgets.show_figures(figures)
    if not batch.knows_layers:
        st.caption(f"The batch does not say how many layers its model has, so up to {found.layers} alike are assumed.")
    elif len(batch.distinct_layers) > 1:
        st.caption(widgets.plain(f"The last of these is {layer_name(batch, layers - 1)}."))
    within = f"within {pluralize(layers, 'layer')}"
    if sample == NO_SAMPLE:
        read = pluralize(len(kinds.foreign), "real token")
        _verdict("This token is padding.", f"It belongs to no sample, and has no future. It reads {read} {within}.")
        return
    question, later = "Can the future leak in?", np.union1d(kinds.later_frames, kinds.later_parts)
    if len(later):
        _verdict(question, f"Yes: {_future(layout, found.token, kinds)}. {_first(batch, found, later)}", "sv-warning")
    else:
        apart = ", beyond its own frame," * _in_a_grid(layout, found.token)
        _verdict(question, f"No: nothing later in its sample{apart} reaches it {within}.")
    if len(kinds.foreign):
        answer = f"Yes: {pluralize(len(kinds.foreign), 'foreign token')}. {_first(batch, found, kinds.foreign)}"
        _verdict("Can another sample?", answer, "sv-error")
    else:
        _verdict("Can another sample?", f"No, not to this token {within}.")


def _in_a_grid(layout: Layout, token: int) -> bool:
    return layout.kinds[layout.segments.kind[layout.tokens(token).segment[0]]].grid


def _future(layout: Layout, token: int, kinds: Sources) -> str:
    """For example "920 tokens of later frames, and 12 of what follows in its sample (text)"."""
    parts = []
    if count := len(kinds.later_frames):
        framed = _in_a_grid(layout, token)
        parts.append(f"{pluralize(count, 'token')} of later frames" if framed else pluralize(count, "later token"))
    if count := len(kinds.later_parts):
        codes = np.unique(layout.segments.kind[layout.tokens(kinds.later_parts).segment])
        labels = list(dict.fromkeys(layout.kinds[code].label for code in codes))
        named = ", ".join(labels[:3]) + ", …" * (len(labels) > 3)
        parts.append(f"{pluralize(count, 'token')} further on in its sample ({named})")
    return ", and ".join(parts)


def _first(batch: Batch, found: Reach, tokens: Ints) -> str:
    first = int(tokens[found.depths(tokens).argmin()])
    depth = int(found.depths(ints(first)))
    arrival = f" It arrives with {layer_name(batch, depth - 1)}." if len(batch.distinct_layers) > 1 else ""
    return f"The first, after {pluralize(depth, 'layer')}, is {describe_token(batch.layout, first)}.{arrival}"


def _verdict(question: str, answer: str, look: str = "") -> None:
    st.html(f'<p class="sv-verdict {look}"><b>{question}</b> {html.escape(answer)}</p>')


def _connection(layout: Layout, found: Reach) -> None:
    space = workspace()
    other = space.view.key
    answer = "Choose a second token below, or click a cell on Mask."
    if other is not None:
        depth, name = int(found.depths(ints(other))), describe_token(layout, other)
        when = (
            f"never does, in {pluralize(found.layers, 'layer')}"
            if depth == NEVER
            else f"does after {pluralize(depth, 'layer')}"
        )
        answer = f"{name[0].upper()}{name[1:]} {when}." if depth else "That is the token itself."
    _verdict("Does one token ever reach it?", answer)
    with st.expander("Choose the other token"), st.container(horizontal=True):
        token_picker(layout, found.token if other is None else other, "other", lambda chosen: space.look(key=chosen))
