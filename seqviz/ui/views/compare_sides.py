"""Choosing the two sides of a comparison.

A is the open batch or one of its variants. B is a variant, A with one switch flipped, another layer of A, what a
measured batch intends, or another open batch. Links store B's entry in the menu, such as "Flip: layer", as it is.
"""

from collections.abc import Callable
from contextlib import suppress

import streamlit as st

from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.intended import intended, is_measured
from seqviz.analysis.compare.switches import OTHER_SYSTEM, switched, switches
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.registry import Default
from seqviz.figures.views.comparison import SideBySide
from seqviz.formats.configs import pack_variant
from seqviz.ui import widgets
from seqviz.ui.state.address import encoded_batch
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.layers import layer_picker
from seqviz.ui.widgets import choices

_OPEN_BATCH = "the open batch"
_OTHER_LAYER = "Flip: layer"

_SAMPLE = Default("compare.sample")


def choose_sides(batch: Batch) -> SideBySide | None:
    """Draw the controls for A and B, and return their comparison, or None if there is nothing to compare with."""
    space = workspace()
    # Dropped first, so that the link does not keep an earlier B when this one fails to open.
    space.choices.pop("b_config", None)
    stored_b = space.choices.get("b", "")
    if other := space.partner("b"):
        space.choices["b"] = f"Batch: {other.batch.name}"
    elif stored_b.startswith("Batch: "):
        del space.choices["b"]
        space.say(f"B was “{stored_b.removeprefix('Batch: ')}”, which is not open here. Add its file as B.")
        st.rerun()
    variants = batch.config.variants if batch.config else []
    with st.container(horizontal=True, vertical_alignment="bottom"):
        a_choice = _OPEN_BATCH
        if variants:
            options = [_OPEN_BATCH, *(f"Variant: {variant}" for variant in variants)]
            a_choice = choices.choice(st.selectbox, "A", "a", options, width=240)
        a = batch
        if a_choice != _OPEN_BATCH:
            a = space.memo(a_choice, lambda: pack_variant(batch, a_choice.removeprefix("Variant: ")))
        space.look_at(a)
        if len(a.distinct_layers) > 1:
            layer_picker(a)
        makers = _makers_of_b(batch, a)

        def side_b(name: str, setting: str) -> Batch:
            return space.latest("side b", (a_choice, name, setting), lambda: makers[name](setting))

        def side_b_as_first_shown(name: str) -> Batch:
            switch = switches(a).get(name.removeprefix("Flip: "))
            return side_b(name, switch.first_value if switch else "")

        b_choice = ""
        if makers:
            options = space.memo(("sides", a_choice), lambda: _usable_first(list(makers), side_b_as_first_shown))
            b_choice = choices.choice(st.selectbox, "B", "b", options, then=_remember_b, width=320)
        setting = _setting_control(a, b_choice)
        b_layer = None
        with suppress(SeqvizError):
            # A's layers may be all alike where B's are not, as in an intended batch against its trace.
            if makers and len(a.distinct_layers) == 1:
                b = side_b(b_choice, setting)
                if len(b.distinct_layers) > 1:
                    b_layer = choices.number("B's layer", "b_layer", 0, b.num_layers - 1, 0)
        system = switches(a).get(OTHER_SYSTEM)
        if system and b_choice != f"Flip: {OTHER_SYSTEM}":
            st.button(f"Pack as {system.choices[0]}", on_click=_choose_other_system)
        _uploader()
    if not makers:
        widgets.nothing_here("This batch has no switch to flip. Add a second file to compare it with.", _SAMPLE.value())
        return None

    def make() -> SideBySide:
        b, layer = side_b(b_choice, setting), space.view.layer
        if b_choice == _OTHER_LAYER:
            other_layer = int(setting) if b_layer is None else b_layer
            names = (f"layer {layer}", f"layer {other_layer}")
        else:
            other_layer = min(layer, b.num_layers - 1) if b_layer is None else b_layer
            names = (a.name, b.name.removeprefix(f"{batch.name} · "))
        return SideBySide(Comparison(a, b, layer, other_layer), names)

    sides = space.latest("compare", (a_choice, b_choice, setting, space.view.layer, b_layer), make)
    if st.session_state.get("compared") != (a_choice, b_choice, setting):
        # Another pair of sides has other tokens, so the charts must drop the view that the browser holds.
        st.session_state["compared"] = (a_choice, b_choice, setting)
        space.jumps += 1
    _put_b_in_link(sides.comparison.b if b_choice.startswith("Batch: ") else None)
    return sides


def _choose_other_system() -> None:
    workspace().choices["b"] = f"Flip: {OTHER_SYSTEM}"
    _remember_b(workspace().choices["b"])


def _makers_of_b(batch: Batch, a: Batch) -> dict[str, Callable[[str], Batch]]:
    """Return each possible B by its name in the menu, as a function from its setting's value (or "") to the batch."""

    def variant(name: str) -> Callable[[str], Batch]:
        return lambda _: pack_variant(batch, name)

    def flip(name: str) -> Callable[[str], Batch]:
        switch = switches(a)[name]

        def make(value: str) -> Batch:
            label = f"{name} {value or 'off'}" if switch.label else f"{name} flipped"
            return switched(a, switch.overrides(value), label)

        return make

    def other(name: str) -> Callable[[str], Batch]:
        return lambda _: workspace().batches[name]

    makers = {f"Variant: {name}": variant(name) for name in (batch.config.variants if batch.config else ())}
    if is_measured(a):
        makers["What the batch intends"] = lambda _: intended(a)
    if len(a.distinct_layers) > 1:
        makers[_OTHER_LAYER] = lambda _: a
    makers |= {f"Flip: {name}": flip(name) for name in switches(a)}
    if len(a.layers) > 1:
        makers.setdefault(_OTHER_LAYER, lambda _: a)
    others = {f"Batch: {name}": other(name) for name in reversed(workspace().batches) if name != batch.name}
    return makers | others


def _usable_first(names: list[str], make: Callable[[str], Batch]) -> list[str]:
    """Move the first B that can be made to the front, so that the page does not open on an error."""
    for name in names:
        with suppress(SeqvizError):
            make(name)
            return list(dict.fromkeys([name, *names]))
    return names


def _setting_control(a: Batch, b_choice: str) -> str:
    """Draw the control that goes with the chosen B, such as a window's size, and return its value, or "" if none."""
    if b_choice == _OTHER_LAYER:
        last = a.num_layers - 1
        return str(choices.number("B's layer", "b_layer", 0, last, min(last, 1 if workspace().view.layer == 0 else 0)))
    switch = switches(a).get(b_choice.removeprefix("Flip: "))
    if switch is None or not switch.label:
        return ""
    if switch.choices:
        return choices.choice(st.selectbox, switch.label, switch.key, switch.choices, width=170)
    return choices.text(switch.label, switch.key, switch.default, width=190, help=switch.hint).strip()


def _uploader() -> None:
    with st.popover("Add a file as B", icon=":material/upload:"):
        widgets.uploader("A second config or batch", "compare", role="b")


def _remember_b(name: str) -> None:
    """Remember another open batch as B by its id, since an edit may rename it."""
    space = workspace()
    space.entry.partners.pop("b", None)
    for entry in space.entries:
        if name == f"Batch: {entry.batch.name}":
            space.entry.partners["b"] = entry.id


def _put_b_in_link(b: Batch | None) -> None:
    """Put B's config in the address, if B is another open batch and its config fits."""
    space = workspace()
    if b is None:
        return
    space.choices["b"] = f"Batch: {b.name}"
    if isinstance(config := encoded_batch(space, b), str):
        space.choices["b_config"] = config
    else:
        st.caption("B does not fit in a link, so the address holds only A. Send the report instead.")
