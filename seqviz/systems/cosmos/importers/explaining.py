"""Explain where each value of an imported batch came from, for the Home page and the terminal."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.layout import Modality
from seqviz.core.layout.naming import pluralize
from seqviz.core.model.presets import PRESETS
from seqviz.core.validation.paths import Path, format_path
from seqviz.formats.numbers import format_numbers
from seqviz.systems.cosmos.importers.imported import origin_of
from seqviz.systems.cosmos.importers.models import FileKind, find_extra
from seqviz.systems.cosmos.importers.origin import Origin
from seqviz.systems.cosmos.importers.requests import InferenceRequest
from seqviz.systems.cosmos.importers.sizes import DEFAULT_TIER
from seqviz.systems.cosmos.importers.values import ABSENT, Provenance, Value, plain, value_at

_AXES = ("frames", "height", "width")
_MOST_SHOWN = 3
_MOST_NOTES = 12


@dataclass(frozen=True)
class OriginLine:
    """One line of the explanation: a setting, for all the samples in which it has the same source."""

    label: str
    provenance: Provenance
    source: str
    detail: str
    paths: tuple[Path, ...]
    values: tuple[Any, ...]  # the config's current value at value path
    assumed: bool  # whether the import assumed it, even if the user has edited it since
    samples: str  # such as "samples 0-2"; empty if the line holds for all samples

    @property
    def title(self) -> str:
        return f"{self.label} ({self.samples})" if self.samples else self.label

    @property
    def is_caption(self) -> bool:
        path = self.paths[0]
        return path[0] == "samples" and path[2] == "text"

    @property
    def is_rate(self) -> bool:
        return self.paths[0][-1] in ("fps", "base_fps", "sound_fps")

    @property
    def is_side(self) -> bool:
        """Whether it is a clip's height or width, which follow the frames under `pixels`."""
        return self.paths[0][-2:] in (("pixels", 1), ("pixels", 2))

    @property
    def shown(self) -> str:
        """The first few distinct values, as text."""
        distinct = list(dict.fromkeys(map(_format_value, self.values)))
        return "; ".join(distinct[:_MOST_SHOWN]) + ("; …" if len(distinct) > _MOST_SHOWN else "")


def origin_lines(batch: Batch) -> list[OriginLine]:
    """List where the values of a batch's config came from. The list is empty if the batch was not imported."""
    origin = origin_of(batch)
    if origin is None or batch.config is None:
        return []
    preset = batch.config.spec.preset or ""
    groups: dict[tuple[Any, ...], dict[Path, Any]] = {}
    for imported in (*origin.values, *_from_preset(batch)):
        is_from_preset = imported.provenance is Provenance.PRESET
        current = value_at(batch.config.data, imported.path)
        if current is ABSENT:
            if not is_from_preset:
                continue  # The user has deleted it.
            current = imported.value
        if plain(current) != plain(imported.value):
            provenance, source, detail = Provenance.EDIT, "", f"was {_format_value(imported.value)}"
        else:
            provenance, detail = imported.provenance, imported.detail
            source = preset if is_from_preset else imported.source
        # One input edits all the assumptions of a line, so only equal ones may share a line.
        assumed = imported.provenance is Provenance.ASSUMPTION
        key = (_label(imported.path), provenance, source, detail, assumed, _format_value(current) if assumed else "")
        groups.setdefault(key, {})[imported.path] = current

    lines = []
    for (label, provenance, source, detail, assumed, _), by_path in groups.items():
        samples = _describe_samples(origin, list(by_path))
        lines.append(
            OriginLine(label, provenance, source, detail, tuple(by_path), tuple(by_path.values()), assumed, samples)
        )
    return lines


def by_source(lines: list[OriginLine]) -> dict[tuple[Provenance, str], list[OriginLine]]:
    """Group lines by their provenance and source, with the least certain group first."""
    groups: dict[tuple[Provenance, str], list[OriginLine]] = {}
    for line in sorted(
        lines, key=lambda line: (list(Provenance).index(line.provenance), line.paths[0][0] != "samples")
    ):
        groups.setdefault((line.provenance, line.source), []).append(line)
    return groups


def _from_preset(batch: Batch) -> Iterator[Value]:
    """Yield the preset's values that none of the opened files sets. The user may have edited them since."""
    origin, config = origin_of(batch), batch.config
    assert origin and config
    set_by_files = {value.path for value in origin.values}
    for section in ("options", "special_tokens", "model"):
        for key, value in PRESETS.get(config.spec.preset or "", {}).get(section, {}).items():
            path = (section, key)
            in_user_config = origin.user_config is not None and value_at(origin.user_config.data, path) is not ABSENT
            if path not in set_by_files and not in_user_config and hasattr(getattr(config.spec, section, None), key):
                yield Value(path, value, Provenance.PRESET, "")


def _label(path: Path) -> str:
    """Name a config path for the user: `("samples", 0, "vision", "pixels", 1)` is "vision height"."""
    if path[0] != "samples":
        return format_path(path)
    if "pixels" in path:
        axis = _AXES[int(path[-1])]
        if "context" not in path:
            return f"vision {axis}"
        context_number = path[4]
        return f"context {context_number} {axis}" if context_number else f"source {axis}"
    if path[2] == "text":
        return "caption"
    return " ".join(map(str, path[2:])).replace("_", " ")


def _describe_samples(origin: Origin, paths: list[Path]) -> str:
    """Say which samples these paths are in. The text is empty if they cover all samples or none."""
    numbers = [int(path[1]) for path in paths if path[0] == "samples"]
    if not 0 < len(numbers) < len(origin.picked):
        return ""
    listed = format_numbers(numbers)
    if len(listed) > 24:
        return pluralize(len(numbers), "sample")
    return f"samples {listed}" if len(numbers) > 1 else f"sample {listed}"


def _format_value(value: Any) -> str:
    """Format a value as one line of at most 40 characters."""
    is_text = isinstance(value, str) and value != ""
    text = " ".join(value[:200].split()) if is_text else json.dumps(plain(value), default=str)
    return text if len(text) <= 40 else f"{text[:39]}…"


def origin_notes(batch: Batch) -> list[str]:
    """List what the imported files say that the generated config does not show."""
    origin = origin_of(batch)
    return list(dict.fromkeys(_notes(origin, batch)))[:_MOST_NOTES] if origin else []


def _notes(origin: Origin, batch: Batch) -> Iterator[str]:
    max_samples, name = find_extra(origin.models, "max_samples_per_batch")
    if max_samples:
        over = f" This pack has {batch.layout.sample_count:,}." if batch.layout.sample_count > max_samples else ""
        yield f"{name} allows at most {max_samples:,} samples in a pack.{over}"
    requests = [entry for entry in origin.picked_entries if isinstance(entry, InferenceRequest)]
    tier, name = find_extra(origin.models, "resolution")
    if tier not in (None, DEFAULT_TIER) and any(request.uses_default_tier for request in requests):
        yield f"{name} is for tier {tier}, but a request that names no `resolution` gets {DEFAULT_TIER}."
    applied = {value.path[-1] for value in origin.values}
    for model in origin.models:
        yield from model.notes
        if (rate := model.extras.get("lidar_fps")) and Modality.LIDAR in batch.layout.modality_counts:
            yield f"{model.name} gives `lidar_fps` {rate}. A sample's LiDAR takes its rate from its own `fps`."
        unused = {key: value for key, value in model.extras.items() if key not in applied and key != "model_type"}
        if model.kind is FileKind.QWEN and unused:
            listed = ", ".join(f"`{key}` {value}" for key, value in unused.items())
            yield f"{model.name} also gives {listed}. They describe its vision encoder, and matter only to a dump."
    for request in requests:
        yield from request.notes()


def summary_lines(batch: Batch) -> Iterator[tuple[str, bool]]:
    """Yield the lines that `seqviz pack` prints about an imported batch, as (text, is a heading)."""
    if lines := origin_lines(batch):
        yield "", False
        if batch.description:
            yield batch.description.rstrip(), False
        yield "Where the values came from:", True
    for (provenance, source), group in by_source(lines).items():
        yield f"  {provenance} {source}".rstrip(), True
        for line in group:
            yield f"    {line.title} = {line.shown}" + (f"  ({line.detail})" if line.detail else ""), False
    for note in origin_notes(batch):
        yield note, False
