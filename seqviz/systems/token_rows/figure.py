"""Token rows end to end: prompts and answers, above their targets."""

import numpy as np

from seqviz.core.layout import Layout, Loss, Modality
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.text import ANSWER
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Bools, Ints, find_run, ints, kept_before
from seqviz.figures.kit import bands, style
from seqviz.figures.kit.picture import Json, Picture, edges_for, fixed_legend, legend_entries, panel, token_axis
from seqviz.figures.views.tracks import LEFT, RIGHT
from seqviz.systems.token_rows.window import TokenRowsBatch

_ANSWER = style.MODALITY_COLOURS[Modality.TEXT]
_PROMPT, _IGNORED = "#bfdaee", "#dfe2e8"
_TARGET = style.LOSS_COLOURS[Loss.CROSS_ENTROPY]
_LANE, _TOP, _AXIS, _LEGEND = 62, 30, 46, 34
_CELL_PIXELS, _MOST_ROWS, _SHADES = 12, 70, 16
_MOST_FRAMES = 200


def rows_picture(batch: TokenRowsBatch, span: Span, width: int, chosen: int | None = None) -> Picture:
    """Tokens get a cell each, with their ids, where there is room. `chosen` is a sample to frame."""
    layout, pixels = batch.layout, width - LEFT - RIGHT
    first, last = layout.segments.sample[find_run(layout.segments.start, [span[0], span[1] - 1])]
    crowded, cells = last - first >= _MOST_ROWS, (span[1] - span[0]) * _CELL_PIXELS <= pixels
    pieces = bands.BandPieces.of(layout, span, pixels)
    if crowded or cells:
        edges = edges_for(span, pixels // 4)
        pieces = bands.BandPieces(layout, edges, layout.tokens(edges[:-1]), pieces.tokens_a_pixel)
    if crowded and not cells:
        tracks = [_group_track(pieces, batch.first_row), *_share_tracks(pieces)]
    else:
        tracks = [_row_track(pieces, batch), *_token_tracks(pieces, cells)]
    origin = f", from the start of row {batch.first_row}" if batch.first_row else ""
    inner = _LANE * len(tracks)
    changed = [row - batch.first_row for row in batch.changed]
    figure = style.base_layout(_TOP + inner + _AXIS + _LEGEND) | {
        "width": width,
        "margin": {"l": LEFT, "r": RIGHT, "t": _TOP, "b": _AXIS + _LEGEND, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-_AXIS / inner),
        "xaxis": token_axis(span, pixels) | {"title": {"text": f"token index{origin}", "standoff": 4}},
        "yaxis": {
            "range": [len(tracks) - 0.5, -0.5],
            "tickvals": list(range(len(tracks))),
            "ticktext": [f"{track.name}  " for track in tracks],
            "fixedrange": True,
            "showgrid": False,
            "automargin": False,
        },
        "shapes": _frames(layout, [] if chosen is None else [chosen], span, style.ACCENT)
        + _frames(layout, changed, span, style.FAULT),
    }
    legend = [("prompt", _PROMPT), ("answer", _ANSWER), ("target", _TARGET), (f"{IGNORE}: ignored", _IGNORED)]
    legend += [("changed after hashing", style.FAULT)] * bool(changed)
    own = panel(layout, "x", "y", ints([0, layout.length]), edges_for(span, pixels))
    own["segments"]["sample"] = [batch.first_row + sample for sample in own["segments"]["sample"]]
    data = [bands.band_trace(pieces, track, level) for level, track in enumerate(tracks)]
    for trace in data[1:] if crowded and not cells else ():
        # A seam between two shades would read as the end of a row.
        trace["marker"]["line"]["width"] = 0
    return Picture(data + legend_entries(legend), figure, [own])


def _row_track(pieces: bands.BandPieces, batch: TokenRowsBatch) -> bands.Track:
    row = batch.first_row + pieces.column("sample")
    changed = np.isin(row, batch.changed)

    def look(n: int) -> tuple[str, list[str]]:
        names = [f"row {row[n]}", str(row[n])]
        return (
            (style.FAULT, [f"row {row[n]} was changed", *names])
            if changed[n]
            else (style.SAMPLE_COLOURS[row[n] % 2], names)
        )

    return bands.Track("row", [row], look)


def _token_tracks(pieces: bands.BandPieces, cells: bool) -> list[bands.Track]:
    layout = pieces.layout
    answers = _are_answers(layout, pieces.column("kind"))
    keys = [pieces.edges[:-1]] if cells else [pieces.column("sample"), answers]
    ids = layout.token_ids(pieces.first) if cells else None

    def source(n: int) -> tuple[str, list[str]]:
        colour, name = (_ANSWER, "answer") if answers[n] else (_PROMPT, "prompt")
        return colour, [name if ids is None else str(ids[n])]

    def target(n: int) -> tuple[str, list[str]]:
        return (_TARGET, source(n)[1]) if answers[n] else (_IGNORED, [str(IGNORE)])

    return [bands.Track("input_ids", keys, source), bands.Track("target_ids", keys, target)]


def _group_track(pieces: bands.BandPieces, first_row: int) -> bands.Track:
    """Rows that are too many to tell apart, in tens, hundreds or thousands."""
    row = first_row + pieces.column("sample")
    size = 10 ** len(str((row[-1] - row[0]) // 25))
    first, end = row - row % size, first_row + pieces.layout.sample_count

    def look(n: int) -> tuple[str, list[str]]:
        names = f"{first[n]}–{min(first[n] + size, end) - 1}"
        return style.SAMPLE_COLOURS[first[n] // size % 2], [f"rows {names}", names, str(first[n])]

    return bands.Track("row", [first], look)


def _share_tracks(pieces: bands.BandPieces) -> list[bands.Track]:
    """Shaded by each piece's share of answer tokens. Taking its first token would make stray stripes."""
    table = pieces.layout.segments
    answers = _are_answers(pieces.layout, table.kind)
    before = kept_before(table.start[answers], table.length[answers], pieces.edges)
    share = np.round(_SHADES * np.diff(before) / np.diff(pieces.edges)) / _SHADES

    def track(name: str, none: str, full: str) -> bands.Track:
        mixed = np.add(style.rgb(none), np.outer(share, np.subtract(style.rgb(full), style.rgb(none))))
        return bands.Track(name, [share], lambda n: (style.hex_colour(map(int, mixed[n])), []))

    return [track("input_ids", _PROMPT, _ANSWER), track("target_ids", _IGNORED, _TARGET)]


def _are_answers(layout: Layout, kinds: Ints) -> Bools:
    return np.array([kind == ANSWER for kind in layout.kinds])[kinds]


def _frames(layout: Layout, samples: list[int], span: Span, colour: str) -> list[Json]:
    """A frame keeps its line however thin the row is, so that none is lost in a long tape."""
    edges, rows = layout.sample_runs[0], ints(samples)
    rows = rows[(edges[rows] < span[1]) & (edges[rows + 1] > span[0])]
    look = {"type": "rect", "yref": "y domain", "y0": 0, "y1": 1, "line": {"color": colour, "width": 2.5}}
    return [
        look | {"x0": float(edges[row]) - 0.5, "x1": float(edges[row + 1]) - 0.5}
        for row in rows[:: 1 + len(rows) // _MOST_FRAMES]
    ]
