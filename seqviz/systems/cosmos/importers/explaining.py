"""Where each value of an imported batch came from, as lines to show."""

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
from seqviz.systems.cosmos.importers.models import FileKind, fact
from seqviz.systems.cosmos.importers.origin import Origin
from seqviz.systems.cosmos.importers.requests import InferenceRequest
from seqviz.systems.cosmos.importers.sizes import DEFAULT_TIER
from seqviz.systems.cosmos.importers.values import ABSENT, Provenance, Value, plain, value_at

_AXES = ("frames", "height", "width")
_MOST_SHOWN = 3
_MOST_NOTES = 12


@dataclass(frozen=True)
class Line:
    """One setting, for all the samples in which it has the same origin."""

    label: str
    basis: Provenance
    source: str
    detail: str
    paths: tuple[Path, ...]
    values: tuple[Any, ...]  # as the config now has them, one for each path
    assumed: bool  # whether we had assumed it, whatever the user has made of it since
    samples: str  # which they are, unless it holds for all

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
        distinct = list(dict.fromkeys(map(_shown, self.values)))
        return "; ".join(distinct[:_MOST_SHOWN]) + ("; …" if len(distinct) > _MOST_SHOWN else "")


def origin_lines(batch: Batch) -> list[Line]:
    """A batch that was not imported has none."""
    origin = origin_of(batch)
    if origin is None or batch.config is None:
        return []
    preset = batch.config.spec.preset or ""
    groups: dict[tuple[Any, ...], dict[Path, Any]] = {}
    for each in (*origin.values, *_from_preset(batch)):
        now = value_at(batch.config.data, each.path)
        if now is ABSENT and each.basis is not Provenance.PRESET:
            continue
        now = each.value if now is ABSENT else now
        assumed, changed = each.basis is Provenance.ASSUMPTION, plain(now) != plain(each.value)
        source = preset if each.basis is Provenance.PRESET else each.source
        came = (Provenance.EDIT, "", f"was {_shown(each.value)}") if changed else (each.basis, source, each.detail)
        # Assumptions are edited together, so they are grouped only where they are equal.
        key = (_label(each.path), *came, assumed, _shown(now) if assumed else "")
        groups.setdefault(key, {})[each.path] = now
    return [
        Line(label, basis, source, detail, tuple(found), tuple(found.values()), assumed, _samples(origin, list(found)))
        for (label, basis, source, detail, assumed, _), found in groups.items()
    ]


def by_source(lines: list[Line]) -> dict[tuple[Provenance, str], list[Line]]:
    """The least certain come first."""
    groups: dict[tuple[Provenance, str], list[Line]] = {}
    for line in sorted(lines, key=lambda line: (list(Provenance).index(line.basis), line.paths[0][0] != "samples")):
        groups.setdefault((line.basis, line.source), []).append(line)
    return groups


def _from_preset(batch: Batch) -> Iterator[Value]:
    """The preset's values that no file has set. The user may have."""
    origin, config = origin_of(batch), batch.config
    assert origin and config
    taken = {each.path for each in origin.values}
    for section in ("options", "special_tokens", "model"):
        for key, value in PRESETS.get(config.spec.preset or "", {}).get(section, {}).items():
            path = (section, key)
            in_own = origin.own is not None and value_at(origin.own.data, path) is not ABSENT
            if path not in taken and not in_own and hasattr(getattr(config.spec, section, None), key):
                yield Value(path, value, Provenance.PRESET, "")


def _label(path: Path) -> str:
    if path[0] != "samples":
        return format_path(path)
    if "pixels" in path:
        item = f"context {path[4]}" if "context" in path and path[4] else "source" if "context" in path else "vision"
        return f"{item} {_AXES[int(path[-1])]}"
    return "caption" if path[2] == "text" else " ".join(map(str, path[2:])).replace("_", " ")


def _samples(origin: Origin, paths: list[Path]) -> str:
    numbers = [int(path[1]) for path in paths if path[0] == "samples"]
    if not 0 < len(numbers) < len(origin.picked):
        return ""
    spelt = format_numbers(numbers)
    return pluralize(len(numbers), "sample") if len(spelt) > 24 else f"sample{'s' * (len(numbers) > 1)} {spelt}"


def _shown(value: Any) -> str:
    text = " ".join(value[:200].split()) if isinstance(value, str) and value else json.dumps(plain(value), default=str)
    return text if len(text) <= 40 else f"{text[:39]}…"


def origin_notes(batch: Batch) -> list[str]:
    """What the files say that the config does not show."""
    origin = origin_of(batch)
    return list(dict.fromkeys(_notes(origin, batch)))[:_MOST_NOTES] if origin else []


def _notes(origin: Origin, batch: Batch) -> Iterator[str]:
    most, name = fact(origin.models, "max_samples_per_batch")
    if most:
        over = f" This pack has {batch.layout.sample_count:,}." if batch.layout.sample_count > most else ""
        yield f"{name} allows at most {most:,} samples in a pack.{over}"
    entries = [origin.rows.entries[row] for row in origin.picked] if origin.rows else []
    requests = [entry for entry in entries if isinstance(entry, InferenceRequest)]
    tier, name = fact(origin.models, "resolution")
    if tier not in (None, DEFAULT_TIER) and any(request.uses_default_tier for request in requests):
        yield f"{name} is for tier {tier}, but a request that names no `resolution` gets {DEFAULT_TIER}."
    applied = {each.path[-1] for each in origin.values}
    for model in origin.models:
        yield from model.notes
        if (rate := model.model_config.get("lidar_fps")) and Modality.LIDAR in batch.layout.modality_counts:
            yield f"{model.name} gives `lidar_fps` {rate}. A sample's LiDAR takes its rate from its own `fps`."
        unused = {key: value for key, value in model.model_config.items() if key not in applied and key != "model_type"}
        if model.kind is FileKind.QWEN and unused:
            listed = ", ".join(f"`{key}` {value}" for key, value in unused.items())
            yield f"{model.name} also gives {listed}. They describe its vision encoder, and matter only to a dump."
    for request in requests:
        yield from request.notes()


def summary_lines(batch: Batch) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is a heading."""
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
