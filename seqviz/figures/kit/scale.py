"""Where tokens lie along an axis: evenly, or by segment, so that a caption can be read beside a clip."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from seqviz.core.layout import Layout, Modality
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Floats, Ints, ints, pixel_edges, run_starts

# Every bend is sent to the browser. Past this many, neighbouring segments share one slope.
_MOST_BENDS = 2048
# Of the axis: about six pixels of a mask in a laptop's window.
_THIN = 0.015
_LEAST_FOR_A_MODALITY = 0.1


@dataclass(frozen=True, eq=False)
class Scale:
    """Linear between its `bends`, which are token edges that lie at `places`. Without bends, tokens lie evenly.

    The whole axis is as long as the batch in either case, and starts at −0.5 so that even tokens are centred on
    their indexes. `segments` are the edges of the runs that were given a width of their own.
    """

    bends: Ints = field(default_factory=lambda: ints([]))
    places: Floats = field(default_factory=lambda: np.zeros(0))
    segments: Ints = field(default_factory=lambda: ints([]))

    @property
    def by_segment(self) -> bool:
        return bool(len(self.bends))

    def place(self, edges: ArrayLike) -> Floats:
        """The axis's coordinates of these token edges."""
        edges = np.asarray(edges, dtype=np.float64)
        return (np.interp(edges, self.bends, self.places) if self.by_segment else edges) - 0.5

    def centre(self, tokens: ArrayLike) -> Floats:
        return self.place(np.add(tokens, 0.5))

    def range(self, span: Span) -> tuple[float, float]:
        start, stop = self.place(span).tolist()
        return start, stop

    def pixels_at(self, edges: ArrayLike, span: Span, pixels: int) -> Floats:
        """How far into a view of this many pixels these token edges lie."""
        start, stop = self.range(span)
        return (self.place(edges) - start) * (pixels / (stop - start))

    def pixel_edges(self, span: Span, pixels: int) -> Ints:
        """The first token of each equally wide cell, then the span's end. A token of several cells repeats."""
        if not self.by_segment or not len(inside := self.bends[(self.bends > span[0]) & (self.bends < span[1])]):
            return pixel_edges(*span, max(1, min(pixels, span[1] - span[0])))
        places = np.linspace(*self.range(span), max(1, pixels) + 1) + 0.5
        edges = np.clip(ints(np.interp(places, self.places, self.bends)), span[0], span[1] - 1)
        # Segments start on a whole pixel, so that none is tinted by its neighbour.
        edges[ints(np.round(self.pixels_at(inside, span, pixels)))] = inside
        edges[[0, -1]] = span
        # The last cell of a wide token must not take in the many thin ones after it, or all its cells would.
        edges[1:-1] += (edges[1:-1] == edges[:-2]) & (edges[2:] > edges[1:-1] + 1)
        return edges


BY_TOKEN = Scale()
_scales: WeakKeyDictionary[Layout, Scale] = WeakKeyDictionary()


def scale_of(layout: Layout, by_segment: bool) -> Scale:
    if not by_segment or not layout.length:
        return BY_TOKEN
    if layout not in _scales:
        _scales[layout] = _segment_scale(layout)
    return _scales[layout]


def _segment_scale(layout: Layout) -> Scale:
    table = layout.segments
    first = run_starts(table.sample, table.split, table.kind, table.item, table.loss, np.isnan(table.timestep))
    edges = np.append(table.start[first], layout.length)
    length, modality = np.diff(edges), table.modality[first]
    # Longer is still wider, and a lone special token does not take a caption's room.
    width = np.minimum(2 * length, 6 + np.log2(length))
    # The frames and actions of supertokens take turns dozens of times, and would crowd out the caption.
    item = ((table.sample[first] + 1) * len(layout.kinds) + table.kind[first]) * (table.item.max() + 1)
    _, which, repeats = np.unique(item + table.item[first], return_inverse=True, return_counts=True)
    width /= repeats[which] ** 0.7
    share = np.bincount(modality, width)[modality] / width.sum()
    width *= np.where(modality == Modality.PADDING, 1, np.maximum(1, _LEAST_FOR_A_MODALITY / share))
    places = np.append(0, np.cumsum(width))
    places *= layout.length / places[-1]
    places[-1] = layout.length
    kept = np.append(np.arange(0, len(length), -(-len(length) // _MOST_BENDS)), len(length))
    return Scale(edges[kept], places[kept], edges)


def thin_modalities(layout: Layout) -> list[Modality]:
    """Those that are nowhere more than a few pixels wide by token, and that the other scale shows better."""
    present = [modality for modality in layout.modality_counts if modality is not Modality.PADDING]
    if len(present) < 2:
        return []
    table = layout.segments
    first = run_starts(table.modality)
    edges = np.append(table.start[first], layout.length)
    even, widened = np.diff(edges), np.diff(scale_of(layout, True).place(edges))
    return [
        modality
        for modality in present
        if (widest := even[own := table.modality[first] == modality].max()) < _THIN * layout.length
        and widened[own].max() > 2 * widest
    ]
