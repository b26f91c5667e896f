"""Qwen-VL: text with images and videos, on three rows of positions."""

from seqviz.core.registry import Packer, System
from seqviz.systems.qwen_vl.presets import PRESETS, TRAITS

SYSTEM = System(
    name="qwen_vl",
    packers={
        "qwen_vl": Packer(
            f"{__name__}.schema:Schema",
            f"{__name__}.configured:pack",
            TRAITS,
            f"{__name__}.switches:qwen_switches",
            f"{__name__}.page:qwen_sample",
            clips_of=f"{__name__}.clips:clips_of",
            config_of_clips=f"{__name__}.clips:config_of_clips",
        )
    },
    presets=PRESETS,
    samples={"qwen-": "Qwen-VL"},
    conventions=(f"{__name__}.dump:QWEN_VL",),
    rules=(
        f"{__name__}.rules",
        f"{__name__}.position_rules",
    ),
)
