"""Opening a dump as a `Batch`, so that every check and view works on it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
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
from seqviz.formats.chat.model_config import special_token_fields, used_ids, with_token_strings
from seqviz.formats.configs import with_tokenizer_fields
from seqviz.formats.dumps.architectures import architecture_of, implied_fields
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.fields import Dump
from seqviz.formats.dumps.given_masks import GivenMask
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
    """A batch that was read from a dump. Its parts are its `DumpInputs` and, if it has tokens, their `DumpColumns`."""

    dump: Dump  # the whole file, even if it holds several batches
    text_length: int | None = None  # the number of tokens in its real rows, if rows that are only drawn follow them
    holds_packer_output: bool = False  # whether seqviz made its tensors, and they are unchanged

    def to_check(self) -> Batch:
        """The file of a batch that seqviz packed is checked as that batch is, unless it has been traced since."""
        if self.holds_packer_output and all(layer.basis == "specified" for layer in self.distinct_layers):
            return replace(
                self, parts=tuple(part for part in self.parts if not isinstance(part, DumpInputs | DumpColumns))
            )
        return self

    def with_overrides(self, overrides: Mapping[str, Any]) -> Batch:
        """Read the dump again, since overrides such as the pad id change the layout. A saved layout stays."""
        if self.has_snapshot and not overrides.keys() & {"keys", "convention"}:
            return super().with_overrides(overrides)
        return replace(dump_batch(self.dump, overrides, self.context), name=self.name)

    @cached_property
    def as_packed(self) -> Batch:
        """The batch as its packer made it, if the file holds the packer's inputs. Otherwise this batch."""
        packed = packed_again(self)
        if packed is None:
            return self
        return replace(packed, name=self.name, findings=self.findings, overrides=self.overrides)

    def timelines(self, sample: int) -> Sequence[Timeline]:
        if self.as_packed is not self:
            return self.as_packed.timelines(sample)
        return timelines_from_rates(self.layout, sample) if self.position_basis == "specified" else ()

    def siblings(self) -> Iterator[Batch]:
        for name, one_dump in batches_in(self.dump).items():
            if name == self.model_config.batch_name:
                yield self
            else:
                yield _one_batch(self.dump, one_dump, name, {**self.overrides, "batch_name": name}, self.context)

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
        tensors, _ = self._saved(self.model_config)
        return {key: tensor.to(self.context.device) for key, tensor in tensors.items()}

    def token_values(self) -> dict[str, Ints]:
        return columns.values if (columns := self.part(DumpColumns)) else {}

    def side_outputs(self) -> dict[str, "torch.Tensor"]:
        return self.tensors()

    def metadata(self) -> dict[str, str]:
        return as_metadata(self._saved(with_token_strings(self))[1])

    def _saved(self, model_config: ModelConfig) -> tuple[dict[str, "torch.Tensor"], dict[str, Any]]:
        """Return the tensors and the plain data that a file of this batch holds."""
        shared, keys_by_batch = _split_model_configs(self) if self.batch_names else (model_config, {})
        context = context_to_save(shared, self.dump.context, self.overrides)
        tensors, plain = parts_of(self.dump, self.model_config, context)
        return tensors, plain | keys_by_batch


def _split_model_configs(batch: DumpBatch) -> tuple[ModelConfig, dict[str, Any]]:
    """For a file of several batches, separate the model config fields that they share from those that differ.

    The file's context wins over a batch's keys, so what holds for only one batch must stay out of the context.

    Returns:
        The shared model config, and the other fields under keys such as `train.context.pad_token_id`.
    """
    fields_by_batch = {
        sibling.model_config.batch_name: with_token_strings(sibling).model_dump(exclude_defaults=True)
        for sibling in batch.siblings()
    }
    shared = {
        name: value
        for name, value in fields_by_batch[batch.model_config.batch_name].items()
        if all(other.get(name) == value for other in fields_by_batch.values())
    }
    # A tokenizer gives each batch the text of only its ids, so these maps are merged.
    shared["token_strings"] = {}
    for fields in fields_by_batch.values():
        shared["token_strings"] |= fields.get("token_strings", {})
    shared["batch_name"] = batch.model_config.batch_name
    keys_by_batch = {
        f"{batch_name}.context.{name}".removeprefix(f"{TOP}."): value
        for batch_name, fields in fields_by_batch.items()
        for name, value in fields.items()
        if name not in shared and not isinstance(value, Mapping)
    }
    return model_config_from(shared), keys_by_batch


def dump_batch(dump: Dump, overrides: Mapping[str, Any] | None = None, context: PackContext | None = None) -> DumpBatch:
    """Open a dump as a batch.

    Of several batches, the one that `batch_name` names is opened, or else the first. A saved layout is used if the
    tensors are unchanged and the overrides do not give them other roles.
    """
    overrides, context = dict(overrides or {}), context or PackContext()
    dump = with_every_head(dump, overrides)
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
    return with_tokenizer_fields(_with_snapshot(dump, saved, overrides, context))


def with_every_head(dump: Dump, overrides: Mapping[str, Any]) -> Dump:
    """Read again each mask whose function depends on the head, if the model config says how many heads there are."""
    fields = dict(dump.fields)
    for key, field in dump.fields.items():
        if isinstance(field.raw, GivenMask) and field.raw.read_heads:
            with error_location(dump.name):
                heads = model_config_from(model_config_fields_in(dump), overrides).num_heads
                if heads:
                    fields[key] = replace(field, raw=field.raw.read_heads(heads))
    return replace(dump, fields=fields)


def model_config_fields_in(dump: Dump) -> dict[str, Any]:
    """Collect the model config fields in a dump. In formats without maps, they may stand beside the tensors."""
    beside_tensors = {}
    for key, field in dump.fields.items():
        name = key.removeprefix("context.")
        if known_fields({name: None}) and name not in ("keys", "natten_parameter_list"):
            beside_tensors[name] = field.plain()
    return known_fields(beside_tensors) | known_fields(dump.context)


def _one_batch(whole: Dump, dump: Dump, name: str, overrides: Mapping[str, Any], context: PackContext) -> DumpBatch:
    """Read `dump`, which is the batch called `name` in the file `whole`.

    What a tokenizer adds depends on the ids, and may in turn change the layout. The ids are nearly always `input_ids`.
    If the batch turns out to have other special ids than that key shows, it is read again.
    """
    if (tokenizer := context.tokenizer) is None:
        return _read(whole, dump, name, overrides, context)

    def read_with(fields: Mapping[str, Any]) -> DumpBatch:
        return _read(whole, replace(dump, context={**dump.context, **fields}), name, overrides, context)

    with error_location(f"{dump.name}: {name}" if name else dump.name):
        stated = model_config_from(model_config_fields_in(dump), overrides)
    ids = ints([])
    with suppress(KeyError, SeqvizError):
        ids = dump.fields["input_ids"].whole.ravel()
    expected = special_token_fields(tokenizer, stated, ids, is_inferred=True)
    batch = read_with(expected)
    fields = special_token_fields(tokenizer, stated, used_ids(batch.layout), batch.layout.inferred)
    return batch if fields == expected else read_with(fields)


def _read(whole: Dump, dump: Dump, name: str, overrides: Mapping[str, Any], context: PackContext) -> DumpBatch:
    """Infer the layout and the layers of one batch from its tensors."""
    with error_location(f"{dump.name}: {name}" if name else dump.name), np.errstate(all="ignore"):
        source_model_config = model_config_fields_in(dump) | {"batch_name": name}
        source_model_config |= implied_fields(model_config_from(source_model_config, overrides))
        inputs = read_keys(dump, model_config_from(source_model_config, overrides))
        convention = inputs.convention
        inputs, guess_findings = _with_ids(convention.derive(inputs) if convention.derive else inputs)
        columns: DumpColumns | None = convention.read(inputs)
        # A convention may add rows that are drawn but not checked, such as the streams of an audio batch.
        drawn: DumpColumns | None = convention.more_rows(inputs, columns) if convention.more_rows else columns
        if drawn is None:
            keys = ", ".join(key[:40] for key in list(dump.fields)[:8]) or "none"
            raise SeqvizError(
                f"there is no batch here (its keys: {keys}). A dump has `input_ids`, `tokens`, `sample_lens`, "
                "`audio_out_ids` or `seq_lens`; name other keys under `keys` in its context."
            )
        if columns:
            _require_few_gaps(columns)
        checked = columns or drawn
        if not checked.causal:
            source_model_config.setdefault("is_causal", False)
        text_length = None
        if drawn is not columns:
            text_length = columns.length if columns else 0
        counts_positions = convention.traits.counts_positions and architecture_of(inputs.model_config).counts_padding
        layout = layout_of(drawn)
        batch = DumpBatch(
            layout=layout,
            layers=layers_of(inputs, checked, layout),
            source_model_config=source_model_config,
            overrides=overrides,
            traits=replace(convention.traits, pre_shifted=checked.pre_shifted, counts_positions=counts_positions),
            position_basis="given" if drawn.positions else "assumed",
            name=dump.title or dump.name,
            description=dump.description,
            findings=(*_misspellings({**dump.context, **overrides}, inputs.model_config), *guess_findings),
            not_observed=(_GUESSED_IDS,) if guess_findings else (),
            context=context,
            other_loss=columns.other_loss if columns else None,
            parts=(inputs, columns),
            dump=whole,
            text_length=text_length,
        )
        return convention.finish(batch) if convention.finish else batch


def _with_snapshot(dump: Dump, saved: Batch, overrides: Mapping[str, Any], context: PackContext) -> DumpBatch:
    """Open a dump with its saved layout and layers. Its tensors are read too, if their rows match that layout."""
    try:
        read = _one_batch(dump, dump, "", overrides, context)
        # A recording's tensors are only an export of its layout, and not what the model was given.
        has_inputs = not saved.traits.streams and np.array_equal(read.layout.row_lens, saved.layout.row_lens)
        parts = read.parts if has_inputs else ()
    except SeqvizError:
        # A system may have outputs that no convention knows. Its layout is whole without them.
        parts = ()
    kept = ("layout", "layers", "traits", "position_basis", "findings", "estimated", "time_margin", "zeroed")
    return DumpBatch(
        **{name: getattr(saved, name) for name in (*kept, "other_loss", "not_observed", "assumptions")},
        source_model_config=model_config_fields_in(dump),
        overrides=overrides,
        name=dump.title or dump.name,
        description=dump.description,
        context=context,
        parts=(*parts, *saved.parts),
        dump=dump,
        holds_packer_output=holds_packer_output(dump),
    )


_GUESSED_IDS = ("the token ids", "the key that holds them, under `keys`")


def _with_ids(inputs: DumpInputs) -> tuple[DumpInputs, tuple[Finding, ...]]:
    """If no key names the token ids, guess which tensor holds them, and return a warning that says so."""
    if "input_ids" in inputs or not inputs.traits.trains_on_ids or (key := guessed_ids(inputs)) is None:
        return inputs, ()
    warning = Finding(
        "keys-unknown",
        "warning",
        f"No key names the token ids, so `{key}` is taken for them. That is a guess.",
        "Give each key its role: on Home, or under `keys` in the context.",
    )
    return replace(inputs, roles={**inputs.roles, "input_ids": inputs.dump.fields[key]}), (warning,)


def _misspellings(context: Mapping[str, Any], model_config: ModelConfig) -> Iterator[Finding]:
    for key, near in misspelled_keys(context, model_config).items():
        yield Finding("context-key-unknown", "note", f"The context's `{key}` is not used.", f"Did you mean `{near}`?")


def _require_few_gaps(columns: DumpColumns) -> None:
    """Refuse padding that is too scattered to hold as blocks: a sample with n gaps of padding needs n² of them."""
    gap_starts, _ = true_runs(columns.padding)
    boundaries = columns.boundaries if columns.kernel is None else columns.kernel.boundaries
    blocks = (np.bincount(boundaries.sample_at(gap_starts)).astype(float) ** 2).sum()
    limits.require_within(int(blocks), limits.SEGMENTS, "blocks between gaps of padding", "Save fewer or shorter rows.")
