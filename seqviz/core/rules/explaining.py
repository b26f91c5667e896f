"""Which clause of a rule decided one pair."""

from typing import Any

import numpy as np

from seqviz.core.layout import Layout
from seqviz.core.masks.mask import AppliedRule
from seqviz.core.rules.expression import Node, evaluate
from seqviz.core.rules.fields import TokenFields
from seqviz.core.rules.parsing import parse_rule
from seqviz.core.run_lengths import ints


def deciding_clauses(applied: AppliedRule, layout: Layout, q: int, k: int) -> str:
    """Say why a rule allows or blocks a pair of one sample, in words that can follow "because".

    An allowed pair is explained by the first alternative that holds. A blocked one is explained by the first condition
    that fails in each alternative.
    """
    if not applied.text:
        return "the rule's function says so"
    fields = {"q": TokenFields(layout, ints([q])), "k": TokenFields(layout, ints([k]))}
    in_base = applied.base.allows(q, k)

    def leaf(node: Node) -> Any:
        if node.name:
            return np.float64(fields[node.operation].values(node.name)[0])
        return {"layer": applied.layer, "base": in_base}.get(node.operation)

    def holds(node: Node) -> bool:
        if node.operation in ("and", "or"):
            return (all if node.operation == "and" else any)(holds(operand) for operand in node.operands)
        return not holds(node.operands[0]) if node.operation == "not" else bool(evaluate(node, leaf))

    def deciding(node: Node) -> list[Node]:
        # The links of a chained comparison share its place, and are quoted as one.
        if node.operation not in ("and", "or") or node.operands[0].place == node.place:
            return [node]
        if holds(node):
            if node.operation == "or":
                return deciding(next(operand for operand in node.operands if holds(operand)))
            return [clause for operand in node.operands for clause in deciding(operand)]
        if node.operation == "and":
            return deciding(next(operand for operand in node.operands if not holds(operand)))
        return [clause for operand in node.operands for clause in deciding(operand)]

    root = parse_rule(applied.text)
    clauses = deciding(root)
    values: dict[str, object] = {}
    for node in (node for clause in clauses for node in clause.walk()):
        if node.name:
            value = fields[node.operation].readable(node.name)[0].item()
            values[f"{node.operation}.{node.name}"] = round(value, 4) if isinstance(value, float) else value
        elif node.operation == "base":
            values["base"] = in_base
    quoted = list(dict.fromkeys(f"“{clause.place.text}”" for clause in clauses))
    verb = "hold" if holds(root) else "fail"
    sentence = f"the rule's {' and '.join(quoted)} {verb}{'s' if len(quoted) == 1 else ''}"
    if values:
        sentence += f" ({', '.join(f'{name} = {value}' for name, value in values.items())})"
    return sentence
