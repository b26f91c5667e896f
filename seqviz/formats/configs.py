"""Turning a config into a batch, by calling the packer that its `layout` names."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from seqviz.core.batch import Batch, PackContext
from seqviz.core.batch.batch import Origin
from seqviz.core.config.config import Config, parse_config
from seqviz.core.config.schema import Spec
from seqviz.core.config.source import ConfigSource
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Finding
from seqviz.core.model.config import known_fields
from seqviz.core.registry import Default, packers, resolve
from seqviz.formats.chat.model_config import tokenizer_config_fields

B = TypeVar("B", bound=Batch)

DEFAULT_LAYOUT = Default("config.layout")
"""The layout of a config that names neither a layout nor a preset. Without one, such a config is refused."""

_ESTIMATED = Finding(
    "caption-length-estimated",
    "note",
    "Caption lengths are estimated, and every index and position after a caption moves with them.",
    "Pick a tokenizer, or give {length: n} or {ids: […]}.",
    topic="layout",
)


def config_of(data: Any, source: ConfigSource | None = None) -> Config:
    """Validate plain data against the schema of its layout. With a `source`, messages name the file and line."""
    schemas = {layout: partial(resolve, packer.schema) for layout, packer in packers().items()}
    return parse_config(data, schemas, source, DEFAULT_LAYOUT.value())


def pack_config(config: Config, context: PackContext) -> Batch:
    """Pack a config with its layout's packer, and record in the batch what it was packed from."""
    spec, packer = config.spec, packers()[config.layout]
    with config.located():
        batch: Batch = resolve(packer.pack)(spec, context)
        if not batch.layout.length:
            raise SeqvizError("samples: they hold no tokens at all. Give them text or media.")
    estimated = context.tokenizer is None and any(text.caption for text in spec.texts())
    batch = replace(
        batch,
        name=spec.name or (config.source.name if config.source else "batch"),
        description=spec.description,
        source_model_config={**_model_config_fields(spec), **batch.source_model_config},
        traits=packer.traits,
        findings=(*batch.findings, _ESTIMATED) if estimated else batch.findings,
        system=config.layout,
        config=config,
        context=context,
        estimated=estimated or batch.estimated,
    )
    if spec.attention.rule:
        with config.located(), error_location("attention.rule"):
            batch = batch.with_mask(spec.attention.rule)
    return with_tokenizer_fields(batch)


def with_tokenizer_fields(batch: B) -> B:
    """Add what the batch's tokenizer knows, such as the EOS id, to its model config."""
    from_tokenizer = tokenizer_config_fields(batch)
    if not from_tokenizer:
        return batch
    return replace(batch, source_model_config={**batch.source_model_config, **from_tokenizer})


def _model_config_fields(spec: Spec) -> dict[str, Any]:
    """Collect the config's settings that are also fields of `ModelConfig`. A later section wins."""
    settings = {}
    for section_name in ("options", "special_tokens", "attention", "model"):
        section = dict(getattr(spec, section_name, {}))
        settings.update({name: value for name, value in section.items() if value is not None})
    return known_fields(settings)


def with_origin(batch: Batch, origin: Origin | None) -> Batch:
    """Record which imported files the batch's config came from, and add the importer's findings."""
    return replace(batch, origin=origin, findings=(*batch.findings, *origin.findings())) if origin else batch


def pack_variant(batch: Batch, name: str) -> Batch:
    """Pack one of the named variants of the batch's config."""
    if batch.config is None:
        raise SeqvizError(f"{batch.name} has no config, and so no variants.")
    packed = pack_config(batch.config.variant(name), batch.context)
    return with_origin(replace(packed, name=f"{batch.name} · {name}"), batch.origin)


def repacked(batch: Batch, context: PackContext) -> Batch:
    """Pack the batch again for another device or tokenizer, keeping its name and overrides."""
    if batch.config is None:
        return with_tokenizer_fields(replace(batch, context=context).with_overrides(batch.overrides))
    packed = replace(pack_config(batch.config, context), name=batch.name, overrides=batch.overrides)
    # A config holds a rule's text, but cannot hold a function.
    rule = next((layer.rule for layer in batch.distinct_layers if layer.rule), None)
    if rule and rule.function:
        packed = packed.with_mask(rule.function)
    return with_origin(packed, batch.origin)
