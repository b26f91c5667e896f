"""From a table's chunks to its samples, with every bad value named by its line or row."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from seqviz.analysis.planning.dataset import ESTIMATED
from seqviz.analysis.planning.tables.columns import ReadOptions, Selection, column_name, select
from seqviz.analysis.planning.tables.counts import counts_in, settle_dots
from seqviz.analysis.planning.tables.summaries import Labels, find_summaries
from seqviz.analysis.planning.tables.table import (
    BLANK,
    MOST_PROBLEMS,
    SHAPE_COLUMNS,
    TOKEN_COLUMNS,
    WINDOWS,
    Table,
    require_few_enough,
)
from seqviz.analysis.planning.tables.tokens import lists_in, token_counts
from seqviz.analysis.planning.tables.windows import clips_in
from seqviz.core.errors import SeqvizError
from seqviz.core.progress import Progress
from seqviz.core.run_lengths import Ints, find_run, ints, offsets
from seqviz.formats.tables import Chunk, TableReader, cells_of
from seqviz.formats.tables.reader import column_of


def gather(name: str, reader: TableReader, request: ReadOptions, progress: Progress) -> Table:
    """Read a table's samples.

    Args:
        name: What messages call the table.
        reader: The open table.
        request: The user's choices.
        progress: Is told how much has been read.
    """
    selection = select(reader, request)
    gatherer = _Gatherer(name, reader, selection, request)
    for chunk in reader.chunks(gatherer.wants):
        progress(chunk.share, f"Reading {name}")
        gatherer.add(chunk)
    return gatherer.table()


class _Gatherer:
    """Reduces each chunk to counts. What takes whole columns to decide, such as a total, is decided in `table`."""

    def __init__(self, name: str, reader: TableReader, selection: Selection, request: ReadOptions) -> None:
        self.name, self.reader, self.selection, self.request = name, reader, selection, request
        self.has_counts = selection.read.keys().isdisjoint(("input_ids", WINDOWS))
        self.seeks_summaries = self.has_counts and request.summary_rows != "keep"
        self.read = dict(selection.read)
        self.notes = dict.fromkeys((*reader.notes, *selection.notes))
        self.size = 0  # the samples so far. Those of the next chunk are numbered on from here
        self.parts: list[dict[str, Ints]] = []
        self.numbers: list[Sequence[int]] = []  # for each part, its samples' lines or rows
        self.labels = Labels()
        self.dotted: dict[str, list[int]] = defaultdict(list)  # by role, the rows that are written like 1.234
        self.problems: list[str] = []
        self.problems_if_samples: dict[int, str] = {}  # by row. An average may have a fraction, but a sample may not

    def wants(self, header: str) -> bool:
        """Whether the reader should load this column."""
        if self.selection.role_of(header) or (self.selection.follows_keys and column_name(header)):
            return True
        # Labels come free with text, which is parsed whole. In Parquet they could be most of the file.
        return self.seeks_summaries and not self.reader.types and header in self.reader.headers

    def add(self, chunk: Chunk) -> None:
        columns = self._columns_by_role(chunk)
        problems: dict[int, str] = {}  # by row of the chunk
        numbers = chunk.numbers
        if "input_ids" in columns:
            part = self._tokens(columns, problems)
        else:
            part = {role: self._counts(role, column, problems) for role, column in columns.items() if role != WINDOWS}
        for row in np.flatnonzero(np.logical_and.reduce([values == BLANK for values in part.values()])).tolist():
            problems.setdefault(row, self._no_value(chunk, row))
        if WINDOWS in columns:
            part, rows = self._clips(part, columns[WINDOWS], problems)
            numbers = [numbers[row] for row in rows]
        if self.seeks_summaries:
            others = [
                place for place, name in enumerate(chunk.columns.column_names) if not self.selection.role_of(name)
            ]
            self.labels.add(chunk.columns.select(others), self.size, len(chunk))

        for row, problem in sorted(problems.items()):
            number = int(chunk.numbers[row])
            message = chunk.problems.get(number) or f"{self.reader.unit} {number}: {problem}"
            if self.size + row in self.labels.of_summaries:
                self.problems_if_samples[self.size + row] = message
            else:
                self._refuse(message)
        self.parts.append(part)
        self.numbers.append(numbers)
        self.size += len(numbers)
        require_few_enough(self.size)

    def table(self) -> Table:
        """Join the chunks, settle thousands separators, and leave out the rows that are summaries."""
        if self.problems:
            raise SeqvizError(self.problems)
        keys = dict.fromkeys(key for part in self.parts for key in part)
        columns = {key: self._column(key) for key in keys}
        name, line_of = self.name, _locator(self.reader.unit, self.numbers)
        for role, rows in self.dotted.items():
            problems, are_thousands = settle_dots(columns[role], rows)
            self.problems_if_samples |= {row: f"{line_of(row)}: {role}: {text}" for row, text in problems.items()}
            if are_thousands:
                value = columns[role][rows[0]]
                self._note(
                    f"{name}: {line_of(rows[0])} has {value / 1000:.3f}, read as {value}. So are the others like it."
                )
        left_out: list[int] = []
        if self.seeks_summaries and self.size:
            left_out, notes = find_summaries(columns, self.labels, line_of, self.request.summary_rows)
            self.notes |= dict.fromkeys(f"{name}: {note}" for note in notes)
        for row in sorted(self.problems_if_samples.keys() - set(left_out)):
            self._refuse(self.problems_if_samples[row])
        if self.problems:
            raise SeqvizError(self.problems)
        if left_out:
            columns = {key: np.delete(values, left_out) for key, values in columns.items()}
        samples_before = ints(left_out) - np.arange(len(left_out))

        def place(sample: int) -> str:
            return f"{name}: {line_of(sample + int(np.searchsorted(samples_before, sample, 'right')))}"

        headers = tuple(self.reader.headers)
        return Table(name, columns, place, tuple(self.notes), headers, self.read if headers else {})

    def _column(self, key: str) -> Ints:
        """One column of all the chunks. It is blank in a chunk that lacks it."""
        parts = zip(self.parts, self.numbers, strict=True)
        pieces = [part[key] if key in part else np.full(len(numbers), BLANK) for part, numbers in parts]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _columns_by_role(self, chunk: Chunk) -> dict[str, Any]:
        """Records may spell a key in several ways. Each row then has the value of the first key that it has."""
        columns: dict[str, Any] = {}
        named_columns = zip(chunk.columns.column_names, chunk.columns.columns, strict=True)
        for header, column in sorted(named_columns, key=lambda pair: pair[0] not in self.selection.read.values()):
            if not (role := self.selection.role_of(header)):
                continue
            self.read.setdefault(role, header)
            if role not in columns:
                columns[role] = column
            elif columns[role].null_count:
                pairs = zip(cells_of(columns[role]), cells_of(column), strict=True)
                columns[role] = column_of([second if first is None else first for first, second in pairs])
        return {role: pa.nulls(len(chunk)) for role in self.selection.read} | columns

    def _counts(self, role: str, column: Any, problems: dict[int, str]) -> Ints:
        counts = counts_in(column)
        for row, problem in counts.problems.items():
            problems.setdefault(row, f"{role}: {problem}")
        if counts.dotted and self.has_counts:
            self.dotted[role] += [self.size + row for row in counts.dotted]
        return counts.values

    def _tokens(self, columns: Mapping[str, Any], problems: dict[int, str]) -> dict[str, Ints]:
        """Count the tokens and the loss of a chunk of tokenized samples."""
        lengths, _ = lists_in("input_ids", columns["input_ids"], problems)
        sizes, lists = lengths.clip(min=0), {}
        for role in (role for role in TOKEN_COLUMNS if role in columns):
            counts, values = lists_in(role, columns[role], problems)
            fits = counts == lengths
            for row in np.flatnonzero(~fits & (counts != BLANK) & (lengths != BLANK)).tolist():
                if role == "labels":
                    self._note("Labels that differ in length from their ids, as a decoder's do, are not used.")
                else:
                    problem = f"{role}: there are {counts[row]:,} values for {lengths[row]:,} ids. Give one for each."
                    problems.setdefault(row, problem)
            if fits.all():
                lists[role] = values
            elif fits.any():
                # In a row that lacks this list, a 1 for each token masks nothing.
                lists[role] = np.ones(sizes.sum(), values.dtype)
                lists[role][np.repeat(fits, sizes)] = values[np.repeat(fits, counts.clip(min=0))]
        return token_counts(lengths, lists) if lists and (lengths != BLANK).all() else {"length": lengths}

    def _clips(
        self, sizes: dict[str, Ints], column: Any, problems: dict[int, str]
    ) -> tuple[dict[str, Ints], list[int]]:
        """A sample for each window, and the rows that they come from."""
        clips = []
        for row, windows in enumerate(cells_of(column)):
            try:
                clips += [(row, *clip) for clip in clips_in(windows, self.request.tokenizer)]
            except SeqvizError as error:
                problems.setdefault(row, str(error))
        rows, frames, text_lengths = ints(clips).reshape(-1, 3).T
        if text_lengths.any() and self.request.tokenizer is None:
            self._note(ESTIMATED)
        part = {role: values[rows] for role, values in sizes.items()}
        return part | {"frames": frames, "text_length": text_lengths}, rows.tolist()

    def _no_value(self, chunk: Chunk, row: int) -> str:
        """Word the problem of a row whose cells are all blank."""
        roles = [role for role in self.selection.read if role not in TOKEN_COLUMNS]
        remedy = f"Give one, or remove the {self.reader.unit}."
        if self.selection.follows_keys:
            columns = zip(chunk.columns.column_names, chunk.columns.columns, strict=True)
            given = {column_name(header) for header, column in columns if column[row].is_valid} - {None}
            if not given:
                return f"no column gives a length or a shape. {remedy}"
            if given.isdisjoint(SHAPE_COLUMNS) != set(roles).isdisjoint(SHAPE_COLUMNS):
                return "some rows give lengths and some shapes. Give every row the same keys."
        return f"there is no value for {' or '.join(roles)}. {remedy}"

    def _note(self, note: str) -> None:
        self.notes[note] = None

    def _refuse(self, problem: str) -> None:
        """Problems are reported together, up to a number."""
        if len(self.problems) == MOST_PROBLEMS:
            raise SeqvizError([*self.problems, "there are more bad rows. Fix these first."])
        self.problems.append(problem)


def _locator(unit: str, numbers: Sequence[Sequence[int]]) -> Callable[[int], str]:
    """A function from a row of all the chunks to its place, such as "line 7"."""
    starts = offsets([len(part) for part in numbers])[:-1]

    def line_of(row: int) -> str:
        part = int(find_run(starts, row))
        return f"{unit} {numbers[part][row - starts[part]]}"

    return line_of
