"""The Probe page: real attention weights for the queries in view."""

from dataclasses import dataclass, replace

import numpy as np
import streamlit as st
import torch

from seqviz.analysis.attention.heads import Head, checked_vectors, given_head, kv_head_of, random_head
from seqviz.analysis.attention.probe import Probe, Weights, affordable_queries, allowed_pairs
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


@dataclass(frozen=True, eq=False)
class _Uploaded:
    """The user's own queries and keys."""

    q: torch.Tensor  # [tokens, heads, head_dim]
    k: torch.Tensor  # [tokens, kv_heads, head_dim]
    rotated: bool  # whether the rotary embedding has been applied to them

    def head(self, batch: Batch, number: int) -> Head:
        rotary = None if self.rotated else batch.model_config.rotary(batch.layout.position_rows)
        return given_head(batch.layout, rotary, self.q, self.k, number, resolve_device(batch.context.device))


@widgets.panel
def probe_panel(batch: Batch) -> None:
    layout, space = batch.layout, workspace()
    if space.view.q is None and layout.length > _QUICK_KEYS and "probed" not in space.choices and layout.sample_count:
        # A long batch opens on its first sample. "probed" records that, so that "Show all" is not undone.
        space.choices["probed"] = "1"
        space.jump(layout.sample_span(0))
    # In a container, so that a message does not shift and remount what follows it.
    with st.container():
        uploaded = _uploaded_vectors(batch)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if len(batch.layers) > 1:
            layer_picker(batch)
        head, label = _choose_head(batch, uploaded)
        jump_controls(layout)
    mask = batch.mask(space.view.layer)
    probe = space.latest("probe", (mask, head), lambda: Probe(mask, head))

    # The view for which the user asked to run every query. Any other view runs only some of them.
    asked: dict[str, object] = space.memo("run all", dict)
    left, right = st.columns([7, 4], gap="medium")
    with right:
        summary = st.container()
        query_span, key_span = space.view.spans(layout.length)
        too_many = mask.counts(ints(query_span), ints([0, mask.length]))[0, 0] > MOST_PAIRS
        hint = "Too many pairs; zoom in first." if too_many else "Averages all of a pixel's queries."
        if st.button("Run every query in view", disabled=bool(too_many), help=hint):
            asked["view"] = (probe, query_span, key_span)
        progress_slot = st.empty()
        leak_test_panel(batch, probe)
        _vectors_uploader()
    with left:
        weights = _weights_map(batch, probe, asked.get("view") == (probe, query_span, key_span), progress_slot)
    with summary:
        allowed, weighted = allowed_pairs(mask, weights.queries, key_span), int(weights.pairs.sum())
        widgets.heading(label, f"on {head.device}")
        widgets.show_figures(
            {
                "Queries run": f"{len(weights.queries):,} of {query_span[1] - query_span[0]:,}",
                "Pairs with weight": f"{weighted:,}",
                "The mask allows": f"{allowed:,}",
            }
        )
        if len(batch.distinct_layers) > 1:
            note = f"This is {layer_name(batch, space.view.layer)}."
            if batch.layer(space.view.layer).kind != "attention":
                note += " It is run as attention over the pairs that it can join."
            st.caption(widgets.plain(note))


def _weights_map(batch: Batch, probe: Probe, every_query: bool, progress_slot: object) -> Weights:
    """Draw the zoomable map of attention weights, and return the weights that it shows."""
    space = workspace()
    drawn: list[Weights] = []
    by_segment = scale_row(batch.layout)

    def run(q_edges: Ints, k_edges: Ints) -> Weights:
        if every_query:
            with progress_bar(progress_slot) as progress:
                return probe.weights(np.arange(q_edges[0], q_edges[-1]), q_edges, k_edges, progress)
        queries = affordable_queries(probe.mask, q_edges[:-1], _QUICK_KEYS)
        return probe.weights(queries, q_edges, k_edges, no_progress)

    def attend(q_edges: Ints, k_edges: Ints) -> Weights:
        view = (probe, every_query, q_edges.tobytes(), k_edges.tobytes())
        drawn.append(space.latest("weights", view, lambda: run(q_edges, k_edges)))
        return drawn[-1]

    def draw(width: int, height: int) -> Picture:
        spans = space.view.spans(batch.layout.length)
        pane = replace(weights_pane(batch.layout, attend), decode=decoder_for(batch))
        return mask_picture([pane], *spans, width, max(440, height - 216), by_segment=by_segment)

    live_chart("weights", draw, width=720)
    return drawn[0]


def _choose_head(batch: Batch, uploaded: _Uploaded | None) -> tuple[Head, str]:
    """Draw the choice of head and seed. Return that head's q and k, uploaded or random, and a title for them."""
    space, model, device = workspace(), batch.model_config, resolve_device(batch.context.device)
    rotary = model.rotary(batch.layout.position_rows)
    heads = uploaded.q.shape[1] if uploaded else model.num_heads or 1
    number = choices.number("Head", "head", 0, heads - 1, 0)
    seed = 0 if uploaded else choices.number("Seed", "seed", 0, 2**31 - 1, 0)

    def make() -> Head:
        if uploaded:
            return uploaded.head(batch, number)
        return random_head(
            batch.layout, rotary, number, kv_head_of(number, heads, model.num_kv_heads or heads), seed, device
        )

    head = space.latest("head", (uploaded, batch, number, seed), make)
    title = f"Head {number} with KV head {head.kv_head}, {'your' if uploaded else 'random'} q and k"
    if not rotary and not (uploaded and uploaded.rotated):
        title += ", not rotated since the model's rotary settings are unknown"
    return head, title


def _uploaded_vectors(batch: Batch) -> _Uploaded | None:
    """Return the user's q and k, if there are any that fit the batch.

    A file that does not fit gets a message, and random vectors take its place, so that the page stays usable. The file
    is kept with the batch, so that it outlasts a change of page.
    """
    space = workspace()
    for dropped in space.inbox.pop("Probe", ()):
        space.batch_state[_VECTORS] = dropped
    file, rotated = space.batch_state.get(_VECTORS), space.choices.get("rotated") == "True"
    if file is None:
        return None

    def read() -> _Uploaded:
        vectors = _Uploaded(*_read_vectors(file, batch), rotated)
        with error_location(file.name):
            vectors.head(batch, 0)
        return vectors

    with widgets.boundary():
        return space.latest(_VECTORS, (file, batch, rotated), read)
    return None


def _vectors_uploader() -> None:
    state = workspace().batch_state
    with st.expander("Your own q and k", icon=":material/upload:"):
        widgets.uploader("Tensors q and k of shape (tokens, heads, head_dim): .safetensors, .npz or .pt", "qk")
        choices.toggle("They are rotated already", "rotated", False)
        if file := state.get(_VECTORS):
            st.button(f"Stop using {widgets.plain(file.name)}", on_click=state.pop, args=(_VECTORS, None))


def _read_vectors(file: File, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """Read q and k from a file, each as [tokens, heads, head_dim]."""
    fields = read_dump(file).fields
    with error_location(file.name):
        tensors = {name: torch.tensor(fields[name].values) for name in ("q", "k") if name in fields}
        return checked_vectors(tensors, batch.layout.length)
