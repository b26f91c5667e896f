"""Which tokens must not read which: documents among themselves, and predictions their own targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, count, islice
from math import comb

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.layout.view import TokenView
from seqviz.core.run_lengths import Bools, Ints, ints, run_starts, true_runs

# Each cut costs a backward pass, so a small batch can afford more.
_SMALL_BATCH, _CUTS_IF_SMALL, _CUTS = 512, 12, 4


@dataclass(frozen=True, eq=False)
class Documents:
    view: TokenView
    number: Ints  # each token's, counted over all rows; NO_SAMPLE for padding
    predicts_next: bool  # whether the model is trained on next tokens

    @classmethod
    def of(cls, batch: Batch) -> "Documents":
        view, (edges, samples) = batch.view, batch.layout.sample_runs
        number = np.repeat(samples, np.diff(edges))
        if batch.model_config.pad_token_id is None and batch.layout.inferred:
            # What looks like a document of one repeated id may be padding, and padding may read anything.
            idle = (np.bincount(view.document, ~view.trailing_padding) == 0)[view.document]
            number = np.where(idle & view.in_rows(view.rows_with(~idle)), NO_SAMPLE, number)
        # Labels that are not the next tokens may be a fault, so they do not show that the model may see ahead.
        model_config = batch.model_config
        return cls(view, number, model_config.is_causal is not False and model_config.objective in (None, "next-token"))

    @cached_property
    def real(self) -> Bools:
        return self.number != NO_SAMPLE

    @cached_property
    def boundaries(self) -> Boundaries:
        """`Layout.samples`, less any that may be padding."""
        real = np.flatnonzero(self.real)
        return Boundaries(real[run_starts(self.number[real])], len(self.number))

    @cached_property
    def spans(self) -> tuple[Ints, Ints]:
        """Each document's first token, and one past its last."""
        return self.boundaries.without_padding(*true_runs(self.real))

    @property
    def count(self) -> int:
        return self.boundaries.count

    @property
    def order(self) -> Ints:
        """For each token, the place among `spans` of the last document that has started."""
        return self.boundaries.sample_of_token

    def halves(self) -> Iterator[Bools]:
        """The fewest sets of samples such that, of any two samples, some set has the one without the other.

        Each sample is in its own choice of half of the sets, so that no choice holds another (Sperner's theorem).
        That takes 5 sets for 10 samples, and 10 for 252.
        """
        if self.count < 2:
            return
        sets = next(sets for sets in count(2) if comb(sets, sets // 2) >= self.count)
        choices = ints(list(islice(combinations(range(sets), sets // 2), self.count)))  # [samples, sets // 2]
        # Samples read earlier ones far more often than later ones, so the last sets, with the last samples, come first.
        for number in reversed(range(sets)):
            is_member = (choices == number).any(axis=1)
            if is_member.any():
                yield self.real & is_member[self.order]

    def targets_cut_at(self, together: bool) -> tuple[int, int]:
        """Count the targets before which `cuts` cuts a sample, and all the targets."""
        is_cut = np.zeros_like(self._is_target)
        for _, later in self.cuts(together):
            tokens = np.flatnonzero(later)
            is_cut[tokens[run_starts(self.order[tokens])]] = True
        return int(is_cut.sum()), int(self._is_target.sum())

    @cached_property
    def _is_target(self) -> Bools:
        view = self.view
        has_loss = view.is_text if view.targets is None else np.roll(view.loss_mask, 1)
        return view.continues & self.real & has_loss & self.predicts_next

    def cuts(self, together: bool) -> Iterator[tuple[Bools, Bools]]:
        """Predictions up to a cut in a document, and the targets after it, which they must not read.

        Documents are cut `together` only if none reads another, since that would pass for reading ahead.
        """
        is_target = self._is_target
        targets = np.flatnonzero(is_target)
        if not len(targets):
            return
        first = run_starts(self.order[targets])
        counts, index = np.diff(first, append=len(targets)), np.arange(len(is_target))
        most = _CUTS_IF_SMALL if len(is_target) <= _SMALL_BATCH else _CUTS
        passes = min(most, int(counts.max() if together else counts.sum()))
        for number in range(passes):
            if together:
                # Documents are staggered, so that cuts do not all fall alike within chunks.
                chosen = targets[first + (number * counts // passes + np.arange(len(first))) % counts]
            else:
                chosen = targets[[number * len(targets) // passes]]
            cut = np.full(self.count, -1)
            cut[self.order[chosen]] = chosen
            own = cut[self.order]
            yield np.roll(is_target, -1) & (index < own), is_target & (index >= own) & (own >= 0)
