"""The positions that a model uses for a batch of token ids, whether it was given them or made its own."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqviz.core.layout import Layout
from seqviz.formats.dumps.fields import Array
from seqviz.tracing.rotary import RotaryReader
from seqviz.tracing.rows import TokenAxes

_EMBEDS_POSITIONS = re.compile(r"rotary|rope|pos(?!t)|wpe", re.IGNORECASE)
_ARGUMENT_NAMES = ("position_ids", "positions", "input_pos", "pos_ids", "pos")
# The calls whose first tensor may be the queries, as [rows, heads, tokens, features].
_TAKE_QUERIES = ("scaled_dot_product_attention", "matmul", "__matmul__")


class _Evidence(IntEnum):
    """How positions were seen, from the surest sign to the weakest."""

    HANDED_TO_AN_EMBEDDING = 0
    ROTATED_QUERIES = 1
    LOOKED_UP = 2
    GIVEN_TO_COS = 3
    HANDED_ON = 4  # to a module that is no embedding, and may ignore them


@cache
def _parameter_names(module_class: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(module_class.forward).parameters)[1:]


def embeds_positions(name: str, module: nn.Module) -> bool:
    """Whether a module's name, or its class's, says that it is a position embedding."""
    return bool(_EMBEDS_POSITIONS.search(f"{name.rpartition('.')[2]} {type(module).__name__}"))


def positions_handed_to(module: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Tensor | None:
    """The argument of a module's call whose name says that it holds positions, if there is one."""
    module_class: Any = type(module)
    named = dict(zip(_parameter_names(module_class), args, strict=False)) | dict(kwargs)
    return next((named[key] for key in _ARGUMENT_NAMES if isinstance(named.get(key), Tensor)), None)


class Positions:
    """Collects the signs of positions in one forward pass, and gives the surest."""

    def __init__(self, rows: TokenAxes, given: Any) -> None:
        """`given` is the batch's `position_ids`, or None."""
        self.rows, self._given = rows, given
        self._seen: dict[_Evidence, Array] = {}
        self._rotary: RotaryReader | None = RotaryReader()

    @property
    def used(self) -> Array | None:
        """The positions as [axes, tokens], or None if the model was not seen to use any."""
        return self._seen[min(self._seen)] if self._seen else None

    def handed(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        """Look for positions among the arguments of a module that is being called."""
        evidence = _Evidence.HANDED_TO_AN_EMBEDDING if embeds_positions(name, module) else _Evidence.HANDED_ON
        # Handing on the batch's own positions shows nothing. Positions that the model made are surely used.
        if evidence in self._seen or (evidence is _Evidence.HANDED_ON and self._given is not None):
            return
        self._offer(evidence, positions_handed_to(module, args, kwargs))

    def looked_up(self, name: str, module: nn.Module, index: Tensor) -> None:
        """Note a lookup in a position embedding, or in any table by an index that comes from `position_ids`."""
        # BERT finds its token types by way of the positions, and those are no positions.
        if embeds_positions(name, module) or self._is_given_but_for_an_offset(index):
            # BART's and OPT's tables start with rows that stand for no position.
            offset = getattr(module, "offset", 0)
            self._offer(_Evidence.LOOKED_UP, index - offset if isinstance(offset, int) else index)

    def turned(self, angles: Tensor) -> None:
        """Note the argument of `cos`. Sinusoidal embeddings turn their first pair by one radian for each position."""
        if _Evidence.GIVEN_TO_COS not in self._seen and angles.ndim > 1 and angles.shape[-1] > 1:
            first = angles[..., 0].squeeze()
            if first.shape[-1:] == (self.rows.width,) and first.any() and torch.equal(first, first.round()):
                self._offer(_Evidence.GIVEN_TO_COS, first.long())

    def torch_call(self, name: str, args: Sequence[Any], kwargs: Any, result: Any, is_on_tokens: bool) -> None:
        """Watch for rotary tables. `is_on_tokens` says whether the first argument comes from the batch's token ids."""
        if self._rotary is None:
            return
        try:
            self._rotary.torch_call(name, args, kwargs, result)
            if is_on_tokens and name in _TAKE_QUERIES and args[0].ndim > 2:
                self._offer_rotated(self._rotary.positions_of(args[0], token_axis=-2))
        except (RuntimeError, ValueError, TypeError, IndexError):
            # A call in a form that is not foreseen must not end the model's pass. The other signs remain.
            self.stop_watching()

    def stop_watching(self) -> None:
        """Let go of the rotary tables."""
        self._rotary = None

    def _is_given_but_for_an_offset(self, index: Tensor) -> bool:
        if not isinstance(self._given, Tensor) or self._given.numel() != index.numel():
            return False
        return len((index.flatten().cpu() - self._given.flatten().cpu()).unique()) == 1

    def _offer_rotated(self, positions: Array | None) -> None:
        if positions is not None and not np.isnan(positions).any():
            self._offer(_Evidence.ROTATED_QUERIES, torch.from_numpy(_in_usual_dtype(positions)))

    def _offer(self, evidence: _Evidence, values: Tensor | None) -> None:
        """Keep these positions, if their shape fits the batch and they are the first of their kind."""
        count, width = self.rows.count, self.rows.width
        if values is None or evidence in self._seen or not values.ndim:
            return
        if values.shape in ((count * width,), (1, count * width)):
            values = values.reshape(count, width)
        values = values.reshape(*[1] * (3 - values.ndim), *values.shape)
        if values.ndim != 3 or values.shape[1] not in (1, count):
            return
        if values.shape[2] not in (width, width + self.rows.prompt):
            return
        if evidence is not _Evidence.ROTATED_QUERIES:
            if len(values) not in (1, 3, 4):
                return
            values = values[-3:]  # of four rows, the first is Qwen-VL's plain count
        flat = values.detach()[:, :, -width:].expand(-1, count, -1).flatten(1).cpu()
        self._seen[evidence] = np.array((flat.float() if flat.is_floating_point() else flat.long()).numpy())
        if evidence <= _Evidence.ROTATED_QUERIES:
            self.stop_watching()


def with_positions(layout: Layout, used: Array, were_given: bool) -> Layout:
    """Return the layout with the positions that the model used.

    Args:
        layout: The layout of the batch.
        used: [axes, tokens]. NaN stands for a token that was not rotated, which is the same as the position 0.
        were_given: Whether the layout's positions came from the batch. If they are the ones used, it is kept.
    """
    if used.dtype == np.float64:
        used = _in_usual_dtype(np.nan_to_num(used))
    if were_given:
        before = layout.positions(layout.tokens(np.arange(layout.length)))
        # One row stands for equal rows, as in text under mRoPE.
        if (len(before) == len(used) or 1 in (len(before), len(used))) and (before == used).all():
            return layout
    return replace(
        layout,
        given_positions=used,
        position_rows=len(used),
        float_positions=used.dtype.kind == "f",
        text_positions=layout.text_positions if len(used) == 3 else None,
        position_dtype=str(used.dtype),
    )


def _in_usual_dtype(positions: Array) -> Array:
    """Turn positions that were read from a table into int64 if all are whole, and into float32 otherwise."""
    return positions.astype(np.int64 if (positions == positions.round()).all() else np.float32)
