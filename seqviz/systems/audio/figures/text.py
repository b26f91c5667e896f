"""Draws a row's text as a strip of cells.

A long run of similar tokens shares one cell, so that the placeholders stay visible however long the text is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from seqviz.core.layout import Modality
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Floats, Ints, ints, offsets, run_starts, runs_to_flags
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import Range
from seqviz.systems.audio.collation import Collation, PlannedRow
from seqviz.systems.audio.figures.marks import LOSS_COLOUR, NO_LOSS_COLOUR, SOUND_COLOUR, WIDTH, Box

# The kinds of token. A cell that holds several kinds is drawn as the highest.
_PADDING, _TEXT, _AUDIO_IN, _AUDIO_OUT = range(4)
_NAME_AND_COLOUR = {
    _PADDING: ("padding", style.MODALITY_COLOURS[Modality.PADDING]),
    _TEXT: ("text", style.MODALITY_COLOURS[Modality.TEXT]),
    _AUDIO_IN: ("audio-in placeholder", SOUND_COLOUR),
    _AUDIO_OUT: ("audio-out placeholder", "#8e3f6b"),
}
_MAX_READABLE_CELLS = 44  # up to this many, a cell has room for an id
_MAX_CELLS = 240
_MAX_CELL_WIDTH = 72


@dataclass(frozen=True, eq=False)
class TextStrip:
    """A padded row, cut into cells. A slot is an index in the padded row."""

    ids: Ints  # [slots]
    labels: Ints | None  # [slots]
    kinds: Ints  # [slots]
    left_padding: int
    cell_edges: Ints  # [cells + 1]: every cell's first slot, then the row's width
    edge_xs: Floats  # [cells + 1]: where those edges are drawn

    @classmethod
    def from_row(cls, plan: Collation, row: PlannedRow) -> Self:
        options, left_padding = plan.options, plan.left_padding(row)
        padding = (left_padding, plan.width - left_padding - len(row.ids))
        ids = np.pad(row.ids, padding, constant_values=options.pad_token_id)
        labels = None if row.labels is None else np.pad(row.labels, padding, constant_values=IGNORE)
        text_kinds = np.full(len(row.ids), _TEXT)
        text_kinds[row.ids == options.audio_in_token_id] = _AUDIO_IN
        text_kinds[row.ids == options.audio_out_token_id] = _AUDIO_OUT
        kinds = np.pad(text_kinds, padding, constant_values=_PADDING)

        starts = run_starts(kinds) if labels is None else run_starts(kinds, labels >= 0)
        cell_edges = _cell_edges(np.append(starts, plan.width))
        # A cell of one token is one unit wide, and any other cell is two. The strip is centred.
        edges_in_units = offsets(np.minimum(np.diff(cell_edges), 2))
        unit = min(_MAX_CELL_WIDTH, WIDTH / edges_in_units[-1])
        edge_xs = (WIDTH - unit * edges_in_units[-1]) / 2 + unit * edges_in_units
        return cls(ids, labels, kinds, left_padding, cell_edges, edge_xs)

    def x_range(self, first_token: int, last_token: int) -> Range:
        """Return where these tokens and those between them are drawn. The indexes do not count the padding."""
        slots = self.left_padding + ints([first_token, last_token + 1])
        left, right = np.interp(slots, self.cell_edges, self.edge_xs).tolist()
        return left, right

    def legend(self) -> dict[str, str]:
        """Return the colours, by name, of the kinds of token that this row has."""
        return dict(_NAME_AND_COLOUR[kind] for kind in np.unique(self.kinds).tolist())

    def boxes(self, ids_lane: Range, labels_lane: Range) -> Iterator[Box]:
        cell_kinds = np.maximum.reduceat(self.kinds, self.cell_edges[:-1]).tolist()
        for cell, kind in enumerate(cell_kinds):
            name, colour = _NAME_AND_COLOUR[kind]
            start, stop = self.cell_edges[cell : cell + 2].tolist()
            x_range = (self.edge_xs[cell], self.edge_xs[cell + 1])
            is_one_token = stop - start == 1
            count_texts = [f"{stop - start:,} tokens", f"×{stop - start}"]
            if is_one_token:
                token_id = self.ids[start]
                yield Box(x_range, ids_lane, colour, [str(token_id)], f"slot {start:,}: {name}, id {token_id}")
            else:
                yield Box(x_range, ids_lane, colour, count_texts, f"slots {start:,} to {stop - 1:,}: {name}")

            if self.labels is None:
                continue
            first_label = str(self.labels[start])
            if self.labels[start:stop].max() < 0:
                yield Box(x_range, labels_lane, NO_LOSS_COLOUR, [first_label, "·"], "no loss")
            elif is_one_token:
                yield Box(x_range, labels_lane, LOSS_COLOUR, [first_label], f"label {first_label}")
            else:
                yield Box(x_range, labels_lane, LOSS_COLOUR, count_texts, "labelled")


def _cell_edges(run_edges: Ints) -> Ints:
    """Cut a row into cells, given the edges of its runs of similar tokens.

    Every run starts as one cell. While there is room, the shortest runs are then expanded into a cell for every token.
    If even the runs are too many, neighbouring runs share a cell.
    """
    run_lengths = np.diff(run_edges)
    run_count = len(run_lengths)
    if run_count > _MAX_CELLS:
        return np.unique(run_edges[np.linspace(0, run_count, _MAX_CELLS + 1).astype(int)])
    shortest_first = np.argsort(run_lengths, kind="stable")
    cells_once_expanded = run_count + np.cumsum(run_lengths[shortest_first] - 1)
    expanded = shortest_first[cells_once_expanded <= _MAX_READABLE_CELLS]
    gets_a_cell = runs_to_flags(run_edges[expanded], run_edges[expanded + 1], int(run_edges[-1]))
    return np.union1d(run_edges, np.flatnonzero(gets_a_cell))
