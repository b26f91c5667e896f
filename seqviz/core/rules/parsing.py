"""Reading a rule's text. Python's parser gives a syntax tree, which is copied node by node and never compiled."""

import ast
import re
from functools import lru_cache

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.rules.expression import LARGEST, Node, Place, ValueType, bind_layer
from seqviz.core.rules.fields import FIELDS, MODALITY_NAMES
from seqviz.core.validation.fields import did_you_mean

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_FIELD_TYPES: dict[str, ValueType] = {"modality": "modality", "noisy": "truth"}
_ALLOWED = "Use the fields of q and k, layer, base, arithmetic, comparisons, and, or, not, abs, min and max."
_SYNTAX_HINTS = {
    r"(?<![=!<>])=(?!=)": "Write `==` to compare.",
    r"&&|\|\||!(?!=)": "Write `and`, `or` and `not`, for `&&`, `||` and `!`.",
}
_TOO_DEEP = f"this is nested more than the limit of {limits.RULE_DEPTH} deep. Simplify it."


def one_line(text: str) -> str:
    """Join a rule's lines. The places in messages are counted in this form."""
    return " ".join(text.split())


@lru_cache(maxsize=64)
def parse_rule(text: str) -> Node:
    """Parse a rule. Raises `SeqvizError`, with the place, for anything that the language does not have."""
    limits.require_within(len(text), limits.RULE_CHARACTERS, "characters in a rule", "Shorten it.")
    text = one_line(text)
    if not text:
        raise SeqvizError("the rule is empty. Write a condition, such as `k.index <= q.index`.")
    # YAML may fold a rule's lines into one, and a comment would then hide all the lines after it.
    if stray := re.search(r"[^ -~]|[#\\]", text):
        problem = "a rule cannot hold comments or this character. Remove it, or write it in plain ASCII."
        raise Place(stray.start(), stray[0]).error(problem)
    try:
        tree = ast.parse(text, mode="eval")
    except SyntaxError as error:
        start = min(error.offset or len(text), len(text)) - 1
        hint = next((hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, text)), _ALLOWED)
        raise Place(start, text[start:]).error(f"this is no Python expression ({error.msg}). {hint}") from None
    except (RecursionError, MemoryError):
        raise Place(0, text).error(_TOO_DEEP) from None
    rule = _truth(_Reader(text).read(tree.body, 0))
    if "layer" not in rule.inputs:
        bind_layer(rule, None)  # finds a division by zero now, before there is a batch
    return rule


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text

    def place(self, first: ast.expr, last: ast.expr | None = None) -> Place:
        return Place(first.col_offset, self.text[first.col_offset : (last or first).end_col_offset])

    def read(self, syntax: ast.expr, depth: int) -> Node:
        place = self.place(syntax)
        if depth > limits.RULE_DEPTH:
            raise place.error(_TOO_DEEP)
        node = self._read(syntax, place, depth + 1)
        if node.size > limits.RULE_OPERATIONS:
            raise place.error(f"this has more than the limit of {limits.RULE_OPERATIONS} terms. Simplify it.")
        return node

    def _read(self, syntax: ast.expr, place: Place, depth: int) -> Node:
        match syntax:
            case ast.Constant(value=value):
                return _constant(value, place)
            case ast.Name(id=name):
                return _name(name, place)
            case ast.Attribute(value=ast.Name(id="q" | "k" as side), attr=name):
                if name not in FIELDS:
                    guess = did_you_mean(name, FIELDS)
                    raise place.error(f"there is no such field. Did you mean `{guess}`? Use {', '.join(FIELDS)}.")
                return Node(side, _FIELD_TYPES.get(name, "number"), place, name=name)
            case ast.BoolOp(op=operator, values=values):
                operands = tuple(_truth(self.read(value, depth)) for value in values)
                return Node("and" if isinstance(operator, ast.And) else "or", "truth", place, operands)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return Node("not", "truth", place, (_truth(self.read(operand, depth)),))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return Node("negate", "number", place, (_number(self.read(operand, depth)),))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return _number(self.read(operand, depth))
            case ast.BinOp(op=operator) if type(operator) in _ARITHMETIC:
                left, right = _number(self.read(syntax.left, depth)), _number(self.read(syntax.right, depth))
                if isinstance(operator, ast.Pow) and right.inputs - {"layer"}:
                    raise right.place.error("an exponent cannot depend on the tokens. Use a number, or `layer`.")
                return Node(_ARITHMETIC[type(operator)], "number", place, (left, right))
            case ast.Compare():
                return self._comparison(syntax, place, depth)
            case ast.Call(func=ast.Name(id="abs" | "min" | "max" as name), args=arguments, keywords=[]):
                if name == "abs" and len(arguments) != 1:
                    raise place.error("`abs` takes one number. Give it one.")
                if name != "abs" and len(arguments) < 2:
                    raise place.error(f"`{name}` takes two numbers or more. Separate them with commas.")
                return Node(name, "number", place, tuple(_number(self.read(value, depth)) for value in arguments))
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()) | ast.UnaryOp():
                raise place.error("a rule has no `&`, `|` or `~`. Write `and`, `or` and `not`.")
            case ast.IfExp():
                raise place.error("a rule has no `if`. Write `a if c else b` as `c and a or not c and b`.")
        raise place.error(f"a rule cannot hold this. {_ALLOWED}")

    def _comparison(self, syntax: ast.Compare, place: Place, depth: int) -> Node:
        """Read `a < b <= c` as `a < b and b <= c`."""
        if any(type(operator) not in _COMPARISONS for operator in syntax.ops):
            raise place.error("a rule has no `in` or `is`. Compare with `==`, and join the choices with `or`.")
        terms = [self.read(term, depth) for term in (syntax.left, *syntax.comparators)]
        links = []
        for operator, left, right in zip(syntax.ops, terms, terms[1:], strict=False):
            symbol = _COMPARISONS[type(operator)]
            if "modality" in (left.type, right.type) and (left.type != right.type or symbol not in ("==", "!=")):
                raise place.error('compare a modality only with `==` or `!=`, and with another one such as "text".')
            links.append(Node(symbol, "truth", place, (left, right)))
        return links[0] if len(links) == 1 else Node("and", "truth", place, tuple(links))


def _constant(value: object, place: Place) -> Node:
    if isinstance(value, bool):
        return Node("constant", "truth", place, value=float(value))
    if isinstance(value, int | float):
        if abs(value) >= LARGEST:
            raise place.error("this number is too large. Use one under 2**53.")
        return Node("constant", "number", place, value=float(value))
    if isinstance(value, str):
        if value.lower() not in MODALITY_NAMES:
            names = ", ".join(name for name in MODALITY_NAMES if name != "padding")
            raise place.error(f"there is no such modality. Use one of {names}. Images and videos are vision.")
        return Node("constant", "modality", place, value=MODALITY_NAMES.index(value.lower()))
    raise place.error(f"a rule cannot hold this value. {_ALLOWED}")


def _name(name: str, place: Place) -> Node:
    if name == "layer":
        return Node("layer", "number", place)
    if name == "base":
        return Node("base", "truth", place)
    if name in FIELDS:
        raise place.error(f"say whose it is. Write `q.{name}` for the query's, or `k.{name}` for the key's.")
    if name in MODALITY_NAMES:
        raise place.error(f'a modality needs quotes. Write "{name}".')
    if name in ("q", "k"):
        raise place.error(f"a token is no number. Use one of its fields, such as `{name}.index`.")
    raise place.error(f"there is no such name. {_ALLOWED}")


def _truth(node: Node) -> Node:
    # Python would take the number −1, which marks a missing field, for true.
    if node.type != "truth":
        raise node.place.error(f"this is a {node.type}, where a condition is needed. Compare it with something.")
    return node


def _number(node: Node) -> Node:
    if node.type == "modality":
        raise node.place.error("a modality is no number. Compare it with `==` or `!=`.")
    return node
