"""The layout of a batch: which token lies where, and what it is. Every packer ends in one, and every view reads one.

A packer describes its batch with the values in `parts.py`: documents, made of splits, made of segments.
`build_layout` turns those into a `Layout` (`table.py`), which has one entry for each segment and so stays small.
`view.py` expands it to one entry for each token for the rules, and `tensors.py` does so for a model.
"""

from seqviz.core.layout.build import build_layout
from seqviz.core.layout.findings import Finding, Severity
from seqviz.core.layout.parts import Document, Kind, Loss, Modality, Mode, Placement, Segment, Split
from seqviz.core.layout.table import Layout, Tokens

__all__ = [
    "Document",
    "Finding",
    "Kind",
    "Layout",
    "Loss",
    "Modality",
    "Mode",
    "Placement",
    "Segment",
    "Severity",
    "Split",
    "Tokens",
    "build_layout",
]
