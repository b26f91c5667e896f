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
    """Draw an attention mask. Rows are queries and columns are keys.

    Args:
        source: Anything that `seqviz.check` takes, or a mask alone: a `Mask`, a `BlockMask`, a dense array or a
            mask_mod.
        layer: The layer whose applied mask is drawn, if `source` is a batch.
        q: The `(start, stop)` of the queries to draw. The default is all of them.
        k: The `(start, stop)` of the keys to draw. The default is all of them.
        size: The figure's largest width and height, in pixels.
        length: The number of tokens. Only a mask_mod needs it.

    Returns:
        A Plotly figure.

    Raises:
        SeqvizError: If `source` cannot be read, or the layer or a span is outside it.

    Example:
        >>> from seqviz.figures import mask_figure
        >>> figure = mask_figure({"input_ids": [[5, 6, 7, 8]], "position_ids": [[0, 1, 0, 1]]})
        >>> figure.data[0].type
        'image'
    """
    mask = _bare_mask(source, length)
    if mask is not None:
        # The figure needs a layout, so all the tokens are taken as one sample.
        tokens = Segment(Kind(Modality.TOKENS, "tokens", "token"), mask.length)
        layout = build_layout([Document([Split(Mode.FULL, [tokens])])])
    else:
        batch = as_batch(source)
        layout, mask = batch.layout, batch.mask(layer)
    rows, columns = checked_span(q, mask.length, "q"), checked_span(k, mask.length, "k")
    return mask_picture([mask_pane(layout, mask)], rows, columns, size, size).figure()


def layout_figure(batch: Any, *, span: Span | None = None, width: int = 1000) -> go.Figure:
    """Draw which sample, split and modality the tokens belong to, and which of them have a loss.

    A batch with media also gets tracks for the frame, the noise and the diffusion timestep.

    Args:
        batch: Anything that `seqviz.check` takes.
        span: The `(start, stop)` of the tokens to draw. The default is all of them.
        width: The figure's width in pixels.

    Returns:
        A Plotly figure with one horizontal track for each of those properties.

    Raises:
        SeqvizError: If the batch cannot be read, or the span is outside it.

    Example:
        >>> from seqviz.figures import layout_figure
        >>> figure = layout_figure({"input_ids": [[5, 6, 7, 8]], "position_ids": [[0, 1, 0, 1]]})
        >>> [name.strip() for name in figure.layout.yaxis.ticktext]
        ['sample', 'split', 'modality', 'loss']
    """
    batch = as_batch(batch)
    return tracks_picture([batch.layout], checked_span(span, batch.layout.length, "span"), width).figure()


def positions_figure(batch: Any, *, span: Span | None = None, width: int = 1000) -> go.Figure:
    """Plot the position ids along the sequence: one plot, or with mRoPE three (time, height and width).

    If the batch leaves a margin in time between its text and its media, the plot subtracts it and its label says so.

    Args:
        batch: Anything that `seqviz.check` takes.
        span: The `(start, stop)` of the tokens to draw. The default is all of them.
        width: The figure's width in pixels.

    Returns:
        A Plotly figure.

    Raises:
        SeqvizError: If the batch cannot be read, or the span is outside it.

    Example:
        >>> from seqviz.figures import positions_figure
        >>> figure = positions_figure({"input_ids": [[5, 6, 7, 8]], "position_ids": [[0, 1, 0, 1]]})
        >>> figure.data[0].y
        (0.0, 1.0, 0.0, 1.0)
    """
    batch = as_batch(batch)
    source = Positions.of(batch)
    return sequence_picture([source], checked_span(span, batch.layout.length, "span"), width).figure()


def compare_figure(a: Any, b: Any, *, layer: int = 0, width: int = 1200) -> go.Figure:
    """Draw two applied masks side by side, and then the pairs that only one of them allows.

    Args:
        a: Anything that `seqviz.check` takes, or a mask alone: a `Mask`, a `BlockMask`, a dense array or a mask_mod.
        b: The other side, in any of those forms. A mask alone is laid over the tokens of the other side, if they
            are as many.
        layer: The layer whose masks are compared.
        width: The figure's largest width in pixels.

    Returns:
        A Plotly figure of three squares.

    Raises:
        SeqvizError: If a side cannot be read, or has no such layer.

    Example:
        >>> from seqviz.figures import compare_figure
        >>> packed = {"input_ids": [[5, 6, 7, 8]], "position_ids": [[0, 1, 0, 1]]}
        >>> figure = compare_figure(packed, lambda b, h, q, k: q >= k)
        >>> figure.layout.annotations[-1].text
        '<b>Difference</b>'
    """
    a, b = _as_batches(a, b)
    whole = (0, a.layout.length)
    return SideBySide(Comparison(a, b, layer, layer), (a.name, b.name)).masks(whole, whole, width, width).figure()


def mask_png(mask: Any, size: int = 512, *, length: int | None = None) -> bytes:
    """Draw a mask as a PNG, with no axes or labels. It is transparent where no pair is allowed.

    Args:
        mask: A `Mask`, a `BlockMask`, a dense array or a mask_mod. Given a batch, it draws the first layer's mask.
        size: The image's width and height in pixels.
        length: The number of tokens. Only a mask_mod needs it.

    Returns:
        The bytes of the PNG file.

    Raises:
        SeqvizError: If the mask cannot be read, or has no tokens.

    Example:
        >>> from seqviz.figures import mask_png
        >>> mask_png(lambda b, h, q, k: q >= k, size=64, length=8)[1:4]
        b'PNG'
    """
    mask = _bare_mask(mask, length) or as_batch(mask).mask()
    whole = checked_span(None, mask.length, "mask")
    edges = edges_for(whole, size)
    codes = raster.levels(mask.counts(edges, edges), edges, edges)
    if len(codes) < size:
        # There are fewer tokens than pixels, so a token's cell is repeated.
        cell = np.arange(size) * len(codes) // size
        codes = codes[cell][:, cell]
    return raster.png(codes, raster.shades([style.ACCENT]))


def _bare_mask(thing: Any, length: int | None) -> Mask | None:
    """Convert a mask that comes without a batch. Return None for anything else, and for a mask_mod with no length."""
    if is_block_mask(thing):
        return Mask.from_block_mask(thing)
    if hasattr(thing, "ndim"):
        return Mask.from_dense(thing)
    if callable(thing) and length is not None:
        return Mask.from_mask_mod(thing, length)
    return thing if isinstance(thing, Mask) else None


def _is_bare_mask(thing: Any) -> bool:
    return isinstance(thing, Mask) or is_block_mask(thing) or hasattr(thing, "ndim") or callable(thing)


def _as_batches(a: Any, b: Any) -> tuple[Batch, Batch]:
    """Open both sides of a comparison. A bare mask borrows the other side's layout, if their lengths agree."""
    if (_is_bare_mask(a) and not _is_bare_mask(b)) or (callable(a) and not callable(b)):
        # The side that has the layout, or at least a length, must be opened first.
        second, first = _as_batches(b, a)
        return first, second
    first = as_batch(_bare_mask(a, None) or a)
    mask = _bare_mask(b, first.layout.length)
    if mask is None or mask.length != first.layout.length:
        return first, as_batch(mask or b)
    return first, Batch(layout=first.layout, layers=(Layer(lambda: mask, "given"),), name="mask")
