"""Finding where samples start, from `cu_seqlens`, from `seq_idx` or from position ids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.run_lengths import (
    Bools,
    Ints,
    expand_runs,
    find_run,
    run_starts,
    runs_to_flags,
)
from seqviz.formats.dumps.fields import Array, DumpField


@dataclass(frozen=True, eq=False)
class CuSeqlens:
    """A dump's `cu_seqlens`: one list for each row, or one list for all the rows end to end.

    Two rows of 4 tokens with the lists `[0, 1, 4]` and `[0, 4]` have `given = [0, 1, 4, 0, 4]`,
    `owner = [0, 0, 0, 1, 1]`, `spans = [0, 4, 8]` and `values = [0, 1, 4, 4, 8]`.
    """

    key: str
    dtype: str
    given: Ints  # [entries]: the lists end to end, as they were written
    owner: Ints  # [entries]: the list that each entry belongs to
    spans: Ints  # [lists + 1]: the edges of the tokens that each list should cover
    unpadded: Ints | None = None  # the indexes of the real tokens, if the offsets skip the padding

    @cached_property
    def values(self) -> Ints:
        """Each entry as an index into the batch's tokens, with its rows laid end to end."""
        if self.unpadded is not None:
            return np.concatenate([[0], self.unpadded[1:], self.spans[-1:]])[self.given]
        return self.given + self.spans[self.owner]

    @cached_property
    def falls(self) -> Ints:
        """The entries that are lower than the one before."""
        return np.flatnonzero((np.diff(self.given) < 0) & (np.diff(self.owner) == 0)) + 1

    @cached_property
    def strays(self) -> Ints:
        """The entries past the end, and first entries other than 0."""
        wrong = self.values > self.spans[self.owner + 1]
        first = run_starts(self.owner)
        wrong[first] |= self.given[first] != 0
        return np.flatnonzero(wrong)

    @property
    def sound(self) -> bool:
        """Whether every list starts at 0, never decreases and stays within its tokens."""
        return not len(self.falls) and not len(self.strays)

    @cached_property
    def unreached(self) -> Bools:
        """The tokens that lie past the end of their list."""
        stop = self.spans[:-1].copy()
        np.maximum.at(stop, self.owner, self.values)
        return runs_to_flags(np.minimum(stop, self.spans[1:]), self.spans[1:], int(self.spans[-1]))

    @cached_property
    def segments(self) -> tuple[Ints, Ints]:
        """Starts and lengths, without the empty segments that repeated offsets make."""
        filled = (np.diff(self.given) > 0) & (np.diff(self.owner) == 0)
        return self.values[:-1][filled], np.diff(self.given)[filled]

    def token_at(self, entries: Ints) -> Ints:
        """Return the token at which to report each of these entries: the nearest that its list covers."""
        owner = self.owner[entries]
        return np.clip(self.values[entries], self.spans[owner], self.spans[owner + 1] - 1)

    @cached_property
    def boundaries(self) -> Boundaries:
        """A start at every offset that lies within its list's tokens, and at the first token of each list."""
        inside = (self.values >= self.spans[self.owner]) & (self.values < self.spans[self.owner + 1])
        return Boundaries.from_starts(np.append(self.values[inside], self.spans[:-1]), int(self.spans[-1]))


def read_offsets(field: DumpField, row_edges: Ints, masked: Bools) -> CuSeqlens:
    """Read `cu_seqlens` as it was written, faults included. `masked` flags the padding that a mask marks."""
    values, rows = field.whole, len(row_edges) - 1
    lens = field.lens
    if lens is None:
        width = values.shape[-1] if values.ndim else 1
        lens = np.full(values.size // max(1, width) or 1, width)
    if len(lens) not in (1, rows):
        raise SeqvizError(f"{field.key}: there are {len(lens):,} lists for {rows:,} rows. Give one, or one for each.")
    given, owner = values.ravel(), expand_runs(lens)[0]
    # NeMo pads its lists with -1, so trailing entries of -1 are dropped.
    last = np.full(len(lens), -1)
    np.maximum.at(last, owner[given != -1], np.flatnonzero(given != -1))
    kept = np.arange(len(given)) <= last[owner]
    given, owner = given[kept], owner[kept]
    spans = row_edges if len(lens) == rows else row_edges[[0, -1]]
    unpadded = None
    if len(lens) == 1 and len(given) and masked.any():
        real = np.flatnonzero(~masked)
        # Flash attention's own unpadding counts only the tokens that the mask keeps.
        if given.min() >= 0 and given[-1] == given.max() == len(real) > 0 and real[-1] >= len(real):
            unpadded = real
    return CuSeqlens(field.key, field.dtype, given, owner, spans, unpadded)


def number_boundaries(numbers: Ints, row_edges: Ints) -> Boundaries:
    """Find sample starts from each token's sample number, as in `seq_idx`: `[0, 0, 1]` gives `[0, 2]`."""
    return Boundaries.from_offsets(row_edges).with_starts(run_starts(numbers))


def position_boundaries(
    values: Array, text: Array | None, is_text: Bools, masked: Bools, row_edges: Ints
) -> Boundaries:
    """Find sample starts from position ids: `[0, 1, 2, 0, 1]` gives `[0, 3]`.

    A sample starts where the text position drops or repeats 0. With only the three rows of time, height and width,
    it starts at a text token that is 0 on all of them.

    Args:
        values: The position ids, [1 or 3, tokens].
        text: The plain count of tokens, if the position ids have one.
        is_text: The tokens that belong to no image or video.
        masked: The padding, whose positions are skipped.
        row_edges: The offsets of the rows. Each row starts a sample.
    """
    real = np.flatnonzero(~masked)
    if text is None:
        restarts = ((values == 0).all(axis=0) & is_text)[real[1:]]
    else:
        previous, current = text[real[:-1]], text[real[1:]]
        restarts = (current < previous) | ((current == 0) & (previous == 0) & is_text[real[1:]])
        if restarts.any():
            restarts &= ~_beside_one_wrong_position(text[real])
    restarts &= np.diff(find_run(row_edges, real)) == 0
    return Boundaries.from_offsets(row_edges).with_starts(real[1:][restarts])


def _beside_one_wrong_position(positions: Array) -> Bools:
    """Flag the steps into and out of a position that the count goes on past, as with the 9 in `[1, 2, 9, 4]`.

    The drop beside such a position starts no sample. Nor does a drop to a negative position.
    """
    is_skipped = np.zeros(len(positions), dtype=bool)
    is_skipped[1:-1] = (positions[2:] == positions[:-2] + 2) & (positions[1:-1] != positions[:-2] + 1)
    return is_skipped[1:] | is_skipped[:-1] | (positions[1:] < 0)
