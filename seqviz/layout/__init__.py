"""The shared vocabulary. Every packer ends in a `Layout`, and every view starts from one."""

from seqviz.layout.build import build_layout
from seqviz.layout.findings import Finding, Severity
from seqviz.layout.parts import Document, Kind, Loss, Modality, Mode, Placement, Segment, Split
from seqviz.layout.table import Layout, Tokens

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
