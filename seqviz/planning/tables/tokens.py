"""What a tokenized sample's masks and labels say about its length and its loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.runs import Ints, changes, locate, offsets


def token_counts(lens: Ints, lists: Mapping[str, NDArray[Any]]) -> dict[str, Ints]:
    """`length` and, if anything tells the loss, LOSS_COLUMNS. Each of `lists` has rows of `lens`, end to end."""
    edges = offsets(lens)
    real = lists["attention_mask"] != 0 if "attention_mask" in lists else np.ones(edges[-1], dtype=bool)
    before = offsets(real)
    counts = {"length": np.diff(before[edges])}
    rules = [each >= 0 if name == "labels" else each > 0 for name, each in lists.items() if name != "attention_mask"]
    if not rules:
        return counts
    labelled = np.flatnonzero(np.logical_and.reduce([real, *rules]))
    row = locate(edges[:-1], labelled)
    # The loss falls on the token before each label, so a sample's first label has none.
    place = before[labelled] - before[edges[row]] - 1
    row, place = row[place >= 0], place[place >= 0]
    first, start, stop = changes(row), np.zeros_like(lens), np.zeros_like(lens)
    start[row[first]] = place[first]
    np.maximum.at(stop, row, place + 1)
    return counts | {"loss": np.bincount(row, minlength=len(lens)), "loss_start": start, "loss_stop": stop}
