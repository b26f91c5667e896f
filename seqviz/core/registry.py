"""The record of a packing system, and the table of registered ones. docs/reference/architecture.md has a recipe."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any

from seqviz.core.batch import Batch, Traits
from seqviz.core.model.presets import PRESETS

Ref = Any
"""A thing, or its name as "module:name". A name is imported at its first use, since torch and Plotly load slowly."""


_named = cache(resolve_name)


def resolve(ref: Ref) -> Any:
    return _named(ref) if isinstance(ref, str) else ref


@dataclass(frozen=True)
class Packer:
    """What a config's `layout` names."""

    schema: Ref  # extends `Spec`
    pack: Ref  # (spec, context) -> Batch
    traits: Traits = field(default_factory=Traits)
    switches: Ref = None  # (batch) -> {name: Switch}; by default, one for each flag in `options`
    sample_form: Ref = None  # (form, sample, path), which draws Home's form for one sample
    clips_of: Ref = None  # (batch) -> [ClipSample]: its texts and clips, for another system to pack
    config_of_clips: Ref = None  # ([ClipSample], preset) -> a config's data


@dataclass(frozen=True, kw_only=True)
class Page:
    """A page that only some batches have. Its script in pages/ calls `system_page`."""

    title: str
    icon: str
    hint: str
    draw: Ref  # (batch)
    applies: Callable[[Batch], bool]
    otherwise: str  # said where it does not apply
    sample: str  # and the sample that is offered then
    instead: Ref = None  # (), drawn under the offer


@dataclass(frozen=True, kw_only=True)
class System:
    name: str
    packers: Mapping[str, Packer] = field(default_factory=dict)  # by `layout`
    presets: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    samples: Mapping[str, str] = field(default_factory=dict)  # the gallery's groups, by how their files' names start
    pages: tuple[Page, ...] = ()
    conventions: tuple[Ref, ...] = ()  # each a `Convention` of dumps
    rules: tuple[Ref, ...] = ()  # each a `Rule`, or a module of them
    formats: tuple[Ref, ...] = ()  # each a `FileFormat`
    importers: tuple[Ref, ...] = ()  # each an `Importer` of other programs' files
    # These are offered every batch, and pass over one for which they have nothing.
    home_panels: tuple[Ref, ...] = ()  # (batch)
    query_panels: tuple[Ref, ...] = ()  # (batch, mask, query, key) -> whether it drew what the query sees
    cost_panels: tuple[Ref, ...] = ()  # (batches)
    runtime_views: tuple[Ref, ...] = ()  # (batch) -> {title: draw}, the ways in which this system shares out a batch
    report_sections: tuple[Ref, ...] = ()  # (batch) -> [Section]
    summaries: tuple[Ref, ...] = ()  # (batch) -> [(line, whether it is a heading)], for `seqviz pack`
    shape_pricers: tuple[Ref, ...] = ()  # (table, preset, progress) -> Dataset, for a table of clips' shapes


SYSTEMS: dict[str, System] = {}


def register(system: System) -> None:
    SYSTEMS[system.name] = system
    PRESETS.update(system.presets)


def packers() -> dict[str, Packer]:
    return {layout: packer for system in SYSTEMS.values() for layout, packer in system.packers.items()}


def from_all_systems(name: str) -> Iterator[Any]:
    """What all systems list under this field of their records."""
    return (resolve(ref) for system in SYSTEMS.values() for ref in getattr(system, name))
