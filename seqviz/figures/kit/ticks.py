"""Ticks that Plotly cannot place itself: those of the scale by segment, and words."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Ints, ints
from seqviz.figures.kit.scale import Scale
from seqviz.figures.kit.style import plain

Decode = Callable[[Ints], Sequence[str]]
"""Gives the words of these tokens, and an empty one for a token that has none."""

_LINE_HEIGHT = 11
_LONGEST_WORD = 12


def segment_ticks(scale: Scale, span: Span, pixels: int, downward: bool) -> dict[str, Any]:
    tokens = _tick_tokens(scale, span, pixels, downward)
    return {"tickvals": scale.centre(tokens).tolist(), "ticktext": [f"{token:,}" for token in tokens]}


def _tick_tokens(scale: Scale, span: Span, pixels: int, downward: bool) -> list[int]:
    """The starts of segments, the widest first; then round numbers inside them, wherever there is room."""
    edges = np.unique(np.clip(scale.bends, *span))
    widths = np.diff(scale.pixels_at(edges, span, pixels))
    starts = edges[np.argsort(-widths, kind="stable")][:64]
    wanted = starts[np.isin(starts, scale.bends)].tolist()
    for (start, stop), width in zip(pairwise(edges.tolist()), widths.tolist(), strict=True):
        if width >= 150:
            least = max(1, (stop - start) * 80 / width)
            power = 10 ** int(np.log10(least))
            step = next(n * power for n in (1, 2, 5, 10) if n * power >= least)
            wanted += range(-(-start // step) * step, stop, step)
    kept: dict[int, tuple[float, float]] = {}
    for token, at in zip(wanted, scale.pixels_at(np.add(wanted, 0.5), span, pixels).tolist(), strict=True):
        half = 9 if downward else 3.2 * len(f"{token:,}") + 6
        if all(abs(at - other) >= half + room for other, room in kept.values()):
            kept[token] = (at, half)
    return sorted(kept or [span[0]])


def word_ticks(spell: Decode | None, span: Span, pixels: int, scale: Scale, *, angle: int = 0) -> dict[str, Any]:
    """What turns a token axis's indexes into words; nothing while the tokens in view are too many to label."""
    if spell is None or (span[1] - span[0]) * _LINE_HEIGHT > pixels:
        return {}
    tokens = np.arange(*span)
    roomy = np.diff(scale.pixels_at(np.append(tokens, span[1]), span, pixels)) >= _LINE_HEIGHT
    tokens = ints(tokens[roomy])
    words = spell(tokens)
    if not any(words):
        return {}
    cut = (word if len(word) <= _LONGEST_WORD else word[: _LONGEST_WORD - 1] + "…" for word in words)
    labels = [plain(word) or f"{token:,}" for word, token in zip(cut, tokens.tolist(), strict=True)]
    return {"tickmode": "array", "tickvals": scale.centre(tokens).tolist(), "ticktext": labels, "tickangle": angle}
