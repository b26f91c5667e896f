"""The samples that one process has seen, as hashes."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from seqviz.core.batch import Batch
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Ints, offsets
from seqviz.scanning.census.hashing import SpanHasher
from seqviz.scanning.series import Number

MOST_SAMPLES = 2**24  # that one process logs, which take 256 MiB
RECORD_BYTES = 16
Records = NDArray[Any]
# Each table of a log is a row of such records in a `bytearray`, and is saved as it is.
TABLES = {
    # Every sample that came.
    "seen": np.dtype([("hash", "<u8"), ("step", "<u4"), ("rank", "<u4")]),
    # Every sample of the source dataset, with the row that holds it.
    "source": np.dtype([("hash", "<u8"), ("row", "<u8")]),
    # A sample that came, with the number of a source sample that it resembles. See source.py for `match`.
    "matches": np.dtype([("hash", "<u8"), ("sample", "<u4"), ("match", "<u4")]),
}


@dataclass
class SampleLog:
    """Which samples came at which step. Its fields are saved in a part's JSON, and its tables in files beside it.

    Attributes:
        tables: The records of each of `TABLES`. They are only ever appended to.
        fragments: For each record of `seen`, the hashes of three parts of that sample, by which a changed row of the
            source is found. They are kept only in a scan that has a source, and are never saved.
    """

    is_cut_short: bool = False  # whether the scan ended before the data did, as under `limit`
    is_dataset: bool = False  # whether these are a dataset's own rows, whose duplicates are no fault
    # Whether a repeat means nothing, since steps were left out, or samples have content that their ids do not show.
    repeats_unknown: bool = False
    has_source: bool = False  # whether the source has been searched for these samples
    uncounted: Number = 0  # batches that had no token ids
    steps_per_epoch: Number | None = None
    ranks_per_model: Annotated[int, Field(ge=1, le=2**20)] = 1  # under tensor or context parallelism
    stopped_at: Number | None = None  # the step at which the log became full, or was cut when it was read

    def __post_init__(self) -> None:
        self.tables = {name: bytearray() for name in TABLES}
        self.fragments = bytearray()
        self.pad_token_id: int | None = None

    def table(self, name: str) -> Records:
        # A copy, since a `bytearray` cannot grow while an array looks at it.
        return np.frombuffer(bytes(self.tables[name]), dtype=TABLES[name])

    def size(self, name: str) -> int:
        return len(self.tables[name]) // RECORD_BYTES

    def add(self, batch: Batch, steps: int | Ints, rank: int, with_fragments: bool) -> None:
        """Log the samples of a batch. `steps` is its step, or a step for each of its rows."""
        if self.size("seen") >= MOST_SAMPLES and self.stopped_at is None:
            self.stopped_at = int(np.min(steps))
        if self.stopped_at is not None:
            return
        # A config says only how long its samples are, and it may be too large to expand.
        view = batch.view if batch.layout.inferred else None
        if view is None or view.ids is None or view.ids.min(initial=0) == NO_ID:
            self.uncounted += 1
            return
        model_config = batch.model_config
        # Two images have the same placeholder ids, and GRPO may train on one batch several times.
        self.repeats_unknown |= bool(view.media or model_config.num_generations)
        self.pad_token_id = model_config.pad_token_id

        ids, starts, stops = view.ids, view.starts, view.stops
        steps = np.broadcast_to(steps, len(view.row_edges) - 1)[view.row_of(starts)]
        # Padding that nothing declares must not make a sample differ from itself in a wider batch.
        is_real = ~view.padding if self.pad_token_id is None else ~view.padding & (ids != self.pad_token_id)
        if not is_real.all():
            real_before = offsets(is_real)
            ids, starts, stops = ids[is_real], real_before[starts], real_before[stops]
            starts, stops, steps = (values[starts < stops] for values in (starts, stops, steps))

        hash_of = SpanHasher(ids)
        records = np.empty(len(starts), dtype=TABLES["seen"])
        records["hash"], records["step"], records["rank"] = hash_of(starts, stops), steps, rank
        self.tables["seen"] += records.tobytes()
        if with_fragments:
            halves = (stops - starts) // 2
            inside = hash_of(starts + 1, np.maximum(stops - 1, starts + 1))
            first_half, second_half = hash_of(starts + 1, starts + 1 + halves), hash_of(stops - halves, stops)
            self.fragments += np.stack([inside, first_half, second_half], axis=1).tobytes()

    def absorb(self, other: "SampleLog") -> None:
        """Add what a worker of the same scan has logged."""
        self.uncounted += other.uncounted
        self.repeats_unknown |= other.repeats_unknown
        if other.pad_token_id is not None:
            self.pad_token_id = other.pad_token_id
        stops = [log.stopped_at for log in (self, other) if log.stopped_at is not None]
        if self.size("seen") < MOST_SAMPLES:
            self.tables["seen"] += other.tables["seen"]
            self.fragments += other.fragments
        elif other.size("seen"):
            stops.append(int(other.table("seen")["step"].min()))
        self.stopped_at = min(stops, default=None)
