"""The Token rows page: the rows, verifying, and one row's fields."""

import html

import streamlit as st

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.summary import LossShare
from seqviz.core.masks.mask import Span
from seqviz.figures.kit.picture import Picture
from seqviz.formats.storing import tensor_file
from seqviz.systems.token_rows.figure import rows_picture
from seqviz.systems.token_rows.file import TokenRowFile, refuse_changes, require_same_table
from seqviz.systems.token_rows.window import TokenRowsBatch, window_batch
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices, script_of
from seqviz.ui.widgets.viewer import live_chart

_ROWS_IN_VIEW = 12
_LISTED_IDS = 12
_MOST_OFFERS = 6


def token_rows_page(batch: TokenRowsBatch) -> None:
    _controls(batch)
    _verdict(batch)
    _tape(batch)


def _chosen(batch: TokenRowsBatch) -> int:
    """The row's number in the file."""
    default = batch.changed[0] if batch.changed else batch.first_row
    return choices.stored_number("token-row", batch.window[0], batch.window[-1], default)


def _around(batch: TokenRowsBatch, row: int) -> Span:
    edges = batch.layout.sample_runs[0]
    first = max(0, min(row - batch.first_row - _ROWS_IN_VIEW // 3, len(batch.window) - _ROWS_IN_VIEW))
    return int(edges[first]), int(edges[min(first + _ROWS_IN_VIEW, len(batch.window))])


def _show(batch: TokenRowsBatch, row: int) -> None:
    """Moves the window if it does not hold the row."""
    space = workspace()
    with space.trying():
        if batch.file and row not in batch.window:
            batch = window_batch(batch.file, row, batch.context)
            space.update(batch)
        space.choices["token-row"] = str(row)
        space.jump(_around(batch, row))


def _controls(batch: TokenRowsBatch) -> None:
    layout, file, space = batch.layout, batch.file, workspace()
    rows, tokens = (len(file), file.token_count) if file else (len(batch.window), layout.length)
    figures = {"Rows": f"{rows:,}", "Tokens": f"{tokens:,}"}
    if rows > len(batch.window):
        figures["Rows read"] = f"{batch.window[0]:,}–{batch.window[-1]:,}"
    with st.container(horizontal=True, vertical_alignment="bottom"):
        widgets.show_figures(figures | {"With a target": str(LossShare.of(layout))})
        st.session_state["token-row"] = _chosen(batch)
        st.number_input(
            "Row",
            0,
            rows - 1,
            key="token-row",
            on_change=lambda: _show(batch, st.session_state["token-row"]),
            width=160,
        )
        if st.button("Open its mask", icon=":material/grid_on:"):
            space.jump(layout.sample_span(_chosen(batch) - batch.first_row))
            st.switch_page(script_of("Mask"))
        st.button("Verify all rows", type="primary", icon=":material/verified:", key="verify")


def _verdict(batch: TokenRowsBatch) -> None:
    """The last verdict stays while the same rows are open, so that each changed row can be visited."""
    source, state = batch.file or batch.load, workspace().batch_state
    if st.session_state["verify"]:
        with st.spinner("Hashing every row…"):
            state["verified"] = (source, *_verified(batch.whole))
    verified, changed, problems = state.get("verified", (None, [], ()))
    with st.container(gap="xsmall"):
        if verified is not source:
            state.pop("verified", None)
        elif problems:
            widgets.show_problems(problems)
            with st.container(horizontal=True):
                for row in changed:
                    st.button(f"Show row {row}", on_click=_show, args=(batch, row))
        else:
            line = f"Verified: {pluralize(len(batch.whole), 'row')}, and none was changed after hashing."
            st.html(f'<p class="sv-verdict sv-yes">{html.escape(line)}</p>')


def _verified(file: TokenRowFile) -> tuple[list[int], tuple[str, ...]]:
    """The first changed rows, and what `file.verify()` would raise."""
    changed: list[int] = []
    try:
        refuse_changes(file, changed := file.changed_rows())
        require_same_table(file)
    except SeqvizError as error:
        return changed[:_MOST_OFFERS], error.problems
    return [], ()


@widgets.panel
def _tape(batch: TokenRowsBatch) -> None:
    space, layout, row = workspace(), batch.layout, _chosen(batch)

    def draw(width: int, _: int) -> Picture:
        return rows_picture(batch, space.view.k or _around(batch, row), width, row - batch.first_row)

    def clicked(_: int | None, token: int, __: int) -> None:
        space.choices["token-row"] = str(batch.first_row + layout.segments.sample[layout.tokens(token).segment[0]])

    live_chart("tape", draw, width=1150, on_click=clicked)
    # A click reruns only this panel, and the box for the row lies outside it.
    if st.session_state["token-row"] != row:
        st.rerun()
    widgets.show_findings(batch.findings, "layout")
    _row(batch, row)


def _row(batch: TokenRowsBatch, row: int) -> None:
    sample, rows = row - batch.first_row, batch.rows
    component, work = rows.authority_sha256[int(rows.row_authority_index[sample])].numpy()
    digests = {
        "row": batch.hashed.row_sha256[sample],
        "prompt": rows.prompt_sha256[sample].numpy(),
        "window": rows.window_sha256[sample].numpy(),
        "component": component,
        "work id": work,
    }
    fields = workspace().memo(("token-row", row), lambda: _fields(batch, sample))
    left, right = st.columns([4, 5], gap="small")
    with left:
        widgets.heading(f"Row {row}", "as a trainer takes it; the targets are not shifted")
        st.code(fields, language="python", wrap_lines=True)
    with right:
        widgets.heading("Its SHA-256 digests", "the row no longer matches the first" * (row in batch.changed))
        lines = (f"{name:<10}{digest.tobytes().hex()}" for name, digest in digests.items())
        st.code("\n".join(lines), language=None, wrap_lines=True)
        widgets.download(
            f"Token-row file of {pluralize(len(batch.window), 'row')}",
            lambda: tensor_file(batch),
            f"{widgets.file_stem(batch.name)}.safetensors",
        )


def _fields(batch: TokenRowsBatch, sample: int) -> str:
    return "\n".join(
        f"# {len(values):,} values\n" * (len(values) > _LISTED_IDS)
        + f"{name} = {widgets.listed(values.numpy(), _LISTED_IDS)}"
        for name, values in batch.row_fields(sample).items()
    )
