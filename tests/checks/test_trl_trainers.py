"""Batches from TRL's real trainers with SmolLM2's tokenizer, healthy and with planted faults."""

import copy
from functools import cache
from tempfile import TemporaryDirectory

import pytest
import torch

import seqviz
from tests.formats.chat.support import alarms, checked, said, smollm2

trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")

START, END = 1, 2  # SmolLM2's BOS opens every turn, and its end of turn is both EOS and pad
TALKS = [
    said("What is the capital of France?", "It is Paris."),
    said("Say hello in Chinese.", "你好, that is.", "And in Hebrew?", "שלום is the word.", system="Be brief."),
    said("Two and two?", "That makes four."),
    said("Name a colour, and tell me why you like it.", "Blue, since it is the colour of a clear sky."),
]
MESSAGES = [{"messages": talk} for talk in TALKS]
COMPLETIONS = [{"prompt": talk[:-1], "completion": talk[-1:]} for talk in TALKS]
PAIRS = [{"prompt": t[:-1], "chosen": t[-1:], "rejected": said("", "I would rather not say.")[1:]} for t in TALKS]
SFT = {
    "whole text": (MESSAGES, {}),
    "answers": (MESSAGES, {"assistant_only_loss": True}),
    "last answer": (COMPLETIONS, {}),
    "plain text": ([{"text": talk[-1]["content"]} for talk in TALKS], {}),
    "plain completion": ([{"prompt": t[0]["content"], "completion": " " + t[-1]["content"]} for t in TALKS], {}),
    "padding-free": (MESSAGES, {"assistant_only_loss": True, "padding_free": True, "max_length": None}),
    "packed": (MESSAGES, {"assistant_only_loss": True, "packing": True, "max_length": 128}),
    "to a multiple": (MESSAGES, {"assistant_only_loss": True, "pad_to_multiple_of": 32}),
}
FAULTY_SFT = {
    "wrapped": (MESSAGES, {"packing": True, "packing_strategy": "wrapped", "max_length": 100}),
    "truncated": (MESSAGES, {"assistant_only_loss": True, "max_length": 48}),
}


def trainer(kind, rows, *, more=None, **options):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(smollm2()), **sizes))
    with TemporaryDirectory() as folder:
        args = getattr(trl, f"{kind}Config")(folder, use_cpu=True, bf16=False, report_to=[], **options)
        data = datasets.Dataset.from_list(rows)
        own = {"args": args, "train_dataset": data, "processing_class": copy.deepcopy(smollm2())}
        return getattr(trl, f"{kind}Trainer")(model, **own, **(more(model) if more else {}))


def collated(own):
    return own.data_collator(list(own.train_dataset))


@cache
def sft(name):
    rows, options = (SFT | FAULTY_SFT)[name]
    return collated(trainer("SFT", rows, **options))


@cache
def dpo():
    return collated(trainer("DPO", PAIRS, more=lambda model: {"ref_model": copy.deepcopy(model)}))


@cache
def grpo():
    def rewards(model):
        def favour_the_end(module, inputs, logits):
            return logits + 9 * (torch.arange(logits.shape[-1]) == END)

        # So that some completions stop, at different lengths.
        model.lm_head.register_forward_hook(favour_the_end)
        return {"reward_funcs": lambda completions, **_: [float(len(each[0]["content"])) for each in completions]}

    prompts = [{"prompt": talk[:1]} for talk in (TALKS[0], TALKS[3])]
    options = {"num_generations": 4, "per_device_train_batch_size": 8, "max_completion_length": 10}
    own = trainer("GRPO", prompts, more=rewards, gradient_checkpointing=False, **options)
    return own._generate_and_score_completions(next(iter(own.get_train_dataloader())))


def found(batch, **context):
    return alarms(checked(batch, smollm2(), framework="trl", **context))


def edited(batch, key, where, value):
    return dict(batch) | {key: batch[key].masked_fill(where, value)}


def with_loss_on(batch, mask):
    return dict(batch) | {"labels": batch["input_ids"].masked_fill(~mask, -100)}


@pytest.mark.parametrize("name", SFT)
def test_healthy_sft(name):
    assert found(sft(name), assistant_only_loss=SFT[name][1].get("assistant_only_loss")) == set()
    kernel = "sdpa" if "attention_mask" in sft(name) else "flash_attention_2"
    findings = checked(sft(name), smollm2(), model_type="llama", attn_implementation=kernel)
    assert findings.passed(strict=True), str(findings)
    ids = {"bos_token_id": START, "eos_token_id": END, "pad_token_id": END}
    assert alarms(seqviz.check(dict(sft(name)), ids)) == alarms(seqviz.check(dict(sft(name)))) == set()


@pytest.mark.parametrize("name", ["answers", "last answer", "packed"])
def test_faults_planted_in_sft(name):
    batch = sft(name)
    ids, loss = batch["input_ids"], batch["labels"] != -100
    ends = ids == END
    assert found(with_loss_on(batch, loss & ~ends)) == {"eos-masked-as-pad"}
    assert found(with_loss_on(batch, loss & ~ends & ~ends.roll(1, 1))) == {"stop-token-untrained"}
    assert found(with_loss_on(batch, loss & loss.roll(1, 1))) == {"loss-mask-off-by-one"}
    assert found(with_loss_on(batch, loss.roll(-1, 1))) == {"loss-mask-off-by-one"}
    question = ids == smollm2().convert_tokens_to_ids("ĠHebrew")
    assert found(with_loss_on(batch, loss | question)) == {"loss-on-user-turn"}
    paris = ids == smollm2().convert_tokens_to_ids("ĠParis")
    assert found(with_loss_on(edited(batch, "input_ids", paris, START), loss)) == {"bos-inside-document"}


def test_faults_that_options_and_collators_cause():
    assert found(sft("whole text"), assistant_only_loss=True) == {"loss-on-user-turn"}
    assert found(sft("truncated")) - {"all-labels-ignored"} == {"answer-truncated"}
    assert found(sft("wrapped")) - {"answer-truncated"} == {"documents-not-separated"}
    batch = sft("answers")
    assert found(edited(batch, "attention_mask", batch["input_ids"] == END, 0)) == {"real-token-masked"}
    assert found(dict(batch) | {"labels": batch["input_ids"]}) == {"padding-has-loss"}


def test_a_finding_quotes_the_words_and_a_saved_dump_needs_no_tokenizer(tmp_path):
    batch = sft("answers")
    batch = with_loss_on(batch, (batch["labels"] != -100) & (batch["input_ids"] != END))
    findings = checked(batch, smollm2())
    assert "It is Paris.<|im_end|>" in findings[0].message
    for suffix in ("safetensors", "json", "pt", "npz"):
        seqviz.save(batch, tmp_path / f"batch.{suffix}", tokenizer=smollm2())
        assert seqviz.check(tmp_path / f"batch.{suffix}").to_dict() == findings.to_dict()


def test_dpo():
    batch = dpo()
    ids, loss = batch["input_ids"], batch["completion_mask"].bool()
    assert found(batch) == set()
    firsts, ends = loss & ~loss.roll(1, 1), ids == END
    assert found(edited(batch, "input_ids", firsts, START)) == {"bos-inside-document"}
    assert found(edited(batch, "completion_mask", ends | ends.roll(1, 1), 0)) == {"stop-token-untrained"}
    assert found(edited(batch, "completion_mask", firsts, 0)) == {"loss-mask-off-by-one"}


def test_grpo():
    batch = grpo()
    kept, prompts = batch["completion_mask"].bool(), batch["prompt_mask"].bool()
    assert kept.all(1).any() and not kept.all() and not prompts.all()
    assert found(batch, num_generations=4) == set()
    assert found(edited(batch, "completion_mask", ~kept, 1)) == {"loss-after-stop", "padding-has-loss"}
    assert "eos-masked-as-pad" in found(edited(batch, "completion_mask", batch["completion_ids"] == END, 0))
    order = (~prompts).long().argsort(dim=1, stable=True)
    on_the_right = {key: batch[key].gather(1, order) for key in ("prompt_ids", "prompt_mask")}
    assert found(dict(batch) | on_the_right) == {"padding-inside-sequence"}
    longest = torch.arange(8)[:, None] == kept.sum(1).argmax()
    assert found(edited(batch, "completion_ids", longest & (torch.arange(10) == 3), 0), eos_token_id=[END, 0]) == {
        "loss-after-stop"
    }
