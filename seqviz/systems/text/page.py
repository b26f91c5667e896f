"""The Tokens page: four ways to batch the same samples."""

from dataclasses import replace

import numpy as np
import streamlit as st

from seqviz.analysis.compare.switches import switched
from seqviz.core.run_lengths import Ints, offsets
from seqviz.systems.text.configured import TokensBatch
from seqviz.systems.text.figure import TITLES, modes_figure, samples_at_once
from seqviz.systems.text.schema import Batching
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices

_MEANINGS: dict[Batching, str] = {
    "right_padded": "The usual way to train. `attention_mask` hides the padding, but it is still computed.",
    "left_padded": "For generation: every row ends on a real token.",
    "padding_free": "`cu_seqlens` and restarting positions keep the samples apart.",
    "concatenated": "Nothing marks the boundaries, so later samples read earlier ones.",
}


def tokens_page(batch: TokensBatch) -> None:
    _modes(batch)
    for column, mode in zip(st.columns(len(TITLES), gap="medium"), TITLES, strict=True):
        column.button(
            f"Switch to {TITLES[mode].lower()}",
            on_click=_switch,
            args=(batch, mode),
            disabled=mode == batch.options.mode or batch.config is None,
        )
        column.caption(_MEANINGS[mode])
    widgets.show_findings(batch.findings)


@widgets.panel
def _modes(batch: TokensBatch) -> None:
    count = len(batch.lengths)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        widgets.show_figures(
            {
                "Shortest sample": f"{batch.lengths.min():,}",
                "Mean": f"{batch.lengths.mean():,.1f}",
                "Longest": f"{batch.lengths.max():,}",
                "Rows round to": f"{batch.options.round_to:,}",
            }
        )
        size = samples_at_once(batch)
        shown = choices.window("Draw from sample", "first-sample", count, size, _most_wasteful(batch.lengths, size))
    if len(shown) < count:
        st.caption(f"The numbers are for all {count:,} samples, and the pictures for {shown[0]:,} to {shown[-1]:,}.")
    widgets.chart(modes_figure(batch, shown), "modes", toolbar=False)


def _most_wasteful(lengths: Ints, size: int) -> int:
    """The start of the `size` rows that hold the most padding, beside a longest row, which is its cause."""
    if len(lengths) <= size:
        return 0
    tokens, longest = (offsets(each) for each in (lengths, lengths == lengths.max()))
    held = np.where(longest[size:] > longest[:-size], tokens[size:] - tokens[:-size], tokens[-1])
    return int(held.argmin())


def _switch(batch: TokensBatch, mode: Batching) -> None:
    space = workspace()
    with space.trying():
        unswitched = replace(batch, name=batch.name.removesuffix(f" · {TITLES[batch.options.mode].lower()}"))
        space.open(switched(unswitched, {"options": {"mode": mode}}, TITLES[mode].lower()))
