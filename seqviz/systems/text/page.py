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
    _modes_panel(batch)
    for column, mode in zip(st.columns(len(TITLES), gap="medium"), TITLES, strict=True):
        column.button(
            f"Switch to {TITLES[mode].lower()}",
            on_click=_switch_mode,
            args=(batch, mode),
            disabled=mode == batch.options.mode or batch.config is None,
        )
        column.caption(_MEANINGS[mode])
    widgets.show_findings(batch.findings)


@widgets.panel
def _modes_panel(batch: TokensBatch) -> None:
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
        shown = choices.window(
            "Draw from sample", "first-sample", count, size, _most_padded_window(batch.lengths, size)
        )
    if len(shown) < count:
        st.caption(f"The numbers are for all {count:,} samples, and the pictures for {shown[0]:,} to {shown[-1]:,}.")
    widgets.chart(modes_figure(batch, shown), "modes", toolbar=False)


def _most_padded_window(lengths: Ints, size: int) -> int:
    """Find the start of the `size` consecutive rows with the most padding that include its cause, a longest row."""
    if len(lengths) <= size:
        return 0
    tokens_before = offsets(lengths)
    longest_before = offsets(lengths == lengths.max())
    window_tokens = tokens_before[size:] - tokens_before[:-size]
    has_longest = longest_before[size:] > longest_before[:-size]
    # The fewest tokens mean the most padding. A window without a longest row gets the total, so it never wins.
    return int(np.where(has_longest, window_tokens, tokens_before[-1]).argmin())


def _switch_mode(batch: TokensBatch, mode: Batching) -> None:
    """Open the batch in another mode. The new mode replaces the old one in the batch's name."""
    space = workspace()
    with space.trying():
        unswitched = replace(batch, name=batch.name.removesuffix(f" · {TITLES[batch.options.mode].lower()}"))
        space.open(switched(unswitched, {"options": {"mode": mode}}, TITLES[mode].lower()))
