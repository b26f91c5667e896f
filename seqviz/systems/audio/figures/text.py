"""The row's text as a strip of cells. Long runs of like tokens share one, so that every placeholder stays in sight."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqviz.core.layout import Modality
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Floats, Ints, ints, offsets, run_starts, runs_to_flags
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import Range
from seqviz.systems.audio.collation import Collation, Row
from seqviz.systems.audio.figures.marks import LOSS, NO_LOSS, SOUND, WIDTH, Box

# Where kinds share a cell, the later one here names it.
KINDS = {
    "padding": style.MODALITY_COLOURS[Modality.PADDING],
    "text": style.MODALITY_COLOURS[Modality.TEXT],
    "audio-in placeholder": SOUND,
    "audio-out placeholder": "#8e3f6b",
}
_ROOMY_CELLS, _MOST_CELLS = 44, 240
_WIDEST_CELL = 72


@dataclass(frozen=True, eq=False)
class Strip:
    ids: Ints  # with the padding
    labels: Ints | None
    kinds: Ints  # into KINDS
    first_slot: int
    edges: Ints  # each cell's first slot, then the row's width
    places: Floats  # where those edges are drawn

    @classmethod
    def of(cls, plan: Collation, row: Row) -> "Strip":
        options, first = plan.options, plan.first_slot(row)
        padding = (first, plan.width - first - len(row.ids))
        kinds = np.pad(
            1 + (row.ids == options.audio_in_token_id) + 2 * (row.ids == options.audio_out_token_id), padding
        )
        labels = None if row.labels is None else np.pad(row.labels, padding, constant_values=IGNORE)
        edges = _cell_edges(np.append(run_starts(kinds, kinds if labels is None else labels >= 0), plan.width))
        weights = offsets(np.minimum(np.diff(edges), 2))
        scale = min(_WIDEST_CELL, WIDTH / weights[-1])
        places = (WIDTH - scale * weights[-1]) / 2 + scale * weights
        return cls(np.pad(row.ids, padding, constant_values=options.pad_token_id), labels, kinds, first, edges, places)

    def across(self, first: int, last: int) -> Range:
        """From one token to another, both counted without the padding."""
        left, right = np.interp(self.first_slot + ints([first, last + 1]), self.edges, self.places).tolist()
        return left, right

    def boxes(self, ids_lane: Range, labels_lane: Range) -> Iterator[Box]:
        kinds = np.maximum.reduceat(self.kinds, self.edges[:-1]).tolist()
        for cell, (name, colour) in enumerate(list(KINDS.items())[kind] for kind in kinds):
            (start, stop), across = self.edges[cell : cell + 2].tolist(), (self.places[cell], self.places[cell + 1])
            single = stop - start == 1
            hover = (
                f"slot {start:,}: {name}, id {self.ids[start]}"
                if single
                else f"slots {start:,} to {stop - 1:,}: {name}"
            )
            counts = [f"{stop - start:,} tokens", f"×{stop - start}"]
            yield Box(across, ids_lane, colour, [str(self.ids[start])] if single else counts, hover)
            if self.labels is not None and self.labels[start:stop].max() >= 0:
                shown = [str(self.labels[start])] if single else counts
                yield Box(across, labels_lane, LOSS, shown, f"label {shown[0]}" if single else "labelled")
            elif self.labels is not None:
                yield Box(across, labels_lane, NO_LOSS, [str(self.labels[start]), "·"], "no loss")


def _cell_edges(runs: Ints) -> Ints:
    """The shortest runs get a cell for each token, as far as there is room."""
    lengths = np.diff(runs)
    if len(lengths) > _MOST_CELLS:
        return np.unique(runs[np.linspace(0, len(lengths), _MOST_CELLS + 1).astype(int)])
    order = np.argsort(lengths, kind="stable")
    opened = order[len(lengths) + np.cumsum(lengths[order] - 1) <= _ROOMY_CELLS]
    return np.union1d(runs, np.flatnonzero(runs_to_flags(runs[opened], runs[opened + 1], int(runs[-1]))))
