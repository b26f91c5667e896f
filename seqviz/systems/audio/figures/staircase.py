"""A clip's stream as a grid of codebooks by time. A long one keeps its two ends, where the markers are."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import Ints
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import Range
from seqviz.systems.audio.collation import Clip
from seqviz.systems.audio.figures.marks import LOSS, Box
from seqviz.systems.audio.options import Options

CODE, BOS, EOS = "#fbf0c0", style.GREEN, style.NOISY
MOST_CODEBOOKS = 32
SKIPPED = -1
_LOSS_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Staircase:
    clip: Clip
    options: Options
    ids: Ints  # [codebooks drawn, columns drawn]
    labels: Ints
    columns: Ints  # each one's number in the stream; SKIPPED stands for the middle

    @classmethod
    def of(cls, clip: Clip, options: Options, room: int) -> "Staircase":
        """`room` is the number of columns that it should keep to."""
        width, count = clip.width(options), len(clip.matrix)
        end = max(room // 2, min(count, MOST_CODEBOOKS) + 2)
        columns, short = np.arange(min(width, 2 * end + 1)), clip
        if width > len(columns):
            columns = np.concatenate([columns[:end], [SKIPPED], np.arange(width - end, width)])
        if clip.matrix.shape[1] > 2 * end + 1:
            # Without its middle frames a clip's stream has the same two ends.
            frames = np.roll(np.arange(-end, end + 1), -end)
            own_labels = None if clip.code_labels is None else clip.code_labels[:, frames]
            short = replace(clip, codes=clip.matrix[:, frames], code_labels=own_labels)
        taken = np.where(columns < end, columns, columns - width) if SKIPPED in columns else columns
        ids, labels = (each.numpy()[:MOST_CODEBOOKS, taken] for each in (short.stream(options), short.labels(options)))
        return cls(clip, options, ids, labels, columns)

    def titles(self, number: int) -> list[str]:
        """Longest first."""
        clip, (count, frames) = self.clip, self.clip.matrix.shape
        scored = count * (frames + 1) if clip.code_labels is None else int((clip.code_labels >= 0).sum())
        name = f"clip {number} · audio {'in' if clip.is_input else 'out'}"
        loss = f"loss on {scored:,}" if clip.trained else "no loss"
        drawn = f", {MOST_CODEBOOKS} codebooks drawn" * (count > MOST_CODEBOOKS)
        size = f"{count} × {frames:,} codes in {pluralize(clip.width(self.options), 'column')}{drawn}"
        return [f"{name} · {size} · {loss}", f"{name} · {loss}", f"clip {number}"]

    def boxes(self, left: float, top: float, cell: tuple[float, float]) -> Iterator[Box]:
        markers = {self.options.audio_stream_bos_id: ("BOS", BOS), self.options.audio_stream_eos_id: ("EOS", EOS)}
        for (codebook, place), code in np.ndenumerate(self.ids):
            if self.columns[place] == SKIPPED:
                continue
            across: Range = (left + place * cell[0], left + (place + 1) * cell[0])
            upper, lower = top + codebook * cell[1], top + (codebook + 1) * cell[1]
            (name, colour), label = markers.get(int(code), (str(code), CODE)), self.labels[codebook, place]
            hover = f"codebook {codebook}, column {self.columns[place]:,}: id {code}, " + (
                f"label {label}" if label >= 0 else "no loss"
            )
            yield Box(across, (upper, lower), colour, [name, name[0]] if colour != CODE else [name], hover)
            if label >= 0:
                yield Box(
                    (across[0] + 0.5, across[1] - 0.5),
                    (lower - min(4.5, _LOSS_SHARE * cell[1]) - 0.5, lower - 0.5),
                    LOSS,
                )
