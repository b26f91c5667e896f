"""Qwen2-VL, Qwen2.5-VL and Qwen3-VL: text with images and videos, and multimodal RoPE (mRoPE).

Every token has three positions: time, height and width. They are equal for text, and follow the grid for patches.

To pack a config, `grids` resizes each image, `documents` gives a sample's tokens their positions, and `configured`
assembles the batch. `dump` recognises a real batch, which `rules` and `position_rules` check.
"""

from seqviz.core.registry import Packer, System
from seqviz.systems.qwen_vl.presets import PRESETS, TRAITS

SYSTEM = System(
    name="qwen_vl",
    findings=("video-fps-assumed", "video-steps-share-times"),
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
