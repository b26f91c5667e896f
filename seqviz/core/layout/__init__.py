"""The shared vocabulary. Every packer ends in a `Layout`, and every view starts from one."""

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
