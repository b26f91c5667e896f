"""Choosing the view of the Compare page, and the two sides of a comparison.

A is the open batch or one of its modes. B is one of the options in compare_options.py.
"""

from collections.abc import Callable
from contextlib import suppress

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.intended import is_measured
from seqviz.analysis.compare.modes import OPEN_BATCH
from seqviz.analysis.compare.switches import OTHER_SYSTEM
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.registry import Default
from seqviz.figures.views.comparison import SideBySide
from seqviz.formats.files import File
from seqviz.ui import widgets
from seqviz.ui.state.address import PARTNER_PREFIX, encoded_batch
from seqviz.ui.state.entries import Entry
from seqviz.ui.state.uploads import take_files
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.compare_options import (
    SideOption,
    applied_to,
    known_modes,
    of_open_batch,
    options_for_b,
    other_batch,
)
from seqviz.ui.views.layers import layer_picker
from seqviz.ui.widgets import choices

ALL_MODES, TWO_SIDES = "All modes", "Two in detail"
_VIEW = "compare"  # the link parameter that holds the view
_TWO_SIDES_CHOICES = ("a", "b", "pair", "above", "below", "words-from", "chat_template")
_RULE_SETTING = "b_rule"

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
    return bool(space.partner("b")) or is_linked or is_zoomed or is_measured(batch) or len(known_modes(batch)) == 1


def open_two_modes(a_name: str, b_name: str) -> None:
    """Show two modes of the open batch in detail. If one of them is the open batch, it is A."""
    space = workspace()
    if b_name == OPEN_BATCH:
        a_name, b_name = b_name, a_name
    mode = known_modes(space.batch)[b_name]
    option = applied_to(space.batch, mode) if a_name == OPEN_BATCH else of_open_batch(space.batch, mode)
    for name in ("pair", "b_layer"):
        space.choices.pop(name, None)
    space.choices["a"] = a_name
    _choose_b(option)
    if option.switch and option.switch.key:
        space.choices[option.switch.key] = mode.value
    space.jump(None)
    _show(TWO_SIDES)


def choose_sides(batch: Batch, controls: DeltaGenerator) -> SideBySide | None:
    """Add A's and B's controls to the row `controls`. Return their comparison, or None if there is no B."""
    space = workspace()
    _follow_partner()
    with controls:
        a_name, a = _choose_a(batch)

        def side_b(option: SideOption, setting: str) -> Batch:
            return space.latest("side b", (a_name, option.label, setting), lambda: option.make(setting))

        options = options_for_b(batch, a)
        if options:
            labels = space.memo(("sides", a_name), lambda: _usable_first(options, side_b))
            label = choices.choice(st.selectbox, "B", "b", labels, then=lambda new: _choose_b(options[new]), width=260)
            option = options[label]
            setting = _setting_control(a, option)
            b_layer = int(setting) if option.is_other_layer else None
            with suppress(SeqvizError):
                # A's layers may be all alike where B's are not, as in an intended batch against its trace.
                if len(a.distinct_layers) == 1 and len((b := side_b(option, setting)).distinct_layers) > 1:
                    b_layer = choices.number("B's layer", "b_layer", 0, b.num_layers - 1, 0)
            _other_system_button(options, option)
        side_b_uploader()
    if not options:
        widgets.nothing_here("This batch has no switch to flip. Add a second file to compare it with.", _SAMPLE.value())
        return None

    def make() -> SideBySide:
        b, layer = side_b(option, setting), space.view.layer
        other_layer = min(layer, b.num_layers - 1) if b_layer is None else b_layer
        if option.is_other_layer:
            names = (f"layer {layer}", f"layer {other_layer}")
        else:
            names = (a.name.removeprefix(f"{batch.name} · "), b.name.removeprefix(f"{batch.name} · "))
        return SideBySide(Comparison(a, b, layer, other_layer), names)

    sides = space.latest("compare", (a_name, label, setting, space.view.layer, b_layer), make)
    if st.session_state.get("compared") != (a_name, label, setting):
        # Another pair of sides has other tokens, so the charts must drop the view that the browser holds.
        st.session_state["compared"] = (a_name, label, setting)
        space.jumps += 1
    if option.entry:
        _put_b_in_link(option.entry)
    return sides


def _follow_partner() -> None:
    """If B is another open batch, store its label of now, since an edit may have renamed it. Say so if it is gone."""
    space = workspace()
    # Dropped first, so that the link does not keep an earlier B when this one fails to open.
    space.choices.pop("b_config", None)
    stored = space.choices.get("b", "")
    if partner := space.partner("b"):
        space.choices["b"] = other_batch(partner).label
    elif stored.startswith(PARTNER_PREFIX):
        # A link may name a batch that it does not hold.
        del space.choices["b"]
        space.say(f"B was “{stored.removeprefix(PARTNER_PREFIX)}”, which is not open here. Add its file as B.")
        st.rerun()


def _choose_a(batch: Batch) -> tuple[str, Batch]:
    """Draw A's controls, and return the name of the chosen mode and its batch."""
    space, modes = workspace(), known_modes(batch)
    name = choices.choice(st.selectbox, "A", "a", list(modes), width=200) if len(modes) > 1 else OPEN_BATCH
    a = space.memo(name, lambda: modes[name].apply(batch))
    space.look_at(a)
    if len(a.distinct_layers) > 1:
        layer_picker(a)
    return name, a


def _usable_first(options: dict[str, SideOption], make: Callable[[SideOption, str], Batch]) -> list[str]:
    """List the labels, with the first B that can be made in front, so that the page does not open on an error."""
    for label, option in options.items():
        with suppress(SeqvizError):
            make(option, option.first_value)
            return list(dict.fromkeys([label, *options]))
    return list(options)


def _setting_control(a: Batch, option: SideOption) -> str:
    """Draw the control that goes with the chosen B, such as a window's size, and return its value, or "" if none."""
    if option.is_other_layer:
        last = a.num_layers - 1
        return str(choices.number("B's layer", "b_layer", 0, last, min(last, 1 if workspace().view.layer == 0 else 0)))
    mode, switch = option.mode, option.switch
    if option.is_rule_on_a and mode and mode.setting:
        return choices.text(mode.setting.capitalize(), _RULE_SETTING, mode.value, width=150).strip()
    if switch is None or not switch.label:
        return ""
    if switch.choices:
        return choices.choice(st.selectbox, switch.label, switch.key, switch.choices, width=170)
    return choices.text(switch.label, switch.key, switch.default, width=190, help=switch.hint).strip()


def _other_system_button(options: dict[str, SideOption], chosen: SideOption) -> None:
    for option in options.values():
        if option.switch and option.mode and option.mode.switch == OTHER_SYSTEM and option is not chosen:
            st.button(f"Pack as {option.first_value}", on_click=_choose_b, args=(option,))


def side_b_uploader() -> None:
    with st.popover("Add a file as B", icon=":material/upload:"):
        widgets.uploader("A second config or batch", "compare", _take_side_b)


def _take_side_b(files: list[File]) -> None:
    space = workspace()
    before = space.partner("b")
    take_files(space, files, "b")
    if space.partner("b") is not before:
        _show(TWO_SIDES)


def _choose_b(option: SideOption) -> None:
    space = workspace()
    space.choices["b"] = option.label
    space.choices.pop(_RULE_SETTING, None)  # It was the setting of another rule.
    # Another open batch is remembered by its id, since an edit may rename it.
    space.entry.partners.pop("b", None)
    if option.entry:
        space.entry.partners["b"] = option.entry.id


def _put_b_in_link(entry: Entry) -> None:
    """Put the config of the open batch that is B in the address, if it fits."""
    space = workspace()
    space.choices["b"] = other_batch(entry).label
    if isinstance(config := encoded_batch(space, entry.batch), str):
        space.choices["b_config"] = config
    else:
        st.caption("B does not fit in a link, so the address holds only A. Send the report instead.")
