"""What the audio figure is drawn with. Both axes count pixels of the figure at its usual width, y from the top."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqviz.core.layout import Modality
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import Range
from seqviz.figures.kit.picture import Json

WIDTH = 1040
GAP = 28  # between clips that stand side by side
SOUND = style.MODALITY_COLOURS[Modality.SOUND]
NO_LOSS = "#e8e9ec"
LOSS = style.ACCENT

_PIXELS_A_CHARACTER = 5.4
_THINNEST = 1.5


class Box(NamedTuple):
    """Its colour is opaque, so that its label reads in both themes."""

    across: Range
    down: Range
    colour: str
    labels: Sequence[str] = ()  # the first that fits is shown
    hover: str = ""


def box_traces(boxes: Sequence[Box]) -> list[Json]:
    """A trace for each colour, since Plotly checks a list of colours slowly. Marks of loss lie on top."""
    colours = sorted(dict.fromkeys(box.colour for box in boxes), key=LOSS.__eq__)
    return [_bars([box for box in boxes if box.colour == colour], colour) for colour in colours]


def _bars(boxes: Sequence[Box], colour: str) -> Json:
    widths = [max(_THINNEST, box.across[1] - box.across[0]) for box in boxes]
    heights = [box.down[1] - box.down[0] for box in boxes]
    return {
        "type": "bar",
        "orientation": "h",
        "base": [round(box.across[0], 2) for box in boxes],
        "x": [round(width, 2) for width in widths],
        "y": [sum(box.down) / 2 for box in boxes],
        "width": heights,
        "marker": {
            "color": colour,
            "line": {
                "color": style.SEAM,
                "width": [int(min(sides) > 5) for sides in zip(widths, heights, strict=True)],
            },
        },
        "text": [
            next((label for label in box.labels if len(label) * _PIXELS_A_CHARACTER <= width and height >= 12), "")
            for box, width, height in zip(boxes, widths, heights, strict=True)
        ],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "constraintext": "none",
        "textangle": 0,
        "textfont": {"size": 10.5, "color": style.ink(colour)},
        "hovertext": [box.hover for box in boxes],
        "hoverinfo": ["text" if box.hover else "skip" for box in boxes],
        "showlegend": False,
    }


def note(text: str, x: float, y: float, anchor: str = "left", size: float = 12) -> Json:
    return {"text": text, "x": x, "y": y, "xanchor": anchor, "showarrow": False, "font": {"size": size}}


def fitting(titles: Sequence[str], width: float) -> str:
    """The first that fits, or else the last."""
    return next((title for title in titles if len(title) * _PIXELS_A_CHARACTER <= width), titles[-1])


def side_by_side(widths: Sequence[float], left: float = 0) -> list[Range]:
    ends = left + np.cumsum(np.add(widths, GAP)) - GAP
    return [(end - width, end) for end, width in zip(ends.tolist(), widths, strict=True)]
