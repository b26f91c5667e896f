"""Ordinary Plotly figures for notebooks and scripts. Each takes whatever `seqviz.check` takes."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from seqviz.analysis.compare.changes import Comparison
from seqviz.core.batch import Batch, Layer
from seqviz.core.layout import Document, Kind, Modality, Mode, Segment, Split, build_layout
from seqviz.core.masks import Mask
from seqviz.core.masks.choosing import is_block_mask
from seqviz.core.masks.mask import Span, checked_span
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.picture import edges_for
from seqviz.figures.views.comparison import SideBySide
from seqviz.figures.views.mask import mask_picture
from seqviz.figures.views.panes import mask_pane
from seqviz.figures.views.positions import Positions, sequence_picture
from seqviz.figures.views.tracks import tracks_picture
from seqviz.formats.opening import as_batch


def mask_figure(
    source: Any,
    *,
    layer: int = 0,
    q: Span | None = None,
    k: Span | None = None,
    size: int = 720,
    length: int | None = None,
) -> go.Figure:
    """A layer's applied mask, or any mask, drawn for these spans. `size` is the figure's side in pixels.

    A mask_mod needs `length`.
    """
    if (mask := _bare_mask(source, length)) is not None:
        tokens = Segment(Kind(Modality.TOKENS, "tokens", "token"), mask.length)
        layout = build_layout([Document([Split(Mode.FULL, [tokens])])])
    else:
        batch = as_batch(source)
        layout, mask = batch.layout, batch.mask(layer)
    rows, columns = checked_span(q, mask.length, "q"), checked_span(k, mask.length, "k")
    return mask_picture([mask_pane(layout, mask)], rows, columns, size, size).figure()


def layout_figure(batch: Any, *, span: Span | None = None, width: int = 1000) -> go.Figure:
    """Tracks for sample, split, modality, frame, noise, loss and timestep."""
    batch = as_batch(batch)
    return tracks_picture([batch.layout], checked_span(span, batch.layout.length, "span"), width).figure()


def positions_figure(batch: Any, *, span: Span | None = None, width: int = 1000) -> go.Figure:
    """The position rows along the sequence, less the margin after the text."""
    batch = as_batch(batch)
    source = Positions.of(batch)
    return sequence_picture([source], checked_span(span, batch.layout.length, "span"), width).figure()


def compare_figure(a: Any, b: Any, *, layer: int = 0, width: int = 1200) -> go.Figure:
    """Both applied masks and their difference. A mask that comes alone is laid over the other side's tokens."""
    a, b = _sides(a, b)
    whole = (0, a.layout.length)
    return SideBySide(Comparison(a, b, layer, layer), (a.name, b.name)).masks(whole, whole, width, width).figure()


def mask_png(mask: Any, size: int = 512, *, length: int | None = None) -> bytes:
    """The bare mask as a PNG of `size` pixels a side, clear where no pair is allowed."""
    mask = _bare_mask(mask, length) or as_batch(mask).mask()
    whole = checked_span(None, mask.length, "mask")
    edges = edges_for(whole, size)
    codes = raster.levels(mask.counts(edges, edges), edges, edges)
    if len(codes) < size:
        cell = np.arange(size) * len(codes) // size
        codes = codes[cell][:, cell]
    return raster.png(codes, raster.shades([style.ACCENT]))


def _bare_mask(thing: Any, length: int | None) -> Mask | None:
    """None for whatever is no mask, or is a mask_mod with no length."""
    if is_block_mask(thing):
        return Mask.from_block_mask(thing)
    if hasattr(thing, "ndim"):
        return Mask.from_dense(thing)
    if callable(thing) and length is not None:
        return Mask.from_mask_mod(thing, length)
    return thing if isinstance(thing, Mask) else None


def _sides(a: Any, b: Any) -> tuple[Batch, Batch]:
    def is_bare(thing: Any) -> bool:
        return isinstance(thing, Mask) or is_block_mask(thing) or hasattr(thing, "ndim") or callable(thing)

    if (is_bare(a) and not is_bare(b)) or (callable(a) and not callable(b)):
        second, first = _sides(b, a)
        return first, second
    first = as_batch(_bare_mask(a, None) or a)
    if (mask := _bare_mask(b, first.layout.length)) is None or mask.length != first.layout.length:
        return first, as_batch(mask or b)
    return first, Batch(layout=first.layout, layers=(Layer(lambda: mask, "given"),), name="mask")
