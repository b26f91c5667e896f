"""Draw how Cosmos divides a packed sequence into a causal and a full stream, and shards both over the ranks.

The figure has three levels: the packed sequence at the top, the two padded streams below it, and the ranks' slices at
the bottom. Both axes run from 0 to 1. A row is one token of a stream.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout import Layout, Modality
from seqviz.core.run_lengths import Floats, Ints, find_run, pixel_edges, run_starts
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import ribbons_trace
from seqviz.figures.kit.picture import Json, Picture, fixed_legend, legend_entries
from seqviz.systems.cosmos.attention.ranks import PaddedStream

# The (left, width) of the causal and the full stream. They differ in scale, as text is often a thousandth of a pack.
_STREAM_PLACES = ((0.0, 0.27), (0.33, 0.67))
# The (bottom, top) of each level.
_PACKED_LEVEL = (0.86, 0.97)
_STREAM_LEVEL = (0.30, 0.41)
_RANK_LEVEL = (0.02, 0.13)
_MOST_RIBBONS = 48
_MOST_BANDS = 400
_MOST_OFFSET_LABELS = 200
_DIGIT_WIDTH = 0.008  # as a share of the figure's width, in a narrow window
_THINNEST = 0.002  # Thinner bars are widened to this, so that they stay visible.
COMPUTE_COLOURS = {
    "attention": style.ACCENT,
    "linear, causal stream": style.MODALITY_COLOURS[Modality.TEXT],
    "linear, full stream": style.MODALITY_COLOURS[Modality.VISION],
    "linear, padding": style.MODALITY_COLOURS[Modality.PADDING],
}


def streams_figure(layout: Layout, streams: Sequence[PaddedStream]) -> go.Figure:
    """Draw the packed sequence above its streams, which must be the causal one and then the full one."""
    edges = _band_edges(layout.segments.start, layout.length)
    traces = [_token_bars(layout, edges[:-1], edges / layout.length, _PACKED_LEVEL)]
    notes = [_annotation(f"<b>packed sequence</b> · {layout.length:,} tokens", 0, _PACKED_LEVEL[1], "left", "bottom")]
    for padded, (left, width) in zip(streams, _STREAM_PLACES, strict=True):
        scale = width / padded.length
        traces.append(_ribbons(layout, padded, left, scale))
        traces.append(_stream_bars(layout, padded, left, scale))
        size = f"{padded.stream.size:,} rows"
        if padded.padding:
            traces.append(_padding_bar(padded, left, scale))
            size += f" + {padded.padding:,} padding"
        traces.append(_rank_bars(padded, left, scale))
        notes.append(_annotation(f"<b>{padded.name} stream</b> · {size}", left, _RANK_LEVEL[1], "left", "bottom"))
        notes += _offset_notes(padded, left, scale)

    modalities = list(layout.modality_counts)
    if Modality.PADDING not in modalities and any(padded.padding for padded in streams):
        modalities.append(Modality.PADDING)
    traces += legend_entries((modality.label, style.MODALITY_COLOURS[modality]) for modality in modalities)
    hidden_axis = {"visible": False, "fixedrange": True}
    figure_layout = style.base_layout(380) | {
        "margin": {"l": 4, "r": 4, "t": 16, "b": 34},
        "xaxis": hidden_axis | {"range": [-0.005, 1.005]},
        "yaxis": hidden_axis | {"range": [0, 1]},
        "barmode": "overlay",
        "annotations": notes,
        "legend": fixed_legend(0),
    }
    return Picture(traces, figure_layout).figure()


def _stream_bars(layout: Layout, padded: PaddedStream, left: float, scale: float) -> Json:
    """Draw the real rows of a stream, coloured like the tokens that they come from."""
    stream = padded.stream
    segment_starts = layout.segments.start
    split = find_run(stream.start, segment_starts)
    in_stream = (split >= 0) & (segment_starts < stream.stop[split])
    segment_rows = (stream.offsets[split] + segment_starts - stream.start[split])[in_stream]
    row_edges = _band_edges(segment_rows, stream.size)
    # Map the first row of each band back to its token in the packed sequence.
    band_split = find_run(stream.offsets, row_edges[:-1])
    first_tokens = stream.start[band_split] + row_edges[:-1] - stream.offsets[band_split]
    return _token_bars(layout, first_tokens, left + row_edges * scale, _STREAM_LEVEL)


def _padding_bar(padded: PaddedStream, left: float, scale: float) -> Json:
    ends = left + np.array([padded.stream.size, padded.length]) * scale
    bar = _bars(ends, _STREAM_LEVEL, [style.SILVER], ["padding"], [f"{padded.padding:,} rows of zeros"])
    bar["marker"]["pattern"] = {"shape": "/", "solidity": 0.2, "fillmode": "overlay"}
    return bar


def _band_edges(starts: Ints, length: int) -> Ints:
    """Return the edges of one band for each segment, or of evenly spaced bands if there are too many segments."""
    if len(starts) <= _MOST_BANDS:
        return np.append(starts, length)
    return np.unique(pixel_edges(0, length, _MOST_BANDS))


def _token_bars(layout: Layout, tokens: Ints, edges: Floats, level: tuple[float, float]) -> Json:
    """Draw the bands that start at these tokens. Neighbours of the same sample and modality become one bar."""
    segment = layout.tokens(tokens).segment
    sample, modality = layout.segments.sample[segment], layout.segments.modality[segment]
    first = run_starts(sample, modality)
    kinds = [Modality(code) for code in modality[first].tolist()]
    labels = [f"sample {number}" for number in sample[first]]
    hovers = [f"{label} · {kind.label}" for label, kind in zip(labels, kinds, strict=True)]
    return _bars(edges[np.append(first, -1)], level, [style.MODALITY_COLOURS[kind] for kind in kinds], labels, hovers)


def _rank_bars(padded: PaddedStream, left: float, scale: float) -> Json:
    ranks, edges = range(padded.ranks), padded.rank_edges
    hovers = [
        f"rank {rank}: rows {edges[rank]:,} to {edges[rank + 1] - 1:,}<br>{real:,} real, {padding:,} padding"
        for rank, real, padding in zip(ranks, padded.real_rows, padded.padding_rows, strict=True)
    ]
    colours = [style.SAMPLE_COLOURS[rank % 2] for rank in ranks]
    return _bars(left + edges * scale, _RANK_LEVEL, colours, [f"rank {rank}" for rank in ranks], hovers)


def _bars(edges: Floats, level: tuple[float, float], colours: list[str], labels: list[str], hovers: list[str]) -> Json:
    """Draw a bar between each pair of neighbouring edges. A label is shown only if it fits in its bar."""
    widths = np.diff(edges)
    # Thin bars are drawn last, so that their wide neighbours do not cover them.
    order = np.argsort(widths < _THINNEST, kind="stable").tolist()
    return {
        "type": "bar",
        "orientation": "h",
        "base": edges[order],
        "x": np.maximum(widths[order], _THINNEST),
        "y": [sum(level) / 2] * len(order),
        "width": level[1] - level[0],
        "marker": {
            "color": [colours[bar] for bar in order],
            "line": {"color": style.SEAM, "width": np.where(widths[order] > 0.01, 1, 0)},
        },
        "text": [labels[bar] if widths[bar] > 0.0065 * len(labels[bar]) else "" for bar in order],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textfont": {"size": 12, "color": [style.ink(colours[bar]) for bar in order]},
        "hovertext": [hovers[bar] for bar in order],
        "hoverinfo": "text",
        "showlegend": False,
    }


def _ribbons(layout: Layout, padded: PaddedStream, left: float, scale: float) -> Json:
    """Draw a ribbon from each split of the packed sequence to its rows. With very many splits, some are skipped."""
    stream = padded.stream
    nonempty_splits = np.flatnonzero(stream.length)
    drawn = nonempty_splits[:: math.ceil(len(nonempty_splits) / _MOST_RIBBONS)]
    tops = np.transpose([stream.start[drawn], stream.stop[drawn]]) / layout.length
    bottoms = left + np.transpose([stream.offsets[drawn], stream.offsets[drawn + 1]]) * scale
    modality = Modality(layout.segments.modality[layout.tokens(stream.start[nonempty_splits[0]]).segment[0]])
    colour = style.MODALITY_COLOURS[modality]
    trace = ribbons_trace(
        zip(tops, bottoms, strict=True), (_PACKED_LEVEL[0], _STREAM_LEVEL[1]), style.translucent(colour, 0.2)
    )
    return trace | {"line": {"color": style.translucent(colour, 0.5), "width": 1}}


def _offset_notes(padded: PaddedStream, left: float, scale: float) -> list[Json]:
    """Label the stream's offsets, skipping those that would overlap."""
    notes = []
    free_from = -1.0
    values = padded.stream.offsets
    for offset in values[:: math.ceil(len(values) / _MOST_OFFSET_LABELS)].tolist():
        x, width = left + offset * scale, _DIGIT_WIDTH * len(f"{offset:,}")
        if offset == 0:
            anchor, start = "left", x
        elif x + width / 2 > 1:
            anchor, start = "right", x - width
        else:
            anchor, start = "center", x - width / 2
        if start > free_from:
            notes.append(_annotation(f"{offset:,}", x, _STREAM_LEVEL[0], anchor, "top") | {"font": {"size": 11}})
            free_from = start + width + _DIGIT_WIDTH
    return notes


def _annotation(text: str, x: float, y: float, x_anchor: str, y_anchor: str) -> Json:
    return {"text": text, "x": x, "y": y, "xanchor": x_anchor, "yanchor": y_anchor, "showarrow": False}


def compute_figure(flops: Mapping[str, Floats]) -> go.Figure:
    """Draw the forward FLOPs of each rank as stacked bars. The keys of `flops` are those of `COMPUTE_COLOURS`."""
    figure = go.Figure()
    for name, values in flops.items():
        figure.add_bar(name=name, y=values, marker_color=COMPUTE_COLOURS[name], hovertemplate="rank %{x}: %{y:.4s}FLOP")
    ranks = len(next(iter(flops.values())))
    return style.styled(
        figure,
        height=270,
        barmode="stack",
        legend_traceorder="normal",
        xaxis={"title": "rank", "dtick": math.ceil(ranks / 16)},
        yaxis={"title": "forward FLOPs", "tickformat": "~s"},
    )
