"""The quick forms of NumPy's functions."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from seqviz.core.run_lengths import ints, is_any_of, rolled, runs_to_flags


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 9), max_size=9), st.lists(st.integers(0, 9), max_size=7), st.integers(-12, 12))
def test_the_quick_forms_give_what_numpy_does(values, others, by):
    values, others = ints(values), ints(others)
    assert is_any_of(values, others).tolist() == np.isin(values, others).tolist()
    assert rolled(values, by).tolist() == np.roll(values, by).tolist()
    for starts, stops in (np.sort(np.resize(values, (3, 2)), axis=None).reshape(3, 2).T, (others, others + 2)):
        inside = [any(start <= n < stop for start, stop in zip(starts, stops, strict=True)) for n in range(11)]
        assert runs_to_flags(starts, stops, 11).tolist() == inside
