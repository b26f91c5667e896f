"""Attention weights as a pane of the mask map."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from seqviz.core.layout import Layout
from seqviz.core.run_lengths import Ints, find_run
from seqviz.figures.kit import raster, style
from seqviz.figures.views.panes import Pane

if TYPE_CHECKING:
    from seqviz.analysis.attention.probe import Weights

# Viridis, a decade to a stop, from a millionth to one.
_STOPS = np.array([style.rgb(c) for c in ("#440154", "#443983", "#31688e", "#21918c", "#35b779", "#90d743", "#fde725")])
_DECADES, _SHADES_A_DECADE = len(_STOPS) - 1, 12
_SHADES = _DECADES * _SHADES_A_DECADE + 1
_RAMP = np.stack([np.interp(np.linspace(0, _DECADES, _SHADES), range(len(_STOPS)), stop) for stop in _STOPS.T], axis=1)
_PALETTE = [(0, 0, 0, 0), (128, 134, 148, 50), *((r, g, b, 255) for r, g, b in _RAMP.round().astype(int).tolist())]
_NAMES = ("≤ 10⁻⁶", "10⁻⁵", "10⁻⁴", "0.001", "0.01", "0.1", "1")


def weights_pane(layout: Layout, attend: "Callable[[Ints, Ints], Weights]") -> Pane:
    """A pixel shows the mean of its weights above zero. It is clear if it has none, and grey if not run."""

    def paint(q_edges: Ints, k_edges: Ints) -> raster.Codes:
        weights = attend(q_edges, k_edges)
        mean = np.maximum(weights.total / np.maximum(weights.pairs, 1), 10.0**-_DECADES)
        codes = np.where(weights.pairs > 0, 2 + np.round((np.log10(mean) + _DECADES) * _SHADES_A_DECADE), 0)
        codes[np.bincount(find_run(q_edges, weights.queries), minlength=len(codes)) == 0] = 1
        return codes.astype(np.uint8)

    legend = [(name, style.hex_colour(stop)) for name, stop in zip(_NAMES, _STOPS.tolist(), strict=True)]
    return Pane(layout, paint, _PALETTE, legend, costly=True)
