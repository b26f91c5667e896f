"""Cosmos's view on the Runtime page: its two streams, their padding, and the share of each context-parallel rank."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
import streamlit as st

from seqviz.analysis.cost import attention_flops, linear_flops
from seqviz.core.batch import Batch
from seqviz.core.layout.naming import percent
from seqviz.systems.cosmos.attention.ranks import PaddedStream, padded_streams
from seqviz.systems.cosmos.attention.runtime import AttentionRuntime
from seqviz.systems.cosmos.figures.streams import COMPUTE_COLOURS, compute_figure, streams_figure
from seqviz.ui import widgets
from seqviz.ui.widgets import choices

_MOST_RANKS = 1024
_LARGEST_MARK = 10**9
_PADDINGS = ("None", "CUDA-graph buckets")


def runtime_views(batch: Batch) -> dict[str, Callable[[], None]]:
    """Return the view by its title, if the batch's attention implementation divides it into streams."""
    runtime = batch.part(AttentionRuntime)
    return {"Cosmos's streams": partial(_streams_view, batch, runtime)} if runtime and runtime.streams else {}


@widgets.panel
def _streams_view(batch: Batch, runtime: AttentionRuntime) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        ranks = choices.number("Ranks", "ranks", 1, _MOST_RANKS, runtime.cp_world_size)
        paddings = _PADDINGS[::-1] if runtime.pad_for_cuda_graphs else _PADDINGS
        uses_cuda_graphs = choices.choice(st.selectbox, "Padding", "padding", paddings, width=200) != _PADDINGS[0]
        hint = "The longest padded stream of any earlier batch. Marks never shrink."
        largest_mark = _LARGEST_MARK if uses_cuda_graphs else 0
        causal_mark, full_mark = (
            choices.number(f"{name.title()} mark", f"{name}_mark", 0, largest_mark, 0, step=128, help=hint)
            for name in ("causal", "full")
        )
        streams = padded_streams(runtime, ranks, uses_cuda_graphs, (causal_mark, full_mark))
        rows = sum(stream.length for stream in streams)
        padding = sum(stream.padding for stream in streams)
        widgets.show_figures(
            {"Kernel": runtime.implementation, "Padding rows": f"{padding:,}", "Padding waste": percent(padding, rows)}
        )
    st.caption("From the top: splits flow into two streams, each is padded, and every rank takes an equal slice.")
    widgets.chart(streams_figure(batch.layout, streams), "streams", toolbar=False)
    if ranks == runtime.cp_world_size:
        widgets.show_findings(batch.findings, "runtime")
    elif (heads := batch.model_config.num_heads) and heads % ranks:
        st.caption(f"The model could not run so: {ranks} ranks do not divide its {heads} query heads.")

    left, right = widgets.columns_that_stack([2, 3], "ranks")
    with left:
        _compute_per_rank(batch, streams, ranks)
    with right:
        _rank_slices(streams, ranks)


def _compute_per_rank(batch: Batch, streams: Sequence[PaddedStream], ranks: int) -> None:
    """Chart each rank's FLOPs. Ranks share attention equally, and run the linear layers on their own rows."""
    widgets.heading("Compute per rank", "attention is shared by head")
    model = batch.model_config.dimensions
    if not model:
        st.caption("This batch does not state its model, so there are no FLOPs to share out.")
        return
    causal, full = streams
    pairs = sum(batch.mask(layer).count() for layer in range(batch.num_layers))
    flops_per_row = float(linear_flops(1, model) * batch.num_layers)
    flops = (  # in the order of COMPUTE_COLOURS
        np.full(ranks, attention_flops(pairs, model) / ranks),
        causal.real_rows * flops_per_row,
        full.real_rows * flops_per_row,
        (causal.padding_rows + full.padding_rows) * flops_per_row,
    )
    widgets.chart(compute_figure(dict(zip(COMPUTE_COLOURS, flops, strict=True))), "compute", toolbar=False)


def _rank_slices(streams: Sequence[PaddedStream], ranks: int) -> None:
    """List where each rank's slice of each stream starts, and how much of it is padding."""
    widgets.heading("Each rank's slice", "sharding never changes the mask")
    table: dict[str, object] = {"rank": range(ranks)}
    for padded in streams:
        table[f"{padded.name} from"] = padded.rank_edges[:-1]
        table[f"{padded.name} real"] = padded.real_rows
        table[f"{padded.name} pad"] = padded.padding_rows
    st.dataframe(pd.DataFrame(table), hide_index=True, height=min(200, 37 + 32 * ranks), row_height=32)
    lines = (f"{padded.name}_offsets = {widgets.listed(padded.stream.offsets)}" for padded in streams)
    st.code("\n".join(lines), language="python", wrap_lines=True)
