"""Paints a mask in the colours of the context-parallel ranks that compute it."""

import numpy as np

from seqviz.analysis.attention.sharding import Load
from seqviz.core.layout import Layout
from seqviz.core.run_lengths import Ints
from seqviz.figures.kit import raster, style
from seqviz.figures.views.panes import Pane

RANK_COLOURS = (style.BLUE, style.AMBER, style.GREEN, style.PINK, style.VIOLET, style.SKY, "#8c6d31", style.SLATE)
_REMOTE_OPACITY = 0.45


def shard_pane(layout: Layout, load: Load, only: int | None = None) -> Pane:
    """Give a pair the colour of its query's rank, paler if another rank holds the key.

    With `only`, all the other ranks are grey.
    """
    shards, count = load.shards, len(RANK_COLOURS)
    if only is None:
        colours = list(RANK_COLOURS)
        # With more ranks than colours, the colours repeat.
        names = [
            f"rank {rank}, {rank + count}, …" if rank + count < shards.ranks else f"rank {rank}"
            for rank in range(min(count, shards.ranks))
        ]
    else:
        colours, names = [RANK_COLOURS[only % count], style.SILVER], [f"rank {only}", "other ranks"]
    solid = raster.shades(colours)
    palette = [*solid, *((red, green, blue, int(alpha * _REMOTE_OPACITY)) for red, green, blue, alpha in solid)]

    def paint(q_edges: Ints, k_edges: Ints) -> raster.Codes:
        level = raster.levels(load.mask.counts(q_edges, k_edges), q_edges, k_edges)
        # A cell belongs to the rank of its middle token.
        q_rank, k_rank = (shards.rank_of((edges[:-1] + edges[1:] - 1) // 2) for edges in (q_edges, k_edges))
        row_colour = q_rank % count if only is None else q_rank != only
        remote = q_rank[:, None] != k_rank
        colour = row_colour[:, None] + len(colours) * remote
        return ((colour * raster.LEVELS + level) * (level > 0)).astype(np.uint8)

    return Pane(layout, paint, palette, list(zip(names, colours, strict=False)))
