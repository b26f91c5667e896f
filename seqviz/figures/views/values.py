"""The numbers of a few neighbouring tokens, as a grid."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout import Layout
from seqviz.core.layout.rotary import AXES
from seqviz.core.layout.summary import token_table
from seqviz.core.run_lengths import find_run
from seqviz.figures.kit import style
from seqviz.figures.views.tracks import LEFT, RIGHT

_NAMES = {"sample": "sample", "id": "id", "label": "must predict", "position": "position", **{a: a for a in AXES}}
_CHARACTERS_ACROSS = 80
_MOST_TOKENS, _BEFORE, _LINE = 20, 3, 26


def values_figure(layout: Layout, focus: int, marked: Sequence[int] = (), *, positions: bool = True) -> go.Figure:
    """From a little before `focus`, for as many tokens of its row as fit. Marked tokens are red."""
    row = int(find_run(layout.row_offsets[:-1], focus))
    first, last = layout.row_offsets[row : row + 2].tolist()
    near = max(first, focus - _MOST_TOKENS)
    table = token_table(layout, near, min(last, focus + _MOST_TOKENS), positions=positions)
    cells = {label: [_spelt(value) for value in table[name]] for name, label in _NAMES.items() if name in table}
    widest = max(len(str(table["index"][-1] - first)), *(len(cell) for line in cells.values() for cell in line))
    count = min(_MOST_TOKENS, _CHARACTERS_ACROSS // (widest + 1))
    start = max(first, min(focus - _BEFORE, last - count)) - near
    shown = slice(start, start + count)
    index = table["index"][shown]
    faulty, fill = np.isin(index, marked).astype(int), style.translucent(style.FAULT, 0.25)
    across, down = [str(token - first) for token in index.tolist()], [f"{label}  " for label in cells]
    # A heatmap's own text would not take the theme's colour.
    numbers = go.Scatter(
        x=across * len(down),
        y=[label for label in down for _ in across],
        text=[cell for line in cells.values() for cell in line[shown]],
        mode="text",
        textfont={"size": 12},
        hoverinfo="skip",
    )
    grid = go.Heatmap(
        x=across,
        y=down,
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
        _LINE * len(cells) + 52,
        showlegend=False,
        margin={"l": LEFT, "r": RIGHT, "t": 4, "b": 48},
        xaxis={
            "type": "category",
            "title": {"text": title, "standoff": 4},
            "fixedrange": True,
            "tickangle": 0,
            "range": [-0.5, len(across) - 0.5],
            "showgrid": False,
        },
        yaxis={"range": [len(down) - 0.5, -0.5], "fixedrange": True, "showgrid": False},
    )


def _spelt(value: object) -> str:
    return "–" if value is None else f"{value:.8g}" if isinstance(value, float | np.floating) else str(value)
