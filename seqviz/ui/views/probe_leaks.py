"""The Probe page's leak test. It changes one sample's values: if another sample's outputs move, the mask leaks."""

import html
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from seqviz.analysis.attention.heads import Head
from seqviz.analysis.attention.leak_sweep import LeakSweep, sweep
from seqviz.analysis.attention.probe import LeakTest, Probe
from seqviz.core import limits
from seqviz.core.batch import Batch
from seqviz.core.layout import Layout
from seqviz.core.layout.items import Item, grids_of
from seqviz.core.layout.naming import describe_token, pluralize
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks.mask import Span
from seqviz.core.progress import Progress, progress_of_part
from seqviz.core.run_lengths import Ints, ints
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.frames import UNSEEN, frames_figure
from seqviz.figures.views.layers import layer_name
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices

MOST_PAIRS = 8 * 10**9
_MOST_QUERIES = 2_000_000
_SWEPT_PAIRS = 10**9
_EVERY_SAMPLE, _ONE_SAMPLE, _ONE_FRAME = "every sample", "the whole sample", "one frame"
_SCOPE_LABELS = {_EVERY_SAMPLE: "every sample and layer", _ONE_SAMPLE: "one sample", _ONE_FRAME: "one frame"}
_NOT_THE_MODEL = "<span>This tests seqviz's mask, not the model's. To test the model, use seqviz.trace.</span>"


@contextmanager
def progress_bar(slot: Any) -> Iterator[Progress]:
    """Yield a progress callback that draws into `place`, an `st.empty()`, whenever the percentage changes."""
    shown = -1

    def progress(share: float, work: str) -> None:
        nonlocal shown
        if int(100 * share) > shown:
            shown = int(100 * share)
            slot.progress(share, f"{work}: {shown}%")

    yield progress
    slot.empty()


def leak_test_panel(batch: Batch, probe: Probe) -> None:
    layout, space = batch.layout, workspace()
    if not layout.sample_count:
        return
    widgets.heading("Leak test", "change some values, and see whose outputs move")
    # An address that names a sample is about that one, and a lone sample has no other to leak into.
    first = _ONE_SAMPLE if "changed" in space.choices or layout.sample_count == 1 else _EVERY_SAMPLE
    scopes = list(dict.fromkeys([first, _EVERY_SAMPLE, _ONE_SAMPLE]))
    if any(kind.grid for kind in layout.kinds):
        scopes.append(_ONE_FRAME)
    controls = st.container(horizontal=True, vertical_alignment="bottom")
    with controls:
        scope = choices.choice(st.selectbox, "Change", "change", scopes, format_func=_SCOPE_LABELS.get, width=205)
    if scope == _EVERY_SAMPLE:
        _every_sample(batch, probe.head, controls.button("Run the test", type="primary"))
        return
    with controls:
        sample = choices.number("Of sample", "changed", 0, layout.sample_count - 1, 0, width=110)
        clip = next(reversed(grids_of(layout, sample)), None)
        changed = layout.sample_span(sample)
        if clip and scope == _ONE_FRAME:
            changed = clip.frame_span(
                choices.number("Frame", "changed_frame", 0, clip.frames - 1, clip.frames // 2, width=110)
            )
        empty = changed[0] == changed[1]
        pressed = st.button("Run the test", type="primary", disabled=empty)
    if scope == _ONE_FRAME and not clip:
        st.caption(f"Sample {sample} has no frames, so all of it is changed.")
    if empty:
        st.caption(f"Sample {sample} has no tokens to change.")
    slot = st.empty()
    results: dict[tuple[Probe, Span], LeakTest] = space.memo("leak test", dict)
    if pressed:
        results.clear()
        with widgets.boundary(), progress_bar(slot) as progress:
            results[probe, changed] = probe.leak_test(
                changed, _queries_to_run(layout, probe, sample), batch.zeroed, progress
            )
    if test := results.get((probe, changed)):
        _report(batch, test, sample, clip)


def _every_sample(batch: Batch, head: Head, pressed: bool) -> None:
    """Test every sample on every distinct layer if the button was pressed, and report the last such test."""
    slot, layers = st.empty(), list(batch.distinct_layers.values())
    results: dict[Head, dict[int, LeakSweep]] = workspace().memo("leak sweep", dict)
    if pressed:
        results.clear()
        with widgets.boundary(), progress_bar(slot) as progress:
            swept = {}
            for done, layer in enumerate(layers):
                advance = progress_of_part(progress, done, len(layers))
                swept[layer] = sweep(
                    Probe(batch.mask(layer), head), _SWEPT_PAIRS // len(layers), _MOST_QUERIES, advance
                )
            results[head] = swept
    if head in results:
        _sweep_report(batch, results[head])


def _sweep_report(batch: Batch, sweeps: dict[int, LeakSweep]) -> None:
    """Draw the verdict of a test of every sample. `sweeps` holds each distinct layer's result, by its number."""
    layout = batch.layout
    leaking = {layer: result for layer, result in sweeps.items() if len(result.queries)}
    lines = ["<b>No other sample moved.</b>"]
    if leaking:
        layer, first = next(iter(leaking.items()))
        moved = len(np.unique(np.concatenate([result.queries for result in leaking.values()])))
        reader, key = (describe_token(layout, int(tokens[0])) for tokens in (first.queries, first.keys))
        least = "at least " if any(result.untested for result in sweeps.values()) else ""
        lines = [
            f"<b>Leak: {least}{pluralize(moved, 'output')} of other samples moved.</b>",
            html.escape(f"The first is on {layer_name(batch, layer)}, where {reader} reads {key}."),
        ]
    if not all(result.agrees for result in sweeps.values()):
        lines.append("The mask predicts others.")
    elif leaking:
        lines.append("They are exactly those that the mask predicts.")
    kinds = f"each of {len(sweeps)} distinct layers" if len(sweeps) > 1 else "the one mask that all layers share"
    lines.append(f"It covered {pluralize(layout.sample_count, 'sample')} on {kinds}.")
    if (run := min(result.run for result in sweeps.values())) < layout.length:
        lines.append(
            f"For its size, as few as {run:,} of {layout.length:,} queries were run: first those that the mask "
            "lets see another sample, then those at the samples' ends."
        )
    st.html(f'<p class="sv-verdict {"sv-error" if leaking else "sv-yes"}">{" ".join(lines)} {_NOT_THE_MODEL}</p>')
    if len(sweeps) > 1:
        moved_by_layer = [f"{len(result.queries):,}" for result in sweeps.values()]
        widgets.small_table({"moved": moved_by_layer, "on": [layer_name(batch, layer) for layer in sweeps]})


def _queries_to_run(layout: Layout, probe: Probe, sample: int) -> Span:
    """Choose the queries to run: the whole batch if it is small enough, else the sample and its neighbours, else it."""
    near = [span for span in map(layout.sample_span, range(max(sample - 1, 0), sample + 2)) if span[1]]
    for start, stop in ((0, layout.length), (near[0][0], near[-1][1]), layout.sample_span(sample)):
        pairs = int(probe.mask.counts(ints([start, stop]), ints([0, layout.length]))[0, 0])
        if pairs <= MOST_PAIRS and stop - start <= _MOST_QUERIES:
            break
    limits.require_within(pairs, MOST_PAIRS, "pairs", "Test a shorter sample.")
    return start, stop


def _report(batch: Batch, test: LeakTest, sample: int, clip: Item | None) -> None:
    """Draw the verdict of a test of one sample, a table of the outputs that moved, and where they are in its clip."""
    layout, table = batch.layout, batch.layout.segments
    segment = layout.tokens(np.arange(len(test.moved)) + test.start).segment
    outputs = pd.DataFrame({"sample": table.sample[segment], "kind": table.kind[segment], "moved": test.moved})
    moved_in_other_samples = int(outputs["moved"][~outputs["sample"].isin([sample, NO_SAMPLE])].sum())
    unexpected, missing = int((test.moved & ~test.expected).sum()), int((test.expected & ~test.moved).sum())
    if moved_in_other_samples:
        leak = f"<b>Leak: {pluralize(moved_in_other_samples, 'output')} of other samples moved.</b>"
    elif len(batch.distinct_layers) > 1:
        leak = f"<b>No other sample moved with sample {sample} on this layer.</b>"
    else:
        leak = f"<b>No other sample moved with sample {sample}.</b>"
    agreement = (
        f"The mask disagrees: {unexpected:,} moved that should not, and {missing:,} did not that should."
        if unexpected or missing
        else "They are exactly those that the mask predicts."
    )
    scope = ""
    if len(test.moved) != layout.length:
        scope += f" Only tokens {test.start:,} to {test.start + len(test.moved) - 1:,} were run."
    moved = f"{int(test.moved.sum()):,} of {pluralize(len(test.moved), 'output')} moved."
    if layout.sample_count > 1:
        scope += " The other samples were not changed."
    if len(batch.distinct_layers) > 1:
        scope += html.escape(f" Only {layer_name(batch, workspace().view.layer)} was run.")
    css_class = "sv-error" if moved_in_other_samples else "sv-yes"
    st.html(f'<p class="sv-verdict {css_class}">{leak} {moved} {agreement}{scope} {_NOT_THE_MODEL}</p>')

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
