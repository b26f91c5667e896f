"""The parts of a rule that depend on only one token, such as `q.frame // 2`, computed once for every token."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Layout
from seqviz.core.masks.blocks import Blocks
from seqviz.core.masks.tiling import allowed_at
from seqviz.core.rules.expression import Node, evaluate
from seqviz.core.rules.fields import TokenFields
from seqviz.core.run_lengths import Bools, Floats, Ints, ints


class Budget:
    """The work that one rule may still do, over all layers. A step takes about a nanosecond.

    Work is paid for before it is done, so that a rule which is too costly is refused without doing it.
    """

    def __init__(self) -> None:
        self.steps_left = limits.RULE_STEPS

    def spend(self, steps: int, part: Node) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise too_much_work(part)


def too_much_work(part: Node) -> SeqvizError:
    return part.place.error(
        "on this batch, this needs more than the limit of work for a rule. Use shorter samples, fewer different "
        "layers, or a pattern that changes less often from token to token."
    )


@dataclass(frozen=True, eq=False)
class Feature:
    values: Floats  # [N]

    @cached_property
    def is_whole(self) -> bool:
        return bool((self.values == np.floor(self.values)).all())

    @cached_property
    def bends(self) -> Ints:
        """The tokens whose step to the next token differs from the step that led to them."""
        steps = np.diff(self.values)
        return np.flatnonzero(steps[1:] != steps[:-1]) + 1

    @cached_property
    def jumps(self) -> Ints:
        """The tokens at which the value changes, other than by counting on: `[0, 1, 2, 0, 0, 5, 5]` gives `[3, 5]`."""
        steps = np.diff(self.values)
        repeated = np.zeros(len(steps) + 1, dtype=bool)
        repeated[1:-1] = steps[1:] == steps[:-1]
        return ints(np.flatnonzero((steps != 0) & ~repeated[1:] & ~repeated[:-1]) + 1)


class PreparedRule:
    """A rule for one layer of one layout, with its features computed.

    Attributes:
        features: For each largest part of the rule that depends only on `q` or only on `k`, its values.
        size: The number of operations that are left to do for a pair.
    """

    def __init__(self, root: Node, layout: Layout, budget: Budget) -> None:
        self.root, self.layout, self.budget = root, layout, budget
        self.size = 0
        parts = list(dict.fromkeys(self._one_sided_parts(root)))
        leaves = {node.name for node in root.walk() if node.name}
        stored = layout.length * (len(parts) + len(leaves))
        limits.require_within(stored, limits.RULE_VALUES, "per-token values of a rule", "Use a shorter batch.")
        budget.spend(10 * layout.length * root.size, root)
        field_values = cache(TokenFields(layout, np.arange(layout.length)).values)

        def field(node: Node) -> Any:
            return field_values(node.name).astype(np.float64) if node.name else None

        self.features = {part: Feature(evaluate(part, field).astype(np.float64)) for part in parts}

    def _one_sided_parts(self, node: Node) -> list[Node]:
        self.size += 1
        if node.inputs in ({"q"}, {"k"}):
            return [node]
        return [part for operand in node.operands for part in self._one_sided_parts(operand)]

    def feature(self, node: Node) -> Feature | None:
        return self.features.get(node) if len(node.inputs) == 1 else None

    def is_whole(self, node: Node) -> bool:
        """Whether the node's values are sure to be whole numbers, whose sums have no rounding error."""
        if feature := self.feature(node):
            return feature.is_whole
        if node.operation == "constant":
            return node.value % 1 == 0
        if node.type == "truth" or node.operation == "//":
            return True
        return node.operation != "/" and all(self.is_whole(operand) for operand in node.operands)

    def values(self, node: Node, q: Ints, k: Ints, base: Bools | None = None) -> Any:
        """Evaluate a part of the rule exactly, at the pairs that `q` and `k` broadcast to."""

        def known(part: Node) -> Any:
            if feature := self.feature(part):
                return feature.values[q if "q" in part.inputs else k]
            return base if part.operation == "base" else None

        return np.broadcast_to(evaluate(node, known), np.broadcast_shapes(q.shape, k.shape))

    def allows(self, rectangles: Blocks, which: Ints, q: Ints, k: Ints) -> Bools:
        """Evaluate the whole rule. `which` numbers the rectangle that each pair lies in, which holds its `base`."""
        base = allowed_at(rectangles, which, q, k) if "base" in self.root.inputs else None
        return self.values(self.root, q, k, base) != 0
