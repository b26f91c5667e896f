"""Files whose rows are samples: inference requests, and the clips of a dataset."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from seqviz.core import limits
from seqviz.core.config.source import ConfigSource
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.validation.messages import MOST_PROBLEMS, format_problem, try_validate
from seqviz.core.validation.paths import Path
from seqviz.formats.config.json_reader import is_json_lines, json_rows
from seqviz.formats.files import File
from seqviz.systems.cosmos.importers.clips import Clip, Video, is_video
from seqviz.systems.cosmos.importers.requests import InferenceRequest, is_request

_Record = tuple[Any, Callable[[Path], str]]  # the data, and what gives the place of a path in it
_LONGEST_FIRST_ROW = 1024**2


@dataclass(frozen=True, eq=False)
class Entries:
    name: str
    entries: tuple[InferenceRequest | Clip, ...]
    whole: bool  # whether the file was read to its end

    @property
    def is_dataset(self) -> bool:
        return isinstance(self.entries[0], Clip)

    @property
    def noun(self) -> str:
        return "clip" if self.is_dataset else "request"

    @property
    def pack_alone(self) -> bool:
        """A request with several controls allows no second sample."""
        return any(isinstance(each, InferenceRequest) and len(each.controls) > 1 for each in self.entries)

    def pick(self, numbers: Iterable[int]) -> tuple[int, ...]:
        picked = tuple(islice(numbers, limits.PACKED_ROWS + 1))
        remedy = f"Use 0 to {len(self.entries) - 1}."
        with error_location(self.name):
            if not picked:
                raise SeqvizError(f"no {self.noun} is picked. {remedy}")
            for number in picked:
                if not hasattr(number, "__index__") or not 0 <= number < len(self.entries):
                    raise SeqvizError(f"there is no {self.noun} {number!r} among those that were read. {remedy}")
            if len(picked) > limits.PACKED_ROWS:
                raise SeqvizError(f"more than the limit of {limits.PACKED_ROWS:,} rows are picked. Pick fewer.")
        return picked


def read_json_lines(file: File) -> Entries | None:
    """Only the start is read, so a dataset of any size opens at once."""
    if not is_json_lines(file.start(_LONGEST_FIRST_ROW)):
        return None
    text, whole = file.start(limits.IMPORTED_BYTES), file.size <= limits.IMPORTED_BYTES

    def records() -> Iterator[_Record]:
        with error_location(file.name):
            for line, data in json_rows(text if whole else text[: text.rfind("\n")]):
                yield data, partial(_line_place, file.name, line)

    return _rows(file.name, records(), whole)


def read_rows(source: ConfigSource) -> Entries | None:
    """One row alone, or a list of them."""
    if not isinstance(source.data, list):
        return _rows(source.name, iter([(source.data, source.place)]), True)
    return _rows(source.name, ((row, partial(_entry_place, source, n)) for n, row in enumerate(source.data)), True)


def _line_place(name: str, line: int, path: Path) -> str:
    return f"{name}: line {line}"


def _entry_place(source: ConfigSource, number: int, path: Path) -> str:
    return f"{source.place((number, *path))}: row {number}"


def _rows(name: str, records: Iterator[_Record], whole: bool) -> Entries | None:
    first = next(records, None)
    if first is None or not (is_video(first[0]) or is_request(first[0])):
        return None
    schema = Video if is_video(first[0]) else InferenceRequest
    entries: list[InferenceRequest | Clip] = []
    problems: list[str] = []
    for data, place in chain([first], records):
        if len(entries) >= limits.IMPORTED_ROWS or len(problems) > MOST_PROBLEMS:
            whole = False
            break
        row, found = try_validate(schema, data)
        problems += [format_problem(place(path), path, text) for path, text in found]
        if row is not None:
            entries += [Clip(row, window) for window in row.t2w_windows] if schema is Video else [row]
    if problems or not entries:
        raise SeqvizError(problems[:MOST_PROBLEMS] or f"{name}: every `t2w_windows` is empty. Add a window to one.")
    return Entries(name, tuple(entries[: limits.IMPORTED_ROWS]), whole and len(entries) <= limits.IMPORTED_ROWS)
