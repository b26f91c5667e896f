"""Figures of two batches side by side, on axes that pan and zoom together."""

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
from seqviz.figures.views.words import decoder_for, union_decoder

_MOST_KNOTS = 256
_LONGEST_TITLE = 38
_TOKENS_AROUND = 12


@dataclass(frozen=True, eq=False)
class SideBySide:
    """Draws a comparison of batch A with batch B.

    There are three token axes: A's, B's, and the union's, which has the tokens of both and shows their difference.
    Methods take their spans on A's axis, and the other two follow it.
    """

    comparison: Comparison
    names: tuple[str, str]

    @cached_property
    def decoders(self) -> list[Decode | None]:
        return [decoder_for(self.comparison.a), decoder_for(self.comparison.b)]

    @cached_property
    def panes(self) -> list[Pane]:
        """A's mask, B's mask, and their difference."""
        a, b, masks = self.comparison.a, self.comparison.b, self.comparison.masks
        decode_a, decode_b = self.decoders
        return [
            mask_pane(a.layout, masks.a, decode_a),
            mask_pane(b.layout, masks.b, decode_b),
            difference_pane(masks, union_decoder(masks.matching.union, decode_a, decode_b)),
        ]

    @cached_property
    def knots(self) -> list[Ints]:
        """Token indexes that line up on the three axes. They increase strictly, from 0 to the axis's length."""
        starts = self._matching_starts()
        stride = -(-len(starts[0]) // _MOST_KNOTS)
        knots = np.stack(starts)[:, ::stride]  # [3, knots]
        knots[:, 0] = 0
        knots = np.maximum.accumulate(knots, axis=1)
        lengths = ints([[pane.layout.length] for pane in self.panes])
        knots = knots[:, (knots < lengths).all(axis=0)]
        for axis in range(3):
            knots = knots[:, run_starts(knots[axis])]
        return list(np.concatenate([knots, lengths], axis=1))

    def _matching_starts(self) -> list[Ints]:
        """Find the finest parts that correspond on the three axes: runs of tokens, or else splits, or else samples."""
        matching = self.comparison.matching
        a_to_union = matching.union.in_a.flipped()
        if not matching.reordered and len(matching.runs.a) > 1:
            # Tokens were added or dropped in several places, so every run that both sides have lines up.
            runs = matching.runs
            matched = np.stack([runs.a, runs.b, a_to_union.find(runs.a)[0]])
            return list(np.concatenate([np.zeros((3, 1), dtype=np.int64), matched], axis=1))
        a, b = matching.a.splits, matching.b.splits
        if np.array_equal(a.mode, b.mode):
            union_starts, in_union = a_to_union.find(a.start)
            return [a.start, b.start, np.where(in_union, union_starts, matching.union.layout.length)]
        sample_starts = [pane.layout.sample_runs[0][:-1] for pane in self.panes]
        if len({len(starts) for starts in sample_starts}) == 1:
            return sample_starts
        return [ints([0])] * 3

    def _titles(self, longest: int = 120) -> list[str]:
        return [
            f"{side}: {name if len(name) <= longest else name[: longest - 1] + '…'}"
            for side, name in zip("AB", self.names, strict=True)
        ]

    def masks(
        self, q: Span, k: Span, width: int, height: int, *, by_segment: bool = False, pair: Span | None = None
    ) -> Picture:
        """Draw the three squares. `pair`, a query and a key on the union's axis, is ringed in all that have it."""
        titles = [*self._titles(_LONGEST_TITLE), "Difference"]
        picture = mask_picture(self.panes, q, k, width, height, titles=titles, knots=self.knots, by_segment=by_segment)
        if pair:
            for number, in_pane in enumerate((*self.comparison.pair_in_sides(*pair), pair)):
                if in_pane:
                    picture = with_ring(picture, *in_pane, number)
        return picture

    def around(self, token: int, by_segment: bool) -> Span:
        """Find the span of A's axis to zoom to, to show this token of the union with a few on either side."""
        layout = self.panes[2].layout
        first = max(0, min(token - _TOKENS_AROUND, layout.length - 2 * _TOKENS_AROUND))
        near = np.arange(first, min(layout.length, first + 2 * _TOKENS_AROUND) + 1)
        # By segment, one token of a caption would take all the room from a patch next to it.
        widths = np.diff(scale_of(layout, by_segment).place(near))
        wide = near[:-1][widths > 3 * widths[token - first]]
        start = int(wide[wide < token].max(initial=first - 1)) + 1
        stop = int(wide[wide > token].min(initial=near[-1]))
        return follow((start, stop), self.knots[2], self.knots[0])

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
            decoders=self.decoders,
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
            decoders=self.decoders,
        )
