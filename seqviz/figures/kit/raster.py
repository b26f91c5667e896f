"""Pictures as palette PNGs, which are a hundredth the size of the same Heatmap."""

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

LEVELS = 16
# Nothing is clear, any pair at all is plain to see, and a full pixel stands apart from a nearly full one.
_ALPHAS = (0, *np.linspace(80, 200, LEVELS - 2).astype(int).tolist(), 255)


def shades(colours: Sequence[str]) -> list[Colour]:
    """A palette in which `colour · LEVELS + level` is that colour at that density."""
    return [(*rgb(colour), alpha) for colour in colours for alpha in _ALPHAS]


def levels(counts: Ints, q_edges: Ints, k_edges: Ints) -> Codes:
    """0 for no pair, LEVELS − 1 for every pair, and between them by the root of the share."""
    areas = np.outer(np.diff(q_edges), np.diff(k_edges))
    result = (counts == areas).view(np.uint8) * np.uint8(LEVELS - 1)
    some = np.flatnonzero((counts > 0) & (result == 0))
    share = counts.reshape(-1)[some] / areas.reshape(-1)[some]
    result.reshape(-1)[some] = np.minimum(1 + np.sqrt(share) * (LEVELS - 2), LEVELS - 2)
    return result


def painted(paint: Callable[[Ints, Ints], Codes], q_edges: Ints, k_edges: Ints) -> Codes:
    """For edges that may repeat: `paint` is given each once, and a wide token's cell is then drawn that often."""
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
    """Stretched over these spans of tokens."""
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
