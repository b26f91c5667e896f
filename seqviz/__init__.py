"""The debugger for sequence packing. docs/python.md describes everything that is public."""

from importlib import import_module
from typing import Any

from seqviz.config.config import Config
from seqviz.errors import SeqvizError
from seqviz.inputs.opening import pack, read_config
from seqviz.layout import Finding
from seqviz.masks import Mask
from seqviz.packers.batch import Batch

__all__ = ["Batch", "Config", "Finding", "Mask", "SeqvizError", "pack", "read_config"]

# These need torch, which takes a second to load.
_LATE_MODULES = ("audio", "bagel", "cosmos", "figures", "padding", "token_rows")
_LATE_FUNCTIONS = {"check": "checks", "save": "checks", "plan": "planning"}


def __getattr__(name: str) -> Any:
    if name in _LATE_MODULES:
        return import_module(f"seqviz.{name}")
    if name in _LATE_FUNCTIONS:
        return getattr(import_module(f"seqviz.{_LATE_FUNCTIONS[name]}"), name)
    raise AttributeError(f"module 'seqviz' has no attribute {name!r}")
