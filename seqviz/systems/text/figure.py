"""The same prompts and answers in each batching mode: their rows, their mask, and what the mode costs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import plotly.graph_objects as go

from seqviz.core import limits
from seqviz.core.batch import Batch
from seqviz.core.layout.naming import percent
from seqviz.core.masks.leaks import leaks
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
from seqviz.formats.stated_masks import with_stated_mask
from seqviz.systems.text.configured import TokensBatch
from seqviz.systems.text.documents import tokens_layout
from seqviz.systems.text.schema import MODES, Batching, Options, Schema
from seqviz.systems.text.sizes import Sizes

TITLES: dict[Batching, str] = {
    "right_padded": "Right-padded",
    "left_padded": "Left-padded",
    "padding_free": "Padding-free",
    "concatenated": "Concatenated",
}
_MOST_SAMPLES = 16
_GAP = 0.045  # of the width, between two modes
# In pixels.
_ROW_HEIGHT = 24
_MASK_SIDE = 236
_ABOVE_MASK = 56
_TOP_MARGIN = 100
_BOTTOM_MARGIN = 64


def samples_at_once(batch: TokensBatch) -> int:
    """Say how many samples the figure can draw.

    Padding every row to one very long sample may pass the limit on tokens, even if the batch's own mode does not.
    """
    padded = Sizes.of(batch.lengths, batch.options.model_copy(update={"mode": "right_padded"}))
    return min(_MOST_SAMPLES, limits.TOKENS // padded.width)


def modes_figure(batch: TokensBatch, shown: range) -> go.Figure:
    """Draw a column for each mode. Its numbers cover the whole batch, and its pictures the samples in `shown`."""
    row_height = _ROW_HEIGHT if len(shown) <= 6 else _ROW_HEIGHT // 2
    rows_height = len(shown) * row_height
    plot_height = rows_height + _ABOVE_MASK + _MASK_SIDE
    mask_top = _MASK_SIDE / plot_height
    figure: Json = style.base_layout(_TOP_MARGIN + plot_height + _BOTTOM_MARGIN) | {
        "margin": {"l": 44, "r": 8, "t": _TOP_MARGIN, "b": _BOTTOM_MARGIN, "pad": 0, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-28 / plot_height),
        "annotations": [],
        "shapes": [],
    }
    traces: list[Json] = []
    layouts = []
    column_pitch = (1 + _GAP) / len(MODES)
    for column, mode in enumerate(MODES):
        options = batch.options.model_copy(update={"mode": mode})
        sizes = Sizes.of(batch.lengths, options)
        excerpt = _with_configs_mask(_excerpt(batch, shown, options, sizes), batch)
        if sizes.leaked_pairs and excerpt.layers:
            sizes = replace(sizes, leaked_pairs=_leaked_pairs(batch, options, sizes))
        layouts.append(excerpt.layout)
        left = column * column_pitch
        in_column = {"domain": [left, min(1, left + column_pitch - _GAP)], "fixedrange": True}

        # The rows, at the top of the column.
        rows = RowGrid.of(excerpt.layout)
        x, y = axis_id("x", 2 * column + 1), axis_id("y", 2 * column + 1)
        for trace in row_traces(rows, range(len(rows)), _MASK_SIDE, shown.start):
            traces.append(trace | {"xaxis": x, "yaxis": y})
        rows_bottom = 1 - (rows_height if options.padded else _ROW_HEIGHT) / plot_height
        figure[axis_key(x)] = token_axis((0, rows.width), _MASK_SIDE) | in_column | {"anchor": y}
        figure[axis_key(y)] = {
            "domain": [rows_bottom, 1],
            "range": [len(rows) - 0.5, -0.5],
            "visible": False,
            "fixedrange": True,
        }

        # Their mask, at the bottom.
        keys, queries = axis_id("x", 2 * column + 2), axis_id("y", 2 * column + 2)
        span = (0, excerpt.layout.length)
        layer = max(excerpt.distinct_layers.values(), key=lambda number: excerpt.mask(number).count())
        mask = excerpt.mask(layer)
        pane, edges = mask_pane(excerpt.layout, mask), edges_for(span, _MASK_SIDE)
        image = raster.image_trace(pane.paint(edges, edges), pane.palette, span, span)
        traces.append(image | {"xaxis": keys, "yaxis": queries})
        frame = {"showline": True, "mirror": True, "constrain": "domain", "fixedrange": True}
        figure[axis_key(keys)] = token_axis(span, _MASK_SIDE) | in_column | frame
        figure[axis_key(keys)] |= {"anchor": queries, "constraintoward": "left"}
        figure[axis_key(queries)] = token_axis(span, _MASK_SIDE, downward=True) | frame
        figure[axis_key(queries)] |= {"domain": [0, mask_top], "anchor": keys, "constraintoward": "top"}

        figure["annotations"] += _captions(mode, sizes, mode == batch.options.mode, left)
        mask_title = f"layer {layer}, the widest" if len(excerpt.distinct_layers) > 1 else "queries down, keys across"
        figure["annotations"].append(note(mask_title, left, mask_top, 2, size=11))
        shows_whole_batch = len(shown) == len(batch.lengths)
        if not options.padded and shows_whole_batch and len(shown) > 2:
            figure["annotations"].append(note(_boundaries_caption(excerpt), left, rows_bottom, -46, size=12))
    legend = row_legend(*layouts) + legend_entries([("leak across samples", style.FAULT)])
    return Picture(traces + legend, figure).figure()


def _excerpt(batch: TokensBatch, shown: range, options: Options, sizes: Sizes) -> Batch:
    """Lay out only the `shown` samples, with the padding that they have in the whole batch."""
    example_numbers = find_run(batch.first_samples, np.array(shown))
    examples = [batch.examples[number]._replace(repeat=1) for number in example_numbers]
    if options.padded:
        width = sizes.width
    else:
        width = int(batch.lengths[shown.start : shown.stop].sum())
        if shown.stop == len(batch.lengths):
            width += sizes.wasted  # a packed row's padding follows its last sample
    return Batch(layout=tokens_layout(examples, options, width))


def _with_configs_mask(plain: Batch, batch: TokensBatch) -> Batch:
    """Give a causal batch the windows, chunks and prefixes that the config of `batch` states."""
    spec = batch.config.spec if batch.config else None
    return with_stated_mask(plain, spec.attention, spec.model) if isinstance(spec, Schema) else plain


def _leaked_pairs(batch: TokensBatch, options: Options, sizes: Sizes) -> int:
    """Count the pairs across samples under the config's mask, in the layer that has the most."""
    whole = _with_configs_mask(Batch(layout=tokens_layout(batch.examples, options, sizes.width)), batch)
    return max(leaks(layer.mask, whole.layout).count() for layer in whole.distinct_layers)


def _boundaries_caption(excerpt: Batch) -> str:
    edges = excerpt.layout.documents.offsets.tolist()
    if len(edges) == 2:
        return f"positions run on to {edges[1] - 1:,}"
    caption = f"cu_seqlens {', '.join(map(str, edges[:5]))}"
    return f"{caption}, …" if len(edges) > 5 else caption


def _captions(mode: Batching, sizes: Sizes, is_current: bool, left: float) -> Iterator[Json]:
    title = f"<b>{TITLES[mode]}</b>"
    if is_current:
        title += '<span style="font-size:11px"> · current</span>'
    yield note(title, left, 1, 72, size=15)
    yield note(f"{sizes.rows:,} × {sizes.width:,} slots", left, 1, 50)
    yield note(f"<b>{sizes.wasted:,}</b> wasted ({percent(sizes.wasted, sizes.slots)})", left, 1, 29)
    colour = style.FAULT if sizes.leaked_pairs else None
    yield note(f"<b>{sizes.leaked_pairs:,}</b> leaked pairs", left, 1, 8, color=colour)
