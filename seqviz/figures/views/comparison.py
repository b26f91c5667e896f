"""Two batches side by side, on axes that move together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqviz.analysis.compare.changes import Comparison
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Ints, ints, run_starts
from seqviz.figures.kit.picture import Picture, follow
from seqviz.figures.kit.scale import scale_of
from seqviz.figures.kit.ticks import Decode
from seqviz.figures.views.mask import mask_picture, with_ring
from seqviz.figures.views.panes import Pane, difference_pane, mask_pane
from seqviz.figures.views.positions import Positions, sequence_picture
from seqviz.figures.views.tracks import tracks_picture
from seqviz.figures.views.words import decoder_for, union_spell

_MOST_KNOTS = 256
_LONGEST_TITLE = 38
_AROUND_A_PAIR = 12


@dataclass(frozen=True, eq=False)
class SideBySide:
    """Spans are on A's axis."""

    comparison: Comparison
    names: tuple[str, str]

    @cached_property
    def spells(self) -> list[Decode | None]:
        return [decoder_for(self.comparison.a), decoder_for(self.comparison.b)]

    @cached_property
    def panes(self) -> list[Pane]:
        a, b, masks = self.comparison.a, self.comparison.b, self.comparison.masks
        sides = [mask_pane(a.layout, masks.a, self.spells[0]), mask_pane(b.layout, masks.b, self.spells[1])]
        return [*sides, difference_pane(masks, union_spell(masks.matching.union, *self.spells))]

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
        if not matching.reordered and len(matching.runs.a) > 1:
            # Where tokens are added or dropped in many places, each run that both have lines up.
            runs = matching.runs
            matched = np.stack([runs.a, runs.b, matching.union.in_a.flipped().find(runs.a)[0]])
            starts = list(np.concatenate([np.zeros((3, 1), dtype=np.int64), matched], axis=1))
        knots = np.stack(starts)[:, :: -(-len(starts[0]) // _MOST_KNOTS)]
        knots[:, 0] = 0
        knots = np.maximum.accumulate(knots, axis=1)
        lengths = ints([[pane.layout.length] for pane in self.panes])
        knots = knots[:, (knots < lengths).all(axis=0)]
        for axis in range(3):
            knots = knots[:, run_starts(knots[axis])]
        return list(np.concatenate([knots, lengths], axis=1))

    def _titles(self, longest: int = 120) -> list[str]:
        return [
            f"{side}: {name if len(name) <= longest else name[: longest - 1] + '…'}"
            for side, name in zip("AB", self.names, strict=True)
        ]

    def masks(
        self, q: Span, k: Span, width: int, height: int, *, by_segment: bool = False, pair: Span | None = None
    ) -> Picture:
        """`pair` is a query and a key on the union's axis, which is marked in each square that has it."""
        titles = [*self._titles(_LONGEST_TITLE), "Difference"]
        picture = mask_picture(self.panes, q, k, width, height, titles=titles, knots=self.knots, by_segment=by_segment)
        for number, own in enumerate((*self.comparison.pair_in_sides(*pair), pair) if pair else ()):
            if own:
                picture = with_ring(picture, *own, number)
        return picture

    def around(self, token: int, by_segment: bool) -> Span:
        """The span of A's axis that shows this token of the union with a few on either side."""
        layout = self.panes[2].layout
        first = max(0, min(token - _AROUND_A_PAIR, layout.length - 2 * _AROUND_A_PAIR))
        near = np.arange(first, min(layout.length, first + 2 * _AROUND_A_PAIR) + 1)
        # By segment, one token of a caption would take all the room from a patch next to it.
        widths = np.diff(scale_of(layout, by_segment).place(near))
        wide = near[:-1][widths > 3 * widths[token - first]]
        span = int(wide[wide < token].max(initial=first - 1)) + 1, int(wide[wide > token].min(initial=near[-1]))
        return follow(span, self.knots[2], self.knots[0])

    def layouts(self, span: Span, width: int, *, by_segment: bool = False) -> Picture:
        layouts, titles = [self.comparison.a.layout, self.comparison.b.layout], self._titles()
        return tracks_picture(
            layouts,
            span,
            width,
            track_height=24,
            titles=titles,
            knots=self.knots,
            by_segment=by_segment,
            spells=self.spells,
        )

    def positions(self, span: Span, width: int, *, by_segment: bool = False) -> Picture:
        sources, titles = [Positions.of(self.comparison.a), Positions.of(self.comparison.b)], self._titles()
        return sequence_picture(
            sources,
            span,
            width,
            row_height=64,
            titles=titles,
            knots=self.knots,
            by_segment=by_segment,
            spells=self.spells,
        )
