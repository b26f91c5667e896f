"""Each framework's batch opens as the framework has it: with no false alarm, and with a planted fault found."""

import sys
from functools import partial

import pytest
import torch

import seqviz
from seqviz import SeqvizError
from seqviz.formats.dumps.frameworks import FRAMEWORKS, UNKNOWN, framework_named
from tests.systems.text import framework_batches as make
from tests.systems.text.framework_batches import EOS, IDS, LLAMA, QWEN_VL

LEAK = "cross-document-leak"


def alarms(findings):
    return {finding.rule for finding in findings if finding.severity != "note"}


def put(*path, at, value):
    """Make a fault that writes one value into the tensor at this path of keys, indexes or attributes."""

    def plant(batch):
        for step in path:
            batch = batch[step] if isinstance(batch, dict | list | tuple) else getattr(batch, step)
        (batch.values() if getattr(batch, "is_nested", False) else batch)[at] = value

    return plant


def with_unshifted_labels(batch):
    batch["labels"] = batch["labels"].roll(1, -1)


def with_identical_sides(batch):
    for tensor in batch:
        tensor[2] = tensor[0]


def with_a_missed_boundary(batch):
    batch[1] = batch[1][:, [0, 2, 3, 4]]
    batch[7] = batch[1].diff().max()[None]


SWIFT = LLAMA | {"framework": "ms-swift-megatron"}
# Each has a builder, a context, a fault and the rule that must find the fault.
CASES = {
    "verl": (make.verl, LLAMA, put("non_tensor_batch", "uid", at=2, value="a"), "group-prompts-differ"),
    "verl's worker": (make.verl_worker, LLAMA, put("input_ids", at=9, value=19), "group-prompts-differ"),
    "verl, jagged mRoPE": (make.verl_vision_jagged, QWEN_VL, put("position_ids", at=(2, 4), value=9), "position"),
    "verl, 4 rows of mRoPE": (make.verl_vision_padded, QWEN_VL, put("position_ids", at=(1, 2, 4), value=9), "position"),
    "OpenRLHF": (make.openrlhf, LLAMA, put("action_mask", at=(0, 6), value=False), "stop-token-untrained"),
    "OpenRLHF's SFT": (make.openrlhf_sft, LLAMA, put(2, at=(1, 0, 7), value=0), "stop-token-untrained"),
    "LLaMA-Factory": (
        make.llama_factory_dummy_image,
        QWEN_VL,
        put("image_grid_thw", at=(0, 2), value=6),
        "image-token-count-mismatch",
    ),
    "ms-swift, packed": (make.swift_packed, LLAMA, with_unshifted_labels, "labels-not-shifted"),
    "ms-swift, padded": (make.swift_padded, SWIFT, with_unshifted_labels, "labels-not-shifted"),
    "ms-swift, collated": (make.swift_collated, LLAMA, put("labels", at=(0, 5), value=9), "label-wrong"),
    "torchtitan": (make.torchtitan, LLAMA, put("positions", at=slice(13, 20), value=torch.arange(1, 8)), LEAK),
    "axolotl": (
        make.axolotl,
        LLAMA | {"framework": "axolotl"},
        put("labels", at=(0, 8), value=make.BOS),
        "label-crosses-boundary",
    ),
    "torchtune's row": (make.torchtune_row, LLAMA, put("labels", at=-1, value=-100), "stop-token-untrained"),
    "torchtune's DPO": (make.torchtune_pairs, LLAMA, with_identical_sides, "pair-identical"),
    "unsloth": (make.unsloth, LLAMA, put("packed_seq_lengths", at=slice(2), value=torch.tensor([9, 8])), LEAK),
    "Megatron": (make.megatron, IDS, with_a_missed_boundary, LEAK),
    "Megatron, unpacked": (
        make.megatron_unpacked,
        IDS | {"framework": "megatron"},
        put(1, at=(0, 2), value=9),
        "label-wrong",
    ),
    "nanoGPT": (make.nanogpt, IDS, put(1, at=(1, 4), value=9), "label-wrong"),
    "TRL": (
        make.flattened,
        LLAMA | {"framework": "trl"},
        lambda batch: batch.update(attention_mask=torch.ones_like(batch["labels"])),
        LEAK,
    ),
    "Trainer": (make.flattened, LLAMA | {"framework": "Trainer"}, lambda batch: batch.update(use_cache=True), LEAK),
}


def results(batch, context, path):
    """Give the verdict and the alarms of `check`, after seeing that a saved file, `scan` and `watch` agree with it."""
    findings = seqviz.check(batch, context)
    seqviz.save(batch, path, context)
    reopened = seqviz.check(path)
    assert (reopened.verdict, list(reopened), reopened.assumed) == (findings.verdict, list(findings), findings.assumed)
    watched = seqviz.watch([batch], context)
    assert [seen is batch for seen in watched] == [True]
    for run in (seqviz.scan([batch], context), seqviz.scan(batch, context), watched.run):
        assert run.to_dict()["verdict"] == findings.verdict, run
        assert all(rule in str(run) for rule in alarms(findings))
    return findings


@pytest.mark.parametrize("name", CASES)
def test_a_healthy_batch_passes(name, tmp_path):
    build, context, _, _ = CASES[name]
    findings = results(build(), context, tmp_path / "batch.safetensors")
    # Nothing separates the documents of these streams, which is worth a warning.
    is_stream = name in ("nanoGPT", "Megatron, unpacked")
    assert findings.passed() and alarms(findings) == ({"documents-not-separated"} if is_stream else set()), findings


@pytest.mark.parametrize("name", CASES)
def test_a_planted_fault_is_found(name, tmp_path):
    build, context, plant, rule = CASES[name]
    batch = build()
    plant(batch)
    findings = results(batch, context, tmp_path / "batch.json")
    assert any(rule in found for found in alarms(findings)), findings


def test_jagged_and_padded_positions_are_read_alike():
    wanted = torch.cat([row["position_ids"] for row in make.verl_vision_rows()], 1)
    for batch in (make.verl_vision_jagged(), make.verl_vision_padded()):
        view = seqviz.pack(batch).view
        assert view.positions.values[:, ~view.padding].tolist() == wanted[1:].tolist()


def test_jagged_ids_must_be_what_the_mask_keeps():
    batch = make.verl_worker()
    batch["attention_mask"][2, 0] = 1
    with pytest.raises(SeqvizError, match="row 2 has 5 tokens, but `attention_mask` keeps 6"):
        seqviz.check(batch)


def squeezed_sft():
    return tuple(tensor[:, 0] for tensor in make.openrlhf_sft())


def torchtune_row_without_labels():
    return {key: value for key, value in make.torchtune_row().items() if key != "labels"}


@pytest.mark.parametrize(
    ("build", "framework", "otherwise"),
    [
        (make.axolotl, "axolotl", LEAK),
        (make.swift_padded, "megatron-swift", "mask-inverted"),
        (squeezed_sft, "OpenRLHF", "stop-token-untrained"),
        (torchtune_row_without_labels, "torchtune", None),
    ],
)
def test_two_readings_ask_for_the_framework(build, framework, otherwise, tmp_path):
    findings = results(build(), LLAMA, tmp_path / "batch.npz")
    assert (findings.verdict, findings.missing, alarms(findings)) == ("incomplete", ("framework",), set())
    assert seqviz.check(build(), LLAMA | {"framework": framework}).passed(strict=True)
    if otherwise:
        assert otherwise in alarms(seqviz.check(build(), LLAMA | {"framework": "transformers"}))


def test_positions_that_fit_neither_order_ask_for_the_framework():
    positions = torch.full((4, 4, 3), 50) + 7 * torch.arange(4)[:, None, None]
    batch = {"input_ids": torch.arange(10, 22).view(4, 3), "position_ids": positions}
    assert "framework" in seqviz.check(batch).missing
    assert "framework" not in seqviz.check(batch, {"framework": "verl"}).missing


def called_from(module, function, *arguments):
    """Call a function from code that belongs to this module."""
    return eval("function(*arguments)", {"__name__": module, "function": function, "arguments": arguments})


def detection(findings):
    return [line.removeprefix("the framework is ") for line in findings.assumed if line.startswith("the framework")]


def test_the_verdict_says_how_the_framework_was_told(tmp_path):
    assert detection(seqviz.check(make.verl())) == ["verl, since the batch has its class or its form"]
    assert detection(seqviz.check(make.unsloth())) == ["unsloth, since the batch has its keys"]
    called_from("axolotl.core.trainers.base", seqviz.save, make.axolotl(), tmp_path / "batch.pt", LLAMA)
    for findings in (
        called_from("axolotl.train", seqviz.check, make.axolotl(), LLAMA),
        seqviz.check(tmp_path / "batch.pt"),
    ):
        assert findings.passed() and detection(findings) == ["axolotl, since its code called seqviz"]


def test_a_stated_framework_wins(tmp_path):
    plain = LLAMA | {"framework": "transformers"}
    called_from("axolotl.train", seqviz.save, make.axolotl(), tmp_path / "batch.pt")
    for findings in (
        called_from("axolotl.train", seqviz.check, make.axolotl(), plain),
        seqviz.check(tmp_path / "batch.pt", plain),
    ):
        assert alarms(findings) == {LEAK} and not detection(findings)
    assert alarms(seqviz.check(make.unsloth(), plain)) == {"label-crosses-boundary"}


def test_an_import_or_a_borrowed_collator_shows_no_framework(monkeypatch):
    monkeypatch.setitem(sys.modules, "axolotl", sys)
    assert seqviz.check(make.axolotl(), LLAMA).missing == ("framework",)
    assert called_from("axolotl_experiments", seqviz.check, make.axolotl(), LLAMA).missing == ("framework",)
    assert not seqviz.scan(loader_of(make.flattened(), "trl.trainer.sft_trainer"), LLAMA).passed()


def loader_of(batch, module):
    def collate(rows, batch):
        return batch

    collate.__module__ = module
    return torch.utils.data.DataLoader([0], collate_fn=partial(collate, batch=batch))


def test_a_loader_shows_the_framework_that_owns_its_collator():
    ids, labels = make.torchtune_pairs()
    ids[2:, 1] = 99  # no prompt is shared any more, so nothing else shows that these are pairs
    loader = loader_of((ids, labels), "torchtune.data._collate")
    watched = seqviz.watch(loader, LLAMA)
    list(watched)
    for run in (seqviz.scan(loader, LLAMA), watched.run):
        assert "pair-prompts-differ" in str(run) and "the framework is torchtune" in str(run)


def test_a_padding_mask_under_torchtunes_keys_is_still_one():
    batch = {"tokens": make.padded(make.TEXTS), "labels": make.padded(make.LABELS, -100)}
    batch["mask"] = batch["tokens"] != make.PAD
    assert seqviz.pack(batch).view.padding.tolist() == (~batch["mask"]).flatten().tolist()
    assert seqviz.check(batch, LLAMA).passed(strict=True)


def test_only_pretraining_may_predict_the_next_document():
    assert [finding.severity for finding in seqviz.check(make.megatron()) if "crosses" in finding.rule] == ["note"]
    with_prompt, without_eod = make.megatron(), make.megatron()
    with_prompt[6][0, :2] = 0
    assert "label-crosses-boundary" in alarms(seqviz.check(with_prompt, IDS))
    assert "label-crosses-boundary" in alarms(seqviz.check(without_eod, {"eos_token_id": EOS + 100}))


def test_megatrons_other_forms_open():
    unpacked, listed = make.megatron_unpacked(), make.megatron()
    packed = (
        listed[9],
        listed[4],
        listed[6],
        None,
        listed[8],
        make.packed_seq_params([text[1:] for text in make.TEXTS]),
    )
    for batch in (dict(enumerate(unpacked)).values(), packed, (*packed, torch.zeros_like(listed[9]).bool())):
        findings = seqviz.check(batch, IDS | {"framework": "megatron"})
        assert findings.passed() and "label-wrong" in findings.ran
    with pytest.raises(SeqvizError, match="there is no batch here"):
        seqviz.check([None] * 10)  # a stage in the middle of a pipeline


def test_the_ends_of_a_pipeline_get_no_false_error():
    first, last = make.megatron(), make.megatron()
    first[4] = first[6] = last[8] = last[9] = None
    assert seqviz.check(first, IDS).passed(strict=True)
    findings = seqviz.check(last, IDS)
    assert (findings.verdict, alarms(findings)) == ("incomplete", set())


def test_a_packed_row_of_torchtune_is_separated_by_its_lengths():
    row = {new: make.flattened()[old][0] for new, old in (("tokens", "input_ids"), ("input_pos", "position_ids"))}
    row |= {"labels": make.joined(make.LABELS)[0], "seq_lens": [len(text) for text in make.TEXTS]}
    assert seqviz.check(row, LLAMA).passed(strict=True)
    assert LEAK in alarms(seqviz.check(row | {"seq_lens": [17, 7, 6]}, LLAMA))


def test_trainer_turns_the_cache_off_only_from_transformers_5_on():
    context = LLAMA | {"framework": "trainer", "transformers_release": "4.57.6"}
    assert "use_cache" in seqviz.check(make.flattened(), context).missing


def test_names_are_matched_by_their_words():
    for framework in FRAMEWORKS:
        assert framework_named(framework.name) is framework
    names = {"LlamaFactory": "llama-factory", "Megatron-LM": "megatron", "verl on megatron": "verl", "trl dpo": "trl"}
    assert {stated: framework_named(stated).name for stated in names} == names
    assert framework_named("ctrl") is UNKNOWN and framework_named("transformers") is UNKNOWN


SMALL = LLAMA | {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.mark.slow
def test_a_measured_model_runs_as_its_framework_runs_it():
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(**{key: value for key, value in SMALL.items() if key != "model_type"})
    model = transformers.LlamaForCausalLM(config)
    for measured in (model, SMALL):
        assert seqviz.check(make.flattened(), {"framework": "trl"}, model=measured).passed(strict=True)
    assert alarms(seqviz.check(make.flattened(), model=model)) == {LEAK}
    assert seqviz.check(make.flattened(), {"framework": "trainer"}, model=SMALL).passed(strict=True)
    assert alarms(seqviz.check(make.torchtitan(), model=SMALL)) == set()
    # A miniature cannot settle what the trainer does.
    for batch in (make.axolotl(), make.swift_padded()):
        findings = seqviz.check(batch, model=SMALL)
        assert (findings.verdict, alarms(findings)) == ("incomplete", set())
