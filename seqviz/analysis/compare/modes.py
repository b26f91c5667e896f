"""Packing modes: every other way in which the samples of one batch could be packed or masked.

Links and `seqviz diff --mode` name a mode by its `name`, such as "Flip: supertokens", so names never change.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from seqviz.analysis.compare.intended import intended, is_measured
from seqviz.analysis.compare.switches import OTHER_SYSTEM, Switch, switched, switches
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.rules.named import NAMED_RULES, NamedRule
from seqviz.formats.configs import pack_variant

OPEN_BATCH = "the open batch"
INTENDED = "What the batch intends"


class ModeKind(Enum):
    ITSELF = auto()
    VARIANT = auto()
    INTENDED = auto()
    RULE = auto()  # a named rule, or the config without its own
    SWITCH = auto()  # which may be to another system


@dataclass(frozen=True)
class PackingMode:
    """A recipe that makes another batch from the open one. Nothing is packed until `apply` is called.

    Attributes:
        name: What menus, links and the command line call it.
        kind: Where it comes from.
        make: Takes the open batch and the value of the mode's setting, and returns the other batch.
        value: The value of its setting, as a user would type it. It is empty if the mode has none, or turns it off.
        setting: What that setting is called, if it is a number.
        switch: The name of the switch that the mode flips, if any.
        credit: Where a named rule was published.
    """

    name: str
    kind: ModeKind
    make: Callable[[Batch, str], Batch]
    value: str = ""
    setting: str = ""
    switch: str = ""
    credit: str = ""

    def apply(self, batch: Batch, value: str | None = None) -> Batch:
        """Make the batch of this mode, with another `value` of its setting if one is given."""
        made = self.make(batch, self.value if value is None else value)
        if made.system == batch.system and batch.overrides and not made.overrides:
            # The user's model config holds for every mode of the same system, and the costs need it.
            return made.with_overrides(batch.overrides)
        return made

    @property
    def note(self) -> str:
        """The value of its setting and its credit, such as "side of a tile: 4"."""
        setting = f"{self.setting}: {self.value or 'none'}" if self.setting else ""
        return " · ".join(part for part in (setting, self.credit) if part)


def modes_of(batch: Batch) -> dict[str, PackingMode]:
    """List the modes of a batch by name: itself, its variants, named rules, other systems, and its switches."""
    modes = [PackingMode(OPEN_BATCH, ModeKind.ITSELF, lambda batch, _: batch)]
    for variant in batch.config.variants if batch.config else ():
        modes.append(PackingMode(f"Variant: {variant}", ModeKind.VARIANT, partial(_variant, variant)))
    if is_measured(batch):
        modes.append(PackingMode(INTENDED, ModeKind.INTENDED, lambda batch, _: intended(batch)))
    if batch.config and batch.config.spec.attention.rule:
        modes.append(PackingMode("Rule: none", ModeKind.RULE, _without_rule))
    for rule in NAMED_RULES:
        if rule.applies(batch.layout):
            value = str(rule.default) if rule.setting else ""
            make = partial(_ruled, rule)
            modes.append(PackingMode(f"Rule: {rule.name}", ModeKind.RULE, make, value, rule.setting, "", rule.credit))
    for name, switch in sorted(switches(batch).items(), key=lambda item: item[0] != OTHER_SYSTEM):
        modes += _modes_of_switch(name, switch)
    return {mode.name: mode for mode in modes}


def modes_named(batch: Batch, names: Sequence[str]) -> list[PackingMode]:
    """Return the open batch's mode and then the named ones, or all modes if there are no names.

    A name may leave out its prefix: "supertokens" finds "Flip: supertokens".
    """
    modes = modes_of(batch)
    if not names:
        return list(modes.values())
    chosen = {OPEN_BATCH: modes[OPEN_BATCH]}
    for name in names:
        found = [mode for mode in modes.values() if name in (mode.name, mode.name.partition(": ")[2])]
        if len(found) != 1:
            problem = "names several modes" if found else f"is no mode of {batch.name}"
            options = "; ".join(mode.name for mode in found or modes.values())
            raise SeqvizError(f"{name!r} {problem}. Use one of: {options}.")
        chosen[found[0].name] = found[0]
    return list(chosen.values())


def _variant(name: str, batch: Batch, value: str) -> Batch:
    return pack_variant(batch, name)


def _without_rule(batch: Batch, value: str) -> Batch:
    return switched(batch, {"attention": {"rule": ""}}, "no rule")


def _ruled(rule: NamedRule, batch: Batch, value: str) -> Batch:
    if rule.setting and not (value.isdecimal() and len(value) < 10 and int(value) > 0):
        raise SeqvizError(f"{rule.setting}: {value[:40]!r} is no size. Give a whole number from 1 on.")
    text = rule.text(int(value) if rule.setting else None)
    return replace(batch.with_mask(text), name=f"{batch.name} · {rule.name}")


def _modes_of_switch(name: str, switch: Switch) -> Iterator[PackingMode]:
    """Yield one mode for each of a switch's choices, or one for the switch if it has none."""
    make = partial(_flipped, name)
    for choice in switch.choices:
        label = f"System: {choice}" if name == OTHER_SYSTEM else f"Flip: {name} to {choice}"
        yield PackingMode(label, ModeKind.SWITCH, make, choice, switch=name)
    if not switch.choices:
        is_numeric = re.fullmatch(r"[0-9, ]*", switch.default)
        setting = switch.label.lower() if is_numeric else ""
        yield PackingMode(f"Flip: {name}", ModeKind.SWITCH, make, switch.default, setting, name)


def _flipped(name: str, batch: Batch, value: str) -> Batch:
    switch = switches(batch).get(name)
    if switch is None:  # A sweep can change a batch so much that it loses a switch.
        raise SeqvizError(f"This batch has no switch `{name}`.")
    label = f"{name} {value or 'off'}" if switch.label else f"{name} flipped"
    return switched(batch, switch.overrides(value), label)
