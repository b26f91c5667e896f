"""Checking every batch of a run. docs/guides/runs.md describes it."""

from importlib import import_module
from typing import Any

from seqviz.scanning.driving import scan
from seqviz.scanning.run import Run, load, merge
from seqviz.scanning.watching import watch

__all__ = ["Run", "load", "merge", "scan", "watch"]


def __getattr__(name: str) -> Any:
    # It loads transformers, which is optional.
    if name == "ScanCallback":
        return import_module("seqviz.scanning.callback").ScanCallback
    raise AttributeError(f"module 'seqviz.scanning' has no attribute {name!r}")
