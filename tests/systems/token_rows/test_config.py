import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz import token_rows as tr
from seqviz.figures.kit import style
from seqviz.formats.safe_writing import safetensors_bytes
from seqviz.systems.token_rows.figure import rows_picture
from tests.support import DEVICES, SAMPLES

ids = st.lists(st.integers(0, 99), min_size=1, max_size=4)
samples = st.lists(st.fixed_dictionaries({"prompt": ids, "answer": ids, "repeat": st.integers(1, 3)}), min_size=1)


def packed(*samples, **options):
    return seqviz.pack({"layout": "token_rows", "samples": list(samples), "options": options})


@settings(max_examples=40)
@given(samples)
def test_the_layout_says_what_the_training_rows_say(samples):
    batch = packed(*samples)
    pairs = [(sample["prompt"], sample["answer"]) for sample in samples for _ in range(sample["repeat"])]
    rows = batch.to_dict()["training_rows"]
    assert [(row["prompt_ids"], row["answer_ids"]) for row in rows] == pairs
    for layout in (batch.layout, tr.as_batch(tr.TokenRows.from_pairs(pairs)).layout):
        tokens = layout.tokens(np.arange(layout.length))
        assert layout.token_ids(tokens).tolist() == [n for row in rows for n in row["input_ids"]]
        assert layout.token_labels(tokens).tolist() == [n for row in rows for n in [*row["target_ids"][1:], -100]]
        assert layout.positions(tokens)[0].tolist() == [n for row in rows for n in range(len(row["input_ids"]))]
    causal = [torch.ones(len(row["input_ids"]), len(row["input_ids"])).tril() for row in rows]
    assert torch.equal(batch.mask().dense(), torch.block_diag(*causal).bool())
    assert batch.as_file.changed_rows() == []


@pytest.mark.parametrize("device", DEVICES)
def test_a_configs_tensors_are_a_token_row_file(tmp_path, device):
    batch = seqviz.pack(SAMPLES / "token-rows-prompts-and-answers.yaml", device)
    assert {tensor.device.type for tensor in batch.tensors().values()} == {device}
    (tmp_path / "a").write_bytes(safetensors_bytes(batch.tensors(), batch.metadata()))
    tr.save_rows(batch.rows, tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert seqviz.pack(tmp_path / "a").to_dict()["token_ids"] == batch.to_dict()["token_ids"]


def test_corrected_prompts_take_the_place_of_the_prompts():
    rows = [{"prompt": [1, 2], "answer": [3], "corrected_prompt": [9]}, {"prompt": [4], "answer": [5]}]
    layout = packed(*rows, use_corrected_prompts=True).layout
    assert layout.token_ids(layout.tokens(np.arange(layout.length))).tolist() == [9, 3, 4, 5]
    first, second = packed(*rows).to_dict()["training_rows"]
    assert (first["corrected_target_ids"], "corrected_input_ids" in second) == ([-100, 3], False)


def test_given_digests_are_carried():
    digests = {"prompt_sha256": "AB" * 32, "authority_sha256": ["cd" * 32, "ef" * 32]}
    data = packed({"prompt": 1, "answer": 1}, {"prompt": 1, "answer": 1, "repeat": 2, **digests}).to_dict()
    assert data["prompt_sha256"][1:] == ["ab" * 32] * 2
    assert (data["row_authority_index"], data["authority_sha256"][1]) == ([0, 1, 1], digests["authority_sha256"])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": 0, "answer": 1}, r"samples\[1\]\.prompt: it has no tokens"),
        ({"prompt": 1, "answer": 1, "task_intent_targets": [1]}, r"samples\[1\]\.task_intent_targets"),
        ({"prompt": 1, "answer": 1, "window_sha256": "abcd"}, "64 hex digits"),
        ({"prompt": 1, "answer": 1, "file": "/etc/rows"}, "unknown key"),
        ({"prompt": 10**9, "answer": 1}, "over the limit"),
        ({"prompt": 1, "answer": 1, "corrected_prompt": 10**9}, "over the limit"),
    ],
)
def test_refusals_name_their_place(row, message):
    with pytest.raises(SeqvizError, match=message):
        packed({"prompt": 1, "answer": 1}, row)


def test_a_tampered_row_is_named_and_drawn_in_red():
    batch = seqviz.pack(SAMPLES / "token-rows-changed-row.yaml")
    assert [(finding.severity, finding.tokens) for finding in batch.findings] == [("error", tuple(range(13, 21)))]
    rows, inputs, targets, *_ = rows_picture(batch, (0, 28), 1150).figure().data
    assert [colour == style.FAULT for colour in rows.marker.color] == [False, False, True, False]
    assert inputs.text[13:21] == ("101", "47", "830", "199", "912", "61", "155", "2")
    assert targets.text[13:21] == ("-100",) * 5 + ("61", "155", "2")


def test_a_crowded_tape_is_shaded_by_its_share_of_answers():
    batch = packed({"prompt": 3, "answer": 1, "repeat": 2_540}, {"prompt": 1, "answer": 3, "repeat": 2_540})
    targets = rows_picture(batch, (0, batch.layout.length), 1150).figure().data[2]
    assert targets.x == (10_160, 10_160)
    assert sum(style.rgb(targets.marker.color[0])) > sum(style.rgb(targets.marker.color[1]))


def test_the_tape_is_as_small_at_ten_million_tokens_as_at_ten_thousand():
    def bars(repeat):
        batch = packed({"prompt": 70, "answer": 30, "repeat": repeat})
        return sum(len(trace["x"]) for trace in rows_picture(batch, (0, batch.layout.length), 1150).data)

    assert max(bars(100), bars(100_000)) < 1_200
