"""Ordinary Plotly figures for notebooks and scripts. Each takes whatever `seqviz.check` takes."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from seqviz.compare.changes import Comparison
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.picture import edges_for
from seqviz.figures.views.comparison import SideBySide
from seqviz.figures.views.mask import mask_picture
from seqviz.figures.views.panes import mask_pane
from seqviz.figures.views.positions import Positions, sequence_picture
from seqviz.figures.views.tracks import tracks_picture
from seqviz.inputs.opening import as_batch
from seqviz.layout import Document, Kind, Modality, Mode, Segment, Split, build_layout
from seqviz.masks import Mask
from seqviz.masks.mask import Span, checked_span


def mask_figure(
    source: Any, *, layer: int = 0, q: Span | None = None, k: Span | None = None, size: int = 720
) -> go.Figure:
    """A layer's applied mask, or any mask, drawn for these spans. `size` is the figure's side in pixels."""
    if isinstance(source, Mask):
        tokens = Segment(Kind(Modality.TOKENS, "tokens", "token"), source.length)
        layout, mask = build_layout([Document([Split(Mode.FULL, [tokens])])]), source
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
    source = Positions(batch.layout, batch.time_margin)
    return sequence_picture([source], checked_span(span, batch.layout.length, "span"), width).figure()


def compare_figure(a: Any, b: Any, *, layer: int = 0, width: int = 1200) -> go.Figure:
    """Both applied masks and their difference."""
    a, b = as_batch(a), as_batch(b)
    whole = (0, a.layout.length)
    return SideBySide(Comparison(a, b, layer, layer), (a.name, b.name)).masks(whole, whole, width, width).figure()


def mask_png(mask: Any, size: int = 512) -> bytes:
    """The bare mask as a PNG of `size` pixels a side, clear where no pair is allowed."""
    mask = mask if isinstance(mask, Mask) else as_batch(mask).mask()
    whole = checked_span(None, mask.length, "mask")
    edges = edges_for(whole, size)
    codes = raster.levels(mask.counts(edges, edges), edges, edges)
    if len(codes) < size:
        cell = np.arange(size) * len(codes) // size
        codes = codes[cell][:, cell]
    return raster.png(codes, raster.shades([style.ACCENT]))
