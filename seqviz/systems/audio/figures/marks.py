"""The boxes and annotations that the audio figure is drawn with.

Both axes count pixels of the figure at its usual width, and y counts from the top.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqviz.core.layout import Modality
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import Range
from seqviz.figures.kit.picture import Json

WIDTH = 1040
GAP = 28  # between clips that stand side by side
SOUND_COLOUR = style.MODALITY_COLOURS[Modality.SOUND]
LOSS_COLOUR = style.ACCENT
NO_LOSS_COLOUR = "#e8e9ec"

_CHARACTER_WIDTH = 5.4
_MIN_BOX_WIDTH = 1.5
_MIN_LABELLED_HEIGHT = 12
_MAX_SIZE_WITHOUT_OUTLINE = 5


class Box(NamedTuple):
    """A filled rectangle with a label inside."""

    x_range: Range
    y_range: Range
    colour: str  # opaque, so that the label is readable in both the light and the dark theme
    labels: Sequence[str] = ()  # longest first; the first that fits is shown
    hover: str = ""


def box_traces(boxes: Sequence[Box]) -> list[Json]:
    """Return one bar trace for every colour, because Plotly is slow to validate a trace with a list of colours."""
    colours = list(dict.fromkeys(box.colour for box in boxes))
    # The marks of loss are drawn last, so that they lie on top of their cells.
    colours.sort(key=lambda colour: colour == LOSS_COLOUR)
    return [_bar_trace([box for box in boxes if box.colour == colour], colour) for colour in colours]


def _bar_trace(boxes: Sequence[Box], colour: str) -> Json:
    widths = [max(_MIN_BOX_WIDTH, box.x_range[1] - box.x_range[0]) for box in boxes]
    heights = [box.y_range[1] - box.y_range[0] for box in boxes]
    outline_widths, labels = [], []
    for box, width, height in zip(boxes, widths, heights, strict=True):
        outline_widths.append(1 if min(width, height) > _MAX_SIZE_WITHOUT_OUTLINE else 0)
        labels.append(first_that_fits(box.labels, width) if height >= _MIN_LABELLED_HEIGHT else "")
    # For horizontal bars, Plotly's `x` is a bar's length and its `width` is the bar's height.
    return {
        "type": "bar",
        "orientation": "h",
        "base": [round(box.x_range[0], 2) for box in boxes],
        "x": [round(width, 2) for width in widths],
        "y": [middle(box.y_range) for box in boxes],
        "width": heights,
        "marker": {"color": colour, "line": {"color": style.SEAM, "width": outline_widths}},
        "text": labels,
        "textposition": "inside",
        "insidetextanchor": "middle",
        "constraintext": "none",
        "textangle": 0,
        "textfont": {"size": 10.5, "color": style.ink(colour)},
        "hovertext": [box.hover for box in boxes],
        "hoverinfo": ["text" if box.hover else "skip" for box in boxes],
        "showlegend": False,
    }


def annotation(text: str, x: float, y: float, anchor: str = "left", size: float = 12) -> Json:
    return {"text": text, "x": x, "y": y, "xanchor": anchor, "showarrow": False, "font": {"size": size}}


def first_that_fits(texts: Sequence[str], width: float, default: str = "") -> str:
    return next((text for text in texts if len(text) * _CHARACTER_WIDTH <= width), default)


def middle(extent: Range) -> float:
    return (extent[0] + extent[1]) / 2


def side_by_side(widths: Sequence[float], left: float = 0) -> list[Range]:
    """Return the x ranges of items of these widths, laid out from `left` with a `GAP` between them."""
    rights = left + np.cumsum(np.add(widths, GAP)) - GAP
    return [(right - width, right) for right, width in zip(rights.tolist(), widths, strict=True)]
