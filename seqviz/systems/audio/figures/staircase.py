"""Draws a clip's code stream as a grid of codebooks by time, in which the delay pattern looks like a staircase.

Of a long stream only the two ends are drawn, because that is where the markers are.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import Ints
from seqviz.figures.kit import style
from seqviz.systems.audio.collation import Clip
from seqviz.systems.audio.figures.marks import LOSS_COLOUR, Box
from seqviz.systems.audio.options import Options

CODE_COLOUR = "#fbf0c0"
BOS_COLOUR = style.GREEN
EOS_COLOUR = style.NOISY
SKIPPED = -1  # in place of a column's number: the middle of the stream, which is not drawn

_MAX_CODEBOOKS_DRAWN = 32
# A cell with a loss is underlined, by this share of its height but at most these pixels.
_UNDERLINE_SHARE = 0.2
_MAX_UNDERLINE_HEIGHT = 4.5


@dataclass(frozen=True, eq=False)
class Staircase:
    """The part of a clip's stream that is drawn."""

    clip: Clip
    options: Options
    ids: Ints  # [codebooks drawn, columns drawn]
    labels: Ints  # [codebooks drawn, columns drawn]
    columns: Ints  # [columns drawn]: the number of each in the whole stream, or SKIPPED

    @classmethod
    def from_clip(cls, clip: Clip, options: Options, column_budget: int) -> Self:
        """Choose about `column_budget` columns, or more if the markers at the two ends need them."""
        codebooks, frames = clip.code_matrix.shape
        width = clip.stream_width(options)
        columns_per_end = max(column_budget // 2, min(codebooks, _MAX_CODEBOOKS_DRAWN) + 2)
        max_columns = 2 * columns_per_end + 1
        if width <= max_columns:
            columns = indexes = np.arange(width)
        else:
            head, tail = np.arange(columns_per_end), np.arange(-columns_per_end, 0)
            columns = np.concatenate([head, [SKIPPED], width + tail])
            # The tail is indexed from the end, so these also fit the shortened clip below.
            indexes = np.concatenate([head, [SKIPPED], tail])

        # Dropping the middle frames leaves both ends of the stream as they are, and saves building all of it.
        shortened = clip
        if frames > max_columns:
            kept = np.concatenate([np.arange(columns_per_end + 1), np.arange(-columns_per_end, 0)])
            code_labels = None if clip.code_labels is None else clip.code_labels[:, kept]
            shortened = replace(clip, codes=clip.code_matrix[:, kept], code_labels=code_labels)
        ids = shortened.code_stream(options).numpy()[:_MAX_CODEBOOKS_DRAWN, indexes]
        labels = shortened.label_stream(options).numpy()[:_MAX_CODEBOOKS_DRAWN, indexes]
        return cls(clip, options, ids, labels, columns)

    def titles(self, clip_index: int) -> list[str]:
        """Return titles to choose from, longest first."""
        clip = self.clip
        codebooks, frames = clip.code_matrix.shape
        name = f"clip {clip_index} · audio {'in' if clip.is_input else 'out'}"
        size = f"{codebooks} × {frames:,} codes in {pluralize(clip.stream_width(self.options), 'column')}"
        if codebooks > _MAX_CODEBOOKS_DRAWN:
            size += f", {_MAX_CODEBOOKS_DRAWN} codebooks drawn"
        if not clip.has_loss:
            loss = "no loss"
        elif clip.code_labels is None:
            loss = f"loss on {codebooks * (frames + 1):,}"  # the codes, and one EOS for every codebook
        else:
            loss = f"loss on {int((clip.code_labels >= 0).sum()):,}"
        return [f"{name} · {size} · {loss}", f"{name} · {loss}", f"clip {clip_index}"]

    def boxes(self, left: float, top: float, cell_width: float, cell_height: float) -> Iterator[Box]:
        """Yield a box for every cell, and an underline for every cell that has a loss."""
        underline_height = min(_MAX_UNDERLINE_HEIGHT, _UNDERLINE_SHARE * cell_height)
        for (codebook, drawn_column), code in np.ndenumerate(self.ids):
            column = self.columns[drawn_column]
            if column == SKIPPED:
                continue
            x0, x1 = left + drawn_column * cell_width, left + (drawn_column + 1) * cell_width
            y0, y1 = top + codebook * cell_height, top + (codebook + 1) * cell_height
            colour, texts = self._colour_and_texts(int(code))
            label = self.labels[codebook, drawn_column]
            loss = f"label {label}" if label >= 0 else "no loss"
            yield Box((x0, x1), (y0, y1), colour, texts, f"codebook {codebook}, column {column:,}: id {code}, {loss}")
            if label >= 0:
                yield Box((x0 + 0.5, x1 - 0.5), (y1 - underline_height - 0.5, y1 - 0.5), LOSS_COLOUR)

    def _colour_and_texts(self, code: int) -> tuple[str, list[str]]:
        if code == self.options.audio_stream_eos_id:
            return EOS_COLOUR, ["EOS", "E"]
        if code == self.options.audio_stream_bos_id:
            return BOS_COLOUR, ["BOS", "B"]
        return CODE_COLOUR, [str(code)]
