"""Figures for the planner: a dataset's sample lengths, and how packing strategies and token budgets compare."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from seqviz.analysis.cost import format_flops
from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.settings import Strategy
from seqviz.analysis.planning.trials import BudgetSweep, PlanSummary, lost_share
from seqviz.analysis.planning.wording import format_per_step
from seqviz.core.layout.naming import percent
from seqviz.figures.kit import style

_BINS = 48
# Hues mean modalities everywhere else, so strategies differ by line and marker.
_LINES: dict[Strategy, tuple[str, str]] = {
    "padded": ("dot", "square"),
    "sequential": ("dash", "triangle-up"),
    "cosmos": ("solid", "diamond"),
    "bagel": ("dashdot", "x-thin"),
    "bfd": ("longdash", "triangle-down"),
    "wrapped": ("dot", "cross-thin"),
    "balanced": ("solid", "circle"),
}
_EXPLANATIONS = {
    "Idle share": "The ranks' time that goes in waiting for the slowest.",
    "Mix distance": "How unlike the dataset a step's samples are: 0% is the same mix of lengths.",
}
_OTHERS = "#8d99ad"


class _Measure(NamedTuple):
    """One quantity by which strategies are compared."""

    title: str
    value: Callable[[PlanSummary], float]
    format: Callable[[PlanSummary], str]
    colour: str | None = None


_FILL = _Measure("Fill", lambda trial: trial["fill"], lambda trial: percent(trial["fill"], 1))
_LOST = _Measure("Tokens lost", lost_share, lambda trial: percent(lost_share(trial), 1), style.FAULT)
_FLOPS = _Measure(
    "Forward FLOPs", lambda trial: trial["flops"], lambda trial: format_flops(trial["flops"]).removesuffix("FLOP")
)
_IDLE = _Measure("Idle share", lambda trial: trial["idle"], lambda trial: format_per_step(trial, "idle"))
_MIX = _Measure(
    "Mix distance", lambda trial: trial["mix_distance"], lambda trial: format_per_step(trial, "mix_distance")
)
_MEASURES = (_FILL, _LOST, _FLOPS, _IDLE, _MIX)


def lengths_figure(dataset: Dataset, budget: int) -> go.Figure:
    """Draw a histogram of sample lengths on a log axis. One bin edge is at the budget, so no bar straddles it."""
    lengths = np.maximum(dataset.prices.tokens, 1)
    low, high = min(lengths.min(), budget), max(lengths.max(), budget) + 1
    edges = np.union1d(np.geomspace(low, high, _BINS + 1).round(), [budget + 1])
    counts = np.histogram(lengths, edges, weights=dataset.counts)[0]
    logs, figure = np.log10(edges), go.Figure()
    over = edges[:-1] > budget
    for name, colour, on_side in (("fits", style.SLATE, ~over), ("over the budget", style.FAULT, over)):
        chosen = on_side & (counts > 0)
        if chosen.any():
            figure.add_bar(
                name=name,
                x=logs[:-1][chosen],
                y=counts[chosen],
                width=np.diff(logs)[chosen],
                offset=0,
                marker={"color": colour, "line": {"width": 1, "color": colour}},
                customdata=np.stack([edges[:-1], edges[1:] - 1], axis=1)[chosen],
                hovertemplate="%{y:,} samples of %{customdata[0]:,} to %{customdata[1]:,} tokens<extra></extra>",
            )
    budget_place, margin = np.log10(budget + 1), 0.04 * (logs[-1] - logs[0])
    side = "top left" if budget_place > logs.mean() else "top right"
    figure.add_vline(
        budget_place, line={"color": style.ACCENT, "dash": "dash"}, annotation_text="budget", annotation_position=side
    )
    # The wider the range, the fewer ticks in every decade.
    if high < 50 * low:
        steps = [1, 2, 5]
    elif high < 2000 * low:
        steps = [1, 3]
    else:
        steps = [1]
    ticks = [step * 10**power for power in range(10) for step in steps]
    return style.styled(
        figure,
        235,
        xaxis={
            "title": {"text": "tokens in a sample", "standoff": 4},
            "range": [logs[0] - margin, logs[-1] + margin],
            "tickvals": np.log10(ticks),
            "ticktext": [_format_short(tick) for tick in ticks],
        },
        yaxis={"title": {"text": "samples", "standoff": 4}},
        margin={"t": 24, "b": 36, "l": 44, "r": 4},
        barmode="overlay",
    )


def strategies_figure(compared: Mapping[Strategy, PlanSummary], chosen: Strategy) -> go.Figure:
    """Draw a bar chart for every measure, with one bar for each strategy. The chosen strategy is highlighted."""
    names = [f"<b>{name}</b>" if name == chosen else name for name in compared]
    figure = make_subplots(
        1,
        len(_MEASURES),
        shared_yaxes=True,
        horizontal_spacing=0.012,
        subplot_titles=[measure.title for measure in _MEASURES],
    )
    for column, measure in enumerate(_MEASURES, 1):
        values = [measure.value(trial) for trial in compared.values()]
        figure.add_bar(
            x=values,
            y=names,
            orientation="h",
            marker_color=[measure.colour or (style.ACCENT if name == chosen else _OTHERS) for name in compared],
            text=[measure.format(trial) for trial in compared.values()],
            textposition="outside",
            constraintext="none",
            cliponaxis=False,
            unselected_marker_opacity=1,
            customdata=[
                [trial["packs"], trial["dropped"], trial["truncated"], trial["split"]] for trial in compared.values()
            ],
            hovertemplate="%{y}: %{customdata[0]:,} packs<br>samples: %{customdata[1]:,} dropped, "
            "%{customdata[2]:,} truncated, %{customdata[3]:,} split<extra></extra>",
            row=1,
            col=column,
        )
        figure.update_xaxes(range=[0, 1.8 * (max(values) or 1)], visible=False, row=1, col=column)
    for title, axis in zip(figure.layout.annotations, figure.select_xaxes(), strict=True):
        title.update(hovertext=_EXPLANATIONS.get(title.text), x=axis.domain[0], xanchor="left", font_size=13)
    figure.update_xaxes(fixedrange=True).update_yaxes(autorange="reversed", fixedrange=True, showline=True)
    return style.styled(figure, 235, showlegend=False, margin={"t": 24, "b": 4, "l": 76, "r": 4}, bargap=0.3)


def sweep_figure(sweep: BudgetSweep, chosen: Strategy, budget: int) -> go.Figure:
    """Plot fill, idle share and lost tokens against the budget, with one line for each strategy."""
    measures = (_FILL, _IDLE, _LOST)
    figure = make_subplots(1, 3, horizontal_spacing=0.06, subplot_titles=[measure.title for measure in measures])
    # The chosen strategy is drawn last, on top, but keeps its place in the legend.
    for legend_place, strategy in sorted(enumerate(sweep.figures), key=lambda entry: entry[1] == chosen):
        dash, symbol = _LINES[strategy]
        colour = style.ACCENT if strategy == chosen else _OTHERS
        for column, measure in enumerate(measures, 1):
            figure.add_scatter(
                name=strategy,
                x=sweep.budgets,
                y=[
                    measure.value(trial) if trial["steps"] or measure is not _IDLE else None
                    for trial in sweep.figures[strategy]
                ],
                mode="lines+markers",
                line={"color": colour, "dash": dash, "width": 3 if strategy == chosen else 1.2},
                marker={"symbol": symbol, "size": 7, "line": {"color": colour, "width": 1.2}},
                legendgroup=strategy,
                legendrank=legend_place,
                showlegend=column == 1,
                hovertemplate="%{y:.1%}",
                row=1,
                col=column,
            )
    figure.add_vline(budget, line={"color": style.LINE, "dash": "dash", "width": 1})
    ticks = sweep.budgets[::2]
    figure.update_xaxes(
        type="log", tickvals=ticks, ticktext=[f"{tick:,}" for tick in ticks], hoverformat=",", title_text="budget"
    )
    figure.update_yaxes(tickformat=".0%", rangemode="tozero").update_annotations(font_size=13)
    return style.styled(figure, 360, hovermode="x unified", legend={"y": 1.1}, margin={"t": 60})


def _format_short(count: int) -> str:
    """For example, 20000 gives "20k"."""
    return next(f"{count // size}{unit}" for size, unit in ((10**6, "M"), (1000, "k"), (1, "")) if count >= size)
