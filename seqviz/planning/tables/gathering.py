"""Gathering a table row by row: the careful way, which every format falls back on to name a bad value's row."""

from array import array
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from seqviz.config.text import Text
from seqviz.errors import SeqvizError, at
from seqviz.planning.dataset import ESTIMATED
from seqviz.planning.tables.cells import count_of, is_dotted, length_of_ids, list_of
from seqviz.planning.tables.columns import Request, Selection, needed_columns, no_known_column
from seqviz.planning.tables.table import (
    BLANK,
    MOST_PROBLEMS,
    SHAPE_COLUMNS,
    TOKEN_COLUMNS,
    WINDOWS,
    Table,
    require_few_enough,
)
from seqviz.planning.tables.tokens import token_counts
from seqviz.runs import ints


def described(table: Table, selection: Selection) -> Table:
    """With the columns that it was read from."""
    role, header = next(iter(selection.named.items()))
    kind = "counts" if role == "length" else "lists"
    guess = [f"`{header[:60]}` is the only column of {kind}, so it is read as {role}."] * selection.guessed
    notes = (*table.notes, *guess)
    return replace(table, notes=notes, headers=selection.headers, read=selection.named | dict(table.read))


class Gatherer:
    """`unit` is what the file's rows are called: "line" or "row"."""

    def __init__(self, name: str, unit: str, request: Request) -> None:
        self.name, self.unit, self.tokenizer, self.wanted = name, unit, request.tokenizer, request.columns
        self._read: dict[str, str] = {}
        self.notes: dict[str, None] = {}
        self._columns: dict[str, array[int]] = {}
        self._numbers = array("q")
        self._dotted: dict[str, list[int]] = defaultdict(list)  # by column, the rows that read like 1.234
        self._problems: list[str] = []

    def add(self, number: int, cells: Mapping[str, Any]) -> None:
        """Cells by the names that `needed_columns` gives."""
        try:
            for counts in self._windows(cells) if WINDOWS in cells else [self._counts(cells)]:
                self._append(number, counts)
        except SeqvizError as error:
            self.refuse(number, str(error))

    def add_record(self, number: int, record: Any) -> None:
        """A map with keys of its own, a list of ids, or a bare length."""
        if not isinstance(record, Mapping):
            return self.add(
                number, {"input_ids" if isinstance(record, list | tuple | np.ndarray) else "length": record}
            )
        try:
            values, needed = list(record.values()), needed_columns(record, self.wanted)
            if not needed:
                raise no_known_column(record, self.wanted)
        except SeqvizError as error:
            return self.refuse(number, str(error))
        if not needed.keys() <= self._read.keys():
            self._read |= {name: str(list(record)[place]) for name, place in needed.items()}
        return self.add(number, {name: values[place] for name, place in needed.items()})

    def refuse(self, number: int, problem: str) -> None:
        self.refuse_all([f"{self.unit} {number}: {problem}"])

    def refuse_all(self, problems: list[str]) -> None:
        """Problems are reported together, up to a number."""
        self._problems += problems
        if len(self._problems) > MOST_PROBLEMS:
            raise SeqvizError([*self._problems[:MOST_PROBLEMS], "there are more bad rows. Fix these first."])

    def note(self, number: int, text: str) -> None:
        self.notes[f"{self.name}: {self.unit} {number} {text}"] = None

    def table(self) -> Table:
        if not self._problems:
            for column, rows in self._dotted.items():
                self._settle_dots(column, rows)
        if self._problems:
            raise SeqvizError(self._problems)
        require_few_enough(len(self._numbers))
        name, unit, numbers = self.name, self.unit, self._numbers
        columns = {column: ints(values) for column, values in self._columns.items()}
        return Table(name, columns, lambda row: f"{name}: {unit} {numbers[row]}", tuple(self.notes), read=self._read)

    def _counts(self, cells: Mapping[str, Any]) -> dict[str, int]:
        counts = {}
        for name, value in cells.items():
            if name in TOKEN_COLUMNS:
                continue
            column = name if name in SHAPE_COLUMNS else "length"
            try:
                counts[column] = length_of_ids(value) if name == "input_ids" else count_of(value)
            except SeqvizError as error:
                raise SeqvizError(f"{name}: {error}") from None
            if is_dotted(value):
                self._dotted[column].append(len(self._numbers))
        if max(counts.values()) == BLANK:
            raise SeqvizError(f"there is no value for {' or '.join(cells)}. Give one, or remove the {self.unit}.")
        return counts | self._by_token(cells, counts["length"]) if "input_ids" in cells else counts

    def _by_token(self, cells: Mapping[str, Any], length: int) -> dict[str, int]:
        lists = {}
        for name in TOKEN_COLUMNS:
            if cells.get(name) is None or isinstance(cells[name], int | float):
                continue
            with at(name):
                values = list_of(cells[name])
                if len(values) == length:
                    lists[name] = values
                elif name == "labels":
                    self.notes["Labels that differ in length from their ids, as a decoder's do, are not used."] = None
                else:
                    raise SeqvizError(f"there are {len(values):,} values for {length:,} ids. Give one for each.")
        return {name: int(each[0]) for name, each in token_counts(ints([length]), lists).items()} if lists else {}

    def _windows(self, cells: Mapping[str, Any]) -> list[dict[str, int]]:
        """A Cosmos dataset's row holds one sample for each window of its video."""
        size, windows = self._counts({name: cells[name] for name in ("height", "width")}), cells[WINDOWS]
        if not isinstance(windows, list) or not windows or not all(isinstance(each, Mapping) for each in windows):
            raise SeqvizError(f"{WINDOWS} is not a list of windows. Give at least one, with start_frame and end_frame.")
        samples = []
        for number, window in enumerate(windows):
            with at(f"{WINDOWS}[{number}]"):
                samples.append(size | {"frames": _frames(window), "text_length": self._caption_length(window)})
        return samples

    def _caption_length(self, window: Mapping[str, Any]) -> int:
        caption = window.get("caption") or ""
        if not isinstance(caption, str):
            raise SeqvizError("the caption is not text. Give it as one string.")
        if caption and self.tokenizer is None:
            self.notes[ESTIMATED] = None
        return len(Text(caption=caption).token_ids(self.tokenizer))

    def _append(self, number: int, counts: dict[str, int]) -> None:
        if self._columns and ("length" in counts) != ("length" in self._columns):
            raise SeqvizError("some rows give lengths and some shapes. Give every row the same keys.")
        for name in counts:
            if name not in self._columns:
                self._columns[name] = array("q", [BLANK]) * len(self._numbers)
        for name, values in self._columns.items():
            values.append(counts.get(name, BLANK))
        self._numbers.append(number)

    def _settle_dots(self, column: str, rows: list[int]) -> None:
        """A point marks thousands, unless the column writes some thousands without one or may be all decimals."""
        values = self._columns[column]
        others = np.delete(ints(values), rows)
        if (others >= 1000).any() and not (others >= 1_000_000)[others >= 1000].all():
            for row in rows:
                if values[row] % 1000:
                    self.refuse(
                        self._numbers[row], f"{column}: {values[row] / 1000:.3f} has a fraction. Give a whole number."
                    )
                values[row] //= 1000
            return
        first = values[rows[0]]
        if (others == BLANK).all() and not (ints(values)[rows] % 1000).any():
            self.refuse(
                self._numbers[rows[0]],
                f"{column}: {first / 1000:.3f} could be {first // 1000} or {first}. Save it without separators "
                "or decimals.",
            )
        self.note(self._numbers[rows[0]], f"has {first / 1000:.3f}, read as {first}. So are the others like it.")


def _frames(window: Mapping[str, Any]) -> int:
    """Both ends are frames of the clip."""
    start, end, interval = (count_of(window.get(key)) for key in ("start_frame", "end_frame", "temporal_interval"))
    if not 0 <= start <= end or interval == 0:
        raise SeqvizError("give start_frame ≤ end_frame, and a temporal_interval of 1 or more.")
    return (end - start) // max(interval, 1) + 1
