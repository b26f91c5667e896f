"""`Layout`: columns with one entry for each segment, from which everything about any token is computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.comparison import OutputComparison
from seqviz.core.layout.measured_loss import MeasuredLoss
from seqviz.core.layout.parts import IGNORE, Ids, Kind, Loss, Modality, Mode
from seqviz.core.run_lengths import Bools, Floats, Ints, find_run, ints, offsets, run_starts, true_runs

NO_SAMPLE = -1
NO_ID = -1


@dataclass(frozen=True, eq=False)
class Segments:
    """`Segment` and `Placement` as columns, in token order. No segment is empty."""

    start: Ints
    length: Ints
    sample: Ints  # NO_SAMPLE for padding
    split: Ints
    kind: Ints  # into Layout.kinds
    modality: Ints
    item: Ints
    first: Ints
    height: Ints
    width: Ints
    loss: Ints
    timestep: Floats
    weight: Floats
    content: Ints  # into Layout.ids and Layout.labels, which repeats share
    clock: Floats
    offset: Ints
    step: Ints
    rate: Floats
    base_rate: Floats
    corner: Ints
    diagonal: Bools

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def stop(self) -> Ints:
        return self.start + self.length


@dataclass(frozen=True, eq=False)
class Splits:
    start: Ints
    length: Ints
    mode: Ints
    document: Ints
    name: NDArray[np.object_]

    def __len__(self) -> int:
        return len(self.start)


@dataclass(frozen=True, eq=False)
class Tokens:
    """Some tokens, each with its segment and its place in its item."""

    index: Ints
    segment: Ints
    frame: Ints
    row: Ints
    column: Ints


@dataclass(frozen=True, eq=False)
class Slices(Sequence[Any]):
    """A sequence with each segment's slice of one array that has a value for every token, as a dump's ids have."""

    values: Ints | None
    edges: Ints

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, segment: Any) -> Any:
        start, stop = self.edges[segment], self.edges[segment + 1]
        return None if self.values is None else self.values[start:stop]


@dataclass(frozen=True, eq=False)
class Layout:
    """A pack on one token axis. The rows of a padded batch lie end to end on it."""

    segments: Segments
    splits: Splits
    document_lens: Ints
    row_lens: Ints
    kinds: tuple[Kind, ...]
    ids: Sequence[Ids | None]
    labels: Sequence[Ids | None] | None  # None where each label is the next token's id
    position_rows: int  # 1, or 3 for time, height and width; measured positions may have any number
    float_positions: bool
    given_positions: NDArray[Any] | None  # [position_rows, N], where no rule describes them
    text_positions: NDArray[Any] | None = None  # [N]: the plain count that Qwen-VL puts before its three rows
    position_dtype: str = ""  # as the model is given them, where that is neither int64 nor float32 for sure
    inferred: bool = False  # whether the tokens' kinds were read off tensors, which know no prompt from answer
    measured_loss: MeasuredLoss | None = None  # what a real step trained, which may differ from what the segments say
    loss_is_known: bool = True  # false for a recording of a model that was given no labels
    comparisons: tuple[OutputComparison, ...] = ()  # of a model's results with each sample alone, and with generation

    @cached_property
    def length(self) -> int:
        return int(self.document_lens.sum())

    @cached_property
    def seen_loss(self) -> MeasuredLoss | None:
        """The measured loss, if it shows where the loss lies. Figures then draw it in place of the segments' own."""
        return self.measured_loss if self.measured_loss and self.measured_loss.was_seen else None

    @cached_property
    def documents(self) -> Boundaries:
        """The units of the declared mask. `boundaries.py` explains how they differ from the samples."""
        return Boundaries.from_lengths(self.document_lens)

    @cached_property
    def samples(self) -> Boundaries:
        """The samples that have tokens, each starting at its first token that is not padding."""
        edges, sample = self.sample_runs
        real = sample != NO_SAMPLE
        # Padding may interrupt a sample, whose tokens then lie in several runs.
        return Boundaries(edges[:-1][real][run_starts(sample[real])], self.length)

    @cached_property
    def real_runs(self) -> tuple[Ints, Ints]:
        """The starts and stops of the runs of tokens that are not padding."""
        edges, sample = self.sample_runs
        first, after = true_runs(sample != NO_SAMPLE)
        return edges[first], edges[after]

    @cached_property
    def sample_count(self) -> int:
        # A sample with no tokens has no segment. Inside the pack it leaves a gap in the numbers, but not at its end.
        splits = self.splits
        last = np.unique(splits.document[(splits.start == self.length) & (splits.mode != Mode.PADDING)])
        return int(self.segments.sample.max(initial=NO_SAMPLE)) + 1 + int((self.document_lens[last] == 0).sum())

    @cached_property
    def sample_runs(self) -> tuple[Ints, Ints]:
        """Edges of the runs of one sample's (or padding's) tokens, and each run's sample."""
        first = run_starts(self.segments.sample)
        return np.append(self.segments.start[first], self.length), self.segments.sample[first]

    @cached_property
    def modality_counts(self) -> dict[Modality, int]:
        """Tokens of each modality that is present."""
        counts = np.bincount(self.segments.modality, self.segments.length)
        return {Modality(code): int(count) for code, count in enumerate(counts) if count}

    @cached_property
    def loss_count(self) -> int:
        return int(self.segments.length[self.segments.loss != Loss.NONE].sum())

    @cached_property
    def row_offsets(self) -> Ints:
        return offsets(self.row_lens)

    def sample_span(self, sample: int) -> tuple[int, int]:
        """Return the start and stop of a sample's tokens, or (0, 0) if it has none."""
        edges, samples = self.sample_runs
        runs = np.flatnonzero(samples == sample)
        return (int(edges[runs[0]]), int(edges[runs[-1] + 1])) if len(runs) else (0, 0)

    def tokens(self, indexes: ArrayLike) -> Tokens:
        """Find the segment, frame, row and column of the tokens at these indexes."""
        index = np.atleast_1d(ints(indexes))
        table = self.segments
        segment = find_run(table.start, index)
        line, column = np.divmod(index - table.start[segment] + table.first[segment], table.width[segment])
        frame, row = np.divmod(line, table.height[segment])
        return Tokens(index, segment, frame, row, column)

    def positions(self, tokens: Tokens) -> NDArray[Any]:
        """[position_rows, len(tokens)], int64 or float32, bit for bit what the model is given."""
        if self.given_positions is not None:
            return self.given_positions[:, tokens.index]
        time = self.times(tokens.segment, tokens.frame)
        if self.position_rows == 1:
            return time[None]
        diagonal, corner = self.segments.diagonal[tokens.segment], self.segments.corner[tokens.segment]
        height = np.where(diagonal, time, (corner + tokens.row).astype(time.dtype))
        width = np.where(diagonal, time, (corner + tokens.column).astype(time.dtype))
        return np.stack([time, height, width])

    def times(self, segment: Ints, frame: Ints) -> NDArray[Any]:
        """The first position row of these frames, by their segments' placement rules."""
        table = self.segments
        count = table.step[segment] * frame + table.offset[segment]
        whole = count + table.clock.astype(np.int64)[segment]
        if not self.float_positions:
            return whole
        rate, base_rate, clock = (
            column[segment].astype(np.float32) for column in (table.rate, table.base_rate, table.clock)
        )
        scaled = count.astype(np.float32) / np.where(rate == 0, np.float32(1), rate) * base_rate + clock
        return np.where(rate == 0, whole.astype(np.float32), scaled)

    def token_ids(self, tokens: Tokens) -> Ints:
        """NO_ID for tokens that have none, such as patches."""
        return self._lookup(self.ids, tokens, NO_ID)

    def token_labels(self, tokens: Tokens) -> Ints:
        """What each token is trained to predict, or IGNORE."""
        if self.labels is not None:
            return self._lookup(self.labels, tokens, IGNORE)
        following = self.token_ids(self.tokens(np.minimum(tokens.index + 1, self.length - 1)))
        return np.where(self.segments.loss[tokens.segment] == Loss.CROSS_ENTROPY, following, IGNORE)

    def _lookup(self, contents: Sequence[Ids | None], tokens: Tokens, missing: int) -> Ints:
        if isinstance(contents, Slices) and contents.values is not None:
            return contents.values[tokens.index]
        result = np.full(len(tokens.index), missing, dtype=np.int64)
        edges = np.append(run_starts(tokens.segment), len(result))
        for start, stop in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            segment = tokens.segment[start]
            values = contents[self.segments.content[segment]]
            if values is not None:
                result[start:stop] = _take(values, tokens.index[start:stop] - self.segments.start[segment])
        return result


def as_array(values: Ids) -> NDArray[Any]:
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step)
    return values if isinstance(values, np.ndarray) else ints(values)


def _take(values: Ids, places: Ints) -> NDArray[Any]:
    if isinstance(values, range):
        return values.start + places * values.step
    return as_array(values)[places]
