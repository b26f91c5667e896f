"""The Probe page's leak test: change some values, and see whose outputs move."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from seqviz import limits
from seqviz.attention.probe import LeakTest, Probe, Progress
from seqviz.batch import Batch
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.frames import UNSEEN, frames_figure
from seqviz.layout import Layout
from seqviz.layout.items import Item, grids_of
from seqviz.layout.naming import counted
from seqviz.layout.table import NO_SAMPLE
from seqviz.masks.mask import Span
from seqviz.runs import Ints, ints
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices

MOST_PAIRS = 8 * 10**9
_MOST_QUERIES = 2_000_000
_WHOLE = "the whole sample"


@contextmanager
def progress_bar(place: Any, text: str) -> Iterator[Progress]:
    """`place` is an `st.empty()`. Updates are sent only as the percentage changes."""
    shown = -1

    def progress(share: float) -> None:
        nonlocal shown
        if int(100 * share) > shown:
            shown = int(100 * share)
            place.progress(share, f"{text}: {shown}%")

    yield progress
    place.empty()


def leak_test_panel(batch: Batch, probe: Probe) -> None:
    layout, space = batch.layout, workspace()
    if not layout.sample_count:
        return
    widgets.heading("Leak test", "change some values, and see whose outputs move")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        sample = choices.number("Of sample", "changed", 0, layout.sample_count - 1, 0, width=110)
        clip = next(reversed(grids_of(layout, sample)), None)
        changed = layout.sample_span(sample)
        if clip and choices.choice(st.selectbox, "Change", "change", [_WHOLE, "one frame"], width=150) != _WHOLE:
            changed = clip.frame_span(
                choices.number("Frame", "changed_frame", 0, clip.frames - 1, clip.frames // 2, width=110)
            )
        empty = changed[0] == changed[1]
        asked = st.button("Run the test", type="primary", disabled=empty)
    if empty:
        st.caption(f"Sample {sample} has no tokens to change.")
    place = st.empty()
    results: dict[tuple[Probe, Span], LeakTest] = space.memo("leak test", dict)
    if asked:
        results.clear()
        with widgets.boundary(), progress_bar(place, "Attending twice") as progress:
            results[probe, changed] = probe.leak_test(changed, _queries(layout, probe, sample), batch.zeroed, progress)
    if test := results.get((probe, changed)):
        _report(layout, test, sample, clip)


def _queries(layout: Layout, probe: Probe, sample: int) -> Span:
    """The whole batch if it is small enough; else the sample with its neighbours; else the sample."""
    near = [span for span in map(layout.sample_span, range(max(sample - 1, 0), sample + 2)) if span[1]]
    for start, stop in ((0, layout.length), (near[0][0], near[-1][1]), layout.sample_span(sample)):
        pairs = int(probe.mask.counts(ints([start, stop]), ints([0, layout.length]))[0, 0])
        if pairs <= MOST_PAIRS and stop - start <= _MOST_QUERIES:
            break
    limits.require_within(pairs, MOST_PAIRS, "pairs", "Test a shorter sample.")
    return start, stop


def _report(layout: Layout, test: LeakTest, sample: int, clip: Item | None) -> None:
    table = layout.segments
    segment = layout.tokens(np.arange(len(test.moved)) + test.start).segment
    outputs = pd.DataFrame({"sample": table.sample[segment], "kind": table.kind[segment], "moved": test.moved})
    foreign = int(outputs["moved"][~outputs["sample"].isin([sample, NO_SAMPLE])].sum())
    unexpected, missing = int((test.moved & ~test.expected).sum()), int((test.expected & ~test.moved).sum())
    leak = (
        f"<b>Leak: {counted(foreign, 'output')} of other samples moved.</b>"
        if foreign
        else "<b>No other sample moved.</b>"
    )
    agreement = (
        f"The mask disagrees: {unexpected:,} moved that should not, and {missing:,} did not that should."
        if unexpected or missing
        else "They are exactly those that the mask predicts."
    )
    scope = (
        ""
        if len(test.moved) == layout.length
        else f" Only tokens {test.start:,} to {test.start + len(test.moved) - 1:,} were run."
    )
    moved = f"{int(test.moved.sum()):,} of {counted(len(test.moved), 'output')} moved."
    st.html(f'<p class="sv-verdict {"sv-error" if foreign else "sv-yes"}">{leak} {moved} {agreement}{scope}</p>')

    parts = outputs.groupby(["sample", "kind"], sort=False)["moved"].agg(moved="sum", of="size").reset_index()
    parts = parts[parts["moved"] > 0].head(200)
    parts.insert(1, "part", [layout.kinds[kind].label for kind in parts.pop("kind")])
    st.dataframe(parts, hide_index=True, height=min(170, 36 + 30 * len(parts)), row_height=30)
    if clip:

        def paint(indexes: Ints) -> raster.Codes:
            return test.moved[indexes - test.start].view(np.uint8)

        legend = [("output moved", style.ACCENT), ("unchanged", style.FAINT)]
        widgets.chart(
            frames_figure(clip, paint, [UNSEEN, (*style.rgb(style.ACCENT), 255)], legend, height=260), toolbar=False
        )
