"""The panel of the Mask page that shows which cameras, LiDAR and controls the selected query attends to."""

import html
from collections import Counter

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.layout.naming import pluralize
from seqviz.core.masks import Mask
from seqviz.systems.cosmos.figures.cameras import camera_rows, cameras_figure, reason_colours
from seqviz.ui import widgets


def cameras_panel(batch: Batch, mask: Mask, query: int, key: int | None) -> bool:
    """Draw the grid of views and frames with its legend. Return False if the query's sample has no such grid."""
    if not (rows := camera_rows(batch.layout, mask, query)):
        return False
    widgets.heading("What it sees, by view and frame", "○ query, × key")
    widgets.chart(cameras_figure(rows, query, key), "cameras", toolbar=False)
    counts = Counter(verdict for row in rows for verdict in row.verdicts)
    lines = (
        f'<span style="color:{colour}">■</span> <b>{pluralize(counts[verdict], "frame")} '
        f"{'seen' if verdict.allowed else 'not seen'}</b>: {html.escape(verdict.reason)}."
        for verdict, colour in reason_colours(rows).items()
    )
    st.html(f'<p style="font-size:0.85rem">{"<br>".join(lines)}</p>')
    return True
