"""Filled shapes, and the ribbons that are made of them."""

from collections.abc import Iterable, Sequence

import numpy as np

from seqviz.figures.kit.picture import Json

Range = tuple[float, float]


def outline_trace(x: Sequence[float | None], y: Sequence[float | None], colour: str, line: float = 0) -> Json:
    """Draw filled polygons. In `x` and `y`, None separates one polygon from the next."""
    look = {"fill": "toself", "fillcolor": colour, "line": {"width": line, "color": colour}}
    return {"type": "scatter", "mode": "lines", "x": x, "y": y, "hoverinfo": "skip", "showlegend": False} | look


def ribbons_trace(ends: Iterable[tuple[Range, Range]], down: Range, colour: str) -> Json:
    """Draw curved ribbons. Each pair in `ends` is an x range at the top and the x range that it joins at the bottom.

    `down` is the y of the top and the y of the bottom.
    """
    along = np.linspace(0, 1, 14)
    eased = along**2 * (3 - 2 * along)  # smoothstep, so that a ribbon is vertical at both ends
    heights = (down[0] + along * (down[1] - down[0])).round(4).tolist()
    x: list[float | None] = []
    y: list[float | None] = []
    for top, bottom in ends:
        left, right = np.add(top, eased[:, None] * np.subtract(bottom, top)).round(4).T.tolist()
        x += [*left, *right[::-1], None]
        y += [*heights, *heights[::-1], None]
    return outline_trace(x, y, colour)
