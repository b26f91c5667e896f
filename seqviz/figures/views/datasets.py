"""A dataset's lengths, and strategies and budgets against each other."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from seqviz.analysis.cost import format_flops
from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.settings import Strategy
from seqviz.analysis.planning.trials import BudgetSweep, Figures, lost_share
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
    title: str
    value: Callable[[Figures], float]
    spell: Callable[[Figures], str]
    colour: str | None = None


_MEASURES = (
    _Measure("Fill", lambda each: each["fill"], lambda each: percent(each["fill"], 1)),
    _Measure("Tokens lost", lost_share, lambda each: percent(lost_share(each), 1), style.FAULT),
    _Measure(
        "Forward FLOPs", lambda each: each["flops"], lambda each: format_flops(each["flops"]).removesuffix("FLOP")
    ),
    _Measure("Idle share", lambda each: each["idle"], lambda each: format_per_step(each, "idle")),
    _Measure("Mix distance", lambda each: each["mix_distance"], lambda each: format_per_step(each, "mix_distance")),
)


def lengths_figure(dataset: Dataset, budget: int) -> go.Figure:
    """A histogram on a log axis, with an edge at the budget so that no bar is partly over it."""
    lengths = np.maximum(dataset.prices.tokens, 1)
    low, high = min(lengths.min(), budget), max(lengths.max(), budget) + 1
    edges = np.union1d(np.geomspace(low, high, _BINS + 1).round(), [budget + 1])
    counts = np.histogram(lengths, edges, weights=dataset.counts)[0]
    logs, figure = np.log10(edges), go.Figure()
    over = edges[:-1] > budget
    for name, colour, chosen in (("fits", style.SLATE, ~over), ("over the budget", style.FAULT, over)):
        if (chosen := chosen & (counts > 0)).any():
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
    mark, room = np.log10(budget + 1), 0.04 * (logs[-1] - logs[0])
    side = "top left" if mark > logs.mean() else "top right"
    figure.add_vline(
        mark, line={"color": style.ACCENT, "dash": "dash"}, annotation_text="budget", annotation_position=side
    )
    steps = (1, 2, 5) if high < 50 * low else (1, 3) if high < 2000 * low else (1,)
    ticks = [step * 10**power for power in range(10) for step in steps]
    return style.styled(
        figure,
        235,
        xaxis={
            "title": {"text": "tokens in a sample", "standoff": 4},
            "range": [logs[0] - room, logs[-1] + room],
            "tickvals": np.log10(ticks),
            "ticktext": [_short(tick) for tick in ticks],
        },
        yaxis={"title": {"text": "samples", "standoff": 4}},
        margin={"t": 24, "b": 36, "l": 44, "r": 4},
        barmode="overlay",
    )


def strategies_figure(compared: Mapping[Strategy, Figures], chosen: Strategy) -> go.Figure:
    names = [f"<b>{name}</b>" if name == chosen else name for name in compared]
    figure = make_subplots(
        1,
        len(_MEASURES),
        shared_yaxes=True,
        horizontal_spacing=0.012,
        subplot_titles=[each.title for each in _MEASURES],
    )
    for column, measure in enumerate(_MEASURES, 1):
        values = [measure.value(each) for each in compared.values()]
        figure.add_bar(
            x=values,
            y=names,
            orientation="h",
            marker_color=[measure.colour or (style.ACCENT if name == chosen else _OTHERS) for name in compared],
            text=[measure.spell(each) for each in compared.values()],
            textposition="outside",
            constraintext="none",
            cliponaxis=False,
            unselected_marker_opacity=1,
            customdata=[
                [each["packs"], each["dropped"], each["truncated"], each["split"]] for each in compared.values()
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
    fill, lost, _, idle, _ = _MEASURES
    figure = make_subplots(1, 3, horizontal_spacing=0.06, subplot_titles=[each.title for each in (fill, idle, lost)])
    for rank, strategy in sorted(enumerate(sweep.figures), key=lambda each: each[1] == chosen):
        (dash, symbol), colour = _LINES[strategy], style.ACCENT if strategy == chosen else _OTHERS
        for column, measure in enumerate((fill, idle, lost), 1):
            figure.add_scatter(
                name=strategy,
                x=sweep.budgets,
                y=[
                    measure.value(each) if each["steps"] or measure is not idle else None
                    for each in sweep.figures[strategy]
                ],
                mode="lines+markers",
                line={"color": colour, "dash": dash, "width": 3 if strategy == chosen else 1.2},
                marker={"symbol": symbol, "size": 7, "line": {"color": colour, "width": 1.2}},
                legendgroup=strategy,
                legendrank=rank,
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


def _short(count: int) -> str:
    return next(f"{count // size}{unit}" for size, unit in ((10**6, "M"), (1000, "k"), (1, "")) if count >= size)
