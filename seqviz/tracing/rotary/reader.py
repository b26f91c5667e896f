"""Noticing where a model rotates its queries, and following each token from there to the attention call.

A rotation is `x * cos + y * sin`, or a product of complex numbers. Nothing is known about the model, so any sum of two
products is a candidate. Its factors are only looked at if the sum reaches an attention call, and it counts only if they
lie on a circle.
"""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core.run_lengths import Floats
from seqviz.tracing.rotary import factors, shadows
from seqviz.tracing.rotary.factors import Factors
from seqviz.tracing.rotary.shadows import NOWHERE, ByTensor
from seqviz.tracing.rotary.unwrapping import unwrapped_positions

_SUMS = {"add", "sub", "add_", "sub_", "__add__", "__sub__", "__iadd__", "__isub__"}
# These leave each token where it is. Some models normalise or scale their queries after the rotation.
_KEEP_TOKENS = {
    *("view_as_real", "div", "div_", "__truediv__", "rms_norm", "layer_norm", "normalize", "dropout"),
    *shadows.CASTS,
    *shadows.PRODUCTS,
    *_SUMS,
}
_FOLLOWED = {"sum", *factors.FOLLOWED, *_KEEP_TOKENS}
_MOST_NOISE = 0.02  # how far a table's values may lie from their circle; bf16 moves them by 0.004
_REMEMBERED_TABLES = 4


@dataclass(frozen=True, eq=False)
class _Table:
    """The factors of a rotation. For a complex table, both are that table."""

    cos: Tensor
    sin: Tensor
    factor_shadow: Tensor | None  # what `Factors` knows of it
    has_matrices: bool = False  # whether these are known to be the two columns of 2 × 2 rotation matrices

    @property
    def feature_axes(self) -> int:
        """A table of 2 × 2 rotation matrices is applied one column at a time, and has two axes for the features."""
        looks_so = self.cos.ndim > 4 and self.cos.shape[-1] == 2 and not self.cos.is_complex()
        return 2 if self.has_matrices or looks_so else 1

    def by_row(self, tensor: Tensor) -> Tensor:
        """Flatten a tensor of the table's shape to [rows, columns]."""
        if self.feature_axes == 2:
            tensor = tensor[..., 0]
        return tensor.reshape(-1, tensor.shape[-1])


_Rotations = dict[_Table, Tensor]
"""For each table that has turned a tensor, a shadow on the CPU with each element's row of that table.

A shadow is expanded from few values, and is always constant along its last axis.
"""


class RotaryReader:
    """Reads the rotary positions of the queries and keys of one forward pass. It changes no tensor of the model."""

    def __init__(self) -> None:
        self._factors = Factors()
        self._products = ByTensor[Tensor]()  # for a product, the factor that may be a table
        self._rotations = ByTensor[_Rotations]()
        self._last_table: weakref.ref[_Table] | None = None
        self._decoded: list[tuple[_Table, Floats | None]] = []

    def torch_call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        """Take note of a torch function that has returned. `name` is its `__name__`."""
        if name not in _FOLLOWED or not args or (isinstance(result, Tensor) and result.is_nested):
            return
        if name in factors.FOLLOWED:
            self._factors.follow(name, args, kwargs, result)
        if name in shadows.JOINS:
            self._join(name, args, kwargs, result)
        elif name == "__setitem__":
            self._write(*args)
        elif name == "sum":
            self._sum_columns(args[0], result)
        elif name in _KEEP_TOKENS:
            if isinstance(result, Tensor) and not self._rotates(name, args, result):
                self._keep(name, args, result)
        elif name in shadows.RESHAPES or name in shadows.MOVES:
            self._move(name, args, kwargs, result)

    def positions_of(self, tensor: Tensor, token_axis: int) -> Floats | None:
        """Return the positions by which the tokens of a query or key were rotated.

        Args:
            tensor: What an attention kernel is given. Its first axis holds the batch's rows, or else the tokens.
            token_axis: The axis along which its tokens lie.

        Returns:
            [axes, rows or 1, tokens], with NaN for a token that was not rotated. None if no rotation was seen, or if
            its table could not be read.
        """
        positions = None
        for table, shadow in (self._rotations.get(tensor) or {}).items():
            decoded = self._decode(table)
            if decoded is None:
                return None
            table_rows = _by_token(shadow, token_axis % tensor.ndim).numpy()
            part = np.where(table_rows == NOWHERE, np.nan, decoded[:, table_rows])
            positions = part if positions is None else _combined(positions, part)
        return positions

    def _rotates(self, name: str, args: Sequence[Any], result: Tensor) -> bool:
        """Note a product that may be half of a rotation. Returns true if this call completes one."""
        if name in _SUMS and len(args) == 2:
            cos, sin = self._products.get(args[0]), self._products.get(args[1])
            if cos is not None and sin is not None and cos.shape == sin.shape and cos is not sin:
                self._start(cos, sin, result)
                return True
        elif name in shadows.PRODUCTS and (factor := _smaller_factor(args)) is not None:
            if factor.is_complex():
                self._start(factor, factor, result)
                return True
            self._products.set(result, factor)
        elif (factor := self._products.get(args[0])) is not None and name in shadows.PRODUCTS | shadows.CASTS:
            self._products.set(result, factor)
        return False

    def _sum_columns(self, product: Tensor, result: Tensor) -> None:
        """Note `(matrices * pairs).sum(-1)`, which applies a table of 2 × 2 rotation matrices."""
        matrices = self._products.get(product)
        if matrices is not None and matrices.shape[-2:] == (2, 2) and result.shape == product.shape[:-1]:
            columns = matrices.unbind(-1)
            self._factors.follow("unbind", (matrices, -1), {}, columns)
            self._start(columns[0], columns[1], result, has_matrices=True)

    def _start(self, cos: Tensor, sin: Tensor, result: Tensor, has_matrices: bool = False) -> None:
        # `x1 * cos - x2 * sin` and `x1 * sin + x2 * cos` are the two halves of one rotation.
        table = self._last_table() if self._last_table else None
        if table is None or {id(table.cos), id(table.sin)} != {id(cos), id(sin)}:
            table = _Table(cos, sin, self._factors.shadows.get(cos), has_matrices)
            self._last_table = weakref.ref(table)
        row_shape = cos.shape[: -table.feature_axes]
        table_rows = torch.arange(row_shape.numel(), device="cpu").reshape(*row_shape, *[1] * table.feature_axes)
        self._rotations.set(result, {table: table_rows.expand(result.shape)})

    def _keep(self, name: str, args: Sequence[Any], result: Tensor) -> None:
        for operand in args[:1] if name in shadows.CASTS else args[:2]:
            if rotations := self._rotations.get(operand):
                if name == "view_as_real":
                    rotations = {table: shadow[..., None] for table, shadow in rotations.items()}
                self._rotations.set(result, {table: shadow.expand(result.shape) for table, shadow in rotations.items()})
                return

    def _move(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        # Only keys are repeated, for grouped heads, and their shadows would be as large as they are.
        rotations = None if name.startswith("repeat") else self._rotations.get(args[0])
        if rotations:
            moved = [shadows.moved(name, shadow, args, kwargs, result) for shadow in rotations.values()]
            for tensor, *parts in zip(shadows.results_of(result), *moved, strict=False):
                self._rotations.set(tensor, dict(zip(rotations, parts, strict=True)))

    def _join(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Tensor) -> None:
        parts = [(part, self._rotations.get(part) or {}) for part in args[0] if part.numel()]
        tables = {table: shadow for _, rotations in parts for table, shadow in rotations.items()}
        if not tables:
            return
        axis, joined = shadows.joined_axis(args, kwargs, result), {}
        for table, shadow in tables.items():
            if axis == result.ndim - 1:
                # The parts are features of the same tokens, as where only part of a head is rotated.
                compact = shadow[..., None] if name == "stack" else shadow[..., :1]
            else:
                pieces = [rotations.get(table, _nowhere(part.shape)) for part, rotations in parts]
                compact = _cat_expanded([piece.unsqueeze(axis) if name == "stack" else piece for piece in pieces], axis)
            joined[table] = compact.expand(result.shape)
        self._rotations.set(result, joined)

    def _write(self, target: Tensor, index: Any, value: Any) -> None:
        """Follow `query[:, :, 7:] = rotated`, and `out[..., 0::2] = rotated`."""
        written = self._rotations.get(value)
        parts = index if isinstance(index, tuple) else (index,)
        if not written or not all(part is Ellipsis or isinstance(part, slice) for part in parts):
            return
        rotations = dict(self._rotations.get(target) or {})
        for table, source in written.items():
            shadow = rotations.get(table, _nowhere(target.shape))[..., :1].clone().expand(target.shape)
            place = shadow[index]
            place[..., 0] = source[..., 0]
            rotations[table] = shadow
        self._rotations.set(target, rotations)

    def _decode(self, table: _Table) -> Floats | None:
        """Return the positions [axes, rows] of a table. Layers share their table, so it is decoded once."""
        for known, positions in self._decoded:
            if _are_equal(known.cos, table.cos) and _are_equal(known.sin, table.sin):
                return positions
        positions = self._read(table)
        self._decoded = [(table, positions), *self._decoded[: _REMEMBERED_TABLES - 1]]
        return positions

    def _read(self, table: _Table) -> Floats | None:
        if table.cos.is_meta or not table.cos.numel():
            return None
        cos, sin = table.cos.detach().cpu(), table.sin.detach().cpu()
        if cos.is_complex():
            cos, sin = cos.real, cos.imag
        elif table.feature_axes == 2:
            sin = cos.flip(-1)
        values = torch.complex(table.by_row(cos).double(), table.by_row(sin).double()).numpy()
        # YaRN scales the whole table, so the circle's radius need not be 1.
        radius = np.abs(values)
        noise = float(np.ptp(radius) / radius.max()) if radius.any() else np.inf
        if not noise <= _MOST_NOISE:
            return None
        if table.factor_shadow is not None:
            positions = self._factors.positions(table.by_row(table.factor_shadow))
            if positions is not None:
                return positions
        noise += 1e-7  # the angles were rounded too
        positions = unwrapped_positions(values, noise)
        # The model may have written the product with the sine first.
        return unwrapped_positions(1j * values.conj(), noise) if positions is None else positions


def widened(positions: Floats, axes: int) -> Floats:
    """Give positions [fewer axes, ...] this many axes, so that streams with different embeddings fit one array.

    One axis is repeated, as text is under mRoPE. Otherwise zeros come first, so (height, width) becomes
    (0, height, width).
    """
    if len(positions) == 1:
        return positions.repeat(axes, axis=0)
    zeros = positions[:1].repeat(axes - len(positions), axis=0) * 0  # NaN stays NaN
    return np.concatenate([zeros, positions])


def _smaller_factor(args: Sequence[Any]) -> Tensor | None:
    """The factor of a product that could be a table: it is shared by the heads, and has an axis of features."""
    if len(args) != 2 or not all(isinstance(factor, Tensor) and factor.ndim > 1 for factor in args):
        return None
    # With two heads, a table of matrices is as large as the queries, but has more values for each pair of features.
    factor = min(reversed(args), key=lambda factor: (factor.numel(), -factor.shape[-2:].numel()))
    return factor if factor.is_floating_point() or factor.is_complex() else None


def _nowhere(shape: torch.Size) -> Tensor:
    return torch.tensor(NOWHERE, device="cpu").expand(shape)


def _cat_expanded(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join expanded tensors. The other axes along which all of them are constant get the size 1."""
    for other in range(parts[0].ndim):
        if other != axis and all(part.stride(other) == 0 for part in parts):
            parts = [part.narrow(other, 0, 1) for part in parts]
    return torch.cat(list(parts), axis)


def _by_token(shadow: Tensor, token_axis: int) -> Tensor:
    """Reduce a shadow to [rows or 1, tokens], by its first head and feature."""
    if token_axis == 0:
        shadow, token_axis = shadow[None], 1
    shadow = shadow.movedim(token_axis, 1)
    while shadow.ndim > 2:
        shadow = shadow[..., 0]
    return shadow[:1] if shadow.stride(0) == 0 else shadow


def _combined(first: Floats, second: Floats) -> Floats:
    """Join the positions of two tables. They turn different tokens, or else they are different axes of the same."""
    rows = max(first.shape[1], second.shape[1])
    first, second = (np.broadcast_to(part, (len(part), rows, part.shape[2])) for part in (first, second))
    if np.array_equal(first, second, equal_nan=True):
        # Some models slice the same table anew for each half of a rotation.
        return first
    if (~np.isnan(first[0]) & ~np.isnan(second[0])).any():
        return np.concatenate([first, second])
    axes = max(len(first), len(second))
    first, second = widened(first, axes), widened(second, axes)
    return np.where(np.isnan(first), second, first)


def _are_equal(first: Tensor, second: Tensor) -> bool:
    is_alike = (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)
    return is_alike and not first.is_meta and torch.equal(first, second)
