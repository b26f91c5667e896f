import numpy as np
import pytest

import seqviz
from seqviz.core.layout import Document, Kind, Modality, Mode, Segment, Split, build_layout
from seqviz.figures.views.row_grid import PADDING_FILL, RowGrid, padding_overview, rows_figure


def padded(mode, samples):
    return RowGrid.of(seqviz.pack({"layout": "tokens", "options": {"mode": mode}, "samples": samples}).layout)


def padding_bars(figure):
    """(row, first slot, length)."""
    bars = [trace for trace in figure.data if trace.type == "bar" and isinstance(trace.marker.color, tuple)]
    return [
        (row, base + 0.5, length)
        for bar in bars
        for row, base, length, colour in zip(bar.y, bar.base, bar.x, bar.marker.color, strict=True)
        if colour == PADDING_FILL
    ]


@pytest.mark.parametrize(("mode", "expected"), [("right_padded", (1, 2, 3)), ("left_padded", (1, 0, 3))])
def test_padding_is_drawn_where_it_lies(mode, expected):
    assert padding_bars(rows_figure(padded(mode, [{"prompt": 5}, {"prompt": 2}]), range(2))) == [expected]


def test_rows_may_be_ragged_or_empty_and_cut_through_segments():
    sound = Split(Mode.CAUSAL, [Segment(Kind(Modality.SOUND, "sound"), 4)])
    padding = Split(Mode.PADDING, [Segment(Kind(Modality.PADDING, "padding"), 5)])
    rows = RowGrid.of(build_layout([Document([sound, padding, sound])], row_lens=[6, 0, 7, 0]))
    assert rows.padding.tolist() == [2, 0, 3, 0]
    assert padding_bars(rows_figure(rows, range(4))) == [(0, 4, 2), (2, 0, 3)]


def test_one_pad_in_a_long_row_stays_visible():
    rows = padded("right_padded", [{"prompt": 100_000}, {"prompt": 99_999}])
    ((_, _, length),) = padding_bars(rows_figure(rows, range(2), width=500))
    assert length >= rows.width / 500


def test_many_rows_make_small_and_exact_pictures():
    rows = padded("right_padded", [{"prompt": 40, "repeat": 50_500}, {"prompt": 10, "repeat": 49_500}])
    shown = range(99_992, 100_000)
    overview, figure = padding_overview(rows, shown), rows_figure(rows, shown)
    assert np.asarray(overview.data[0].y).tolist() == [0] * 50 + [0.375] + [0.75] * 49
    assert padding_bars(figure) == [(row, 10, 30) for row in shown]
    assert len(overview.to_json()) + len(figure.to_json()) < 30_000
