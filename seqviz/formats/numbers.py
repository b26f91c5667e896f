"""Lists of numbers as people type them."""

import re
from collections.abc import Iterator, Sequence

from seqviz.core.errors import SeqvizError

_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")


def read_numbers(text: str) -> Iterator[int]:
    """The numbers that "0-3, 7" stands for."""
    for part in re.split(r"[,;\s]+", re.sub(r"\s*+[-–]\s*", "-", text[:10_000].strip(" ,"))):
        found = _RANGE.fullmatch(part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise SeqvizError(f"{part[:40]!r} is not a row or a range of rows. Write them like 0-3, 7.")
        yield from range(int(found[1]), int(found[2] or found[1]) + 1)


def format_numbers(numbers: Sequence[int]) -> str:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
