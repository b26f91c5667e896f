"""A dump as a batch, so that every view works on it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.core import limits
from seqviz.core.batch import Batch, ModelConfig, PackContext
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Finding
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.timeline import Timeline, timelines_from_rates
from seqviz.core.layout.view import TokenView, token_view
from seqviz.core.model.config import known_fields, misspelled_keys, model_config_from
from seqviz.core.run_lengths import Ints, ints, true_runs
from seqviz.core.validation.fields import display_value
from seqviz.formats.chat.model_config import tokenizer_config_fields
from seqviz.formats.configs import with_tokenizer_facts
from seqviz.formats.dumps.architectures import architecture_of, implied_facts
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.fields import Dump
from seqviz.formats.dumps.keys import DumpInputs, read_keys
from seqviz.formats.dumps.layers import layers_of
from seqviz.formats.dumps.layout import layout_of
from seqviz.formats.dumps.nesting import TOP, batches_in
from seqviz.formats.dumps.recipe import packed_again
from seqviz.formats.dumps.rows import guessed_ids
from seqviz.formats.dumps.snapshot import holds_packer_output, restored
from seqviz.formats.dumps.writing import as_metadata, context_to_save, parts_of

if TYPE_CHECKING:
    import torch

_STALE = Finding(
    "snapshot-stale",
    "note",
    "The tensors were changed after seqviz saved this file, so the layout and masks saved with them are not used.",
)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class DumpBatch(Batch):
    """Its parts are its `DumpInputs` and, where it has tokens, their `DumpColumns`."""

    dump: Dump  # the whole file
    text_length: int | None = None  # where more rows follow, which are only drawn
    holds_packer_output: bool = False  # whether seqviz made its tensors, and they are unchanged

    def to_check(self) -> Batch:
        """The file of a batch that seqviz packed is checked as that batch is, unless it has been traced since."""
        if self.holds_packer_output and all(layer.basis == "specified" for layer in self.distinct_layers):
            return replace(
                self, parts=tuple(part for part in self.parts if not isinstance(part, DumpInputs | DumpColumns))
            )
        return self

    def with_overrides(self, overrides: Mapping[str, Any]) -> Batch:
        """Read again, since facts such as the pad's id change the layout."""
        if self.has_snapshot and not overrides.keys() & {"keys", "convention"}:
            return super().with_overrides(overrides)
        return replace(dump_batch(self.dump, overrides, self.context), name=self.name)

    @cached_property
    def as_packed(self) -> Batch:
        packed = packed_again(self)
        if packed is None:
            return self
        return replace(packed, name=self.name, findings=self.findings, overrides=self.overrides)

    def timelines(self, sample: int) -> Sequence[Timeline]:
        if self.as_packed is not self:
            return self.as_packed.timelines(sample)
        return timelines_from_rates(self.layout, sample) if self.position_basis == "specified" else ()

    def siblings(self) -> Iterator[Batch]:
        for name, own in batches_in(self.dump).items():
            overrides = {**self.overrides, "batch_name": name}
            yield (
                self
                if name == self.model_config.batch_name
                else _one_batch(self.dump, own, name, overrides, self.context)
            )

    @cached_property
    def view(self) -> TokenView:
        if self.text_length is None or self.has_snapshot:
            return super().view
        if (columns := self.part(DumpColumns)) is None:
            return TokenView(
                row_edges=ints([0]), boundaries=Boundaries.from_lengths([]), padding=np.zeros(0, dtype=bool)
            )
        return token_view(layout_of(columns), positions=columns.positions is not None)

    def tensors(self) -> dict[str, "torch.Tensor"]:
        return {key: tensor.to(self.context.device) for key, tensor in self._saved()[0].items()}

    def token_values(self) -> dict[str, Ints]:
        return columns.values if (columns := self.part(DumpColumns)) else {}

    def side_outputs(self) -> dict[str, "torch.Tensor"]:
        return self.tensors()

    def metadata(self) -> dict[str, str]:
        return as_metadata(self._saved()[1])

    def _saved(self) -> tuple[dict[str, "torch.Tensor"], dict[str, Any]]:
        shared, own = _facts_of_several(self) if self.batch_names else (self.model_config, {})
        tensors, plain = parts_of(
            self.dump, self.model_config, context_to_save(shared, self.dump.context, self.overrides)
        )
        return tensors, plain | own


def _facts_of_several(batch: DumpBatch) -> tuple[ModelConfig, dict[str, Any]]:
    """For a file of several batches: the facts of its context, and as keys those that not every batch has.

    The context wins over a batch's own keys, so what holds for only one batch must stay out of it.
    """
    model_config = {
        sibling.model_config.batch_name: sibling.model_config.model_dump(exclude_defaults=True)
        for sibling in batch.siblings()
    }
    shared = {
        name: value
        for name, value in model_config[batch.model_config.batch_name].items()
        if all(other.get(name) == value for other in model_config.values())
    }
    # A tokenizer gives each batch the words of its own ids.
    shared["token_strings"] = {}
    for stated_facts in model_config.values():
        shared["token_strings"] |= stated_facts.get("token_strings", {})
    shared["batch_name"] = batch.model_config.batch_name
    own = {
        f"{batch_name}.context.{name}".removeprefix(f"{TOP}."): value
        for batch_name, stated_facts in model_config.items()
        for name, value in stated_facts.items()
        if name not in shared and not isinstance(value, Mapping)
    }
    return model_config_from(shared), own


def dump_batch(dump: Dump, overrides: Mapping[str, Any] | None = None, context: PackContext | None = None) -> DumpBatch:
    overrides, context = dict(overrides or {}), context or PackContext()
    if several := batches_in(dump):
        name = str(overrides.get("batch_name") or dump.context.get("batch_name") or next(iter(several)))
        if name not in several:
            raise SeqvizError(
                f"{dump.name}: there is no batch {display_value(name)}. Use one of {', '.join([*several][:20])}."
            )
        return replace(_one_batch(dump, several[name], name, overrides, context), batch_names=tuple(several))
    if dump.snapshot is None or overrides.keys() & {"keys", "convention"}:
        return _one_batch(dump, dump, "", overrides, context)
    with error_location(dump.name):
        saved = restored(dump)
    if saved is None:
        batch = _one_batch(dump, dump, "", overrides, context)
        return replace(batch, findings=(*batch.findings, _STALE))
    return with_tokenizer_facts(_with_snapshot(dump, saved, overrides, context))


def facts_in(dump: Dump) -> dict[str, Any]:
    """A fact may also stand beside the tensors, as formats without maps need."""
    loose = {
        name: each.plain()
        for key, each in dump.fields.items()
        if known_fields({(name := key.removeprefix("context.")): None})
        and name not in ("keys", "natten_parameter_list")
    }
    return known_fields(loose) | known_fields(dump.context)


def _one_batch(whole: Dump, dump: Dump, name: str, overrides: Mapping[str, Any], context: PackContext) -> DumpBatch:
    """A tokenizer's facts depend on the ids that are found, and may in turn change the layout."""
    batch = _read(whole, dump, name, overrides, context)
    if known := tokenizer_config_fields(batch):
        return _read(whole, replace(dump, context={**dump.context, **known}), name, overrides, context)
    return batch


def _read(whole: Dump, dump: Dump, name: str, overrides: Mapping[str, Any], context: PackContext) -> DumpBatch:
    with error_location(f"{dump.name}: {name}" if name else dump.name), np.errstate(all="ignore"):
        told = facts_in(dump) | {"batch_name": name}
        told |= implied_facts(model_config_from(told, overrides))
        inputs = read_keys(dump, model_config_from(told, overrides))
        convention = inputs.convention
        inputs, guess = _with_ids(convention.derive(inputs) if convention.derive else inputs)
        columns: DumpColumns | None = convention.read(inputs)
        drawn: DumpColumns | None = convention.more_rows(inputs, columns) if convention.more_rows else columns
        if drawn is None:
            found = ", ".join(key[:40] for key in list(dump.fields)[:8]) or "none"
            raise SeqvizError(
                f"there is no batch here (its keys: {found}). A dump has `input_ids`, `tokens`, `sample_lens`, "
                "`audio_out_ids` or `seq_lens`; name other keys under `keys` in its context."
            )
        if columns:
            _require_few_gaps(columns)
        if not (columns or drawn).causal:
            told.setdefault("is_causal", False)
        layout = layout_of(drawn)
        batch = DumpBatch(
            layout=layout,
            layers=layers_of(inputs, columns or drawn, layout),
            source_model_config=told,
            overrides=overrides,
            traits=replace(
                convention.traits,
                pre_shifted=(columns or drawn).pre_shifted,
                counts_positions=convention.traits.counts_positions
                and architecture_of(inputs.model_config).counts_padding,
            ),
            position_basis="given" if drawn.positions else "assumed",
            name=dump.title or dump.name,
            description=dump.description,
            findings=(*_misspellings({**dump.context, **overrides}, inputs.model_config), *guess),
            context=context,
            other_loss=columns.other_loss if columns else None,
            parts=(inputs, columns),
            dump=whole,
            text_length=None if drawn is columns else columns.length if columns else 0,
        )
        return convention.finish(batch) if convention.finish else batch


def _with_snapshot(dump: Dump, saved: Batch, overrides: Mapping[str, Any], context: PackContext) -> DumpBatch:
    """The saved layout and layers stand. The tensors are read too, where they lie on the same rows."""
    try:
        read = _one_batch(dump, dump, "", overrides, context)
        parts = read.parts if np.array_equal(read.layout.row_lens, saved.layout.row_lens) else ()
    except SeqvizError:
        # A system may have outputs that no convention knows. Its layout is whole without them.
        parts = ()
    kept = ("layout", "layers", "traits", "position_basis", "findings", "estimated", "time_margin", "zeroed")
    return DumpBatch(
        **{name: getattr(saved, name) for name in (*kept, "other_loss", "not_observed")},
        source_model_config=facts_in(dump),
        overrides=overrides,
        name=dump.title or dump.name,
        description=dump.description,
        context=context,
        parts=(*parts, *saved.parts),
        dump=dump,
        holds_packer_output=holds_packer_output(dump),
    )


def _with_ids(inputs: DumpInputs) -> tuple[DumpInputs, tuple[Finding, ...]]:
    if "input_ids" in inputs or not inputs.traits.trains_on_ids or (key := guessed_ids(inputs)) is None:
        return inputs, ()
    return replace(inputs, roles={**inputs.roles, "input_ids": inputs.dump.fields[key]}), (
        Finding(
            "keys-unknown",
            "warning",
            f"No key names the token ids, so `{key}` is taken for them. That is a guess.",
            "Give each key its role: on Home, or under `keys` in the context.",
        ),
    )


def _misspellings(context: Mapping[str, Any], model_config: ModelConfig) -> Iterator[Finding]:
    for key, near in misspelled_keys(context, model_config).items():
        yield Finding("context-key-unknown", "note", f"The context's `{key}` is not used.", f"Did you mean `{near}`?")


def _require_few_gaps(columns: DumpColumns) -> None:
    """A document with n gaps of padding takes n² blocks to draw."""
    gap_starts, _ = true_runs(columns.padding)
    boundaries = columns.boundaries if columns.kernel is None else columns.kernel.boundaries
    blocks = (np.bincount(boundaries.sample_at(gap_starts)).astype(float) ** 2).sum()
    limits.require_within(int(blocks), limits.SEGMENTS, "blocks between gaps of padding", "Save fewer or shorter rows.")
