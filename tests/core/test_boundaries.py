"""Boundaries, runs of flags and keys per query, against plain loops and dense masks."""

import doctest
from itertools import groupby

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from seqviz.core import run_lengths
from seqviz.core.layout import boundaries
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.masks import Mask
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.run_lengths import ints, true_runs

# Each sample is a list with a flag for each token, which is true for padding.
SAMPLES = st.lists(st.lists(st.booleans(), max_size=5), max_size=6)


def test_the_examples_in_the_docstrings_are_true():
    for module in (boundaries, run_lengths):
        result = doctest.testmod(module)
        assert result.attempted and not result.failed


@given(SAMPLES)
def test_every_form_describes_the_same_samples(samples):
    lengths = [len(sample) for sample in samples]
    owners = [number for number, sample in enumerate(samples) for _ in sample]
    found = Boundaries.from_lengths(lengths)

    assert found.lengths.tolist() == lengths
    assert found.sample_of_token.tolist() == found.sample_at(range(len(owners))).tolist() == owners
    assert found.flags.tolist() == [place == 0 for length in lengths for place in range(length)]
    for rebuilt in (Boundaries.from_flags(found.flags), Boundaries.from_starts(found.offsets[::-1], found.length)):
        assert rebuilt.lengths.tolist() == [length for length in lengths if length]


def test_tokens_before_the_first_start_have_no_sample():
    assert Boundaries(ints([2]), 4).sample_of_token.tolist() == [-1, -1, 0, 0]
    assert Boundaries(ints([]), 2).sample_of_token.tolist() == [-1, -1]


@given(SAMPLES)
def test_padding_is_trimmed_from_both_ends_of_each_sample(samples):
    expected, start = [], 0
    for sample in samples:
        real = [start + place for place, is_padding in enumerate(sample) if not is_padding]
        if real:
            expected.append((real[0], real[-1] + 1))
        start += len(sample)
    padding = np.array([flag for sample in samples for flag in sample], dtype=bool)

    starts, stops = Boundaries.from_lengths([len(sample) for sample in samples]).without_padding(*true_runs(~padding))

    assert list(zip(starts.tolist(), stops.tolist(), strict=True)) == expected


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 1)), max_size=20))
def test_true_runs_end_where_the_flag_or_the_group_changes(tokens):
    expected, start = [], 0
    for (flag, _), run in groupby(tokens):
        stop = start + len(list(run))
        if flag:
            expected.append((start, stop))
        start = stop

    starts, stops = true_runs(np.array([flag for flag, _ in tokens], dtype=bool), ints([group for _, group in tokens]))

    assert list(zip(starts.tolist(), stops.tolist(), strict=True)) == expected


@given(st.integers(0, 1000), st.lists(st.integers(0, 8), max_size=12))
def test_keys_per_query_are_the_row_sums_of_the_dense_mask(seed, queries):
    dense = np.random.default_rng(seed).random((9, 9)) < 0.5
    mask = Mask.from_dense(dense)

    assert keys_per_query(mask).tolist() == dense.sum(axis=1).tolist()
    assert keys_per_query(mask, ints(queries)).tolist() == dense[queries].sum(axis=1).tolist()
    assert keys_per_query(mask, ints(queries), (2, 7)).tolist() == dense[queries, 2:7].sum(axis=1).tolist()
