"""One setting flipped, as overrides of a batch's config."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from seqviz.batch import Batch
from seqviz.errors import SeqvizError
from seqviz.inputs.configs import pack_config
from seqviz.registry import packers, resolved

Overrides = dict[str, Any]


@dataclass(frozen=True)
class Switch:
    """One with a `label` takes a value: one of its `choices`, or else any text."""

    overrides: Callable[[str], Overrides]
    label: str = ""
    key: str = ""  # of the value, in a link
    choices: tuple[str, ...] = ()
    default: str = ""
    hint: str = ""

    @classmethod
    def to(cls, overrides: Overrides) -> "Switch":
        return cls(lambda _: overrides)


def switches(batch: Batch) -> dict[str, Switch]:
    """By name."""
    if batch.config is None:
        return {}
    return resolved(packers()[batch.config.layout].switches or flag_switches)(batch)


def flag_switches(batch: Batch) -> dict[str, Switch]:
    options = getattr(batch.config.spec, "options", ()) if batch.config else ()
    return {name: Switch.to({"options": {name: not value}}) for name, value in options if isinstance(value, bool)}


def switched(batch: Batch, overrides: Overrides, label: str) -> Batch:
    if batch.config is None:
        raise SeqvizError(f"{batch.name} has no config to change. Compare it with another batch.")
    return replace(pack_config(batch.config.overridden(overrides), batch.context), name=f"{batch.name} · {label}")
