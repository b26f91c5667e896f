"""Qwen-VL: text with images and videos, on three rows of positions."""

from seqviz.registry import System

SYSTEM = System(
    name="qwen_vl",
    conventions=(f"{__name__}.dump:QWEN_VL",),
    rules=(f"{__name__}.rules",),
)
