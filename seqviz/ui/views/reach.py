"""The Reach page: which tokens can influence a chosen token, and after how many layers."""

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
# The depth to assume for a model that states none. One layer would hide how far a sliding window reaches in the end.
_ASSUMED_LAYERS = 32


@widgets.panel
def reach_panel(batch: Batch) -> None:
    layout, space = batch.layout, workspace()
    token = central_token(layout) if space.view.query is None else space.view.query
    max_layers = batch.num_layers if batch.knows_layers else _ASSUMED_LAYERS
    with st.container(horizontal=True, vertical_alignment="bottom"):
        token_picker(layout, token, "", lambda chosen: space.look(query=chosen))
        layers = choices.number("After this many layers", "layers", 1, max_layers, max_layers, slider=True)
    token_reach = space.latest(
        "reach", (token, batch), lambda: reach([batch.mask(layer) for layer in range(max_layers)], token)
    )
    reached = token_reach.within(layers)

    left, right = st.columns([7, 4], gap="medium")
    with left:
        _pictures(batch, token_reach, layers, reached)
    with right:
        _answers(batch, token_reach, layers, reached)
        _connection(layout, token_reach)
        widgets.chart(growth_figure(token_reach, layers), "growth", toolbar=False)


def _sample_of(layout: Layout, token: int) -> int:
    return int(layout.segments.sample[layout.tokens(token).segment[0]])


def _pictures(batch: Batch, token_reach: Reach, layers: int, reached: Ints) -> None:
    """Draw the token's image or clip if it is in one, then the sequence, then the other frames that reach it."""
    layout, space = batch.layout, workspace()
    samples = np.unique(layout.segments.sample[layout.tokens(reached).segment])[:_MOST_ITEMS]
    shown = dict.fromkeys([_sample_of(layout, token_reach.token), *samples.tolist()])
    items = [item for sample in shown for item in grids_of(layout, sample)]
    items.sort(key=lambda item: item.place_of(token_reach.token) is None)
    above, sequence, below = st.container(), st.container(gap="xsmall"), st.container()
    for item in items[:_MOST_ITEMS]:
        with below if item.place_of(token_reach.token) is None else above:
            widgets.heading(f"Sample {item.sample}'s {item.kind.label}", "by the layers that it takes to get here")
            key = f"reach-item-{item.starts[0]}"
            widgets.chart(reach_frames_figure(token_reach, item, layers, space.view.key), key, toolbar=False)
    if len(items) > _MOST_ITEMS:
        below.caption(f"{_MOST_ITEMS} of {len(items)} images and clips are drawn. The sequence covers them all.")
    with sequence:
        widgets.heading("Along the sequence", "scroll to zoom, and click to choose the token")
        by_segment = scale_row(layout)

        def draw(width: int, _: int) -> Picture:
            span = space.view.spans(layout.length)[1]
            return reach_picture(token_reach, layout, layers, span, width, by_segment, decoder_for(batch))

        live_chart("reach", draw, width=620, on_click=lambda _, token, __: space.look(query=token))


def _answers(batch: Batch, token_reach: Reach, layers: int, reached: Ints) -> None:
    """Say how many tokens reach the chosen one, and whether any of them is later or in another sample."""
    layout = batch.layout
    sample = _sample_of(layout, token_reach.token)
    origins = sources(layout, token_reach.token, reached)
    widgets.heading(describe_token(layout, token_reach.token))
    figures = {f"Within reach after {pluralize(layers, 'layer')}": f"{len(reached):,}"}
    if sample != NO_SAMPLE:
        size = int(layout.segments.length[layout.segments.sample == sample].sum())
        figures["Of its sample"] = percent(len(origins.own), size)
    widgets.show_figures(figures)
    if not batch.knows_layers:
        st.caption(
            f"The batch does not say how many layers its model has, so up to {token_reach.layers} alike are assumed."
        )
    elif len(batch.distinct_layers) > 1:
        st.caption(widgets.plain(f"The last of these is {layer_name(batch, layers - 1)}."))
    within = f"within {pluralize(layers, 'layer')}"
    if sample == NO_SAMPLE:
        read = pluralize(len(origins.foreign), "real token")
        _verdict("This token is padding.", f"It belongs to no sample, and has no future. It reads {read} {within}.")
        return
    question = "Can the future leak in?"
    later = np.union1d(origins.later_frames, origins.later_parts)
    if len(later):
        later_tokens = _describe_later_tokens(layout, token_reach.token, origins)
        answer = f"Yes: {later_tokens}. {_describe_first_arrival(batch, token_reach, later)}"
        _verdict(question, answer, "sv-warning")
    else:
        apart = ", beyond its own frame," if _in_a_grid(layout, token_reach.token) else ""
        _verdict(question, f"No: nothing later in its sample{apart} reaches it {within}.")
    if len(origins.foreign):
        first_arrival = _describe_first_arrival(batch, token_reach, origins.foreign)
        answer = f"Yes: {pluralize(len(origins.foreign), 'foreign token')}. {first_arrival}"
        _verdict("Can another sample?", answer, "sv-error")
    else:
        _verdict("Can another sample?", f"No, not to this token {within}.")


def _in_a_grid(layout: Layout, token: int) -> bool:
    return layout.kinds[layout.segments.kind[layout.tokens(token).segment[0]]].grid


def _describe_later_tokens(layout: Layout, token: int, origins: Sources) -> str:
    """Describe the later tokens that reach this one, such as "920 tokens of later frames"."""
    parts = []
    if count := len(origins.later_frames):
        framed = _in_a_grid(layout, token)
        parts.append(f"{pluralize(count, 'token')} of later frames" if framed else pluralize(count, "later token"))
    if count := len(origins.later_parts):
        codes = np.unique(layout.segments.kind[layout.tokens(origins.later_parts).segment])
        labels = list(dict.fromkeys(layout.kinds[code].label for code in codes))
        named = ", ".join(labels[:3])
        if len(labels) > 3:
            named += ", …"
        parts.append(f"{pluralize(count, 'token')} further on in its sample ({named})")
    return ", and ".join(parts)


def _describe_first_arrival(batch: Batch, token_reach: Reach, tokens: Ints) -> str:
    """Say which of these tokens is the first to reach the chosen one, and after how many layers."""
    first = int(tokens[token_reach.depths(tokens).argmin()])
    depth = int(token_reach.depths(ints(first)))
    arrival = f" It arrives with {layer_name(batch, depth - 1)}." if len(batch.distinct_layers) > 1 else ""
    return f"The first, after {pluralize(depth, 'layer')}, is {describe_token(batch.layout, first)}.{arrival}"


def _verdict(question: str, answer: str, css_class: str = "") -> None:
    st.html(f'<p class="sv-verdict {css_class}"><b>{question}</b> {html.escape(answer)}</p>')


def _connection(layout: Layout, token_reach: Reach) -> None:
    """Draw the choice of a second token, and say whether it ever reaches the chosen one."""
    space = workspace()
    other = space.view.key
    answer = "Choose a second token below, or click a cell on Mask."
    if other is not None:
        depth, name = int(token_reach.depths(ints(other))), describe_token(layout, other)
        subject = name[0].upper() + name[1:]
        if depth == 0:
            answer = "That is the token itself."
        elif depth == NEVER:
            answer = f"{subject} never does, in {pluralize(token_reach.layers, 'layer')}."
        else:
            answer = f"{subject} does after {pluralize(depth, 'layer')}."
    _verdict("Does one token ever reach it?", answer)
    with st.expander("Choose the other token"), st.container(horizontal=True):
        token_picker(
            layout, token_reach.token if other is None else other, "other", lambda chosen: space.look(key=chosen)
        )
