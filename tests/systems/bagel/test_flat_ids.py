from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqviz import SeqvizError
from seqviz.bagel import get_flattened_position_ids_extrapolate, get_flattened_position_ids_interpolate
from seqviz.systems.bagel.figure import flat_ids_figure
from seqviz.systems.bagel.flat_ids import IdGrid


def test_extrapolated_ids_count_rows_of_the_table():
    ids = get_flattened_position_ids_extrapolate(28, 45, 14, 70)
    assert ids.dtype == torch.int64
    assert ids.tolist() == [0, 1, 2, 70, 71, 72]


@pytest.mark.parametrize("rows", [1, 25, 49, 50, 55, 70, 90])
def test_interpolated_ids_are_exact_where_floats_are_not(rows):
    expected = [int(Fraction(row, rows) * 70) * 70 + column for row in range(rows) for column in (0, 35)]
    assert get_flattened_position_ids_interpolate(rows * 14, 28, 14, 70).tolist() == expected


@pytest.mark.parametrize("arguments", [(13, 14, 14, 70), (14, 14, 0, 70), (14, 14, 14, -1), (14.5, 14, 14, 70)])
def test_bad_sizes_are_refused(arguments):
    with pytest.raises(SeqvizError):
        get_flattened_position_ids_extrapolate(*arguments)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 8), st.booleans())
def test_table_uses_match_a_count_of_the_ids(height, width, side, interpolate):
    grid = IdGrid(height, width, side, interpolate)
    counts = Counter(grid.ids(np.arange(height), np.arange(width)).ravel().tolist())
    assert grid.uses().ravel().tolist() == [counts[entry] for entry in range(side**2)]
    outside = sum(count for entry, count in counts.items() if entry >= side**2)
    assert grid.faults() == (outside, sum(count for entry, count in counts.items() if entry < side**2 and count > 1))


def heatmaps(grid):
    return [np.asarray(trace.z) for trace in flat_ids_figure(grid).data if trace.type == "heatmap"]


def test_the_picture_puts_extrapolated_beside_interpolated():
    assert [each.tolist() for each in heatmaps(IdGrid(2, 2, 8, False))] == [[[0, 1], [8, 9]], [[0, 4], [32, 36]]]


def test_the_picture_marks_the_patches_that_share_an_id():
    red = heatmaps(IdGrid(2, 3, 2, False))[1]
    assert (~np.isnan(red)).tolist() == [[False, False, True], [True, False, True]]


def test_a_huge_image_makes_a_small_picture():
    assert max(each.size for each in heatmaps(IdGrid(10_000, 10_000, 64, True))) <= 128**2
