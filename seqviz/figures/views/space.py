"""Figures of mRoPE positions in space: over the patches of one frame, and as points in three dimensions."""

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout import Layout, Modality
from seqviz.core.layout.items import Item
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import find_run, ints
from seqviz.figures.kit import style
from seqviz.figures.kit.picture import axis_id, axis_key
from seqviz.figures.views.positions import Positions
from seqviz.figures.views.tracks import heading

_MOST_POINTS = 6_000
_MOST_CELLS = 128


def grid_figure(layout: Layout, item: Item, frame: int) -> go.Figure:
    """Draw a heatmap of each position row over one frame's patches. All the item's frames share the colour range."""
    step = -(-max(item.height, item.width) // _MOST_CELLS)
    rows, columns = np.arange(0, item.height, step), np.arange(0, item.width, step)
    indexes = item.index_of((frame * item.height + rows[:, None]) * item.width + columns)
    values = layout.positions(layout.tokens(indexes.reshape(-1))).astype(np.float64)
    # The item's first and last tokens stretch the colour range over all its frames.
    ends = np.concatenate([values, layout.positions(layout.tokens(item.index_of(ints([0, item.size - 1]))))], axis=1)
    figure, names = go.Figure(), Positions(layout).names
    share = 1 / max(3, len(names))  # of the figure's width, for each heatmap with its colour bar
    for row, name in enumerate(names):
        x, y, left = axis_id("x", row + 1), axis_id("y", row + 1), row * share
        right = left + share - 0.078
        low, high = float(ends[row].min()), float(ends[row].max())
        colour_range = (low - 1, high + 1) if low == high else (low, high)
        constant = np.ptp(values[row]) == 0
        figure.add_heatmap(
            x=columns,
            y=rows,
            z=values[row].reshape(indexes.shape),
            zmin=colour_range[0],
            zmax=colour_range[1],
            colorscale=style.SEQUENTIAL,
            colorbar={
                "x": right,
                "thickness": 10,
                "tickformat": ",.7~g",
                "tickfont_size": 11,
                "outlinewidth": 0,
            },
            texttemplate="%{z:,.7~g}" if indexes.size <= 64 and (len(columns) <= 4 or high < 100) else None,
            xgap=int(indexes.size <= 256),
            ygap=int(indexes.size <= 256),
            hovertemplate=f"row %{{y}}, column %{{x}}<br>{name} %{{z:,.9~g}}<extra></extra>",
            xaxis=x,
            yaxis=y,
        )
        title = (
            f"{name} = {values[row][0]:,.9g}"
            if constant
            else f"{name}: {values[row].min():,.9g} to {values[row].max():,.9g}"
        )
        figure.add_annotation(heading(title, left + 0.02, 1))
        axis = {"showgrid": False, "tickfont_size": 11, "fixedrange": True}
        figure.update_layout(
            {
                axis_key(x): axis
                | {"domain": [left + 0.02, right], "anchor": y, "title": "column", "dtick": -(-item.width // 8)},
                axis_key(y): axis
                | {"autorange": "reversed", "anchor": x, "title": "" if row else "row", "dtick": -(-item.height // 6)}
                | {"showticklabels": not row},  # in a narrow window they would run into the colour bar before them
            }
        )
    return style.styled(figure, height=250, margin={"l": 30, "r": 0, "t": 26, "b": 40})


def space_figure(source: Positions, span: Span) -> go.Figure:
    """Plot a span's tokens as points on the first three axes of their positions. Large grids are thinned evenly."""
    layout, table = source.layout, source.layout.segments
    first, last = find_run(table.start, [span[0], span[1] - 1])
    chosen = []
    segments = np.arange(first, last + 1)[:500]
    for segment in segments.tolist():
        shape = (
            -(-table.length[segment] // (table.height[segment] * table.width[segment])),
            table.height[segment],
            table.width[segment],
        )
        wanted = max(60, _MOST_POINTS * table.length[segment] // (span[1] - span[0]))
        # Keep `side` evenly spaced points along every axis, with the least `side` that gives enough points.
        side = 1
        while np.prod(np.minimum(shape, side)) < min(wanted, table.length[segment]):
            side += 1
        axes = [np.unique(np.linspace(0, size - 1, min(size, side)).astype(np.int64)) for size in shape]
        places = np.ravel_multi_index(np.ix_(*axes), shape).reshape(-1)
        chosen.append(table.start[segment] + places[places < table.length[segment]])
    tokens = layout.tokens(np.concatenate(chosen))
    time, height, width = source.at(tokens)[:3]
    names = source.names
    figure = go.Figure()
    for code in np.unique(table.modality[tokens.segment]).tolist():
        in_modality = table.modality[tokens.segment] == code
        figure.add_scatter3d(
            x=time[in_modality],
            y=width[in_modality],
            z=height[in_modality],
            mode="markers",
            name=Modality(code).label,
            marker={"size": 2 if in_modality.sum() > 500 else 4, "color": style.MODALITY_COLOURS[Modality(code)]},
            customdata=tokens.index[in_modality],
            hovertemplate=f"token %{{customdata:,}}<br>{names[0]} %{{x:.6~g}}, {names[1]} %{{z}}, {names[2]} %{{y}}"
            "<extra></extra>",
        )
    wall = {"showbackground": False, "gridcolor": style.LINE, "zeroline": False}
    scene = {
        "xaxis": wall | {"title": source.label(0)},
        "yaxis": wall | {"title": names[2]},
        "zaxis": wall | {"title": names[1], "autorange": "reversed"},
        "aspectratio": {"x": 2.2, "y": 1, "z": 0.8},
        "camera": {"eye": {"x": -1.15, "y": -2.0, "z": 0.5}, "center": {"z": -0.2}},
    }
    margin = {"l": 0, "r": 0, "t": 30, "b": 0}
    return style.styled(figure, height=560, scene=scene, showlegend=True, legend_itemsizing="constant", margin=margin)
