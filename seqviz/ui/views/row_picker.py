"""The rows of a batch, above the Layout page's tracks."""

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.layout.naming import percent
from seqviz.figures.views.row_grid import RowGrid, padding_overview, rows_figure
from seqviz.ui import widgets
from seqviz.ui.state.session import session_state
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices, script_of

_ROWS_SHOWN = 8


def rows_panel(batch: Batch) -> None:
    """Draw the rows of a batch that has several. This is no `widgets.panel`: picking a row reruns the whole page."""
    layout, space = batch.layout, workspace()
    if len(layout.row_lens) < 2:
        return
    rows = space.memo("rows", lambda: RowGrid.of(layout))
    chosen = choices.stored_number("batch-row", 0, len(rows) - 1, 0)
    first = chosen - chosen % _ROWS_SHOWN  # the start of the chosen row's page
    first = max(0, min(first, len(rows) - _ROWS_SHOWN))  # the last page is full too
    shown = range(first, min(len(rows), first + _ROWS_SHOWN))

    def show(row: int) -> None:
        space.choices["batch-row"] = str(row)
        space.jump(rows.span(row))

    def clicked(key: str, field: str) -> None:
        for point in session_state()[key]["selection"]["points"]:
            if field in point:
                show(int(point[field]))

    def chart(name: str, figure: object, field: str) -> None:
        key = f"{name}-{space.jumps}"
        widgets.chart(figure, key, toolbar=False, on_select=lambda: clicked(key, field), selection_mode="points")

    left, right = st.columns([7, 3], gap="small")
    with left:
        chart("rows", rows_figure(rows, shown, chosen), "y")
    with right, st.container(gap="xsmall"):
        share = percent(int(rows.padding.sum()), layout.length)
        widgets.heading(f"{len(rows):,} rows", f"{rows.width:,} slots wide, {share} padding")
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            st.markdown("Row", width="content")
            choices.number("Row", "batch-row", 0, len(rows) - 1, 0, then=show, label_visibility="collapsed", width=125)
            empty = not layout.row_lens[chosen]
            if st.button("Open its mask", icon=":material/grid_on:", disabled=empty):
                space.jump(rows.span(chosen), page="Mask")
                st.switch_page(script_of("Mask"))
        if len(shown) < len(rows):
            chart("rows-overview", padding_overview(rows, shown), "customdata")
        else:
            st.caption(f"Row {chosen:,}: {rows.summary(chosen)}. Click a row to bring it into the tracks.")
