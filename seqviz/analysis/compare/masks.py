"""The exact difference of two masks whose tokens are matched by meaning."""

from dataclasses import dataclass
from functools import cached_property

from seqviz.analysis.compare.matching import Matching, Runs
from seqviz.core.masks import Blocks, Mask
from seqviz.core.masks.algebra import intersection, moved, selected
from seqviz.core.run_lengths import Ints, kept_before, offsets


@dataclass(frozen=True, eq=False)
class MaskDifference:
    """A pair with a token that one side lacks belongs to the other side only."""

    matching: Matching
    a: Mask
    b: Mask

    @cached_property
    def _common(self) -> Mask:
        """The pairs that both allow, over the matched tokens in A's order."""
        runs = self.matching.runs
        back = runs.flipped()
        order = Runs.merged(offsets(back.length)[:-1], kept_before(runs.a, runs.length, back.b), back.length)
        b = _moved(selected(self.b.blocks, back.a, back.length), order)
        return Mask(self.matching.count, intersection(selected(self.a.blocks, runs.a, runs.length), b))

    @cached_property
    def _b_in_union_order(self) -> Mask:
        in_b = self.matching.union.in_b
        return Mask(self.b.length, _moved(self.b.blocks, Runs.merged(in_b.b, offsets(in_b.length)[:-1], in_b.length)))

    @property
    def both(self) -> int:
        return self._common.count()

    @property
    def only_a(self) -> int:
        return self.a.count() - self.both

    @property
    def only_b(self) -> int:
        return self.b.count() - self.both

    def counts(self, q_edges: Ints, k_edges: Ints) -> tuple[Ints, Ints, Ints]:
        """Pairs only in A, only in B and in both, between edges on the union's axis."""

        def of(mask: Mask, runs: Runs) -> Ints:
            return mask.counts(kept_before(runs.a, runs.length, q_edges), kept_before(runs.a, runs.length, k_edges))

        union = self.matching.union
        both = of(self._common, union.in_both)
        # One mask often lies within the other, and then need not be counted.
        a = of(self.a, union.in_a) if self.only_a else both
        b = of(self._b_in_union_order, union.in_b) if self.only_b else both
        return a - both, b - both, both


def _moved(blocks: Blocks, runs: Runs) -> Blocks:
    return moved(blocks, runs.a, runs.length, runs.b)
