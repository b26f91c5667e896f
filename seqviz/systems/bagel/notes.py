"""What is true to BAGEL, but worth telling the user. Each rule speaks once for a batch."""

from collections.abc import Iterator

import numpy as np

from seqviz.core.layout import Finding, Layout, Loss, Modality, Mode
from seqviz.core.layout.findings import span_tokens
from seqviz.systems.bagel.documents import table_side
from seqviz.systems.bagel.flat_ids import IdGrid
from seqviz.systems.bagel.schema import Options

_SIDE_OPTIONS = {Modality.VIT: "max_num_patch_per_side", Modality.VISION: "max_latent_size"}


def interleaved_findings(layout: Layout, options: Options) -> Iterator[Finding]:
    for modality in _SIDE_OPTIONS:
        yield from _too_large(layout, modality, options)
    yield from _noise_read_later(layout)


def _too_large(layout: Layout, modality: Modality, options: Options) -> Iterator[Finding]:
    table, side = layout.segments, table_side(modality, options)
    longest = np.maximum(table.height, table.width) * (table.modality == modality)
    if longest.max() <= side:
        return
    n = int(np.argmax(longest > side))
    outside, shared = IdGrid(int(table.height[n]), int(table.width[n]), side, options.interpolate_pos).faults()
    effects = [
        f"{outside:,} get ids past its end" * bool(outside),
        f"{shared:,} share an id with another" * bool(shared),
    ]
    effect = " and ".join(filter(None, effects)) or "some take the ids of the next row"
    yield Finding(
        "image-larger-than-id-table",
        "warning" if options.interpolate_pos else "error",
        f"Sample {table.sample[n]} has a {layout.kinds[table.kind[n]].label} of "
        f"{table.height[n]:,}×{table.width[n]:,} patches, but the table of 2D ids has {side} a side. Of its "
        f"patches, {effect}.",
        f"Resize it, or raise {_SIDE_OPTIONS[modality]} to {longest.max():,}.",
        tokens=span_tokens(int(table.start[n]), int(table.stop[n])),
        topic="positions",
    )


def _noise_read_later(layout: Layout) -> Iterator[Finding]:
    table, splits = layout.segments, layout.splits
    followed = np.append(splits.document[1:] == splits.document[:-1], False)
    read = np.flatnonzero((table.loss == Loss.MSE) & (followed & (splits.mode == Mode.FULL))[table.split])
    if len(read):
        n = read[0]
        yield Finding(
            "noisy-video-read-later",
            "note",
            f"Sample {table.sample[n]} goes on after a video with loss. Several frames make a full split, not a "
            "noise split, so what follows reads them while they are noisy.",
            "To hide them, end the sample there, or give each frame as an item of its own.",
            tokens=span_tokens(int(table.start[n]), int(table.stop[n])),
            topic="mask",
        )
