"""Checking many rows of a dataset at once, with the result that each would get alone.

Most of a check's time is fixed, so a short row costs nearly as much as a long one. A scan therefore checks a group of
rows as one batch, and then checks alone only the rows in which that found something.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from seqviz.checks import Findings
from seqviz.core.layout.findings import MAX_ROWS
from seqviz.scanning.tally import Place

Placed = tuple[Any, Place]

_MOST_TOKENS = 2**16
# Rows with other columns are checked alone. With `position_ids`, for one, the mask depends on the number of rows.
_PLAIN_COLUMNS = {"input_ids", "labels", "attention_mask", "token_type_ids"}
_PLAIN_COLUMNS |= {"loss_mask", "completion_mask", "assistant_masks"}


def groups_of(rows: Iterable[Placed]) -> Iterator[list[Placed]]:
    """Gather neighbouring rows that have the same plain columns. Any other row is a group by itself."""
    group: list[Placed] = []
    tokens = 0
    for row, place in rows:
        length = _plain_length(row)
        if group and (not length or row.keys() != group[0][0].keys()):
            yield group
            group, tokens = [], 0
        group.append((row, place))
        tokens += length
        # A rule reports only so many rows of a batch, and none may be missed.
        if not length or len(group) == MAX_ROWS or tokens >= _MOST_TOKENS:
            yield group
            group, tokens = [], 0
    if group:
        yield group


def _plain_length(row: Any) -> int:
    """The number of tokens in a row whose columns are all plain and equally long, and otherwise 0."""
    if not isinstance(row, Mapping) or "input_ids" not in row or not row.keys() <= _PLAIN_COLUMNS:
        return 0
    shape: tuple[int, ...] = getattr(row["input_ids"], "shape", ())
    is_even = all(getattr(column, "shape", None) == shape for column in row.values())
    return shape[0] if len(shape) == 1 and is_even else 0


def as_one_batch(group: Sequence[Placed]) -> dict[str, list[Any]]:
    """The rows stay uneven, so that no padding is made up."""
    return {name: [row[name] for row, _ in group] for name in group[0][0]}


def suspects_in(findings: Findings, row_count: int) -> tuple[set[int], Findings]:
    """Choose the rows of a group that must be checked alone, and give the findings of each of the others.

    A note that names no token, such as one about a misspelt key of the context, holds for every row.
    """
    about_all = [finding for finding in findings if not finding.tokens]
    of_the_others = findings.with_findings(about_all)
    if any(finding.severity != "note" or finding.row for finding in about_all):
        return set(range(row_count)), of_the_others
    return {finding.row for finding in findings if finding.tokens}, of_the_others
