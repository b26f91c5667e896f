"""The packed sequence flowing into the causal and full streams, and what each rank then holds."""

from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from seqviz.core.layout import Layout, Modality
from seqviz.core.run_lengths import Floats, Ints, find_run, pixel_edges, run_starts
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import ribbons_trace
from seqviz.figures.kit.picture import Json, Picture, fixed_legend, legend_entries
from seqviz.systems.cosmos.attention.ranks import PaddedStream

# Each stream has its own scale, since text is often a thousandth of the pack.
_PLACES = ((0.0, 0.27), (0.33, 0.67))  # left and width
_PACKED, _STREAMS, _RANKS = (0.86, 0.97), (0.30, 0.41), (0.02, 0.13)
_MOST_RIBBONS = 48
_MOST_BANDS = 400
_THINNEST = 0.002
COMPUTE_COLOURS = {
    "attention": style.ACCENT,
    "linear, causal stream": style.MODALITY_COLOURS[Modality.TEXT],
    "linear, full stream": style.MODALITY_COLOURS[Modality.VISION],
    "linear, padding": style.MODALITY_COLOURS[Modality.PADDING],
}


def streams_figure(layout: Layout, streams: Sequence[PaddedStream]) -> go.Figure:
    table = layout.segments
    edges = _band_edges(table.start, layout.length)
    data = [_token_bars(layout, edges[:-1], edges / layout.length, _PACKED)]
    notes = [_note(f"<b>packed sequence</b> · {layout.length:,} tokens", 0, _PACKED[1], "left", "bottom")]
    for padded, (left, width) in zip(streams, _PLACES, strict=True):
        stream, scale = padded.stream, width / padded.length
        split = find_run(stream.start, table.start)
        inside = (split >= 0) & (table.start < stream.stop[split])
        rows = _band_edges((stream.offsets[split] + table.start - stream.start[split])[inside], stream.size)
        owner = find_run(stream.offsets, rows[:-1])
        data.append(_ribbons(layout, padded, left, scale))
        data.append(
            _token_bars(layout, stream.start[owner] + rows[:-1] - stream.offsets[owner], left + rows * scale, _STREAMS)
        )
        if padded.padding:
            ends = left + np.array([stream.size, padded.length]) * scale
            bar = _bars(ends, _STREAMS, [style.SILVER], ["padding"], [f"{padded.padding:,} rows of zeros"])
            data.append(
                bar | {"marker": bar["marker"] | {"pattern": {"shape": "/", "solidity": 0.2, "fillmode": "overlay"}}}
            )
        data.append(_rank_bars(padded, left, scale))
        size = f"{stream.size:,} rows" + (f" + {padded.padding:,} padding" if padded.padding else "")
        notes.append(_note(f"<b>{padded.name} stream</b> · {size}", left, _RANKS[1], "left", "bottom"))
        notes += _offset_notes(padded, left, scale)
    present = dict.fromkeys([*layout.modality_counts, *[Modality.PADDING] * any(each.padding for each in streams)])
    hidden = {"visible": False, "fixedrange": True}
    figure = style.base_layout(380) | {
        "margin": {"l": 4, "r": 4, "t": 16, "b": 34},
        "xaxis": hidden | {"range": [-0.005, 1.005]},
        "yaxis": hidden | {"range": [0, 1]},
        "barmode": "overlay",
        "annotations": notes,
        "legend": fixed_legend(0),
    }
    return Picture(data + legend_entries((m.label, style.MODALITY_COLOURS[m]) for m in present), figure).figure()


def _band_edges(starts: Ints, length: int) -> Ints:
    return np.append(starts, length) if len(starts) <= _MOST_BANDS else np.unique(pixel_edges(0, length, _MOST_BANDS))


def _token_bars(layout: Layout, tokens: Ints, edges: Floats, level: tuple[float, float]) -> Json:
    """Bands that start at these tokens, joined where sample and modality stay the same."""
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
    return _bars(left + edges * scale, _RANKS, colours, [f"rank {rank}" for rank in ranks], hovers)


def _bars(edges: Floats, level: tuple[float, float], colours: list[str], labels: list[str], hovers: list[str]) -> Json:
    widths = np.diff(edges)
    order = np.argsort(widths < _THINNEST, kind="stable").tolist()
    return {
        "type": "bar",
        "orientation": "h",
        "base": edges[order],
        "x": np.maximum(widths[order], _THINNEST),
        "y": [sum(level) / 2] * len(order),
        "width": level[1] - level[0],
        "marker": {
            "color": [colours[n] for n in order],
            "line": {"color": style.SEAM, "width": (widths[order] > 0.01) * 1},
        },
        "text": [labels[n] if widths[n] > 0.0065 * len(labels[n]) else "" for n in order],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textfont": {"size": 12, "color": [style.ink(colours[n]) for n in order]},
        "hovertext": [hovers[n] for n in order],
        "hoverinfo": "text",
        "showlegend": False,
    }


def _ribbons(layout: Layout, padded: PaddedStream, left: float, scale: float) -> Json:
    """From each split to its rows; with very many splits, from some of them."""
    stream = padded.stream
    filled = np.flatnonzero(stream.length)
    drawn = filled[:: -(-len(filled) // _MOST_RIBBONS)]
    tops = np.transpose([stream.start[drawn], stream.stop[drawn]]) / layout.length
    bottoms = left + np.transpose([stream.offsets[drawn], stream.offsets[drawn + 1]]) * scale
    modality = Modality(layout.segments.modality[layout.tokens(stream.start[filled[0]]).segment[0]])
    colour = style.MODALITY_COLOURS[modality]
    trace = ribbons_trace(zip(tops, bottoms, strict=True), (_PACKED[0], _STREAMS[1]), style.translucent(colour, 0.2))
    return trace | {"line": {"color": style.translucent(colour, 0.5), "width": 1}}


def _offset_notes(padded: PaddedStream, left: float, scale: float) -> list[Json]:
    """The stream's offsets, as many as fit."""
    notes, last = [], -1.0
    values = padded.stream.offsets
    for offset in values[:: -(-len(values) // 200)].tolist():
        x = left + offset * scale
        if x - last > 0.014 + 0.007 * len(f"{offset:,}"):
            anchor = "left" if offset == 0 else "right" if x > 0.97 else "center"
            notes.append(_note(f"{offset:,}", x, _STREAMS[0], anchor, "top") | {"font": {"size": 11}})
            last = x
    return notes


def _note(text: str, x: float, y: float, across: str, down: str) -> Json:
    return {"text": text, "x": x, "y": y, "xanchor": across, "yanchor": down, "showarrow": False}


def compute_figure(flops: Mapping[str, Floats]) -> go.Figure:
    """Forward FLOPs of each rank, by the names in COMPUTE_COLOURS."""
    figure = go.Figure()
    for name, values in flops.items():
        figure.add_bar(name=name, y=values, marker_color=COMPUTE_COLOURS[name], hovertemplate="rank %{x}: %{y:.4s}FLOP")
    ranks = len(next(iter(flops.values())))
    return style.styled(
        figure,
        height=270,
        barmode="stack",
        legend_traceorder="normal",
        xaxis={"title": "rank", "dtick": -(-ranks // 16)},
        yaxis={"title": "forward FLOPs", "tickformat": "~s"},
    )
