"""Read the files whose rows become samples: inference requests, and the clips of a dataset."""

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
from seqviz.systems.cosmos.importers.clips import DatasetClip, Video, is_video
from seqviz.systems.cosmos.importers.requests import InferenceRequest, is_request

# A parsed row, and a function that tells where a path of that row is in the file, for error messages.
_Record = tuple[Any, Callable[[Path], str]]
_LONGEST_FIRST_ROW = 1024**2  # bytes


@dataclass(frozen=True, eq=False)
class Entries:
    """The requests or the dataset clips that were read from one file. There is at least one."""

    name: str
    entries: tuple[InferenceRequest | DatasetClip, ...]
    read_to_end: bool  # False if reading stopped at a limit

    @property
    def is_dataset(self) -> bool:
        return isinstance(self.entries[0], DatasetClip)

    @property
    def noun(self) -> str:
        return "clip" if self.is_dataset else "request"

    @property
    def pack_alone(self) -> bool:
        """Whether the entries cannot share a pack: a request with several controls allows no second sample."""
        return any(isinstance(entry, InferenceRequest) and len(entry.controls) > 1 for entry in self.entries)

    def pick(self, numbers: Iterable[int]) -> tuple[int, ...]:
        """Validate the row numbers that the user picked, and return them."""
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
    """Read a JSON Lines file of requests or clips. Return None if it is another kind of file.

    Only the start of the file is read, so a dataset of any size opens at once.
    """
    if not is_json_lines(file.start(_LONGEST_FIRST_ROW)):
        return None
    text = file.start(limits.IMPORTED_BYTES)
    read_to_end = file.size <= limits.IMPORTED_BYTES
    if not read_to_end:
        text = text[: text.rfind("\n")]  # The last line was cut short.

    def records() -> Iterator[_Record]:
        with error_location(file.name):
            for line, data in json_rows(text):
                yield data, partial(_line_place, file.name, line)

    return _validate_rows(file.name, records(), read_to_end)


def read_rows(source: ConfigSource) -> Entries | None:
    """Read a parsed file that holds one row or a list of rows. Return None if they are not requests or videos."""
    if not isinstance(source.data, list):
        return _validate_rows(source.name, iter([(source.data, source.place)]), read_to_end=True)
    records = ((row, partial(_entry_place, source, number)) for number, row in enumerate(source.data))
    return _validate_rows(source.name, records, read_to_end=True)


def _line_place(name: str, line: int, path: Path) -> str:
    return f"{name}: line {line}"


def _entry_place(source: ConfigSource, number: int, path: Path) -> str:
    return f"{source.place((number, *path))}: row {number}"


def _validate_rows(name: str, records: Iterator[_Record], read_to_end: bool) -> Entries | None:
    """Validate the rows of a file. The first row decides whether they are all videos or all requests."""
    first = next(records, None)
    if first is None or not (is_video(first[0]) or is_request(first[0])):
        return None
    schema = Video if is_video(first[0]) else InferenceRequest
    entries: list[InferenceRequest | DatasetClip] = []
    problems: list[str] = []
    for data, place in chain([first], records):
        if len(entries) >= limits.IMPORTED_ROWS or len(problems) > MOST_PROBLEMS:
            read_to_end = False
            break
        row, row_problems = try_validate(schema, data)
        problems += [format_problem(place(path), path, text) for path, text in row_problems]
        if isinstance(row, Video):
            entries += [DatasetClip(row, window) for window in row.t2w_windows]
        elif row is not None:
            entries.append(row)
    if problems:
        raise SeqvizError(problems[:MOST_PROBLEMS])
    if not entries:
        raise SeqvizError(f"{name}: every `t2w_windows` is empty. Add a window to one.")
    return Entries(name, tuple(entries[: limits.IMPORTED_ROWS]), read_to_end and len(entries) <= limits.IMPORTED_ROWS)
