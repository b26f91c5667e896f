"""The Run, Layout and Plan pages show one figure as "With loss"."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz.core.layout.naming import percent
from seqviz.core.layout.summary import sample_table
from seqviz.formats.opening import as_batch, make_context
from seqviz.ui.views.layout import token_summary


@st.composite
def padded_rows(draw):
    """Rows of 12 slots, padded on either side, whose padding may have labels."""
    rows, is_left = [], draw(st.booleans())
    for length in draw(st.lists(st.integers(2, 12), min_size=1, max_size=4)):
        ids, padding = list(range(3, 3 + length)), [0] * (12 - length)
        ids = padding + ids if is_left else ids + padding
        labels = [token if draw(st.booleans()) else -100 for token in ids]
        rows.append({"input_ids": ids, "attention_mask": [int(token != 0) for token in ids], "labels": labels})
    return rows


def assert_all_show(rows, with_loss, tokens):
    tensors = {key: torch.tensor([row[key] for row in rows]) for key in rows[0]}
    batch = as_batch(tensors, {"pad_token_id": 0}, make_context())
    assert token_summary(batch.layout)["With loss"] == percent(with_loss, tokens)
    assert sum(sample_table(batch.layout, 100)["with loss"]) == with_loss
    for result in (seqviz.scan([tensors], {"pad_token_id": 0}), seqviz.plan(batch), seqviz.plan(rows)):
        assert result.to_dict()["loss_share"] == pytest.approx(with_loss / tokens)


def test_labels_on_padding_do_not_take_the_share_past_all_tokens():
    rows = [list(range(3, 15)), [3, 4] + [0] * 10, [3, 4] + [0] * 10]
    rows = [{"input_ids": ids, "attention_mask": [int(token != 0) for token in ids], "labels": ids} for ids in rows]
    assert_all_show(rows, 11 + 2 + 2, 16)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(padded_rows())
def test_run_layout_and_plan_agree_with_a_count_by_hand(rows):
    with_loss = sum(row["attention_mask"][n] and row["labels"][n + 1] != -100 for row in rows for n in range(11))
    assert_all_show(rows, with_loss, sum(sum(row["attention_mask"]) for row in rows))
