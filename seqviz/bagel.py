"""Interleaved text, images and video, packed as ByteDance's BAGEL does. See docs/interleaved.md."""

from seqviz.packers.interleaved.flat_ids import (
    get_flattened_position_ids_extrapolate,
    get_flattened_position_ids_interpolate,
)
from seqviz.packers.interleaved.images import InterleavedSequence, Text, VaeImage, VaeVideo, VitImage, pack_interleaved

__all__ = [
    "InterleavedSequence",
    "Text",
    "VaeImage",
    "VaeVideo",
    "VitImage",
    "get_flattened_position_ids_extrapolate",
    "get_flattened_position_ids_interpolate",
    "pack_interleaved",
]
