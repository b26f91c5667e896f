"""Which inputs each tensor of a forward pass comes from.

Sizes cannot tell the main sequence's attention from a vision tower's or from cross-attention, since they may be equal.
"""

import weakref
from typing import Any

from torch import Tensor

from seqviz.tracing.rows import tensors_among

INPUT, TOKENS, POSITIONS, DECODER = 1, 2, 4, 8
# A product of two activations keeps one of these until the next projection or softmax.
OWN_SCORES, CROSS_SCORES, DECODER_SCORES, TOWER_SCORES = 16, 32, 64, 128
SCORES = OWN_SCORES | CROSS_SCORES | DECODER_SCORES | TOWER_SCORES

_PRODUCTS = {"matmul", "__matmul__", "bmm", "mm", "einsum", "baddbmm", "addmm", "linear"}
_FROM_THE_FIRST = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
_FROM_NONE = {"new_zeros", "new_ones", "new_full", "new_tensor", "zeros_like", "ones_like", "full_like", "randn_like"}


def scores_of(query: int, key: int) -> int:
    """An origin is lost in code that torch does not see. Such a tensor is taken for the main sequence's."""
    own_query, own_key = is_main(query), is_main(key)
    if own_query:
        return OWN_SCORES if own_key else CROSS_SCORES if query & TOKENS else TOWER_SCORES
    return DECODER_SCORES if own_key or query & DECODER else TOWER_SCORES


def is_main(origin: int) -> bool:
    return not origin & DECODER and bool(origin & TOKENS or not origin & INPUT)


class Origins:
    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[Tensor], int]] = {}

    def __getitem__(self, tensor: Tensor) -> int:
        known = self._known.get(id(tensor))
        return known[1] if known and known[0]() is tensor else 0

    def add(self, tensor: Tensor, origin: int) -> None:
        self._known[id(tensor)] = weakref.ref(tensor), origin | self[tensor]

    def follow(self, name: str, args: Any, kwargs: Any, result: Any, extra: int = 0) -> None:
        """Hand the arguments' origins on to the result of a torch function."""
        results = tensors_among([args[0] if name == "__setitem__" else result])
        if not results or name in _FROM_NONE:
            return
        operands = tensors_among(args[:1] if name in _FROM_THE_FIRST else (*args, *kwargs.values()))
        each = [self[operand] for operand in operands]
        origin = extra
        for own in each:
            origin |= own
        if name in _PRODUCTS:
            factors = each[:2] if name == "linear" else each[-2:]
            origin &= ~SCORES
            if len(factors) == 2 and factors[0] & factors[1] & INPUT:
                origin |= scores_of(*factors)
        elif name == "softmax":
            origin &= ~SCORES
        for tensor in results if origin else ():
            self.add(tensor, origin)
            if is_write(name) and tensor._base is not None:
                self.add(tensor._base, origin)


def is_write(name: str) -> bool:
    return name == "__setitem__" or (name[-1:] == "_" and name[-2:] != "__") or name in _OPERATORS_IN_PLACE


_OPERATORS_IN_PLACE = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__"}
