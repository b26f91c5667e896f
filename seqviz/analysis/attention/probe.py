"""Real attention under a mask, run as a block-sparse kernel would run it: a chunk of queries at a time.

Empty tiles are skipped, full ones run whole, and the exported `mask_mod` decides inside the rest.
"""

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

_TILE = 32
_QUERIES_AT_ONCE = 256
_SCORES_AT_ONCE = 2**22
_MOST_KEYS = 2_000_000
_VALUE_WIDTH = 8
# Under very peaked q and k an allowed weight would round to zero, and pass for a blocked one.
_LEAST_WEIGHT = 1e-30


@dataclass(frozen=True, eq=False)
class Weights:
    """Attention weights pooled into the cells of a raster."""

    total: Floats
    pairs: Ints  # with a weight above zero
    queries: Ints  # that were run


@dataclass(frozen=True, eq=False)
class LeakTest:
    """For the queries from `start` on: whose output moved, and whose the mask says should."""

    start: int
    moved: Bools
    expected: Bools


@dataclass(frozen=True, eq=False)
class Probe:
    mask: Mask
    head: Head

    def chunks(self, queries: Ints, progress: Progress) -> Iterator[tuple[Ints, Ints, Tensor]]:
        """Ascending queries in chunks: each chunk, the keys that it may see, and its weights on them."""
        sample = find_run(self.head.layout.sample_runs[0], queries)
        # Small samples share a chunk; large ones do not, so that a chunk's keys stay few.
        far = self.head.layout.sample_runs[0][sample] // (16 * _QUERIES_AT_ONCE)
        done = 0
        for group in np.split(queries, run_starts(far)[1:]) if len(queries) else ():
            for chunk in np.array_split(group, -(-len(group) // _QUERIES_AT_ONCE)):
                keys, partial = self._keys_of(chunk)
                vectors = self.head.keys(keys) if len(keys) else None
                for part in np.array_split(chunk, -(-len(chunk) // max(1, _SCORES_AT_ONCE // max(1, len(keys))))):
                    if vectors is not None:
                        yield part, keys, self._weights(part, keys, vectors, partial)
                    done += len(part)
                    progress(done / len(queries), "Attending")

    def _keys_of(self, queries: Ints) -> tuple[Ints, Ints]:
        """The keys of the tiles that are not empty, and the places among them of those in partial tiles."""
        first, last = int(queries[0]), int(queries[-1]) + 1
        row = self.mask.blocks.within(first, last, 0, self.mask.length)
        if not len(row):
            return ints([]), ints([])
        edges = np.append(np.arange(row.k0.min(), row.k1.max(), _TILE), row.k1.max())
        counts, size = self.mask.counts(ints([first, last]), edges)[0], np.diff(edges)
        tile, place = expand_runs(np.where(counts > 0, size, 0))
        limits.require_within(len(tile), _MOST_KEYS, "keys for one query", "Probe a shorter sample.")
        return edges[tile] + place, np.flatnonzero((counts < size * (last - first))[tile])

    def _weights(self, queries: Ints, keys: Ints, key_vectors: Tensor, partial: Ints) -> Tensor:
        scores = (self.head.queries(queries) * key_vectors.shape[1] ** -0.5) @ key_vectors.T
        # Finite vectors can still overflow, and an infinite score would make its whole row NaN.
        scores.nan_to_num_(0)
        if not len(partial):
            return scores.softmax(dim=-1).clamp_(min=_LEAST_WEIGHT)
        blocked = torch.zeros_like(scores, dtype=torch.bool)
        blocked[:, torch.from_numpy(partial).to(self.head.device)] = ~self._allowed(queries, keys[partial])
        weights = scores.masked_fill_(blocked, -torch.inf).softmax(dim=-1)
        return weights.clamp_(min=_LEAST_WEIGHT).masked_fill_(blocked, 0)

    def _allowed(self, queries: Ints, keys: Ints) -> Tensor:
        """A mask_mod holds tables by token, so this one covers only the stretch that these tokens lie in."""
        low, high = int(min(queries[0], keys[0])), int(max(queries[-1], keys[-1])) + 1
        near = self.mask.blocks.within(int(queries[0]), int(queries[-1]) + 1, int(keys[0]), int(keys[-1]) + 1)
        q, k = (torch.from_numpy(each - low).to(self.head.device) for each in (queries, keys))
        return mask_mod(Mask(high - low, near.shifted(-low, -low)), self.head.device)(q, q, q[:, None], k[None])

    def weights(self, queries: Ints, q_edges: Ints, k_edges: Ints, progress: Progress) -> Weights:
        """Softmax runs over all of a query's keys, though only those between the edges are kept."""
        shape = (len(q_edges) - 1, len(k_edges) - 1)
        total, pairs = np.zeros(shape), np.zeros(shape, dtype=np.int64)
        for chunk, keys, weights in self.chunks(queries, progress):
            first, last = np.searchsorted(keys, k_edges[[0, -1]])
            if first < last:
                column, shown = find_run(k_edges, keys[first:last]), weights[:, first:last].cpu().numpy()
                starts = run_starts(column)
                cells = (find_run(q_edges, chunk)[:, None], column[starts])
                np.add.at(total, cells, np.add.reduceat(shown, starts, axis=1))
                np.add.at(pairs, cells, np.add.reduceat(shown > 0, starts, axis=1, dtype=np.int32))
        return Weights(total, pairs, queries)

    def leak_test(self, changed: Span, queries: Span, zeroed: tuple[Ints, Ints], progress: Progress) -> LeakTest:
        """Attend twice, with other values in `changed` the second time. Zeroed values stay zero."""
        start, stop = queries
        row = self.mask.blocks.within(start, stop, 0, self.mask.length)
        low, high = int(row.k0.min(initial=changed[0])), int(row.k1.max(initial=changed[1]))
        zero_from, zero_to = np.clip(np.stack(zeroed) - low, 0, high - low)
        live = ~runs_to_flags(zero_from, zero_to, high - low)
        before = random_rows(_VALUE_WIDTH, 2)(low, high)
        # One channel starts at zero, so that no sum is large enough to round a tiny weight's part away.
        before[:, 0] = 0
        after = before.clone()
        after[changed[0] - low : changed[1] - low] += 1
        values = [(each * torch.from_numpy(live)[:, None]).to(self.head.device) for each in (before, after)]

        moved = np.zeros(stop - start, dtype=bool)
        for chunk, keys, weights in self.chunks(np.arange(start, stop), progress):
            places = torch.from_numpy(keys - low).to(self.head.device)
            first, second = (weights @ each[places] for each in values)
            moved[chunk - start] = (first != second).any(dim=1).cpu().numpy()

        sources = live[changed[0] - low : changed[1] - low]
        runs = run_starts(sources)
        counts = self.mask.counts(np.arange(start, stop + 1), changed[0] + np.append(runs, len(sources)))
        return LeakTest(start, moved, counts[:, sources[runs]].sum(axis=1) > 0)

    def foreign_keys(self, queries: Ints, progress: Progress) -> Ints:
        """For each of these ascending queries, the key of another sample that weighs most in its output, or NO_KEY."""
        edges, samples = self.head.layout.sample_runs
        found = np.full(len(queries), NO_KEY)
        for chunk, keys, weights in self.chunks(queries, progress):
            own, theirs = samples[find_run(edges, chunk)], samples[find_run(edges, keys)]
            columns = np.flatnonzero((theirs != NO_SAMPLE) & ((theirs != own[0]) | (own != own[0]).any()))
            if len(columns):
                foreign = (theirs[columns] != own[:, None]) & (own != NO_SAMPLE)[:, None]
                shares = weights[:, torch.from_numpy(columns).to(self.head.device)].cpu().numpy() * foreign
                heaviest = np.where(shares.max(axis=1) > 0, keys[columns[shares.argmax(axis=1)]], NO_KEY)
                found[np.searchsorted(queries, chunk)] = heaviest
        return found


def affordable(mask: Mask, queries: Ints, most_keys: int) -> Ints:
    """The leading queries whose keys, taken together, span no more than about `most_keys` tokens."""
    blocks = mask.blocks.within(int(queries[0]), int(queries[-1]) + 1, 0, mask.length)
    too_far = blocks.q0[blocks.k1 - blocks.k0.min(initial=mask.length) > most_keys]
    return queries[: max(1, int(np.searchsorted(queries, too_far.min(initial=mask.length))))]


def allowed_pairs(mask: Mask, queries: Ints, keys: Span) -> int:
    """By counting blocks, to hold against the pairs that got a weight."""
    return int(keys_per_query(mask, queries, keys).sum())
