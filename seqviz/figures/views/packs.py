"""Figures of a plan's packs, and of the work that they give the ranks.

The first `customdata` value of every point is its pack's number, so that a click can open the pack.
"""

import numpy as np
import plotly.graph_objects as go

from seqviz.analysis.cost import format_flops
from seqviz.analysis.planning.plans import Plan
from seqviz.core.layout import Modality
from seqviz.core.layout.naming import percent
from seqviz.core.run_lengths import Ints, offsets, run_starts
from seqviz.figures.kit import style

_HEIGHT = 290
MOST_BARS = 48
_MOST_SAMPLES = 2_000
_MOST_STEPS = 48
_MOST_CELLS = 4_096
_MARGIN = {"t": 28, "b": 40, "l": 50, "r": 4}


def packs_figure(plan: Plan, start: int = 0, marked: int | None = None) -> go.Figure:
    """Draw the packs from `start` on as stacks of their samples, coloured by modality. An arrow points at `marked`."""
    stop, figure = min(start + MOST_BARS, plan.packs), go.Figure()
    pack, tokens, owners = _stacks(plan, start, stop)
    tops = np.cumsum(tokens).reshape(tokens.shape)
    pack_bases = offsets(plan.pack_tokens[start:stop] + plan.pack_padding[start:stop])
    bases = tops - tokens - pack_bases[pack - start, None]  # [blocks, modalities]
    summaries = {
        number: f"Pack {number:,} · step {number // plan.ranks:,}, rank {number % plan.ranks:,}<br>"
        f"{percent(plan.pack_tokens[number], plan.budget)} full · {format_flops(plan.pack_flops[number])}"
        for number in range(start, stop)
    }
    for modality in Modality:
        rows = np.flatnonzero(tokens[:, modality])
        if len(rows):
            figure.add_bar(
                name=modality.label,
                x=pack[rows],
                y=tokens[rows, modality],
                base=bases[rows, modality],
                width=0.86,
                marker={"color": style.MODALITY_COLOURS[modality], "line": {"width": 0}},
                unselected_marker_opacity=1,
                customdata=[
                    [int(pack[row]), summaries[pack[row]], owners[row], int(tokens[row, modality])] for row in rows
                ],
                hovertemplate="%{customdata[1]}<br>%{customdata[2]}%{customdata[3]:,} "
                f"{modality.label} tokens<extra></extra>",
            )
    sample_starts = np.flatnonzero(bases[:, 0] > 0)
    figure.add_scatter(
        x=(pack[sample_starts, None] + np.array([-0.43, 0.43, np.nan])).ravel(),
        y=np.repeat(bases[sample_starts, 0], 3),
        mode="lines",
        line={"color": style.SEAM, "width": 1},
        hoverinfo="skip",
        showlegend=False,
    )
    figure.add_scatter(
        name="budget",
        x=[start - 0.5, stop - 0.5],
        y=[plan.budget] * 2,
        mode="lines",
        line={"color": style.ACCENT, "dash": "dash", "width": 1.5},
        hoverinfo="skip",
    )
    if marked is not None and start <= marked < stop:
        figure.add_annotation(x=marked, y=plan.budget, text="▼", showarrow=False, yshift=6, font_size=11)
    whole_steps = plan.ranks * -(-8 // plan.ranks)  # at least 8 packs, so that a tick falls on a step's first
    return style.styled(
        figure,
        _HEIGHT,
        barmode="overlay",
        showlegend=True,
        legend={"traceorder": "normal"},
        xaxis={
            "title": {"text": "pack", "standoff": 4},
            "dtick": min(whole_steps, 16) if stop - start > 16 else 1,
            "tickformat": ",",
        },
        yaxis={"title": {"text": "tokens", "standoff": 4}, "range": [0, 1.03 * plan.budget]},
        margin=_MARGIN,
    )


def _stacks(plan: Plan, start: int, stop: int) -> tuple[Ints, Ints, list[str]]:
    """List the blocks of these packs, from the bottom of each pack up.

    A block is one sample, or a pack's padding. Where samples are too many to draw, it is all the samples of a pack.

    Returns:
        Every block's pack, its tokens by modality ([blocks, modalities]), and the start of its hover text.
    """
    members = np.flatnonzero((plan.pack >= start) & (plan.pack < stop))
    members = members[np.argsort(plan.pack[members], kind="stable")]
    pieces, pack = plan.pieces[members], plan.pack[members]
    tokens, firsts = pieces.prices(plan.dataset).modalities, run_starts(pack)
    if len(members) > _MOST_SAMPLES:
        owners = [f"{count:,} samples: " for count in np.diff(firsts, append=len(pack))]
        tokens, pack = np.add.reduceat(tokens, firsts), pack[firsts]
    else:
        owners = [f"Sample {sample:,}: " for sample in pieces.sample]
    padding = np.zeros((stop - start, len(Modality)), dtype=np.int64)
    padding[:, Modality.PADDING] = plan.pack_padding[start:stop]
    padded = np.flatnonzero(plan.pack_padding[start:stop])
    pack, owners = np.append(pack, start + padded), owners + [""] * len(padded)
    order = np.argsort(pack, kind="stable")
    return pack[order], np.concatenate([tokens, padding[padded]])[order], [owners[row] for row in order]


def load_figure(plan: Plan, first_step: int = 0, marked: int | None = None) -> go.Figure:
    """Draw a heatmap of ranks by steps. A pack's colour is its FLOPs as a share of the largest in its step."""
    steps = min(max(_MOST_CELLS // plan.ranks, 1), _MOST_STEPS)
    flops = plan.step_flops[first_step : first_step + steps].T  # [ranks, steps]
    busy = flops / flops.max(axis=0)
    rank, step = (indexes.ravel() for indexes in np.indices(flops.shape))
    step = step + first_step
    figure = go.Figure()
    figure.add_heatmap(
        z=busy,
        x0=first_step,
        dx=1,
        y0=0,
        dy=1,
        zmin=min(0.5, np.floor(10 * busy.min()) / 10),
        zmax=1,
        xgap=1,
        ygap=int(plan.ranks <= 32),
        colorscale=[style.translucent(style.ACCENT, 0.06), style.ACCENT],
        colorbar={
            "title": {"text": "busy", "font": {"size": 13}},
            "tickformat": ".0%",
            "thickness": 10,
            "outlinewidth": 0,
        },
        hoverinfo="skip",
    )
    # A heatmap reports no clicks, so invisible markers lie over its cells.
    figure.add_scatter(
        x=step,
        y=rank,
        mode="markers",
        marker={"color": style.CLEAR, "size": 4},
        customdata=[
            [pack, share, format_flops(pack_flops)]
            for pack, share, pack_flops in zip(
                (step * plan.ranks + rank).tolist(), busy.ravel().tolist(), flops.ravel().tolist(), strict=True
            )
        ],
        hovertemplate="Pack %{customdata[0]:,} · step %{x:,}, rank %{y:,}<br>%{customdata[2]} · "
        "busy for %{customdata[1]:.1%} of the step<extra></extra>",
    )
    if marked is not None and 0 <= marked // plan.ranks - first_step < flops.shape[1]:
        figure.add_annotation(x=marked // plan.ranks, y=marked % plan.ranks, text="●", showarrow=False, font_size=11)
    plain = {"showgrid": False, "tickformat": ","}
    return style.styled(
        figure,
        _HEIGHT,
        showlegend=False,
        hoverdistance=60,
        xaxis=plain | _integer_axis("step", first_step - 0.5, first_step + flops.shape[1] - 0.5),
        yaxis=plain | _integer_axis("rank", plan.ranks - 0.5, -0.5),
        margin=_MARGIN,
    )


def _integer_axis(title: str, start: float, stop: float) -> dict[str, object]:
    """An axis with no ticks between whole numbers."""
    return {
        "title": {"text": title, "standoff": 4},
        "range": [start, stop],
        "dtick": 1 if abs(stop - start) <= 12 else None,
    }
