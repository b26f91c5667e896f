"""The panel beside a Cosmos batch's cost that lists the longest clip that fits at each resolution."""

import streamlit as st

from seqviz.analysis.planning.settings import DEFAULT_BUDGET
from seqviz.core.batch import Batch
from seqviz.systems.cosmos.longest_clips import LongestClip, longest_clips
from seqviz.systems.cosmos.packing.packer import Pack
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices

_LARGEST_BUDGET = 4_000_000
_FPS = 24


def clips_panel(batches: tuple[Batch, ...]) -> None:
    """Draw the table for one batch, or for the two that are being compared."""
    space = workspace()
    if not all(batch.part(Pack) for batch in batches):
        return
    widgets.heading(
        "Longest clip that fits",
        f"at {_FPS} fps, packed with the options of the batch",
    )
    default_budgets = [min(batch.model_config.max_num_tokens or DEFAULT_BUDGET, _LARGEST_BUDGET) for batch in batches]
    # Both are stored as choices, so that they travel in the link. A budget of 0 stands for the batch's own.
    budget = choices.stored_number("clip_budget", 1, _LARGEST_BUDGET, 0) or None
    st.session_state["clip-budget"] = budget
    with st.container(horizontal=True):
        st.number_input(
            "Token budget",
            min_value=1,
            max_value=_LARGEST_BUDGET,
            value=None,
            step=1024,
            placeholder=" and ".join(f"{default:,}" for default in dict.fromkeys(default_budgets)),
            **widgets.wired("clip-budget", lambda typed: space.choices.update(clip_budget=str(typed or 0))),
        )
        caption = choices.number("Caption tokens", "clip_caption", 0, _LARGEST_BUDGET, 0, step=32, width="stretch")
    clips = space.memo(
        ("clips", budget, caption, *batches),
        lambda: [
            longest_clips(batch, budget or default, caption)
            for batch, default in zip(batches, default_budgets, strict=True)
        ],
    )
    names = ["Longest clip"] if len(batches) == 1 else ["A", "B"]
    table = {"Resolution": [f"{clip.tier}p · {clip.width}×{clip.height}" for clip in clips[0]]}
    for name, batch_clips in zip(names, clips, strict=True):
        table[name] = [_describe_clip(clip, with_tokens=len(batches) == 1) for clip in batch_clips]
    widgets.small_table(table)


def _describe_clip(clip: LongestClip, with_tokens: bool) -> str:
    if not clip.frames:
        return "not one frame"
    length = f"{clip.frames:,} frames · {clip.frames / _FPS:,.1f} s" if clip.frames > 1 else "one frame"
    return f"{length} · {clip.tokens:,} tokens" if with_tokens else length
