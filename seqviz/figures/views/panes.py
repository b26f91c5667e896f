"""What fills a square of queries by keys: a mask, or the difference of two."""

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
_LEAK = len(Modality) * raster.LEVELS
_OVERVIEW_PIXELS = 192


@dataclass(frozen=True, eq=False)
class Pane:
    layout: Layout
    paint: Callable[[Ints, Ints], raster.Codes]  # from the pixels' edges, for queries and for keys
    palette: Sequence[raster.Colour]
    legend: Sequence[tuple[str, str]]
    costly: bool = False  # too slow to paint whole, and so without an overview
    spell: Decode | None = None
    stressed: int | None = None  # the codes from this one on must be seen, however few their pixels
    _overviews: dict[Scale, str] = field(default_factory=dict, init=False)

    @property
    def overview(self) -> str:
        """In the scale that the batch opens in."""
        return self.overview_in(scale_of(self.layout, bool(thin_modalities(self.layout))))

    def overview_in(self, scale: Scale) -> str:
        """The whole pane, coarsely, as a data URI."""
        if scale not in self._overviews and not self.costly:
            edges = scale.pixel_edges((0, self.layout.length), _OVERVIEW_PIXELS)
            self._overviews[scale] = raster.data_uri(raster.painted(self.paint, edges, edges), self.palette)
        return self._overviews.get(scale, "")


def mask_pane(layout: Layout, mask: Mask, spell: Decode | None = None) -> Pane:
    """Allowed pairs take the colour of their key's modality, or red where they join two samples."""
    leaked = leaks(mask, layout)
    leaking = leaked.count() > 0
    modalities = _column_modalities(layout)

    def paint(q_edges: Ints, k_edges: Ints) -> raster.Codes:
        codes = raster.levels(mask.counts(q_edges, k_edges), q_edges, k_edges)
        codes += (codes > 0) * (modalities(k_edges) * raster.LEVELS).astype(np.uint8)
        if leaking:
            leak = raster.levels(leaked.counts(q_edges, k_edges), q_edges, k_edges)
            # A leak is often a sliver, and must not be faint.
            return np.where(leak > 0, _LEAK + np.maximum(leak, raster.LEVELS - 4), codes)
        return codes

    legend = [(modality.label, style.MODALITY_COLOURS[modality]) for modality in layout.modality_counts]
    return Pane(layout, paint, _MASK_PALETTE, legend + [("leak across samples", style.FAULT)] * leaking, spell=spell)


def _column_modalities(layout: Layout) -> Callable[[Ints], Ints]:
    """The modality with most tokens in each pixel. Taking the first token's would make stray stripes."""
    table, present = layout.segments, ints(list(layout.modality_counts))
    own = table.modality == present[:, None]
    before = np.cumsum(own * table.length, axis=1) - own * table.length

    def modalities(edges: Ints) -> Ints:
        segment = find_run(table.start, edges)
        counts = np.diff(before[:, segment] + own[:, segment] * (edges - table.start[segment]), axis=1)
        return present[counts.argmax(axis=0)]

    return modalities


def difference_pane(difference: MaskDifference, spell: Decode | None = None) -> Pane:
    """A pixel is solid if it holds any difference, and shows the larger if it holds both."""

    def paint(q_edges: Ints, k_edges: Ints) -> raster.Codes:
        only_a, only_b, both = difference.counts(q_edges, k_edges)
        larger = np.maximum(only_a, only_b)
        colour = (larger > 0).view(np.uint8) + (only_b > only_a).view(np.uint8)
        level = np.where(larger > 0, np.uint8(raster.LEVELS - 1), raster.levels(both, q_edges, k_edges))
        return colour * np.uint8(raster.LEVELS) + level

    legend = [("only A", style.ONLY_A), ("only B", style.ONLY_B), ("both", style.BOTH)]
    layout = difference.matching.union.layout
    return Pane(layout, paint, _DIFFERENCE_PALETTE, legend, spell=spell, stressed=raster.LEVELS)
