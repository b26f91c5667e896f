"""Panes: what is painted in a square of queries by keys, such as a mask or the difference of two masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from seqviz.analysis.compare.masks import MaskDifference
from seqviz.core.layout import Layout, Modality
from seqviz.core.masks import Mask
from seqviz.core.masks.leaks import leaks
from seqviz.core.run_lengths import Ints, find_run, ints
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.scale import Scale, scale_of, thin_modalities
from seqviz.figures.kit.ticks import Decode

_MASK_PALETTE = raster.shades([*(style.MODALITY_COLOURS[modality] for modality in Modality), style.FAULT])
_DIFFERENCE_PALETTE = [
    # What both allow is only the background of what differs.
    *((red, green, blue, alpha // 2) for red, green, blue, alpha in raster.shades([style.BOTH])),
    *raster.shades([style.ONLY_A, style.ONLY_B]),
]
_FIRST_LEAK_CODE = len(Modality) * raster.LEVELS
_OVERVIEW_PIXELS = 192


@dataclass(frozen=True, eq=False)
class Pane:
    """The content of one square, which can be painted at any zoom.

    Attributes:
        layout: The tokens along both of its axes.
        paint: Takes the cells' edges along the queries and along the keys, and returns the cells' palette codes.
        palette: RGBA colours.
        legend: Pairs of a name and a colour.
        costly: Whether it is too slow to paint whole. It then has no overview.
        decode: Decodes tokens into words, for ticks and hover labels.
        stressed: Codes from this one on must be visible, however few cells have them.
    """

    layout: Layout
    paint: Callable[[Ints, Ints], raster.Codes]
    palette: Sequence[raster.Colour]
    legend: Sequence[tuple[str, str]]
    costly: bool = False
    decode: Decode | None = None
    stressed: int | None = None
    _overviews: dict[Scale, str] = field(default_factory=dict, init=False)

    @property
    def overview(self) -> str:
        """A thumbnail of the whole pane, on the scale that the batch opens in."""
        return self.overview_in(scale_of(self.layout, bool(thin_modalities(self.layout))))

    def overview_in(self, scale: Scale) -> str:
        """Return a thumbnail of the whole pane as a data URI, or "" if the pane is costly."""
        if scale not in self._overviews and not self.costly:
            edges = scale.pixel_edges((0, self.layout.length), _OVERVIEW_PIXELS)
            self._overviews[scale] = raster.data_uri(raster.painted(self.paint, edges, edges), self.palette)
        return self._overviews.get(scale, "")


def mask_pane(layout: Layout, mask: Mask, decode: Decode | None = None) -> Pane:
    """Make the pane of a mask. An allowed pair has the colour of its key's modality, or red if it joins two samples."""
    leaked = leaks(mask, layout)
    leaking = leaked.count() > 0
    modalities = _column_modalities(layout)

    def paint(q_edges: Ints, k_edges: Ints) -> raster.Codes:
        codes = raster.levels(mask.counts(q_edges, k_edges), q_edges, k_edges)
        codes += (codes > 0) * (modalities(k_edges) * raster.LEVELS).astype(np.uint8)
        if leaking:
            leak = raster.levels(leaked.counts(q_edges, k_edges), q_edges, k_edges)
            # A leak is often a sliver, and must not be faint.
            return np.where(leak > 0, _FIRST_LEAK_CODE + np.maximum(leak, raster.LEVELS - 4), codes)
        return codes

    legend = [(modality.label, style.MODALITY_COLOURS[modality]) for modality in layout.modality_counts]
    if leaking:
        legend.append(("leak across samples", style.FAULT))
    return Pane(layout, paint, _MASK_PALETTE, legend, decode=decode)


def _column_modalities(layout: Layout) -> Callable[[Ints], Ints]:
    """Make a function that finds the commonest modality between every two edges.

    Taking the modality of a pixel's first token would be simpler, but would draw stray stripes.
    """
    table, present = layout.segments, ints(list(layout.modality_counts))
    is_modality = table.modality == present[:, None]  # [modalities, segments]
    lengths = is_modality * table.length
    before = np.cumsum(lengths, axis=1) - lengths  # the modality's tokens before every segment

    def modalities(edges: Ints) -> Ints:
        segment = find_run(table.start, edges)
        counts = np.diff(before[:, segment] + is_modality[:, segment] * (edges - table.start[segment]), axis=1)
        return present[counts.argmax(axis=0)]

    return modalities


def difference_pane(difference: MaskDifference, decode: Decode | None = None) -> Pane:
    """Make the pane of two masks' difference. A cell with any difference is solid, in the colour of the larger side."""

    def paint(q_edges: Ints, k_edges: Ints) -> raster.Codes:
        only_a, only_b, both = difference.counts(q_edges, k_edges)
        larger = np.maximum(only_a, only_b)
        colour = (larger > 0).view(np.uint8) + (only_b > only_a).view(np.uint8)  # 0: both, 1: only A, 2: only B
        level = np.where(larger > 0, np.uint8(raster.LEVELS - 1), raster.levels(both, q_edges, k_edges))
        return colour * np.uint8(raster.LEVELS) + level

    legend = [("only A", style.ONLY_A), ("only B", style.ONLY_B), ("both", style.BOTH)]
    layout = difference.matching.union.layout
    return Pane(layout, paint, _DIFFERENCE_PALETTE, legend, decode=decode, stressed=raster.LEVELS)
