"""Labelled bands along the token axis: the tracks of the Layout page and the edges of a mask.

The tokens in view are cut into pieces (`BandPieces`). A `Track` gives every piece a key, such as its sample number,
and neighbouring pieces with the same key join into one band. `band_trace` draws the bands as Plotly bars.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.layout import Layout, Loss, Modality, Mode, Tokens
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.parts import UNFRAMED
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Bools, Floats, Ints, expand_runs, find_run, ints, run_starts, true_runs
from seqviz.figures.kit import style
from seqviz.figures.kit.picture import Json
from seqviz.figures.kit.scale import BY_TOKEN, Scale
from seqviz.figures.kit.ticks import Decode

_MOST_EXACT_PIECES = 300  # with more segments in view than this, the view is cut by pixels
_MOST_BOUNDARY_LINES = 64
_WEIGHT_TOLERANCE = 0.05
# Sizes in pixels.
_CHARACTER_WIDTH = 6.2
_THINNEST_BAND = 2
_NARROWEST_FRAME = 5
_NARROWEST_WORD = 12
_LINE_HEIGHT = 10

_BARS: Json = {"type": "bar", "hoverinfo": "skip", "showlegend": False}
_LABEL_INSIDE: Json = {"textposition": "inside", "insidetextanchor": "middle", "constraintext": "none"}


@dataclass(frozen=True, eq=False)
class BandPieces:
    """The tokens in view, cut at every segment. Where the segments are too many to see, it is cut every 3 pixels."""

    layout: Layout
    edges: Ints  # [pieces + 1]
    first: Tokens  # the first token of every piece
    tokens_per_pixel: float  # on a scale by segment, these are the axis's units and not real tokens
    scale: Scale = BY_TOKEN

    @classmethod
    def of(cls, layout: Layout, span: Span, pixels: int, frames: bool = False, scale: Scale = BY_TOKEN) -> "BandPieces":
        """Cut `span`, which is drawn `pixels` wide. With `frames`, also cut it where a frame starts."""
        table = layout.segments
        first, last = find_run(table.start, [span[0], span[1] - 1])
        tokens_per_pixel = float(np.diff(scale.place(span))[0]) / pixels
        if last - first >= _MOST_EXACT_PIECES:
            edges = np.unique(scale.pixel_edges(span, pixels // 3))
        else:
            edges = np.concatenate([[span[0]], table.start[first + 1 : last + 1], [span[1]]])
            if frames:
                edges = np.union1d(edges, _frame_starts(layout, edges, np.diff(scale.place(edges)) / tokens_per_pixel))
        return cls(layout, edges, layout.tokens(edges[:-1]), tokens_per_pixel, scale)

    def column(self, name: str) -> NDArray[Any]:
        """Return a column of the layout's segment table, with one value for each piece."""
        return getattr(self.layout.segments, name)[self.first.segment]


def _frame_starts(layout: Layout, edges: Ints, pixels: Floats) -> Ints:
    """Find the tokens that start a frame, where frames are wide enough to see. `pixels` are the pieces' widths."""
    table, first, last = layout.segments, layout.tokens(edges[:-1]), layout.tokens(edges[1:] - 1)
    frame_tokens = (table.height * table.width)[first.segment]
    wide_enough = frame_tokens * pixels >= _NARROWEST_FRAME * np.diff(edges)
    piece, frame_in_piece = expand_runs(np.where(wide_enough, last.frame - first.frame, 0))
    item_start = (table.start - table.first)[first.segment]
    return item_start[piece] + (first.frame[piece] + frame_in_piece + 1) * frame_tokens[piece]


@dataclass(frozen=True, eq=False)
class Track:
    """One row of bands.

    Attributes:
        name: The row's label.
        keys: Arrays with one value for each piece. Neighbouring pieces that agree in all of them join into one band.
        look: Takes the number of a band's first piece. Returns the band's colour (None to leave a gap) and its
            possible labels, longest first. The first label that fits is drawn.
    """

    name: str
    keys: Sequence[NDArray[Any]]
    look: Callable[[int], tuple[str | None, Sequence[str]]]


def sample_track(pieces: BandPieces) -> Track:
    sample = pieces.column("sample")

    def look(piece: int) -> tuple[str, list[str]]:
        if sample[piece] == NO_SAMPLE:
            return style.MODALITY_COLOURS[Modality.PADDING], []
        return style.SAMPLE_COLOURS[sample[piece] % 2], [f"sample {sample[piece]}", str(sample[piece])]

    return Track("sample", [sample], look)


def split_track(pieces: BandPieces) -> Track:
    split, splits = pieces.column("split"), pieces.layout.splits

    def look(piece: int) -> tuple[str, list[str]]:
        mode, name = Mode(splits.mode[split[piece]]), splits.name[split[piece]] or f"split {split[piece]}"
        return style.MODE_COLOURS[mode], [f"{name} · {mode.label}", mode.label]

    return Track("split", [split], look)


def modality_track(pieces: BandPieces) -> Track:
    kind = pieces.column("kind")

    def look(piece: int) -> tuple[str, list[str]]:
        band_kind = pieces.layout.kinds[kind[piece]]
        colour, camera = style.MODALITY_COLOURS[band_kind.modality], band_kind.camera
        if camera is None:
            return colour, [band_kind.label, band_kind.modality.label]
        # A rig's cameras lie side by side, so every other one is paler. Control videos are paler still.
        alpha = 0.5 if band_kind.context_name else 1.0
        if camera % 2:
            alpha *= 0.75
        tint = style.hex_colour(round(255 - alpha * (255 - channel)) for channel in style.rgb(colour))
        return tint, [band_kind.label, f"camera {camera}", str(camera)]

    return Track("modality", [pieces.column("sample"), kind, pieces.column("item")], look)


def rig_track(pieces: BandPieces) -> Track:
    """Name every group of cameras, since the band of one camera may have room only for its number."""
    kind, item, sample = map(pieces.column, ("kind", "item", "sample"))
    kinds = pieces.layout.kinds
    camera = ints([-1 if token_kind.camera is None else token_kind.camera for token_kind in kinds])[kind]

    def look(piece: int) -> tuple[str | None, list[str]]:
        first = kinds[kind[piece]].camera
        if first is None:
            return None, []
        title = kinds[kind[piece]].context_name or "target"
        last = camera[(item == item[piece]) & (sample == sample[piece])].max()
        cameras = f"cameras {first}–{last}" if last > first else f"camera {first}"
        return style.FAINT, [f"{title}: {cameras}", f"{title}: cameras", title]

    return Track("item", [sample, item, camera >= 0], look)


def count_track(pieces: BandPieces) -> Track:
    """Label every segment with its full length in tokens, which its width does not show on a scale by segment.

    Two thin segments that alternate many times share one band, labelled like "47 × (4 + 920)".
    """
    edges, modality = pieces.scale.segments, pieces.column("modality")
    first, last = find_run(edges, pieces.edges[[0, -1]] - [0, 1])
    edges = edges[first : last + 2]
    length, segment = np.diff(edges), find_run(edges, pieces.edges[:-1])
    thin = np.diff(pieces.scale.place(edges)) < _LINE_HEIGHT * pieces.tokens_per_pixel
    table = pieces.layout.segments
    sample = table.sample[find_run(table.start, edges[:-1])]
    band, pair_counts = _alternating_bands(length, thin, sample)
    # Where segments crowd, a piece covers several of them, and no single count is true of it.
    in_one_segment = pieces.edges[1:] <= edges[segment + 1]

    def look(piece: int) -> tuple[str, list[str]]:
        start = int(band[segment[piece]])
        if start in pair_counts:
            return style.FAINT, [f"{pair_counts[start]:,} × ({length[start]:,} + {length[start + 1]:,})"]
        colour = style.translucent(style.MODALITY_COLOURS[Modality(modality[piece])], 0.28)
        if not in_one_segment[piece]:
            return colour, []
        return colour, [pluralize(int(length[start]), "token"), f"{length[start]:,}"]

    return Track("tokens", [band[segment]], look)


def _alternating_bands(length: Ints, thin: Bools, sample: Ints) -> tuple[Ints, dict[int, int]]:
    """Join thin segments whose lengths alternate, as in `[4, 920, 4, 920, 4, 920]`, into one band.

    Returns:
        For every segment, the number of the first segment in its band. Then, for every joined band, the number of
        pairs in it, by its first segment.
    """
    band, pair_counts = np.arange(len(length)), {}
    repeats = (length[2:] == length[:-2]) & (sample[2:] == sample[:-2]) & (thin[2:] | thin[1:-1])
    next_free = 0
    for start, stop in np.column_stack(true_runs(repeats))[:_MOST_EXACT_PIECES].tolist():
        start = max(start, next_free)
        pairs = (stop + 2 - start) // 2
        if pairs >= 3:
            next_free = start + 2 * pairs
            band[start:next_free], pair_counts[start] = start, pairs
    return band, pair_counts


def frame_track(pieces: BandPieces) -> Track:
    kind, first = pieces.column("kind"), pieces.first.frame
    last = pieces.layout.tokens(pieces.edges[1:] - 1).frame

    def look(piece: int) -> tuple[str | None, list[str]]:
        band_kind = pieces.layout.kinds[kind[piece]]
        if band_kind.modality in UNFRAMED:
            return None, []
        unit, numbers = band_kind.unit or "frame", str(first[piece])
        if last[piece] > first[piece]:
            unit, numbers = f"{unit}s", f"{first[piece]}–{last[piece]}"
        colour = style.translucent(style.MODALITY_COLOURS[band_kind.modality], 0.4 if first[piece] % 2 else 0.65)
        return colour, [f"{unit} {numbers}", numbers]

    return Track("frame", [pieces.edges[:-1]], look)


def noise_track(pieces: BandPieces) -> Track:
    noisy = ~np.isnan(pieces.column("timestep")) | (pieces.column("loss") == Loss.MSE)
    state = np.where(pieces.column("modality") == Modality.PADDING, 2, noisy)
    looks = [(style.CLEAN, ["clean"]), (style.NOISY, ["noisy"]), (None, [])]  # by state; padding is a gap
    return Track("clean or noisy", [pieces.column("sample"), state], lambda piece: looks[state[piece]])


def loss_track(pieces: BandPieces) -> Track:
    loss = pieces.column("loss")
    labels = {Loss.NONE: ["no loss"], Loss.CROSS_ENTROPY: ["cross-entropy", "CE"], Loss.MSE: ["MSE"]}
    return Track(
        "loss",
        [pieces.column("sample"), loss],
        lambda piece: (style.LOSS_COLOURS.get(Loss(loss[piece]), style.FAINT), labels[Loss(loss[piece])]),
    )


def measured_weight_track(pieces: BandPieces, pixels: int) -> tuple[BandPieces, Track]:
    """Shade each position by the weight that a real step's gradient gave it. Negative weights have their own colour.

    Returns:
        The finer pieces that the track is drawn on, and the track.
    """
    loss = pieces.layout.seen_loss
    if loss is None:
        return pieces, Track("loss weight", [np.zeros(len(pieces.edges) - 1)], lambda piece: (None, []))
    start, stop = int(pieces.edges[0]), int(pieces.edges[-1])
    weights = loss.relative_weights[start:stop]
    # Rounding makes equal weights differ a little, which must not cut their band up.
    differs = ~np.isclose(weights[1:], weights[:-1], rtol=_WEIGHT_TOLERANCE, atol=0)
    edges = np.concatenate([[start], start + 1 + np.flatnonzero(differs), [stop]])
    if len(edges) > _MOST_EXACT_PIECES:
        edges = np.unique(pieces.scale.pixel_edges((start, stop), pixels // 3))
    share, weight = loss.relative_weights[edges[:-1]], loss.weights[edges[:-1]]

    def look(piece: int) -> tuple[str, list[str]]:
        if not share[piece]:
            return style.FAINT, ["no gradient", "0"]
        colour = style.NEGATIVE_WEIGHT if share[piece] < 0 else style.ACCENT
        labels = ["has a gradient"] if math.isnan(weight[piece]) else [f"{weight[piece]:.3g}", f"{weight[piece]:.1g}"]
        return style.translucent(colour, round(0.15 + 0.7 * abs(share[piece]), 2)), labels

    finer = replace(pieces, edges=edges, first=pieces.layout.tokens(edges[:-1]))
    return finer, Track("loss weight", [share], look)


def timestep_track(pieces: BandPieces) -> Track:
    timestep, table = pieces.column("timestep"), pieces.layout.segments
    largest = max(1.0, float(np.nanmax(np.abs(table.timestep), initial=0)))

    def look(piece: int) -> tuple[str | None, list[str]]:
        value = timestep[piece]
        if math.isnan(value):
            return None, []
        colour = style.translucent(style.ACCENT, round(0.15 + 0.6 * abs(value) / largest, 2))
        return colour, [f"t = {value:g}", f"{value:.3g}", f"{value:.2f}".removeprefix("0")]

    return Track("timestep", [pieces.column("sample"), np.nan_to_num(timestep, nan=np.inf)], look)


def word_track(pieces: BandPieces, decode: Decode | None) -> tuple[BandPieces, Track]:
    """Give every token a band with its word, where there is room. Elsewhere the band says "zoom in to read".

    Returns:
        The finer pieces that the track is drawn on, and the track.
    """
    pixels = np.diff(pieces.scale.place(pieces.edges)) / pieces.tokens_per_pixel
    length = np.diff(pieces.edges)
    has_room = pixels >= _NARROWEST_WORD * length
    parent, offset = expand_runs(np.where(has_room, length, 1))
    edges = np.append(pieces.edges[parent] + offset, pieces.edges[-1])
    words = decode(edges[:-1]) if decode else [""] * len(parent)

    def look(piece: int) -> tuple[str | None, list[str]]:
        word = words[piece]
        colour = style.FAINT if word else None
        if not has_room[parent[piece]]:
            return colour, ["zoom in to read"]
        shortened = [word[:size] + "…" for size in range(min(len(word), 24) - 1, 0, -1)]
        return colour, [word, *shortened]

    keys = [np.where(has_room[parent], edges[:-1], -1), np.array([bool(word) for word in words])]
    return replace(pieces, edges=edges, first=pieces.layout.tokens(edges[:-1])), Track("word", keys, look)


def band_trace(
    pieces: BandPieces, track: Track, level: float, *, upright: bool = False, thickness: float = 0.86
) -> Json:
    """Draw a track as bars, centred on `level` of the other axis. With `upright`, the tokens run down the y axis.

    The thinnest bands are widened and drawn last, so that their neighbours do not hide them.
    """
    first = run_starts(*track.keys)
    places = pieces.scale.place(pieces.edges[np.append(first, -1)])
    start, length = places[:-1], np.diff(places)
    pixels = length / pieces.tokens_per_pixel
    bases, sizes, colours, labels, outlines = [], [], [], [], []
    for band in np.argsort(pixels < _THINNEST_BAND, kind="stable"):
        colour, candidates = track.look(first[band])
        if not colour:
            continue
        size = max(float(length[band]), _THINNEST_BAND * pieces.tokens_per_pixel)
        bases.append(float(min(start[band], places[-1] - size)))
        sizes.append(size)
        colours.append(colour)
        labels.append(style.plain(next((text for text in candidates if _fits(text, pixels[band])), "")))
        outlines.append(int(pixels[band] > 6))
    along, across = ("y", "x") if upright else ("x", "y")
    trace = _BARS | {
        "orientation": "v" if upright else "h",
        "base": bases,
        along: sizes,
        across: [level] * len(sizes),
        "width": thickness,
        "marker": {"color": colours, "line": {"color": style.SEAM, "width": outlines if any(outlines) else 0}},
    }
    if not any(labels):
        return trace
    inks = [style.ink(colour) for colour in colours]
    font = {"size": 11, "color": [ink or style.SLATE for ink in inks] if any(inks) else None}
    return trace | _LABEL_INSIDE | {"text": labels, "textangle": -90 if upright else 0, "textfont": font}


def turned_labels(pieces: BandPieces, track: Track, level: float, depth: float, *, upright: bool = False) -> Json:
    """Label the bands that are too narrow for any label, with text turned by 90 degrees.

    `depth` is the track's thickness in pixels, which is all the room that turned text has.
    """
    first = run_starts(*track.keys)
    places = pieces.scale.place(pieces.edges[np.append(first, -1)])
    pixels = np.diff(places) / pieces.tokens_per_pixel
    turned = {}
    for band in np.flatnonzero(pixels >= _LINE_HEIGHT):
        _, labels = track.look(first[band])
        if labels and not _fits(labels[-1], pixels[band]) and _fits(labels[-1], depth + 6):
            turned[band] = labels[-1]
    chosen = list(turned)
    along, across = ("y", "x") if upright else ("x", "y")
    return (
        _BARS
        | _LABEL_INSIDE
        | {
            "orientation": "v" if upright else "h",
            "base": places[chosen].tolist(),
            along: np.diff(places)[chosen].tolist(),
            across: [level] * len(chosen),
            "width": 1,
            "marker": {"color": style.CLEAR, "line": {"width": 0}},
            "text": [style.plain(label) for label in turned.values()],
            "textangle": 0 if upright else -90,
            "textfont": {"size": 11},
            "meta": "theme ink",  # on a clear bar Plotly would write in black, so viewer.js sets the theme's colour
        }
    )


def _fits(label: str, pixels: float) -> bool:
    return len(label) * _CHARACTER_WIDTH + (0 if len(label) == 1 else 4) <= pixels


def boundaries(pieces: BandPieces, column: str) -> list[float]:
    """Find the axis coordinates at which a column, such as "sample", changes. Return none if they would crowd."""
    edges = pieces.edges[run_starts(pieces.column(column))[1:]]
    return pieces.scale.place(edges).tolist() if len(edges) <= _MOST_BOUNDARY_LINES else []
