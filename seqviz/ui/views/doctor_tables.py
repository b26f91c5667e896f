"""The Doctor's verdict, what the batch was compared with, and what could not be checked."""

import html
from collections.abc import Sequence

import streamlit as st

from seqviz.checks import Findings
from seqviz.core.display import message_html
from seqviz.core.expectation import OVERRIDES
from seqviz.ui import widgets

_MOST_KEYS = 30


def verdict_banner(findings: Findings, remarks: str) -> None:
    """Draw the verdict in large type, over its counts and these further sentences."""
    verdict, _, counts = findings.summary().rpartition(". ")
    has_warnings = findings.verdict == "passed" and not findings.passed(strict=True)
    css_class = "sv-with-warnings" if has_warnings else f"sv-{findings.verdict}"
    st.html(
        f'<p class="sv-verdict sv-outcome {css_class}" role="status"><b>{message_html(verdict)}.</b> '
        f"{html.escape(counts)}. <span>{html.escape(remarks)}</span></p>"
    )


def missing_table(findings: Findings) -> None:
    """Draw what was lacking, and the rules that it kept from running, so that none of them passes for checked."""
    rules_by_lack: dict[tuple[tuple[str, ...], bool], list[str]] = {}
    for not_run in sorted(findings.not_run, key=lambda not_run: not not_run.blocks):
        rules_by_lack.setdefault((not_run.needs, not_run.blocks), []).append(not_run.rule)
    rows = []
    for (needs, blocks), rules in rules_by_lack.items():
        effect = "The batch cannot pass without it." if blocks else "The verdict does not depend on it."
        rows.append([_cell(" and ".join(needs), effect), _cell(", ".join(rules))])
    if findings.unread:
        keys = ", ".join(findings.unread[:_MOST_KEYS])
        rows.append([_cell(f"A role for {keys}", "Home can give a key its role."), _cell("No rule read these keys")])
    if rows:
        widgets.heading("What is missing", "give it in the context below")
        _table("missing", ["Needed", "Not run"], rows)


def expectation_table(findings: Findings) -> None:
    """Draw each field of the expectation, where it came from, and the key of the context that overrides it."""
    rows = []
    for name, expected in findings.expectation:
        field = _cell(name.replace("_", " ").capitalize(), OVERRIDES.get(name, ""))
        rows.append([field, _cell(str(expected.value), f"from {expected.source}")])
    if findings.loss:
        rows.append([_cell("Loss"), _cell(findings.loss, "from the measured step")])
    if rows:
        widgets.heading("What was expected", "the context can override it")
        _table("expectation", ["Field, and its key", "Expected"], rows)


def _cell(text: str, remark: str = "") -> str:
    return f"<td>{message_html(text)}<small>{message_html(remark)}</small></td>"


def _table(name: str, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    head = "".join(f'<th scope="col">{header}</th>' for header in headers)
    body = "".join(f"<tr>{''.join(cells)}</tr>" for cells in rows)
    st.html(f'<table class="sv-keys sv-{name}"><tr>{head}</tr>{body}</table>')
