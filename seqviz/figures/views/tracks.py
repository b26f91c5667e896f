"""Draws layouts as tracks along the token axis: sample, split, modality, loss and so on."""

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

# Sizes in pixels. Other figures use the same side margins, so that they line up with the tracks.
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
    decoders: Sequence[Decode | None] = (),
) -> Picture:
    """Draw the tracks of one or more layouts, one above the other.

    Args:
        layouts: What to draw.
        span: The tokens in view, on the first layout's axis.
        width: The figure's width in pixels.
        track_height: The height of one track in pixels.
        titles: One for each layout, or none.
        knots: For each layout, the token indexes that line up with the other layouts'. By default, only the ends do.
        marked: Tokens of the first layout to outline in red.
        by_segment: Whether to widen short segments.
        decoders: For each layout, what decodes its tokens. If any has one, there is a track of words.
    """
    knots = knots or [ints([0, layout.length]) for layout in layouts]
    makers = _track_makers(layouts, by_segment)
    scales = [scale_of(layout, by_segment) for layout in layouts]
    shows_weights = any(layout.seen_loss for layout in layouts)
    track_count = len(makers) + int(shows_weights) + int(any(decoders))
    pixels, block = width - LEFT - RIGHT, track_count * track_height
    legend = _legend(layouts)
    # In a narrow chart, Plotly wraps the legend into columns as wide as its longest entry.
    legend_columns = max(1, pixels // _LEGEND_COLUMN)
    below = 12 + _LEGEND_ROW * max(2, -(-len(legend) // legend_columns))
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
        in_view = follow(span, knots[0], knots[number])
        pieces = bands.BandPieces.of(layout, in_view, pixels, scale=scale)
        frame_pieces = bands.BandPieces.of(layout, in_view, pixels, frames=True, scale=scale)
        decode = decoders[number] if decoders else None
        tracks = []
        for make in makers:
            track_pieces = frame_pieces if make is bands.frame_track else pieces
            tracks.append((track_pieces, make(track_pieces)))
        if shows_weights:
            tracks.append(bands.measured_weight_track(pieces, pixels))
        if any(decoders):
            tracks.append(bands.word_track(pieces, decode))
        data += [bands.band_trace(*pair, level) | {"xaxis": x, "yaxis": y} for level, pair in enumerate(tracks)]
        if by_segment:
            count_level = makers.index(bands.count_track)
            data.append(bands.turned_labels(*tracks[count_level], count_level, track_height) | {"xaxis": x, "yaxis": y})
        top = 1 - number * (_TOP + block + _AXIS) / inner
        figure[axis_key(x)] = token_axis(in_view, pixels, scale=scale) | {"anchor": y, "title": index_title(scale)}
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
        edges = scale.pixel_edges(in_view, pixels)
        panels.append(panel(layout, x, y, knots[number], edges, scale=scale, decode=decode))
    figure["shapes"] += marks(marked, "x", "y", scales[0])
    return Picture(data + legend_entries(legend), figure, panels, scales)


def index_title(scale: Scale) -> Json:
    return {"text": "token index, by segment" if scale.by_segment else "token index", "standoff": 4}


def _track_makers(layouts: Sequence[Layout], by_segment: bool) -> list[Callable[[bands.BandPieces], bands.Track]]:
    """Choose the tracks. Text has neither frames nor noise, so a batch with only text goes without those."""
    media = _has_media(layouts)
    loss = any(layout.loss_is_known for layout in layouts)
    shown = {
        bands.sample_track: True,
        bands.split_track: True,
        bands.modality_track: True,
        bands.count_track: by_segment,
        bands.frame_track: media,
        bands.noise_track: media and loss,
        bands.loss_track: loss,
        bands.timestep_track: media and loss,
    }
    return [make for make, wanted in shown.items() if wanted]


def _has_media(layouts: Sequence[Layout]) -> bool:
    return any(
        set(layout.modality_counts) - set(UNFRAMED) or (layout.segments.loss == Loss.MSE).any() for layout in layouts
    )


def heading(text: str, x: float, y: float) -> Json:
    """Make a bold title whose lower left corner is at (`x`, `y`), given as fractions of the plot's size."""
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
    """Draw a solid line between samples, and a dotted one between the splits of a sample."""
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
    """Outline every run of these tokens in red."""
    chosen = set(tokens)
    starts = sorted(token for token in chosen if token - 1 not in chosen)
    stops = sorted(token for token in chosen if token + 1 not in chosen)
    frame = {"type": "rect", "xref": x, "yref": f"{y} domain", "y0": 0, "y1": 1}
    look = {"line": {"color": style.FAULT, "width": 2}, "fillcolor": style.translucent(style.FAULT, 0.1)}
    ranges = (scale.range((start, stop + 1)) for start, stop in zip(starts, stops, strict=True))
    return [frame | look | {"x0": left, "x1": right} for left, right in ranges]


def _legend(layouts: Sequence[Layout]) -> list[tuple[str, str]]:
    """List the names and colours that these layouts use, each once."""

    def has_loss(loss: Loss) -> bool:
        return any((layout.segments.loss == loss).any() for layout in layouts)

    modalities = dict.fromkeys(modality for layout in layouts for modality in layout.modality_counts)
    entries = [(modality.label, style.MODALITY_COLOURS[modality]) for modality in modalities]
    for mode in (Mode.CAUSAL, Mode.FULL, Mode.NOISE):
        if any((layout.splits.mode == mode).any() for layout in layouts):
            entries.append((f"{mode.label} split", style.MODE_COLOURS[mode]))
    if _has_media(layouts):
        entries.append(("clean", style.CLEAN))
    if has_loss(Loss.MSE):
        entries += [("noisy", style.NOISY), ("MSE loss", style.LOSS_COLOURS[Loss.MSE])]
    if has_loss(Loss.CROSS_ENTROPY):
        entries.append(("cross-entropy loss", style.LOSS_COLOURS[Loss.CROSS_ENTROPY]))
    if any((layout.seen_loss.weights < 0).any() for layout in layouts if layout.seen_loss):
        entries.append(("negative weight", style.NEGATIVE_WEIGHT))
    return entries
