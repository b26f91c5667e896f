"""Where samples start and stop on a batch's token axis.

A batch answers that question several times, and many packing faults are a disagreement between two of the answers.
Every answer is a `Boundaries`, so any two can be compared.

What the user meant:
    `Layout.samples` are the training samples. Attention from one to another is a leak.
    `TokenView.boundaries` is what the rules read. It has a start for every row, document and sample.

What the model is told:
    `Layout.documents` are the units of the declared mask. They differ from the samples where a document holds only
    padding, or where samples were concatenated into one document.
    `DumpColumns.boundaries_by_role` has what each tensor of a dump claims: `cu_seqlens`, `seq_idx`, `position_ids`
    and so on. Nothing else says what the author of a dump meant, so its samples come from the most explicit claim.

What happens:
    `KernelSegments.boundaries` is what the attention kernel separates. A kernel may ignore every claim, and then it
    separates only the rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from seqviz.core.run_lengths import Bools, Ints, find_run, indexes_to_flags, ints, offsets


@dataclass(frozen=True, eq=False)
class Boundaries:
    """A token axis cut into consecutive samples.

    A sample runs up to the start of the next one, so it includes the padding that lies between them. Only the starts
    are kept, and the arrays with a value for each token are made when they are first read. Do not write to them.

    Attributes:
        starts: Each sample's first token, in ascending order. An empty sample has the start of the next one.
        length: The number of tokens on the axis.

    Example:
        >>> samples = Boundaries.from_lengths([3, 2])
        >>> samples.starts.tolist(), samples.stops.tolist()
        ([0, 3], [3, 5])
        >>> samples.sample_of_token.tolist()
        [0, 0, 0, 1, 1]
    """

    starts: Ints
    length: int

    @classmethod
    def from_lengths(cls, lengths: ArrayLike) -> "Boundaries":
        """Samples of these lengths, laid end to end. Empty samples are kept."""
        return cls.from_offsets(offsets(lengths))

    @classmethod
    def from_offsets(cls, edges: Ints) -> "Boundaries":
        """From each sample's start and then the total length, as in `cu_seqlens`. Empty samples are kept."""
        return cls(edges[:-1], int(edges[-1]))

    @classmethod
    def from_flags(cls, flags: Bools) -> "Boundaries":
        """From one flag for each token, which is true where a sample starts."""
        return cls(np.flatnonzero(flags), len(flags))

    @classmethod
    def from_starts(cls, tokens: Ints, length: int) -> "Boundaries":
        """From the tokens at which samples start, in any order. Repeats and tokens past the end are dropped."""
        return cls.from_flags(indexes_to_flags(tokens[tokens < length], length))

    def with_starts(self, tokens: Ints) -> "Boundaries":
        """These boundaries with further starts at `tokens`. The result has no empty samples."""
        return self.from_starts(np.append(self.starts, tokens), self.length)

    @property
    def count(self) -> int:
        """The number of samples."""
        return len(self.starts)

    @cached_property
    def offsets(self) -> Ints:
        """[count + 1]: the starts and then the total length, as in `cu_seqlens`."""
        return np.append(self.starts, self.length)

    @property
    def stops(self) -> Ints:
        """[count]: one past each sample's last token."""
        return self.offsets[1:]

    @cached_property
    def lengths(self) -> Ints:
        """[count]: the number of tokens in each sample."""
        return self.stops - self.starts

    @cached_property
    def flags(self) -> Bools:
        """[length]: whether a sample starts at each token."""
        return indexes_to_flags(self.starts[self.starts < self.length], self.length)

    @cached_property
    def sample_of_token(self) -> Ints:
        """[length]: each token's sample, as an index into `starts`. It is -1 before the first start."""
        return np.repeat(np.arange(-1, self.count), np.append(self.offsets[0], self.lengths))

    def sample_at(self, tokens: ArrayLike) -> Ints:
        """The same as `sample_of_token[tokens]`, without making an array as long as the axis."""
        return find_run(self.starts, ints(tokens))

    def without_padding(self, real_starts: Ints, real_stops: Ints) -> tuple[Ints, Ints]:
        """Find where each sample starts after its leading padding, and where it stops before its trailing padding.

        Args:
            real_starts: The starts of the runs of tokens that are not padding, in ascending order.
            real_stops: The stops of those runs. `true_runs(~padding)` gives both arguments.

        Returns:
            Each sample's first real token, and one past its last. Samples with no real token are left out.
        """
        first_run = np.searchsorted(real_stops, self.starts, side="right")
        last_run = np.searchsorted(real_starts, self.stops, side="left") - 1
        has_tokens = (first_run <= last_run) & (self.lengths > 0)
        return (
            np.maximum(self.starts[has_tokens], real_starts[first_run[has_tokens]]),
            np.minimum(self.stops[has_tokens], real_stops[last_run[has_tokens]]),
        )
