"""The app's Token rows page: a picture of the rows, a button that verifies them, and the fields of one row.

On this page a `row` is a number in the whole file, and a `sample` is a number in the window that the batch holds.
"""

import html

import streamlit as st

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.summary import LossShare
from seqviz.core.masks.mask import Span
from seqviz.figures.kit.picture import Picture
from seqviz.formats.safe_writing import safetensors_bytes
from seqviz.systems.token_rows.figure import rows_picture
from seqviz.systems.token_rows.file import TokenRowFile, refuse_changed_rows, verify_digest_table
from seqviz.systems.token_rows.window import TokenRowsBatch, window_batch
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices, script_of
from seqviz.ui.widgets.viewer import live_chart

_ROW_KEY = "token-row"  # of the selected row, both in the workspace's choices and in Streamlit's session state
_ROWS_IN_VIEW = 12
_MAX_IDS_LISTED = 12
_MAX_ROW_BUTTONS = 6


def token_rows_page(batch: TokenRowsBatch) -> None:
    _show_controls(batch)
    _show_verdict(batch)
    _show_picture_and_row(batch)


def _selected_row(batch: TokenRowsBatch) -> int:
    default = batch.changed[0] if batch.changed else batch.first_row
    return choices.stored_number(_ROW_KEY, batch.window[0], batch.window[-1], default)


def _span_around(batch: TokenRowsBatch, row: int) -> Span:
    """Return the tokens of a dozen rows, with this row a third of the way in."""
    sample_edges, sample_count = batch.layout.sample_runs[0], len(batch.window)
    first = row - batch.first_row - _ROWS_IN_VIEW // 3
    first = max(0, min(first, sample_count - _ROWS_IN_VIEW))
    end = min(first + _ROWS_IN_VIEW, sample_count)
    return int(sample_edges[first]), int(sample_edges[end])


def _go_to_row(batch: TokenRowsBatch, row: int) -> None:
    """Select a row and bring it into view. If it is outside the window, read the window that holds it."""
    space = workspace()
    with space.trying():
        if batch.file and row not in batch.window:
            batch = window_batch(batch.file, row, batch.context)
            space.update(batch)
        space.choices[_ROW_KEY] = str(row)
        space.jump(_span_around(batch, row))


def _show_controls(batch: TokenRowsBatch) -> None:
    layout = batch.layout
    if batch.file:
        row_count, token_count = len(batch.file), batch.file.token_count
    else:
        row_count, token_count = len(batch.window), layout.length
    summary = {"Rows": f"{row_count:,}", "Tokens": f"{token_count:,}"}
    if row_count > len(batch.window):
        summary["Rows read"] = f"{batch.window[0]:,}–{batch.window[-1]:,}"
    summary["With a target"] = str(LossShare.of(layout))

    with st.container(horizontal=True, vertical_alignment="bottom"):
        widgets.show_figures(summary)
        st.session_state[_ROW_KEY] = _selected_row(batch)
        st.number_input(
            "Row",
            0,
            row_count - 1,
            key=_ROW_KEY,
            on_change=lambda: _go_to_row(batch, st.session_state[_ROW_KEY]),
            width=160,
        )
        if st.button("Open its mask", icon=":material/grid_on:"):
            workspace().jump(layout.sample_span(_selected_row(batch) - batch.first_row), page="Mask")
            st.switch_page(script_of("Mask"))
        st.button("Verify all rows", type="primary", icon=":material/verified:", key="verify")


def _show_verdict(batch: TokenRowsBatch) -> None:
    """Show the result of "Verify all rows". It stays when the window moves, so every changed row can be visited."""
    # Every window onto a file has the same `file`. Rows that have no file are told apart by their loader.
    source = batch.file or batch.load_rows
    state = workspace().batch_state
    if st.session_state["verify"]:
        with st.spinner("Hashing every row…"):
            state["verified"] = (source, *_verify(batch.as_file))
    verified_source, changed_rows, problems = state.get("verified", (None, [], ()))
    with st.container(gap="xsmall"):
        if verified_source is not source:
            state.pop("verified", None)
        elif problems:
            widgets.show_problems(problems)
            with st.container(horizontal=True):
                for row in changed_rows:
                    st.button(f"Show row {row}", on_click=_go_to_row, args=(batch, row))
        else:
            line = f"Verified: {pluralize(len(batch.as_file), 'row')}, and none was changed after hashing."
            st.html(f'<p class="sv-verdict sv-yes">{html.escape(line)}</p>')


def _verify(file: TokenRowFile) -> tuple[list[int], tuple[str, ...]]:
    """Do what `file.verify()` does, but return the first few changed rows and the problems instead of raising."""
    changed_rows: list[int] = []
    try:
        changed_rows = file.changed_rows()
        refuse_changed_rows(file, changed_rows)
        verify_digest_table(file)
    except SeqvizError as error:
        return changed_rows[:_MAX_ROW_BUTTONS], error.problems
    return [], ()


@widgets.panel
def _show_picture_and_row(batch: TokenRowsBatch) -> None:
    space, layout, row = workspace(), batch.layout, _selected_row(batch)

    def draw(width: int, _: int) -> Picture:
        span = space.view.k or _span_around(batch, row)
        return rows_picture(batch, span, width, selected_sample=row - batch.first_row)

    def select_clicked_row(_: int | None, token: int, __: int) -> None:
        sample = layout.segments.sample[layout.tokens(token).segment[0]]
        space.choices[_ROW_KEY] = str(batch.first_row + sample)

    live_chart("tape", draw, width=1150, on_click=select_clicked_row)
    # A click reruns only this panel. The "Row" box lies outside it, so the whole page must rerun to update that.
    if st.session_state[_ROW_KEY] != row:
        st.rerun()
    widgets.show_findings(batch.findings, "layout")
    _show_row(batch, row)


def _show_row(batch: TokenRowsBatch, row: int) -> None:
    sample, rows = row - batch.first_row, batch.rows
    component, work_id = rows.authority_sha256[int(rows.row_authority_index[sample])].numpy()
    digests = {
        "row": batch.hashed_rows.row_sha256[sample],
        "prompt": rows.prompt_sha256[sample].numpy(),
        "window": rows.window_sha256[sample].numpy(),
        "component": component,
        "work id": work_id,
    }
    fields = workspace().memo((_ROW_KEY, row), lambda: _fields_as_python(batch, sample))
    left, right = widgets.columns_that_stack([3, 4], "row")
    with left:
        widgets.heading(f"Row {row}", "as a trainer takes it; the targets are not shifted")
        st.code(fields, language="python", wrap_lines=True)
    with right:
        widgets.heading("Its SHA-256 digests", "the row no longer matches the first" if row in batch.changed else "")
        lines = [f"{name:<10}{digest.tobytes().hex()}" for name, digest in digests.items()]
        st.code("\n".join(lines), language=None, wrap_lines=True)
        widgets.download(
            f"Token-row file of {pluralize(len(batch.window), 'row')}",
            lambda: safetensors_bytes(batch.tensors(), batch.metadata()),
            f"{widgets.file_stem(batch.name)}.safetensors",
        )


def _fields_as_python(batch: TokenRowsBatch, sample: int) -> str:
    lines = []
    for name, values in batch.training_tensors(sample).items():
        if len(values) > _MAX_IDS_LISTED:
            lines.append(f"# {len(values):,} values")
        lines.append(f"{name} = {widgets.listed(values.numpy(), _MAX_IDS_LISTED)}")
    return "\n".join(lines)
