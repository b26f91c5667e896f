"""The positions of an attention call's queries, as the model uses them."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor, nn

from seqviz.core.run_lengths import Floats
from seqviz.tracing.positions import embeds_positions, positions_handed_to
from seqviz.tracing.recorder.scenes import TokenRows
from seqviz.tracing.recorder.trails import Call
from seqviz.tracing.rotary import RotaryReader

# A model may leave some layers without rotation. One that has not rotated these tokens by then has none.
_TRIES = 4
_UNREADABLE = (RuntimeError, ValueError, TypeError, IndexError, AttributeError)


class QueryPositions:
    """For one pass. The rotation that a query really got counts first, and then ids given to a position embedding."""

    embeds_positions = staticmethod(embeds_positions)

    def __init__(self) -> None:
        self._rotary = RotaryReader()
        self._position_ids: Tensor | None = None  # of the tokens that the next attention call will have
        self._tries = Counter[TokenRows]()

    def note_call(self, call: Call) -> None:
        with suppress(*_UNREADABLE):
            self._rotary.torch_call(call.name, call.args, call.kwargs, call.result)

    def note_module(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        if embeds_positions(name, module) and (given := positions_handed_to(module, args, kwargs)) is not None:
            self._position_ids = given

    def note_lookup(self, module: nn.Module, index: Tensor) -> None:
        """BART's and OPT's tables start with rows that stand for no position."""
        offset = getattr(module, "offset", 0)
        self._position_ids = index - offset if isinstance(offset, int) else index

    def of(self, tokens: TokenRows, query: Tensor | None, token_axis: int) -> Floats | None:
        """[axes, rows, tokens], or None if the model was not seen to give these queries a position."""
        rows, length = tokens.steps.shape
        position_ids, self._position_ids = self._position_ids, None
        self._tries[tokens] += 1
        positions = None
        if query is not None and query.shape[token_axis] == length and self._tries[tokens] <= _TRIES:
            with suppress(*_UNREADABLE):
                positions = self._rotary.positions_of(query, token_axis % query.ndim)
        if positions is None and position_ids is not None and position_ids.shape[-1:] == (1,):
            labels = tokens.labels()
            if (labels == labels[:, :1]).all():  # one token, whose heads lie along the axis of queries
                position_ids = position_ids.expand(*position_ids.shape[:-1], length)
        if positions is None and position_ids is not None and position_ids.shape[-1:] == (length,):
            # Qwen-VL puts a plain count before its three rows.
            values = position_ids.detach().cpu().double().numpy()
            positions = np.array(values.reshape(-1, *np.atleast_2d(values).shape[-2:])[-3:])
        if positions is None or rows % positions.shape[1]:
            return None
        return np.repeat(positions, rows // positions.shape[1], axis=1)
