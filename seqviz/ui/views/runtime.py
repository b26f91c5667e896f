"""The Runtime page: how a batch's attention is shared among context-parallel ranks."""

import html
from collections import Counter
from collections.abc import Callable
from functools import partial

import pandas as pd
import streamlit as st

from seqviz.analysis.attention.sharding import (
    MOST_RANKS,
    MOST_TOKENS_TIMES_RANKS,
    SCHEMES,
    Load,
    TotalLoad,
    best_scheme,
    shards,
)
from seqviz.core.batch import Batch, Layer
from seqviz.core.layout.naming import pluralize
from seqviz.core.registry import ExtensionPoint
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.mask import mask_picture
from seqviz.figures.views.shards import shard_pane
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.layers import layer_picker
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.viewer import live_chart

_DEFAULT_RANKS = 4
_ALL = "All ranks"
# Heights in pixels: of what stands above the maps, and of the smallest map.
_ABOVE_THE_MAPS = 300
_LEAST_HEIGHT = 360

VIEWS = ExtensionPoint[Callable[[Batch], dict[str, Callable[[], None]]]]("runtime.views")
"""Each gives its system's ways to share the batch out over ranks: a title, and a function that draws the view."""


def runtime_page(batch: Batch) -> None:
    """Draw the chosen way to share the batch out over ranks. Those that its system offers come first."""
    views = {title: draw for offer in VIEWS.contributions() for title, draw in offer(batch.as_packed).items()}
    views["Shards of any mask"] = partial(_shards_panel, batch)
    chosen = choices.tabs("sharing", list(views)) if len(views) > 1 else next(iter(views))
    views[chosen]()


@widgets.panel
def _shards_panel(batch: Batch) -> None:
    space, layout = workspace(), batch.layout
    stated_ranks = batch.model_config.cp_size or 1
    # Equal layers are computed once, and counted as often as they occur.
    layers = Counter(layer for layer in map(batch.layer, range(batch.num_layers)) if layer.kind == "attention")
    if not layers:
        st.info("No layer of this batch attends, so there are no pairs to share out.", icon=":material/info:")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        ranks = choices.number("Ranks", "ranks", 1, MOST_RANKS, stated_ranks if stated_ranks > 1 else _DEFAULT_RANKS)
        names = [_ALL, *(f"Rank {rank}" for rank in range(ranks))]
        chosen = choices.choice(st.selectbox, "Show", "rank", names, width=130)
        if len(batch.distinct_layers) > 1:
            layer_picker(batch)
        st.button("Show all", on_click=space.jump, args=(None,), icon=":material/fit_screen:")
    loads = space.latest("shards", ranks, lambda: _loads(batch, list(layers), ranks))
    totals = {name: TotalLoad.of({loads[name][layer]: count for layer, count in layers.items()}) for name in SCHEMES}
    st.html(f'<p class="sv-verdict">{_verdict_html(totals, ranks, layers.total())}</p>')

    layer = batch.layer(space.view.layer)
    if layer not in layers:
        st.caption(f"This is a {layer.kind} layer, with no pairs to share out. The first attention layer is shown.")
        layer = next(iter(layers))
    shown = [loads[name][layer] for name in SCHEMES]
    only_rank = None if chosen == _ALL else names.index(chosen) - 1
    panes = space.latest(
        "shard panes", (ranks, layer, only_rank), lambda: [shard_pane(layout, load, only_rank) for load in shown]
    )
    titles = [f"{name.capitalize()}: {load.imbalance:.2f}×" for name, load in zip(SCHEMES, shown, strict=True)]

    def draw(width: int, window_height: int) -> Picture:
        height = max(_LEAST_HEIGHT, window_height - _ABOVE_THE_MAPS)
        return mask_picture(panes, *space.view.spans(layout.length), width, height, titles=titles)

    live_chart("shards", draw, width=1000)
    for column, name, load in zip(st.columns(len(SCHEMES), gap="small"), SCHEMES, shown, strict=True):
        with column:
            _table(name, load)
    if shown[0].remote_keys is None:
        st.caption(f"Keys are counted only where tokens × ranks is at most {MOST_TOKENS_TIMES_RANKS:,}.")


def _loads(batch: Batch, layers: list[Layer], ranks: int) -> dict[str, dict[Layer, Load]]:
    """Return the work that each rank gets, by sharding scheme and then by layer."""
    cuts = {name: shards(batch.layout, name, ranks) for name in SCHEMES}
    return {name: {layer: Load(layer.mask, cut) for layer in layers} for name, cut in cuts.items()}


def _verdict_html(totals: dict[str, TotalLoad], ranks: int, layers: int) -> str:
    if ranks == 1:
        return "One rank holds every token. Choose two or more to compare the ways to share them out."
    name = best_scheme(totals)
    others = " and ".join(f"{total.imbalance:.2f}× with {other}" for other, total in totals.items() if other != name)
    subject = f"Over its {layers} attention layers, the busiest rank" if layers > 1 else "The busiest rank"
    text = f"{subject} has {totals[name].imbalance:.2f}× the mean's pairs, against {others}."
    if totals[name].imbalance > min(total.imbalance for total in totals.values()):
        text += " That is about level, and it moves fewer keys."
    if layers > 1:
        text += " The pictures and tables are of the chosen layer alone."
    return f"<b>{name.capitalize()} is best for this batch on {ranks} ranks.</b> {html.escape(text)}"


def _table(name: str, load: Load) -> None:
    padding = load.shards.padding
    widgets.heading(name.capitalize(), f"pads {pluralize(padding, 'slot')}" if padding else "")
    table = {"rank": range(load.shards.ranks), "tokens": load.tokens, "pairs": load.pairs}
    if load.remote_keys is not None:
        table["keys in"] = load.remote_keys
    hints = {"pairs": "Allowed pairs of this rank's queries.", "keys in": "Keys that it needs from other ranks."}
    st.dataframe(
        pd.DataFrame(table),
        hide_index=True,
        row_height=28,
        height=min(300, 38 + 28 * load.shards.ranks),
        column_config={
            column: st.column_config.NumberColumn(format="localized", help=hints.get(column)) for column in table
        },
    )
