"""The record of a packing system, the table of registered systems, and the places where they extend seqviz.

Nothing outside a system's folder names that system. Code asks the registry what the installed systems provide, and
works when they provide nothing. docs/reference/architecture.md has a recipe for adding a system.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from seqviz.core.batch import Batch, Traits
from seqviz.core.model.presets import PRESETS

T = TypeVar("T")

Ref = Any
"""A thing, or its name as "module:name". A name is imported at its first use, since torch and Plotly load slowly."""


_named = cache(resolve_name)


def resolve(ref: Ref) -> Any:
    """Return what a `Ref` stands for, importing it if it is a name."""
    return _named(ref) if isinstance(ref, str) else ref


@dataclass(frozen=True)
class Packer:
    """One way to pack samples. A config chooses it with its `layout` key.

    Attributes:
        schema: The subclass of `Spec` that validates its configs.
        pack: A function `(spec, context) -> Batch`.
        traits: The conventions of its batches.
        switches: A function `(batch) -> {name: Switch}`. By default, each flag in `options` is a switch.
        sample_form: A function `(form, sample, path)` that draws the Home page's form for one sample.
        clips_of: A function `(batch) -> list[ClipSample]` that gives its texts and clips, for another system to pack.
        config_of_clips: The reverse: a function `(clip samples, preset)` that returns a config's data.
    """

    schema: Ref
    pack: Ref
    traits: Traits = field(default_factory=Traits)
    switches: Ref = None
    sample_form: Ref = None
    clips_of: Ref = None
    config_of_clips: Ref = None


@dataclass(frozen=True, kw_only=True)
class Page:
    """A page that only some batches have. Its script in pages/ calls `system_page`."""

    title: str
    about: str  # a few words that stand beside the title in the menu
    hint: str
    draw: Ref  # a function that takes the batch and draws the page
    applies: Callable[[Batch], bool]
    otherwise: str  # the message for a batch to which the page does not apply
    sample: str  # the example that is offered with that message
    instead: Ref = None  # a function without arguments that draws more under the offer


@dataclass(frozen=True, kw_only=True)
class System:
    """All that one system adds to seqviz."""

    name: str
    packers: Mapping[str, Packer] = field(default_factory=dict)  # by `layout`
    presets: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    samples: Mapping[str, str] = field(default_factory=dict)  # the gallery's groups, by how their files' names start
    pages: tuple[Page, ...] = ()
    conventions: tuple[Ref, ...] = ()  # each a `Convention` of dumps
    rules: tuple[Ref, ...] = ()  # each a `Rule`, or a module of them
    findings: tuple[str, ...] = ()  # the names of the findings that its packers and readers give, for `ignore`
    formats: tuple[Ref, ...] = ()  # each a `FileFormat`
    contributions: Mapping[str, Ref] = field(default_factory=dict)  # by the name of an `ExtensionPoint`
    defaults: Mapping[str, str] = field(default_factory=dict)  # by the name of a `Default`


SYSTEMS: dict[str, System] = {}


def register(system: System) -> None:
    SYSTEMS[system.name] = system
    PRESETS.update(system.presets)


def packers() -> dict[str, Packer]:
    return {layout: packer for system in SYSTEMS.values() for layout, packer in system.packers.items()}


def from_all_systems(name: str) -> Iterator[Any]:
    """Yield everything that the systems list in the field of `System` with this name, such as "rules"."""
    return (resolve(ref) for system in SYSTEMS.values() for ref in getattr(system, name))


@dataclass(frozen=True)
class ExtensionPoint(Generic[T]):
    """A place where systems add to a page, a command or a reader.

    The host module declares it, with the type of a contribution, and uses whatever was contributed:

        PANELS = ExtensionPoint[Callable[[Batch], None]]("home.panels")

        for draw in PANELS.contributions():
            draw(batch)

    A system contributes by name, as in `System(contributions={"home.panels": "my_system.page:draw"})`. So its record
    does not import the host, and its code is not imported until the host asks for it.
    """

    name: str

    def contributions(self) -> Iterator[T]:
        """Yield what each system contributes here, in the order in which the systems were registered."""
        for system in SYSTEMS.values():
            if self.name in system.contributions:
                yield resolve(system.contributions[self.name])


@dataclass(frozen=True)
class Default:
    """A choice among things that systems own, such as the layout of a config that names none.

    The host module declares `Default("config.layout")`, and a system fills it with
    `System(defaults={"config.layout": "my_layout"})`. The host must also work when no system does.
    """

    name: str

    def value(self) -> str | None:
        """Return the value of the first registered system that gives one, or None."""
        for system in SYSTEMS.values():
            if self.name in system.defaults:
                return system.defaults[self.name]
        return None
