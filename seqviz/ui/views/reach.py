"""The Reach page."""

import html

import numpy as np
import streamlit as st

from seqviz.attention.reach import NEVER, Reach, reach
from seqviz.batch import Batch
from seqviz.figures.views.reach import growth_figure, reach_frames_figure
from seqviz.layout import Layout
from seqviz.layout.items import grids_of
from seqviz.layout.naming import counted, describe, percent
from seqviz.layout.table import NO_SAMPLE
from seqviz.runs import Bools, Ints, ints
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.token_picker import central_token, token_picker

_MOST_ITEMS = 4


@widgets.panel
def reach_panel(batch: Batch) -> None:
    layout, space = batch.layout, workspace()
    token = central_token(layout) if space.view.query is None else space.view.query
    with st.container(horizontal=True, vertical_alignment="bottom"):
        token_picker(layout, token, "", lambda chosen: space.look(query=chosen))
        layers = choices.number("After this many layers", "layers", 1, batch.num_layers, batch.num_layers, slider=True)
    found = space.latest("reach", token, lambda: reach([batch.mask(n) for n in range(batch.num_layers)], token))
    reached = np.flatnonzero((found.depth != NEVER) & (found.depth <= layers)) + found.start
    samples = layout.segments.sample[layout.tokens(reached).segment]
    own = int(layout.segments.sample[layout.tokens(token).segment[0]])

    left, right = st.columns([7, 4], gap="medium")
    with left:
        shown = dict.fromkeys([own, *np.unique(samples)[:_MOST_ITEMS].tolist()])
        items = [item for sample in shown for item in grids_of(layout, sample)]
        items.sort(key=lambda item: item.place_of(token) is None)
        for item in items[:_MOST_ITEMS]:
            widgets.heading(f"Sample {item.sample}'s {item.kind.label}", "by the layers that it takes to get here")
            widgets.chart(reach_frames_figure(found, item, layers, space.view.key), toolbar=False)
        if not items:
            widgets.nothing_here("This sample has no frames to paint the reach on.", "attention-strided-dilated")
    with right:
        start, stop = layout.sample_span(own)
        share = percent(int((samples == own).sum()), max(1, stop - start))
        widgets.heading(describe(layout, token))
        widgets.show_figures(
            {f"Within reach after {counted(layers, 'layer')}": f"{len(reached):,}", "Of its sample": share}
        )
        _leak("Can the future leak in?", "later", layout, found, reached[_later(layout, token, reached)], layers)
        _leak(
            "Can another sample?", "foreign", layout, found, reached[(samples != own) & (samples != NO_SAMPLE)], layers
        )
        _connection(layout, found)
        widgets.chart(growth_figure(found, layers), "growth", toolbar=False)


def _later(layout: Layout, token: int, indexes: Ints) -> Bools:
    """Later frames of the token's own item; for text, later tokens."""
    table, this, others = layout.segments, layout.tokens(token), layout.tokens(indexes)
    same_item = [column[others.segment] == column[this.segment] for column in (table.sample, table.kind, table.item)]
    return np.logical_and.reduce(same_item) & (others.frame > this.frame)


def _leak(question: str, adjective: str, layout: Layout, found: Reach, tokens: Ints, layers: int) -> None:
    answer, look = f"No, not within {counted(layers, 'layer')}.", ""
    if len(tokens):
        first = int(tokens[found.depths(tokens).argmin()])
        after = counted(int(found.depths(ints(first))), "layer")
        count = counted(len(tokens), f"{adjective} token")
        answer = f"Yes: {count} by now. The first, after {after}, is {describe(layout, first)}."
        look = "sv-error" if adjective == "foreign" else "sv-warning"
    st.html(f'<p class="sv-verdict {look}"><b>{question}</b> {html.escape(answer)}</p>')


def _connection(layout: Layout, found: Reach) -> None:
    space = workspace()
    other = space.view.key
    answer = "Choose a second token below, or click a cell on Mask."
    if other is not None:
        depth = int(found.depths(ints(other)))
        when = (
            f"never does, in {counted(found.layers, 'layer')}"
            if depth == NEVER
            else f"does after {counted(depth, 'layer')}"
        )
        answer = f"{describe(layout, other).capitalize()} {when}." if depth else "That is the token itself."
    st.html(f'<p class="sv-verdict"><b>Does one token ever reach it?</b> {html.escape(answer)}</p>')
    with st.popover("Choose the other token"), st.container(horizontal=True, width=420):
        token_picker(layout, found.token if other is None else other, "other", lambda chosen: space.look(key=chosen))
