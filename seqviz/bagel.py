"""Interleaved text, images and video, packed as ByteDance's BAGEL does. See docs/systems/bagel.md."""

from seqviz.systems.bagel.flat_ids import get_flattened_position_ids_extrapolate, get_flattened_position_ids_interpolate
from seqviz.systems.bagel.images import InterleavedSequence, Text, VaeImage, VaeVideo, VitImage, pack_interleaved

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
