import logging
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, SequentialSampler

import seqviz
from seqviz import scanning
from seqviz.scanning.scanner import Scanner
from tests.scanning.support import CROSSING, DOUBLE_BOS, FACTS, batches, found, packed
from tests.support import DEVICES

transformers, trl, datasets = map(pytest.importorskip, ("transformers", "trl", "datasets"))
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["<pad>", "<s>", "</s>", *(f"w{n}" for n in range(61))]


@pytest.fixture
def warnings():
    """transformers' logger does not reach pytest's."""
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    loggers = [logging.getLogger(name) for name in ("seqviz", "transformers.seqviz")]
    for logger in loggers:
        logger.addHandler(handler)
    yield lines
    for logger in loggers:
        logger.removeHandler(handler)


def tiny_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, attention_dropout=0.2, pad_token_id=0, use_cache=False, **sizes)
    return transformers.LlamaForCausalLM(config)


def tiny_tokenizer():
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "w0"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def settings(folder, **more):
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "logging_steps": 1}
    return {"output_dir": folder, "max_steps": 4, "learning_rate": 0.01, **quiet, **more}


def sft(folder, callbacks=(), device="cpu"):
    ids = [packed(seed, lengths=[6 + seed % 7])["input_ids"][0].tolist() for seed in range(48)]
    options = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2, "bf16": device == "cuda"}
    return trl.SFTTrainer(
        tiny_model(),
        trl.SFTConfig(**settings(folder, padding_free=True, max_length=None, use_cpu=device == "cpu", **options)),
        train_dataset=datasets.Dataset.from_dict({"input_ids": ids}),
        processing_class=tiny_tokenizer(),
        callbacks=list(callbacks),
    )


def in_order(trainer):
    """Have a trainer take its samples in order. transformers 4 has no setting for that."""
    if hasattr(trainer.args, "train_sampling_strategy"):
        trainer.args.train_sampling_strategy = "sequential"
    else:
        trainer._get_train_sampler = SequentialSampler
    return trainer


def plain(folder, callback, faults, **more):
    """Batch n is that of step n."""
    arguments = settings(folder, per_device_train_batch_size=1, **more)
    trainer = transformers.Trainer(
        tiny_model(),
        transformers.TrainingArguments(**arguments),
        data_collator=lambda seeds: packed(seeds[0], faults.get(seeds[0])),
        train_dataset=range(8),
        callbacks=[callback],
    )
    return in_order(trainer)


def losses(trainer):
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.mark.parametrize("device", DEVICES)
def test_an_sft_run_is_the_same_with_and_without_the_callback(tmp_path, device):
    without = sft(tmp_path / "a", device=device)
    wanted, state = losses(without), torch.get_rng_state()
    watched = sft(tmp_path / "b", [callback := scanning.ScanCallback(every=2)], device)
    assert losses(watched) == wanted and len(wanted) == 4
    assert torch.get_rng_state().equal(state) and watched.model.device.type == device
    assert all(a.equal(b) for a, b in zip(watched.model.parameters(), without.model.parameters(), strict=True))

    summary = scanning.load(tmp_path / "b" / "_seqviz").to_dict()
    assert summary == callback.run.to_dict() and callback.run.passed(), callback.run
    assert (summary["batches"], summary["documents"], summary["mask_basis"]) == (4, 12, {"assumed": 3, "measured": 1})
    assert [entry["seqviz/batches"] for entry in watched.state.log_history[:4]] == [2, 2, 4, 4]
    assert not vars(watched).keys() & {"compute_loss", "log"}


def test_the_batches_of_dpo_are_seen_with_their_pairs(tmp_path):
    pairs = [{"prompt": f"<s> w{n} w2 ", "chosen": "w3 w4 w9", "rejected": "w5 w6"} for n in range(8)]
    trainer = trl.DPOTrainer(
        tiny_model(),
        tiny_model(),
        trl.DPOConfig(**settings(tmp_path, max_steps=2, per_device_train_batch_size=2, bf16=False)),
        train_dataset=datasets.Dataset.from_list(pairs),
        processing_class=tiny_tokenizer(),
        callbacks=[callback := scanning.ScanCallback(every=1)],
    )
    trainer.train()
    summary = callback.run.to_dict()
    assert (summary["tokens"], summary["loss_share"]) == (4 * (7 + 6), (4 + 3) / (7 + 6)), callback.run
    assert callback.run.passed() and summary["mask_basis"]["measured"] == 1, callback.run


def test_a_trainer_is_scanned_with_its_model_and_tokenizer(tmp_path):
    run = seqviz.scan(sft(tmp_path), limit=3)
    summary = run.to_dict()
    assert (summary["documents"], summary["mask_basis"]["measured"]) == (9, 2)  # both micro-batches of the first step
    assert DOUBLE_BOS in summary["ran"] and run.passed(), run


def test_the_first_batch_of_several_documents_is_traced():
    model = tiny_model()
    # This forward pass hides the boundaries from the model, which no batch can show.
    model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, {"input_ids": kwargs["input_ids"]}), with_kwargs=True
    )
    given = [packed(0, lengths=[9]), packed(1), packed(2)]
    assert found(seqviz.scan(given, model=model))["cross-document-leak"] == (1, 1)
    assert "not traced, since no batch" in str(seqviz.scan(given[:1], model=model))
    assert "not traced on batch 1" in str(seqviz.scan(given, model=torch.nn.Linear(2, 2)))


def test_each_rule_warns_once(tmp_path, warnings):
    callback = scanning.ScanCallback(every=1, trace=False)
    trainer = plain(tmp_path, callback, {1: CROSSING, 2: DOUBLE_BOS, 3: CROSSING})
    assert len(losses(trainer)) == 4 and found(callback.run) == {CROSSING: (2, 1), DOUBLE_BOS: (1, 2)}
    assert [sum(f"[{rule}]" in line for line in warnings) for rule in (CROSSING, DOUBLE_BOS)] == [1, 1]
    assert [entry["seqviz/errors"] for entry in trainer.state.log_history[:4]] == [0, 1, 2, 2]


def test_the_callback_can_stop_on_an_error(tmp_path):
    callback = scanning.ScanCallback(every=1, stop_on_error=True, trace=False)
    assert len(losses(plain(tmp_path, callback, {1: CROSSING}))) == 2
    assert "stopped at step 1" in str(callback.run)


def test_a_resumed_run_keeps_its_earlier_part(tmp_path):
    def trainer(steps):
        callback = scanning.ScanCallback(every=1, trace=False)
        return plain(
            tmp_path, callback, {1: CROSSING, 3: CROSSING}, max_steps=steps, save_strategy="steps", save_steps=2
        )

    trainer(2).train()
    trainer(4).train(resume_from_checkpoint=True)
    summary = scanning.load(tmp_path / "_seqviz").to_dict()
    assert (summary["batches"], found(summary)) == (4, {CROSSING: (2, 1)})


@pytest.mark.parametrize("failure", ["check", "context", "output"])
def test_its_own_failure_never_ends_the_run(tmp_path, monkeypatch, warnings, failure):
    (tmp_path / "file").touch()
    options = {"context": {"context": {"pad_token_id": "x"}}, "output": {"output": tmp_path / "file" / "run"}}
    if failure == "check":
        monkeypatch.setattr(Scanner, "check", lambda *_: 1 / 0)
    callback = scanning.ScanCallback(every=1, stop_on_error=True, trace=False, **options.get(failure, {}))
    assert len(losses(plain(tmp_path, callback, {}))) == 4
    assert sum("training goes on" in line for line in warnings) == 1
    assert failure == "output" or not (callback.run and callback.run.passed())


def test_a_wrapped_loop_gets_the_same_batches_and_random_numbers(tmp_path, warnings):
    def epochs(wrap):
        torch.manual_seed(1), random.seed(1), np.random.seed(1)
        loader = wrap(DataLoader(range(5), shuffle=True, collate_fn=lambda seeds: packed(seeds[0], CROSSING)))
        seen = [({k: v.tolist() for k, v in batch.items()}, torch.rand(1)) for _ in range(2) for batch in loader]
        return loader, seen, random.random(), np.random.random()

    model, logs = tiny_model().train(), []
    watched, *seen = epochs(
        lambda loader: scanning.watch(loader, model=model, every=3, output=tmp_path, log=logs.append)
    )
    assert seen == list(epochs(lambda loader: loader)[1:]) and model.training
    assert (len(watched), watched.batch_size, [each["seqviz/batches"] for each in logs]) == (5, 1, [1, 2, 3, 4])
    assert found(scanning.load(tmp_path)) == {CROSSING: (4, 0)} and sum(CROSSING in line for line in warnings) == 1
    assert "Only one step in 3 was checked" in str(watched.run)


def test_a_wrapped_loop_stops_before_the_faulty_batch(warnings):
    seen = []
    with pytest.raises(seqviz.SeqvizError, match=rf"Step 3: \[{CROSSING}\]"):
        for batch in scanning.watch(["no batch", *batches(5, {2: CROSSING})], FACTS, every=1, stop_on_error=True):
            seen.append(batch)
    assert len(seen) == 3 and "step 0 cannot be read" in warnings[0]
