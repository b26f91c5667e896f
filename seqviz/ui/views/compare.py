"""The Compare page: what the two sides are, and how they differ."""

import html
import re

import streamlit as st

from seqviz.analysis.attention.explain import explain
from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.differences import Difference, difference_after, difference_before, difference_from
from seqviz.core.batch import Batch
from seqviz.core.layout.naming import describe_token, pluralize
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import find_run, ints
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.comparison import SideBySide
from seqviz.figures.views.layers import layer_name
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.compare_sides import choose_sides
from seqviz.ui.views.compare_words import words_instead
from seqviz.ui.views.cost import cost_panel
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.reports import comparison_report_button
from seqviz.ui.widgets.scales import scale_row
from seqviz.ui.widgets.viewer import live_chart

_PAIR = re.compile(r"(\d{1,12})-(\d{1,12})", re.ASCII)


@widgets.panel
def compare_panel(batch: Batch) -> None:
    sides = choose_sides(batch)
    if sides is None:
        return
    comparison = sides.comparison
    by_segment = None if words_instead(comparison.a, comparison.b) else _masks_panel(sides)
    items = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in comparison.sentences())
    left, right = st.columns([5, 1])
    with left:
        widgets.heading(
            "What changed", "token counts are estimated" * (comparison.a.estimated or comparison.b.estimated)
        )
        st.html(f'<ul class="sv-changes">{items}</ul>')
    with right:
        comparison_report_button(comparison)
    known = {finding.rule for finding in comparison.a.findings}
    widgets.show_findings(finding for finding in comparison.b.findings if finding.rule not in known)
    view = choices.tabs("below", ("Layouts", "Positions", "Cost"))
    if view == "Cost":
        cost_panel(comparison.a, comparison.b)
    else:
        if by_segment is None:
            by_segment = scale_row(comparison.a.layout, comparison.b.layout)
        picture = sides.layouts if view == "Layouts" else sides.positions
        live_chart(
            f"compare-{view}",
            lambda width, _: picture(_spans(comparison)[1], width, by_segment=bool(by_segment)),
            width=1150,
        )


def _spans(comparison: Comparison) -> tuple[Span, Span]:
    """A may be a variant of the open batch, with a length of its own."""
    length = comparison.a.layout.length
    q, k = (span if span[1] <= length else (0, length) for span in workspace().view.spans(length))
    return q, k


def _masks_panel(sides: SideBySide) -> bool:
    """Returns whether the scale is by segment. Until the user chooses a pair, it is the first that differs."""
    comparison, first = sides.comparison, sides.comparison.first_difference
    pair = _chosen_pair(comparison) or (first and (first.query, first.key)) or None
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
        by_segment = scale_row(comparison.a.layout, comparison.b.layout)
        if pair and first:
            _steps(sides, pair, first, by_segment)
    _masks(sides, by_segment, pair)
    return by_segment


def _masks(sides: SideBySide, by_segment: bool, pair: Span | None) -> None:
    comparison = sides.comparison

    def draw(width: int, height: int) -> Picture:
        return sides.masks(*_spans(comparison), width, height - 330, by_segment=by_segment, pair=pair)

    def clicked(query: int | None, key: int, number: int) -> None:
        union, tokens = comparison.matching.union, ints([query or 0, key])
        _choose(*(tokens if number == 2 else (union.in_a, union.in_b)[number].flipped().find(tokens)[0]).tolist())

    live_chart("compare-masks", draw, width=1150, on_click=clicked)
    with st.container():
        if pair:
            st.html(_verdicts(comparison, *pair))
    if max(len(comparison.a.distinct_layers), len(comparison.b.distinct_layers)) > 1:
        a, b = layer_name(comparison.a, comparison.a_layer), layer_name(comparison.b, comparison.b_layer)
        st.caption(widgets.plain(f"Both are {a}." if a == b else f"A is {a}. B is {b}."))


def _chosen_pair(comparison: Comparison) -> Span | None:
    """On the union's axis, where every pair of either side has a place."""
    found = _PAIR.fullmatch(workspace().choices.get("pair", ""))
    pair = (int(found[1]), int(found[2])) if found else None
    return pair if pair and max(pair) < comparison.matching.union.layout.length else None


def _choose(query: int, key: int) -> None:
    workspace().choices["pair"] = f"{query}-{key}"


def _steps(sides: SideBySide, pair: Span, first: Difference, by_segment: bool) -> None:
    space, masks = workspace(), sides.comparison.masks
    union = masks.matching.union.layout
    further = int(union.segments.stop[find_run(union.segments.start, pair[0])])
    before, after, beyond = space.latest(
        "steps",
        (masks, pair),
        lambda: (difference_before(masks, *pair), difference_after(masks, *pair), difference_from(masks, further)),
    )

    def go(to: Difference) -> None:
        _choose(to.query, to.key)
        space.jump(sides.around(to.query, by_segment))
        space.look(k=sides.around(to.key, by_segment))

    with st.container(
        horizontal=True, gap="small", horizontal_alignment="right", vertical_alignment="center", width="content"
    ):
        st.markdown("**Differences**", width="content")
        for label, icon, to, hint in (
            ("First", "first_page", first, "Zoom to the first difference."),
            ("Previous", "chevron_left", before, None),
            ("Next", "chevron_right", after, "The next run of keys that a query sees on one side only."),
            ("Next segment", "last_page", beyond, "The first difference among the queries of a later segment."),
        ):
            st.button(
                label, f"step-{icon}", hint, go, (to,), icon=f":material/{icon}:", disabled=to is None, type="tertiary"
            )


def _verdicts(comparison: Comparison, query: int, key: int) -> str:
    """What each side says of a pair of the union's tokens."""
    layout, first = comparison.matching.union.layout, comparison.first_difference
    is_first = first is not None and (first.query, first.key) == (query, key)
    lead = (
        f"<b>First of {pluralize(comparison.masks.only_a + comparison.masks.only_b, 'differing pair')}.</b> " * is_first
    )
    names = [html.escape(describe_token(layout, token)) for token in (query, key)]
    lines = [f"{lead}<span>Query</span> {names[0]} <span>and key</span> {names[1]}"]
    sides = (("A", comparison.a.layout, comparison.masks.a), ("B", comparison.b.layout, comparison.masks.b))
    for (side, own_layout, mask), own in zip(sides, comparison.pair_in_sides(query, key), strict=True):
        if own:
            verdict = explain(own_layout, mask, *own)
            answer = f"<b>{side} {'allows' if verdict.allowed else 'blocks'} it</b>"
            lines.append(f"{answer} <span>(query {own[0]:,}, key {own[1]:,})</span>: {html.escape(verdict.reason)}.")
        else:
            lines.append(f"<b>{side}</b> has no such pair of tokens.")
    return f'<p class="sv-verdict">{"<br>".join(lines)}</p>'
