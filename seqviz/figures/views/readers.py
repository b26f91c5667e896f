"""Writes labels such as "video reads text" on the blocks of a mask."""

from itertools import product

import numpy as np

from seqviz.core.layout import Layout, Modality
from seqviz.core.masks import Mask
from seqviz.figures.kit import style
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.mask import overlaid, view_of

_MOST_SEGMENTS = 24
_CHARACTER_WIDTH, _LINE_HEIGHT = 6, 14  # pixels


def with_readers(picture: Picture, layout: Layout, mask: Mask) -> Picture:
    """Label the blocks between segments that are fully allowed or causal. It does nothing on a scale by token."""
    (rows, columns, side), scale = view_of(picture), picture.scales[0]
    q, k = (np.unique(np.clip(scale.segments, *span)) for span in (rows, columns))
    if not scale.by_segment or max(len(q), len(k)) > _MOST_SEGMENTS:
        return picture
    table, counts = layout.segments, mask.counts(q, k)
    q_segments, k_segments = layout.tokens(q[:-1]).segment, layout.tokens(k[:-1]).segment
    row_pixels, column_pixels = np.diff(scale.pixels_at(q, rows, side)), np.diff(scale.pixels_at(k, columns, side))
    labels = []
    for row, column in product(range(len(q) - 1), range(len(k) - 1)):
        q_segment, k_segment = q_segments[row], k_segments[column]
        reader, key = layout.kinds[table.kind[q_segment]], layout.kinds[table.kind[k_segment]]
        height, width = int(q[row + 1] - q[row]), int(k[column + 1] - k[column])
        # The label's centre and the room that it may take are shares of the block.
        if counts[row, column] == height * width:
            lines = [reader.label, "reads", "itself" if q_segment == k_segment else key.label]
            across, down, room = 0.5, 0.5, 1.0
        elif (q[row], height) == (k[column], width) and _is_causal(mask, int(q[row]), int(q[row + 1])):
            lines = ["causal"]
            across, down, room = 0.36, 0.84, 0.6  # inside the lower triangle
        else:
            continue
        too_wide = max(map(len, lines)) * _CHARACTER_WIDTH > room * column_pixels[column]
        too_tall = len(lines) * _LINE_HEIGHT > room * row_pixels[row]
        if too_wide or too_tall:
            continue
        is_padding = Modality.PADDING in (reader.modality, key.modality)
        is_leak = table.sample[q_segment] != table.sample[k_segment] and not is_padding
        ink = style.ink(style.FAULT if is_leak else style.MODALITY_COLOURS[key.modality])
        (top, bottom), (left, right) = scale.place(q[row : row + 2]), scale.place(k[column : column + 2])
        x, y = left + across * (right - left), top + down * (bottom - top)
        labels.append((float(x), float(y), "<br>".join(map(style.plain, lines)), ink))
    if not labels:
        return picture
    xs, ys, texts, inks = map(list, zip(*labels, strict=True))
    words = {"type": "scatter", "mode": "text", "x": xs, "y": ys, "text": texts, "hoverinfo": "skip"}
    return overlaid(picture, [words | {"textfont": {"size": 11, "color": inks}, "showlegend": False}])


def _is_causal(mask: Mask, start: int, stop: int) -> bool:
    """Whether this block on the diagonal is causal: it allows as many pairs as the triangle has, and none above it."""
    blocks, size = mask.blocks.within(start, stop, start, stop), stop - start
    return bool(blocks.areas.sum() == size * (size + 1) // 2 and (blocks.diagonal <= 0).all())
