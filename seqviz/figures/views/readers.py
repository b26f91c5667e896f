"""Who reads whom, written on a mask's blocks."""

from itertools import product

import numpy as np

from seqviz.core.layout import Layout, Modality
from seqviz.core.masks import Mask
from seqviz.figures.kit import style
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.mask import overlaid, view_of

_MOST_SEGMENTS = 24
_CHARACTER, _LINE = 6, 14


def with_readers(picture: Picture, layout: Layout, mask: Mask) -> Picture:
    """By segment, label the blocks that are whole or causal. Any other pattern is left uncovered."""
    (rows, columns, side), scale = view_of(picture), picture.scales[0]
    q, k = (np.unique(np.clip(scale.segments, *span)) for span in (rows, columns))
    if not scale.by_segment or max(len(q), len(k)) > _MOST_SEGMENTS:
        return picture
    table, counts = layout.segments, mask.counts(q, k)
    readers, read = (layout.tokens(edges[:-1]).segment for edges in (q, k))
    tall, wide = np.diff(scale.pixels_at(q, rows, side)), np.diff(scale.pixels_at(k, columns, side))
    labels = []
    for row, column in product(range(len(q) - 1), range(len(k) - 1)):
        (top, bottom), (left, right) = scale.place(q[row : row + 2]), scale.place(k[column : column + 2])
        height, width = int(q[row + 1] - q[row]), int(k[column + 1] - k[column])
        reader, key = (layout.kinds[table.kind[segment]] for segment in (readers[row], read[column]))
        if counts[row, column] == height * width:
            lines, across, room = (
                [reader.label, "reads", "itself" if readers[row] == read[column] else key.label],
                0.5,
                1.0,
            )
        elif (q[row], height) == (k[column], width) and _causal(mask, int(q[row]), int(q[row + 1])):
            lines, across, room = ["causal"], 0.36, 0.6
        else:
            continue
        if max(map(len, lines)) * _CHARACTER <= room * wide[column] and len(lines) * _LINE <= room * tall[row]:
            leak = table.sample[readers[row]] != table.sample[read[column]] and Modality.PADDING not in (
                reader.modality,
                key.modality,
            )
            ink = style.ink(style.FAULT if leak else style.MODALITY_COLOURS[key.modality])
            x, y = left + across * (right - left), top + (0.5 if room == 1 else 0.84) * (bottom - top)
            labels.append((float(x), float(y), "<br>".join(map(style.plain, lines)), ink))
    if not labels:
        return picture
    xs, ys, texts, inks = map(list, zip(*labels, strict=True))
    words = {"type": "scatter", "mode": "text", "x": xs, "y": ys, "text": texts, "hoverinfo": "skip"}
    return overlaid(picture, [words | {"textfont": {"size": 11, "color": inks}, "showlegend": False}])


def _causal(mask: Mask, start: int, stop: int) -> bool:
    """As many pairs as the triangle has, and none above it."""
    blocks, size = mask.blocks.within(start, stop, start, stop), stop - start
    return bool(blocks.areas.sum() == size * (size + 1) // 2 and (blocks.diagonal <= 0).all())
