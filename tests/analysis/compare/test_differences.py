from itertools import groupby

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.differences import DifferingKeys, difference_after, difference_before
from seqviz.analysis.compare.switches import switched, switches
from seqviz.figures.kit.picture import follow
from seqviz.figures.views.comparison import SideBySide
from tests import strategies
from tests.support import SAMPLES


def runs_of_dense_masks(comparison):
    union = comparison.matching.union
    dense = []
    for runs, mask in ((union.in_a, comparison.masks.a), (union.in_b, comparison.masks.b)):
        index, found = runs.find(np.arange(union.layout.length))
        index = np.where(found, index, 0)
        dense.append(mask.dense().numpy()[np.ix_(index, index)] & np.outer(found, found))
    for query, row in enumerate(dense[0].astype(int) - dense[1]):
        for sign, keys in groupby(range(len(row)), row.__getitem__):
            if sign:
                keys = list(keys)
                yield DifferingKeys(query, keys[0], len(keys), "A" if sign > 0 else "B")


@settings(max_examples=25)
@given(strategies.configs(), strategies.configs(), st.data())
def test_steps_visit_the_runs_of_the_dense_difference_in_order(a, b, data):
    comparison = Comparison(seqviz.pack(a), seqviz.pack(b))
    runs = [None, *runs_of_dense_masks(comparison), None]
    assert comparison.first_difference == runs[1]
    if runs[1]:
        sides = SideBySide(comparison, ("a", "b"))
        for n in {1, len(runs) - 2, data.draw(st.integers(1, len(runs) - 2))}:
            here = (comparison.masks, runs[n].query, runs[n].key)
            assert (difference_before(*here), difference_after(*here)) == (runs[n - 1], runs[n + 1])
            for by_segment in (False, True):
                start, stop = follow(sides.around(runs[n].query, by_segment), sides.knots[0], sides.knots[2])
                assert start <= runs[n].query < stop


def test_another_order_names_two_tokens_that_change_places():
    a = seqviz.pack(SAMPLES / "tiny-video-with-actions.yaml")
    b = switched(a, switches(a)["supertokens"].overrides(""), "b")
    (sentence,) = (change.sentence for change in Comparison(a, b).changes if change.subject == "order")
    assert "video frame" in sentence and "comes before sample 0 · action step 0" in sentence
