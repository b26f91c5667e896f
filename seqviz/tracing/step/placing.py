"""Finding the tokens that the model was called with among the tokens of a step's micro-batches.

The user's code may drop the last column, call the model on some of the rows, join prompts to completions, remove the
padding or put several micro-batches together. So tokens are found by their ids, and not by their indexes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.run_lengths import Ints
from seqviz.tracing.step.calls import ModelCall

NOWHERE = -1


@dataclass(frozen=True, eq=False)
class Placement:
    """For each token of a call, with its rows end to end: its micro-batch and its index there, or NOWHERE for both."""

    micro_batch: Ints
    index: Ints

    def is_all_of(self, number: int, batch: Batch, call: ModelCall) -> bool:
        """Whether the call has exactly the rows of this micro-batch, in their order."""
        if len(self.index) != batch.layout.length or call.shape[0] != len(batch.layout.row_lens):
            return False
        return bool((self.micro_batch == number).all() and (self.index == np.arange(len(self.index))).all())


class Placer:
    """Places one call after another. Where samples repeat, the tokens that no call has had yet are preferred."""

    def __init__(self) -> None:
        self._used: set[tuple[int, int]] = set()  # the micro-batch and the first index of each row that was placed

    def place(self, call: ModelCall, batches: Sequence[tuple[int, Batch]]) -> Placement:
        """`batches` are the micro-batches that the call may have come from, each with its number."""
        rows, width = call.shape or (0, 0)
        micro_batch, index = np.full((2, rows, width), NOWHERE)
        for row in range(rows):
            candidates = self._candidates(call, row, batches)
            first = None
            for candidate in candidates:
                first = first or candidate
                if (candidate[0], int(candidate[2][0])) not in self._used:
                    first = candidate
                    break
            if first is not None:
                number, columns, indexes = first
                self._used.add((number, int(indexes[0])))
                micro_batch[row, columns], index[row, columns] = number, indexes
        return Placement(micro_batch.ravel(), index.ravel())

    def _candidates(
        self, call: ModelCall, row: int, batches: Sequence[tuple[int, Batch]]
    ) -> Iterator[tuple[int, Ints, Ints]]:
        """Yield a micro-batch's number, some of the row's columns and their indexes there, the likeliest first."""
        rows, width = call.shape
        columns = np.arange(width)
        for number, batch in batches:
            ids, same_row = batch.view.ids, row * width + columns
            has_same_shape = batch.layout.row_lens.tolist() == [width] * rows
            if has_same_shape and (call.ids is None or ids is None or np.array_equal(ids[same_row], call.ids[row])):
                yield number, columns, same_row
        if call.ids is None:
            return
        for number, batch in batches:
            for start in occurrences(batch.view.ids, call.ids[row]):
                yield number, columns, start + columns
        columns = _unmasked_columns(call, row)
        for number, batch in batches:
            if batch.view.ids is not None:
                real = np.flatnonzero(~batch.view.padding)
                for start in occurrences(batch.view.ids[real], call.ids[row, columns]):
                    yield number, columns, real[start : start + len(columns)]


def _unmasked_columns(call: ModelCall, row: int) -> Ints:
    mask: Any = call.inputs.get("attention_mask")
    if tuple(getattr(mask, "shape", ())) != call.shape:
        return np.arange(call.shape[1])
    return np.flatnonzero((mask[row] != 0).cpu().numpy())


def occurrences(ids: Ints | None, wanted: Ints) -> Iterator[int]:
    """Each index at which `wanted` starts in `ids`: `[7, 8]` is at 0 and 3 in `[7, 8, 9, 7, 8]`."""
    if ids is None or not len(wanted):
        return
    haystack, needle = ids.astype(np.int64).tobytes(), wanted.tobytes()
    offset = haystack.find(needle)
    while offset >= 0:
        if offset % wanted.itemsize == 0:
            yield offset // wanted.itemsize
        offset = haystack.find(needle, offset + 1)
