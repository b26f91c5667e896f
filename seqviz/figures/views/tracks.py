"""Tracks on one token axis."""

from collections.abc import Callable, Sequence

from seqviz.figures.kit import bands, style
from seqviz.figures.kit.picture import (
    Json,
    Picture,
    axis_id,
    axis_key,
    edges_for,
    fixed_legend,
    follow,
    legend_entries,
    panel,
    token_axis,
)
from seqviz.layout import Layout, Loss, Mode
from seqviz.layout.parts import UNFRAMED
from seqviz.masks.mask import Span
from seqviz.runs import Ints, ints

LEFT, RIGHT = 104, 28
_TOP, _AXIS = 30, 46
_LEGEND_COLUMN, _LEGEND_ROW = 140, 19


def tracks_picture(
    layouts: Sequence[Layout],
    span: Span,
    width: int,
    *,
    track_height: int = 38,
    titles: Sequence[str] = (),
    knots: Sequence[Ints] | None = None,
    marked: Sequence[int] = (),
) -> Picture:
    """Layouts one above the other. `span` and `marked` are on the first one's axis."""
    knots = knots or [ints([0, layout.length]) for layout in layouts]
    makers = _track_makers(layouts)
    pixels, block = width - LEFT - RIGHT, len(makers) * track_height
    legend = _legend(layouts)
    # In a narrow chart, Plotly wraps the legend into columns as wide as its longest entry.
    below = 12 + _LEGEND_ROW * max(2, -(-len(legend) // max(1, pixels // _LEGEND_COLUMN)))
    height = len(layouts) * (_TOP + block + _AXIS) + below
    inner = height - _TOP - _AXIS - below
    data: list[Json] = []
    panels = []
    figure: Json = style.base_layout(height) | {
        "width": width,
        "margin": {"l": LEFT, "r": RIGHT, "t": _TOP, "b": _AXIS + below, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-_AXIS / inner),
        "shapes": [],
        "annotations": [],
    }
    for number, layout in enumerate(layouts):
        x, y = axis_id("x", number + 1), axis_id("y", number + 1)
        own = follow(span, knots[0], knots[number])
        pieces, framed = bands.BandPieces.of(layout, own, pixels), bands.BandPieces.of(layout, own, pixels, frames=True)
        tracks = [(each := framed if make is bands.frame_track else pieces, make(each)) for make in makers]
        data += [bands.band_trace(*pair, level) | {"xaxis": x, "yaxis": y} for level, pair in enumerate(tracks)]
        top = 1 - number * (_TOP + block + _AXIS) / inner
        figure[axis_key(x)] = token_axis(own, pixels) | {"anchor": y, "title": {"text": "token index", "standoff": 4}}
        figure[axis_key(y)] = {
            "domain": [max(0, top - block / inner), top],
            "anchor": x,
            "range": [len(tracks) - 0.5, -0.5],
            "tickvals": list(range(len(tracks))),
            "ticktext": [f"{track.name}  " for _, track in tracks],
            "fixedrange": True,
            "showgrid": False,
            "automargin": False,
        }
        figure["shapes"] += _boundary_lines(pieces, x, y)
        if titles:
            figure["annotations"].append(heading(titles[number], 0, top))
        panels.append(panel(layout, x, y, knots[number], edges_for(own, pixels)))
    figure["shapes"] += marks(marked, "x", "y")
    return Picture(data + legend_entries(legend), figure, panels)


def _track_makers(layouts: Sequence[Layout]) -> list[Callable[[bands.BandPieces], bands.Track]]:
    """Text has neither frames nor noise, so a batch of text alone goes without those tracks."""
    media = _has_media(layouts)
    shown = {
        bands.sample_track: True,
        bands.split_track: True,
        bands.modality_track: True,
        bands.frame_track: media,
        bands.noise_track: media,
        bands.loss_track: True,
        bands.timestep_track: media,
    }
    return [make for make, wanted in shown.items() if wanted]


def _has_media(layouts: Sequence[Layout]) -> bool:
    return any(
        set(layout.modality_counts) - set(UNFRAMED) or (layout.segments.loss == Loss.MSE).any() for layout in layouts
    )


def heading(text: str, x: float, y: float) -> Json:
    return {
        "text": f"<b>{style.plain(text)}</b>",
        "x": x,
        "y": y,
        "xref": "paper",
        "yref": "paper",
        "xanchor": "left",
        "yanchor": "bottom",
        "showarrow": False,
    }


def _boundary_lines(pieces: bands.BandPieces, x: str, y: str) -> list[Json]:
    samples = bands.boundaries(pieces, "sample")
    splits = [edge for edge in bands.boundaries(pieces, "split") if edge not in samples]
    return [
        {"type": "line", "xref": x, "yref": f"{y} domain", "x0": edge, "x1": edge, "y0": 0, "y1": 1, "line": line}
        for edges, line in (
            (samples, {"color": style.SLATE, "width": 2}),
            (splits, {"color": style.SLATE, "width": 1, "dash": "dot"}),
        )
        for edge in edges
    ]


def marks(tokens: Sequence[int], x: str, y: str) -> list[Json]:
    """Red frames around runs of these tokens."""
    chosen = set(tokens)
    starts, stops = sorted(t for t in chosen if t - 1 not in chosen), sorted(t for t in chosen if t + 1 not in chosen)
    frame = {"type": "rect", "xref": x, "yref": f"{y} domain", "y0": 0, "y1": 1}
    look = {"line": {"color": style.FAULT, "width": 2}, "fillcolor": style.translucent(style.FAULT, 0.1)}
    return [frame | look | {"x0": start - 0.5, "x1": stop + 0.5} for start, stop in zip(starts, stops, strict=True)]


def _legend(layouts: Sequence[Layout]) -> dict[tuple[str, str], None]:
    entries = [(m.label, style.MODALITY_COLOURS[m]) for layout in layouts for m in layout.modality_counts]
    for mode in (Mode.CAUSAL, Mode.FULL, Mode.NOISE):
        if any((layout.splits.mode == mode).any() for layout in layouts):
            entries.append((f"{mode.label} split", style.MODE_COLOURS[mode]))
    if _has_media(layouts):
        entries.append(("clean", style.CLEAN))
    for loss, names in ((Loss.MSE, [("noisy", style.NOISY)]), (Loss.CROSS_ENTROPY, [])):
        if any((layout.segments.loss == loss).any() for layout in layouts):
            entries += [*names, ("MSE loss" if loss is Loss.MSE else "cross-entropy loss", style.LOSS_COLOURS[loss])]
    return dict.fromkeys(entries)
