"""A verdict says what it covers."""

import json

import numpy as np
import pytest
import torch

import seqviz
from seqviz import SeqvizError
from seqviz.checks.catalog import all_rules
from seqviz.checks.rules.streams import RULES_FOR_STREAMS
from seqviz.ui.gallery import samples
from tests.checks import builders as make

HEALTHY = make.without(make.by_positions([[6, 4, 5]]), "context")
CROSSING = make.changed(HEALTHY, "labels", (0, 6), make.BOS)
PADDED = make.padded([8, 5, 6])
TWICE = {"labels": PADDED["labels"].roll(-1, 1).index_fill(1, torch.tensor([7]), -100)}
UNKNOWN = {"x": PADDED["input_ids"], "y": TWICE["labels"], "m": PADDED["attention_mask"]}


def errors(findings):
    return [(each.rule, each.row) for each in findings if each.severity == "error"]


def saved(value, tmp_path):
    torch.save(value, tmp_path / "batch.pt")
    return tmp_path / "batch.pt"


@pytest.mark.parametrize("key", [key for key in samples() if not key.startswith("large-")])
def test_every_rule_is_accounted_for(key):
    findings = seqviz.check(samples()[key].file.path)
    skipped = [*findings.not_run, *findings.not_applicable]
    left_out = ["vision or audio tower"] if key == "trace-gemma-3" else []
    rules = RULES_FOR_STREAMS if key.startswith("recording-") else all_rules()
    assert sorted([*findings.ran, *(each.rule for each in skipped)]) == sorted([*rules, *left_out])
    assert all(each.needs and all(each.needs) for each in skipped)
    assert f"{len(findings.ran)} rule" in findings.summary()


def test_ids_under_another_name_are_guessed_aloud(tmp_path):
    findings = seqviz.check(saved({"text": UNKNOWN["x"], "attention_mask": UNKNOWN["m"]} | TWICE, tmp_path))
    assert errors(findings) == [("labels-shifted-twice", row) for row in range(3)]
    assert "`text`" in findings[-1].message


@pytest.mark.parametrize("as_json", [False, True])
def test_giving_other_keys_their_roles_keeps_the_guess(as_json, tmp_path):
    path = saved(UNKNOWN, tmp_path)
    if as_json:
        path.write_text(json.dumps({key: value.tolist() for key, value in UNKNOWN.items()}))
    assert seqviz.check(path).unread == ("y", "m")
    findings = seqviz.check(path, {"keys": {"y": "labels", "m": "attention_mask"}})
    assert (errors(findings), findings.unread) == ([("labels-shifted-twice", row) for row in range(3)], ())


def test_guessed_ids_do_not_pass_until_their_key_is_named():
    batch = make.without(PADDED, "input_ids") | {"text": PADDED["input_ids"]}
    assert seqviz.check(batch).verdict == "incomplete"
    assert seqviz.check(batch, {"keys": {"text": "input_ids"}}).passed()


def test_a_2d_mask_is_not_added_to_the_scores():
    from transformers import LlamaConfig, LlamaModel

    keeps = PADDED["attention_mask"].bool()
    config = LlamaConfig(
        vocab_size=1000, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    model, ids = LlamaModel(config).eval(), PADDED["input_ids"]
    additive, inverted = (model(ids, attention_mask=mask)[0] for mask in (make.additive(keeps), ~keeps))
    assert torch.equal(additive, inverted)
    findings = seqviz.check(PADDED | {"attention_mask": make.additive(keeps)})
    assert errors(findings) == [("mask-inverted", row) for row in range(3)]


def test_a_mask_from_another_row_hides_text_with_no_context():
    batch = make.without(PADDED, "context", "position_ids") | {"attention_mask": PADDED["attention_mask"].roll(-1, 0)}
    assert ("real-token-masked", 0) in errors(seqviz.check(batch))


def test_weights_of_zero_leave_nothing_to_learn():
    findings = seqviz.check(PADDED | {"loss_weights": torch.zeros(3, 8)})
    assert errors(findings) == [("all-labels-ignored", row) for row in range(3)]


def test_without_ids_there_is_no_pass():
    findings = seqviz.check(make.without(PADDED, "input_ids"))
    assert findings == [] and not findings.passed()
    assert findings.summary().startswith("Incomplete: the token ids were not found")


def test_every_batch_of_a_file_is_checked_and_can_be_picked(tmp_path):
    for value, name in (({"chosen": HEALTHY, "rejected": CROSSING}, "rejected"), ([HEALTHY, HEALTHY, CROSSING], "2")):
        seqviz.save(value, tmp_path / "again")
        for path in (saved(value, tmp_path), tmp_path / "again"):
            assert [(each.rule, each.batch) for each in seqviz.check(path)] == [("label-crosses-boundary", name)]
            first = seqviz.pack(path)
            assert first.with_context({"batch_name": name}).layout.loss_count == first.layout.loss_count + 1


def test_a_pt_file_may_hold_numpy_arrays_and_batch_encodings(tmp_path):
    from transformers import BatchEncoding, BatchFeature

    with_numpy = CROSSING | {"labels": np.asfortranarray(CROSSING["labels"].numpy()), "step": np.int64(3)}
    for value in (BatchEncoding(CROSSING), BatchFeature(CROSSING), with_numpy, [CROSSING]):
        assert errors(seqviz.check(saved(value, tmp_path))) == [("label-crosses-boundary", 0)]
    with pytest.raises(SeqvizError):
        seqviz.check(saved({"input_ids": np.array([{}], dtype=object)}, tmp_path))


def test_a_pt_file_may_hold_arrays_of_objects(tmp_path):
    objects = {"uid": np.array(["a", "a", "b"], dtype=object), "extra_info": np.array([{"n": 1}] * 3, dtype=object)}
    batch = PADDED | TWICE | objects
    assert errors(seqviz.check(saved(batch, tmp_path))) == [("labels-shifted-twice", row) for row in range(3)]


def test_stacked_micro_batches_are_rows_of_text():
    batch = seqviz.pack({key: torch.stack([value] * 4) for key, value in HEALTHY.items()})
    assert (batch.layout.row_lens.tolist(), batch.layout.position_rows, batch.layout.sample_count) == ([15] * 4, 1, 12)


def test_jagged_tensors(tmp_path):
    ids = torch.nested.nested_tensor([torch.tensor([1, 5, 2]), torch.tensor([1, 1, 6, 2])], layout=torch.jagged)
    for batch in ({"input_ids": ids}, saved({"input_ids": ids}, tmp_path)):
        assert errors(seqviz.check(batch, make.IDS)) == [("double-bos", 1)]


def test_a_complex_dtype_is_refused():
    with pytest.raises(SeqvizError, match="complex64"):
        seqviz.check(HEALTHY | {"position_ids": HEALTHY["position_ids"].to(torch.complex64)})


@pytest.mark.parametrize("suffix", ["safetensors", "pt", "npz", "json"])
def test_a_disk_that_fills_up(suffix, tmp_path):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        with pytest.raises(SeqvizError, match="cannot be written"):
            seqviz.save(HEALTHY, tmp_path / f"batch.{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list(tmp_path.iterdir()) == []


def test_a_json_dump_keeps_its_dtypes_as_npz(tmp_path):
    dump = {"input_ids": [[1, 5, 2]], "cu_seqlens": [0, 3], "dtypes": {"cu_seqlens": "int32"}}
    seqviz.save(dump, tmp_path / "batch.npz")
    assert seqviz.check(tmp_path / "batch.npz") == []
