"""Choosing the two sides of a comparison."""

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
from seqviz.formats.files import File
from seqviz.formats.opening import open_files
from seqviz.ui import widgets
from seqviz.ui.state.address import encoded_batch
from seqviz.ui.state.sorting import source_of
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.mask import layer_picker
from seqviz.ui.widgets import choices

_AS_IT_IS = "the open batch"
_LAYER = "Flip: layer"

_SAMPLE = Default("compare.sample")


def choose_sides(batch: Batch) -> SideBySide | None:
    space = workspace()
    # Dropped first, so that the link does not keep an earlier B when this one fails to open.
    space.choices.pop("b_config", None)
    if other := space.partner("b"):
        space.choices["b"] = f"Batch: {other.batch.name}"
    elif (lost := space.choices.get("b", "")).startswith("Batch: "):
        del space.choices["b"]
        space.say(f"B was “{lost.removeprefix('Batch: ')}”, which is not open here. Add its file as B.")
        st.rerun()
    variants = batch.config.variants if batch.config else []
    with st.container(horizontal=True, vertical_alignment="bottom"):
        first = _AS_IT_IS
        if variants:
            first = choices.choice(st.selectbox, "A", "a", [_AS_IT_IS, *(f"Variant: {v}" for v in variants)], width=240)
        a = batch if first == _AS_IT_IS else space.memo(first, lambda: pack_variant(batch, first.partition(": ")[2]))
        if len(a.distinct_layers) > 1:
            layer_picker(batch)
        makers = _other_sides(batch, a)

        def side_b(name: str, setting: str) -> Batch:
            return space.latest("side b", (first, name, setting), lambda: makers[name](setting))

        def side_b_as_first_shown(name: str) -> Batch:
            switch = switches(a).get(name.removeprefix("Flip: "))
            return side_b(name, switch.first_value if switch else "")

        second = (
            choices.choice(
                st.selectbox,
                "B",
                "b",
                space.memo(("sides", first), lambda: _usable_first(list(makers), side_b_as_first_shown)),
                then=_chose_b,
                width=320,
            )
            if makers
            else ""
        )
        setting, b_layer = _setting(a, second), None
        with suppress(SeqvizError):
            # A's layers may be all alike where B's are not, as in an intended batch against its trace.
            if makers and len(a.distinct_layers) == 1 and len((b := side_b(second, setting)).distinct_layers) > 1:
                b_layer = choices.number("B's layer", "b_layer", 0, b.num_layers - 1, 0)
        if (system := switches(a).get(OTHER_SYSTEM)) and second != f"Flip: {OTHER_SYSTEM}":
            st.button(f"Pack as {system.choices[0]}", on_click=_other_system)
        _uploader()
    if not makers:
        widgets.nothing_here("This batch has no switch to flip. Add a second file to compare it with.", _SAMPLE.value())
        return None

    def make() -> SideBySide:
        b, layer = side_b(second, setting), min(space.view.layer, a.num_layers - 1)
        other_layer = int(setting) if second == _LAYER else min(layer, b.num_layers - 1)
        other_layer = other_layer if b_layer is None else b_layer
        names = (f"layer {layer}", f"layer {other_layer}") if second == _LAYER else (a.name, _short(b.name, batch.name))
        return SideBySide(Comparison(a, b, layer, other_layer), names)

    sides = space.latest("compare", (first, second, setting, space.view.layer, b_layer), make)
    if st.session_state.get("compared") != (first, second, setting):
        st.session_state["compared"] = (first, second, setting)
        space.jumps += 1
    _link_other(sides.comparison.b if second.startswith("Batch: ") else None)
    return sides


def _other_system() -> None:
    workspace().choices["b"] = f"Flip: {OTHER_SYSTEM}"
    _chose_b(workspace().choices["b"])


def _short(name: str, base: str) -> str:
    return name.removeprefix(f"{base} · ")


def _other_sides(batch: Batch, a: Batch) -> dict[str, Callable[[str], Batch]]:
    """By their names in the menu. Each takes the value of its own setting, if it has one."""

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
        makers[_LAYER] = lambda _: a
    makers |= {f"Flip: {name}": flip(name) for name in switches(a)}
    if len(a.layers) > 1:
        makers.setdefault(_LAYER, lambda _: a)
    others = {f"Batch: {name}": other(name) for name in reversed(workspace().batches) if name != batch.name}
    return makers | others


def _usable_first(names: list[str], make: Callable[[str], Batch]) -> list[str]:
    """So that the page does not open on a switch that this batch refuses."""
    for name in names:
        with suppress(SeqvizError):
            make(name)
            return list(dict.fromkeys([name, *names]))
    return names


def _setting(a: Batch, second: str) -> str:
    if second == _LAYER:
        last = a.num_layers - 1
        return str(choices.number("B's layer", "b_layer", 0, last, min(last, 1 if workspace().view.layer == 0 else 0)))
    switch = switches(a).get(second.removeprefix("Flip: "))
    if switch is None or not switch.label:
        return ""
    if switch.choices:
        return choices.choice(st.selectbox, switch.label, switch.key, switch.choices, width=170)
    return choices.text(switch.label, switch.key, switch.default, width=190, help=switch.hint).strip()


def _uploader() -> None:
    space = workspace()

    def take(files: list[File]) -> None:
        opened = open_files(files, space.context)
        for batch in reversed(opened.batches):
            # The open batch's own file is a second side too, and must not be taken for the first.
            source = ("B", source_of(batch, files))
            space.entry.partners["b"] = space.keep(batch, source, uploaded=True).id
        space.messages.refuse(opened.problems)

    with st.popover("Add a file as B", icon=":material/upload:"):
        widgets.uploader("A second config or batch", "compare", take)


def _chose_b(name: str) -> None:
    """Another batch is remembered by its id, since an edit may rename it."""
    space = workspace()
    space.entry.partners.pop("b", None)
    for entry in space.entries:
        if name == f"Batch: {entry.batch.name}":
            space.entry.partners["b"] = entry.id


def _link_other(b: Batch | None) -> None:
    """A link to a comparison of two files carries the second as well, if it fits."""
    space = workspace()
    if b is None:
        return
    space.choices["b"] = f"Batch: {b.name}"
    if isinstance(config := encoded_batch(space, b), str):
        space.choices["b_config"] = config
    else:
        st.caption("B does not fit in a link, so the address holds only A. Send the report instead.")
