"""Record which files an imported batch was made from, and generate its config from them."""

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
from seqviz.systems.cosmos.importers.clips import DatasetClip
from seqviz.systems.cosmos.importers.entries import Entries
from seqviz.systems.cosmos.importers.models import ANY_RESOLUTION, FileKind, ModelFile, find_extra, model_values
from seqviz.systems.cosmos.importers.requests import ASSUMED_CAPTION, InferenceRequest
from seqviz.systems.cosmos.importers.sizes import DEFAULT_TIER
from seqviz.systems.cosmos.importers.values import Provenance, Value, nest_values
from seqviz.systems.cosmos.presets import DEFAULT_PRESET


@dataclass(frozen=True, eq=False)
class Origin:
    """The files behind an imported batch.

    The samples come from `rows` if there are any, and otherwise from `user_config`. With neither, there is one default
    text-to-video sample.

    Attributes:
        rows: The requests or dataset clips that were read.
        picked: The numbers of the rows that are packed.
        picked_by_user: False while `picked` is seqviz's default choice.
        user_config: A seqviz config to which the model files are applied.
        user_config_name: The name of that config's batch.
        models: The model files, in the order in which they apply.
    """

    rows: Entries | None = None
    picked: tuple[int, ...] = ()
    picked_by_user: bool = False
    user_config: Config | None = None
    user_config_name: str = ""
    models: tuple[ModelFile, ...] = ()

    @property
    def files(self) -> list[str]:
        """The names of the files, starting with the one that holds the samples."""
        model_names = [model.name for model in self.models]
        if self.rows:
            return [self.rows.name, *model_names]
        if self.user_config:
            return [self.user_config_name, *model_names]
        return model_names

    @cached_property
    def values(self) -> tuple[Value, ...]:
        """Every config value that the import sets, with its source."""
        settings = model_values(self.models) | {value.path: value for value in self._uniae_chunk()}
        if self.user_config:
            return tuple(self._values_for_user_config(self.user_config, settings))
        sound_rate = settings.get(("model", "sound_fps"))
        sample_values = []
        for value in self._sample_values():
            if sound_rate and value.path[2:] == ("sound", "fps"):
                sample_values.append(replace(sound_rate, path=value.path))
            else:
                sample_values.append(value)
        return (self._preset(), *settings.values(), *sample_values)

    @cached_property
    def data(self) -> Mapping[str, Any]:
        """The generated config, before any edit by the user."""
        name = " + ".join(self.files)
        if self.user_config:
            return merge(self.user_config.data, {"name": name, **nest_values(self.values)})
        data = {"version": VERSION, "name": name, "description": self._description(), **nest_values(self.values)}
        if not any(isinstance(entry, InferenceRequest) and entry.controls for entry in self.picked_entries):
            return data

        # A transfer is generated in chunks. Later chunks have different clean frames, so they get a variant.
        later_samples = []
        for entry, sample in zip(self.picked_entries, deepcopy(data["samples"]), strict=False):
            if isinstance(entry, InferenceRequest) and entry.controls:
                clean_frames = entry.clean_frames(self._temporal_compression, later_chunk=True)
                later_samples.append(merge(sample, {"vision": {"condition_frames": clean_frames}}))
            else:
                later_samples.append(sample)
        return data | {"variants": {"later chunks": {"samples": later_samples}}}

    def findings(self) -> Iterator[Finding]:
        """Report rows that were left out, so that a check or a diff of part of a file is not taken for all of it."""
        rows = self.rows
        if rows and not self.picked_by_user and (len(self.picked) < len(rows.entries) or not rows.read_to_end):
            message = f"This batch holds only the first {pluralize(len(self.picked), rows.noun)} of {rows.name}."
            fix = (
                "Use `seqviz plan` for the whole dataset." if rows.is_dataset else "Pick other rows, or split the file."
            )
            yield Finding("rows-left-out", "note" if rows.is_dataset else "warning", message, fix, topic="layout")

    @property
    def picked_entries(self) -> list[InferenceRequest | DatasetClip]:
        return [self.rows.entries[row] for row in self.picked] if self.rows else []

    @property
    def _temporal_compression(self) -> int:
        given = model_values(self.models).get(("options", "temporal_compression_factor"))
        return given.value if given else 4

    def _uniae_chunk(self) -> Iterator[Value]:
        """Yield the UniAE tokenizer's chunk size, if a model file gives one. It may depend on the resolution."""
        chunk_by_tier, file_name = find_extra(self.models, "uniae_chunk_frames")
        if not chunk_by_tier:
            return
        requested_tiers = (entry.resolution for entry in self.picked_entries if isinstance(entry, InferenceRequest))
        tier = next(requested_tiers, None) or find_extra(self.models, "resolution")[0] or DEFAULT_TIER
        detail = "`tokenizer.encode_chunk_frames`"
        if ANY_RESOLUTION in chunk_by_tier:
            key = ANY_RESOLUTION
        else:
            key = str(tier)
            detail += f" for tier {tier}"
        if key not in chunk_by_tier:
            raise SeqvizError(f"{file_name}: there is no {detail}. Add one, or use a resolution that it lists.")
        yield Value(("options", "uniae_chunk_frames"), chunk_by_tier[key], Provenance.FILE, detail, file_name)

    def _values_for_user_config(self, config: Config, settings: Mapping[Path, Value]) -> Iterator[Value]:
        """Yield the values of the model files for which the user's config has a key. It may be of any layout."""
        config_keys = {
            (section, name)
            for section, values in config.spec
            if isinstance(values, StrictModel)
            for name in type(values).model_fields
        }
        for path, setting in settings.items():
            # Cosmos renames Qwen's special tokens, so another layout may know one by its name in the file.
            path_as_in_file = (path[0], setting.detail.strip("`"))
            if path in config_keys:
                yield setting
            elif path_as_in_file in config_keys:
                yield replace(setting, path=path_as_in_file)

        # A Qwen key that a Cosmos config has no place for, such as `patch_size`, may be a setting of this layout.
        qwen_files = [model for model in self.models if model.kind is FileKind.QWEN]
        for path in sorted(config_keys - settings.keys()):
            value, file_name = find_extra(qwen_files, path[1])
            if value is not None:
                yield Value(path, value, Provenance.FILE, f"`{path[1]}`", file_name)

    def _preset(self) -> Value:
        for model in self.models:
            if model.preset:
                return Value(("preset",), model.preset, Provenance.FILE, "`vlm_config.model_name`", model.name)
        reason = "it fills in what the files do not say" if self.models else "no model file is open"
        return Value(("preset",), DEFAULT_PRESET, Provenance.ASSUMPTION, reason)

    def _sample_values(self) -> Iterator[Value]:
        if self.rows is None:
            yield from self._default_sample()
            return
        temporal_compression = self._temporal_compression
        for number, entry in enumerate(self.picked_entries):
            values = entry.values(temporal_compression) if isinstance(entry, InferenceRequest) else entry.values()
            for value in values:
                source = self.rows.name if value.provenance is Provenance.FILE else ""
                yield replace(value, path=("samples", number, *value.path), source=source)

    def _default_sample(self) -> Iterator[Value]:
        """Yield the values of a text-to-video sample at the model's resolution. All of them are assumptions."""
        tier, file_name = find_extra(self.models, "resolution")
        for default in InferenceRequest(model_mode="text2video", resolution=tier or DEFAULT_TIER).values():
            path = ("samples", 0, *default.path)
            if tier and default.provenance is Provenance.FILE:
                yield Value(path, default.value, Provenance.ASSUMPTION, f"{file_name}: {default.detail}")
            else:
                value = ASSUMED_CAPTION if default.path == ("text",) else default.value
                yield Value(path, value, Provenance.ASSUMPTION, "a model file holds no samples")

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
        noun = f"{rows.noun}s" if several else rows.noun
        total = f"{len(rows.entries):,}" if rows.read_to_end else f"the first {len(rows.entries):,}"
        picked = f"{noun.title()} {format_numbers(self.picked)} of {total}"
        if rows.is_dataset:
            return f"{picked} in a dataset. To pack all of it, use the Plan page or `seqviz plan`."
        return f"{picked}, packed together." if several else f"{picked}: {label}."
