"""Building a rule's mask without visiting every pair.

Each sample starts as one square. A rectangle that the rule's bounds decide is kept or dropped whole. A mixed one is
stored as a band, as windows or as a bitmap if it can be, and is otherwise cut where the rule's features change.
"""

from dataclasses import replace

import numpy as np

from seqviz.core import limits
from seqviz.core.layout import Layout
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks import Blocks, Mask, Reason
from seqviz.core.masks.algebra import intersection, uncovered
from seqviz.core.masks.bitmaps import TILE
from seqviz.core.masks.tiling import WHOLE, Tiler
from seqviz.core.masks.windows import Grid
from seqviz.core.rules.bounds import RectangleBounds
from seqviz.core.rules.expression import Node
from seqviz.core.rules.features import Budget, PreparedRule
from seqviz.core.rules.patterns import add_tiles, as_bands, as_windows
from seqviz.core.run_lengths import Bools, Ints, ints, overlapping_runs, run_starts

_BOUNDS_AT_ONCE = 2**21  # rectangles times operations
_STEPS_FOR_A_BOUND = 150
_MOST_CLIPS_AS_WINDOWS = 256  # each is examined alone, so a batch of many small images is quicker as bitmaps


def rule_blocks(root: Node, layout: Layout, base: Mask, budget: Budget) -> Blocks:
    """Find the pairs within samples that a rule allows. Its layer must be bound, and `base` is the mode's own mask."""
    squares = sample_squares(layout)
    if "base" in root.inputs:
        squares = _divided_by_base(squares, base)
    return _Divider(PreparedRule(root, layout, budget)).blocks(squares)


def sample_squares(layout: Layout) -> Blocks:
    """Return all pairs of real tokens that share a sample. Padding may cut a sample into several runs."""
    edges, sample = layout.sample_runs
    runs = np.flatnonzero(sample != NO_SAMPLE)
    sample = sample[runs]
    pairs = int((np.bincount(sample) ** 2).sum())
    limits.require_within(pairs, limits.SEGMENTS, "rectangles between padding", "Pad only at the ends of samples.")
    rows, columns = (runs[side] for side in overlapping_runs(sample, sample + 1, sample, sample + 1))
    return Blocks.of(edges[rows], edges[rows + 1], edges[columns], edges[columns + 1], Reason.RULE)


def _divided_by_base(squares: Blocks, base: Mask) -> Blocks:
    """Cut the squares along the blocks of `base`, so that each rectangle's own pattern says what `base` is in it."""
    inside = intersection(base.blocks, squares)
    outside = intersection(squares, uncovered(inside, base.length))
    below_every_pair = np.full(len(outside), -2 * base.length)
    return Blocks.join(inside, replace(outside, diagonal=below_every_pair, floor=below_every_pair))


class _Divider:
    def __init__(self, rule: PreparedRule) -> None:
        self.rule = rule
        self.tiler = Tiler()
        self.finished: list[Blocks] = []
        self.grids: dict[tuple[object, ...], Grid] = {}
        self.clips = _clips(rule.layout)
        # The places to cut at, from the coarsest to the finest. Clips come first, so that each is once a whole square.
        self.cuts: dict[str, list[Ints]] = {}
        for side in ("q", "k"):
            jumps = [feature.jumps for node, feature in rule.features.items() if side in node.inputs]
            clip_edges = np.unique(ints(list(self.clips)))
            self.cuts[side] = [clip_edges, *sorted([*jumps, rule.layout.segments.start], key=len)]

    def blocks(self, rectangles: Blocks) -> Blocks:
        rule = self.rule
        at_once = _BOUNDS_AT_ONCE // rule.size
        tiles, costly_part = [], rule.root
        while len(rectangles):
            rule.budget.spend(len(rectangles) * (rule.size + 10) * _STEPS_FOR_A_BOUND, costly_part)
            halves = []
            for first in range(0, len(rectangles), at_once):
                rule.budget.spend((rule.layout.length + 50_000) * rule.size, costly_part)
                group = rectangles[first : first + at_once]
                bounds = RectangleBounds(rule, group)
                mixed = group[self._settle(group, bounds)]
                is_tile = (mixed.q1 - mixed.q0 <= TILE) & (mixed.k1 - mixed.k0 <= TILE)
                tiles.append(mixed[is_tile])
                halves.append(self._halves(mixed[~is_tile]))
                costly_part = bounds.most_mixed_part()
            rectangles = Blocks.join(*halves)
        all_tiles = Blocks.join(*tiles)
        for first in range(0, len(all_tiles), at_once):
            add_tiles(rule, all_tiles[first : first + at_once], self.tiler)
        return Blocks.join(self.tiler.blocks(), *self.finished)

    def _settle(self, rectangles: Blocks, bounds: RectangleBounds) -> Bools:
        """Store every rectangle that needs no further cut, and flag the others."""
        verdict = bounds.of(self.rule.root)
        whole = rectangles[verdict.low == 1]
        self.tiler.add(whole.q0, whole.q1, whole.k0, whole.k1, WHOLE, Reason.RULE)
        mixed = ~verdict.is_constant

        along_diagonals = np.flatnonzero(mixed & (verdict.drift == 0))
        if len(along_diagonals):
            bands, settled = as_bands(self.rule, rectangles[along_diagonals])
            self.finished.append(bands)
            mixed[along_diagonals[settled]] = False

        in_base_grid = np.flatnonzero(mixed & rectangles.gridded)
        if len(in_base_grid):
            mixed[in_base_grid[self._keep_where_rule_is_base(rectangles[in_base_grid])]] = False

        is_square = (rectangles.q0 == rectangles.k0) & (rectangles.q1 == rectangles.k1)
        if self.clips:
            for number in np.flatnonzero(mixed & is_square & ~rectangles.gridded).tolist():
                start = int(rectangles.q0[number])
                shape = self.clips.get((start, int(rectangles.q1[number])))
                if shape and (grid := as_windows(self.rule, bounds, number, start, shape)):
                    self._keep(Blocks.of_grids([start], [0], [self._shared(grid)]))
                    mixed[number] = False
        return mixed

    def _keep_where_rule_is_base(self, rectangles: Blocks) -> Bools:
        """Keep the mode's own windows or bitmaps in the rectangles where the rule changes nothing, and flag those."""
        root = self.rule.root
        keeps_allowed = RectangleBounds(self.rule, rectangles, base=True).of(root).low == 1
        keeps_blocked = RectangleBounds(self.rule, rectangles, base=False).of(root).high == 0
        self._keep(rectangles[keeps_allowed & keeps_blocked].trimmed())
        return keeps_allowed & keeps_blocked

    def _keep(self, blocks: Blocks) -> None:
        self.finished.append(replace(blocks, reason=np.full(len(blocks), Reason.RULE)))

    def _shared(self, grid: Grid) -> Grid:
        """Give equal clips one grid, so that their pairs are counted in one pass."""
        key = tuple((axis.lo.tobytes(), axis.hi.tobytes(), axis.dilation) for axis in grid.axes)
        return self.grids.setdefault(key, grid)

    def _halves(self, rectangles: Blocks) -> Blocks:
        """Cut each rectangle on the side that has the coarser place to cut, or on both if they are alike."""
        q_cut, q_fineness = _best_cuts(self.cuts["q"], rectangles.q0, rectangles.q1)
        k_cut, k_fineness = _best_cuts(self.cuts["k"], rectangles.k0, rectangles.k1)
        q_cut = np.where(q_fineness <= k_fineness, q_cut, rectangles.q1)
        k_cut = np.where(k_fineness <= q_fineness, k_cut, rectangles.k1)
        quarters = Blocks.join(
            *(
                rectangles.cut(*rows, *columns)
                for rows in ((rectangles.q0, q_cut), (q_cut, rectangles.q1))
                for columns in ((rectangles.k0, k_cut), (k_cut, rectangles.k1))
            )
        )
        return quarters[(quarters.q0 < quarters.q1) & (quarters.k0 < quarters.k1)]


def _best_cuts(candidates: list[Ints], start: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """Choose where to cut each range: near its middle, at a place of the first list that has one inside it.

    Returns:
        The cuts, and how fine each is. A range with no such place is cut at a whole number of tiles. One that fits in
        a tile is left whole, with its `stop` as the cut, unless a place that is coarser than tiles lies inside it.
    """
    tiles = -((start - stop) // TILE)
    cut = np.where(tiles > 1, start + tiles // 2 * TILE, stop)
    fineness = np.where(tiles > 1, 2**40, 2**41)
    for number, places in reversed(list(enumerate(candidates))):
        first, after = np.searchsorted(places, start, side="right"), np.searchsorted(places, stop)
        usable = (first < after) & ((tiles > 1) | (after - first == 1))
        cut[usable] = places[(first + after)[usable] // 2]
        fineness[usable] = len(places) if number else 0
    return cut, fineness


def _clips(layout: Layout) -> dict[tuple[int, int], tuple[int, int, int]]:
    """Find the largest runs of whole frames of one image or clip. Gives their shapes, by their start and stop."""
    table = layout.segments
    first = run_starts(table.sample, table.kind, table.item, table.start - table.first)
    start, stop = table.start[first], np.append(table.start[first[1:]], layout.length)
    height, width = table.height[first], table.width[first]
    area = height * width
    is_clip = np.flatnonzero((area > 1) & ((stop - start) % area == 0) & (stop - start > TILE))
    largest = is_clip[np.argsort((start - stop)[is_clip], kind="stable")[:_MOST_CLIPS_AS_WINDOWS]]
    columns = np.stack([start, stop, (stop - start) // area, height, width], axis=1)[largest].tolist()
    return {(begin, end): (frames, rows, across) for begin, end, frames, rows, across in columns}
