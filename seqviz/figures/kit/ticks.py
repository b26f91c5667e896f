"""Axis ticks that Plotly cannot place itself: token indexes on a scale by segment, and the tokens' words."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Ints, ints
from seqviz.figures.kit.scale import Scale
from seqviz.figures.kit.style import plain

Decode = Callable[[Ints], Sequence[str]]
"""Takes token indexes, and returns their words. A token that has no word, such as a patch, gives ""."""

_LINE_HEIGHT = 11  # pixels
_LONGEST_WORD = 12  # characters


def segment_ticks(scale: Scale, span: Span, pixels: int, downward: bool) -> dict[str, Any]:
    tokens = _tick_tokens(scale, span, pixels, downward)
    return {"tickvals": scale.centre(tokens).tolist(), "ticktext": [f"{token:,}" for token in tokens]}


def _tick_tokens(scale: Scale, span: Span, pixels: int, downward: bool) -> list[int]:
    """Choose the tokens that get a tick, so that no two labels overlap.

    The starts of segments go first, the widest segment first. Round numbers inside wide segments fill the rest.
    """
    edges = np.unique(np.clip(scale.bends, *span))
    widths = np.diff(scale.pixels_at(edges, span, pixels))
    starts = edges[np.argsort(-widths, kind="stable")][:64]
    wanted = starts[np.isin(starts, scale.bends)].tolist()
    for (start, stop), width in zip(pairwise(edges.tolist()), widths.tolist(), strict=True):
        if width >= 150:
            least_step = max(1, (stop - start) * 80 / width)
            power = 10 ** int(np.log10(least_step))
            step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step)
            wanted += range(-(-start // step) * step, stop, step)
    kept: dict[int, tuple[float, float]] = {}  # token: its label's centre and half its width, in pixels
    for token, pixel in zip(wanted, scale.pixels_at(np.add(wanted, 0.5), span, pixels).tolist(), strict=True):
        half_width = 9 if downward else 3.2 * len(f"{token:,}") + 6
        if all(
            abs(pixel - other_pixel) >= half_width + other_half_width for other_pixel, other_half_width in kept.values()
        ):
            kept[token] = (pixel, half_width)
    return sorted(kept or [span[0]])


def word_ticks(decode: Decode | None, span: Span, pixels: int, scale: Scale, *, angle: int = 0) -> dict[str, Any]:
    """Return axis settings that label tokens with their words. They are empty if there are no words, or no room."""
    if decode is None or (span[1] - span[0]) * _LINE_HEIGHT > pixels:
        return {}
    tokens = np.arange(*span)
    has_room = np.diff(scale.pixels_at(np.append(tokens, span[1]), span, pixels)) >= _LINE_HEIGHT
    tokens = ints(tokens[has_room])
    words = decode(tokens)
    if not any(words):
        return {}
    shortened = (word if len(word) <= _LONGEST_WORD else word[: _LONGEST_WORD - 1] + "…" for word in words)
    labels = [plain(word) or f"{token:,}" for word, token in zip(shortened, tokens.tolist(), strict=True)]
    return {"tickmode": "array", "tickvals": scale.centre(tokens).tolist(), "ticktext": labels, "tickangle": angle}
