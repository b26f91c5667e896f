"""Packing one system's clips with another system.

`Clip` and `ClipSample` describe samples in terms that every system shares. `repacking_notes` says what changed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout import Finding, Modality
from seqviz.core.layout.items import Item, grids_of
from seqviz.core.layout.naming import percent, pluralize
from seqviz.core.layout.parts import Ids
from seqviz.core.run_lengths import ints

_MOST_RUNS = 256  # a clip's mask is counted in at most this many runs of its tokens


@dataclass(frozen=True)
class Clip:
    """A video, with its size in pixels. An image is a clip of one frame."""

    frames: int
    height: int
    width: int
    fps: float | None = None


@dataclass(frozen=True)
class ClipSample:
    items: Sequence[Clip | Ids]  # clips, and the ids of texts
    repeat: int = 1


def as_text(ids: Ids) -> dict[str, Any]:
    """Write a text as a config states it. A range stands for unknown ids, so only its length is kept."""
    if isinstance(ids, range):
        return {"length": len(ids)}
    return {"ids": [int(token_id) for token_id in ids]}


def repacking_notes(a: Batch, b: Batch) -> Iterator[Finding]:
    """Describe how two systems treat one clip, the last of the first sample that has any, and what B leaves out."""
    segments = a.layout.segments
    sample = int(segments.sample[segments.modality == Modality.VISION][0])
    a_clip, b_clip = _last_clip(a, sample), _last_clip(b, sample)
    label = f"sample {sample}'s {a_clip.kind.label}"
    for subject, describe, topic in (
        ("tokens", _describe_tokens, "layout"),
        ("mask", _describe_mask, "mask"),
        ("time", _describe_time, "positions"),
    ):
        message = f"{subject.capitalize()} of {label}. In A, {describe(a, a_clip)}. In B, {describe(b, b_clip)}."
        yield Finding(f"repacked-{subject}", "note", message, topic=topic)

    kept = (*b.layout.modality_counts, Modality.PADDING)
    lost = [modality.label for modality in a.layout.modality_counts if modality not in kept]
    if lost:
        message = f"B has no place for A's {' and '.join(lost)} tokens."
        yield Finding("repacked-left-out", "note", message, topic="layout")


def _last_clip(batch: Batch, sample: int) -> Item:
    return [item for item in grids_of(batch.layout, sample) if item.kind.modality is Modality.VISION][-1]


def _describe_tokens(batch: Batch, clip: Item) -> str:
    return f"it is {pluralize(clip.size, 'token')}: {pluralize(clip.frames, 'step')} of {clip.height}×{clip.width}"


def _describe_mask(batch: Batch, clip: Item) -> str:
    segments, mask = batch.layout.segments, batch.mask()
    # The edges alternate between the start and the stop of a run, so every second span belongs to the clip.
    edges = np.stack([clip.starts, segments.stop[clip.segments]], axis=1)[:_MOST_RUNS].ravel()
    size = int(np.diff(edges)[::2].sum())
    pairs = int(mask.counts(edges, edges)[::2, ::2].sum())
    if pairs == size**2:
        pattern = "both ways"
    elif pairs == size * (size + 1) // 2:
        pattern = "causal"
    else:
        pattern = "in part"
    readers = "later" if _last_text_sees(batch, clip) else "no"
    return f"attention within it is {pattern} ({percent(pairs, size**2)} of its pairs), and {readers} text reads it"


def _last_text_sees(batch: Batch, clip: Item) -> bool:
    """Whether the last token of the sample's plain text sees the clip. Text that has a role is skipped."""
    segments, kinds = batch.layout.segments, batch.layout.kinds
    texts = np.flatnonzero((segments.sample == clip.sample) & (segments.modality == Modality.TEXT))
    plain_texts = [segment for segment in texts.tolist() if not kinds[segments.kind[segment]].role]
    if not plain_texts:
        return False
    last_token = int(segments.stop[plain_texts[-1]]) - 1
    return bool(batch.mask().sees(last_token, ints([clip.starts[0]]))[0])


def _describe_time(batch: Batch, clip: Item) -> str:
    times = clip.times(batch.layout, np.arange(clip.frames)).astype(float)
    if clip.frames == 1:
        return f"it lies at {times[0]:,.7g}"
    timelines = [line for line in batch.timelines(clip.sample) if line.modality is Modality.VISION]
    speed = f", {timelines[-1].speed:.4g} positions a second" if timelines else ""
    distinct = pluralize(len(np.unique(times)), "distinct time")
    return f"it runs from {times[0]:,.7g} to {times[-1]:,.7g} through {distinct}{speed}"
