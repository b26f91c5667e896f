"""Switches: the settings that the Compare page can change, to pack batch A again as batch B."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from seqviz.analysis.compare.clips import repacking_notes
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Modality
from seqviz.core.model.presets import PRESETS
from seqviz.core.registry import Packer, packers, resolve
from seqviz.formats.configs import config_of, pack_config

Overrides = dict[str, Any]
OTHER_SYSTEM = "system"
"""The name of the switch that packs the same clips with another system."""


@dataclass(frozen=True)
class Switch:
    """One change to a config.

    Attributes:
        overrides: Turns the user's value into overrides of the config.
        label: The label of the field for that value. A switch without a label takes no value.
        key: The name under which a link stores the value.
        choices: The values to pick from. Without any, the user types the value.
        default: The text that the field starts with.
        hint: The field's help text.
    """

    overrides: Callable[[str], Overrides]
    label: str = ""
    key: str = ""
    choices: tuple[str, ...] = ()
    default: str = ""
    hint: str = ""

    @property
    def first_value(self) -> str:
        """The value that the switch has until the user picks or types another."""
        return self.choices[0] if self.choices else self.default

    @classmethod
    def to(cls, overrides: Overrides) -> "Switch":
        """Make a switch that takes no value, and always applies these overrides."""
        return cls(lambda _: overrides)


def switches(batch: Batch) -> dict[str, Switch]:
    """List the switches that apply to a batch, by name. A dump has no config, and so has none."""
    if batch.config is None:
        return {}
    packer = packers()[batch.config.layout]
    return resolve(packer.switches or flag_switches)(batch) | _other_systems(batch, packer)


def _other_systems(batch: Batch, packer: Packer) -> dict[str, Switch]:
    """Offer to pack the same clips with the presets of other packers, if the batch has clips."""
    others = {}
    for name, preset in PRESETS.items():
        other = packers().get(preset.get("layout", ""))
        if other and other is not packer and other.config_of_clips:
            others[name] = other
    if not (packer.clips_of and others and Modality.VISION in batch.layout.modality_counts):
        return {}

    def config(preset: str) -> Overrides:
        return resolve(others[preset].config_of_clips)(resolve(packer.clips_of)(batch), preset)

    return {OTHER_SYSTEM: Switch(config, "Pack its clips as", "b_system", tuple(others))}


def flag_switches(batch: Batch) -> dict[str, Switch]:
    """Make a switch that flips each boolean under the config's `options`."""
    options = getattr(batch.config.spec, "options", ()) if batch.config else ()
    return {name: Switch.to({"options": {name: not value}}) for name, value in options if isinstance(value, bool)}


def switched(batch: Batch, overrides: Overrides, label: str) -> Batch:
    """Pack the batch again with these overrides, and add `label` to its name.

    Overrides that name another layout are a whole config, and replace the batch's.
    """
    if batch.config is None:
        raise SeqvizError(f"{batch.name} has no config to change. Compare it with another batch.")
    if overrides.get("layout", batch.config.layout) != batch.config.layout:
        other = pack_config(config_of(overrides), batch.context)
        findings = (*repacking_notes(batch, other), *other.findings)
        return replace(other, name=f"{batch.name} · as {overrides['preset']}", findings=findings)
    return replace(pack_config(batch.config.overridden(overrides), batch.context), name=f"{batch.name} · {label}")
