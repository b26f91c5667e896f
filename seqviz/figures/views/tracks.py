"""Tracks on one token axis."""

from collections.abc import Callable, Sequence

from seqviz.core.layout import Layout, Loss, Mode
from seqviz.core.layout.parts import UNFRAMED
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Ints, ints
from seqviz.figures.kit import bands, style
from seqviz.figures.kit.picture import (
    Json,
    Picture,
    axis_id,
    axis_key,
    fixed_legend,
    follow,
    legend_entries,
    panel,
    token_axis,
)
from seqviz.figures.kit.scale import BY_TOKEN, Scale, scale_of
from seqviz.figures.kit.ticks import Decode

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
    by_segment: bool = False,
    spells: Sequence[Decode | None] = (),
) -> Picture:
    """Layouts one above the other. `span` and `marked` are on the first one's axis."""
    knots = knots or [ints([0, layout.length]) for layout in layouts]
    makers, scales = _track_makers(layouts, by_segment), [scale_of(layout, by_segment) for layout in layouts]
    pixels, block = width - LEFT - RIGHT, (len(makers) + any(spells)) * track_height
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
    for number, (layout, scale) in enumerate(zip(layouts, scales, strict=True)):
        x, y = axis_id("x", number + 1), axis_id("y", number + 1)
        own = follow(span, knots[0], knots[number])
        pieces, framed = (bands.BandPieces.of(layout, own, pixels, frames, scale) for frames in (False, True))
        spell = spells[number] if spells else None
        tracks = [(each := framed if make is bands.frame_track else pieces, make(each)) for make in makers]
        if any(spells):
            tracks.append(bands.word_track(pieces, spell))
        data += [bands.band_trace(*pair, level) | {"xaxis": x, "yaxis": y} for level, pair in enumerate(tracks)]
        if by_segment:
            counts = makers.index(bands.count_track)
            data.append(bands.turned_labels(*tracks[counts], counts, track_height) | {"xaxis": x, "yaxis": y})
        top = 1 - number * (_TOP + block + _AXIS) / inner
        figure[axis_key(x)] = token_axis(own, pixels, scale=scale) | {"anchor": y, "title": index_title(scale)}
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
        panels.append(panel(layout, x, y, knots[number], scale.pixel_edges(own, pixels), scale=scale, spell=spell))
    figure["shapes"] += marks(marked, "x", "y", scales[0])
    return Picture(data + legend_entries(legend), figure, panels, scales)


def index_title(scale: Scale) -> Json:
    return {"text": "token index" + ", by segment" * scale.by_segment, "standoff": 4}


def _track_makers(layouts: Sequence[Layout], by_segment: bool) -> list[Callable[[bands.BandPieces], bands.Track]]:
    """Text has neither frames nor noise, so a batch of text alone goes without those tracks."""
    media = _has_media(layouts)
    shown = {
        bands.sample_track: True,
        bands.split_track: True,
        bands.modality_track: True,
        bands.count_track: by_segment,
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


def marks(tokens: Sequence[int], x: str, y: str, scale: Scale = BY_TOKEN) -> list[Json]:
    """Red frames around runs of these tokens."""
    chosen = set(tokens)
    starts, stops = sorted(t for t in chosen if t - 1 not in chosen), sorted(t for t in chosen if t + 1 not in chosen)
    frame = {"type": "rect", "xref": x, "yref": f"{y} domain", "y0": 0, "y1": 1}
    look = {"line": {"color": style.FAULT, "width": 2}, "fillcolor": style.translucent(style.FAULT, 0.1)}
    ranges = (scale.range((start, stop + 1)) for start, stop in zip(starts, stops, strict=True))
    return [frame | look | {"x0": left, "x1": right} for left, right in ranges]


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
