"""The exact positions behind a rotary table that is computed during the pass.

Every such table starts as an outer product of positions and frequencies. From there on, each element's shadow names
the position and the frequency that it was made of. That holds for any frequencies, scaled or not, and for any order
of the axes among the columns.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core.run_lengths import Floats
from seqviz.tracing.rotary import shadows
from seqviz.tracing.rotary.shadows import NOWHERE, ByTensor

# No model has more frequencies. The limit keeps an N × N product, such as a mask, from getting a shadow.
_MOST_FREQUENCIES = 1024
# A shadow's high bits number the element of the left factor, and its low bits that of the right one.
_BITS = 31
_MOST_AXES = 4

_OUTER_PRODUCTS = {"outer", "ger", "matmul", "__matmul__", "bmm", "einsum", *shadows.PRODUCTS}
_ELEMENTWISE = {"cos", "sin", "exp", "neg", "div", "__truediv__", *shadows.PRODUCTS, *shadows.CASTS}
FOLLOWED = {"polar", "where", "embedding", "__setitem__", *_OUTER_PRODUCTS, *_ELEMENTWISE}
FOLLOWED |= shadows.JOINS | shadows.RESHAPES | shadows.MOVES


class Factors:
    """Follows the outer products of one pass to the tables that are made of them."""

    def __init__(self) -> None:
        self.shadows = ByTensor[Tensor]()
        self._factors: list[Tensor] = []  # flat copies; their elements are numbered end to end
        self._element_count = 0

    def follow(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        """Give a shadow to the result of a torch function, if that is an outer product or comes from one."""
        if name in _OUTER_PRODUCTS and (self._start(name, args, result) or self._start_mixed(name, args, result)):
            return
        if name in shadows.JOINS:
            self._join(name, args, kwargs, result)
        elif name == "__setitem__":
            self._write(*args)
        elif name == "where" and len(args) == 3:
            first, second = self.shadows.get(args[1]), self.shadows.get(args[2])
            if first is not None and second is not None:
                self.shadows.set(result, torch.where(args[0].to(first.device), first, second))
        elif name == "embedding":
            if (table := self.shadows.get(args[1])) is not None:
                self.shadows.set(result, table[args[0].to(table.device)])
        elif name == "polar" or name in _ELEMENTWISE:
            self._keep(name, args, result)
        elif name not in _OUTER_PRODUCTS and (shadow := self.shadows.get(args[0])) is not None:
            moved = shadows.moved(name, shadow, args, kwargs, result)
            for tensor, moved_shadow in zip(shadows.results_of(result), moved, strict=False):
                self.shadows.set(tensor, moved_shadow)

    def positions(self, shadow: Tensor) -> Floats | None:
        """Return the positions [axes, rows] of a table whose shadow is [rows, columns].

        The columns that were made of the same elements of the positions are one axis. So two axes stay apart even
        where their values are equal, as in text under mRoPE.
        """
        codes = shadow.cpu().numpy()
        # Some models pad the table with columns that turn nothing.
        codes = codes[:, (codes != NOWHERE).any(axis=0)]
        if not codes.size or (codes == NOWHERE).any():
            return None
        left, right = codes >> _BITS, codes & (2**_BITS - 1)
        left_is_constant, right_is_constant = (left == left[0]).all(), (right == right[0]).all()
        if left_is_constant and right_is_constant:
            # A single token, as in a decode step, has more frequencies than positions.
            elements = right if len(set(left[0])) > len(set(right[0])) else left
        elif left_is_constant or right_is_constant:
            elements = right if left_is_constant else left
        else:
            return None
        axes = {column.tobytes(): column for column in np.ascontiguousarray(elements.T)}
        values = np.concatenate([factor.cpu().double().numpy() for factor in self._factors])
        return values[np.stack(list(axes.values()))]

    def _start(self, name: str, args: Sequence[Any], result: Any) -> bool:
        """If this call is an outer product that may hold angles, give it a shadow and return true."""
        operands = args[1:] if name == "einsum" else args
        if len(operands) == 1 and isinstance(operands[0], list | tuple):
            operands = operands[0]
        if len(operands) != 2 or not all(isinstance(operand, Tensor) and operand.ndim for operand in operands):
            return False
        left, right = operands
        if not result.is_floating_point() or min(left.numel(), right.numel()) > _MOST_FREQUENCIES:
            return False
        if name in ("matmul", "__matmul__", "bmm"):
            is_outer = left.ndim > 1 and right.ndim > 1 and left.shape[-1] == 1
        else:
            is_outer = result.numel() == left.numel() * right.numel()
        if not is_outer or result is left:
            return False

        left_codes, right_codes = self._numbered(left) << _BITS, self._numbered(right)
        if name in ("outer", "ger"):
            left_codes = left_codes[:, None]
        elif name == "einsum":
            left_codes = torch.einsum(args[0], left_codes, torch.ones_like(right_codes))
            right_codes = torch.einsum(args[0], torch.ones_like(left, dtype=torch.int64), right_codes)
        self.shadows.set(result, left_codes + right_codes)
        return True

    def _start_mixed(self, name: str, args: Sequence[Any], result: Tensor) -> bool:
        """Give a shadow to positions [tokens, axes] times frequencies [axes, ...], which mixes the axes in each angle.

        Mochi learns its frequencies so. The shadow's columns name the axes in turn, as if each column had only one.
        """
        operands = args[1:] if name == "einsum" else args
        if name not in ("einsum", "matmul", "__matmul__") or [type(operand) for operand in operands[:1]] != [Tensor]:
            return False
        positions, frequencies = operands[0], operands[-1]
        if positions.requires_grad or positions.ndim != 2 or not 1 < positions.shape[1] <= _MOST_AXES:
            return False
        tokens, axes = positions.shape
        if frequencies.shape[0] != axes or result.shape != (tokens, *frequencies.shape[1:]) or result.shape[-1] < axes:
            return False
        columns = self._numbered(positions)[:, torch.arange(result.shape[-1], device=positions.device) % axes]
        codes = (columns << _BITS) + self._numbered(positions.new_zeros(1))
        self.shadows.set(result, codes.reshape(tokens, *[1] * (result.ndim - 2), -1).expand(result.shape))
        return True

    def _numbered(self, factor: Tensor) -> Tensor:
        """Keep a factor's values, and return the numbers of its elements, in its shape."""
        first = self._element_count
        self._element_count += factor.numel()
        self._factors.append(factor.detach().flatten().clone())
        return torch.arange(first, self._element_count, device=factor.device).reshape(factor.shape)

    def _keep(self, name: str, args: Sequence[Any], result: Any) -> None:
        operands = args[:1] if name in shadows.CASTS else args[:2]
        for operand in operands:
            shadow = self.shadows.get(operand)
            if shadow is not None and isinstance(result, Tensor) and shadow.shape == result.shape:
                self.shadows.set(result, shadow.clone() if name == "clone" else shadow)

    def _join(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Tensor) -> None:
        known = [shadow for part in args[0] if (shadow := self.shadows.get(part)) is not None]
        if known:
            parts = [self._shadow_or_nowhere(part, known[0].device) for part in args[0]]
            self.shadows.set(result, getattr(torch, name)(parts, shadows.joined_axis(args, kwargs, result)))

    def _write(self, target: Tensor, index: Any, value: Any) -> None:
        """A view's shadow is a view of its base's shadow, so a write reaches both, as it does in the model."""
        source, shadow = self.shadows.get(value), self.shadows.get(target)
        if shadow is None and source is not None:
            shadow = self._shadow_or_nowhere(target, source.device)
            self.shadows.set(target, shadow)
        if shadow is not None:
            shadow[shadows.on_device(index, shadow.device)] = NOWHERE if source is None else source.clone()

    def _shadow_or_nowhere(self, tensor: Tensor, device: torch.device) -> Tensor:
        shadow = self.shadows.get(tensor)
        return torch.full(tensor.shape, NOWHERE, device=device) if shadow is None else shadow
