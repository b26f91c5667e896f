"""Rows that sum up a table, such as a total or an average.

A value alone never removes a row. One is left out when its label calls it a summary and its values bear that out.
Where only one of the two says so, and the row could well be a summary, the user has to choose.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqviz.analysis.planning.tables.table import BLANK, MOST_PROBLEMS
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, offsets
from seqviz.core.validation.fields import display_value
from seqviz.formats.tables import cells_of

SummaryRows = Literal["auto", "keep", "drop"]
"""`auto` refuses a row that is unclear, `drop` leaves it out, and `keep` takes every row for a sample."""

_Verdict = Literal["summary", "unclear", "sample"]

_TOTAL = (
    "(?:sub-?|grand ?)?total[es]?|totaal|sum|summe|zwischensumme|gesamt|gesamtsumme|gesamtergebnis|summa|suma|"
    "somme|soma|razem|toplam|yhteensä|итого|всего|合计|总计|小计|合計|総計|小計|합계"
)
_STATISTICS: dict[str, Callable[[Ints], Any]] = {
    "average|avg|mean|mittel|mittelwert|durchschnitt|moyenne|promedio|m[eé]dia|среднее|平均|平均值|평균": np.mean,
    "median": np.median,
    "count|anzahl": len,
    "min|minimum": np.min,
    "max|maximum": np.max,
    "std|stdev|std dev|standard deviation": lambda values: np.std(values, ddof=1),
}
_DECORATION = " *_:=.()-"
_ANY_WORD = "|".join([_TOTAL, "all|overall", *_STATISTICS])
# One of the words alone or with what it counts, or a few words with a total among them, such as "Web total".
_LABEL = (
    rf"^[{_DECORATION}]*(?:{_ANY_WORD})(?: (?:length|tokens))?[{_DECORATION}]*$"
    rf"|^(?:[^#].{{0,30}} )?(?:{_TOTAL})(?:[ :].{{0,30}})?$"
)
_LAST_ROWS = 6  # that may be a block of summaries
_FEWEST_TERMS = 3  # a sum of fewer rows is too common to mean anything


class Labels:
    """What a table's other columns say about its rows, collected a chunk at a time."""

    def __init__(self) -> None:
        self.of_summaries: dict[int, str] = {}  # by row, each label that reads like a summary's
        self.at_edges: dict[int, list[Any]] = {}  # the other cells of the first and the last rows

    def add(self, others: pa.Table, first_row: int, size: int) -> None:
        """Take the columns that are not read as counts, of `size` rows from `first_row` on."""
        for column in others.columns:
            if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                is_label = pc.match_substring_regex(column, f"(?i){_LABEL}").fill_null(False)
                for row in np.flatnonzero(is_label).tolist():
                    self.of_summaries.setdefault(first_row + row, column[row].as_py())
        self.at_edges = {row: cells for row, cells in self.at_edges.items() if row < 2 or row >= first_row - _LAST_ROWS}
        for row in {*range(size)[:2], *range(size)[-_LAST_ROWS - 1 :]}:
            self.at_edges[first_row + row] = [cells_of(column.slice(row, 1))[0] for column in others.columns]

    def patterns(self, row: int) -> list[str]:
        """An edge row's other cells, with their numbers made alike: `d3` and `d14` have one pattern."""
        return [
            re.sub(r"\d+", "0", "" if cell is None else str(cell)[:100].strip()) for cell in self.at_edges.get(row, ())
        ]


def find_summaries(
    columns: Mapping[str, Ints], labels: Labels, line_of: Callable[[int], str], choice: SummaryRows
) -> tuple[list[int], list[str]]:
    """Find the rows to leave out, or refuse the table if that is unclear.

    Args:
        columns: The counts of all rows.
        labels: The rows' labels.
        line_of: Names a row's place, such as "line 7".
        choice: What to do with a row that is unclear.

    Returns:
        The rows in order, and notes that name them and any sample that resembles them.
    """
    verdicts = list(_judge_labelled(list(columns.values()), labels.of_summaries))
    doubted = {row for row, verdict, _ in verdicts if verdict != "sample"}
    verdicts += _judge_sums(list(columns.values()), labels, doubted)
    left_out, notes, problems = [], [], []
    for row, verdict, reason in sorted(verdicts):
        if verdict == "sample":
            notes.append(f"{line_of(row)} {reason}, but counts as a sample.")
        elif verdict == "summary" or choice == "drop":
            left_out.append(row)
            notes.append(f"{line_of(row)} {reason}, and was left out.")
        else:
            problems.append(
                f"{line_of(row)} {reason}, so it may be a summary or a sample. Choose with `--summary-rows drop` to "
                "leave it out, or `--summary-rows keep` to count every row."
            )
    if problems:
        raise SeqvizError(problems[:MOST_PROBLEMS])
    if len(notes) > MOST_PROBLEMS:
        notes[MOST_PROBLEMS:] = [f"more rows look like summaries. In all, {len(left_out):,} were left out."]
    return left_out, notes


def _judge_labelled(columns: list[Ints], labels: Mapping[int, str]) -> Iterator[tuple[int, _Verdict, str]]:
    """A total may be that of its group, of all the samples above it, or of all below it."""
    if not labels:
        return
    size = len(columns[0])
    words = {row: re.sub(" (length|tokens)$", "", label.lower().strip(_DECORATION)) for row, label in labels.items()}
    # "Total recall" may be a title, and "all" a word. They are totals only if their values say so too.
    plain = {row for row, word in words.items() if re.fullmatch("|".join([_TOTAL, "grand total", *_STATISTICS]), word)}
    sums = [offsets(values.clip(min=0)) for values in columns]
    footer = size  # the first of the labelled rows that end the table
    while footer - 1 in labels:
        footer -= 1
    group_start = 0
    skipped: list[int] = []  # the rows so far that are not counted as samples
    skipped_sums = np.zeros(len(columns), dtype=np.int64)
    for row in sorted(labels):
        filled = [place for place, values in enumerate(columns) if values[row] != BLANK]
        statistic = next((find for names, find in _STATISTICS.items() if re.fullmatch(names, words[row])), None)
        if statistic:
            agrees = row >= footer and all(_is_statistic(columns[place], row, skipped, statistic) for place in filled)
            could_be = row >= footer or row - 1 in plain or row + 1 in plain
        else:
            readings = (
                [total[row] - total[group_start] for total in sums],
                [total[row] - skipped_sums[place] for place, total in enumerate(sums)],
                [total[max(footer, row + 1)] - total[row + 1] if row == 0 else BLANK for total in sums],
            )
            agrees = any(all(columns[place][row] == reading[place] for place in filled) for reading in readings)
            agrees = agrees and (row in plain or (bool(filled) and row - group_start != 1))
            # A total is no smaller than the samples that it adds up.
            neighbours = [other for other in (row - 1, row + 1) if 0 <= other < size]
            could_be = row in plain and any(values[row] >= values[other] for values in columns for other in neighbours)
        if agrees:
            yield row, "summary", f"is {'a summary' if statistic else 'a total'} ({display_value(labels[row])})"
        elif could_be:
            yield row, "unclear", f"is labelled {display_value(labels[row])} but does not match the other rows"
        elif row in plain:
            yield row, "sample", f"is labelled {display_value(labels[row])}"
        if agrees or could_be:
            group_start = row + 1
            skipped.append(row)
            skipped_sums += [max(values[row], 0) for values in columns]


def _is_statistic(values: Ints, row: int, skipped: list[int], statistic: Callable[[Ints], Any]) -> bool:
    """Whether the row has this statistic of the samples above it, but for rounding."""
    samples = np.delete(values[:row], skipped)
    samples = samples[samples != BLANK]
    return len(samples) > 1 and bool(abs(values[row] - statistic(samples)) < 1)


def _judge_sums(columns: list[Ints], labels: Labels, skipped: set[int]) -> Iterator[tuple[int, _Verdict, str]]:
    """Rows at the table's ends that are the sum of the others, with no label that says so."""
    size = len(columns[0])
    rows = sorted({0, *range(size)[-_LAST_ROWS:]} - skipped)
    totals = [int(values.sum(where=values > 0)) - sum(max(values[row], 0) for row in skipped) for values in columns]
    for row in rows:
        outside = [other for other in rows if other >= row] if row else [row]
        others = [
            total - sum(max(values[n], 0) for n in outside) for total, values in zip(totals, columns, strict=True)
        ]
        filled = [(values[row], other) for values, other in zip(columns, others, strict=True) if values[row] != BLANK]
        is_sum = any(value > 0 for value, _ in filled) and all(value == other for value, other in filled)
        if not is_sum or size - len(skipped) - len(outside) < _FEWEST_TERMS:
            continue
        pattern, neighbour = labels.patterns(row), labels.patterns(row - 1 if row else 1)
        # A row that is named like its neighbour is a sample. With no names at all, a total would come last.
        is_unclear = pattern != neighbour or (not any(pattern) and row == rows[-1])
        yield row, "unclear" if is_unclear else "sample", f"is the sum of the rows {'above' if row else 'below'}"
