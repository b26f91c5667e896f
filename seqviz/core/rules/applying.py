"""Turning a rule into the masks of a model's layers."""

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Layout
from seqviz.core.masks import Mask
from seqviz.core.masks.mask import AppliedRule
from seqviz.core.rules.dividing import rule_blocks
from seqviz.core.rules.expression import Node, bind_layer
from seqviz.core.rules.features import Budget
from seqviz.core.rules.functions import RuleFunction, function_blocks, text_of_function
from seqviz.core.rules.parsing import one_line, parse_rule


class RuleMasks:
    """The masks of one rule on one layout. Layers on which the rule says the same share a mask.

    Attributes:
        text: The rule on one line. It is empty for a function that no text can describe.
        differs_by_layer: Whether the rule uses `layer`.
        uses_base: Whether it uses `base`.
    """

    def __init__(self, rule: str | RuleFunction, layout: Layout) -> None:
        self._layout, self._budget = layout, Budget()
        self._masks: dict[tuple[Node | None, Mask], Mask] = {}
        self._function: RuleFunction | None = None
        self._root: Node | None = None
        self._roots: dict[int, Node | None] = {}
        self.text = ""
        if callable(rule):
            function = rule
            try:
                rule = text_of_function(function)
            except Exception as error:  # the user's own code can raise anything
                self._function, self._function_blocks = function, function_blocks(function, layout, error)
        elif not isinstance(rule, str):
            raise SeqvizError(f"The rule is a {type(rule).__name__}. Give its text, or a function of (q, k).")
        if isinstance(rule, str):
            self._root, self.text = parse_rule(rule), one_line(rule)
        inputs = self._root.inputs if self._root else frozenset()
        self.differs_by_layer, self.uses_base = "layer" in inputs, "base" in inputs

    def mask(self, layer: int, base: Mask) -> Mask:
        """Build the mask of the layer with this number, whose mask without any rule is `base`."""
        root = self._root_on(layer if self.differs_by_layer else 0)
        if (root, base) not in self._masks:
            remedy = "Let the layers repeat a shorter pattern, as with `layer % 4`."
            limits.require_within(len(self._masks) + 1, limits.RULE_MASKS, "different masks of one rule", remedy)
            blocks = rule_blocks(root, self._layout, base, self._budget) if root else self._function_blocks
            applied = AppliedRule(self.text, layer, base, self._function)
            self._masks[root, base] = Mask(self._layout.length, blocks, rule=applied)
        return self._masks[root, base]

    def _root_on(self, layer: int) -> Node | None:
        """Return the rule with this number in place of `layer`. Most rules are the same on dozens of layers."""
        if layer not in self._roots:
            self._roots[layer] = self._root and bind_layer(self._root, layer)
        return self._roots[layer]
