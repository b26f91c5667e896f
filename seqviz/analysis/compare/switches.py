"""One setting flipped, as overrides of a batch's config."""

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


@dataclass(frozen=True)
class Switch:
    """One with a `label` takes a value: one of its `choices`, or else any text."""

    overrides: Callable[[str], Overrides]
    label: str = ""
    key: str = ""  # of the value, in a link
    choices: tuple[str, ...] = ()
    default: str = ""
    hint: str = ""

    @property
    def first_value(self) -> str:
        """The value that the switch has until the user picks or types another."""
        return self.choices[0] if self.choices else self.default

    @classmethod
    def to(cls, overrides: Overrides) -> "Switch":
        return cls(lambda _: overrides)


def switches(batch: Batch) -> dict[str, Switch]:
    """By name."""
    if batch.config is None:
        return {}
    packer = packers()[batch.config.layout]
    return resolve(packer.switches or flag_switches)(batch) | _other_systems(batch, packer)


def _other_systems(batch: Batch, packer: Packer) -> dict[str, Switch]:
    """The same clips under a preset of another layout."""
    others = {
        name: other
        for name, preset in PRESETS.items()
        if (other := packers().get(preset.get("layout", ""))) and other is not packer and other.config_of_clips
    }
    if not (packer.clips_of and others and Modality.VISION in batch.layout.modality_counts):
        return {}

    def config(preset: str) -> Overrides:
        return resolve(others[preset].config_of_clips)(resolve(packer.clips_of)(batch), preset)

    return {OTHER_SYSTEM: Switch(config, "Pack its clips as", "b_system", tuple(others))}


def flag_switches(batch: Batch) -> dict[str, Switch]:
    options = getattr(batch.config.spec, "options", ()) if batch.config else ()
    return {name: Switch.to({"options": {name: not value}}) for name, value in options if isinstance(value, bool)}


def switched(batch: Batch, overrides: Overrides, label: str) -> Batch:
    """Overrides that name another layout are a whole config."""
    if batch.config is None:
        raise SeqvizError(f"{batch.name} has no config to change. Compare it with another batch.")
    if overrides.get("layout", batch.config.layout) != batch.config.layout:
        other = pack_config(config_of(overrides), batch.context)
        findings = (*repacking_notes(batch, other), *other.findings)
        return replace(other, name=f"{batch.name} · as {overrides['preset']}", findings=findings)
    return replace(pack_config(batch.config.overridden(overrides), batch.context), name=f"{batch.name} · {label}")
