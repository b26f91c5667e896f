"""Grids of cells drawn as palette PNGs, which are a hundredth the size of the same Plotly Heatmap.

A grid holds "codes", which are indexes into a palette of RGBA colours.
"""

import base64
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Ints
from seqviz.figures.kit.scale import BY_TOKEN, Scale
from seqviz.figures.kit.style import rgb

Codes = NDArray[np.uint8]
Colour = tuple[int, int, int, int]

LEVELS = 16  # shades of one colour, from no allowed pair to all of them
# Level 0 is transparent. The jumps after it and before the last level make "a few" and "nearly all" stand out.
_ALPHAS = (0, *np.linspace(80, 200, LEVELS - 2).astype(int).tolist(), 255)


def shades(colours: Sequence[str]) -> list[Colour]:
    """Make a palette in which the code `i * LEVELS + level` is `colours[i]` at that level of density."""
    return [(*rgb(colour), alpha) for colour in colours for alpha in _ALPHAS]


def levels(counts: Ints, q_edges: Ints, k_edges: Ints) -> Codes:
    """Turn the number of allowed pairs in every cell into a level of density.

    A cell with no pair gets 0, and a full one gets `LEVELS - 1`. Between them, the level grows with the square root of
    the share of pairs that are allowed.
    """
    areas = np.outer(np.diff(q_edges), np.diff(k_edges))
    result = (counts == areas).view(np.uint8) * np.uint8(LEVELS - 1)
    partial = np.flatnonzero((counts > 0) & (result == 0))
    share = counts.reshape(-1)[partial] / areas.reshape(-1)[partial]
    result.reshape(-1)[partial] = np.minimum(1 + np.sqrt(share) * (LEVELS - 2), LEVELS - 2)
    return result


def painted(paint: Callable[[Ints, Ints], Codes], q_edges: Ints, k_edges: Ints) -> Codes:
    """Call `paint` on cells whose edges may repeat, as they do where one token is several pixels wide.

    `paint` gets every edge once, and its rows and columns are then repeated to match.
    """
    (q, row), (k, column) = (np.unique(edges, return_inverse=True) for edges in (q_edges, k_edges))
    codes = paint(q, k)
    return codes if (len(q), len(k)) == (len(row), len(column)) else codes[row[:-1]][:, column[:-1]]


def png(codes: Codes, palette: Sequence[Colour]) -> bytes:
    image = Image.fromarray(np.ascontiguousarray(codes))
    image.putpalette([channel for colour in palette for channel in colour[:3]])
    stream = io.BytesIO()
    image.save(stream, "PNG", transparency=bytes(colour[3] for colour in palette), compress_level=3)
    return stream.getvalue()


def data_uri(codes: Codes, palette: Sequence[Colour]) -> str:
    return "data:image/png;base64," + base64.b64encode(png(codes, palette)).decode()


def image_trace(
    codes: Codes, palette: Sequence[Colour], rows: Span, columns: Span, scale: Scale = BY_TOKEN
) -> dict[str, Any]:
    """Draw a grid of codes as a Plotly image, stretched over these spans of tokens."""
    (top, bottom), (left, right) = scale.range(rows), scale.range(columns)
    dy, dx = (bottom - top) / codes.shape[0], (right - left) / codes.shape[1]
    return {
        "type": "image",
        "source": data_uri(codes, palette),
        "x0": left + dx / 2,
        "dx": dx,
        "y0": top + dy / 2,
        "dy": dy,
        "hoverinfo": "skip",
    }
