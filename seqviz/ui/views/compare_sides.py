"""Choosing the view of the Compare page, and the two sides of a comparison.

A is the open batch or one of its modes. B is a variant, A with one switch flipped or under a named rule, another layer
of A, what a measured batch intends, a mode of the open batch, or another open batch. Links store each side's entry in
its menu, such as "Flip: layer", as it is.
"""

from collections.abc import Callable
from contextlib import suppress

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.intended import is_measured
from seqviz.analysis.compare.modes import INTENDED, OPEN_BATCH, PackingMode, modes_of
from seqviz.analysis.compare.switches import OTHER_SYSTEM, switches
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.registry import Default
from seqviz.figures.views.comparison import SideBySide
from seqviz.formats.files import File
from seqviz.ui import widgets
from seqviz.ui.state.address import encoded_batch
from seqviz.ui.state.uploads import take_files
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.layers import layer_picker
from seqviz.ui.widgets import choices

ALL_MODES, TWO_SIDES = "All modes", "Two in detail"
_VIEW = "compare"  # the link parameter that holds the view
_TWO_SIDES_CHOICES = ("a", "b", "pair", "above", "below", "words-from", "chat_template")
_RULE_SETTING = "b_rule"
_OTHER_LAYER = "Flip: layer"

_SAMPLE = Default("compare.sample")


def choose_view(batch: Batch) -> str:
    """Draw the choice between all modes and two sides, and return it."""
    view = workspace().choices.get(_VIEW, "")
    if view not in (ALL_MODES, TWO_SIDES):
        view = TWO_SIDES if _has_two_sides(batch) else ALL_MODES
    bound = widgets.bound(f"choice-{_VIEW}", view, _show)
    st.segmented_control("Show", (ALL_MODES, TWO_SIDES), default=view, required=True, **bound)
    return view


def _show(view: str) -> None:
    workspace().choices[_VIEW] = view


def _has_two_sides(batch: Batch) -> bool:
    """Whether a second file, a measurement or a link already says what to compare, or there is nothing to pick from.

    A link to two sides holds only what its sender changed, which may be no more than the zoom or B's setting.
    """
    space = workspace()
    is_linked = any(name in _TWO_SIDES_CHOICES or name.startswith("b_") for name in space.choices)
    is_zoomed = bool(space.view.q or space.view.k)
    return bool(space.partner("b")) or is_linked or is_zoomed or is_measured(batch) or len(_modes(batch)) == 1


def _modes(batch: Batch) -> dict[str, PackingMode]:
    return workspace().memo(("modes", batch), lambda: modes_of(batch))


def open_two_modes(a_name: str, b_name: str) -> None:
    """Show two modes of the open batch in detail. If one of them is the open batch, it is A."""
    space = workspace()
    if b_name == OPEN_BATCH:
        a_name, b_name = b_name, a_name
    mode = _modes(space.batch)[b_name]
    for name in ("pair", "b_layer", _RULE_SETTING):
        space.choices.pop(name, None)
    if a_name != OPEN_BATCH and not b_name.startswith("Variant: "):
        b_name = f"Mode: {b_name}"
    elif mode.switch:
        b_name, switch = f"Flip: {mode.switch}", switches(space.batch)[mode.switch]
        if switch.key:
            space.choices[switch.key] = mode.value
    space.choices.update(a=a_name, b=b_name)
    _remember_b(b_name)
    space.jump(None)
    _show(TWO_SIDES)


def choose_sides(batch: Batch, controls: DeltaGenerator) -> SideBySide | None:
    """Add A's and B's controls to the row `controls`. Return their comparison, or None if there is no B."""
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
    modes = _modes(batch)
    with controls:
        a_choice = OPEN_BATCH
        if len(modes) > 1:
            a_choice = choices.choice(st.selectbox, "A", "a", list(modes), width=200)
        a = space.memo(a_choice, lambda: modes[a_choice].apply(batch))
        space.look_at(a)
        if len(a.distinct_layers) > 1:
            layer_picker(a)
        makers = _makers_of_b(batch, a)

        def side_b(name: str, setting: str) -> Batch:
            return space.latest("side b", (a_choice, name, setting), lambda: makers[name](setting))

        def side_b_as_first_shown(name: str) -> Batch:
            switch, mode = switches(a).get(name.removeprefix("Flip: ")), _modes(a).get(name)
            if switch:
                return side_b(name, switch.first_value)
            return side_b(name, mode.value if mode else "")

        b_choice = ""
        if makers:
            options = space.memo(("sides", a_choice), lambda: _usable_first(list(makers), side_b_as_first_shown))
            b_choice = choices.choice(st.selectbox, "B", "b", options, then=_choose_b, width=260)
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
        side_b_uploader()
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

    def of_open_batch(mode: PackingMode) -> Callable[[str], Batch]:
        return lambda _: mode.apply(batch)

    def of_a(mode: PackingMode) -> Callable[[str], Batch]:
        return lambda value: mode.apply(a, value)

    def other(name: str) -> Callable[[str], Batch]:
        return lambda _: workspace().batches[name]

    variants = {name: mode for name, mode in _modes(batch).items() if name.startswith("Variant: ")}
    modes_of_a = _modes(a)
    makers = {name: of_open_batch(mode) for name, mode in variants.items()}
    if INTENDED in modes_of_a:
        makers[INTENDED] = of_a(modes_of_a[INTENDED])
    if len(a.distinct_layers) > 1:
        makers[_OTHER_LAYER] = lambda _: a
    # One entry stands for all of a switch's choices, since B's own control picks among them.
    mode_of_switch = {mode.switch: mode for mode in modes_of_a.values()}
    makers |= {f"Flip: {name}": of_a(mode_of_switch[name]) for name in switches(a) if name in mode_of_switch}
    if len(a.layers) > 1:
        makers.setdefault(_OTHER_LAYER, lambda _: a)
    others = {f"Batch: {name}": other(name) for name in reversed(workspace().batches) if name != batch.name}
    makers |= others
    makers |= {name: of_a(mode) for name, mode in modes_of_a.items() if name.startswith("Rule: ")}
    if a is not batch:
        makers |= {f"Mode: {name}": of_open_batch(mode) for name, mode in _modes(batch).items() if name not in variants}
    return makers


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
    rule = _modes(a).get(b_choice) if b_choice.startswith("Rule: ") else None
    if rule and rule.setting:
        return choices.text(rule.setting.capitalize(), _RULE_SETTING, rule.value, width=150).strip()
    switch = switches(a).get(b_choice.removeprefix("Flip: "))
    if switch is None or not switch.label:
        return ""
    if switch.choices:
        return choices.choice(st.selectbox, switch.label, switch.key, switch.choices, width=170)
    return choices.text(switch.label, switch.key, switch.default, width=190, help=switch.hint).strip()


def side_b_uploader() -> None:
    with st.popover("Add a file as B", icon=":material/upload:"):
        widgets.uploader("A second config or batch", "compare", _take_side_b)


def _take_side_b(files: list[File]) -> None:
    space = workspace()
    before = space.partner("b")
    take_files(space, files, "b")
    if space.partner("b") is not before:
        _show(TWO_SIDES)


def _choose_b(name: str) -> None:
    workspace().choices.pop(_RULE_SETTING, None)  # It was the setting of another rule.
    _remember_b(name)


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
