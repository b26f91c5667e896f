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
    sample: int
    number: int
    kind: Kind
    frames: int
    height: int
    width: int
    segments: Ints
    firsts: Ints  # each segment's first token, counted in the item
    starts: Ints  # and in the pack

    @property
    def size(self) -> int:
        return self.frames * self.height * self.width

    def indexes(self, frames: Ints | None = None) -> Ints:
        """[frames, height, width]: where each token lies in the pack."""
        frames = np.arange(self.frames) if frames is None else frames
        area = self.height * self.width
        return self.index_of(frames[:, None] * area + np.arange(area)).reshape(-1, self.height, self.width)

    def index_of(self, places: Ints) -> Ints:
        """The pack's indexes of these row-major places in the item."""
        part = np.maximum(find_run(self.firsts, places), 0)
        return self.starts[part] + places - self.firsts[part]

    def place_of(self, index: int) -> int | None:
        """The row-major place in the item of the pack's token, if it is one of the item's."""
        part = max(int(find_run(self.starts, index)), 0)
        place = int(self.firsts[part] + index - self.starts[part])
        return place if 0 <= place < self.size and self.index_of(np.array(place)) == index else None

    def times(self, layout: Layout, frames: Ints) -> NDArray[Any]:
        """The first position row of these frames."""
        return layout.positions(layout.tokens(self.index_of(frames * self.height * self.width)))[0]

    def frame_span(self, frame: int) -> tuple[int, int]:
        area = self.height * self.width
        first, last = self.index_of(np.array([frame * area, (frame + 1) * area - 1]))
        return int(first), int(last) + 1


def items_of(layout: Layout, sample: int) -> list[Item]:
    """In order of first appearance."""
    table = layout.segments
    own = np.flatnonzero(table.sample == sample)
    groups: dict[tuple[int, int], list[int]] = {}
    for segment, kind, number in zip(own.tolist(), table.kind[own].tolist(), table.item[own].tolist(), strict=True):
        groups.setdefault((kind, number), []).append(segment)
    if not groups:
        return []
    segments = ints([segment for members in groups.values() for segment in members])
    edges = offsets([len(members) for members in groups.values()])
    firsts, starts, heads = table.first[segments], table.start[segments], segments[edges[:-1]]
    heights, widths = table.height[heads], table.width[heads]
    frames = np.maximum.reduceat(firsts + table.length[segments], edges[:-1]) // (heights * widths)
    shapes = zip(frames.tolist(), heights.tolist(), widths.tolist(), strict=True)
    return [
        Item(sample, number, layout.kinds[kind], *shape, segments[a:b], firsts[a:b], starts[a:b])
        for (kind, number), shape, (a, b) in zip(groups, shapes, pairwise(edges.tolist()), strict=True)
    ]


def grids_of(layout: Layout, sample: int) -> list[Item]:
    """The items that have frames of patches."""
    return [item for item in items_of(layout, sample) if item.kind.grid]
