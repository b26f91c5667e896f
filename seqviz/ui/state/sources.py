"""What a batch is made from, and how it is derived.

The app never patches a batch. It keeps the sources apart, and derives the batch again whenever one of them changes.
So a batch depends on its sources alone, and never on the order in which they came, or on one that was replaced.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any

from seqviz.analysis.compare.intended import is_measured
from seqviz.core.batch import Batch, PackContext
from seqviz.core.batch.leaks import LEAK_RULE
from seqviz.core.layout import Finding
from seqviz.core.model.config import known_fields, model_config_from
from seqviz.core.model.shape import ModelShape
from seqviz.core.tokenizer import Tokenizer
from seqviz.core.validation.fields import normalize_word
from seqviz.formats.configs import repacked
from seqviz.formats.dumps.fields import Dump
from seqviz.formats.dumps.opened import DumpBatch, dump_batch
from seqviz.ui.state.tokenizer_files import TokenizerFiles

OUT_OF_DATE_RULE = "measurement-out-of-date"

# The sources that a measurement depends on: the attributes of `Sources`, each with its name in messages.
_SOURCE_NAMES = {
    "opened": "the file",
    "batch_name": "the choice of batch",
    "model_config": "the model's config",
    "context_file": "the context file",
    "tokenizer": "the tokenizer",
    "overrides": "the overrides",
    "key_roles": "the key roles",
}
# The fields of a model config that decide which tokens see each other: how the model is built, and how it is run.
_ARCHITECTURE_FIELDS = (
    *("model_type", "is_causal", "is_decoder", "is_encoder_decoder", "position_embedding"),
    *("layer_types", "sliding_window", "use_sliding_window", "attention_chunk_size", "conv_width"),
)
_FIELDS_THAT_SHAPE_MASKS = (
    *_ARCHITECTURE_FIELDS,
    *("attn_implementation", "use_cache", "gradient_checkpointing", "neat_packing", "transformers_release"),
)


@dataclass(frozen=True)
class SettingsFile:
    """A model's config.json, or a context that the user wrote. Two are equal if they say the same."""

    name: str = field(compare=False)
    data: Mapping[str, Any]

    @property
    def fields(self) -> dict[str, Any]:
        """The fields of the model config that this file states. A null states nothing."""
        return {name: value for name, value in known_fields(self.data).items() if value is not None}


@dataclass(frozen=True, eq=False)
class Measurement:
    """What a model was seen to do with a batch.

    Attributes:
        batch: The batch with its measured masks and positions.
        sources: What it was measured from. None for a trace that was made elsewhere, and came in the batch's file.
    """

    batch: Batch
    sources: "Sources | None" = None


@dataclass(frozen=True)
class Sources:
    """Everything that one batch is derived from.

    Where they disagree about the model, the overrides win, then the context file, the model's config, the batch's
    file, and last the tokenizer.

    Attributes:
        opened: The batch of the file alone, or of the editor's text, with the sound files that it names.
        batch_name: Which batch to show, if the file holds several.
        model_config: The model's config.json.
        context_file: A file of overrides.
        tokenizer_files: The tokenizer.json, and the files that go with it.
        overrides: The fields of the model config that the user typed. An empty text makes a field unknown.
        key_roles: How the user wants a dump to be read: its `convention`, and the roles of its `keys`.
        measurement: The latest measurement, even if it is out of date.
        device: Where tensors are made. It changes no result, so no measurement depends on it.
    """

    opened: Batch
    batch_name: str = ""
    model_config: SettingsFile | None = None
    context_file: SettingsFile | None = None
    tokenizer_files: TokenizerFiles = field(default_factory=TokenizerFiles)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    key_roles: Mapping[str, Any] = field(default_factory=dict)
    measurement: Measurement | None = None
    device: str = "cpu"

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self.tokenizer_files.tokenizer

    def with_file(self, batch: Batch) -> "Sources":
        """Return these sources with another file. If the file is a trace, it brings its own measurement."""
        batch = _with_named_attachments_only(batch)
        measurement = self.measurement
        if is_measured(batch):
            measurement = Measurement(batch)
        elif measurement and measurement.sources is None:
            measurement = None  # It was part of the file that is being replaced.
        return replace(self, opened=batch, measurement=measurement)

    def with_typed(self, changes: Mapping[str, Any]) -> "Sources":
        """Return these sources with more overrides. `keys`, `convention` and `batch_name` go to their own sources."""
        overrides, key_roles = dict(self.overrides), dict(self.key_roles)
        for name, value in changes.items():
            if name in ("keys", "convention"):
                key_roles[name] = value
            elif name != "batch_name":
                overrides[name] = value
        batch_name = changes.get("batch_name", self.batch_name)
        return replace(self, overrides=overrides, key_roles=key_roles, batch_name=batch_name)

    @property
    def merged_overrides(self) -> dict[str, Any]:
        """All that the user's sources say about the model, as the `context` that `seqviz.check` would be given."""
        merged: dict[str, Any] = {}
        for file in (self.model_config, self.context_file):
            if file:
                merged |= file.fields
        merged |= self.overrides
        if self.opened.config is None:
            merged |= self.key_roles
        if self.batch_name:
            merged["batch_name"] = self.batch_name
        return merged

    def changed_since_measuring(self) -> list[str]:
        """Name what has changed since the measurement, such as `["the key roles"]`. If nothing has, it still holds."""
        if self.measurement is None:
            return []
        if then := self.measurement.sources:
            return [words for name, words in _SOURCE_NAMES.items() if getattr(self, name) != getattr(then, name)]

        # A saved trace cannot be repeated here, so it holds until another source describes a different model.
        traced, overrides = self.measurement.batch, self.merged_overrides
        now = model_config_from(traced.source_model_config, overrides)
        changed = [
            f"`{name}`" for name in _FIELDS_THAT_SHAPE_MASKS if getattr(now, name) != getattr(traced.model_config, name)
        ]
        if overrides.keys() & {"keys", "convention"}:
            changed.append(_SOURCE_NAMES["key_roles"])
        return changed


def sources_of(batch: Batch, device: str, tokenizer_files: TokenizerFiles) -> Sources:
    """Return the sources of a batch that was just opened with these tokenizer files, in a tab with this device."""
    sources = Sources(batch, tokenizer_files=tokenizer_files, device=device)
    return sources.with_file(batch).with_typed(batch.overrides)


def derive(sources: Sources) -> Batch:
    """Make the batch that these sources describe.

    A measurement that is out of date is not used. A warning takes its place, so that the batch neither keeps the old
    verdict nor passes for clean.

    Raises:
        SeqvizError: If the sources do not fit together, as when a key is given a role that its shape cannot have.
    """
    measurement = sources.measurement
    if measurement is None:
        return _read(sources, with_saved_trace=False)
    if changed := sources.changed_since_measuring():
        batch = _read(sources, with_saved_trace=False)
        return replace(batch, findings=(_out_of_date(measurement, changed), *batch.findings))
    if measurement.sources is None:
        return _read(sources, with_saved_trace=True)
    context = replace(measurement.batch.context, device=sources.device)
    return replace(measurement.batch, name=sources.opened.name, context=context)


def _read(sources: Sources, *, with_saved_trace: bool) -> Batch:
    """Read the file under the other sources. Packing is slow, so it is skipped where it would change nothing."""
    opened, overrides = sources.opened, sources.merged_overrides
    context = PackContext(sources.device, sources.tokenizer, opened.context.attachments)
    has_context = (opened.context.device, opened.context.tokenizer) == (context.device, context.tokenizer)

    if isinstance(opened, DumpBatch):
        dump = _without_another_model(opened.dump, sources.model_config)
        if is_measured(opened) and not with_saved_trace:
            unmeasured = dump_batch(replace(dump, snapshot=None), overrides, context)
            # The file's description says what it was measured on.
            return replace(unmeasured, name=opened.name, description="")
        if has_context and opened.overrides == overrides:
            return opened
        return replace(dump_batch(dump, overrides, context), name=opened.name)

    is_packed = has_context and (opened.config is not None or context.tokenizer is None)
    batch = opened if is_packed else repacked(opened, context)
    return batch if batch.overrides == overrides else batch.with_overrides(overrides)


def _without_another_model(dump: Dump, model_config: SettingsFile | None) -> Dump:
    """If a dump was saved with another type of model than the config's, drop what it says of that model's layers.

    A Llama's config.json has no `layer_types`, so it would otherwise get those of the hybrid that it replaces.
    """
    saved = known_fields(dump.context)
    saved_type = saved.get("model_type")
    given_type = model_config.fields.get("model_type") if model_config else None
    if not saved_type or not given_type or normalize_word(saved_type) == normalize_word(given_type):
        return dump
    of_the_model = {*ModelShape.model_fields, *_ARCHITECTURE_FIELDS}
    return replace(dump, context={name: value for name, value in saved.items() if name not in of_the_model})


def out_of_date_sentence(changed: list[str]) -> str:
    """Say why a measurement is not used, given the result of `Sources.changed_since_measuring`."""
    listed = changed[0] if len(changed) == 1 else f"{', '.join(changed[:-1])} and {changed[-1]}"
    return f"The measurement is out of date and is not used, since {listed} changed."


def _out_of_date(measurement: Measurement, changed: list[str]) -> Finding:
    message = out_of_date_sentence(changed)
    if any(finding.rule == LEAK_RULE for finding in measurement.batch.findings):
        message += " It had found a leak across samples."
    fix = "Measure again on the Doctor page, or undo the change. Sources, in the sidebar, can remove the measurement."
    return Finding(OUT_OF_DATE_RULE, "warning", message, fix, topic="mask")


def files_named(batch: Batch) -> set[str]:
    """Return the names of the sound files that the batch's config refers to, without their folders."""
    return {PureWindowsPath(name).name for name in batch.config.spec.files()} if batch.config else set()


def _with_named_attachments_only(batch: Batch) -> Batch:
    """A config is packed with every sound file that the tab has. Only those that it names are its sources."""
    attachments, named = batch.context.attachments, files_named(batch)
    if attachments.keys() <= named:
        return batch
    kept = {name: content for name, content in attachments.items() if name in named}
    return replace(batch, context=replace(batch.context, attachments=kept))
