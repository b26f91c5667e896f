"""Where tokens lie along an axis.

"By token", all tokens are equally wide. "By segment", short segments are widened and long ones narrowed, so that a
caption of 20 tokens can be seen beside a clip of 40,000.
"""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from seqviz.core.layout import Layout, Modality
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Floats, Ints, ints, pixel_edges, run_starts

# Every bend is sent to the browser. Past this many, neighbouring segments share one slope.
_MOST_BENDS = 2048
# A modality is thin below this share of the axis, which is about six pixels of a mask in a laptop's window.
_THIN_SHARE = 0.015
# By segment, a modality with less than this share of the axis is widened.
_LEAST_MODALITY_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Scale:
    """A piecewise linear map from token indexes to coordinates on an axis. With no bends, all tokens are equally wide.

    The axis is always as long as the batch. It starts at −0.5, so that by token, token `i` is centred on `i`.

    Attributes:
        bends: The token edges at which the slope changes.
        places: How far along the axis those edges lie.
        segments: The edges of the runs of tokens that were sized separately.
    """

    bends: Ints = field(default_factory=lambda: ints([]))
    places: Floats = field(default_factory=lambda: np.zeros(0))
    segments: Ints = field(default_factory=lambda: ints([]))

    @property
    def by_segment(self) -> bool:
        return bool(len(self.bends))

    def place(self, edges: ArrayLike) -> Floats:
        """Convert token edges to coordinates on the axis. Edge `i` is the left side of token `i`."""
        edges = np.asarray(edges, dtype=np.float64)
        return (np.interp(edges, self.bends, self.places) if self.by_segment else edges) - 0.5

    def centre(self, tokens: ArrayLike) -> Floats:
        return self.place(np.add(tokens, 0.5))

    def range(self, span: Span) -> tuple[float, float]:
        start, stop = self.place(span).tolist()
        return start, stop

    def pixels_at(self, edges: ArrayLike, span: Span, pixels: int) -> Floats:
        """Convert token edges to pixels from the start of a view that shows `span` over `pixels` pixels."""
        start, stop = self.range(span)
        return (self.place(edges) - start) * (pixels / (stop - start))

    def pixel_edges(self, span: Span, pixels: int) -> Ints:
        """Cut a span into equally wide cells. Return the first token of every cell, and then the span's end.

        A token that is several cells wide appears several times.
        """
        inside = self.bends[(self.bends > span[0]) & (self.bends < span[1])]
        if not len(inside):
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
    """Give every run of alike tokens a width that grows with the logarithm of its length."""
    table = layout.segments
    first = run_starts(table.sample, table.split, table.kind, table.item, table.loss, np.isnan(table.timestep))
    edges = np.append(table.start[first], layout.length)
    length, modality = np.diff(edges), table.modality[first]
    # A longer run is still wider, and a lone special token gets less room than a caption.
    width = np.minimum(2 * length, 6 + np.log2(length))
    # An item that is cut into dozens of runs, as interleaved frames and actions are, would crowd out the caption.
    sample_and_kind = (table.sample[first] + 1) * len(layout.kinds) + table.kind[first]
    item_key = sample_and_kind * (table.item.max() + 1) + table.item[first]
    _, which, repeats = np.unique(item_key, return_inverse=True, return_counts=True)
    width /= repeats[which] ** 0.7
    share = np.bincount(modality, width)[modality] / width.sum()
    width *= np.where(modality == Modality.PADDING, 1, np.maximum(1, _LEAST_MODALITY_SHARE / share))
    places = np.append(0, np.cumsum(width))
    places *= layout.length / places[-1]
    places[-1] = layout.length
    stride = -(-len(length) // _MOST_BENDS)
    kept = np.append(np.arange(0, len(length), stride), len(length))
    return Scale(edges[kept], places[kept], edges)


def thin_modalities(layout: Layout) -> list[Modality]:
    """Find the modalities that are only a few pixels wide by token, and over twice as wide by segment.

    If there are any, figures open on the scale by segment.
    """
    present = [modality for modality in layout.modality_counts if modality is not Modality.PADDING]
    if len(present) < 2:
        return []
    table = layout.segments
    first = run_starts(table.modality)
    edges = np.append(table.start[first], layout.length)
    by_token, by_segment = np.diff(edges), np.diff(scale_of(layout, True).place(edges))
    thin: list[Modality] = []
    for modality in present:
        runs = table.modality[first] == modality
        widest = by_token[runs].max()
        if widest < _THIN_SHARE * layout.length and by_segment[runs].max() > 2 * widest:
            thin.append(modality)
    return thin
