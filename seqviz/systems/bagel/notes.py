"""Findings about a batch that seqviz packed: BAGEL would pack it the same way, but it may not be what the user wants.

Each kind of finding reports only its first occurrence.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.core.layout import Finding, Layout, Loss, Modality, Mode
from seqviz.core.layout.findings import span_tokens
from seqviz.systems.bagel.documents import table_side
from seqviz.systems.bagel.flat_ids import IdGrid
from seqviz.systems.bagel.schema import Options

# The option that sets the side of each encoder's table of 2D ids.
_SIDE_OPTIONS = {Modality.VIT: "max_num_patch_per_side", Modality.VISION: "max_latent_size"}


def interleaved_findings(layout: Layout, options: Options) -> Iterator[Finding]:
    for modality in _SIDE_OPTIONS:
        yield from _image_larger_than_table(layout, modality, options)
    yield from _noisy_video_read_later(layout)


def _image_larger_than_table(layout: Layout, modality: Modality, options: Options) -> Iterator[Finding]:
    segments, side = layout.segments, table_side(modality, options)
    longer_side = np.where(segments.modality == modality, np.maximum(segments.height, segments.width), 0)
    if longer_side.max() <= side:
        return
    segment = int(np.argmax(longer_side > side))
    height, width = int(segments.height[segment]), int(segments.width[segment])
    past_end, shared = IdGrid(height, width, side, options.interpolate_pos).faults()
    effects = []
    if past_end:
        effects.append(f"{past_end:,} get ids past its end")
    if shared:
        effects.append(f"{shared:,} share an id with another")
    effect = " and ".join(effects) or "some take the ids of the next row"
    yield Finding(
        "image-larger-than-id-table",
        "warning" if options.interpolate_pos else "error",
        f"Sample {segments.sample[segment]} has a {layout.kinds[segments.kind[segment]].label} of "
        f"{height:,}×{width:,} patches, but the table of 2D ids has {side} a side. Of its "
        f"patches, {effect}.",
        f"Resize it, or raise {_SIDE_OPTIONS[modality]} to {longer_side.max():,}.",
        tokens=span_tokens(int(segments.start[segment]), int(segments.stop[segment])),
        topic="positions",
    )


def _noisy_video_read_later(layout: Layout) -> Iterator[Finding]:
    segments, splits = layout.segments, layout.splits
    has_next_split = np.append(splits.document[1:] == splits.document[:-1], False)
    is_read_later = has_next_split & (splits.mode == Mode.FULL)  # [splits]
    noisy_and_read = np.flatnonzero((segments.loss == Loss.MSE) & is_read_later[segments.split])
    if len(noisy_and_read):
        segment = noisy_and_read[0]
        yield Finding(
            "noisy-video-read-later",
            "note",
            f"Sample {segments.sample[segment]} goes on after a video with loss. Several frames make a full split, "
            "not a noise split, so what follows reads them while they are noisy.",
            "To hide them, end the sample there, or give each frame as an item of its own.",
            tokens=span_tokens(int(segments.start[segment]), int(segments.stop[segment])),
            topic="mask",
        )
