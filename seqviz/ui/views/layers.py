"""Choosing a layer, and saying which it is."""

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.figures.views.layers import layer_name, layer_strip
from seqviz.ui import widgets
from seqviz.ui.state.session import session_state
from seqviz.ui.state.workspace import workspace


def layer_picker(batch: Batch, disabled: bool = False) -> None:
    space, last = workspace(), batch.num_layers - 1
    layer = min(space.view.layer, last)
    wiring = widgets.bound("layer", layer, lambda chosen: space.look(layer=chosen))
    st.number_input("Layer", 0, last, layer, disabled=disabled, width=130, **wiring)


def layers_panel(batch: Batch) -> None:
    """Draw a bar for the density of each layer's mask. A click on a bar chooses that layer."""
    space = workspace()
    if len(batch.layers) < 2:
        return
    widgets.heading("Density by layer", layer_name(batch, space.view.layer))

    def choose() -> None:
        for point in session_state()["layer-strip"]["selection"]["points"]:
            space.look(layer=int(point["x"]), declared=False)

    figure = layer_strip(batch, space.view.layer)
    widgets.chart(figure, "layer-strip", on_select=choose, selection_mode="points", toolbar=False)
