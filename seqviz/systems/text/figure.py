"""The same prompts and answers in each batching mode: their rows, their mask, and what the mode costs."""

from collections.abc import Iterator

import numpy as np
import plotly.graph_objects as go

from seqviz.core import limits
from seqviz.core.batch import Batch
from seqviz.core.layout.naming import percent
from seqviz.core.run_lengths import find_run
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.notes import note
from seqviz.figures.kit.picture import (
    Json,
    Picture,
    axis_id,
    axis_key,
    edges_for,
    fixed_legend,
    legend_entries,
    token_axis,
)
from seqviz.figures.views.panes import mask_pane
from seqviz.figures.views.row_grid import RowGrid, row_legend, row_traces
from seqviz.systems.text.configured import TokensBatch
from seqviz.systems.text.documents import tokens_layout
from seqviz.systems.text.schema import MODES, Batching, Options
from seqviz.systems.text.sizes import Sizes

TITLES: dict[Batching, str] = {
    "right_padded": "Right-padded",
    "left_padded": "Left-padded",
    "padding_free": "Padding-free",
    "concatenated": "Concatenated",
}
_MOST_SAMPLES = 16
_GAP = 0.045  # of the width, between two modes
_ROW, _SIDE, _TOP, _BETWEEN, _BOTTOM = 24, 236, 100, 56, 64


def samples_at_once(batch: TokensBatch) -> int:
    """Padding to one very long sample may pass the limit on a layout's size, though the batch's own mode does not."""
    padded = Sizes.of(batch.lengths, batch.options.model_copy(update={"mode": "right_padded"}))
    return min(_MOST_SAMPLES, limits.TOKENS // padded.width)


def modes_figure(batch: TokensBatch, shown: range) -> go.Figure:
    """The numbers are the whole batch's. The pictures are of the samples in `shown`, padded as in the whole batch."""
    rows_height = len(shown) * (_ROW if len(shown) <= 6 else _ROW // 2)
    inner = rows_height + _BETWEEN + _SIDE
    figure: Json = style.base_layout(_TOP + inner + _BOTTOM) | {
        "margin": {"l": 44, "r": 8, "t": _TOP, "b": _BOTTOM, "pad": 0, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-28 / inner),
        "annotations": [],
        "shapes": [],
    }
    data: list[Json] = []
    parts = []
    for number, mode in enumerate(MODES):
        options = batch.options.model_copy(update={"mode": mode})
        sizes = Sizes.of(batch.lengths, options)
        parts.append(part := _part(batch, shown, options, sizes))
        rows, whole = RowGrid.of(part.layout), (0, part.layout.length)
        x, y, keys, queries = (axis_id(letter, 2 * number + step) for step in (1, 2) for letter in "xy")
        left = number * (1 + _GAP) / len(MODES)
        across = {"domain": [left, min(1, left + (1 + _GAP) / len(MODES) - _GAP)], "fixedrange": True}

        data += [trace | {"xaxis": x, "yaxis": y} for trace in row_traces(rows, range(len(rows)), _SIDE, shown.start)]
        top = 1 - (rows_height if options.padded else _ROW) / inner
        figure[axis_key(x)] = token_axis((0, rows.width), _SIDE) | across | {"anchor": y}
        figure[axis_key(y)] = {
            "domain": [top, 1],
            "range": [len(rows) - 0.5, -0.5],
            "visible": False,
            "fixedrange": True,
        }

        pane, edges = mask_pane(part.layout, part.mask()), edges_for(whole, _SIDE)
        data.append(
            raster.image_trace(pane.paint(edges, edges), pane.palette, whole, whole) | {"xaxis": keys, "yaxis": queries}
        )
        frame = {"showline": True, "mirror": True, "constrain": "domain", "fixedrange": True}
        figure[axis_key(keys)] = (
            token_axis(whole, _SIDE) | across | frame | {"anchor": queries, "constraintoward": "left"}
        )
        figure[axis_key(queries)] = token_axis(whole, _SIDE, downward=True) | frame
        figure[axis_key(queries)] |= {"domain": [0, _SIDE / inner], "anchor": keys, "constraintoward": "top"}

        figure["annotations"] += _captions(mode, sizes, mode == batch.options.mode, left)
        figure["annotations"].append(note("mask: queries down, keys across", left, _SIDE / inner, 2, size=11))
        if not options.padded and len(shown) == len(batch.lengths) > 2:
            figure["annotations"].append(note(_boundaries(part), left, top, -46, size=12))
    legend = row_legend(*(part.layout for part in parts)) + legend_entries([("leak across samples", style.FAULT)])
    return Picture(data + legend, figure).figure()


def _part(batch: TokensBatch, shown: range, options: Options, sizes: Sizes) -> Batch:
    sources = find_run(batch.first_samples, np.array(shown))
    examples = [batch.examples[n]._replace(repeat=1) for n in sources]
    own = int(batch.lengths[shown.start : shown.stop].sum())
    width = sizes.width if options.padded else own + sizes.wasted * (shown.stop == len(batch.lengths))
    return Batch(layout=tokens_layout(examples, options, width))


def _boundaries(part: Batch) -> str:
    edges = part.layout.documents.offsets.tolist()
    if len(edges) == 2:
        return f"no boundaries; positions run on to {edges[1] - 1:,}"
    return f"cu_seqlens {', '.join(map(str, edges[:5]))}" + ", …" * (len(edges) > 5)


def _captions(mode: Batching, sizes: Sizes, current: bool, left: float) -> Iterator[Json]:
    yield note(f"<b>{TITLES[mode]}</b>" + " · this batch" * current, left, 1, 72, size=16)
    yield note(f"{sizes.rows:,} × {sizes.width:,} slots", left, 1, 50)
    yield note(f"<b>{sizes.wasted:,}</b> wasted ({percent(sizes.wasted, sizes.slots)})", left, 1, 29)
    colour = style.FAULT if sizes.leaked_pairs else None
    yield note(f"<b>{sizes.leaked_pairs:,}</b> leaked pairs", left, 1, 8, color=colour)
