"""Paints attention weights in a square of queries by keys, on a log scale."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from seqviz.core.layout import Layout
from seqviz.core.run_lengths import Ints, find_run
from seqviz.figures.kit import raster, style
from seqviz.figures.views.panes import Pane

if TYPE_CHECKING:
    from seqviz.analysis.attention.probe import Weights

# Viridis, with one stop for every power of ten from a millionth to one.
_STOP_COLOURS = ("#440154", "#443983", "#31688e", "#21918c", "#35b779", "#90d743", "#fde725")
_STOP_NAMES = ("≤ 10⁻⁶", "10⁻⁵", "10⁻⁴", "0.001", "0.01", "0.1", "1")
_DECADES = len(_STOP_COLOURS) - 1
_SHADES_A_DECADE = 12
_NO_WEIGHT, _NOT_RUN, _FIRST_SHADE = 0, 1, 2  # palette codes


def _palette() -> list[raster.Colour]:
    stops = np.array([style.rgb(colour) for colour in _STOP_COLOURS])
    decades = np.linspace(0, _DECADES, _DECADES * _SHADES_A_DECADE + 1)
    ramp = np.stack([np.interp(decades, range(len(stops)), channel) for channel in stops.T], axis=1)
    shades = [(red, green, blue, 255) for red, green, blue in ramp.round().astype(int).tolist()]
    return [(0, 0, 0, 0), (128, 134, 148, 50), *shades]


def weights_pane(layout: Layout, attend: "Callable[[Ints, Ints], Weights]") -> Pane:
    """Make a pane whose cells show the mean of their non-zero weights.

    A cell with no such weight is transparent, and a row whose queries were not computed is grey.
    """

    def paint(q_edges: Ints, k_edges: Ints) -> raster.Codes:
        weights = attend(q_edges, k_edges)
        mean = np.maximum(weights.total / np.maximum(weights.pairs, 1), 10.0**-_DECADES)
        shade = np.round((np.log10(mean) + _DECADES) * _SHADES_A_DECADE)
        codes = np.where(weights.pairs > 0, _FIRST_SHADE + shade, _NO_WEIGHT)
        queries_run = np.bincount(find_run(q_edges, weights.queries), minlength=len(codes))
        codes[queries_run == 0] = _NOT_RUN
        return codes.astype(np.uint8)

    return Pane(layout, paint, _palette(), list(zip(_STOP_NAMES, _STOP_COLOURS, strict=True)), costly=True)
