"""From a config to a batch, by way of the packer that its `layout` names."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from seqviz.config.config import Config, parse_config
from seqviz.config.schema import Spec
from seqviz.config.source import Source
from seqviz.errors import SeqvizError
from seqviz.layout import Finding
from seqviz.packers.batch import Batch, Context

LAYOUTS = ("cosmos", "splits", "interleaved", "tokens", "speculative", "token_rows", "audio")

_ESTIMATED = Finding(
    "caption-length-estimated",
    "note",
    "Caption lengths are estimated, and every index and position after a caption moves with them.",
    "Pick a tokenizer, or give {length: n} or {ids: […]}.",
    topic="layout",
)


def _packer(layout: str) -> ModuleType:
    """Imported when first used, since some packers need torch and it takes a second to load."""
    return import_module(f"seqviz.packers.{layout}")


def _schema(layout: str) -> type[Spec]:
    return _packer(layout).Schema


def config_of(data: Any, source: Source | None = None) -> Config:
    return parse_config(data, {layout: partial(_schema, layout) for layout in LAYOUTS}, source)


def pack_config(config: Config, context: Context) -> Batch:
    spec = config.spec
    with config.located():
        batch: Batch = _packer(config.layout).pack(spec, context)
        if not batch.layout.length:
            raise SeqvizError("samples: they hold no tokens at all. Give them text or media.")
    estimated = context.tokenizer is None and any(text.caption for text in spec.texts())
    return replace(
        batch,
        name=spec.name or (config.source.name if config.source else "batch"),
        description=spec.description,
        model=spec.model.model_copy(update={"num_layers": batch.num_layers}) if batch.runtime else spec.model,
        findings=(*batch.findings, _ESTIMATED) if estimated else batch.findings,
        config=config,
        context=context,
        estimated=estimated,
    )
