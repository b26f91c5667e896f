"""What an imported batch was made from, and the config that this gives."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from seqviz.core.config.config import Config, merge
from seqviz.core.config.schema import VERSION
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.layout.naming import pluralize
from seqviz.core.validation.fields import StrictModel
from seqviz.core.validation.paths import Path
from seqviz.formats.numbers import format_numbers
from seqviz.systems.cosmos.importers.clips import Clip
from seqviz.systems.cosmos.importers.entries import Entries
from seqviz.systems.cosmos.importers.models import ANY_RESOLUTION, FileKind, ModelFile, fact, model_values
from seqviz.systems.cosmos.importers.requests import ASSUMED_CAPTION, InferenceRequest
from seqviz.systems.cosmos.importers.sizes import DEFAULT_TIER
from seqviz.systems.cosmos.importers.values import Provenance, Value, nested
from seqviz.systems.cosmos.presets import DEFAULT_PRESET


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
        settings = model_values(self.models) | {each.path: each for each in self._uniae_chunk()}
        if self.own:
            return tuple(self._for_own_config(self.own, settings))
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
        data = {"version": VERSION, "name": name, "description": self._description(), **nested(self.values)}
        later = [
            merge(sample, {"vision": {"condition_frames": entry.given_frames(self._tcf, later=True)}})
            if isinstance(entry, InferenceRequest) and entry.controls
            else sample
            for entry, sample in zip(self._entries, deepcopy(data["samples"]), strict=False)
        ]
        is_transfer = any(isinstance(entry, InferenceRequest) and entry.controls for entry in self._entries)
        return data | {"variants": {"later chunks": {"samples": later}}} if is_transfer else data

    def findings(self) -> Iterator[Finding]:
        """So that a check or a diff does not pass for a file of which it saw only part."""
        rows = self.rows
        if rows and not self.chosen and (len(self.picked) < len(rows.entries) or not rows.whole):
            message = f"This batch holds only the first {pluralize(len(self.picked), rows.noun)} of {rows.name}."
            fix = (
                "Use `seqviz plan` for the whole dataset." if rows.is_dataset else "Pick other rows, or split the file."
            )
            yield Finding("rows-left-out", "note" if rows.is_dataset else "warning", message, fix, topic="layout")

    @property
    def _entries(self) -> list[InferenceRequest | Clip]:
        return [self.rows.entries[row] for row in self.picked] if self.rows else []

    @property
    def _tcf(self) -> int:
        given = model_values(self.models).get(("options", "temporal_compression_factor"))
        return given.value if given else 4

    def _uniae_chunk(self) -> Iterator[Value]:
        chunks, name = fact(self.models, "uniae_chunk_frames")
        asked = (entry.resolution for entry in self._entries if isinstance(entry, InferenceRequest))
        tier = next(asked, None) or fact(self.models, "resolution")[0] or DEFAULT_TIER
        if chunks:
            key = next((key for key in (ANY_RESOLUTION, str(tier)) if key in chunks), None)
            detail = "`tokenizer.encode_chunk_frames`" + ("" if key == ANY_RESOLUTION else f" for tier {tier}")
            if key is None:
                raise SeqvizError(f"{name}: there is no {detail}. Add one, or use a resolution that it lists.")
            yield Value(("options", "uniae_chunk_frames"), chunks[key], Provenance.FILE, detail, name)

    def _for_own_config(self, own: Config, settings: Mapping[Path, Value]) -> Iterator[Value]:
        """Whatever its layout has a key for. What is only a fact to Cosmos may be a setting of another layout."""
        keys = {
            (section, name)
            for section, values in own.spec
            if isinstance(values, StrictModel)
            for name in type(values).model_fields
        }
        for path, each in settings.items():
            # Cosmos's markers are Qwen's, under other names.
            if path in keys or (path := (path[0], each.detail.strip("`"))) in keys:
                yield replace(each, path=path)
        for path in sorted(keys - settings.keys()):
            value, name = fact([model for model in self.models if model.kind is FileKind.QWEN], path[1])
            if value is not None:
                yield Value(path, value, Provenance.FILE, f"`{path[1]}`", name)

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
        tcf = self._tcf
        for number, entry in enumerate(self._entries):
            for each in entry.values(tcf) if isinstance(entry, InferenceRequest) else entry.values():
                source = self.rows.name if each.basis is Provenance.FILE else ""
                yield replace(each, path=("samples", number, *each.path), source=source)

    def _default_sample(self) -> Iterator[Value]:
        tier, name = fact(self.models, "resolution")
        reason = "a model file holds no samples"
        for each in InferenceRequest(model_mode="text2video", resolution=tier or DEFAULT_TIER).values():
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
        picked = f"{rows.noun.title()}{'s' * several} {format_numbers(self.picked)} of {total}"
        if rows.is_dataset:
            return f"{picked} in a dataset. To pack all of it, use the Plan page or `seqviz plan`."
        return f"{picked}, packed together." if several else f"{picked}: {label}."
