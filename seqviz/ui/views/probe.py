"""The Probe page: real attention weights for the queries in view."""

import numpy as np
import streamlit as st
import torch

from seqviz.attention.heads import Head, checked_vectors, given_head, kv_head_of, random_head
from seqviz.attention.probe import Probe, Weights, affordable, allowed_pairs
from seqviz.batch import Batch
from seqviz.devices import resolve_device
from seqviz.errors import at
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.mask import mask_picture
from seqviz.figures.views.weights import weights_pane
from seqviz.inputs.dumps.readers import read_dump
from seqviz.inputs.files import File
from seqviz.runs import Ints, ints
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.mask import layer_picker
from seqviz.ui.views.probe_leaks import MOST_PAIRS, leak_test_panel, progress_bar
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.navigation import jump_controls
from seqviz.ui.widgets.viewer import live_chart

# What is run without being asked: one query for each row of pixels, while their keys are few enough.
_QUICK_KEYS = 100_000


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
        if weighted < allowed:
            st.caption(f"{allowed - weighted:,} allowed weights are too small for float32, and round to zero.")


def _weights_map(batch: Batch, probe: Probe, every_query: bool, bar: object) -> Weights:
    space = workspace()
    drawn: list[Weights] = []

    def run(q_edges: Ints, k_edges: Ints) -> Weights:
        if every_query:
            with progress_bar(bar, "Attending") as progress:
                return probe.weights(np.arange(q_edges[0], q_edges[-1]), q_edges, k_edges, progress)
        queries = affordable(probe.mask, q_edges[:-1], _QUICK_KEYS)
        return probe.weights(queries, q_edges, k_edges, lambda _: None)

    def attend(q_edges: Ints, k_edges: Ints) -> Weights:
        view = (probe, every_query, q_edges.tobytes(), k_edges.tobytes())
        drawn.append(space.latest("weights", view, lambda: run(q_edges, k_edges)))
        return drawn[-1]

    def draw(width: int, height: int) -> Picture:
        spans = space.view.spans(batch.layout.length)
        return mask_picture([weights_pane(batch.layout, attend)], *spans, width, max(480, height - 190))

    live_chart("weights", draw, width=720)
    return drawn[0]


def _head(batch: Batch) -> tuple[Head, str]:
    space, model, device = workspace(), batch.facts, resolve_device(batch.context.device)
    rotary = model.rotary(batch.layout.position_rows)
    holder = st.container(horizontal=True, width="content")
    with st.popover("Your own q and k", icon=":material/upload:"):
        upload = st.file_uploader(
            "Tensors `q` and `k` as [tokens, heads, head_dim]: .safetensors, .npz or .pt", key=f"qk-{space.revision}"
        )
        rotated = st.toggle("They are rotated already")
    given = None
    with widgets.boundary():
        given = upload and space.latest(
            "q and k", upload.file_id, lambda: _read(File(upload.name, upload.getvalue()), batch)
        )
    heads = given[0].shape[1] if given else model.num_heads or 1
    with holder:
        number = choices.number("Head", "head", 0, heads - 1, 0)
        seed = 0 if given else choices.number("Seed", "seed", 0, 2**31 - 1, 0)

    def make() -> Head:
        if given:
            return given_head(batch.layout, None if rotated else rotary, *given, number, device)
        return random_head(
            batch.layout, rotary, number, kv_head_of(number, heads, model.num_kv_heads or heads), seed, device
        )

    head = space.latest("head", (upload.file_id if upload and given else None, rotated, number, seed), make)
    unrotated = "" if rotary or (given and rotated) else ", not rotated for want of the model's rotary figures"
    return head, f"Head {number} with KV head {head.kv_head}, {'your' if given else 'random'} q and k{unrotated}"


def _read(file: File, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    fields = read_dump(file).fields
    with at(file.name):
        tensors = {name: torch.tensor(fields[name].values) for name in ("q", "k") if name in fields}
        return checked_vectors(tensors, batch.layout.length)
