"""What is scanned, cut into stretches of batches that any process can read by itself."""

import math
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
from seqviz.formats.dumps.fields import is_one_batch
from seqviz.formats.dumps.id_files import IdFile
from seqviz.formats.dumps.readers import is_id_file
from seqviz.formats.files import File
from seqviz.formats.tables.shards import chosen_splits, in_split, is_dataset_dict, suffix_of
from seqviz.scanning.files import ChosenFiles, choose_files
from seqviz.scanning.rows import PACKED_LENGTHS, Row, batch_of, count_rows, holds_rows, rows_of_dataset, rows_of_file

Named = tuple[str, Any]
"""A batch with its name. An exception stands in for one that could not be had."""

_MOST_FAILURES = 100  # in a row, after which an iterator is given up
_IDS_IN_A_BATCH = 65_536  # of a `.bin` file


class SourceFailedError(Exception):
    """The source raised an error and could not go on, so later batches were never seen."""


@dataclass(frozen=True)
class Stretch:
    """Batches `start` to `stop` of a shard, whose batch 0 has the number `origin` in the run."""

    read: Callable[[int, Any], Iterator[Named]]
    stop: int | None  # None where only reading tells
    start: int = 0
    origin: int = 0
    has_single_rows: bool = False  # whether each batch is one row of a dataset

    def __iter__(self) -> Iterator[tuple[int, Named]]:
        return zip(count(self.origin + self.start), self.read(self.start, self.stop))

    def cut(self, size: int) -> list["Stretch"]:
        """This stretch as consecutive pieces of at most `size` batches."""
        stop = self.stop or 0
        return [replace(self, start=start, stop=min(start + size, stop)) for start in range(self.start, stop, size)]


@dataclass(frozen=True)
class BatchSource:
    """Something to scan, in stretches. `total` is the number of batches, if it is known beforehand."""

    name: str
    stretches: Sequence[Stretch]
    total: int | None
    notes: Sequence[str] = ()
    divisible: bool = True  # whether other processes can read it
    skipped: Sequence[str] = ()  # sentences on what could hold batches and is not read
    is_dataset: bool = False  # whether its batches are a dataset's rows, and not what a model was to train on
    is_cut_short: bool = False  # whether a limit may leave out some of it


def source_of(
    given: Any, limit: int | None, batch_size: int, split: str | None, own_files: Collection[Path]
) -> BatchSource:
    """Recognise what the user gave to `scan`: a path, a dataset, one batch or an iterable of batches.

    `own_files` are the scan's own context and tokenizer, which are not scanned if they lie in the folder.
    """
    if isinstance(given, str | os.PathLike):
        return _source_at_path(Path(given), limit, batch_size, split, own_files)
    if is_dataset_dict(given) or hasattr(given, "column_names") or hasattr(given, "iloc"):
        splits = given if is_dataset_dict(given) else {"unnamed": given}
        names, notes = chosen_splits(map(str, splits), split)
        source = _source_of_datasets({name: splits[name] for name in names}, notes, limit, batch_size)
        return replace(source, is_dataset=True)
    refuse_dataset_options(split, batch_size)
    batches = [given] if isinstance(given, Batch) or is_one_batch(given) else given
    if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
        raise SeqvizError(
            f"{display_value(given)} cannot be scanned. Give a dataloader, an iterable, a dataset or a path."
        )
    size = size_of(batches)
    total = limit if size is None else min(size, limit or size)
    stretch = Stretch(partial(iterated, batches, size), limit)
    notes = limit_notes(limit, size)
    return BatchSource(type(given).__name__, [stretch], total, notes, divisible=False, is_cut_short=bool(notes))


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
    """Read any iterable, giving the exception in place of a batch that fails.

    A dataloader goes on after such a batch. A generator stops instead, which must not pass for its end.
    """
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
    """Number the batches of several shards one after another, up to `limit`."""
    stretches, total = [], 0
    for shard in shards:
        size = shard.stop or 0
        if limit and total + size > limit:
            stretches.append(replace(shard, origin=total, stop=limit - total))
            return BatchSource(name, stretches, limit, [*notes, *limit_notes(limit, None)], is_cut_short=True)
        stretches.append(replace(shard, origin=total))
        total += size
    return BatchSource(name, stretches, total, notes)


def _source_of_datasets(splits: Mapping[str, Any], notes: list[str], limit: int | None, batch_size: int) -> BatchSource:
    shards, title = [], "+".join(splits).replace("unnamed", "dataset")
    for name, dataset in splits.items():
        rows, size = partial(rows_of_dataset, dataset), size_of(dataset)
        shard_name = name if len(splits) > 1 else ""
        read = partial(_batches_of_rows, rows, shard_name, batch_size)
        if size is None:
            if len(splits) > 1:
                raise SeqvizError("Streams are scanned one split at a time. Choose one.")
            notes += limit_notes(limit, None)
            stream = Stretch(read, limit, has_single_rows=batch_size == 1)
            return BatchSource(title, [stream], limit, notes, divisible=False, is_cut_short=bool(limit))
        if size:
            with error_location(title):
                notes += _check_first_rows(rows)
        shards.append(Stretch(read, math.ceil(size / batch_size), has_single_rows=batch_size == 1))
    return _in_order(title, shards, notes, limit)


def _source_at_path(
    path: Path, limit: int | None, batch_size: int, split: str | None, own_files: Collection[Path]
) -> BatchSource:
    """The source for a file or a folder. In a folder, a bad file counts as one unreadable batch."""
    is_folder, path = os.path.isdir(path), path.absolute()
    if is_folder:
        folder, chosen = path, choose_files(path, split, own_files)
    else:
        File.at_path(path)
        folder, chosen = path.parent, ChosenFiles(*in_split([path.name], split), skipped=[])
    notes = list(chosen.notes)
    tables: list[str] = []

    def shards() -> Iterator[Stretch]:
        for name in chosen.names:
            file = File(name, path=folder / name)
            try:
                if is_id_file(file):
                    ids = IdFile.of(file)
                    # The reader must not hold on to the file's cached head.
                    read = partial(_batches_of_ids, replace(ids, file=File(name, path=folder / name)))
                    yield Stretch(read, math.ceil(ids.length / _IDS_IN_A_BATCH))
                    continue
                is_dump = suffix_of(name) in (".pt", ".safetensors", ".npz") or not holds_rows(file)
                if is_dump:
                    yield Stretch(partial(_dump, name, folder / name), 1)
                    continue
                # The reader must not hold on to the file's cached head.
                rows = partial(rows_of_file, File(name, path=folder / name))
                # One row past the limit is enough to tell that the limit leaves group out.
                size = count_rows(file, limit * batch_size + 1 if limit else None)
                if size:
                    notes.extend(_check_first_rows(rows))
            except (SeqvizError, OSError) as error:
                if not is_folder:
                    raise SeqvizError(f"{name}: {error}") from None
                yield Stretch(partial(_dump, name, SeqvizError(str(error))), 1)
            else:
                tables.append(name)
                read = partial(_batches_of_rows, rows, name, batch_size)
                yield Stretch(read, math.ceil(size / batch_size), has_single_rows=batch_size == 1)

    source = _in_order(path.resolve().name, shards(), notes, limit)
    return replace(source, skipped=chosen.skipped, is_dataset=bool(tables))


def _check_first_rows(rows: Callable[[int, int], Iterator[Row]]) -> list[str]:
    """Look at a dataset's first rows: refuse it if it is not tokenized, and else return notes on how it is read."""
    first, problems = list(rows(0, 3)), []
    for row in first:
        try:
            batch_of([row])
        except SeqvizError as error:
            problems.append(error)
    if len(problems) == len(first) > 0:
        raise problems[0]
    is_packed = any(isinstance(row, Mapping) and PACKED_LENGTHS in row for row in first)
    if is_packed:
        return [f"`{PACKED_LENGTHS}` is read as TRL's collator does: positions restart, with no label there."]
    return []


def _dump(name: str, thing: Any, start: int, stop: int) -> Iterator[Named]:
    yield from [(name, thing)][start:stop]


def _batches_of_ids(ids: IdFile, start: int, stop: int) -> Iterator[Named]:
    """Cut a `.bin` file of ids into batches, each named by its first token."""
    for first in range(start * _IDS_IN_A_BATCH, stop * _IDS_IN_A_BATCH, _IDS_IN_A_BATCH):
        yield f"{ids.file.name}, from token {first:,}", ids.batch(first, first + _IDS_IN_A_BATCH)


def _batches_of_rows(
    rows: Callable[[int, Any], Iterator[Row]], name: str, size: int, start: int, stop: int | None
) -> Iterator[Named]:
    """Group rows into batches of `size`, each named by its rows, as in `rows 8 to 15`."""
    stream, failure = rows(start * size, None if stop is None else stop * size), None
    for number in islice(count(), start, stop):
        first, group = number * size, []
        try:
            group = [] if failure else list(islice(stream, size))
        except SeqvizError as error:
            failure = error  # and the rest of the shard with it
        if not group and not failure:
            return
        span = f"rows {first:,} to {first + len(group) - 1:,}" if len(group) > 1 else f"row {first:,}"
        try:
            batch = failure or batch_of(group)
        except (ValueError, TypeError) as error:
            batch = SeqvizError(str(error))
        yield f"{name}, {span}" if name else span, batch
