"""What side B of a comparison can be.

Links store an option's label, such as "Flip: layer", so labels never change. Nothing is read from a label: an option's
fields say what it is.
"""

from collections.abc import Callable
from dataclasses import dataclass

from seqviz.analysis.compare.modes import ModeKind, PackingMode, modes_of
from seqviz.analysis.compare.switches import Switch, switches
from seqviz.core.batch import Batch
from seqviz.ui.state.address import PARTNER_PREFIX
from seqviz.ui.state.entries import Entry
from seqviz.ui.state.workspace import workspace


@dataclass(frozen=True)
class SideOption:
    """One entry of B's menu.

    Attributes:
        label: What the menu shows, and a link stores.
        make: Takes the value of the option's setting, or "" if it has none, and returns B.
        mode: The mode that it applies, if any.
        switch: The switch that it flips on A. Its value is the user's to choose.
        is_rule_on_a: Whether `mode` is a named rule that is applied to A. Its number is the user's to choose.
        is_other_layer: Whether B is A itself, on another layer.
        entry: The open batch that B is, if it is another one.
    """

    label: str
    make: Callable[[str], Batch]
    mode: PackingMode | None = None
    switch: Switch | None = None
    is_rule_on_a: bool = False
    is_other_layer: bool = False
    entry: Entry | None = None

    @property
    def first_value(self) -> str:
        """The value that its setting has until the user picks or types another."""
        if self.switch:
            return self.switch.first_value
        return self.mode.value if self.mode else ""


def known_modes(batch: Batch) -> dict[str, PackingMode]:
    """Return `modes_of(batch)`, which is listed only once for each batch."""
    return workspace().memo(("modes", batch), lambda: modes_of(batch))


def options_for_b(batch: Batch, a: Batch) -> dict[str, SideOption]:
    """List what A can be compared with, by label, in the menu's order. A is the open `batch`, or one of its modes."""
    of_batch, of_a = known_modes(batch).values(), known_modes(a).values()
    other_layer = SideOption("Flip: layer", lambda _: a, is_other_layer=True)

    options = [of_open_batch(batch, mode) for mode in of_batch if mode.kind is ModeKind.VARIANT]
    options += [applied_to(a, mode) for mode in of_a if mode.kind is ModeKind.INTENDED]
    if len(a.distinct_layers) > 1:
        options.append(other_layer)
    # One option stands for all of a switch's choices, since B's own control picks among them.
    mode_of_switch = {mode.switch: mode for mode in of_a}
    options += [applied_to(a, mode_of_switch[name]) for name in switches(a) if name in mode_of_switch]
    if len(a.distinct_layers) == 1 and len(a.layers) > 1:
        options.append(other_layer)
    options += [other_batch(entry) for entry in reversed(list(workspace().entries)) if entry is not workspace().entry]
    options += [applied_to(a, mode) for mode in of_a if mode.kind is ModeKind.RULE]
    if a is not batch:
        options += [of_open_batch(batch, mode) for mode in of_batch if mode.kind is not ModeKind.VARIANT]
    return {option.label: option for option in options}


def of_open_batch(batch: Batch, mode: PackingMode) -> SideOption:
    """The option that is a mode of the open batch, just as its card shows it, whatever A is."""
    label = mode.name if mode.kind is ModeKind.VARIANT else f"Mode: {mode.name}"
    return SideOption(label, lambda _: mode.apply(batch), mode)


def applied_to(a: Batch, mode: PackingMode) -> SideOption:
    """The option that applies one of A's modes to A, with a value of the user's choice."""
    return SideOption(
        f"Flip: {mode.switch}" if mode.switch else mode.name,
        lambda value: mode.apply(a, value),
        mode,
        switch=switches(a)[mode.switch] if mode.switch else None,
        is_rule_on_a=mode.kind is ModeKind.RULE,
    )


def other_batch(entry: Entry) -> SideOption:
    return SideOption(PARTNER_PREFIX + entry.batch.name, lambda _: entry.batch, entry=entry)
