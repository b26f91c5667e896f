"""Numbers and lists of numbers, as people and spreadsheets write them in a cell."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.errors import SeqvizError
from seqviz.core.validation.fields import display_value

_BLANKS = frozenset(("", "-", "–", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"))
# Digits in groups, as in 1,234,567 or India's 12,34,567, and then any decimals that are zero.
_GROUPED = re.compile(r"([1-9]\d{0,2}([,_'’\s])(?:\d{2,3}\2)*\d{3})(?:[.,]0{1,2})?")
# Dots between thousands, as in German: 1.234.567,00
_DOTTED = re.compile(r"([1-9]\d{0,2}(?:\.\d{3})+)(,0{1,2})?")
_DECIMAL = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,3})?")
_LIST = re.compile(r"[\[({]?[\d\s,;-]*[\])}]?")


def number_in(cell: Any) -> Any:
    """The number that a cell's text stands for, None if the cell is blank, or else the cell as it is.

    "1,234" and "1.234" both give 1234.0, and "12,5" gives 12.5.
    """
    if not isinstance(cell, str):
        return None if isinstance(cell, float) and np.isnan(cell) else cell
    # A spreadsheet writes '12 or ="12" for a number that it keeps as text.
    text = cell.strip().lower().removeprefix("=").strip("'\"\u200b\ufeff").replace("\u2212", "-")
    if text in _BLANKS:
        return None
    if len(text) > 60:
        return cell
    if match := _GROUPED.fullmatch(text) or _DOTTED.fullmatch(text):
        return float(re.sub(r"\D", "", match[1]))
    return float(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else cell


def is_number(cell: Any) -> bool:
    return type(number_in(cell)) in (int, float)


def is_dotted(cell: Any) -> bool:
    """Say whether a cell is like 1.234. Only the rest of its column can tell if that dot marks thousands."""
    match = _DOTTED.fullmatch(cell.strip()) if isinstance(cell, str) else None
    return bool(match and not match[2] and match[1].count(".") == 1)


def holds_lists(cells: Sequence[Any]) -> bool:
    """Whether a column starts with a list of numbers, or the text of one."""
    first = next((cell for cell in cells if cell is not None and (not hasattr(cell, "__len__") or len(cell))), None)
    if isinstance(first, str):
        return bool(re.match(r"\s*[\[({]\s*-?\d|\s*-?\d+(\s+-?\d+){3}", first))
    while isinstance(first, list | tuple | np.ndarray) and len(first):
        # A damaged first value must not hide the list.
        if any(isinstance(value, int | float | np.number | np.bool_) for value in first[:8]):
            return True
        first = first[0]
    return False


def list_in(cell: Any) -> NDArray[Any]:
    """Read a list of numbers, or the text of one, as a flat array. `[[5, 6]]`, as a tokenizer gives, will do too."""
    try:
        if isinstance(cell, str) and _LIST.fullmatch(cell.strip()):
            return np.array(re.findall(r"-?\d+", cell), dtype=np.int64)
        array = np.asarray(cell)
        if array.dtype.kind in "biuf" and array.ndim and array.size == array.shape[-1]:
            return array.ravel()
    except (ValueError, OverflowError):
        pass
    raise SeqvizError(f"{display_value(cell)} is not a whole, flat list of numbers. Give one such as [5, 6, 7].")
