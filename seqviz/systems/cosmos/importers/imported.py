"""Pack imported files into a batch, and repack it when the picked rows or the model files change.

The user may have edited the generated config in between. Those edits are kept.
"""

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
from seqviz.systems.cosmos.importers.models import FileKind, ModelFile, find_extra, stack_models
from seqviz.systems.cosmos.importers.origin import Origin
from seqviz.systems.cosmos.importers.values import ABSENT, Provenance, value_at

_FIRST_CLIPS = 16  # the most clips of a dataset that are packed before the user picks any


def origin_of(batch: Batch | None) -> Origin | None:
    """Return the files that a batch was imported from, or None if it was not imported."""
    return batch.origin if batch and batch.config and isinstance(batch.origin, Origin) else None


def pack_imported(rows: Entries | None, models: Sequence[ModelFile], context: PackContext) -> Batch:
    """Pack rows with the settings of model files. Without rows, one default sample is packed."""
    return _pack_generated_config(_with_default_rows(Origin(rows, models=stack_models(models)), context), context)


def accepts_model(batch: Batch, model: ModelFile) -> bool:
    """Whether a model file can be applied to a batch.

    A Qwen config describes a network, so it suits any batch, dumps included. The other kinds set the options of the
    Cosmos packer, so they need a Cosmos config.
    """
    if batch.config is None:
        return model.kind is FileKind.QWEN
    return model.kind is FileKind.QWEN or batch.config.layout == "cosmos"


def with_models(batch: Batch, models: Sequence[ModelFile]) -> Batch:
    """Apply model files to a batch, on top of those that it already has."""
    for model in models:
        if not accepts_model(batch, model):
            raise SeqvizError(
                f"{model.name} sets the options of a Cosmos config, and {batch.name} is not one. Open them apart."
            )
    if batch.config is None:
        return batch.with_context(known_fields(models[-1].data))
    before = origin_of(batch) or Origin(user_config=batch.config, user_config_name=batch.name)
    after = replace(before, models=stack_models([*before.models, *models]))
    return _repack(batch, before, _with_default_rows(after, batch.context))


def without_models(batch: Batch) -> Batch:
    """Repack an imported batch without its model files."""
    before = origin_of(batch)
    return _repack(batch, before, _with_default_rows(replace(before, models=()), batch.context)) if before else batch


def with_rows(batch: Batch, numbers: Iterable[int]) -> Batch:
    """Repack an imported batch from other rows of its file."""
    before = origin_of(batch)
    if before is None or before.rows is None:
        raise SeqvizError(f"{batch.name} has no rows to pick from. Only files of requests or clips do.")
    return _repack(batch, before, replace(before, picked=before.rows.pick(numbers), picked_by_user=True))


@dataclass(frozen=True)
class RowEdits:
    """The user's edits to the rows picked so far, remembered so that they come back when a row is picked again.

    Attributes:
        by_row: The edits of value row, with paths relative to its sample.
        by_assumption: The user's value for an assumption, keyed by its path and the `repr` of the assumed value.
            It applies to every row for which the same was assumed.
    """

    by_row: Mapping[int, Edits] = field(default_factory=dict)
    by_assumption: Mapping[tuple[Path, str], Any] = field(default_factory=dict)

    def updated_from(self, batch: Batch) -> "RowEdits":
        """Add the edits that the user has made to this batch's rows."""
        origin = origin_of(batch)
        assert origin and batch.config
        samples = batch.config.data.get("samples")
        # Once samples were added or removed, they can no longer be matched with rows.
        if not isinstance(samples, list) or len(samples) != len(origin.picked):
            return self

        by_row = dict(self.by_row)
        for row, generated, edited in zip(origin.picked, origin.data["samples"], samples, strict=True):
            by_row[row] = dict(_edits(generated, edited, generated, ()))
        by_assumption = dict(self.by_assumption)
        for path, assumption in _assumptions(origin):
            by_assumption.pop(assumption, None)
            current = value_at(batch.config.data, path)
            if current not in (ABSENT, value_at(origin.data, path)):
                by_assumption[assumption] = current
        return RowEdits(by_row, by_assumption)

    def edits_for(self, batch: Batch) -> Edits:
        """Return the remembered edits that concern this batch's rows, as edits of its config."""
        origin = origin_of(batch)
        assert origin
        edits = {path: self.by_assumption[key] for path, key in _assumptions(origin) if key in self.by_assumption}
        for number, row in enumerate(origin.picked):
            edits |= {("samples", number, *path): value for path, value in self.by_row.get(row, {}).items()}
        return edits


def _assumptions(origin: Origin) -> Iterator[tuple[Path, tuple[Path, str]]]:
    """Yield the config path of each value assumed about a sample, with its key in `RowEdits.by_assumption`."""
    for value in origin.values:
        if value.provenance is Provenance.ASSUMPTION and value.path[0] == "samples":
            yield value.path, (value.path[2:], repr(value.value))


def _with_default_rows(origin: Origin, context: PackContext) -> Origin:
    """Pick rows if the user has not: the requests of a file, or as many clips of a dataset as fit in one pack."""
    rows = origin.rows
    if rows is None or origin.picked_by_user:
        return origin
    if rows.pack_alone:
        return replace(origin, picked=(0,))
    row_numbers = range(len(rows.entries))
    if not rows.is_dataset:
        return replace(origin, picked=tuple(row_numbers[: limits.PACKED_ROWS]))

    max_samples, _ = find_extra(origin.models, "max_samples_per_batch")
    origin = replace(origin, picked=tuple(row_numbers[: min(_FIRST_CLIPS, max_samples or _FIRST_CLIPS)]))
    trial: Any = _pack_data(origin, origin.data, context)
    budget = trial.config.spec.options.max_num_tokens or np.inf
    fitting = int(np.count_nonzero(np.cumsum(trial.layout.document_lens) < budget))
    return replace(origin, picked=origin.picked[: max(1, fitting)])


def _pack_data(origin: Origin, data: Mapping[str, Any], context: PackContext) -> Batch:
    """Pack config data. Errors name the imported files, since the generated config is not a file that the user has."""
    with error_location(": with ".join(origin.files[:2]) + "".join(f" and {name}" for name in origin.files[2:])):
        batch = pack_config(config_of(data), context)
    return with_origin(batch, origin)


def _with_text(batch: Batch, name: str, text: str) -> Batch:
    """Attach the config text that the app's editor shows."""
    assert batch.config
    return replace(batch, config=replace(batch.config, source=read_source(name, text)))


def _pack_generated_config(origin: Origin, context: PackContext) -> Batch:
    name = f"{PurePath(origin.files[0]).stem}.seqviz.yaml"
    return _with_text(_pack_data(origin, origin.data, context), name, as_yaml(origin.data))


def _repack(batch: Batch, before: Origin, after: Origin) -> Batch:
    """Repack a batch whose origin changes from `before` to `after`, keeping the user's edits to its config."""
    config = batch.config
    assert config
    if after.user_config is None and config.data == before.data:
        return _pack_generated_config(after, batch.context)
    edits = dict(_edits(before.data, after.data, config.data, ()))
    repacked = _pack_data(after, apply_edits(config.data, edits), batch.context)
    source = config.source
    if source and source.data == config.data:
        return _with_text(repacked, source.name, edit_text(source, edits))
    return repacked


def _edits(before: Any, after: Any, current: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Yield what changed from `before` to `after`, as edits to apply to `current`. This is a three-way merge.

    The edits are as narrow as they can be, so that the other differences in `current` survive them.
    """
    if before == after:
        return
    present = [version for version in (after, before) if version is not ABSENT]
    all_mappings = all(isinstance(version, Mapping) for version in (current, *present))
    removed_and_unedited = after is ABSENT and current == before
    keys: Iterable[str | int]
    if all_mappings and not removed_and_unedited:
        keys = dict.fromkeys(key for version in present for key in version)
    elif path == ("samples",) and isinstance(current, list) and len(before) == len(after) == len(current):
        keys = range(len(current))
    else:
        yield path, REMOVE if after is ABSENT else after
        return
    for key in keys:
        yield from _edits(value_at(before, (key,)), value_at(after, (key,)), value_at(current, (key,)), (*path, key))
