"""The exact difference of two masks whose tokens are matched by meaning."""

from dataclasses import dataclass
from functools import cached_property

from seqviz.analysis.compare.matching import IndexMap, Matching
from seqviz.core.masks import Blocks, Mask
from seqviz.core.masks.algebra import intersection, keep_tokens, move_tokens
from seqviz.core.run_lengths import Ints, kept_before, offsets


@dataclass(frozen=True, eq=False)
class MaskDifference:
    """Counts the (query, key) pairs that only A allows, that only B allows, and that both allow.

    A pair with a token that only one side has counts for that side only.
    """

    matching: Matching
    a: Mask
    b: Mask

    @cached_property
    def _common(self) -> Mask:
        """The pairs that both allow, over the matched tokens in A's order."""
        a_to_b = self.matching.runs
        b_to_a = a_to_b.flipped()
        # Drop the unmatched tokens from both masks, and then put what is left of B in A's order.
        a_blocks = keep_tokens(self.a.blocks, a_to_b.a, a_to_b.length)
        b_blocks = keep_tokens(self.b.blocks, b_to_a.a, b_to_a.length)
        starts_in_a = kept_before(a_to_b.a, a_to_b.length, b_to_a.b)
        reordering = IndexMap.merged(offsets(b_to_a.length)[:-1], starts_in_a, b_to_a.length)
        return Mask(self.matching.count, intersection(a_blocks, _moved(b_blocks, reordering)))

    @cached_property
    def _b_in_union_order(self) -> Mask:
        in_b = self.matching.union.in_b
        reordering = IndexMap.merged(in_b.b, offsets(in_b.length)[:-1], in_b.length)
        return Mask(self.b.length, _moved(self.b.blocks, reordering))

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
        """Count the pairs only in A, only in B and in both, in each cell of a grid on the union's axis.

        Each of the three results is [len(q_edges) - 1, len(k_edges) - 1].
        """

        def count(mask: Mask, runs: IndexMap) -> Ints:
            return mask.counts(kept_before(runs.a, runs.length, q_edges), kept_before(runs.a, runs.length, k_edges))

        union = self.matching.union
        in_both = count(self._common, union.in_both)
        # One mask often lies within the other, and then need not be counted.
        in_a = count(self.a, union.in_a) if self.only_a else in_both
        in_b = count(self._b_in_union_order, union.in_b) if self.only_b else in_both
        return in_a - in_both, in_b - in_both, in_both


def _moved(blocks: Blocks, runs: IndexMap) -> Blocks:
    return move_tokens(blocks, runs.a, runs.length, runs.b)
