"""The debugger for sequence packing. docs/reference/python.md describes everything that is public."""

from importlib import import_module
from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.config.config import Config
from seqviz.core.display import RENDERERS
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.masks import Mask
from seqviz.core.registry import resolve
from seqviz.formats.opening import pack, read_config
from seqviz.formats.storing import save
from seqviz.systems import register_built_in

__all__ = ["Batch", "Config", "Finding", "Mask", "SeqvizError", "pack", "read_config", "save"]

# These load torch, Plotly or pyarrow, each of which takes a while.
_LATE_MODULES = ("audio", "bagel", "cosmos", "figures", "padding", "scanning", "token_rows")
_LATE_FUNCTIONS = {
    "check": "checks",
    "plan": "analysis.planning",
    "scan": "scanning",
    "ScanCallback": "scanning",
    "show": "ui.showing",
    "trace": "tracing",
    "transcript": "figures.transcripts",
    "watch": "scanning",
}

register_built_in()
RENDERERS[Batch] = lambda batch: resolve("seqviz.figures.transcripts.notebook:batch_html")(batch)
RENDERERS[Mask] = lambda mask: resolve("seqviz.figures.notebook:mask_html")(mask)


def __getattr__(name: str) -> Any:
    if name in _LATE_MODULES:
        return import_module(f"seqviz.{name}")
    if name in _LATE_FUNCTIONS:
        return getattr(import_module(f"seqviz.{_LATE_FUNCTIONS[name]}"), name)
    raise AttributeError(f"module 'seqviz' has no attribute {name!r}")
