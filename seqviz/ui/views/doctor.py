"""The Doctor page: findings on the left, and the chosen one's tokens on the right."""

import html
import json

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from seqviz.analysis.compare.intended import first_leaking_layer
from seqviz.checks import Findings
from seqviz.core.batch import Batch
from seqviz.core.batch.leaks import LEAK_RULE
from seqviz.core.display import message_html
from seqviz.core.errors import collect_problems
from seqviz.core.layout import Finding
from seqviz.core.layout.naming import pluralize
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.tracks import tracks_picture
from seqviz.figures.views.values import values_figure
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.ui import widgets
from seqviz.ui.gallery import samples
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.doctor_context import against_findings, against_picker, context_form
from seqviz.ui.views.doctor_differences import difference_pictures
from seqviz.ui.views.doctor_tables import expectation_table, missing_table, verdict_banner
from seqviz.ui.views.dump_keys import findings_of
from seqviz.ui.views.layers import layer_picker
from seqviz.ui.views.mask import mask_map, verdict_html, viewed_mask
from seqviz.ui.views.measure import measure_button
from seqviz.ui.widgets.viewer import live_chart

_MOST_CARDS = 30
_WIDTH = 700


def doctor_panel(batch: Batch) -> None:
    batch_findings = findings_of(batch)
    config_differences = None  # stays None unless the dump is being compared with a config
    comparison_problems: list[str] = []
    with collect_problems(comparison_problems):
        config_differences = against_findings(batch)
    findings = batch_findings.with_findings([*(config_differences or ()), *batch_findings])
    left, right = st.columns([4, 7], gap="medium")
    with left:
        # In one container, so that what follows keeps its place and stays open as findings come and go.
        with st.container():
            _verdict(batch, findings, config_differences)
            measure_button(batch)
            _cards(batch, findings)
            missing_table(findings)
            expectation_table(findings)
            with st.expander("Which rules ran"):
                st.html(f'<p class="sv-finding"><b>Ran:</b> {html.escape(", ".join(findings.ran))}</p>')
        if batch.part(DumpInputs):
            with _section("Compare with our packer", opens=config_differences is not None or bool(comparison_problems)):
                against_picker()
                widgets.show_problems(comparison_problems)
        _faulty_sample_picker()
        stem = widgets.file_stem(batch.name)
        widgets.download("Findings as JSON", lambda: json.dumps(findings.to_dict()), f"{stem}-findings.json")
    with right:
        chosen = _chosen_finding(findings)
        is_about_this_batch = chosen is not None and chosen.batch == batch.model_config.batch_name
        _pictures(batch, chosen if is_about_this_batch else None)
    with _section("Context: what no tensor says", opens=bool(findings.not_run)):
        context_form(batch, findings)


def _section(title: str, *, opens: bool) -> DeltaGenerator:
    """Draw an expander. Once `opens` has been true for a batch, it stays open until the user closes it."""
    key = f"opened-{title}-{workspace().current}"
    st.session_state[key] = opens or st.session_state.get(key, False)
    return st.expander(title, expanded=st.session_state[key])


def _verdict(batch: Batch, findings: Findings, config_differences: list[Finding] | None) -> None:
    inputs = batch.part(DumpInputs)
    read = f"Read as {inputs.convention.title}." if inputs else ""
    equal = " Every field that the dump has equals the config's." if config_differences == [] else ""
    verdict_banner(findings, read + equal)


def _faulty_sample_picker() -> None:
    st.selectbox(
        "See what a fault looks like",
        [name for name in samples() if name.startswith("faults/")],
        None,
        format_func=lambda name: samples()[name].name,
        placeholder="Open a faulty batch",
        **widgets.bound(
            f"fault-sample-{workspace().revision}", None, lambda key: workspace().open_sample(key) if key else None
        ),
    )


def _chosen_finding(findings: Findings) -> Finding | None:
    """Return the finding that was clicked or, before any click, the most severe one that has tokens."""
    number = workspace().choices.get("finding", "")
    if number.isascii() and number.isdecimal() and len(number) < 9 and int(number) < len(findings):
        return findings[int(number)]
    return next((finding for finding in findings if finding.tokens), None)


def _tokens_in_batch(batch: Batch, finding: Finding) -> list[int]:
    """Convert a finding's tokens, which count from the start of its row, to indexes into the whole batch."""
    start = int(batch.layout.row_offsets[min(finding.row, len(batch.layout.row_lens) - 1)])
    return [start + token for token in finding.tokens if start + token < batch.layout.length]


def _show_finding(batch: Batch, finding: Finding, number: int) -> None:
    """Choose a finding, and move the view to its tokens. It may be about another batch of the same file."""
    space = workspace()
    if finding.batch != batch.model_config.batch_name:
        with space.trying():
            space.override({"batch_name": finding.batch})
        batch = space.batch
    tokens = _tokens_in_batch(batch, finding)
    space.choices["finding"] = str(number)
    space.point_at(tokens)
    if finding.topic == "mask" and tokens:
        # The keys that matter lie before the queries, so the view starts with their row.
        span = int(batch.layout.row_offsets[finding.row]), space.view.spans(batch.layout.length)[0][1]
        space.jump(span)
        space.look(query=tokens[0], key=None, declared=False)
    if finding.rule == LEAK_RULE:
        space.look(layer=first_leaking_layer(batch))


def _cards(batch: Batch, findings: Findings) -> None:
    """Draw a card for each fault. Findings of one fault in several rows share a card."""
    chosen = _chosen_finding(findings)
    groups: list[list[int]] = []
    for number, finding in enumerate(findings):
        previous = findings[number - 1]
        if number and (previous.rule, previous.fix) == (finding.rule, finding.fix) and previous.row < finding.row:
            groups[-1].append(number)
        else:
            groups.append([number])
    for numbers in groups[:_MOST_CARDS]:
        _card(batch, findings, numbers, next((n for n in numbers if findings[n] is chosen), numbers[0]))
    if len(groups) > _MOST_CARDS:
        st.caption(f"The JSON holds {pluralize(len(groups) - _MOST_CARDS, 'more fault')}.")


def _card(batch: Batch, findings: Findings, numbers: list[int], shown: int) -> None:
    """Draw the card of the findings with these `numbers`. `shown` is the number of the one whose text it has."""
    finding, key = findings[shown], f"finding-{numbers[0]}"
    with st.container(gap="xsmall"):
        st.html(
            f'<p class="sv-finding sv-{finding.severity}"><b>{finding.severity.title()}</b> '
            f"<code>{html.escape(finding.rule)}</code><br>{message_html(finding.message)}"
            + (f"<br><span><b>Fix:</b> {message_html(finding.fix)}</span></p>" if finding.fix else "</p>")
        )
        if not finding.tokens:
            return
        with st.container(horizontal=True):
            st.button(
                "Show its tokens",
                key=key,
                type="primary" if finding is _chosen_finding(findings) else "secondary",
                icon=":material/center_focus_strong:",
                on_click=_show_finding,
                args=(batch, finding, shown),
            )
            if len(numbers) > 1:
                st.selectbox(
                    "Row",
                    numbers,
                    numbers.index(shown),
                    format_func=lambda number: f"Row {findings[number].row:,} (of {len(numbers)} listed)",
                    label_visibility="collapsed",
                    **widgets.bound(
                        f"{key}-rows", shown, lambda number: _show_finding(batch, findings[number], number)
                    ),
                )


@widgets.panel
def _pictures(batch: Batch, finding: Finding | None) -> None:
    """Draw the finding's tokens on the tracks and in a table, and also on the mask if the finding is about it."""
    layout, space = batch.layout, workspace()
    marked = _tokens_in_batch(batch, finding) if finding else []
    if finding and finding.topic == "mask":
        if len(batch.distinct_layers) > 1:
            layer_picker(batch)
        mask_map(batch, "doctor-mask", width=_WIDTH, above=300)
        if space.view.query is not None:
            st.html(verdict_html(layout, viewed_mask(batch), space.view.query, space.view.key))

    def draw(width: int, _: int) -> Picture:
        return tracks_picture([layout], space.view.spans(layout.length)[1], width, track_height=30, marked=marked)

    live_chart("doctor-tracks", draw, width=_WIDTH, on_click=lambda _, token, __: space.look(query=token, key=None))
    start, stop = space.view.spans(layout.length)[1]
    difference_pictures(batch, (start, stop))
    focus = next((token for token in (space.view.query, *marked) if token is not None and start <= token < stop), start)
    widgets.heading("Token by token", "the finding's tokens are red; click a track to look elsewhere")
    values = values_figure(layout, focus, marked, positions=batch.position_basis != "assumed")
    widgets.chart(values, "doctor-values", toolbar=False)
    if space.view.q or space.view.k:
        st.button("Show all", on_click=space.jump, args=(None,), icon=":material/fit_screen:")
