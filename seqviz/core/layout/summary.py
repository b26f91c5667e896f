"""A layout as tables of its samples, splits and tokens, for display. A table is a dict of equally long columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from seqviz.core.layout.naming import percent
from seqviz.core.layout.parts import IGNORE, UNFRAMED, Loss, Modality, Mode
from seqviz.core.layout.rotary import axis_names
from seqviz.core.layout.table import NO_ID, NO_SAMPLE, Layout
from seqviz.core.run_lengths import Bools, Ints, find_run, ints

Table = dict[str, Any]


def segments_with_loss(layout: Layout) -> Bools:
    """Which segments count as "With loss", wherever that figure is shown: those that have loss and are not padding.

    Loss on padding is a fault, which the rule `padding-has-loss` reports. It teaches the model nothing about the data,
    so it is left out here, just as padding is left out of the tokens that the figure is a share of.
    """
    segments = layout.segments
    return (segments.loss != Loss.NONE) & (segments.sample != NO_SAMPLE)


def _tokens_with_loss(layout: Layout) -> Ints:
    """How many of each segment's tokens count as "With loss". Where the loss was measured, that decides."""
    segments = layout.segments
    if layout.seen_loss is None:
        return segments.length * segments_with_loss(layout)
    return np.add.reduceat(ints(layout.seen_loss.has_loss), segments.start) * (segments.sample != NO_SAMPLE)


@dataclass(frozen=True)
class LossShare:
    """The figure "With loss". Neither count includes padding."""

    with_loss: int
    tokens: int

    @classmethod
    def of(cls, layout: Layout) -> "LossShare":
        segments = layout.segments
        with_loss = _tokens_with_loss(layout).sum()
        return cls(int(with_loss), int(segments.length[segments.sample != NO_SAMPLE].sum()))

    def __float__(self) -> float:
        return self.with_loss / self.tokens if self.tokens else 0.0

    def __str__(self) -> str:
        return percent(self.with_loss, self.tokens)


def sample_table(layout: Layout, most: int) -> Table:
    """Tabulate the first `most` samples: where each starts, its tokens by modality, and how many have loss."""
    table = layout.segments
    count = min(layout.sample_count, most)
    listed = np.flatnonzero((table.sample != NO_SAMPLE) & (table.sample < count))

    def total(chosen: Any) -> list[int]:
        return ints(np.bincount(table.sample[listed], (table.length * chosen)[listed], count)).tolist()

    start = np.full(count, layout.length)
    np.minimum.at(start, table.sample[listed], table.start[listed])
    columns: Table = {
        "sample": list(range(count)),
        # A sample with no tokens starts where the next one does.
        "start": np.minimum.accumulate(start[::-1])[::-1].tolist(),
        "tokens": total(True),
    }
    for modality in layout.modality_counts:
        if modality not in (Modality.PADDING, Modality.TOKENS):
            columns[modality.label] = total(table.modality == modality)
    return columns | {
        "with loss": ints(np.bincount(table.sample[listed], _tokens_with_loss(layout)[listed], count)).tolist()
    }


def split_table(layout: Layout, chosen: Ints) -> Table:
    """Tabulate the splits with these indexes."""
    splits = layout.splits
    return {
        "split": chosen,
        "document": splits.document[chosen],
        "name": splits.name[chosen],
        "mode": _labels(Mode, splits.mode[chosen]),
        "length": splits.length[chosen],
        "start": splits.start[chosen],
        "cu_seqlens": (splits.start + splits.length)[chosen],
    }


def token_table(layout: Layout, start: int, stop: int, *, positions: bool = True) -> Table:
    """Tabulate the tokens from `start` to `stop`. A value that a token does not have is None or NaN.

    A token's place in time is in the column named after its kind's unit, such as `frame` or `step`.
    """
    tokens, table = layout.tokens(np.arange(start, stop)), layout.segments
    segment = tokens.segment
    kind_index = table.kind[segment]
    grid = np.array([kind.grid for kind in layout.kinds])[kind_index]
    units = ["" if kind.modality in UNFRAMED else kind.unit or "frame" for kind in layout.kinds]
    ids, labels = layout.token_ids(tokens), layout.token_labels(tokens)
    columns: Table = {
        "index": tokens.index,
        "id": _only(ids != NO_ID, ids),
        "label": _only(labels != IGNORE, labels),
        "loss": _labels(Loss, table.loss[segment]),
    }
    if measured := layout.seen_loss:
        targets = measured.targets[start:stop]
        columns |= {"measured target": _only(targets >= 0, targets), "measured weight": measured.weights[start:stop]}
    if len(layout.row_lens) > 1:
        row = find_run(layout.row_offsets[:-1], tokens.index)
        columns |= {"batch row": row, "slot": tokens.index - layout.row_offsets[row]}
    names = axis_names(layout.position_rows)
    return columns | {
        "sample": _only(table.sample[segment] != NO_SAMPLE, table.sample[segment]),
        "split": table.split[segment],
        "mode": _labels(Mode, layout.splits.mode[table.split[segment]]),
        "modality": _labels(Modality, table.modality[segment]),
        "part": np.array([kind.label for kind in layout.kinds], dtype=object)[kind_index],
        **{unit: _only((np.array(units) == unit)[kind_index], tokens.frame) for unit in dict.fromkeys(units) if unit},
        "row": _only(grid, tokens.row),
        "column": _only(grid, tokens.column),
        **(dict(zip(names, layout.positions(tokens), strict=True)) if positions else {}),
        "timestep": table.timestep[segment],
    }


def _only(known: Bools, values: Ints) -> Any:
    """Replace the values that are not `known` by None."""
    return np.where(known, values, np.array(None))


def _labels(names: Any, codes: Ints) -> Any:
    return np.array([name.label for name in names], dtype=object)[codes]
