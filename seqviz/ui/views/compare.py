"""The Compare page: what the two sides are, and how they differ."""

import html

import streamlit as st

from seqviz.attention.explain import explain
from seqviz.batch import Batch
from seqviz.compare.changes import Comparison
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.comparison import SideBySide
from seqviz.layout.naming import describe
from seqviz.masks.mask import Span
from seqviz.runs import ints
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.compare_sides import choose_sides
from seqviz.ui.views.cost import cost_panel
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.reports import comparison_report_button
from seqviz.ui.widgets.viewer import live_chart


@widgets.panel
def compare_panel(batch: Batch) -> None:
    sides = choose_sides(batch)
    if sides is None:
        return
    comparison = sides.comparison
    _masks(sides)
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
        picture = sides.layouts if view == "Layouts" else sides.positions
        live_chart(f"compare-{view}", lambda width, _: picture(_spans(comparison)[1], width), width=1150)


def _spans(comparison: Comparison) -> tuple[Span, Span]:
    """A may be a variant of the open batch, with a length of its own."""
    length = comparison.a.layout.length
    q, k = (span if span[1] <= length else (0, length) for span in workspace().view.spans(length))
    return q, k


def _masks(sides: SideBySide) -> None:
    space, comparison = workspace(), sides.comparison

    def draw(width: int, height: int) -> Picture:
        return sides.masks(*_spans(comparison), width, height - 300)

    def clicked(query: int | None, key: int, number: int) -> None:
        st.session_state["compared-pair"] = (space.jumps, _verdicts(comparison, query or 0, key, number))

    live_chart("compare-masks", draw, width=1150, on_click=clicked)
    with st.container():
        jumps, verdicts = st.session_state.get("compared-pair", (None, ""))
        if jumps == space.jumps:
            st.html(verdicts)


def _verdicts(comparison: Comparison, query: int, key: int, number: int) -> str:
    """What each side says of a pair that was clicked in A, in B or in their difference."""
    matching, pair = comparison.matching, ints([query, key])
    here = (pair, pair >= 0)
    in_a, in_b = (
        (here, matching.runs.find(pair)),
        (matching.runs.flipped().find(pair), here),
        (matching.union.in_a.find(pair), matching.union.in_b.find(pair)),
    )[number]
    names = [describe((matching.a, matching.b, matching.union.layout)[number], token) for token in (query, key)]
    lines = [f"<span>Query</span> {html.escape(names[0])} <span>and key</span> {html.escape(names[1])}"]
    for side, layout, mask, (own, found) in (
        ("A", matching.a, comparison.masks.a, in_a),
        ("B", matching.b, comparison.masks.b, in_b),
    ):
        if found.all():
            verdict = explain(layout, mask, int(own[0]), int(own[1]))
            lines.append(
                f"<b>{side} {'allows' if verdict.allowed else 'blocks'} it</b>: {html.escape(verdict.reason)}."
            )
        else:
            lines.append(f"<b>{side}</b> has no such pair of tokens.")
    return f'<p class="sv-verdict">{"<br>".join(lines)}</p>'
