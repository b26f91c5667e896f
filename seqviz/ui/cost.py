"""What one batch costs, or two side by side."""

import pandas as pd
import streamlit as st

from seqviz.layout.naming import percent
from seqviz.packers.batch import Batch
from seqviz.packers.cosmos import CosmosBatch
from seqviz.planning.clips import LongestClip, budget_of, longest_clips
from seqviz.planning.cost import Cost, batch_cost, spell_bytes, spell_flops
from seqviz.ui import widgets
from seqviz.ui.workspace import workspace

_LARGEST_BUDGET = 4_000_000
_FPS = 24
_ROW_HEIGHT = 33


@widgets.panel
def cost_panel(*batches: Batch) -> None:
    left, right = st.columns(2, gap="medium")
    with left:
        _costs(batches)
    with right:
        _clips(batches)


def _costs(batches: tuple[Batch, ...]) -> None:
    widgets.heading("Cost", "one forward pass, over the mask that each layer applies")
    costs = workspace().memo(("cost", *batches), lambda: [batch_cost(batch) for batch in batches])
    figures = [_figures(batch, cost) for batch, cost in zip(batches, costs, strict=True)]
    table = {"Figure": list(figures[0])}
    table |= {name: [text for text, _ in own.values()] for name, own in zip("AB", figures, strict=False)}
    if len(batches) == 1:
        table["This batch"] = table.pop("A")
    else:
        table["B ÷ A"] = [f"{figures[1][name][1] / a:,.3f}×" if a else "" for name, (_, a) in figures[0].items()]
    _show(table)


def _figures(batch: Batch, cost: Cost) -> dict[str, tuple[str, float]]:
    """Each figure in words, and as the number by which two batches are compared."""
    layout, model, total = batch.layout, batch.model, cost.attention_flops + cost.linear_flops
    pairs = " to ".join(f"{count:,}" for count in sorted({cost.fewest_pairs, cost.most_pairs}))
    attention = f"{spell_flops(cost.attention_flops)} ({percent(cost.attention_flops, total)})"
    return {
        "Layers × hidden size": (f"{cost.layers:,} × {model.hidden_size:,}", cost.layers * model.hidden_size),
        "Allowed pairs in a layer": (pairs, cost.mean_pairs),
        "Attention": (attention, cost.attention_flops),
        "Linear layers": (spell_flops(cost.linear_flops), cost.linear_flops),
        "Both": (spell_flops(total), total),
        "KV memory, bfloat16": (spell_bytes(cost.kv_bytes), cost.kv_bytes),
        "Tokens with loss": (percent(layout.loss_count, layout.length), layout.loss_count / layout.length),
    }


def _clips(batches: tuple[Batch, ...]) -> None:
    space = workspace()
    own = all(isinstance(batch, CosmosBatch) for batch in batches)
    widgets.heading(
        "Longest clip that fits",
        f"at {_FPS} fps, packed {'with the options of the batch' if own else 'as Cosmos3 does'}",
    )
    stated = [min(budget_of(batch), _LARGEST_BUDGET) for batch in batches]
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
    _show(
        table
        | {name: [_spell(clip, len(batches) == 1) for clip in each] for name, each in zip(names, clips, strict=True)}
    )


def _spell(clip: LongestClip, with_tokens: bool) -> str:
    if not clip.frames:
        return "not one frame"
    length = f"{clip.frames:,} frames · {clip.frames / _FPS:,.1f} s" if clip.frames > 1 else "one frame"
    return f"{length} · {clip.tokens:,} tokens" if with_tokens else length


def _show(table: dict[str, list[str]]) -> None:
    st.dataframe(pd.DataFrame(table), hide_index=True, height="content", row_height=_ROW_HEIGHT)
