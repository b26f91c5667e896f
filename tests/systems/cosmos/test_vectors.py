import numpy as np
import pytest

import seqviz
from tests.support import DEVICES, as_strings, vectors


@pytest.mark.parametrize("device", DEVICES)
@vectors("packing")
def test_config_packs_as_the_original_does(case, device):
    assert seqviz.pack(case["input"], device=device).to_dict() == case["expected"]


@vectors("packing")
def test_views_read_the_same_facts_as_the_tensors_hold(case):
    layout, expected = seqviz.pack(case["input"]).layout, case["expected"]
    tokens = layout.tokens(np.arange(layout.length))
    assert layout.positions(tokens).tolist() == np.atleast_2d(expected["position_ids"]).tolist()
    assert layout.token_ids(tokens)[expected["text_indexes"]].tolist() == expected["text_ids"]
    labels = layout.token_labels(tokens)
    assert np.flatnonzero(labels != -100).tolist() == (expected["ce_loss_indexes"] or [])
    assert labels[labels != -100].tolist() == (expected["label_ids"] or [])


@vectors("masks")
def test_declared_mask(case):
    mask = seqviz.Mask.from_splits(**case["input"])
    assert as_strings(mask.dense()) == case["expected"]
    assert mask.count() == "".join(case["expected"]).count("1")
