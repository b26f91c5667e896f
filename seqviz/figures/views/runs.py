"""A run's findings and figures, over its steps and by rank. Given two runs, each figure shows both."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from seqviz.core.run_lengths import Floats
from seqviz.figures.kit import style
from seqviz.scanning import Run
from seqviz.scanning.series import Series
from seqviz.scanning.summary import RATIOS
from seqviz.scanning.tally import LENGTH_EDGES, UNREADABLE, Example, rule_key

_SEVERITY_COLOURS = {"error": style.FAULT, "warning": style.AMBER, "note": style.SLATE}
_SIDES = "AB"
_MOST_LANES = 24


class _Measure(NamedTuple):
    title: str
    part: str
    whole: str
    form: str


_MEASURES = (
    _Measure("Fill", *RATIOS["fill"], ".1%"),
    _Measure("Tokens with loss", *RATIOS["loss_share"], ".1%"),
    _Measure("Mean sample length", *RATIOS["mean_length"], ",.0f"),
    _Measure("Attention: allowed pairs in a batch", "pairs", "batches", ".3s"),
    _Measure("Truncated answers in a batch", "truncated", "truncation_checked", ",.2f"),
)
_FAULTY = "Findings in a batch"


class Lane(NamedTuple):
    title: str
    side: int  # which of the runs
    key: str  # in its series; empty for a lane of one kept batch
    colour: str
    examples: Sequence[Example]


def lanes_of(runs: Sequence[Run]) -> list[Lane]:
    """One for each rule with a finding, gravest first; then for what was not readable, and for the extremes."""
    lanes: dict[str, list[Lane]] = {}
    for side, run in enumerate(runs):
        tally, prefix = run.tally, f"{_SIDES[side]} · " * (len(runs) > 1)
        own = [
            (rule := each["rule"], rule_key(rule), _SEVERITY_COLOURS[each["severity"]], tally.examples[rule])
            for each in run.to_dict()["findings"][:_MOST_LANES]
        ]
        own += [("not readable", UNREADABLE, style.FAULT, [])] * bool(tally.unreadable)
        own += [(f"{name} batch", "", style.SLATE, [each]) for name, each in sorted(tally.extremes.items())]
        for title, key, colour, examples in own:
            lanes.setdefault(title, []).append(Lane(prefix + title, side, key, colour, examples))
    return sorted((lane for alike in lanes.values() for lane in alike), key=lambda lane: not lane.key)


def findings_figure(runs: Sequence[Run], rank: int | None = None, opened: Example | None = None) -> go.Figure:
    """A kept batch's point has its lane and its place among the lane's examples as `customdata`."""
    lanes, figure = lanes_of(runs), go.Figure()
    for row, lane in enumerate(lanes):
        series = runs[lane.side].tally.series
        counts, checked = series.by_step(lane.key, rank), series.by_step("batches", rank)
        if len(bins := np.flatnonzero(counts)):
            share = counts[bins] / np.maximum(checked[bins], counts[bins])
            figure.add_scatter(
                x=bins * series.width,
                y=np.full(len(bins), row),
                mode="markers",
                marker={"symbol": "line-ns", "size": 15, "line": {"color": lane.colour, "width": 3}},
                marker_opacity=0.45 + 0.55 * share,
                unselected_marker_opacity=0.7,
                text=[f"{_steps(n, series)}: {counts[n]:,.0f} of {checked[n]:,.0f} batches" for n in bins.tolist()],
                hovertemplate="%{text}<extra></extra>",
            )
    kept = [
        (row, number, each)
        for row, lane in enumerate(lanes)
        for number, each in enumerate(lane.examples)
        if each.dump and rank in (None, each.place.rank)
    ]
    figure.add_scatter(
        name="kept",
        x=[each.place.step for *_, each in kept],
        y=[row for row, *_ in kept],
        customdata=[[row, number] for row, number, _ in kept],
        mode="markers",
        marker={
            "symbol": "diamond",
            "size": [17 if each is opened else 13 for *_, each in kept],
            "color": [style.ACCENT if each is opened else lanes[row].colour for row, _, each in kept],
            "opacity": 1,
            "line": {"color": "#ffffff", "width": 1},
        },
        unselected_marker_opacity=1,
        text=[f"step {e.place.step:,}, rank {e.place.rank} {style.plain(e.place.name[:80])}" for *_, e in kept],
        hovertemplate="%{text}<br>kept whole<extra></extra>",
    )
    rows = {"tickvals": list(range(len(lanes))), "ticktext": [style.plain(lane.title[:44]) for lane in lanes]}
    return style.styled(
        figure,
        56 + 30 * max(len(lanes), 2),
        showlegend=False,
        hovermode="closest",
        xaxis={"title": {"text": "step", "standoff": 2}, "range": _step_range(runs), "showline": True},
        yaxis={**rows, "range": [len(lanes) - 0.5, -0.5], "fixedrange": True},
        margin={"t": 8, "b": 40},
    )


def steps_figure(runs: Sequence[Run], rank: int | None = None) -> go.Figure:
    figure = _grid([*(each.title for each in _MEASURES), "Samples, by length (all ranks)"])
    for side, run in enumerate(runs):
        series = run.tally.series
        for cell, measure in enumerate(_MEASURES):
            whole = series.by_step(measure.whole, rank)
            bins = np.flatnonzero(whole)
            figure.add_scatter(
                x=bins * series.width,
                y=series.by_step(measure.part, rank)[bins] / whole[bins],
                mode="lines" if len(bins) > 20 else "lines+markers",
                line={"color": _colour(side, runs), "width": 1.5, "dash": "dot" if side else "solid"},
                text=[_steps(n, series) for n in bins.tolist()],
                hovertemplate=f"%{{text}}: %{{y:{measure.form}}}<extra></extra>",
                **_of_run(side, runs, cell),
            )
        starts = np.array(sorted(run.tally.lengths.keys() & set(LENGTH_EDGES[:-1].tolist())), dtype=np.int64)
        stops = LENGTH_EDGES[np.searchsorted(LENGTH_EDGES, starts) + 1]
        figure.add_bar(
            x=np.log2(starts),
            y=[run.tally.lengths[start] for start in starts.tolist()],
            width=np.log2(stops / starts),
            offset=0,
            marker={"color": _colour(side, runs), "opacity": 1 / len(runs)},
            customdata=np.stack([starts, stops - 1], axis=1),
            hovertemplate="%{y:,} samples of %{customdata[0]:,} to %{customdata[1]:,} tokens<extra></extra>",
            **_of_run(side, runs, len(_MEASURES)),
        )
    for cell in range(len(_MEASURES)):
        figure.update_xaxes(range=_step_range(runs), title_text="step", **_at(cell))
    ticks = np.arange(0, 32, 1 if _doublings(runs) < 6 else 2)
    figure.update_xaxes(tickvals=ticks, ticktext=[f"{2**n:,}" for n in ticks.tolist()], title_text="tokens", **_at(5))
    return _finished(figure, runs, barmode="overlay")


def ranks_figure(runs: Sequence[Run]) -> go.Figure:
    figure = _grid([*(each.title for each in _MEASURES), _FAULTY])
    for side, run in enumerate(runs):
        ranks = sorted(run.tally.series.ranks)
        totals = [run.tally.series.totals(rank) for rank in ranks]
        for own in totals:
            own[_FAULTY] = sum(own[rule_key(rule)] for rule in run.tally.examples)
        for cell, measure in enumerate((*_MEASURES, _Measure(_FAULTY, _FAULTY, "batches", ".3f"))):
            figure.add_bar(
                x=ranks,
                y=[own[measure.part] / own[measure.whole] if own[measure.whole] else None for own in totals],
                marker_color=_colour(side, runs),
                hovertemplate=f"rank %{{x}}: %{{y:{measure.form}}}<extra></extra>",
                **_of_run(side, runs, cell),
            )
    most = max(len(run.tally.series.ranks) for run in runs)
    figure.update_xaxes(title_text="rank", dtick=-(-most // 8) or 1)
    return _finished(figure, runs, barmode="group")


def _grid(titles: Sequence[str]) -> go.Figure:
    figure = make_subplots(2, 3, subplot_titles=titles, horizontal_spacing=0.06, vertical_spacing=0.28)
    return figure.update_annotations(font_size=13)


def _finished(figure: go.Figure, runs: Sequence[Run], **layout: Any) -> go.Figure:
    for cell, measure in enumerate(_MEASURES):
        figure.update_yaxes(
            tickformat=".0%" if "%" in measure.form else "~s" if "s" in measure.form else ",~f", **_at(cell)
        )
        if not any(run.tally.series.totals()[measure.whole] for run in runs):
            figure.update_xaxes(visible=False, **_at(cell)).update_yaxes(visible=False, **_at(cell))
            # Plotly draws no annotation on the axes of an empty plot.
            x, y = (sum(axis.domain) / 2 for axis in figure.get_subplot(**_at(cell)))
            figure.add_annotation(text="not checked", x=x, y=y, xref="paper", yref="paper", showarrow=False)
    figure.update_yaxes(rangemode="tozero").update_xaxes(title_standoff=2)
    margin = {"t": 56 if len(runs) > 1 else 26, "b": 36}
    return style.styled(
        figure, 420 if len(runs) > 1 else 390, showlegend=len(runs) > 1, legend={"y": 1.08}, margin=margin, **layout
    )


def _at(cell: int) -> dict[str, Any]:
    return {"row": cell // 3 + 1, "col": cell % 3 + 1}


def _of_run(side: int, runs: Sequence[Run], cell: int) -> dict[str, Any]:
    name = f"{_SIDES[side]}: {style.plain(runs[side].name[:60])}"
    return {"name": name, "legendgroup": _SIDES[side], "showlegend": cell == 0, **_at(cell)}


def _colour(side: int, runs: Sequence[Run]) -> str:
    return (style.ONLY_A, style.ONLY_B)[side] if len(runs) > 1 else style.ACCENT


def _steps(number: int, series: Series) -> str:
    first = number * series.width
    return f"steps {first:,} to {first + series.width - 1:,}" if series.width > 1 else f"step {first:,}"


def _step_range(runs: Sequence[Run]) -> list[float]:
    def end(series: Series, checked: Floats) -> int:
        return int(np.flatnonzero(checked).max(initial=0) + 1) * series.width

    last = max(end(run.tally.series, run.tally.series.by_step("batches")) for run in runs)
    return [-0.02 * last - 0.5, 1.02 * last - 0.5]


def _doublings(runs: Sequence[Run]) -> float:
    ends = [max(length, 1) for run in runs for length in run.tally.length_range] or [1]
    return float(np.log2(max(ends) / min(ends)))
