"""A rule that is given as a Python function of `(q, k)`.

The function is first called with stand-ins that write down what is done to them. That gives a rule's text, which costs
no N² work and can be saved and explained. A function that does more, such as indexing an array, is instead called with
NumPy arrays, on every pair of each sample.
"""

import ast
import inspect
from collections.abc import Callable
from functools import cache, partial
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Layout
from seqviz.core.masks import Blocks, Reason
from seqviz.core.masks.bitmaps import TILE, packed
from seqviz.core.masks.tiling import Tiler, in_tiles
from seqviz.core.rules.dividing import sample_squares
from seqviz.core.rules.fields import FIELDS, TokenFields
from seqviz.core.rules.parsing import parse_rule
from seqviz.core.run_lengths import Ints

RuleFunction = Callable[..., Any]

_MOST_BRANCHES = 256
_TILES_AT_ONCE = 64
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_OPERATORS |= {"and": "and", "or": "or"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class _UndecidedError(BaseException):
    """The function branched on a condition that has no answer yet. Its own `except Exception` must not catch this."""


class _StandIn:
    """Stands for a value, and holds the text that computes it."""

    __hash__ = None  # type: ignore[assignment]  # a set or dict would otherwise answer without comparing
    __array_ufunc__ = None

    def __init__(self, text: str, answers: dict[str, bool]) -> None:
        limits.require_within(len(text), limits.RULE_CHARACTERS, "characters in a rule", "Shorten it.")
        self._text, self._answers = text, answers

    def __bool__(self) -> bool:
        if self._text not in self._answers:
            raise _UndecidedError(self._text)
        return self._answers[self._text]

    def __abs__(self) -> "_StandIn":
        return _StandIn(f"abs({self._text})", self._answers)

    def __neg__(self) -> "_StandIn":
        return _StandIn(f"(-{self._text})", self._answers)

    def __invert__(self) -> "_StandIn":
        return _StandIn(f"(not {self._text})", self._answers)

    def __str__(self) -> str:
        raise TypeError("a rule has no str()")


def _binary(symbol: str, reflected: bool = False) -> Callable[[_StandIn, object], _StandIn]:
    def method(stand_in: _StandIn, other: object) -> _StandIn:
        left, right = (other, stand_in) if reflected else (stand_in, other)
        return _StandIn(f"({_text_of(left)} {symbol} {_text_of(right)})", stand_in._answers)

    return method


for _name, _symbol in _OPERATORS.items():
    setattr(_StandIn, f"__{_name}__", _binary(_symbol))
    setattr(_StandIn, f"__r{_name}__", _binary(_symbol, reflected=True))
for _name, _symbol in _COMPARISONS.items():
    setattr(_StandIn, f"__{_name}__", _binary(_symbol))


def _text_of(value: object) -> str:
    if isinstance(value, _StandIn):
        return value._text
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, Real):
        text = repr(int(value) if isinstance(value, Integral) else float(value))
        return f"({text})" if value < 0 else text
    if isinstance(value, str):
        return repr(str(value))
    raise TypeError(f"a rule has no {type(value).__name__}")


def text_of_function(function: RuleFunction) -> str:
    """Write a function as a rule's text. Raises whatever stops that, which may be the function's own error.

    `and`, `or` and `if` ask a stand-in whether it is true. The function is then called again with each answer.
    """
    calls = 0
    extras = _extra_parameters(function)

    def follow(answers: dict[str, bool]) -> str:
        nonlocal calls
        calls += 1
        limits.require_within(calls, _MOST_BRANCHES, "branches", "Write `&`, `|` and `~` for `and`, `or` and `not`.")
        q, k = (SimpleNamespace(**{name: _StandIn(f"{side}.{name}", answers) for name in FIELDS}) for side in "qk")
        try:
            result = _text_of(function(q, k, **{name: _StandIn(name, answers) for name in extras}))
        except _UndecidedError as undecided:
            condition = undecided.args[0]
            return _either(condition, follow(answers | {condition: True}), follow(answers | {condition: False}))
        return str(answers[result]) if result in answers else result

    text = ast.unparse(ast.parse(follow({}), mode="eval"))  # drops the brackets that are not needed
    parse_rule(text)
    return text


def _extra_parameters(function: RuleFunction) -> list[str]:
    return [name for name in inspect.signature(function).parameters if name in ("layer", "base")]


def _either(condition: str, if_true: str, if_false: str) -> str:
    """Write `if_true if condition else if_false` with `and`, `or` and `not`."""
    if if_true == if_false:
        return if_true
    if if_true == "True":
        return condition if if_false == "False" else f"({condition} or {if_false})"
    if if_false == "False":
        return f"({condition} and {if_true})"
    if if_true == "False":
        return f"(not {condition})" if if_false == "True" else f"(not {condition} and {if_false})"
    if if_false == "True":
        return f"(not {condition} or {if_true})"
    return f"({condition} and {if_true} or not {condition} and {if_false})"


class _TokenArrays:
    """`q` or `k` for a function that is called with arrays."""

    def __init__(self, field_values: Callable[[str], Any], tokens: Ints) -> None:
        self._field_values, self._tokens = field_values, tokens

    def __getattr__(self, name: str) -> Any:
        if name not in FIELDS:
            raise AttributeError(f"a token has no `{name}`, only {', '.join(FIELDS)}")
        return self._field_values(name)[self._tokens]


def function_blocks(function: RuleFunction, layout: Layout, why_no_text: Exception) -> Blocks:
    """Call a function with arrays on every pair within a sample. `why_no_text` is what `text_of_function` raised."""
    squares = sample_squares(layout)
    cause = f"It cannot be written as a rule's text ({why_no_text})"
    remedy = f"{cause}, so the function is called on every pair. Use shorter samples, or only what text can say."
    limits.require_within(int(squares.areas.sum()), limits.RULE_FUNCTION_PAIRS, "pairs", remedy)
    tokens = partial(_TokenArrays, cache(TokenFields(layout, np.arange(layout.length)).readable))
    _, tiles = in_tiles(squares, TILE, TILE)
    tiler = Tiler()
    for first in range(0, len(tiles), _TILES_AT_ONCE):
        group = tiles[first : first + _TILES_AT_ONCE]
        q = np.minimum(group.q0[:, None] + np.arange(TILE), group.q1[:, None] - 1)[:, :, None]
        k = np.minimum(group.k0[:, None] + np.arange(TILE), group.k1[:, None] - 1)[:, None, :]
        try:
            allowed = np.broadcast_to(function(tokens(q), tokens(k)), (len(group), TILE, TILE))
        except Exception as error:  # the user's own code can raise anything
            raise SeqvizError(
                f"The rule's function failed. {cause}, and with arrays it raises {type(error).__name__}: {error}. "
                "With arrays, it must take only (q, k), and use `&`, `|` and `~` for `and`, `or` and `not`."
            ) from error
        if allowed.dtype != bool:
            raise SeqvizError(f"The rule's function returns {allowed.dtype}. Return whether `q` may see `k`.")
        tiler.add(group.q0, group.q1, group.k0, group.k1, tiler.numbers(packed(allowed)), Reason.RULE)
    return tiler.blocks()
