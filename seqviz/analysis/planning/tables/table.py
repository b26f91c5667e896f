"""A table's columns, reduced to the counts that planning needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from seqviz.analysis.planning.dataset import MOST_SAMPLES
from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, find_run, offsets

BLANK = -1
MOST_PROBLEMS = 20
SHAPE_COLUMNS = ("frames", "height", "width", "text_length", "action_steps", "sound_frames")
WINDOWS = "t2w_windows"
TOKEN_COLUMNS = ("attention_mask", "labels", "loss_mask", "completion_mask", "assistant_masks")  # beside input_ids
LOSS_COLUMNS = ("loss", "loss_start", "loss_stop")  # how many tokens have loss, and the span that they lie in


@dataclass(frozen=True, eq=False)
class Table:
    """Either a `length` column, perhaps with LOSS_COLUMNS, or some of SHAPE_COLUMNS. A length is never BLANK."""

    name: str
    columns: Mapping[str, Ints]
    place: Callable[[int], str]  # where a row is, for a message
    notes: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()  # of all its columns
    read: Mapping[str, str] = field(default_factory=dict)  # the headers of those that were read, by role

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def column(self, name: str) -> Ints:
        return self.columns[name] if name in self.columns else np.full(len(self), BLANK)


def require_few_enough(rows: int) -> None:
    limits.require_within(rows, MOST_SAMPLES, "samples", "Plan a part of the dataset.")


def joined(name: str, shards: Sequence[Table]) -> Table:
    """Shards end to end. A shape column that one of them lacks is blank there."""
    notes = tuple(dict.fromkeys(note for shard in shards for note in shard.notes))
    shards = [shard for shard in shards if len(shard)]
    if not shards:
        raise SeqvizError(f"{name}: there are no samples in it. Give at least one row.")
    for shard in shards:
        if ("length" in shard.columns) != ("length" in shards[0].columns):
            raise SeqvizError(
                f"{shard.name} and {shards[0].name} differ: one gives lengths and one shapes. Give all shards the "
                "same columns."
            )
    starts, places = offsets([len(shard) for shard in shards])[:-1], [shard.place for shard in shards]

    def place(row: int) -> str:
        shard = int(find_run(starts, row))
        return places[shard](int(row - starts[shard]))

    def column(key: str) -> Ints:
        return shards[0].column(key) if len(shards) == 1 else np.concatenate([shard.column(key) for shard in shards])

    keys = dict.fromkeys(key for shard in shards for key in shard.columns)
    headers = tuple(dict.fromkeys(header for shard in shards for header in shard.headers))
    read = {role: header for shard in reversed(shards) for role, header in shard.read.items()}
    return Table(name, {key: column(key) for key in keys}, place, notes, headers, read)
