"""Reading and writing lists of row numbers as people type them, such as "0-3, 7"."""

import re
from collections.abc import Iterator, Sequence

from seqviz.core.errors import SeqvizError

_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")


def read_numbers(text: str) -> Iterator[int]:
    """Yield the numbers that the text stands for: "0-3, 7" gives 0, 1, 2, 3 and 7."""
    with_plain_dashes = re.sub(r"\s*+[-–]\s*", "-", text[:10_000].strip(" ,"))
    for part in re.split(r"[,;\s]+", with_plain_dashes):
        match = _RANGE.fullmatch(part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise SeqvizError(f"{part[:40]!r} is not a row or a range of rows. Write them like 0-3, 7.")
        yield from range(int(match[1]), int(match[2] or match[1]) + 1)


def format_numbers(numbers: Sequence[int]) -> str:
    """Write consecutive numbers as ranges: `[0, 1, 2, 3, 7]` gives "0-3, 7"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
