"""Draws token rows end to end, in three tracks: the rows, their `input_ids` and their `target_ids`.

How much detail is drawn depends on the zoom. From near, every token has a cell with its id. From further away, a prompt
or an answer is one band. When the rows are too many to tell apart, a shade gives the share of answer tokens.
"""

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

_PROMPT_COLOUR = "#bfdaee"
_ANSWER_COLOUR = style.MODALITY_COLOURS[Modality.TEXT]
_TARGET_COLOUR = style.LOSS_COLOURS[Loss.CROSS_ENTROPY]
_IGNORED_COLOUR = "#dfe2e8"
# In pixels.
_TRACK_HEIGHT = 62
_TOP_MARGIN = 30
_AXIS_HEIGHT = 46
_LEGEND_HEIGHT = 34
_MIN_CELL_WIDTH = 12
_MIN_PIECE_WIDTH = 4

_MAX_SEPARATE_ROWS = 70
_MAX_ROW_GROUPS = 25
_SHADES = 16
_MAX_OUTLINES = 200


def rows_picture(batch: TokenRowsBatch, span: Span, width: int, selected_sample: int | None = None) -> Picture:
    """Draw the tokens in `span`, `width` pixels wide. The selected sample and any changed rows get an outline."""
    layout = batch.layout
    plot_width = width - LEFT - RIGHT
    data = _track_traces(batch, span, plot_width)
    track_names = ["row", "input_ids", "target_ids"]
    plot_height = _TRACK_HEIGHT * len(track_names)
    axis_title = f"token index, from the start of row {batch.first_row}" if batch.first_row else "token index"

    selected_samples = [] if selected_sample is None else [selected_sample]
    changed_samples = [row - batch.first_row for row in batch.changed]
    figure_layout = style.base_layout(_TOP_MARGIN + plot_height + _AXIS_HEIGHT + _LEGEND_HEIGHT) | {
        "width": width,
        "margin": {"l": LEFT, "r": RIGHT, "t": _TOP_MARGIN, "b": _AXIS_HEIGHT + _LEGEND_HEIGHT, "autoexpand": False},
        "barmode": "overlay",
        "legend": fixed_legend(-_AXIS_HEIGHT / plot_height),
        "xaxis": token_axis(span, plot_width) | {"title": {"text": axis_title, "standoff": 4}},
        "yaxis": {
            "range": [len(track_names) - 0.5, -0.5],
            "tickvals": list(range(len(track_names))),
            "ticktext": [f"{name}  " for name in track_names],
            "fixedrange": True,
            "showgrid": False,
            "automargin": False,
        },
        "shapes": [
            *_outlines(layout, selected_samples, span, style.ACCENT),
            *_outlines(layout, changed_samples, span, style.FAULT),
        ],
    }
    legend = [
        ("prompt", _PROMPT_COLOUR),
        ("answer", _ANSWER_COLOUR),
        ("target", _TARGET_COLOUR),
        (f"{IGNORE}: ignored", _IGNORED_COLOUR),
    ]
    if changed_samples:
        legend.append(("changed after hashing", style.FAULT))

    # The hover text should give a row's number in the file, not its number in the window.
    hover_panel = panel(layout, "x", "y", ints([0, layout.length]), edges_for(span, plot_width))
    hover_panel["segments"]["sample"] = [batch.first_row + sample for sample in hover_panel["segments"]["sample"]]
    return Picture(data + legend_entries(legend), figure_layout, [hover_panel])


def _track_traces(batch: TokenRowsBatch, span: Span, plot_width: int) -> list[Json]:
    """Return the traces of the three tracks, in as much detail as there is room for."""
    layout = batch.layout
    start, stop = span
    first_sample, last_sample = layout.segments.sample[find_run(layout.segments.start, [start, stop - 1])]
    too_many_rows = last_sample - first_sample >= _MAX_SEPARATE_ROWS
    cell_per_token = (stop - start) * _MIN_CELL_WIDTH <= plot_width

    pieces = bands.BandPieces.of(layout, span, plot_width)
    if too_many_rows or cell_per_token:
        # Cut the view into even pieces, instead of at every prompt and answer.
        edges = edges_for(span, plot_width // _MIN_PIECE_WIDTH)
        pieces = bands.BandPieces(layout, edges, layout.tokens(edges[:-1]), pieces.tokens_per_pixel)

    is_shaded = too_many_rows and not cell_per_token
    if is_shaded:
        tracks = [_row_group_track(pieces, batch.first_row), *_shaded_tracks(pieces)]
    else:
        tracks = [_row_track(pieces, batch), *_token_tracks(pieces, cell_per_token)]
    traces = [bands.band_trace(pieces, track, level) for level, track in enumerate(tracks)]
    if is_shaded:
        # A line between two shades would read as the end of a row.
        for trace in traces[1:]:
            trace["marker"]["line"]["width"] = 0
    return traces


def _row_track(pieces: bands.BandPieces, batch: TokenRowsBatch) -> bands.Track:
    rows = batch.first_row + pieces.column("sample")
    is_changed = np.isin(rows, batch.changed)

    def colour_and_labels(piece: int) -> tuple[str, list[str]]:
        row = rows[piece]
        labels = [f"row {row}", str(row)]
        if is_changed[piece]:
            return style.FAULT, [f"row {row} was changed", *labels]
        return style.SAMPLE_COLOURS[row % 2], labels

    return bands.Track("row", [rows], colour_and_labels)


def _token_tracks(pieces: bands.BandPieces, cell_per_token: bool) -> list[bands.Track]:
    is_answer = _is_answer(pieces.layout, pieces.column("kind"))
    # Neighbouring pieces with equal keys join into one band.
    keys = [pieces.edges[:-1]] if cell_per_token else [pieces.column("sample"), is_answer]
    ids = pieces.layout.token_ids(pieces.first) if cell_per_token else None

    def label(piece: int) -> str:
        if ids is not None:
            return str(ids[piece])
        return "answer" if is_answer[piece] else "prompt"

    def input_look(piece: int) -> tuple[str, list[str]]:
        return _ANSWER_COLOUR if is_answer[piece] else _PROMPT_COLOUR, [label(piece)]

    def target_look(piece: int) -> tuple[str, list[str]]:
        if is_answer[piece]:
            return _TARGET_COLOUR, [label(piece)]
        return _IGNORED_COLOUR, [str(IGNORE)]

    return [bands.Track("input_ids", keys, input_look), bands.Track("target_ids", keys, target_look)]


def _row_group_track(pieces: bands.BandPieces, first_row: int) -> bands.Track:
    """Group rows that are too many to tell apart into tens, hundreds, thousands and so on."""
    rows = first_row + pieces.column("sample")
    # The smallest power of ten that makes few enough groups.
    group_size = 10 ** len(str((rows[-1] - rows[0]) // _MAX_ROW_GROUPS))
    group_starts = rows - rows % group_size
    end_row = first_row + pieces.layout.sample_count

    def colour_and_labels(piece: int) -> tuple[str, list[str]]:
        start = group_starts[piece]
        numbers = f"{start}–{min(start + group_size, end_row) - 1}"
        return style.SAMPLE_COLOURS[start // group_size % 2], [f"rows {numbers}", numbers, str(start)]

    return bands.Track("row", [group_starts], colour_and_labels)


def _shaded_tracks(pieces: bands.BandPieces) -> list[bands.Track]:
    """Shade every piece by its share of answer tokens. Colouring it by its first token would make false stripes."""
    segments = pieces.layout.segments
    is_answer = _is_answer(pieces.layout, segments.kind)
    answer_tokens_before = kept_before(segments.start[is_answer], segments.length[is_answer], pieces.edges)
    answer_share = np.round(_SHADES * np.diff(answer_tokens_before) / np.diff(pieces.edges)) / _SHADES

    def track(name: str, prompt_colour: str, answer_colour: str) -> bands.Track:
        prompt_rgb, answer_rgb = np.array(style.rgb(prompt_colour)), np.array(style.rgb(answer_colour))
        blended = prompt_rgb + np.outer(answer_share, answer_rgb - prompt_rgb)  # [pieces, 3]
        return bands.Track(name, [answer_share], lambda piece: (style.hex_colour(map(int, blended[piece])), []))

    return [track("input_ids", _PROMPT_COLOUR, _ANSWER_COLOUR), track("target_ids", _IGNORED_COLOUR, _TARGET_COLOUR)]


def _is_answer(layout: Layout, kind_indexes: Ints) -> Bools:
    return np.array([kind == ANSWER for kind in layout.kinds])[kind_indexes]


def _outlines(layout: Layout, samples: list[int], span: Span, colour: str) -> list[Json]:
    """Outline those of the samples that are in view. The line stays visible however thin a sample is drawn."""
    edges, indexes = layout.sample_runs[0], ints(samples)
    in_view = indexes[(edges[indexes] < span[1]) & (edges[indexes + 1] > span[0])]
    step = 1 + len(in_view) // _MAX_OUTLINES
    rectangle = {"type": "rect", "yref": "y domain", "y0": 0, "y1": 1, "line": {"color": colour, "width": 2.5}}
    return [
        rectangle | {"x0": float(edges[sample]) - 0.5, "x1": float(edges[sample + 1]) - 0.5}
        for sample in in_view[::step]
    ]
