"""Two batches side by side, on axes that move together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqviz.compare.changes import Comparison
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.mask import mask_picture
from seqviz.figures.views.panes import Pane, difference_pane, mask_pane
from seqviz.figures.views.positions import Positions, sequence_picture
from seqviz.figures.views.tracks import tracks_picture
from seqviz.masks.mask import Span
from seqviz.runs import Ints, changes, ints

_MOST_KNOTS = 256
_LONGEST_TITLE = 38


@dataclass(frozen=True, eq=False)
class SideBySide:
    """Spans are on A's axis."""

    comparison: Comparison
    names: tuple[str, str]

    @cached_property
    def panes(self) -> list[Pane]:
        a, b, masks = self.comparison.a, self.comparison.b, self.comparison.masks
        return [mask_pane(a.layout, masks.a), mask_pane(b.layout, masks.b), difference_pane(masks)]

    @cached_property
    def knots(self) -> list[Ints]:
        """Places that line up on A's, B's and the union's axis: each sample's start, and where its text ends."""
        matching = self.comparison.matching
        a, b = matching.a.splits, matching.b.splits
        starts = [pane.layout.sample_runs[0][:-1] for pane in self.panes]
        if np.array_equal(a.mode, b.mode):
            union, found = matching.union.in_a.flipped().find(a.start)
            starts = [a.start, b.start, np.where(found, union, matching.union.layout.length)]
        elif len({len(each) for each in starts}) > 1:
            starts = [ints([0])] * 3
        knots = np.stack(starts)[:, :: -(-len(starts[0]) // _MOST_KNOTS)]
        knots[:, 0] = 0
        knots = np.maximum.accumulate(knots, axis=1)
        lengths = ints([[pane.layout.length] for pane in self.panes])
        knots = knots[:, (knots < lengths).all(axis=0)]
        for axis in range(3):
            knots = knots[:, changes(knots[axis])]
        return list(np.concatenate([knots, lengths], axis=1))

    def _titles(self, longest: int = 120) -> list[str]:
        return [
            f"{side}: {name if len(name) <= longest else name[: longest - 1] + '…'}"
            for side, name in zip("AB", self.names, strict=True)
        ]

    def masks(self, q: Span, k: Span, width: int, height: int) -> Picture:
        titles = [*self._titles(_LONGEST_TITLE), "Difference"]
        return mask_picture(self.panes, q, k, width, height, titles=titles, knots=self.knots)

    def layouts(self, span: Span, width: int) -> Picture:
        layouts = [self.comparison.a.layout, self.comparison.b.layout]
        return tracks_picture(layouts, span, width, track_height=24, titles=self._titles(), knots=self.knots)

    def positions(self, span: Span, width: int) -> Picture:
        sources = [Positions(batch.layout, batch.time_margin) for batch in (self.comparison.a, self.comparison.b)]
        return sequence_picture(sources, span, width, row_height=64, titles=self._titles(), knots=self.knots)
