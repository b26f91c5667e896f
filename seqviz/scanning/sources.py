"""What is scanned, cut into stretches of batches that any process can read by itself."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.validation.fields import display_value
from seqviz.formats.files import File
from seqviz.formats.tables.shards import chosen_splits, in_split, is_dataset_dict, suffix_of
from seqviz.scanning.files import ChosenFiles, choose_files
from seqviz.scanning.rows import PACKED_LENGTHS, Row, batch_of, count_rows, holds_rows, rows_of_dataset, rows_of_file

Named = tuple[str, Any]
"""A batch with its name. An exception stands in for one that could not be had."""

_MOST_FAILURES = 100  # in a row, after which an iterator is given up


class SourceFailedError(Exception):
    """The batches ended before their end."""


@dataclass(frozen=True)
class Stretch:
    """Batches `start` to `stop` of a shard, whose batch 0 has the number `origin` in the run."""

    read: Callable[[int, Any], Iterator[Named]]
    stop: int | None  # None where only reading tells
    start: int = 0
    origin: int = 0

    def __iter__(self) -> Iterator[tuple[int, Named]]:
        return zip(count(self.origin + self.start), self.read(self.start, self.stop))

    def cut(self, size: int) -> list["Stretch"]:
        stop = self.stop or 0
        return [replace(self, start=start, stop=min(start + size, stop)) for start in range(self.start, stop, size)]


@dataclass(frozen=True)
class BatchSource:
    name: str
    stretches: Sequence[Stretch]
    total: int | None
    notes: Sequence[str] = ()
    divisible: bool = True  # whether other processes can read it
    skipped: Sequence[str] = ()  # sentences on what could hold batches and is not read


def source_of(
    given: Any, limit: int | None, batch_size: int, split: str | None, own_files: Collection[Path]
) -> BatchSource:
    """`own_files` are the files in a folder that are the scan's own context or tokenizer."""
    if isinstance(given, str | os.PathLike):
        return _stored(Path(given), limit, batch_size, split, own_files)
    if is_dataset_dict(given) or hasattr(given, "column_names") or hasattr(given, "iloc"):
        splits = given if is_dataset_dict(given) else {"unnamed": given}
        names, notes = chosen_splits(map(str, splits), split)
        return _of_datasets({name: splits[name] for name in names}, notes, limit, batch_size)
    refuse_dataset_options(split, batch_size)
    batches = [given] if isinstance(given, Mapping | Batch) else given
    if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
        raise SeqvizError(
            f"{display_value(given)} cannot be scanned. Give a dataloader, an iterable, a dataset or a path."
        )
    size = size_of(batches)
    total = limit if size is None else min(size, limit or size)
    stretch = Stretch(partial(iterated, batches, size), limit)
    return BatchSource(type(given).__name__, [stretch], total, limit_notes(limit, size), divisible=False)


def refuse_dataset_options(split: str | None, batch_size: int) -> None:
    """For a source that gives whole batches."""
    if split or batch_size > 1:
        raise SeqvizError("`split` and `batch_size` are for datasets, and these are batches already. Leave them out.")


def size_of(batches: Any) -> int | None:
    """The number of batches or rows, or None for a stream."""
    try:
        return len(batches)
    except TypeError:  # a dataloader has `__len__`, even over a stream
        return None


def limit_notes(limit: int | None, size: int | None) -> list[str]:
    """A note if `limit` may leave out some of `size` batches."""
    return [f"Only the first {limit:,} batches were scanned."] if limit and (size is None or size > limit) else []


def iterated(batches: Any, size: int | None, start: int, stop: int | None) -> Iterator[Named]:
    """A dataloader goes on after a batch that fails. A generator does not, which must not pass for its end."""
    iterator, failures = iter(batches), 0
    for number in islice(count(), stop):
        try:
            batch, failures = next(iterator), 0
        except StopIteration:
            if failures and number != size:
                raise SourceFailedError from None
            return
        except Exception as error:  # the user's own code
            batch, failures = error, failures + 1
        if failures > _MOST_FAILURES:
            raise SourceFailedError
        yield str(batch) if isinstance(batch, str | os.PathLike) else "", batch


def _in_order(name: str, shards: Iterable[Stretch], notes: list[str], limit: int | None) -> BatchSource:
    stretches, total = [], 0
    for shard in shards:
        size = shard.stop or 0
        if limit and total + size > limit:
            stretches.append(replace(shard, origin=total, stop=limit - total))
            return BatchSource(name, stretches, limit, [*notes, *limit_notes(limit, None)])
        stretches.append(replace(shard, origin=total))
        total += size
    return BatchSource(name, stretches, total, notes)


def _of_datasets(splits: Mapping[str, Any], notes: list[str], limit: int | None, batch_size: int) -> BatchSource:
    shards, title = [], "+".join(splits).replace("unnamed", "dataset")
    for name, dataset in splits.items():
        rows, size = partial(rows_of_dataset, dataset), size_of(dataset)
        read = partial(_of_rows, rows, name * (len(splits) > 1), batch_size)
        if size is None:
            if len(splits) > 1:
                raise SeqvizError("Streams are scanned one split at a time. Choose one.")
            return BatchSource(
                title, [Stretch(read, limit)], limit, [*notes, *limit_notes(limit, None)], divisible=False
            )
        with error_location(title):
            notes += _looked_at(rows) if size else []
        shards.append(Stretch(read, -(-size // batch_size)))
    return _in_order(title, shards, notes, limit)


def _stored(
    path: Path, limit: int | None, batch_size: int, split: str | None, own_files: Collection[Path]
) -> BatchSource:
    is_folder, path = os.path.isdir(path), path.absolute()
    if is_folder:
        folder, chosen = path, choose_files(path, split, own_files)
    else:
        File.at_path(path)
        folder, chosen = path.parent, ChosenFiles(*in_split([path.name], split), skipped=[])
    notes = list(chosen.notes)

    def shards() -> Iterator[Stretch]:
        for name in chosen.names:
            file = File(name, path=folder / name)
            try:
                is_dump = suffix_of(name) in (".pt", ".safetensors", ".npz") or not holds_rows(file)
                if is_dump:
                    yield Stretch(partial(_dump, name, folder / name), 1)
                    continue
                # The reader must not hold on to the file's cached head.
                rows = partial(rows_of_file, File(name, path=folder / name))
                size = count_rows(file, limit and limit * batch_size + 1)
                notes.extend(_looked_at(rows) if size else [])
            except (SeqvizError, OSError) as error:
                if not is_folder:
                    raise SeqvizError(f"{name}: {error}") from None
                yield Stretch(partial(_dump, name, SeqvizError(str(error))), 1)
            else:
                yield Stretch(partial(_of_rows, rows, name, batch_size), -(-size // batch_size))

    return replace(_in_order(path.resolve().name, shards(), notes, limit), skipped=chosen.skipped)


def _looked_at(rows: Callable[[int, int], Iterator[Row]]) -> list[str]:
    """Refuses a dataset that is not tokenized, and gives the notes on one that is."""
    first, problems = list(rows(0, 3)), []
    for row in first:
        try:
            batch_of([row])
        except SeqvizError as error:
            problems.append(error)
    if len(problems) == len(first) > 0:
        raise problems[0]
    is_packed = any(isinstance(row, Mapping) and PACKED_LENGTHS in row for row in first)
    return [f"`{PACKED_LENGTHS}` is read as TRL's collator does: positions restart, with no label there."] * is_packed


def _dump(name: str, thing: Any, start: int, stop: int) -> Iterator[Named]:
    yield from [(name, thing)][start:stop]


def _of_rows(
    rows: Callable[[int, Any], Iterator[Row]], name: str, size: int, start: int, stop: int | None
) -> Iterator[Named]:
    stream, failure = rows(start * size, None if stop is None else stop * size), None
    for number in islice(count(), start, stop):
        first, some = number * size, []
        try:
            some = [] if failure else list(islice(stream, size))
        except SeqvizError as error:
            failure = error  # and the rest of the shard with it
        if not some and not failure:
            return
        span = f"rows {first:,} to {first + len(some) - 1:,}" if len(some) > 1 else f"row {first:,}"
        try:
            batch = failure or batch_of(some)
        except (ValueError, TypeError) as error:
            batch = SeqvizError(str(error))
        yield f"{name}, {span}" if name else span, batch
