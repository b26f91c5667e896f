"""The building blocks of a schema. They take values as people type them: "24", 24.0, 1e4, `Causal`."""

import difflib
import math
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


class StrictModel(BaseModel):
    """A map in a config. Unknown keys are refused, and a key with no value counts as absent."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: Any) -> Any:
        return cls.filled(data) if isinstance(data, Mapping) else data

    @classmethod
    def filled(cls, data: Mapping[str, Any]) -> dict[str, Any]:
        """Without empty keys, other than those for which null is a value."""
        plain = _keys_without_null(cls)
        return {key: value for key, value in data.items() if not (key in plain and _is_empty(value))}


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value)


@cache
def _keys_without_null(section: type[StrictModel]) -> frozenset[str]:
    return frozenset(
        name for name, field in section.model_fields.items() if type(None) not in get_args(field.annotation)
    )


def parse_number(value: Any) -> Any:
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
    """For a `Literal` field: any letter case will do."""
    return value.strip().lower() if isinstance(value, str) else value


def display_value(value: Any) -> str:
    """A user's value, short enough for a message."""
    if isinstance(value, Mapping | list | tuple):
        return "a map" if isinstance(value, Mapping) else "a list"
    if isinstance(value, int) and abs(value) > 10**60:
        return "this number"
    text = "null" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}…"


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """The choice that `name` most likely meant."""
    lower = name.strip().lower().replace("-", "_")[:200]

    def likeness(choice: str) -> float:
        ratio = difflib.SequenceMatcher(None, lower, choice.lower()).ratio()
        return ratio + 0.4 * (len(lower) > 3 and lower in choice.lower()) + 0.3 * (sorted(lower) == sorted(choice))

    return max(choices, key=likeness)


_LARGEST = 2**31 - 1

Word = BeforeValidator(normalize_word)
Flag = Annotated[bool, Word]
Whole = Annotated[int, Field(ge=-_LARGEST, le=_LARGEST), BeforeValidator(parse_number)]
Count = Annotated[int, Field(ge=0, le=_LARGEST), BeforeValidator(parse_number)]
Size = Annotated[int, Field(ge=1, le=_LARGEST), BeforeValidator(parse_number)]
Real = Annotated[float, Field(ge=-1e12, le=1e12), BeforeValidator(parse_number)]
Rate = Annotated[float, Field(ge=1e-3, le=1e6), BeforeValidator(parse_number)]
