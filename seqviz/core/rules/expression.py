"""A rule as a tree, and the exact value of that tree.

Every value is a float64, which holds whole numbers exactly up to 2⁵³. A truth is 0 or 1, and a modality is its code.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np

from seqviz.core.errors import SeqvizError

ValueType = Literal["number", "truth", "modality"]

LARGEST = 2**53
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
DIVISIONS = ("/", "//", "%")
_LARGEST_EXPONENT = 53


@dataclass(frozen=True)
class Place:
    """Where a part of a rule stands in the rule's text."""

    start: int
    text: str

    def error(self, problem: str) -> SeqvizError:
        quoted = self.text if len(self.text) <= 60 else f"{self.text[:59]}…"
        return SeqvizError(f"at character {self.start + 1:,}, `{quoted}`: {problem}")


@dataclass(frozen=True)
class Node:
    """One operation of a rule. Two nodes are equal if they compute the same thing, wherever they stand.

    The leaves' operations are "constant", "layer", "base", and "q" or "k", whose `name` is the field.
    """

    operation: str
    type: ValueType
    place: Place = field(compare=False)
    operands: tuple["Node", ...] = ()
    name: str = ""
    value: float = 0.0

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Nodes are the keys of several caches, and each lookup would otherwise walk the whole tree."""
        return hash((self.operation, self.type, self.operands, self.name, self.value))

    @cached_property
    def inputs(self) -> frozenset[str]:
        """Which of "q", "k", "layer" and "base" the value depends on."""
        if self.operands:
            return frozenset().union(*(operand.inputs for operand in self.operands))
        return frozenset() if self.operation == "constant" else frozenset([self.operation])

    @cached_property
    def size(self) -> int:
        return 1 + sum(operand.size for operand in self.operands)

    def walk(self) -> Iterator["Node"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()


def evaluate(node: Node, known: Callable[[Node], Any]) -> Any:
    """Compute a node's value. `known` gives the value of every leaf but constants, and None for a node to compute."""
    if node.operation == "constant":
        return np.float64(node.value)
    value = known(node)
    if value is not None:
        return value
    return operate(node, [evaluate(operand, known) for operand in node.operands])


def operate(node: Node, operands: list[Any]) -> Any:
    """Apply a node's operation to the values of its operands, which broadcast. A truth is returned as bools."""
    if node.operation == "not":
        return np.logical_not(operands[0])
    if node.type == "truth":
        return reduce(_TRUTH_OPERATIONS[node.operation], operands)
    numbers = [np.asarray(operand, dtype=np.float64) for operand in operands]
    with np.errstate(all="ignore"):
        if node.operation in DIVISIONS:
            # `k.frame > 0 and q.frame % k.frame == 0` must not fail, although both sides of `and` are computed.
            result = np.where(numbers[1] == 0, 0.0, _NUMBER_OPERATIONS[node.operation](*numbers))
        elif node.operation == "**":
            result = power(numbers[0], int(numbers[1]))
        elif len(numbers) == 1:
            result = _NUMBER_OPERATIONS[node.operation](numbers[0])
        else:
            result = reduce(_NUMBER_OPERATIONS[node.operation], numbers)
    require_exact(node, result)
    return result


def power(base: Any, exponent: int) -> Any:
    """Multiply out, since `np.power` may be off in the last bit even for whole numbers."""
    return reduce(np.multiply, [base] * exponent, np.ones_like(base))


def require_exact(node: Node, values: Any) -> None:
    if (np.abs(values) >= LARGEST).any():
        raise node.place.error("this can reach 2**53, past which numbers are not exact. Use smaller numbers.")


def bind_layer(node: Node, layer: int | None) -> Node:
    """Put in the layer's number, if one is given, and compute every part that then depends on no token."""
    if node.operation == "layer" and layer is not None:
        return _constant(node, layer)
    if not node.operands:
        return node
    operands = []
    for operand in node.operands:
        bound = bind_layer(operand, layer)
        if node.operation in ("and", "or") and bound.operation == "constant":
            # Stop where Python would, so that `layer > 0 and q.index % layer == 0` divides by no zero.
            if bool(bound.value) == (node.operation == "or"):
                return _constant(node, bound.value)
        else:
            operands.append(bound)
    if not operands:
        return _constant(node, node.operation == "and")
    last = operands[-1]
    if last.operation == "constant":
        if node.operation in DIVISIONS and last.value == 0:
            raise node.place.error("this divides by zero. Change the divisor.")
        if node.operation == "**" and last.value not in range(_LARGEST_EXPONENT + 1):
            raise last.place.error(f"an exponent must be a whole number from 0 to {_LARGEST_EXPONENT}. Change it.")
    if all(operand.operation == "constant" for operand in operands):
        return _constant(node, operate(node, [operand.value for operand in operands]))
    return replace(node, operands=tuple(operands))


def _constant(node: Node, value: float) -> Node:
    return Node("constant", node.type, node.place, value=float(value))


_TRUTH_OPERATIONS: dict[str, Any] = {
    "and": np.logical_and,
    "or": np.logical_or,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_NUMBER_OPERATIONS: dict[str, Any] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "negate": np.negative,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
}
