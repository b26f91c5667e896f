"""What a tokenized sample's masks and labels say about its length and its loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqviz.analysis.planning.tables.table import BLANK
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, find_run, ints, offsets, run_starts
from seqviz.core.validation.fields import display_value
from seqviz.formats.tables import cells_of
from seqviz.formats.tables.cells import is_number, list_in


def lists_in(role: str, column: Any, problems: dict[int, str]) -> tuple[Ints, NDArray[Any]]:
    """Read a column of ids, masks or labels.

    Args:
        role: The column's role. Ids must be whole numbers, and a class's label is passed over.
        column: Lists, or the text of lists.
        problems: Gets the problem of each bad row.

    Returns:
        Each row's length, which is BLANK where it has no list, and all their values end to end.
    """
    is_ids = role == "input_ids"
    is_valid = pa.types.is_integer if is_ids else pa.types.is_primitive
    if pa.types.is_nested(column.type) and is_valid(getattr(column.type, "value_type", pa.string())):
        values = pc.list_flatten(column)
        if not values.null_count:
            return ints(pc.list_value_length(column).fill_null(BLANK)), values.to_numpy(zero_copy_only=False)
    lengths, lists = np.full(len(column), BLANK), [ints([])]
    for row, cell in enumerate(cells_of(column)):
        if cell is None or cell == "" or (not is_ids and is_number(cell)):
            continue
        try:
            values = list_in(cell)
            if is_ids and (values.dtype.kind == "b" or (values != np.round(values)).any()):
                raise SeqvizError(
                    f"{display_value(cell)} is not a whole, flat list of ids. Give one such as [5, 6, 7]."
                )
        except SeqvizError as error:
            problems.setdefault(row, f"{role}: {error}")
        else:
            lengths[row] = len(values)
            lists.append(values)
    return lengths, np.concatenate(lists)


def token_counts(lens: Ints, lists: Mapping[str, NDArray[Any]]) -> dict[str, Ints]:
    """Count each row's real tokens and, if a list tells the loss, its tokens with loss.

    Args:
        lens: The number of ids in each row, padding included.
        lists: The masks and labels by role, each with all its rows end to end.

    Returns:
        The column `length`, and LOSS_COLUMNS if the loss is known.
    """
    edges = offsets(lens)
    real = lists["attention_mask"] != 0 if "attention_mask" in lists else np.ones(edges[-1], dtype=bool)
    before = offsets(real)
    counts = {"length": np.diff(before[edges])}
    # A label of 0 is a token id, but a mask of 0 means no loss.
    loss_flags = [
        values >= 0 if role == "labels" else values > 0 for role, values in lists.items() if role != "attention_mask"
    ]
    if not loss_flags:
        return counts
    # The loss falls on the token before each label, and counts unless that token is padding, as in
    # `segments_with_loss`. No token of a row comes before the row's first label.
    labelled = np.logical_and.reduce(loss_flags)
    labelled[edges[:-1][lens > 0]] = False
    with_loss = np.flatnonzero(real[:-1] & labelled[1:])
    row = find_run(edges[:-1], with_loss)
    place = before[with_loss] - before[edges[row]]  # among the row's real tokens
    first, start, stop = run_starts(row), np.zeros_like(lens), np.zeros_like(lens)
    start[row[first]] = place[first]
    np.maximum.at(stop, row, place + 1)
    return counts | {"loss": np.bincount(row, minlength=len(lens)), "loss_start": start, "loss_stop": stop}
