"""A mask in the colours of the ranks that compute it."""

import numpy as np

from seqviz.analysis.attention.sharding import Load
from seqviz.core.layout import Layout
from seqviz.core.run_lengths import Ints
from seqviz.figures.kit import raster, style
from seqviz.figures.views.panes import Pane

RANK_COLOURS = (style.BLUE, style.AMBER, style.GREEN, style.PINK, style.VIOLET, style.SKY, "#8c6d31", style.SLATE)
_REMOTE = 0.45


def shard_pane(layout: Layout, load: Load, only: int | None = None) -> Pane:
    """A pair has its query's rank's colour, paler where another rank holds the key. Ranks but `only` are grey."""
    shards, count = load.shards, len(RANK_COLOURS)
    if only is None:
        colours = RANK_COLOURS
        names = [
            f"rank {n}" + f", {n + count}, …" * (n + count < shards.ranks) for n in range(min(count, shards.ranks))
        ]
    else:
        colours, names = (RANK_COLOURS[only % count], style.SILVER), [f"rank {only}", "other ranks"]  # type: ignore[assignment]
    solid = raster.shades(colours)
    palette = [*solid, *((red, green, blue, int(alpha * _REMOTE)) for red, green, blue, alpha in solid)]

    def paint(q_edges: Ints, k_edges: Ints) -> raster.Codes:
        level = raster.levels(load.mask.counts(q_edges, k_edges), q_edges, k_edges)
        q, k = (shards.rank_of((edges[:-1] + edges[1:] - 1) // 2) for edges in (q_edges, k_edges))
        colour = (q % count if only is None else q != only)[:, None] + len(colours) * (q[:, None] != k)
        return ((colour * raster.LEVELS + level) * (level > 0)).astype(np.uint8)

    return Pane(layout, paint, palette, list(zip(names, colours, strict=False)))
