"""Figures of a scanned training run: its findings and statistics, by step and by rank.

Every function takes one run, or two to compare. A run's series keep their counts in bins of `series.width` steps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from seqviz.core.run_lengths import Floats
from seqviz.figures.kit import style
from seqviz.scanning import Run
from seqviz.scanning.census.counting import MOST_TIMES
from seqviz.scanning.series import Series
from seqviz.scanning.summary import RATIOS
from seqviz.scanning.tally import LENGTH_EDGES, UNREADABLE, Example, rule_key
from seqviz.scanning.verdict import FATES

_SEVERITY_COLOURS = {"error": style.FAULT, "warning": style.AMBER, "note": style.SLATE}
_SIDES = "AB"
_MOST_LANES = 24


class _Measure(NamedTuple):
    """A statistic that is the ratio of two counts in a run's series."""

    title: str
    numerator: str
    denominator: str
    number_format: str  # for d3, as Plotly takes it


_MEASURES = (
    _Measure("Fill", *RATIOS["fill"], ".1%"),
    _Measure("Tokens with loss", *RATIOS["loss_share"], ".1%"),
    _Measure("Mean sample length", *RATIOS["mean_length"], ",.0f"),
    _Measure("Attention: allowed pairs in a batch", "pairs", "batches", ".3s"),
    _Measure("Truncated answers in a batch", "truncated", "truncation_checked", ",.2f"),
)
_FINDINGS_TITLE = "Findings in a batch"


class Lane(NamedTuple):
    """One row of the findings figure."""

    title: str
    side: int  # 0 for the first run and 1 for the second
    key: str  # the name of its counts in the run's series, or "" for a lane that only shows one kept batch
    colour: str
    examples: Sequence[Example]


def lanes_of(runs: Sequence[Run]) -> list[Lane]:
    """List the lanes: the rules with findings, most severe first, then unreadable batches, then extreme batches.

    Two runs' lanes with the same title are neighbours.
    """
    by_title: dict[str, list[Lane]] = {}
    for side, run in enumerate(runs):
        tally = run.tally
        lanes = []
        # A finding about the whole run has no steps to draw.
        for finding in [finding for finding in run.to_dict()["findings"] if finding["examples"]][:_MOST_LANES]:
            rule = finding["rule"]
            lanes.append(Lane(rule, side, rule_key(rule), _SEVERITY_COLOURS[finding["severity"]], tally.examples[rule]))
        if tally.unreadable:
            lanes.append(Lane("not readable", side, UNREADABLE, style.FAULT, []))
        for name, example in sorted(tally.extremes.items()):
            lanes.append(Lane(f"{name} batch", side, "", style.SLATE, [example]))
        prefix = f"{_SIDES[side]} · " if len(runs) > 1 else ""
        for lane in lanes:
            by_title.setdefault(lane.title, []).append(lane._replace(title=prefix + lane.title))
    return sorted((lane for alike in by_title.values() for lane in alike), key=lambda lane: not lane.key)


def findings_figure(runs: Sequence[Run], rank: int | None = None, opened: Example | None = None) -> go.Figure:
    """Draw a tick at every step where a lane's rule has findings, and a diamond for every batch that was kept.

    A diamond's `customdata` is its lane's number and its place among that lane's examples. `rank` limits the figure to
    one rank, and `opened` is the example to highlight.
    """
    lanes, figure = lanes_of(runs), go.Figure()
    for row, lane in enumerate(lanes):
        series = runs[lane.side].tally.series
        counts, checked = series.by_step(lane.key, rank), series.by_step("batches", rank)
        bins = np.flatnonzero(counts)
        if len(bins):
            share = counts[bins] / np.maximum(checked[bins], counts[bins])
            figure.add_scatter(
                x=bins * series.width,
                y=np.full(len(bins), row),
                mode="markers",
                marker={"symbol": "line-ns", "size": 15, "line": {"color": lane.colour, "width": 3}},
                marker_opacity=0.45 + 0.55 * share,
                unselected_marker_opacity=0.7,
                text=[
                    f"{_format_steps(step_bin, series)}: {counts[step_bin]:,.0f} of {checked[step_bin]:,.0f} batches"
                    for step_bin in bins.tolist()
                ],
                hovertemplate="%{text}<extra></extra>",
            )
    kept = [
        (row, number, example)
        for row, lane in enumerate(lanes)
        for number, example in enumerate(lane.examples)
        if example.dump and rank in (None, example.place.rank)
    ]
    figure.add_scatter(
        name="kept",
        x=[example.place.step for *_, example in kept],
        y=[row for row, *_ in kept],
        customdata=[[row, number] for row, number, _ in kept],
        mode="markers",
        marker={
            "symbol": "diamond",
            "size": [17 if example is opened else 13 for *_, example in kept],
            "color": [style.ACCENT if example is opened else lanes[row].colour for row, _, example in kept],
            "opacity": 1,
            "line": {"color": "#ffffff", "width": 1},
        },
        unselected_marker_opacity=1,
        text=[
            f"step {example.place.step:,}, rank {example.place.rank} {style.plain(example.place.name[:80])}"
            for *_, example in kept
        ],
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
    """Plot every measure over the steps, and a histogram of sample lengths."""
    figure = _grid([*(measure.title for measure in _MEASURES), "Samples, by length (all ranks)"])
    for side, run in enumerate(runs):
        series = run.tally.series
        for cell, measure in enumerate(_MEASURES):
            denominator = series.by_step(measure.denominator, rank)
            bins = np.flatnonzero(denominator)
            figure.add_scatter(
                x=bins * series.width,
                y=series.by_step(measure.numerator, rank)[bins] / denominator[bins],
                mode="lines" if len(bins) > 20 else "lines+markers",
                line={"color": _run_colour(side, runs), "width": 1.5, "dash": "dot" if side else "solid"},
                text=[_format_steps(step_bin, series) for step_bin in bins.tolist()],
                hovertemplate=f"%{{text}}: %{{y:{measure.number_format}}}<extra></extra>",
                **_trace_options(side, runs, cell),
            )
        starts = np.array(sorted(run.tally.lengths.keys() & set(LENGTH_EDGES[:-1].tolist())), dtype=np.int64)
        stops = LENGTH_EDGES[np.searchsorted(LENGTH_EDGES, starts) + 1]
        figure.add_bar(
            x=np.log2(starts),
            y=[run.tally.lengths[start] for start in starts.tolist()],
            width=np.log2(stops / starts),
            offset=0,
            marker={"color": _run_colour(side, runs), "opacity": 1 / len(runs)},
            customdata=np.stack([starts, stops - 1], axis=1),
            hovertemplate="%{y:,} samples of %{customdata[0]:,} to %{customdata[1]:,} tokens<extra></extra>",
            **_trace_options(side, runs, len(_MEASURES)),
        )
    for cell in range(len(_MEASURES)):
        figure.update_xaxes(range=_step_range(runs), title_text="step", **_subplot(cell))
    ticks = np.arange(0, 32, 1 if _length_doublings(runs) < 6 else 2)
    figure.update_xaxes(
        tickvals=ticks, ticktext=[f"{2**power:,}" for power in ticks.tolist()], title_text="tokens", **_subplot(5)
    )
    return _finished(figure, runs, barmode="overlay")


def ranks_figure(runs: Sequence[Run]) -> go.Figure:
    """Draw every measure, and the findings in a batch, with one bar for each rank."""
    figure = _grid([*(measure.title for measure in _MEASURES), _FINDINGS_TITLE])
    for side, run in enumerate(runs):
        ranks = sorted(run.tally.series.ranks)
        totals = [run.tally.series.totals(rank) for rank in ranks]
        for total in totals:
            total[_FINDINGS_TITLE] = sum(total[rule_key(rule)] for rule in run.tally.examples)
        for cell, measure in enumerate((*_MEASURES, _Measure(_FINDINGS_TITLE, _FINDINGS_TITLE, "batches", ".3f"))):
            figure.add_bar(
                x=ranks,
                y=[
                    total[measure.numerator] / total[measure.denominator] if total[measure.denominator] else None
                    for total in totals
                ],
                marker_color=_run_colour(side, runs),
                hovertemplate=f"rank %{{x}}: %{{y:{measure.number_format}}}<extra></extra>",
                **_trace_options(side, runs, cell),
            )
    most = max(len(run.tally.series.ranks) for run in runs)
    figure.update_xaxes(title_text="rank", dtick=-(-most // 8) or 1)
    return _finished(figure, runs, barmode="group")


def samples_figure(runs: Sequence[Run]) -> go.Figure:
    """Draw how many distinct samples came once, twice and so on, and what became of the source's rows."""
    counts = [run.to_dict()["samples"] or {"times": [], "source": None} for run in runs]
    titles = ["Distinct samples, by how often each came"]
    if any(samples["source"] for samples in counts):
        titles.append("The source's rows")
    figure = make_subplots(1, len(titles), subplot_titles=titles, horizontal_spacing=0.08)
    times = range(1, max([4, *(times for samples in counts for times, _ in samples["times"])]) + 1)
    for side, samples in enumerate(counts):
        by_times = dict(samples["times"])
        bars = [{f"{n}{'+' if n == MOST_TIMES else ''}×": by_times.get(n, 0) for n in times}]
        if samples["source"]:
            bars.append({fate.replace("_", " "): samples["source"][fate] for fate in FATES})
        for cell, heights in enumerate(bars):
            figure.add_bar(
                x=list(heights),
                y=list(heights.values()),
                text=[f"{height:,}" if height else "" for height in heights.values()],
                textposition="outside",
                cliponaxis=False,
                marker_color=_run_colour(side, runs),
                hovertemplate="%{x}: %{y:,}<extra></extra>",
                **_trace_options(side, runs, cell),
            )
    figure.update_annotations(font_size=13, yshift=14).update_xaxes(type="category")
    figure.update_yaxes(showticklabels=False, showgrid=False, rangemode="tozero")
    return style.styled(figure, 190, showlegend=False, barmode="group", margin={"t": 40, "b": 28})


def _grid(titles: Sequence[str]) -> go.Figure:
    figure = make_subplots(2, 3, subplot_titles=titles, horizontal_spacing=0.06, vertical_spacing=0.28)
    return figure.update_annotations(font_size=13)


def _finished(figure: go.Figure, runs: Sequence[Run], **layout: Any) -> go.Figure:
    """Format the grid's axes, and write "not checked" in place of a measure that no run has."""
    for cell, measure in enumerate(_MEASURES):
        if "%" in measure.number_format:
            tick_format = ".0%"
        elif "s" in measure.number_format:
            tick_format = "~s"
        else:
            tick_format = ",~f"
        figure.update_yaxes(tickformat=tick_format, **_subplot(cell))
        if not any(run.tally.series.totals()[measure.denominator] for run in runs):
            figure.update_xaxes(visible=False, **_subplot(cell)).update_yaxes(visible=False, **_subplot(cell))
            # Plotly draws no annotation on the axes of an empty plot.
            x, y = (sum(axis.domain) / 2 for axis in figure.get_subplot(**_subplot(cell)))
            figure.add_annotation(text="not checked", x=x, y=y, xref="paper", yref="paper", showarrow=False)
    figure.update_yaxes(rangemode="tozero").update_xaxes(title_standoff=2)
    margin = {"t": 56 if len(runs) > 1 else 26, "b": 36}
    return style.styled(
        figure, 420 if len(runs) > 1 else 390, showlegend=len(runs) > 1, legend={"y": 1.08}, margin=margin, **layout
    )


def _subplot(cell: int) -> dict[str, Any]:
    return {"row": cell // 3 + 1, "col": cell % 3 + 1}


def _trace_options(side: int, runs: Sequence[Run], cell: int) -> dict[str, Any]:
    """Place a run's trace in a cell of the grid. Only its first cell adds it to the legend."""
    name = f"{_SIDES[side]}: {style.plain(runs[side].name[:60])}"
    return {"name": name, "legendgroup": _SIDES[side], "showlegend": cell == 0, **_subplot(cell)}


def _run_colour(side: int, runs: Sequence[Run]) -> str:
    return (style.ONLY_A, style.ONLY_B)[side] if len(runs) > 1 else style.ACCENT


def _format_steps(step_bin: int, series: Series) -> str:
    first = step_bin * series.width
    return f"steps {first:,} to {first + series.width - 1:,}" if series.width > 1 else f"step {first:,}"


def _step_range(runs: Sequence[Run]) -> list[float]:
    """Return the range of the step axis: up to the last checked step, with a small margin."""

    def end(series: Series, checked: Floats) -> int:
        return int(np.flatnonzero(checked).max(initial=0) + 1) * series.width

    last = max(end(run.tally.series, run.tally.series.by_step("batches")) for run in runs)
    return [-0.02 * last - 0.5, 1.02 * last - 0.5]


def _length_doublings(runs: Sequence[Run]) -> float:
    """Count how often the shortest sample's length doubles before it reaches the longest's."""
    ends = [max(length, 1) for run in runs for length in run.tally.length_range] or [1]
    return float(np.log2(max(ends) / min(ends)))
