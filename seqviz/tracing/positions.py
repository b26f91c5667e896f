"""The positions that a model uses, whether it was given them or made its own."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqviz.core.layout import Layout
from seqviz.formats.dumps.fields import Array
from seqviz.tracing.rows import TokenAxes

_EMBEDS_POSITIONS = re.compile(r"rotary|rope|pos(?!t)|wpe", re.IGNORECASE)
_NAMES = ("position_ids", "positions", "input_pos", "pos_ids", "pos")
# From the surest sign to the weakest.
_HANDED_TO_AN_EMBEDDING, _LOOKED_UP, _TURNED, _HANDED_ON = range(4)


@cache
def _parameters(kind: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(kind.forward).parameters)[1:]


def embeds_positions(name: str, module: nn.Module) -> bool:
    return bool(_EMBEDS_POSITIONS.search(f"{name.rpartition('.')[2]} {type(module).__name__}"))


class Positions:
    def __init__(self, rows: TokenAxes, given: bool) -> None:
        self.rows, self.given = rows, given
        self._seen: dict[int, Array] = {}

    @property
    def used(self) -> Array | None:
        """[1 or 3, tokens]."""
        return self._seen[min(self._seen)] if self._seen else None

    def handed(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        """A module is called. One that is no embedding may well ignore positions, unless the model made them for it."""
        rank = _HANDED_TO_AN_EMBEDDING if embeds_positions(name, module) else _HANDED_ON
        if rank not in self._seen and not (rank == _HANDED_ON and self.given):
            kind: Any = type(module)
            named = dict(zip(_parameters(kind), args, strict=False)) | dict(kwargs)
            self._offer(rank, next((named[key] for key in _NAMES if isinstance(named.get(key), Tensor)), None))

    def looked_up(self, module: nn.Module, index: Tensor) -> None:
        """BART's and OPT's tables start with rows that stand for no position."""
        offset = getattr(module, "offset", 0)
        self._offer(_LOOKED_UP, index - offset if isinstance(offset, int) else index)

    def turned(self, angles: Tensor) -> None:
        """Rotary and sinusoidal embeddings turn their first pair by one radian for each position."""
        if _TURNED not in self._seen and angles.ndim > 1 and angles.shape[-1] > 1:
            first = angles[..., 0].squeeze()
            if first.shape[-1:] == (self.rows.width,) and first.any() and torch.equal(first, first.round()):
                self._offer(_TURNED, first.long())

    def _offer(self, rank: int, values: Tensor | None) -> None:
        count, width = self.rows.count, self.rows.width
        if values is None or rank in self._seen or not values.ndim:
            return
        if values.shape in ((count * width,), (1, count * width)):
            values = values.reshape(count, width)
        values = values.reshape(*[1] * (3 - values.ndim), *values.shape)
        sizes = (1, 3, 4), (1, count), (width, width + self.rows.prompt)
        if values.ndim == 3 and all(size in known for size, known in zip(values.shape, sizes, strict=True)):
            own = values.detach()[-3:, :, -width:].expand(-1, count, -1).flatten(1).cpu()
            self._seen[rank] = np.array((own.float() if own.is_floating_point() else own.long()).numpy())


def with_positions(layout: Layout, used: Array, were_given: bool) -> Layout:
    before = layout.positions(layout.tokens(np.arange(layout.length)))
    if were_given and (before == used).all():
        return layout
    return replace(
        layout,
        given_positions=used,
        position_rows=len(used),
        float_positions=used.dtype.kind == "f",
        text_positions=layout.text_positions if len(used) == 3 else None,
        position_dtype=str(used.dtype),
    )
