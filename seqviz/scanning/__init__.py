"""Checking every batch of a training run. docs/guides/runs.md describes it."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from seqviz.core.lazy import import_on_first_use
from seqviz.scanning.driving import scan
from seqviz.scanning.run import Run, load, merge
from seqviz.scanning.watching import watch

if TYPE_CHECKING:
    from seqviz.scanning.callback import ScanCallback
else:
    __getattr__, __dir__ = import_on_first_use(__name__, {"ScanCallback": "seqviz.scanning.callback:ScanCallback"})

__all__ = ["Run", "ScanCallback", "load", "merge", "scan", "watch"]
# `help` and `import *` fetch every listed name, and must work without the optional transformers.
if not TYPE_CHECKING and find_spec("transformers") is None:
    __all__.remove("ScanCallback")
