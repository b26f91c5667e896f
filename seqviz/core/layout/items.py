"""A sample's items (clips, images, action and sound streams), gathered from their segments."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.layout.parts import Kind
from seqviz.core.layout.table import Layout
from seqviz.core.run_lengths import Ints, find_run, ints, offsets


@dataclass(frozen=True, eq=False)
class Item:
    """One text, image, clip or stream of a sample. Other tokens may lie between its segments.

    A token's "place" is its row-major index in the item's [frames, height, width]. Its "index" is in the batch.
    """

    sample: int
    number: int
    kind: Kind
    frames: int
    height: int
    width: int
    segments: Ints  # into `Layout.segments`
    firsts: Ints  # the place of each segment's first token
    starts: Ints  # the index of each segment's first token

    @property
    def size(self) -> int:
        return self.frames * self.height * self.width

    def indexes(self, frames: Ints | None = None) -> Ints:
        """Return the index of every token of these frames (by default, all), as [frames, height, width]."""
        frames = np.arange(self.frames) if frames is None else frames
        area = self.height * self.width
        return self.index_of(frames[:, None] * area + np.arange(area)).reshape(-1, self.height, self.width)

    def index_of(self, places: Ints) -> Ints:
        """Turn places in the item into indexes in the batch."""
        part = np.maximum(find_run(self.firsts, places), 0)
        return self.starts[part] + places - self.firsts[part]

    def place_of(self, index: int) -> int | None:
        """Turn an index in the batch into a place in the item. Returns None for a token of another item."""
        part = max(int(find_run(self.starts, index)), 0)
        place = int(self.firsts[part] + index - self.starts[part])
        return place if 0 <= place < self.size and self.index_of(np.array(place)) == index else None

    def times(self, layout: Layout, frames: Ints) -> NDArray[Any]:
        """Return the position of each of these frames on the time row."""
        return layout.positions(layout.tokens(self.index_of(frames * self.height * self.width)))[0]

    def frame_span(self, frame: int) -> tuple[int, int]:
        """Return the start and stop of one frame's tokens in the batch."""
        area = self.height * self.width
        first, last = self.index_of(np.array([frame * area, (frame + 1) * area - 1]))
        return int(first), int(last) + 1


def items_of(layout: Layout, sample: int) -> list[Item]:
    """List a sample's items in the order in which they first appear."""
    table = layout.segments
    in_sample = np.flatnonzero(table.sample == sample)
    groups: dict[tuple[int, int], list[int]] = {}
    for segment, kind, number in zip(
        in_sample.tolist(), table.kind[in_sample].tolist(), table.item[in_sample].tolist(), strict=True
    ):
        groups.setdefault((kind, number), []).append(segment)
    if not groups:
        return []
    segments = ints([segment for members in groups.values() for segment in members])
    edges = offsets([len(members) for members in groups.values()])
    firsts, starts, first_segments = table.first[segments], table.start[segments], segments[edges[:-1]]
    heights, widths = table.height[first_segments], table.width[first_segments]
    frames = np.maximum.reduceat(firsts + table.length[segments], edges[:-1]) // (heights * widths)
    shapes = zip(frames.tolist(), heights.tolist(), widths.tolist(), strict=True)
    return [
        Item(sample, number, layout.kinds[kind], *shape, segments[start:stop], firsts[start:stop], starts[start:stop])
        for (kind, number), shape, (start, stop) in zip(groups, shapes, pairwise(edges.tolist()), strict=True)
    ]


def grids_of(layout: Layout, sample: int) -> list[Item]:
    """The items that have frames of patches."""
    return [item for item in items_of(layout, sample) if item.kind.grid]
