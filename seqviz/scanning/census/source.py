"""Finding the rows of a source dataset among the samples that came: whole, truncated, split or changed.

Each rank searches the source for its own samples (`search_source`). Which row became what is decided once all ranks'
logs are together (`fates_of`).
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints, offsets, run_starts
from seqviz.core.validation.fields import display_value
from seqviz.formats.files import File
from seqviz.formats.tables.cells import list_in
from seqviz.formats.tables.shards import chosen_splits, is_dataset_dict
from seqviz.scanning.census.hashing import Hashes, SpanHasher, copies_in, earlier_copies, is_among
from seqviz.scanning.census.log import TABLES, Records, SampleLog
from seqviz.scanning.files import choose_files
from seqviz.scanning.rows import PACKED_LENGTHS, Row, count_rows, rows_of_dataset, rows_of_file

_CHUNK_TOKENS = 2**18
_SHORTEST_FRAGMENT = 2  # one token in common is no resemblance
RowReader = Callable[[], Iterator[Any]]


class Match(IntEnum):
    """How a sample that came resembles one of the source. A record's `match` is this plus 4 × the tokens in common."""

    START = 0  # it is the source sample's beginning
    END = 1  # it is the source sample's end
    SIMILAR = 2  # all but its first and last token, or one of its halves, is the source sample's beginning or end


class Fate(IntEnum):
    """What became of a sample of the source. A row of several samples has the last of their fates in this list."""

    WHOLE = 0
    SPLIT = 1  # its beginning and its end came as separate samples, as in a stream that is cut into rows
    TRUNCATED = 2
    CHANGED = 3
    MISSING = 4


def source_reader(source: Any) -> RowReader:
    """Recognise the `source` argument of `scan`, and check its first row, so that a bad one is refused at once."""
    with error_location("source"):
        read = _reader_of(source)
        first = list(islice(read(), 1))
        if not first:
            raise SeqvizError("it has no rows. Give the dataset that the batches are made from.")
        _samples_in(first[0])
    return read


def _reader_of(source: Any) -> RowReader:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        paths = [path / name for name in choose_files(path, None, ()).names] if path.is_dir() else [path]
        files = [File.at_path(one_path) for one_path in paths]
        return lambda: (row for file in files for row in rows_of_file(file, 0, count_rows(file, None)))
    if is_dataset_dict(source):
        (name, *_), _ = chosen_splits(map(str, source), None)
        source = source[name]
    if hasattr(source, "column_names") or hasattr(source, "iloc"):
        return lambda: rows_of_dataset(source, 0, None)
    if isinstance(source, Iterator):
        raise SeqvizError("it is read more than once, and this can be read only once. Give a list or a dataset.")
    if isinstance(source, Mapping) or not (hasattr(source, "__iter__") or hasattr(source, "__len__")):
        raise SeqvizError(f"{display_value(source)} has no rows. Give a dataset, its path, or a list of rows.")
    if hasattr(source, "__iter__"):
        return lambda: iter(source)
    return lambda: (source[row] for row in range(len(source)))


def _samples_in(row: Row | Any) -> list[Ints]:
    """The ids of a row's samples. A row has one, unless TRL has packed it."""
    if isinstance(row, SeqvizError):
        raise row
    columns = row if isinstance(row, Mapping) else {"input_ids": row}
    try:
        ids = _numbers(columns["input_ids"])
        if columns.get(PACKED_LENGTHS) is not None:
            return np.split(ids, np.cumsum(_numbers(columns[PACKED_LENGTHS]))[:-1])
        if columns.get("attention_mask") is not None:
            ids = ids[_numbers(columns["attention_mask"]) != 0]
    except (KeyError, IndexError, TypeError, ValueError):
        raise SeqvizError(
            "a row must be a list of token ids, or have them as `input_ids`. Give the tokenized dataset, such as "
            "`trainer.train_dataset`."
        ) from None
    return [ids]


def _numbers(cell: Any) -> Ints:
    if isinstance(cell, str):
        cell = list_in(cell)
    return np.asarray(cell.cpu() if hasattr(cell, "cpu") else cell, dtype=np.int64).reshape(-1)


@dataclass(frozen=True, eq=False)
class _Chunk:
    """Some consecutive samples of the source, laid end to end."""

    ids: Ints
    edges: Ints  # [samples + 1]
    rows: Ints  # [samples]


def _chunks(read: RowReader, pad_token_id: int | None) -> Iterator[_Chunk]:
    def chunk() -> _Chunk:
        ids, edges = np.concatenate(samples), offsets([len(sample) for sample in samples])
        if pad_token_id is not None:  # as `SampleLog.add` leaves it out
            is_real = ids != pad_token_id
            ids, edges = ids[is_real], offsets(is_real)[edges]
        is_kept = np.diff(edges) > 0
        return _Chunk(ids, np.append(edges[:-1][is_kept], len(ids)), ints(rows)[is_kept])

    samples: list[Ints] = []
    rows: list[int] = []
    tokens = 0
    for number, row in enumerate(read()):
        try:
            in_row = _samples_in(row)
        except SeqvizError as error:
            raise SeqvizError(f"row {number:,}: {error}") from None
        samples += in_row
        rows += [number] * len(in_row)
        tokens += sum(map(len, in_row))
        if tokens >= _CHUNK_TOKENS:
            yield chunk()
            samples, rows, tokens = [], [], 0
    if samples:
        yield chunk()


def search_source(read: RowReader, log: SampleLog, keeps_source: bool) -> None:
    """Hash the source's samples, and find those that resemble a sample of the log that is not in the source.

    Args:
        read: Gives the source's rows. It is called a second time only if some sample is not in the source.
        log: A finished log, with its fragments. The results are added to it.
        keeps_source: Whether to keep the source's hashes in the log. One rank does, since all have the same.
    """
    source = bytearray()
    for chunk in _chunks(read, log.pad_token_id):
        records = np.empty(len(chunk.rows), dtype=TABLES["source"])
        records["hash"], records["row"] = SpanHasher(chunk.ids)(chunk.edges[:-1], chunk.edges[1:]), chunk.rows
        source += records.tobytes()
    source_hashes, seen = np.frombuffer(bytes(source), dtype=TABLES["source"])["hash"], log.table("seen")["hash"]

    matches = bytearray()
    is_foreign = ~is_among(seen, np.sort(source_hashes))
    if is_foreign.any():
        foreign = np.unique(seen[is_foreign])
        fragments = np.unique(np.frombuffer(bytes(log.fragments), dtype=np.uint64).reshape(-1, 3)[is_foreign])
        is_unseen, first = ~is_among(source_hashes, np.sort(seen)), 0
        for chunk in _chunks(read, log.pad_token_id):
            wanted = is_unseen[first : first + len(chunk.rows)]
            if len(wanted) < len(chunk.rows):
                raise SeqvizError("it gave more rows the second time that it was read.")
            matches += _matches_in(chunk, np.flatnonzero(wanted), first, foreign, fragments).tobytes()
            first += len(chunk.rows)
    if keeps_source:
        log.tables["source"] = source
    log.tables["matches"], log.fragments, log.has_source = matches, bytearray(), True


def _matches_in(chunk: _Chunk, wanted: Ints, first: int, foreign: Hashes, fragments: Hashes) -> Records:
    """Look up every beginning and every end of the `wanted` samples. `first` is the number of the chunk's first."""
    hash_of = SpanHasher(chunk.ids)
    which, place = expand_runs(np.diff(chunk.edges)[wanted])
    sample, length = wanted[which], place + 1  # [tokens]: a span of each length, for each sample
    start, stop = chunk.edges[sample], chunk.edges[sample + 1]
    beginnings, ends = hash_of(start, start + length), hash_of(stop - length, stop)
    after_first_token = hash_of(start + 1, start + length)

    def longest(kind: Match, hashes: Hashes, known: Hashes, lengths: Ints, shortest: int) -> Records:
        hits = np.flatnonzero(is_among(hashes, known) & (lengths >= shortest))[::-1]
        hits = hits[run_starts(sample[hits])]
        records = np.empty(len(hits), dtype=TABLES["matches"])
        records["hash"], records["sample"] = hashes[hits], first + sample[hits]
        records["match"] = 4 * lengths[hits] + kind
        return records

    return np.concatenate(
        [
            longest(Match.START, beginnings, foreign, length, 1),
            longest(Match.END, ends, foreign, length, 1),
            longest(Match.SIMILAR, beginnings, fragments, length, _SHORTEST_FRAGMENT),
            longest(Match.SIMILAR, after_first_token, fragments, length - 1, _SHORTEST_FRAGMENT),
            longest(Match.SIMILAR, ends, fragments, length, _SHORTEST_FRAGMENT),
        ]
    )


def fates_of(source: Hashes, matches: Records, seen: Hashes) -> tuple[Ints, Hashes]:
    """Decide what became of each sample of the source, given the matches and the samples of all ranks.

    Many rows may start alike, as with a system prompt. So a sample that came once accounts for only one row.

    Returns:
        Each source sample's `Fate`, and the hash that it comes under: its own, or that of its truncated form.
    """
    is_whole = earlier_copies(source) < copies_in(source, seen)
    fates, comes_as = np.where(is_whole, Fate.WHOLE, Fate.MISSING), source.copy()
    matches = matches[matches["sample"] < len(source)]
    matches = matches[np.argsort(-matches["match"].astype(np.int64), kind="stable")]  # the longest first

    def best(kind: Match) -> Records:
        """The longest match of this kind for each sample that is still missing, the longest first."""
        of_kind = matches[(matches["match"] % 4 == kind) & (fates[matches["sample"]] == Fate.MISSING)]
        return of_kind[earlier_copies(of_kind["sample"]) == 0]

    starts, ends = best(Match.START), best(Match.END)
    fates[np.intersect1d(starts["sample"], ends["sample"])] = Fate.SPLIT
    for kind in (Match.START, Match.END):
        parts = best(kind)
        is_accounted_for: Bools = earlier_copies(parts["hash"]) < copies_in(parts["hash"], seen)
        parts = parts[is_accounted_for]
        fates[parts["sample"]], comes_as[parts["sample"]] = Fate.TRUNCATED, parts["hash"]

    # Each sample that is neither a row nor a part of one stands for one changed row.
    explained = np.unique(np.concatenate([comes_as, starts["hash"], ends["hash"]]))
    unexplained = seen[~is_among(seen, explained)]
    similar = matches[(matches["match"] % 4 == Match.SIMILAR) & (fates[matches["sample"]] == Fate.MISSING)]
    # A fragment that few rows have is better evidence than a longer one that they all share.
    similar = similar[np.argsort(copies_in(similar["hash"], similar["hash"]), kind="stable")]["sample"]
    changed = np.unique(source[similar[earlier_copies(source[similar]) == 0]][: len(np.unique(unexplained))])
    fates[similar[is_among(source[similar], changed)]] = Fate.CHANGED
    return fates, comes_as
