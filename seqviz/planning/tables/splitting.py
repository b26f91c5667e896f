"""Lines of delimited text as rows of cells, by pyarrow."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv

from seqviz.errors import SeqvizError

_QUOTED = r'"(?:[^"]++|"")*+"'


def split_cells(lines: Sequence[str], delimiter: str, width: int) -> list[list[str]]:
    """Most rows have `width` cells. Spaces in front of a cell are dropped."""
    if delimiter == " ":
        lines = [f"{line.strip()}\n" for line in lines]
    spaces = re.compile(rf"(?:^|(?<={re.escape(delimiter)})) *+({_QUOTED})?", re.MULTILINE)
    return _parsed(spaces.sub(r"\1", "".join(lines)), delimiter, width)


def _parsed(text: str, delimiter: str, width: int) -> list[list[str]]:
    """pyarrow reads rows of one width at a time, so the others are set aside and read by theirs."""
    others: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: Any) -> str:
        others[row.actual_columns][row.number - 1] = row.text
        return "skip"

    content, names = text.encode(errors="replace"), [str(number) for number in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 2, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowException:
        raise SeqvizError("a quote is not closed where its cell ends. Close it, or remove it.") from None
    aside: dict[int, list[str]] = {}
    for own_width, rows in others.items():
        aside.update(zip(rows, _parsed("\n".join(rows.values()) + "\n", delimiter, own_width), strict=True))
    even = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [aside.get(number) or list(next(even)) for number in range(len(table) + len(aside))]


def is_well_quoted(row: str, delimiter: str) -> bool:
    between = re.escape(delimiter)
    cell = rf'(?: *+{_QUOTED}|[^"\n{between}][^\n{between}]*+)?'
    return bool(re.fullmatch(rf"{cell}(?:{between}{cell})*+\s*", row))
