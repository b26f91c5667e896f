"""Cosmos's own view on the Runtime page."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import streamlit as st

from seqviz.analysis.cost import attention_flops, linear_flops
from seqviz.core.batch import Batch
from seqviz.core.layout.naming import percent
from seqviz.systems.cosmos.attention.ranks import padded_streams
from seqviz.systems.cosmos.attention.runtime import Runtime
from seqviz.systems.cosmos.figures.streams import COMPUTE_COLOURS, compute_figure, streams_figure
from seqviz.ui import widgets
from seqviz.ui.widgets import choices

_MOST_RANKS = 1024
_LARGEST_MARK = 10**9
_PADDINGS = ("None", "CUDA-graph buckets")


def runtime_views(batch: Batch) -> dict[str, Callable[[], None]]:
    runtime = batch.part(Runtime)
    return {"Cosmos's streams": partial(_streams, batch, runtime)} if runtime and runtime.streams else {}


@widgets.panel
def _streams(batch: Batch, runtime: Runtime) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        ranks = choices.number("Ranks", "ranks", 1, _MOST_RANKS, runtime.cp_world_size)
        paddings = _PADDINGS[::-1] if runtime.pad_for_cuda_graphs else _PADDINGS
        graphs = choices.choice(st.selectbox, "Padding", "padding", paddings, width=200) != _PADDINGS[0]
        hint = "The longest padded stream of any earlier batch. Marks never shrink."
        causal_mark, full_mark = (
            choices.number(f"{name.title()} mark", f"{name}_mark", 0, _LARGEST_MARK * graphs, 0, step=128, help=hint)
            for name in ("causal", "full")
        )
        causal, full = padded = padded_streams(runtime, ranks, graphs, (causal_mark, full_mark))
        rows, padding = causal.length + full.length, causal.padding + full.padding
        widgets.show_figures(
            {"Kernel": runtime.implementation, "Padding rows": f"{padding:,}", "Padding waste": percent(padding, rows)}
        )
    st.caption("From the top: splits flow into two streams, each is padded, and every rank takes an equal slice.")
    widgets.chart(streams_figure(batch.layout, padded), "streams", toolbar=False)
    if ranks == runtime.cp_world_size:
        widgets.show_findings(batch.findings, "runtime")
    elif (heads := batch.model_config.num_heads) and heads % ranks:
        st.caption(f"The model could not run so: {ranks} ranks do not divide its {heads} query heads.")

    left, right = st.columns([2, 3], gap="medium")
    with left:
        widgets.heading("Compute per rank", "attention is shared by head")
        if model := batch.model_config.dimensions:
            pairs = sum(batch.mask(layer).count() for layer in range(batch.num_layers))
            a_row = float(linear_flops(1, model) * batch.num_layers)
            parts = (
                np.full(ranks, attention_flops(pairs, model) / ranks),
                causal.real_rows * a_row,
                full.real_rows * a_row,
                (causal.padding_rows + full.padding_rows) * a_row,
            )
            widgets.chart(compute_figure(dict(zip(COMPUTE_COLOURS, parts, strict=True))), "compute", toolbar=False)
        else:
            st.caption("This batch does not state its model, so there are no FLOPs to share out.")
    with right:
        widgets.heading("Each rank's slice", "sharding never changes the mask")
        table: dict[str, object] = {"rank": range(ranks)}
        for each in padded:
            table[f"{each.name} from"] = each.rank_edges[:-1]
            table[f"{each.name} real"], table[f"{each.name} pad"] = each.real_rows, each.padding_rows
        st.dataframe(pd.DataFrame(table), hide_index=True, height=min(200, 37 + 32 * ranks), row_height=32)
        lines = (f"{each.name}_offsets = {widgets.listed(each.stream.offsets)}" for each in padded)
        st.code("\n".join(lines), language="python", wrap_lines=True)
