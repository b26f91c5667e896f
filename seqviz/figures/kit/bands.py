"""Labelled bands along the token axis: the tracks of the Layout page and the edges of a mask."""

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

_EXACT_PIECES = 300
_PIXELS_A_CHARACTER = 6.2
_THINNEST = 2
_BARS: Json = {"type": "bar", "hoverinfo": "skip", "showlegend": False}
_INSIDE: Json = {"textposition": "inside", "insidetextanchor": "middle", "constraintext": "none"}
_LEAST_FOR_A_WORD, _LEAST_FOR_A_LINE = 12, 10


@dataclass(frozen=True, eq=False)
class BandPieces:
    """A view cut at every segment, or, where those are too many to tell apart, every few pixels."""

    layout: Layout
    edges: Ints
    first: Tokens
    tokens_a_pixel: float  # by segment, in the axis's units
    scale: Scale = BY_TOKEN

    @classmethod
    def of(cls, layout: Layout, span: Span, pixels: int, frames: bool = False, scale: Scale = BY_TOKEN) -> "BandPieces":
        table = layout.segments
        first, last = find_run(table.start, [span[0], span[1] - 1])
        a_pixel = float(np.diff(scale.place(span))[0]) / pixels
        if last - first >= _EXACT_PIECES:
            edges = np.unique(scale.pixel_edges(span, pixels // 3))
        else:
            edges = np.concatenate([[span[0]], table.start[first + 1 : last + 1], [span[1]]])
            if frames:
                edges = np.union1d(edges, _frame_starts(layout, edges, np.diff(scale.place(edges)) / a_pixel))
        return cls(layout, edges, layout.tokens(edges[:-1]), a_pixel, scale)

    def column(self, name: str) -> NDArray[Any]:
        return getattr(self.layout.segments, name)[self.first.segment]


def _frame_starts(layout: Layout, edges: Ints, pixels: Floats) -> Ints:
    """Of the frames that are at least a few pixels wide. `pixels` are the pieces' widths."""
    table, first, last = layout.segments, layout.tokens(edges[:-1]), layout.tokens(edges[1:] - 1)
    area = (table.height * table.width)[first.segment]
    piece, place = expand_runs(np.where(area * pixels >= 5 * np.diff(edges), last.frame - first.frame, 0))
    origin = (table.start - table.first)[first.segment]
    return origin[piece] + (first.frame[piece] + place + 1) * area[piece]


@dataclass(frozen=True, eq=False)
class Track:
    """Pieces with equal `keys` join into one band. `look` gives a band's colour and its labels, longest first."""

    name: str
    keys: Sequence[NDArray[Any]]
    look: Callable[[int], tuple[str | None, Sequence[str]]]


def sample_track(pieces: BandPieces) -> Track:
    sample = pieces.column("sample")

    def look(n: int) -> tuple[str, list[str]]:
        if sample[n] == NO_SAMPLE:
            return style.MODALITY_COLOURS[Modality.PADDING], []
        return style.SAMPLE_COLOURS[sample[n] % 2], [f"sample {sample[n]}", str(sample[n])]

    return Track("sample", [sample], look)


def split_track(pieces: BandPieces) -> Track:
    split, splits = pieces.column("split"), pieces.layout.splits

    def look(n: int) -> tuple[str, list[str]]:
        mode, name = Mode(splits.mode[split[n]]), splits.name[split[n]] or f"split {split[n]}"
        return style.MODE_COLOURS[mode], [f"{name} · {mode.label}", mode.label]

    return Track("split", [split], look)


def modality_track(pieces: BandPieces) -> Track:
    kind = pieces.column("kind")

    def look(n: int) -> tuple[str, list[str]]:
        own = pieces.layout.kinds[kind[n]]
        colour = style.MODALITY_COLOURS[own.modality]
        if (number := own.camera) is not None:  # a rig has many, side by side, and its controls are paler
            alpha = (0.5 if own.context_name else 1) * (0.75 if number % 2 else 1)
            tint = style.hex_colour(round(255 - alpha * (255 - channel)) for channel in style.rgb(colour))
            return tint, [own.label, f"camera {number}", str(number)]
        return colour, [own.label, own.modality.label]

    return Track("modality", [pieces.column("sample"), kind, pieces.column("item")], look)


def rig_track(pieces: BandPieces) -> Track:
    """A name over each item's cameras, whose own bands may have room only for a number."""
    kind, item, sample = map(pieces.column, ("kind", "item", "sample"))
    kinds = pieces.layout.kinds
    numbers = ints([-1 if each.camera is None else each.camera for each in kinds])[kind]

    def look(n: int) -> tuple[str | None, list[str]]:
        if (first := kinds[kind[n]].camera) is None:
            return None, []
        title = kinds[kind[n]].context_name or "target"
        last = numbers[(item == item[n]) & (sample == sample[n])].max()
        own = f"cameras {first}–{last}" if last > first else f"camera {first}"
        return style.FAINT, [f"{title}: {own}", f"{title}: cameras", title]

    return Track("item", [sample, item, numbers >= 0], look)


def count_track(pieces: BandPieces) -> Track:
    """By segment, where a width says little: each segment's true length, whether or not all of it is in view.

    Two that take turns, and are too thin to label, share a band: "47 × (4 + 920)".
    """
    edges, modality = pieces.scale.segments, pieces.column("modality")
    first, last = find_run(edges, pieces.edges[[0, -1]] - [0, 1])
    edges = edges[first : last + 2]
    length, segment = np.diff(edges), find_run(edges, pieces.edges[:-1])
    thin = np.diff(pieces.scale.place(edges)) < _LEAST_FOR_A_LINE * pieces.tokens_a_pixel
    band, turns = _turns(
        length, thin, pieces.layout.segments.sample[find_run(pieces.layout.segments.start, edges[:-1])]
    )
    # Where segments crowd, a piece lies over several, and has no one count.
    alone = pieces.edges[1:] <= edges[segment + 1]

    def look(n: int) -> tuple[str, list[str]]:
        own = int(band[segment[n]])
        if own in turns:
            return style.FAINT, [f"{turns[own]:,} × ({length[own]:,} + {length[own + 1]:,})"]
        colour = style.translucent(style.MODALITY_COLOURS[Modality(modality[n])], 0.28)
        return colour, [pluralize(int(length[own]), "token"), f"{length[own]:,}"] if alone[n] else []

    return Track("tokens", [band[segment]], look)


def _turns(length: Ints, thin: Bools, sample: Ints) -> tuple[Ints, dict[int, int]]:
    """Each segment's band, as the number of its first segment; and how many pairs the shared bands hold."""
    band, turns = np.arange(len(length)), {}
    repeats = (length[2:] == length[:-2]) & (sample[2:] == sample[:-2]) & (thin[2:] | thin[1:-1])
    free = 0
    for start, stop in np.column_stack(true_runs(repeats))[:_EXACT_PIECES].tolist():
        start = max(start, free)
        if (pairs := (stop + 2 - start) // 2) >= 3:
            free = start + 2 * pairs
            band[start:free], turns[start] = start, pairs
    return band, turns


def frame_track(pieces: BandPieces) -> Track:
    kind, first = pieces.column("kind"), pieces.first.frame
    last = pieces.layout.tokens(pieces.edges[1:] - 1).frame

    def look(n: int) -> tuple[str | None, list[str]]:
        own = pieces.layout.kinds[kind[n]]
        if own.modality in UNFRAMED:
            return None, []
        numbers = f"{first[n]}–{last[n]}" if last[n] > first[n] else str(first[n])
        unit = (own.unit or "frame") + "s" * int(last[n] > first[n])
        colour = style.translucent(style.MODALITY_COLOURS[own.modality], 0.4 if first[n] % 2 else 0.65)
        return colour, [f"{unit} {numbers}", numbers]

    return Track("frame", [pieces.edges[:-1]], look)


def noise_track(pieces: BandPieces) -> Track:
    noisy = ~np.isnan(pieces.column("timestep")) | (pieces.column("loss") == Loss.MSE)
    state = np.where(pieces.column("modality") == Modality.PADDING, 2, noisy)
    looks = [(style.CLEAN, ["clean"]), (style.NOISY, ["noisy"]), (None, [])]
    return Track("clean or noisy", [pieces.column("sample"), state], lambda n: looks[state[n]])


def loss_track(pieces: BandPieces) -> Track:
    loss = pieces.column("loss")
    labels = {Loss.NONE: ["no loss"], Loss.CROSS_ENTROPY: ["cross-entropy", "CE"], Loss.MSE: ["MSE"]}
    return Track(
        "loss",
        [pieces.column("sample"), loss],
        lambda n: (style.LOSS_COLOURS.get(Loss(loss[n]), style.FAINT), labels[Loss(loss[n])]),
    )


def timestep_track(pieces: BandPieces) -> Track:
    timestep, table = pieces.column("timestep"), pieces.layout.segments
    largest = max(1.0, float(np.nanmax(np.abs(table.timestep), initial=0)))

    def look(n: int) -> tuple[str | None, list[str]]:
        if math.isnan(value := timestep[n]):
            return None, []
        colour = style.translucent(style.ACCENT, round(0.15 + 0.6 * abs(value) / largest, 2))
        return colour, [f"t = {value:g}", f"{value:.3g}", f"{value:.2f}".removeprefix("0")]

    return Track("timestep", [pieces.column("sample"), np.nan_to_num(timestep, nan=np.inf)], look)


def word_track(pieces: BandPieces, spell: Decode | None) -> tuple[BandPieces, Track]:
    """A band for each token that has room for a word, with pieces to match. The rest say how to read them."""
    room = np.diff(pieces.scale.place(pieces.edges)) / pieces.tokens_a_pixel
    length = np.diff(pieces.edges)
    roomy = room >= _LEAST_FOR_A_WORD * length
    piece, place = expand_runs(np.where(roomy, length, 1))
    edges = np.append(pieces.edges[piece] + place, pieces.edges[-1])
    words = spell(edges[:-1]) if spell else [""] * len(piece)

    def look(n: int) -> tuple[str | None, list[str]]:
        cut = [words[n][:size] + "…" for size in range(min(len(words[n]), 24) - 1, 0, -1)]
        return style.FAINT if words[n] else None, [words[n], *cut] if roomy[piece[n]] else ["zoom in to read"]

    keys = [np.where(roomy[piece], edges[:-1], -1), np.array([bool(word) for word in words])]
    return replace(pieces, edges=edges, first=pieces.layout.tokens(edges[:-1])), Track("word", keys, look)


def band_trace(
    pieces: BandPieces, track: Track, level: float, *, upright: bool = False, thickness: float = 0.86
) -> Json:
    """Bars at `level` on the other axis. The thinnest are widened and drawn last, so that none is lost."""
    first = run_starts(*track.keys)
    places = pieces.scale.place(pieces.edges[np.append(first, -1)])
    start, length = places[:-1], np.diff(places)
    pixels = length / pieces.tokens_a_pixel
    bars = []
    for n in np.argsort(pixels < _THINNEST, kind="stable"):
        colour, labels = track.look(first[n])
        if colour:
            label = next((text for text in labels if _fits(text, pixels[n])), "")
            size = max(float(length[n]), _THINNEST * pieces.tokens_a_pixel)
            base = min(start[n], places[-1] - size)
            bars.append((float(base), size, colour, style.plain(label), style.ink(colour), int(pixels[n] > 6)))
    bases, sizes, colours, labels, inks, outlines = map(list, zip(*bars, strict=True)) if bars else [[]] * 6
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
    return (
        trace
        | _INSIDE
        | {
            "text": labels,
            "textangle": -90 if upright else 0,
            "textfont": {"size": 11, "color": [each or style.SLATE for each in inks] if any(inks) else None},
        }
    )


def turned_labels(pieces: BandPieces, track: Track, level: float, depth: float, *, upright: bool = False) -> Json:
    """The shortest label of each band that is too narrow for it, written across a track that is `depth` pixels deep."""
    first = run_starts(*track.keys)
    places = pieces.scale.place(pieces.edges[np.append(first, -1)])
    pixels = np.diff(places) / pieces.tokens_a_pixel
    shortest = {n: own[-1] for n in np.flatnonzero(pixels >= _LEAST_FOR_A_LINE) if (own := track.look(first[n])[1])}
    turned = {n: label for n, label in shortest.items() if not _fits(label, pixels[n]) and _fits(label, depth + 6)}
    chosen, (along, across) = list(turned), ("y", "x") if upright else ("x", "y")
    return (
        _BARS
        | _INSIDE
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
        }
    )


def _fits(label: str, pixels: float) -> bool:
    return len(label) * _PIXELS_A_CHARACTER + (0 if len(label) == 1 else 4) <= pixels


def boundaries(pieces: BandPieces, column: str) -> list[float]:
    """Where the column changes; nothing if the lines would crowd."""
    edges = pieces.edges[run_starts(pieces.column(column))[1:]]
    return pieces.scale.place(edges).tolist() if len(edges) <= 64 else []
