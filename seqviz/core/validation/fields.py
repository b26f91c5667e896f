"""The building blocks of a schema. They accept values as people type them, such as "24", 24.0, 1e4 or `Causal`."""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WrapValidator, model_validator


class StrictModel(BaseModel):
    """A map in a config. Unknown keys are refused, and a key with no value counts as absent."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: Any) -> Any:
        return cls.filled(data) if isinstance(data, Mapping) else data

    @classmethod
    def filled(cls, data: Mapping[str, Any]) -> dict[str, Any]:
        """Drop the keys that have no value, except those whose type allows None."""
        not_nullable = _keys_without_null(cls)
        return {key: value for key, value in data.items() if not (key in not_nullable and _is_empty(value))}


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value)


@cache
def _keys_without_null(section: type[StrictModel]) -> frozenset[str]:
    return frozenset(
        name for name, field in section.model_fields.items() if type(None) not in get_args(field.annotation)
    )


def parse_number(value: Any) -> Any:
    """Read a number or its text. Raises `ValueError`, to which pydantic adds the place."""
    if type(value) is int and abs(value) < 2**63:
        return value
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number. Give a number.")
    try:
        parsed = float(value)
    except (TypeError, ValueError, OverflowError):
        comma = isinstance(value, str) and "," in value
        remedy = "Use a point for decimals, and no thousands separator." if comma else "Give a number."
        raise ValueError(f"{display_value(value)} is not a number. {remedy}") from None
    if not math.isfinite(parsed) or abs(parsed) >= 2**63:
        raise ValueError(f"{display_value(value)} is out of range. Give a finite number of ordinary size.")
    return parsed


def normalize_word(value: Any) -> Any:
    """Strip and lower-case a string, so that a choice may be typed in any case. Other values pass through."""
    return value.strip().lower() if isinstance(value, str) else value


def display_value(value: Any) -> str:
    """A user's value, short enough for a message."""
    if isinstance(value, Mapping | list | tuple):
        return "a map" if isinstance(value, Mapping) else "a list"
    if isinstance(value, int) and abs(value) > 10**60:
        return "this number"
    text = "null" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}…"


def or_newer(literal: Any) -> WrapValidator:
    """Let a field take a word that a later release of its system may have added. A misspelt known word is refused."""

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        is_word = isinstance(value, str) and value.isidentifier() and len(value) <= 40
        if is_word and not difflib.get_close_matches(value, get_args(literal), n=1, cutoff=0.88):
            return value
        return handler(value)

    return WrapValidator(validate)


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Return the choice that `name` most likely meant."""
    typed = name.strip().lower().replace("-", "_")[:200]

    def likeness(choice: str) -> float:
        score = difflib.SequenceMatcher(None, typed, choice.lower()).ratio()
        if len(typed) > 3 and typed in choice.lower():  # a part of the name
            score += 0.4
        if sorted(typed) == sorted(choice):  # swapped letters
            score += 0.3
        return score

    return max(choices, key=likeness)


_LARGEST = 2**31 - 1

# `Word` is metadata, as in `Annotated[Literal["left", "right"], Word]`. The others are types of fields.
Word = BeforeValidator(normalize_word)
Flag = Annotated[bool, Word]
Whole = Annotated[int, Field(ge=-_LARGEST, le=_LARGEST), BeforeValidator(parse_number)]
Count = Annotated[int, Field(ge=0, le=_LARGEST), BeforeValidator(parse_number)]
Size = Annotated[int, Field(ge=1, le=_LARGEST), BeforeValidator(parse_number)]
Real = Annotated[float, Field(ge=-1e12, le=1e12), BeforeValidator(parse_number)]
Rate = Annotated[float, Field(ge=1e-3, le=1e6), BeforeValidator(parse_number)]
