"""The Compare page: the choice between its two views, and the detailed one, of how two sides differ."""

import html
import re

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from seqviz.analysis.attention.explain import explain
from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.differences import DifferingKeys, difference_after, difference_before, difference_from
from seqviz.checks import check
from seqviz.core.batch import Batch
from seqviz.core.layout.naming import describe_token, pluralize
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import find_run, ints
from seqviz.figures.kit.picture import Picture
from seqviz.figures.transcripts import Transcript, markup
from seqviz.figures.transcripts.sides import SAMPLES_AT_ONCE, have_words, side_by_side_html
from seqviz.figures.views.comparison import SideBySide
from seqviz.figures.views.layers import layer_name
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.compare_modes import modes_view
from seqviz.ui.views.compare_sides import ALL_MODES, choose_sides, choose_view
from seqviz.ui.views.cost import cost_panel
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.reports import comparison_report_button
from seqviz.ui.widgets.scales import scale_row
from seqviz.ui.widgets.viewer import live_chart

_PAIR = re.compile(r"(\d{1,12})-(\d{1,12})", re.ASCII)  # "query-key", as a link stores the chosen pair
_DIFFERENCE_PANEL = 2  # the third square, after A's and B's


@widgets.panel
def compare_panel(batch: Batch) -> None:
    controls = st.container(horizontal=True, vertical_alignment="bottom")
    with controls:
        view = choose_view(batch)
    if view == ALL_MODES:
        modes_view(batch, controls)
    else:
        _two_sides_view(batch, controls)


def _two_sides_view(batch: Batch, controls: DeltaGenerator) -> None:
    sides = choose_sides(batch, controls)
    if sides is None:
        return
    comparison = sides.comparison
    by_segment = None  # until the scale's switch is drawn, which must happen only once on the page
    if not _draw_words(comparison.a, comparison.b):
        by_segment = _masks_panel(sides)
    items = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in comparison.sentences())
    with st.container(horizontal=True, wrap=False):
        with st.container():
            is_estimated = comparison.a.estimated or comparison.b.estimated
            widgets.heading("What changed", "token counts are estimated" if is_estimated else "")
            st.html(f'<ul class="sv-changes">{items}</ul>')
        comparison_report_button(comparison)
    rules_of_a = {finding.rule for finding in comparison.a.findings}
    widgets.show_findings(finding for finding in comparison.b.findings if finding.rule not in rules_of_a)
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


def _draw_words(a: Batch, b: Batch) -> bool:
    """If both sides have words, offer them in place of the masks. Return whether the words were drawn."""
    if not have_words(a, b):
        return False
    sample_count = max(a.layout.sample_count, b.layout.sample_count)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if choices.tabs("above", ("Words", "Masks")) != "Words":
            return False
        samples = choices.window("From sample", "words-from", sample_count, SAMPLES_AT_ONCE)
    transcripts = workspace().latest("words", (a, b), lambda: [Transcript(side, check(side)) for side in (a, b)])
    st.html(markup.STYLE + side_by_side_html(transcripts[0], transcripts[1], samples))
    return True


def _spans(comparison: Comparison) -> tuple[Span, Span]:
    """Return the queries and keys in view, along A's axis."""
    return workspace().view.spans(comparison.a.layout.length)


def _masks_panel(sides: SideBySide) -> bool:
    """Draw the three masks with their controls, and return whether the scale is by segment."""
    comparison, first = sides.comparison, sides.comparison.first_difference
    pair = _chosen_pair(comparison)
    if pair is None and first:
        pair = (first.query, first.key)
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
        by_segment = scale_row(comparison.a.layout, comparison.b.layout)
        if pair and first:
            _step_buttons(sides, pair, first, by_segment)
    _draw_masks(sides, by_segment, pair)
    return by_segment


def _draw_masks(sides: SideBySide, by_segment: bool, pair: Span | None) -> None:
    comparison = sides.comparison

    def draw(width: int, height: int) -> Picture:
        return sides.masks(*_spans(comparison), width, height - 330, by_segment=by_segment, pair=pair)

    def clicked(query: int | None, key: int, panel: int) -> None:
        tokens = ints([query or 0, key])
        if panel != _DIFFERENCE_PANEL:
            # The click is on one side's axis, and the pair is stored on the union's.
            union = comparison.matching.union
            tokens = (union.in_a, union.in_b)[panel].flipped().find(tokens)[0]
        _choose_pair(*tokens.tolist())

    live_chart("compare-masks", draw, width=1150, on_click=clicked)
    with st.container():
        if pair:
            st.html(_verdicts_html(comparison, *pair))
    if max(len(comparison.a.distinct_layers), len(comparison.b.distinct_layers)) > 1:
        a, b = layer_name(comparison.a, comparison.a_layer), layer_name(comparison.b, comparison.b_layer)
        st.caption(widgets.plain(f"Both are {a}." if a == b else f"A is {a}. B is {b}."))


def _chosen_pair(comparison: Comparison) -> Span | None:
    """Return the chosen query and key. They count along the union of both sides' tokens, where every pair exists."""
    match = _PAIR.fullmatch(workspace().choices.get("pair", ""))
    if match is None:
        return None
    pair = int(match[1]), int(match[2])
    return pair if max(pair) < comparison.matching.union.layout.length else None


def _choose_pair(query: int, key: int) -> None:
    workspace().choices["pair"] = f"{query}-{key}"


def _step_buttons(sides: SideBySide, pair: Span, first: DifferingKeys, by_segment: bool) -> None:
    """Draw the buttons that step from `pair` to the first, previous or next difference."""
    space, masks = workspace(), sides.comparison.masks
    union = masks.matching.union.layout
    # Where the segment of the pair's query ends, which is where "Next segment" starts looking.
    segment_end = int(union.segments.stop[find_run(union.segments.start, pair[0])])
    before, after, in_later_segment = space.latest(
        "steps",
        (masks, pair),
        lambda: (difference_before(masks, *pair), difference_after(masks, *pair), difference_from(masks, segment_end)),
    )

    def go(difference: DifferingKeys) -> None:
        _choose_pair(difference.query, difference.key)
        space.jump(sides.around(difference.query, by_segment))
        space.look(k=sides.around(difference.key, by_segment))

    with st.container(
        horizontal=True, gap="small", horizontal_alignment="right", vertical_alignment="center", width="content"
    ):
        st.markdown("**Differences**", width="content")
        for label, icon, difference, hint in (
            ("First", "first_page", first, "Zoom to the first difference."),
            ("Previous", "chevron_left", before, None),
            ("Next", "chevron_right", after, "The next run of keys that a query sees on one side only."),
            (
                "Next segment",
                "last_page",
                in_later_segment,
                "The first difference among the queries of a later segment.",
            ),
        ):
            st.button(
                label,
                f"step-{icon}",
                hint,
                go,
                (difference,),
                icon=f":material/{icon}:",
                disabled=difference is None,
                type="tertiary",
            )


def _verdicts_html(comparison: Comparison, query: int, key: int) -> str:
    """Return HTML that says whether each side allows a pair of the union's tokens, and why."""
    layout, first = comparison.matching.union.layout, comparison.first_difference
    lead = ""
    if first is not None and (first.query, first.key) == (query, key):
        lead = f"<b>First of {pluralize(comparison.masks.only_a + comparison.masks.only_b, 'differing pair')}.</b> "
    names = [html.escape(describe_token(layout, token)) for token in (query, key)]
    lines = [f"{lead}<span>Query</span> {names[0]} <span>and key</span> {names[1]}"]
    sides = (("A", comparison.a.layout, comparison.masks.a), ("B", comparison.b.layout, comparison.masks.b))
    for (side, side_layout, mask), side_pair in zip(sides, comparison.pair_in_sides(query, key), strict=True):
        if side_pair:
            verdict = explain(side_layout, mask, *side_pair)
            answer = f"<b>{side} {'allows' if verdict.allowed else 'blocks'} it</b>"
            lines.append(
                f"{answer} <span>(query {side_pair[0]:,}, key {side_pair[1]:,})</span>: {html.escape(verdict.reason)}."
            )
        else:
            lines.append(f"<b>{side}</b> has no such pair of tokens.")
    return f'<p class="sv-verdict">{"<br>".join(lines)}</p>'
