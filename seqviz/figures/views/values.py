"""Shows the ids, labels and positions of a few neighbouring tokens, as a grid of numbers."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout import Layout
from seqviz.core.layout.rotary import axis_names
from seqviz.core.layout.summary import token_table
from seqviz.core.run_lengths import find_run
from seqviz.figures.kit import style
from seqviz.figures.views.tracks import LEFT, RIGHT

# The token table's columns that are shown beside the positions, and their labels.
_LABELS = {"sample": "sample", "id": "id", "label": "must predict"}
_CHARACTERS_ACROSS = 80
_MOST_TOKENS = 20
_TOKENS_BEFORE = 3
_LINE_HEIGHT = 26  # pixels


def values_figure(layout: Layout, focus: int, marked: Sequence[int] = (), *, positions: bool = True) -> go.Figure:
    """Show the tokens from a little before `focus`, for as much of its row as fits. Marked tokens are red."""
    row = int(find_run(layout.row_offsets[:-1], focus))
    row_start, row_stop = layout.row_offsets[row : row + 2].tolist()
    table_start = max(row_start, focus - _MOST_TOKENS)
    table = token_table(layout, table_start, min(row_stop, focus + _MOST_TOKENS), positions=positions)
    labels = _LABELS | {axis: axis for axis in axis_names(layout.position_rows)}
    cells = {label: [_format_value(value) for value in table[name]] for name, label in labels.items() if name in table}
    widest = max(len(str(table["index"][-1] - row_start)), *(len(cell) for line in cells.values() for cell in line))
    count = min(_MOST_TOKENS, _CHARACTERS_ACROSS // (widest + 1))
    start = max(row_start, min(focus - _TOKENS_BEFORE, row_stop - count)) - table_start
    shown = slice(start, start + count)
    index = table["index"][shown]
    faulty, fill = np.isin(index, marked).astype(int), style.translucent(style.FAULT, 0.25)
    column_labels, row_labels = [str(token - row_start) for token in index.tolist()], [f"{label}  " for label in cells]
    # A heatmap's text would not take the theme's colour, so a scatter trace writes the numbers.
    numbers = go.Scatter(
        x=column_labels * len(row_labels),
        y=[label for label in row_labels for _ in column_labels],
        text=[cell for line in cells.values() for cell in line[shown]],
        mode="text",
        textfont={"size": 12},
        hoverinfo="skip",
    )
    grid = go.Heatmap(
        x=column_labels,
        y=row_labels,
        z=[faulty.tolist()] * len(cells),
        colorscale=[(0, style.FAINT), (1, fill)],
        zmin=0,
        zmax=1,
        xgap=2,
        ygap=2,
        showscale=False,
        hoverinfo="skip",
    )
    title = f"token in row {row:,}" if len(layout.row_lens) > 1 else "token index"
    return style.styled(
        go.Figure([grid, numbers]),
        _LINE_HEIGHT * len(cells) + 52,
        showlegend=False,
        margin={"l": LEFT, "r": RIGHT, "t": 4, "b": 48},
        xaxis={
            "type": "category",
            "title": {"text": title, "standoff": 4},
            "fixedrange": True,
            "tickangle": 0,
            "range": [-0.5, len(column_labels) - 0.5],
            "showgrid": False,
        },
        yaxis={"range": [len(row_labels) - 0.5, -0.5], "fixedrange": True, "showgrid": False},
    )


def _format_value(value: object) -> str:
    if value is None:
        return "–"
    return f"{value:.8g}" if isinstance(value, float | np.floating) else str(value)
