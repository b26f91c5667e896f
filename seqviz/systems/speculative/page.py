"""The app's Speculative page: a figure of the padding's removal, and a table of the offsets of the requests in view."""

import numpy as np
import pandas as pd
import streamlit as st

from seqviz.core.layout.naming import percent
from seqviz.systems.speculative.configured import SpeculativeBatch
from seqviz.systems.speculative.figure import ribbons_figure
from seqviz.systems.speculative.offsets import FlatOffsets
from seqviz.ui import widgets
from seqviz.ui.widgets import choices

_REQUESTS_SHOWN = 16


@widgets.panel
def speculative_page(batch: SpeculativeBatch) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        summary_area = st.container()
        stream = _chosen_stream(batch)
        shown = choices.window("Draw from request", "first-request", len(stream.seq_lens), _REQUESTS_SHOWN)
        with summary_area:
            widgets.show_figures(_summary(batch, stream))
    widgets.show_findings(batch.findings)
    widgets.chart(ribbons_figure(batch, stream, shown), "ribbons", toolbar=False)
    widgets.heading("Offsets", f"requests {shown[0]:,} to {shown[-1]:,}")
    st.dataframe(_offsets_table(batch, stream, shown), hide_index=True, height=38 + 30 * len(shown), row_height=30)


def _chosen_stream(batch: SpeculativeBatch) -> FlatOffsets:
    """Return the offsets to draw. If the config supplies wrong ones, the user can switch to the right ones."""
    if batch.supplied is None:
        return batch.stream
    chosen = choices.choice(
        st.segmented_control,
        "Offsets",
        "offsets",
        ["as supplied", "derived"],
        format_func=str.capitalize,
        required=True,
        help="The other pages, and the batch's tensors, always use the derived offsets.",
    )
    return batch.stream if chosen == "derived" else batch.supplied


def _summary(batch: SpeculativeBatch, stream: FlatOffsets) -> dict[str, str]:
    live, slots = stream.seq_lens > 0, len(stream.seq_lens) * stream.max_seq_len
    summary = {
        "Prefill requests": f"{np.sum(live & batch.prefill):,}",
        "Decode": f"{np.sum(live & ~batch.prefill):,}",
        "Idle": f"{np.sum(~live):,}",
        "Padding removed": percent(slots - batch.layout.length, slots),
    }
    if batch.supplied:
        summary |= {"Holes": f"{stream.hole_count:,}", "Lost tokens": f"{stream.lost_count:,}"}
    return summary


def _offsets_table(batch: SpeculativeBatch, stream: FlatOffsets, shown: range) -> pd.DataFrame:
    columns = {"request": shown, "phase": map(batch.phase, shown), "seq_lens": stream.seq_lens[shown]}
    columns["cum_offsets"] = stream.cum_offsets[shown]
    if stream is batch.supplied:
        columns["should be"] = batch.stream.cum_offsets[shown]
    columns["cum_offsets_out"] = stream.cum_offsets_out[shown]
    columns["cu_seqlens_q, from"], columns["to"] = stream.starts[shown], stream.cu_seqlens[1:][shown]
    return pd.DataFrame(columns)
