"""What one batch costs, or two side by side."""

from collections.abc import Callable

import streamlit as st

from seqviz.analysis.cost import Cost, applied_masks, batch_cost, format_bytes, format_flops
from seqviz.core.batch import Batch
from seqviz.core.layout.naming import percent
from seqviz.core.layout.summary import LossShare
from seqviz.core.model.shape import COST_FIGURES
from seqviz.core.registry import ExtensionPoint
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace

PANELS = ExtensionPoint[Callable[[tuple[Batch, ...]], None]]("cost.panels")
"""Each draws beside the table of costs, or draws nothing if it has nothing to say of the batches."""


@widgets.panel
def cost_panel(*batches: Batch) -> None:
    left, right = st.columns(2, gap="medium")
    with left:
        _cost_table(batches)
    with right:
        for draw in PANELS.contributions():
            draw(tuple(batch.as_packed for batch in batches))


def _cost_table(batches: tuple[Batch, ...]) -> None:
    widgets.heading("Cost", "one forward pass, over the mask that each layer applies")
    costs = workspace().memo(("cost", *batches), lambda: [batch_cost(batch) for batch in batches])
    figures = [_figures(batch, cost if all(costs) else None) for batch, cost in zip(batches, costs, strict=True)]
    table = {"Figure": list(figures[0])}
    if len(batches) == 1:
        table["This batch"] = [text for text, _ in figures[0].values()]
    else:
        figures_a, figures_b = figures
        table["A"] = [text for text, _ in figures_a.values()]
        table["B"] = [text for text, _ in figures_b.values()]
        table["B ÷ A"] = [f"{figures_b[name][1] / a:,.3f}×" if a else "" for name, (_, a) in figures_a.items()]
    widgets.small_table(table)
    if not all(costs):
        st.caption(
            f"FLOPs and memory need the model's {widgets.plain(', '.join(COST_FIGURES))}. State them under `model` in "
            "the config, or give the Doctor the model's config.json."
        )


def _figures(batch: Batch, cost: Cost | None) -> dict[str, tuple[str, float]]:
    """Return the table's rows by name. Each has its text, and the number by which two batches are compared."""
    layout, masks, model = batch.layout, applied_masks(batch), batch.model_config.dimensions
    pairs = [mask.count() for mask in masks]
    pairs_text = " to ".join(f"{count:,}" for count in sorted({min(pairs), max(pairs)}))
    mean_pairs = (
        sum(count * layer_count for count, layer_count in zip(pairs, masks.values(), strict=True)) / batch.num_layers
    )
    figures = {"Allowed pairs in a layer": (pairs_text, mean_pairs)}
    if cost and model:
        total = cost.attention_flops + cost.linear_flops
        attention = f"{format_flops(cost.attention_flops)} ({percent(cost.attention_flops, total)})"
        figures = {
            "Layers × hidden size": (f"{cost.layers:,} × {model.hidden_size:,}", cost.layers * model.hidden_size),
            **figures,
            "Attention": (attention, cost.attention_flops),
            "Linear layers": (format_flops(cost.linear_flops), cost.linear_flops),
            "Both": (format_flops(total), total),
            "KV memory, bfloat16": (format_bytes(cost.kv_bytes), cost.kv_bytes),
        }
    loss_share = LossShare.of(layout)
    return figures | {"Tokens with loss": (str(loss_share), float(loss_share))}
