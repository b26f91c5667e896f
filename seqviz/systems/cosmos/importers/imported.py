"""From imported files to a batch. Whatever the user has edited since survives a change of rows or model files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from seqviz.core import limits
from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.model.config import known_fields
from seqviz.core.validation.paths import Path
from seqviz.formats.config.editing import REMOVE, Edits, apply_edits, as_yaml, edit_text
from seqviz.formats.config.source import read_source
from seqviz.formats.configs import config_of, pack_config, with_origin
from seqviz.systems.cosmos.importers.entries import Entries
from seqviz.systems.cosmos.importers.models import FileKind, ModelFile, fact, stacked
from seqviz.systems.cosmos.importers.origin import Origin
from seqviz.systems.cosmos.importers.values import ABSENT, Provenance, value_at

_FIRST_CLIPS = 16


def origin_of(batch: Batch | None) -> Origin | None:
    return batch.origin if batch and batch.config and isinstance(batch.origin, Origin) else None


def pack_imported(rows: Entries | None, models: Sequence[ModelFile], context: PackContext) -> Batch:
    """Without rows, the model files get a default sample."""
    return _generated(_with_first_rows(Origin(rows, models=stacked(models)), context), context)


def takes(batch: Batch, model: ModelFile) -> bool:
    """A Qwen config describes a network, and gives a dump its context. The others set a Cosmos packer's options."""
    if batch.config is None:
        return model.kind is FileKind.QWEN
    return model.kind is FileKind.QWEN or batch.config.layout == "cosmos"


def with_models(batch: Batch, models: Sequence[ModelFile]) -> Batch:
    for model in models:
        if not takes(batch, model):
            raise SeqvizError(
                f"{model.name} sets the options of a Cosmos config, and {batch.name} is not one. Open them apart."
            )
    if batch.config is None:
        return batch.with_context(known_fields(models[-1].data))
    before = origin_of(batch) or Origin(own=batch.config, own_name=batch.name)
    after = replace(before, models=stacked([*before.models, *models]))
    return _changed(batch, before, _with_first_rows(after, batch.context))


def without_models(batch: Batch) -> Batch:
    before = origin_of(batch)
    return _changed(batch, before, _with_first_rows(replace(before, models=()), batch.context)) if before else batch


def with_rows(batch: Batch, numbers: Iterable[int]) -> Batch:
    before = origin_of(batch)
    if before is None or before.rows is None:
        raise SeqvizError(f"{batch.name} has no rows to pick from. Only files of requests or clips do.")
    return _changed(batch, before, replace(before, picked=before.rows.pick(numbers), chosen=True))


@dataclass(frozen=True)
class RowEdits:
    """What the user changed in the rows that were picked so far. Paths start inside a sample."""

    by_row: Mapping[int, Edits] = field(default_factory=dict)
    # A correction holds for every row of which the same was assumed.
    by_assumption: Mapping[tuple[Path, str], Any] = field(default_factory=dict)

    def noting(self, batch: Batch) -> "RowEdits":
        """With those of the rows that this batch holds, unless samples were added or removed."""
        origin, by_row, by_assumption = origin_of(batch), dict(self.by_row), dict(self.by_assumption)
        assert origin and batch.config
        samples = batch.config.data.get("samples")
        if not isinstance(samples, list) or len(samples) != len(origin.picked):
            return self
        for row, made, now in zip(origin.picked, origin.data["samples"], samples, strict=True):
            by_row[row] = dict(_edits(made, now, made, ()))
        for path, assumption in _assumptions(origin):
            by_assumption.pop(assumption, None)
            if (now := value_at(batch.config.data, path)) not in (ABSENT, Provenance, value_at(origin.data, path)):
                by_assumption[assumption] = now
        return RowEdits(by_row, by_assumption)

    def of(self, batch: Batch) -> Edits:
        """As edits of this batch's config."""
        origin = origin_of(batch)
        assert origin
        edits = {path: self.by_assumption[each] for path, each in _assumptions(origin) if each in self.by_assumption}
        for number, row in enumerate(origin.picked):
            edits |= {("samples", number, *path): value for path, value in self.by_row.get(row, {}).items()}
        return edits


def _assumptions(origin: Origin) -> Iterator[tuple[Path, tuple[Path, str]]]:
    for each in origin.values:
        if each.basis is Provenance.ASSUMPTION and each.path[0] == "samples":
            yield each.path, (each.path[2:], repr(each.value))


def _with_first_rows(origin: Origin, context: PackContext) -> Origin:
    """Unless the user has picked: the requests, or as many clips as one pack holds."""
    rows = origin.rows
    if rows is None or origin.chosen:
        return origin
    most = min(_FIRST_CLIPS, fact(origin.models, "max_samples_per_batch")[0] or _FIRST_CLIPS)
    if rows.pack_alone:
        return replace(origin, picked=(0,))
    origin = replace(origin, picked=tuple(range(len(rows.entries))[: most if rows.is_dataset else limits.PACKED_ROWS]))
    if not rows.is_dataset:
        return origin
    trial: Any = _packed(origin, origin.data, context)
    budget = trial.config.spec.options.max_num_tokens or np.inf
    fitting = int(np.count_nonzero(np.cumsum(trial.layout.document_lens) < budget))
    return replace(origin, picked=origin.picked[: max(1, fitting)])


def _packed(origin: Origin, data: Mapping[str, Any], context: PackContext) -> Batch:
    """Problems name the user's files, since the generated text is in none."""
    with error_location(": with ".join(origin.files[:2]) + "".join(f" and {name}" for name in origin.files[2:])):
        batch = pack_config(config_of(data), context)
    return with_origin(batch, origin)


def _with_text(batch: Batch, name: str, text: str) -> Batch:
    assert batch.config
    return replace(batch, config=replace(batch.config, source=read_source(name, text)))


def _generated(origin: Origin, context: PackContext) -> Batch:
    name = f"{PurePath(origin.files[0]).stem}.seqviz.yaml"
    return _with_text(_packed(origin, origin.data, context), name, as_yaml(origin.data))


def _changed(batch: Batch, before: Origin, after: Origin) -> Batch:
    config = batch.config
    assert config
    if after.own is None and config.data == before.data:
        return _generated(after, batch.context)
    edits = dict(_edits(before.data, after.data, config.data, ()))
    changed = _packed(after, apply_edits(config.data, edits), batch.context)
    source = config.source
    return (
        _with_text(changed, source.name, edit_text(source, edits)) if source and source.data == config.data else changed
    )


def _edits(before: Any, after: Any, now: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """What changed from `before` to `after`, as edits of `now`."""
    if before == after:
        return
    keys: Iterable[str | int] = ()
    maps = [each for each in (after, before) if each is not ABSENT]
    if all(isinstance(each, Mapping) for each in (now, *maps)) and not (after is ABSENT and now == before):
        keys = dict.fromkeys(key for each in maps for key in each)
    elif path == ("samples",) and isinstance(now, list) and len(before) == len(after) == len(now):
        keys = range(len(now))
    else:
        yield path, REMOVE if after is ABSENT else after
    for key in keys:
        yield from _edits(value_at(before, (key,)), value_at(after, (key,)), value_at(now, (key,)), (*path, key))
