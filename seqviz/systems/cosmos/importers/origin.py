"""What an imported batch was made from, and the config that this gives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from seqviz.config.config import Config, merge
from seqviz.config.presets import DEFAULT_PRESET
from seqviz.config.schema import VERSION
from seqviz.inputs.numbers import spell_numbers
from seqviz.layout import Finding
from seqviz.layout.naming import counted
from seqviz.systems.cosmos.importers.entries import Entries
from seqviz.systems.cosmos.importers.models import ModelFile, fact, model_values
from seqviz.systems.cosmos.importers.requests import ASSUMED_CAPTION, Request
from seqviz.systems.cosmos.importers.sizes import DEFAULT_TIER
from seqviz.systems.cosmos.importers.values import Provenance, Value, nested


@dataclass(frozen=True, eq=False)
class Origin:
    """The samples come from `rows`, else from the user's own config, else from us."""

    rows: Entries | None = None
    picked: tuple[int, ...] = ()
    chosen: bool = False  # whether the user picked the rows
    own: Config | None = None
    own_name: str = ""
    models: tuple[ModelFile, ...] = ()

    @property
    def files(self) -> list[str]:
        first = [self.rows.name] if self.rows else [self.own_name] if self.own else []
        return first + [model.name for model in self.models]

    @cached_property
    def values(self) -> tuple[Value, ...]:
        settings = model_values(self.models)
        if self.own:
            sections = type(self.own.spec).model_fields
            return tuple(
                each
                for (section, name), each in settings.items()
                if section in sections and name in type(getattr(self.own.spec, str(section))).model_fields
            )
        rate = settings.get(("model", "sound_fps"))
        samples = (
            replace(rate, path=each.path) if rate and each.path[2:] == ("sound", "fps") else each
            for each in self._samples()
        )
        return (self._preset(), *settings.values(), *samples)

    @cached_property
    def data(self) -> Mapping[str, Any]:
        """The config, before any edit by the user."""
        name = " + ".join(self.files)
        if self.own:
            return merge(self.own.data, {"name": name, **nested(self.values)})
        return {"version": VERSION, "name": name, "description": self._description(), **nested(self.values)}

    def findings(self) -> Iterator[Finding]:
        """So that a check or a diff does not pass for a file of which it saw only part."""
        rows = self.rows
        if rows and not self.chosen and (len(self.picked) < len(rows.entries) or not rows.whole):
            message = f"This batch holds only the first {counted(len(self.picked), rows.noun)} of {rows.name}."
            fix = (
                "Use `seqviz plan` for the whole dataset." if rows.is_dataset else "Pick other rows, or split the file."
            )
            yield Finding("rows-left-out", "note" if rows.is_dataset else "warning", message, fix, topic="layout")

    def _preset(self) -> Value:
        for model in self.models:
            if model.preset:
                return Value(("preset",), model.preset, Provenance.FILE, "`vlm_config.model_name`", model.name)
        reason = "it fills in what the files do not say" if self.models else "no model file is open"
        return Value(("preset",), DEFAULT_PRESET, Provenance.ASSUMPTION, reason)

    def _samples(self) -> Iterator[Value]:
        if self.rows is None:
            yield from self._default_sample()
            return
        for number, row in enumerate(self.picked):
            for each in self.rows.entries[row].values():
                source = self.rows.name if each.basis is Provenance.FILE else ""
                yield replace(each, path=("samples", number, *each.path), source=source)

    def _default_sample(self) -> Iterator[Value]:
        tier, name = fact(self.models, "resolution")
        reason = "a model file holds no samples"
        for each in Request(model_mode="text2video", resolution=tier or DEFAULT_TIER).values():
            path = ("samples", 0, *each.path)
            if tier and each.basis is Provenance.FILE:
                yield Value(path, each.value, Provenance.ASSUMPTION, f"{name}: {each.detail}")
            else:
                yield Value(
                    path, ASSUMED_CAPTION if each.path == ("text",) else each.value, Provenance.ASSUMPTION, reason
                )

    def _description(self) -> str:
        rows = self.rows
        if rows is None:
            return (
                "A model file holds no samples, so this is a text-to-video clip. Open a request to pack that instead."
            )
        label = rows.entries[self.picked[0]].label
        if len(rows.entries) == 1 and not rows.is_dataset:
            return f"An inference request: {label}."
        several = len(self.picked) > 1
        total = f"{'' if rows.whole else 'the first '}{len(rows.entries):,}"
        picked = f"{rows.noun.title()}{'s' * several} {spell_numbers(self.picked)} of {total}"
        if rows.is_dataset:
            return f"{picked} in a dataset. To pack all of it, use the Plan page or `seqviz plan`."
        return f"{picked}, packed together." if several else f"{picked}: {label}."
