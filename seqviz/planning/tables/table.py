"""A table's columns, reduced to the counts that planning needs."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from seqviz import limits
from seqviz.config.fields import shown
from seqviz.errors import SeqvizError
from seqviz.planning.dataset import MOST_SAMPLES
from seqviz.runs import Ints, locate, offsets

BLANK = -1
MOST_PROBLEMS = 20
SHAPE_COLUMNS = ("frames", "height", "width", "text_length", "action_steps", "sound_frames")
WINDOWS = "t2w_windows"
WANTED = f"Name one `length` or `input_ids`, or give shapes: {', '.join(SHAPE_COLUMNS)}."

_NAMES = {name.replace("_", ""): name for name in ("length", "num_tokens", "input_ids", WINDOWS, *SHAPE_COLUMNS)}
_NAMES |= {"lengths": "length", "numframes": "frames"}
_NOT_OF_THE_NAME = re.compile(r"""\(.*\)|\[.*\]|[-_ \u00a0\ufeff"'#*:.]""")


@dataclass(frozen=True, eq=False)
class Table:
    """Either a `length` column or some of SHAPE_COLUMNS. Only shapes may be BLANK."""

    name: str
    columns: Mapping[str, Ints]
    place: Callable[[int], str]  # where a row is, for a message
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def column(self, name: str) -> Ints:
        return self.columns[name] if name in self.columns else np.full(len(self), BLANK)


@lru_cache(maxsize=1024)
def column_name(header: str) -> str | None:
    """Our name for a header such as "Num Tokens" or "Height (px)"."""
    return _NAMES.get(_NOT_OF_THE_NAME.sub("", header[:100].strip().lower()))


def needed_columns(headers: Iterable[object]) -> dict[str, int]:
    """The columns to read, with their places among the headers. Empty if none is known."""
    names = [column_name(str(header)) for header in headers]
    shapes = [name for name in SHAPE_COLUMNS if name in names]
    for wanted in (["length"], ["num_tokens"], ["input_ids"], ["height", "width", WINDOWS], shapes):
        if all(name in names for name in wanted):
            for name in wanted:
                if names.count(name) > 1:
                    raise SeqvizError(f"two columns are called `{name}`. Rename or remove one.")
            return {"length" if name == "num_tokens" else name: names.index(name) for name in wanted}
    return {}


def no_known_column(headers: Iterable[object]) -> SeqvizError:
    found = ", ".join(shown(header) for header in list(headers)[:8])
    return SeqvizError(f"no column gives a length or a shape{f' (found {found})' if found else ''}. {WANTED}")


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
        shard = int(locate(starts, row))
        return places[shard](int(row - starts[shard]))

    def column(key: str) -> Ints:
        return shards[0].column(key) if len(shards) == 1 else np.concatenate([shard.column(key) for shard in shards])

    keys = dict.fromkeys(key for shard in shards for key in shard.columns)
    return Table(name, {key: column(key) for key in keys}, place, notes)
