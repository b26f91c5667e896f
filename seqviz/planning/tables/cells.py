"""One cell as a count, or as a list."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.config.fields import shown
from seqviz.errors import SeqvizError
from seqviz.planning.dataset import LONGEST_SAMPLE
from seqviz.planning.tables.table import BLANK

_BLANKS = frozenset(("", "-", "–", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"))
# Groups of three, or of two before the last as in India; then any decimals that are zero.
_GROUPED = re.compile(r"([1-9]\d{0,2}([,_'’\s])(?:\d{2,3}\2)*\d{3})(?:[.,]0{1,2})?")
_DOTTED = re.compile(r"([1-9]\d{0,2}(?:\.\d{3})+)(,0{1,2})?")
_DECIMAL = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,3})?")
_IDS = re.compile(r"[\[({]?[\d\s,;-]*[\])}]?")
_WHOLE = re.compile(r"-?\d+")
_DIGITS = re.compile(r"\d+")


def count_of(value: Any) -> int:
    """A whole number from 0 up, or BLANK. Text that `is_dotted` is read with thousands here."""
    number = _number(value.strip().lower()) if isinstance(value, str) else value
    if number is None or (isinstance(number, float | np.floating) and np.isnan(number)):
        return BLANK
    if isinstance(number, bool) or not isinstance(number, int | float | np.integer | np.floating):
        raise SeqvizError(f"{shown(value)} is not a number. Give a whole number.")
    if not 0 <= number <= LONGEST_SAMPLE:
        raise SeqvizError(f"{shown(value)} is out of range. Give 0 to {LONGEST_SAMPLE:,}.")
    if number != int(number):
        raise SeqvizError(f"{shown(value)} has a fraction. Give a whole number.")
    return int(number)


def is_dotted(value: Any) -> bool:
    """Whether it is like 1.234, which only the rest of its column can tell from a decimal."""
    match = _DOTTED.fullmatch(value.strip()) if isinstance(value, str) else None
    return bool(match and not match[2] and match[1].count(".") == 1)


def is_number(text: str) -> bool:
    return isinstance(_number(text.strip().lower()), float)


def fraction_in(text: str) -> float | None:
    """The number, if it is not whole."""
    number = _number(text.strip().lower())
    return number if isinstance(number, float) and 0 < number < LONGEST_SAMPLE and number % 1 else None


def holds_counts(values: Sequence[Any]) -> bool:
    """Whether a column starts with a whole number, and is mostly such. A bad value is then refused with its row."""
    numbers = [_number(each.strip().lower()) if isinstance(each, str) else each for each in values]
    whole = [_is_count(each) for each in numbers if each is not None]
    return bool(whole) and whole[0] and 2 * sum(whole) > len(whole)


def _is_count(value: Any) -> bool:
    is_numeric = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    return is_numeric and bool(value >= 0 and value % 1 == 0)


def holds_lists(values: Sequence[Any]) -> bool:
    """Whether a column starts with a list of numbers, or the text of one."""
    first = next((each for each in values if each is not None and (not hasattr(each, "__len__") or len(each))), None)
    if isinstance(first, str):
        return bool(re.match(r"\s*[\[({]\s*-?\d|\s*-?\d+(\s+-?\d+){3}", first))
    while isinstance(first, list | tuple | np.ndarray) and len(first):
        # A damaged first value must not hide the list.
        if any(isinstance(each, int | float | np.number | np.bool_) for each in first[:8]):
            return True
        first = first[0]
    return False


def list_of(values: Any) -> NDArray[Any]:
    """A list of numbers, or the text of one."""
    try:
        is_text = isinstance(values, str) and _IDS.fullmatch(values.strip())
        array = np.array(_WHOLE.findall(values), dtype=np.int64) if is_text else np.asarray(values)
        if array.dtype.kind in "biuf" and array.ndim and array.size == array.shape[-1]:
            return array.ravel()
    except (ValueError, OverflowError):
        pass
    raise SeqvizError(f"{shown(values)} is not a whole, flat list of numbers. Give one such as [5, 6, 7].")


def _number(text: str) -> float | str | None:
    # A spreadsheet keeps a number as text by '12 or ="12".
    text = text.removeprefix("=").strip("'\"\u200b\ufeff").replace("\u2212", "-")
    if text in _BLANKS:
        return None
    if len(text) > 60:
        return text
    if match := _GROUPED.fullmatch(text) or _DOTTED.fullmatch(text):
        return float("".join(_DIGITS.findall(match[1])))
    return float(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else text


def length_of_ids(ids: Any) -> int:
    """Ids as a list, or as the text of one."""
    if isinstance(ids, str) and _IDS.fullmatch(ids := ids.strip()):
        return len(_DIGITS.findall(ids)) if ids else BLANK
    if isinstance(ids, Sequence | np.ndarray) and not isinstance(ids, str | bytes):
        if not len(ids) or (isinstance(ids[0], int | np.integer) and not isinstance(ids[0], bool)):
            return len(ids)
        if len(ids) == 1:  # a batch of one, as a tokenizer returns it
            return length_of_ids(ids[0])
    elif ids is None:
        return BLANK
    raise SeqvizError(f"{shown(ids)} is not a whole, flat list of ids. Give one such as [5, 6, 7].")
