"""What one clicked token attends to: as a sentence, and as highlights on a transcript's page."""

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
    """One token of a batch, as a query of this mask."""

    batch: Batch
    mask: Mask
    token: int

    def _counts(self, edges: Ints) -> Ints:
        """Count the keys that the token attends to between every two edges."""
        return self.mask.counts(ints([self.token, self.token + 1]), edges)[0]

    def _samples(self, tokens: Ints) -> Ints:
        table = self.batch.layout.segments
        return table.sample[find_run(table.start, tokens)]

    def _is_other_sample(self, samples: Ints) -> Bools:
        query_sample = self._samples(ints([self.token]))[0]
        return (samples != query_sample) & (samples != NO_SAMPLE) & (query_sample != NO_SAMPLE)

    @property
    def leaked(self) -> int:
        """The number of keys in other samples that the token attends to."""
        edges, samples = self.batch.layout.sample_runs
        return int(self._counts(edges)[self._is_other_sample(samples)].sum())

    def sentence(self) -> str:
        """Finish a sentence that starts with the token's name, such as "can read itself and 4 tokens before it"."""
        before, itself, after = self._counts(ints([0, self.token, self.token + 1, self.mask.length])).tolist()
        parts = []
        if itself:
            parts.append("itself")
        if before:
            parts.append(f"{pluralize(before, 'token')} before it")
        if after:
            parts.append(f"{after:,} after it")
        if not parts:
            return "can read nothing."
        listed = parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"

        if leaked := self.leaked:
            return f"can read {listed}. Of these, {leaked:,} belong to other samples."
        edges, samples = self.batch.layout.sample_runs
        in_its_sample = samples == self._samples(ints([self.token]))[0]
        earlier = np.diff(edges.clip(max=self.token))[in_its_sample].sum()
        if earlier > before:
            return f"can read {listed}, but not the other {earlier - before:,} before it in its sample."
        return f"can read {listed}."

    def on(self, page: TranscriptPage) -> tuple[Bools, Bools]:
        """For every piece of the page, say whether the token attends to any of it, and whether that is a leak."""
        spans: list[tuple[int, int]] = []
        row_edges = self.batch.layout.row_offsets
        row_start = int(row_edges[find_run(row_edges, self.token)])
        for excerpt in page.excerpts:
            # A shared prompt is shown once, and stands for its copy in the token's row.
            shift = row_start - excerpt.passage.start if row_start in excerpt.passage.copies else 0
            # A label has no tokens, so it follows the token before it.
            spans += [(min(piece.start, piece.stop - 1) + shift, piece.stop + shift) for piece in excerpt.pieces]
        if not spans:
            return np.zeros(0, dtype=bool), np.zeros(0, dtype=bool)
        edges, edge_numbers = np.unique(ints(spans), return_inverse=True)
        keys_before = np.append(0, np.cumsum(self._counts(edges)))[edge_numbers.reshape(-1, 2)]  # [pieces, 2]
        seen = keys_before[:, 1] > keys_before[:, 0]
        return seen, seen & self._is_other_sample(self._samples(ints(spans)[:, 0]))
