"""The longest clips that fit, beside a Cosmos batch's cost."""

import streamlit as st

from seqviz.analysis.planning.settings import DEFAULT_BUDGET
from seqviz.core.batch import Batch
from seqviz.systems.cosmos.longest_clips import LongestClip, longest_clips
from seqviz.systems.cosmos.packing.packer import Pack
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace

_LARGEST_BUDGET = 4_000_000


_FPS = 24


def clips_panel(batches: tuple[Batch, ...]) -> None:
    space = workspace()
    if not all(batch.part(Pack) for batch in batches):
        return
    widgets.heading(
        "Longest clip that fits",
        f"at {_FPS} fps, packed with the options of the batch",
    )
    stated = [min(batch.model_config.max_num_tokens or DEFAULT_BUDGET, _LARGEST_BUDGET) for batch in batches]
    with st.container(horizontal=True):
        budget = st.number_input(
            "Token budget",
            1,
            _LARGEST_BUDGET,
            None,
            1024,
            placeholder=" and ".join(f"{each:,}" for each in dict.fromkeys(stated)),
            key="clip-budget",
        )
        caption = st.number_input("Caption tokens", 0, _LARGEST_BUDGET, 0, 32, key="clip-caption")
    clips = space.memo(
        ("clips", budget, caption, *batches),
        lambda: [longest_clips(batch, budget or own, caption) for batch, own in zip(batches, stated, strict=True)],
    )
    names = ["Longest clip"] if len(batches) == 1 else ["A", "B"]
    table = {"Resolution": [f"{clip.tier}p · {clip.width}×{clip.height}" for clip in clips[0]]}
    widgets.small_table(
        table
        | {name: [_spell(clip, len(batches) == 1) for clip in each] for name, each in zip(names, clips, strict=True)}
    )


def _spell(clip: LongestClip, with_tokens: bool) -> str:
    if not clip.frames:
        return "not one frame"
    length = f"{clip.frames:,} frames · {clip.frames / _FPS:,.1f} s" if clip.frames > 1 else "one frame"
    return f"{length} · {clip.tokens:,} tokens" if with_tokens else length
