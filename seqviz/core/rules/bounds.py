"""Interval arithmetic: what a rule's parts can be anywhere in a rectangle of pairs, for many rectangles at once."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from seqviz.core.masks.blocks import Blocks
from seqviz.core.rules.expression import COMPARISONS, Node, power, require_exact
from seqviz.core.rules.features import Feature, PreparedRule
from seqviz.core.run_lengths import Bools, Floats, Ints

UNKNOWN = np.nan  # every comparison with it is false, so nothing is ever decided from it


class Bounds(NamedTuple):
    """What is known of one value in each rectangle.

    `drift` is how much the value grows when the query and the key both move on by one token. It is 1 for `q.index`, and
    0 for `q.index - k.index`. A value whose drift is 0 is the same all along each diagonal.
    """

    low: Floats
    high: Floats
    drift: Floats

    @property
    def is_constant(self) -> Bools:
        return self.low == self.high


class _Ranges:
    """Ranges of tokens, over which features are bounded. Many rectangles share a side, which is bounded once."""

    def __init__(self, start: Ints, stop: Ints, length: int) -> None:
        distinct, self.which = np.unique(start * (length + 1) + stop, return_inverse=True)
        self.start, self.stop = np.divmod(distinct, length + 1)
        # The edges cut the tokens into pieces. Each range is covered by two runs of 2 ** level pieces.
        self.edges = np.union1d(self.start, self.stop)
        self.first, self.after = np.searchsorted(self.edges, [self.start, self.stop])
        self.level = np.frexp(self.after - self.first)[1] - 1

    def bounds(self, feature: Feature) -> Bounds:
        values = feature.values
        drift = np.full(len(self.start), UNKNOWN)
        if feature.is_whole:
            bends = np.searchsorted(feature.bends, [self.start + 1, self.stop - 1])
            step = values[np.minimum(self.start + 1, self.stop - 1)] - values[self.start]
            drift = np.where(bends[0] >= bends[1], step, UNKNOWN)
        return Bounds(self._extreme(np.minimum, values), self._extreme(np.maximum, values), drift[self.which])

    def _extreme(self, pick: np.ufunc, values: Floats) -> Floats:
        of_runs = pick.reduceat(values[: self.edges[-1]], self.edges[:-1])
        result = np.empty(len(self.start))
        for level in range(int(self.level.max()) + 1):
            chosen, size = self.level == level, 2**level
            result[chosen] = pick(of_runs[self.first[chosen]], of_runs[self.after[chosen] - size])
            of_runs = pick(of_runs[:-size], of_runs[size:])
        return result[self.which]


class RectangleBounds:
    """The bounds of every part of a rule in some rectangles. Each rectangle's own pattern stands for `base`."""

    def __init__(self, rule: PreparedRule, rectangles: Blocks, base: bool | None = None) -> None:
        """With `base`, take the mode's own mask to have that value everywhere."""
        self._rule, self._rectangles, self._base = rule, rectangles, base
        self._queries = _Ranges(rectangles.q0, rectangles.q1, rule.layout.length)
        self._keys = _Ranges(rectangles.k0, rectangles.k1, rule.layout.length)
        self._known: dict[Node, Bounds] = {}

    def of(self, node: Node) -> Bounds:
        if node not in self._known:
            with np.errstate(all="ignore"):
                low, high, drift = self._compute(node)
            low, high = np.asarray(low, dtype=np.float64), np.asarray(high, dtype=np.float64)
            self._known[node] = Bounds(low, high, np.where(low == high, 0.0, drift))
        return self._known[node]

    def most_mixed_part(self) -> Node:
        """Find the comparison that is undecided in the most rectangles, for a message about too much work."""
        comparisons = [node for node in self._known if node.operation in COMPARISONS]
        return min(comparisons, key=lambda node: int(self.of(node).is_constant.sum()), default=self._rule.root)

    def _compute(self, node: Node) -> tuple[Any, Any, Any]:
        rectangles = self._rectangles
        if feature := self._rule.feature(node):
            return (self._queries if "q" in node.inputs else self._keys).bounds(feature)
        if node.operation == "base" and self._base is None:
            pairs = (rectangles.q1 - rectangles.q0) * (rectangles.k1 - rectangles.k0)
            return rectangles.areas == pairs, rectangles.areas > 0, np.where(rectangles.gridded, UNKNOWN, 0.0)
        if not node.operands:
            value = np.full(len(rectangles), self._base if node.operation == "base" else node.value)
            return value, value, 0.0
        operands = [self.of(operand) for operand in node.operands]
        if node.type == "truth":
            low, high = _truth_interval(node.operation, operands)
        else:
            low, high = _number_interval(node, operands)
            require_exact(node, np.maximum(-low, high))
        return low, high, self._drift(node, operands)

    def _drift(self, node: Node, operands: list[Bounds]) -> Any:
        first, last = operands[0], operands[-1]
        if all(self._rule.is_whole(operand) for operand in node.operands):
            if node.operation == "+":
                return first.drift + last.drift
            if node.operation == "-":
                return first.drift - last.drift
            if node.operation == "negate":
                return -first.drift
            if node.operation in COMPARISONS:
                return np.where(first.drift == last.drift, 0.0, UNKNOWN)
        return np.where(np.all([operand.drift == 0 for operand in operands], axis=0), 0.0, UNKNOWN)


def _truth_interval(operation: str, operands: list[Bounds]) -> tuple[Any, Any]:
    """Return where the condition is sure to hold, and where it may."""
    left, right = operands[0], operands[-1]
    if operation == "not":
        return 1 - left.high, 1 - left.low
    if operation in ("and", "or"):
        return _each_end(np.minimum if operation == "and" else np.maximum, operands)
    if operation in (">", ">="):
        left, right = right, left
    if operation in ("<", ">"):
        return left.high < right.low, ~(left.low >= right.high)
    if operation in ("<=", ">="):
        return left.high <= right.low, ~(left.low > right.high)
    equal = left.is_constant & right.is_constant & (left.low == right.low)
    apart = (left.high < right.low) | (right.high < left.low)
    return (equal, ~apart) if operation == "==" else (apart, ~equal)


def _number_interval(node: Node, operands: list[Bounds]) -> tuple[Any, Any]:
    left, right = operands[0], operands[-1]
    match node.operation:
        case "+":
            return left.low + right.low, left.high + right.high
        case "-":
            return left.low - right.high, left.high - right.low
        case "negate":
            return -left.high, -left.low
        case "abs":
            return _absolute(left)
        case "min":
            return _each_end(np.minimum, operands)
        case "max":
            return _each_end(np.maximum, operands)
        case "*":
            return _at_corners(np.multiply, left, right)
        case "**":
            exponent = int(node.operands[1].value)
            low, high = (left.low, left.high) if exponent % 2 else _absolute(left)
            return power(low, exponent), power(high, exponent)
        case "%":
            low, high = _remainder(left, right)
        case _:
            low, high = _at_corners(np.divide if node.operation == "/" else np.floor_divide, left, right)
    never_zero = (right.low > 0) | (right.high < 0)
    otherwise = np.where((right.low == 0) & (right.high == 0), 0.0, UNKNOWN)
    return np.where(never_zero, low, otherwise), np.where(never_zero, high, otherwise)


def _each_end(pick: np.ufunc, operands: list[Bounds]) -> tuple[Any, Any]:
    return reduce(pick, [operand.low for operand in operands]), reduce(pick, [operand.high for operand in operands])


def _absolute(value: Bounds) -> tuple[Any, Any]:
    return np.maximum(np.maximum(value.low, -value.high), 0), np.maximum(-value.low, value.high)


def _at_corners(operation: np.ufunc, left: Bounds, right: Bounds) -> tuple[Any, Any]:
    corners = [operation(a, b) for a in (left.low, left.high) for b in (right.low, right.high)]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _remainder(left: Bounds, right: Bounds) -> tuple[Any, Any]:
    """A remainder rises with its dividend until it wraps around. If it may wrap, only the divisor bounds it."""
    rises = right.is_constant & (left.low // right.low == left.high // right.low)
    return (
        np.where(rises, left.low % right.low, np.minimum(right.low, 0)),
        np.where(rises, left.high % right.low, np.maximum(right.high, 0)),
    )
