"""The Probe page: real attention weights for the queries in view."""

from dataclasses import replace

import numpy as np
import streamlit as st
import torch

from seqviz.analysis.attention.heads import Head, checked_vectors, given_head, kv_head_of, random_head
from seqviz.analysis.attention.probe import Probe, Weights, affordable, allowed_pairs
from seqviz.core.batch import Batch
from seqviz.core.devices import resolve_device
from seqviz.core.errors import error_location
from seqviz.core.progress import no_progress
from seqviz.core.run_lengths import Ints, ints
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.layers import layer_name
from seqviz.figures.views.mask import mask_picture
from seqviz.figures.views.weights import weights_pane
from seqviz.figures.views.words import decoder_for
from seqviz.formats.dumps.readers import read_dump
from seqviz.formats.files import File
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.layers import layer_picker
from seqviz.ui.views.probe_leaks import MOST_PAIRS, leak_test_panel, progress_bar
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.navigation import jump_controls
from seqviz.ui.widgets.scales import scale_row
from seqviz.ui.widgets.viewer import live_chart

# What is run without being asked: one query for each row of pixels, while their keys are few enough.
_QUICK_KEYS = 100_000
_VECTORS = "q and k"


@widgets.panel
def probe_panel(batch: Batch) -> None:
    layout, space = batch.layout, workspace()
    if space.view.q is None and layout.length > _QUICK_KEYS and "probed" not in space.choices and layout.sample_count:
        space.choices["probed"] = "1"
        space.jump(layout.sample_span(0))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if len(batch.layers) > 1:
            layer_picker(batch)
        head, label = _head(batch)
        jump_controls(layout)
    mask = batch.mask(space.view.layer)
    probe = space.latest("probe", (mask, head), lambda: Probe(mask, head))

    asked: dict[str, object] = space.memo("run all", dict)
    left, right = st.columns([7, 4], gap="medium")
    with right:
        summary = st.container()
        q, k = space.view.spans(layout.length)
        too_many = mask.counts(ints(q), ints([0, mask.length]))[0, 0] > MOST_PAIRS
        hint = "Too many pairs; zoom in first." if too_many else "Averages all of a pixel's queries."
        if st.button("Run every query in view", disabled=bool(too_many), help=hint):
            asked["view"] = (probe, q, k)
        bar = st.empty()
        leak_test_panel(batch, probe)
        _vectors_uploader(batch)
    with left:
        weights = _weights_map(batch, probe, asked.get("view") == (probe, q, k), bar)
    with summary:
        allowed, weighted = allowed_pairs(mask, weights.queries, k), int(weights.pairs.sum())
        widgets.heading(label, f"on {head.device}")
        widgets.show_figures(
            {
                "Queries run": f"{len(weights.queries):,} of {q[1] - q[0]:,}",
                "Pairs with weight": f"{weighted:,}",
                "The mask allows": f"{allowed:,}",
            }
        )
        if len(batch.distinct_layers) > 1:
            state = batch.layer(space.view.layer).kind != "attention"
            how = " It is run as attention over the pairs that it can join." * state
            st.caption(widgets.plain(f"This is {layer_name(batch, space.view.layer)}.{how}"))


def _weights_map(batch: Batch, probe: Probe, every_query: bool, bar: object) -> Weights:
    space = workspace()
    drawn: list[Weights] = []
    by_segment = scale_row(batch.layout)

    def run(q_edges: Ints, k_edges: Ints) -> Weights:
        if every_query:
            with progress_bar(bar) as progress:
                return probe.weights(np.arange(q_edges[0], q_edges[-1]), q_edges, k_edges, progress)
        queries = affordable(probe.mask, q_edges[:-1], _QUICK_KEYS)
        return probe.weights(queries, q_edges, k_edges, no_progress)

    def attend(q_edges: Ints, k_edges: Ints) -> Weights:
        view = (probe, every_query, q_edges.tobytes(), k_edges.tobytes())
        drawn.append(space.latest("weights", view, lambda: run(q_edges, k_edges)))
        return drawn[-1]

    def draw(width: int, height: int) -> Picture:
        spans = space.view.spans(batch.layout.length)
        pane = replace(weights_pane(batch.layout, attend), spell=decoder_for(batch))
        return mask_picture([pane], *spans, width, max(440, height - 216), by_segment=by_segment)

    live_chart("weights", draw, width=720)
    return drawn[0]


def _head(batch: Batch) -> tuple[Head, str]:
    space, model, device = workspace(), batch.model_config, resolve_device(batch.context.device)
    rotary = model.rotary(batch.layout.position_rows)
    file = space.batch_state.get(_VECTORS)
    given, rotated = None, space.choices.get("rotated") == "True"
    with widgets.boundary():
        given = file and space.latest(_VECTORS, (file, batch), lambda: _read(file, batch))
    heads = given[0].shape[1] if given else model.num_heads or 1
    number = choices.number("Head", "head", 0, heads - 1, 0)
    seed = 0 if given else choices.number("Seed", "seed", 0, 2**31 - 1, 0)

    def make() -> Head:
        if given:
            return given_head(batch.layout, None if rotated else rotary, *given, number, device)
        return random_head(
            batch.layout, rotary, number, kv_head_of(number, heads, model.num_kv_heads or heads), seed, device
        )

    head = space.latest("head", (file, batch, rotated, number, seed), make)
    unrotated = "" if rotary or (given and rotated) else ", not rotated for want of the model's rotary figures"
    return head, f"Head {number} with KV head {head.kv_head}, {'your' if given else 'random'} q and k{unrotated}"


def _vectors_uploader(batch: Batch) -> None:
    """The file is kept with the batch, so that it outlasts a change of page."""
    state = workspace().batch_state

    def take(files: list[File]) -> None:
        for file in files[-1:]:
            _read(file, batch)
            state[_VECTORS] = file

    with st.expander("Your own q and k", icon=":material/upload:"):
        widgets.uploader("Tensors `q` and `k` as [tokens, heads, head_dim]: .safetensors, .npz or .pt", "qk", take)
        choices.toggle("They are rotated already", "rotated", False)
        if file := state.get(_VECTORS):
            st.button(f"Stop using {widgets.plain(file.name)}", on_click=state.pop, args=(_VECTORS, None))


def _read(file: File, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    fields = read_dump(file).fields
    with error_location(file.name):
        tensors = {name: torch.tensor(fields[name].values) for name in ("q", "k") if name in fields}
        return checked_vectors(tensors, batch.layout.length)
