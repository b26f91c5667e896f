"""Real attention under a mask, run as a block-sparse kernel would run it: a chunk of queries at a time.

Empty tiles are skipped, full ones run whole, and the exported `mask_mod` decides inside the rest.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqviz.analysis.attention.heads import Head, random_rows
from seqviz.core import limits
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks import Mask
from seqviz.core.masks.flex import mask_mod
from seqviz.core.masks.mask import Span
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.progress import Progress
from seqviz.core.run_lengths import Bools, Floats, Ints, expand_runs, find_run, ints, run_starts, runs_to_flags

NO_KEY = -1

_TILE = 32  # keys
_QUERIES_AT_ONCE = 256
_SCORES_AT_ONCE = 2**22
_MOST_KEYS = 2_000_000
_VALUE_WIDTH = 8
# With very peaked scores, the weight of an allowed pair would round to zero and look like that of a blocked one.
_LEAST_WEIGHT = 1e-30


@dataclass(frozen=True, eq=False)
class Weights:
    """Attention weights, pooled into the cells of a picture."""

    total: Floats  # [rows, columns]: the sum of the weights in each cell
    pairs: Ints  # [rows, columns]: how many of them are above zero
    queries: Ints  # the queries that were run


@dataclass(frozen=True, eq=False)
class LeakTest:
    """Which queries' outputs changed when some tokens' values were changed."""

    start: int  # the query that the flags start at
    moved: Bools  # whether its output changed
    expected: Bools  # whether the mask says that it should


@dataclass(frozen=True, eq=False)
class Probe:
    """Runs one attention head under one mask."""

    mask: Mask
    head: Head

    def chunks(self, queries: Ints, progress: Progress) -> Iterator[tuple[Ints, Ints, Tensor]]:
        """Attend with these sorted queries, in chunks that fit in memory.

        Yields:
            Some queries, the keys that they may see, and their weights as [queries, keys]. A chunk that sees no key
            at all is skipped.
        """
        done = 0
        for chunk in self._query_chunks(queries):
            keys, partial = self._candidate_keys(chunk)
            key_vectors = self.head.keys(keys) if len(keys) else None
            most_queries = max(1, _SCORES_AT_ONCE // max(1, len(keys)))
            for part in _split_evenly(chunk, most_queries):
                if key_vectors is not None:
                    yield part, keys, self._weights(part, keys, key_vectors, partial)
                done += len(part)
                progress(done / len(queries), "Attending")

    def _query_chunks(self, queries: Ints) -> Iterator[Ints]:
        """Small samples share a chunk. Samples that start far apart do not, so that a chunk has few keys."""
        if not len(queries):
            return
        sample_edges = self.head.layout.sample_runs[0]
        region = sample_edges[find_run(sample_edges, queries)] // (16 * _QUERIES_AT_ONCE)
        for neighbours in np.split(queries, run_starts(region)[1:]):
            yield from _split_evenly(neighbours, _QUERIES_AT_ONCE)

    def _candidate_keys(self, queries: Ints) -> tuple[Ints, Ints]:
        """Return the keys of the tiles that are not empty, and the indexes among them of those in partial tiles."""
        start, stop = int(queries[0]), int(queries[-1]) + 1
        blocks = self.mask.blocks.within(start, stop, 0, self.mask.length)
        if not len(blocks):
            return ints([]), ints([])
        tile_edges = np.append(np.arange(blocks.k0.min(), blocks.k1.max(), _TILE), blocks.k1.max())
        tile_widths = np.diff(tile_edges)
        tile_pairs = self.mask.counts(ints([start, stop]), tile_edges)[0]
        tile, offset = expand_runs(np.where(tile_pairs > 0, tile_widths, 0))
        limits.require_within(len(tile), _MOST_KEYS, "keys for one query", "Probe a shorter sample.")
        is_partial = tile_pairs < tile_widths * (stop - start)
        return tile_edges[tile] + offset, np.flatnonzero(is_partial[tile])

    def _weights(self, queries: Ints, keys: Ints, key_vectors: Tensor, partial: Ints) -> Tensor:
        """Compute the softmax weights, [queries, keys]. The mask is evaluated only for `keys[partial]`."""
        scores = (self.head.queries(queries) * key_vectors.shape[1] ** -0.5) @ key_vectors.T
        # Finite vectors can still overflow, and an infinite score would make its whole row NaN.
        scores.nan_to_num_(0)
        if not len(partial):
            return scores.softmax(dim=-1).clamp_(min=_LEAST_WEIGHT)
        blocked = torch.zeros_like(scores, dtype=torch.bool)
        blocked[:, self._on_device(partial)] = ~self._allowed(queries, keys[partial])
        weights = scores.masked_fill_(blocked, -torch.inf).softmax(dim=-1)
        return weights.clamp_(min=_LEAST_WEIGHT).masked_fill_(blocked, 0)

    def _allowed(self, queries: Ints, keys: Ints) -> Tensor:
        """Evaluate the exported `mask_mod`, giving [queries, keys].

        A `mask_mod` holds tables with an entry for each token, so this one is built for only the span that is needed.
        """
        start, stop = int(min(queries[0], keys[0])), int(max(queries[-1], keys[-1])) + 1
        blocks = self.mask.blocks.within(int(queries[0]), int(queries[-1]) + 1, int(keys[0]), int(keys[-1]) + 1)
        allows = mask_mod(Mask(stop - start, blocks.shifted(-start, -start)), self.head.device)
        q, k = self._on_device(queries - start), self._on_device(keys - start)
        return allows(q, q, q[:, None], k[None])  # it ignores the first two arguments, batch and head

    def _on_device(self, indexes: Ints) -> Tensor:
        return torch.from_numpy(indexes).to(self.head.device)

    def weights(self, queries: Ints, q_edges: Ints, k_edges: Ints, progress: Progress) -> Weights:
        """Pool these queries' weights into the cells between the edges. The softmax still runs over all their keys."""
        shape = (len(q_edges) - 1, len(k_edges) - 1)
        total, pairs = np.zeros(shape), np.zeros(shape, dtype=np.int64)
        for chunk, keys, weights in self.chunks(queries, progress):
            first, last = np.searchsorted(keys, k_edges[[0, -1]])
            if first < last:
                shown = weights[:, first:last].cpu().numpy()
                column = find_run(k_edges, keys[first:last])
                column_starts = run_starts(column)
                cells = (find_run(q_edges, chunk)[:, None], column[column_starts])
                np.add.at(total, cells, np.add.reduceat(shown, column_starts, axis=1))
                np.add.at(pairs, cells, np.add.reduceat(shown > 0, column_starts, axis=1, dtype=np.int32))
        return Weights(total, pairs, queries)

    def leak_test(self, changed: Span, queries: Span, zeroed: tuple[Ints, Ints], progress: Progress) -> LeakTest:
        """Attend twice, with other values for the `changed` tokens the second time, and see whose output moves.

        `zeroed` has the starts and stops of the tokens whose values the model sets to zero. They stay zero both times.
        """
        start, stop = queries
        # Values are made only for the keys in [low, high), which covers all that these queries see.
        blocks = self.mask.blocks.within(start, stop, 0, self.mask.length)
        low, high = int(blocks.k0.min(initial=changed[0])), int(blocks.k1.max(initial=changed[1]))
        changed_keys = slice(changed[0] - low, changed[1] - low)
        zeroed_starts, zeroed_stops = np.clip(np.stack(zeroed) - low, 0, high - low)
        has_value = ~runs_to_flags(zeroed_starts, zeroed_stops, high - low)

        before = random_rows(_VALUE_WIDTH, 2)(low, high)  # [keys, _VALUE_WIDTH]
        # One channel starts at zero, so that no sum is large enough to round a tiny weight's part away.
        before[:, 0] = 0
        after = before.clone()
        after[changed_keys] += 1
        keep = torch.from_numpy(has_value)[:, None]
        before, after = (before * keep).to(self.head.device), (after * keep).to(self.head.device)

        moved = np.zeros(stop - start, dtype=bool)
        for chunk, keys, weights in self.chunks(np.arange(start, stop), progress):
            rows = self._on_device(keys - low)
            moved[chunk - start] = (weights @ before[rows] != weights @ after[rows]).any(dim=1).cpu().numpy()

        # By the mask, a query should move if it sees a changed key that is not zeroed.
        really_changed = has_value[changed_keys]
        runs = run_starts(really_changed)
        pairs = self.mask.counts(np.arange(start, stop + 1), changed[0] + np.append(runs, len(really_changed)))
        return LeakTest(start, moved, expected=pairs[:, really_changed[runs]].sum(axis=1) > 0)

    def foreign_keys(self, queries: Ints, progress: Progress) -> Ints:
        """For each of these sorted queries, find the key of another sample that has the most weight, or NO_KEY."""
        edges, samples = self.head.layout.sample_runs
        heaviest_keys = np.full(len(queries), NO_KEY)
        for chunk, keys, weights in self.chunks(queries, progress):
            query_sample, key_sample = samples[find_run(edges, chunk)], samples[find_run(edges, keys)]
            # If the queries are all of one sample, that sample's keys need no look.
            spans_samples = (query_sample != query_sample[0]).any()
            columns = np.flatnonzero((key_sample != NO_SAMPLE) & ((key_sample != query_sample[0]) | spans_samples))
            if len(columns):
                is_foreign = (key_sample[columns] != query_sample[:, None]) & (query_sample != NO_SAMPLE)[:, None]
                foreign_weights = weights[:, self._on_device(columns)].cpu().numpy() * is_foreign
                heaviest = keys[columns[foreign_weights.argmax(axis=1)]]
                has_any = foreign_weights.max(axis=1) > 0
                heaviest_keys[np.searchsorted(queries, chunk)] = np.where(has_any, heaviest, NO_KEY)
        return heaviest_keys


def _split_evenly(queries: Ints, most: int) -> list[Ints]:
    """Split into the fewest parts of at most `most` queries."""
    return np.array_split(queries, math.ceil(len(queries) / most))


def affordable_queries(mask: Mask, queries: Ints, most_keys: int) -> Ints:
    """Keep the leading queries whose keys together span about `most_keys` tokens at most. One is always kept."""
    blocks = mask.blocks.within(int(queries[0]), int(queries[-1]) + 1, 0, mask.length)
    first_key = blocks.k0.min(initial=mask.length)
    first_too_far = blocks.q0[blocks.k1 - first_key > most_keys].min(initial=mask.length)
    return queries[: max(1, int(np.searchsorted(queries, first_too_far)))]


def allowed_pairs(mask: Mask, queries: Ints, keys: Span) -> int:
    """Count the pairs from the mask's blocks, as an independent check on the number of pairs that got a weight."""
    return int(keys_per_query(mask, queries, keys).sum())
