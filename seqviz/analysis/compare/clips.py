"""A batch's texts and clips apart from any system, so that another can pack them; and what then changes."""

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

_MOST_RUNS = 256  # of a clip's tokens, in which its mask is counted


@dataclass(frozen=True)
class Clip:
    """In pixels. One frame is an image."""

    frames: int
    height: int
    width: int
    fps: float | None = None


@dataclass(frozen=True)
class ClipSample:
    items: Sequence[Clip | Ids]  # clips, and the ids of texts
    repeat: int = 1


def as_text(ids: Ids) -> dict[str, Any]:
    """As a config gives it. A range stands in for ids that nobody knows."""
    return {"length": len(ids)} if isinstance(ids, range) else {"ids": [int(each) for each in ids]}


def repacking_notes(a: Batch, b: Batch) -> Iterator[Finding]:
    """Of the last clip of the first sample that has any."""
    table = a.layout.segments
    sample = int(table.sample[table.modality == Modality.VISION][0])
    sides = [
        (batch, [each for each in grids_of(batch.layout, sample) if each.kind.modality is Modality.VISION][-1])
        for batch in (a, b)
    ]
    label = f"sample {sample}'s {sides[0][1].kind.label}"
    for subject, describe, topic in (
        ("tokens", _tokens, "layout"),
        ("mask", _mask, "mask"),
        ("time", _time, "positions"),
    ):
        here, there = (describe(batch, clip) for batch, clip in sides)
        message = f"{subject.capitalize()} of {label}. In A, {here}. In B, {there}."
        yield Finding(f"repacked-{subject}", "note", message, topic=topic)
    if lost := [
        each.label for each in a.layout.modality_counts if each not in (*b.layout.modality_counts, Modality.PADDING)
    ]:
        yield Finding(
            "repacked-left-out", "note", f"B has no place for A's {' and '.join(lost)} tokens.", topic="layout"
        )


def _tokens(batch: Batch, clip: Item) -> str:
    return f"it is {pluralize(clip.size, 'token')}: {pluralize(clip.frames, 'step')} of {clip.height}×{clip.width}"


def _mask(batch: Batch, clip: Item) -> str:
    table, mask = batch.layout.segments, batch.mask()
    edges = np.stack([clip.starts, table.stop[clip.segments]], axis=1)[:_MOST_RUNS].ravel()
    size = int(np.diff(edges)[::2].sum())
    own = int(mask.counts(edges, edges)[::2, ::2].sum())
    kind = "both ways" if own == size**2 else "causal" if own == size * (size + 1) // 2 else "in part"
    own_text = np.flatnonzero((table.sample == clip.sample) & (table.modality == Modality.TEXT))
    texts = [each for each in own_text.tolist() if not batch.layout.kinds[table.kind[each]].role]
    is_read = bool(texts) and bool(mask.sees(int(table.stop[texts[-1]]) - 1, ints([clip.starts[0]]))[0])
    return (
        f"attention within it is {kind} ({percent(own, size**2)} of its pairs), and "
        f"{'later' if is_read else 'no'} text reads it"
    )


def _time(batch: Batch, clip: Item) -> str:
    times = clip.times(batch.layout, np.arange(clip.frames)).astype(float)
    if clip.frames == 1:
        return f"it lies at {times[0]:,.7g}"
    lines = [line for line in batch.timelines(clip.sample) if line.modality is Modality.VISION]
    speed = f", {lines[-1].speed:.4g} positions a second" if lines else ""
    distinct = pluralize(len(np.unique(times)), "distinct time")
    return f"it runs from {times[0]:,.7g} to {times[-1]:,.7g} through {distinct}{speed}"
