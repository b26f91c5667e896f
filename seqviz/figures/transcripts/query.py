"""What one token can read, in a sentence and on a page."""

from dataclasses import dataclass

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks import Mask
from seqviz.core.run_lengths import Bools, Ints, find_run, ints
from seqviz.figures.transcripts.page import TranscriptPage


@dataclass(frozen=True, eq=False)
class Query:
    batch: Batch
    mask: Mask
    token: int

    def _counts(self, edges: Ints) -> Ints:
        return self.mask.counts(ints([self.token, self.token + 1]), edges)[0]

    def _samples(self, tokens: Ints) -> Ints:
        table = self.batch.layout.segments
        return table.sample[find_run(table.start, tokens)]

    def _foreign(self, samples: Ints) -> Bools:
        own = self._samples(ints([self.token]))[0]
        return (samples != own) & (samples != NO_SAMPLE) & (own != NO_SAMPLE)

    @property
    def leaked(self) -> int:
        edges, samples = self.batch.layout.sample_runs
        return int(self._counts(edges)[self._foreign(samples)].sum())

    def sentence(self) -> str:
        """What follows the token's name."""
        edges, samples = self.batch.layout.sample_runs
        before, own, after = self._counts(ints([0, self.token, self.token + 1, self.mask.length])).tolist()
        if not before + own + after:
            return "can read nothing."
        parts = ["itself"] * own + [f"{pluralize(before, 'token')} before it"] * bool(before)
        parts += [f"{after:,} after it"] * bool(after)
        text = f"can read {' and '.join([', '.join(parts[:-1]), parts[-1]] if len(parts) > 1 else parts)}"
        if leaked := self.leaked:
            return f"{text}. Of these, {leaked:,} belong to other samples."
        earlier = np.diff(edges.clip(max=self.token))[samples == self._samples(ints([self.token]))[0]].sum()
        return (
            f"{text}, but not the other {earlier - before:,} before it in its sample."
            if earlier > before
            else f"{text}."
        )

    def on(self, page: TranscriptPage) -> tuple[Bools, Bools]:
        """For each piece: whether the token reads any of it, and whether that is a leak."""
        spans: list[tuple[int, int]] = []
        rows = self.batch.layout.row_offsets
        opening = int(rows[find_run(rows, self.token)])
        for excerpt in page.excerpts:
            # A prompt that is shown once stands for the one in the token's own row.
            shift = opening - excerpt.passage.start if opening in excerpt.passage.copies else 0
            spans += [(min(piece.start, piece.stop - 1) + shift, piece.stop + shift) for piece in excerpt.pieces]
        edges, which = np.unique(ints(spans), return_inverse=True)
        if not len(edges):
            return np.zeros(0, dtype=bool), np.zeros(0, dtype=bool)
        seen = np.diff(np.append(0, np.cumsum(self._counts(edges)))[which.reshape(-1, 2)])[:, 0] > 0
        return seen, seen & self._foreign(self._samples(ints(spans)[:, 0]))
