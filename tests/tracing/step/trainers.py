"""Real trainers on tiny models, and mistakes to plant in their loss code."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.scanning.test_training import in_order, settings, tiny_tokenizer

transformers, trl, datasets = map(pytest.importorskip, ("transformers", "trl", "datasets"))

PAD, BOS, EOS = 0, 1, 2


def tiny_model(dtype=torch.float32, kind="Llama", **more):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"vocab_size": 64, "pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
    options = sizes | ids | {"num_key_value_heads": 2, "initializer_range": 0.2, "use_cache": False} | more
    return transformers.AutoModelForCausalLM.from_config(getattr(transformers, f"{kind}Config")(**options)).to(dtype)


def sample(seed):
    """A prompt of 3 tokens without labels, and an answer whose length depends on the seed."""
    ids = [BOS, *np.random.default_rng(seed).integers(3, 64, 4 + seed * seed % 11).tolist(), EOS]
    return {"input_ids": ids, "labels": [-100] * 3 + ids[3:]}


def padded(samples):
    width = max(len(one["input_ids"]) for one in samples)

    def stacked(rows, fill):
        return torch.tensor([row + [fill] * (width - len(row)) for row in rows])

    ids = stacked([one["input_ids"] for one in samples], PAD)
    labels = stacked([one["labels"] for one in samples], -100)
    return {"input_ids": ids, "attention_mask": (ids != PAD).long(), "labels": labels}


def packed(samples):
    joined = {key: torch.tensor([[n for one in samples for n in one[key]]]) for key in ("input_ids", "labels")}
    return joined | {"position_ids": torch.cat([torch.arange(len(one["input_ids"])) for one in samples])[None]}


def _options(folder, **more):
    defaults = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 2, "bf16": False}
    return settings(folder, **(defaults | more))


def plain(folder, loss=None, collate=padded, model=None, **more):
    """`loss(model, inputs, num_items_in_batch)` takes the place of `compute_loss`."""

    class Trainer(transformers.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return loss(model, inputs, num_items_in_batch)

    trainer = (Trainer if loss else transformers.Trainer)(
        model or tiny_model(),
        transformers.TrainingArguments(**_options(folder, **more)),
        data_collator=collate,
        train_dataset=[sample(seed) for seed in range(16)],
    )
    return in_order(trainer)


def sft(folder, model=None, peft_config=None, **more):
    rows = [sample(seed)["input_ids"] for seed in range(16)]
    masks = [[0] * 3 + [1] * (len(row) - 3) for row in rows]
    return trl.SFTTrainer(
        model or tiny_model(),
        trl.SFTConfig(**_options(folder, max_length=None, completion_only_loss=True, **more)),
        train_dataset=datasets.Dataset.from_dict({"input_ids": rows, "completion_mask": masks}),
        processing_class=tiny_tokenizer(),
        peft_config=peft_config,
    )


def dpo(folder, model=None, kind=None, **more):
    pairs = [
        {"prompt": f"<s> w{n} w2 ", "chosen": "w3 w4 w9" + " w7" * (n % 3), "rejected": f"w5 w{n + 10}"}
        for n in range(16)
    ]
    model = model or tiny_model()
    return (kind or trl.DPOTrainer)(
        model,
        copy.deepcopy(model),
        trl.DPOConfig(**_options(folder, **more)),
        train_dataset=datasets.Dataset.from_list(pairs),
        processing_class=tiny_tokenizer(),
    )


def grpo(folder, model=None, kind=None, **more):
    model = model or tiny_model()
    with torch.no_grad():
        # So that completions stop at different lengths, and never hold a pad or a BOS.
        model.model.norm.weight[0] = 1
        model.model.embed_tokens.weight[:, 0] = 3
        model.lm_head.weight[:, 0] = 0
        model.lm_head.weight[[PAD, BOS, EOS], 0] = torch.tensor([-9, -9, 0.5], dtype=model.dtype)
    prompts = [{"prompt": "<s> " + " ".join(f"w{n + k}" for k in range(2 + n % 3))} for n in range(16)]
    options = {"num_generations": 2, "per_device_train_batch_size": 4, "max_completion_length": 12} | more
    return (kind or trl.GRPOTrainer)(
        model,
        reward_funcs=lambda completion_ids, **_: [float(sum(ids) % 7) for ids in completion_ids],
        args=trl.GRPOConfig(**_options(folder, **options)),
        train_dataset=datasets.Dataset.from_list(prompts),
        processing_class=tiny_tokenizer(),
    )


def logits_of(model, inputs):
    return model(**{key: value for key, value in inputs.items() if key != "labels"}).logits


def summed(logits, targets, **options):
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum", **options)


def sound(model, inputs, count):
    return summed(logits_of(model, inputs)[:, :-1], inputs["labels"][:, 1:]) / count


def with_labels(change):
    def loss(model, inputs, count):
        return sound(model, inputs | {"labels": change(inputs)}, count)

    return loss


def without(key):
    return lambda model, inputs, count: sound(model, {k: v for k, v in inputs.items() if k != key}, count)


def unshifted(model, inputs, count):
    return summed(logits_of(model, inputs), inputs["labels"]) / count


def shifted_twice(model, inputs, count):
    labels = F.pad(inputs["labels"][:, 1:], (0, 1), value=-100)
    return model(**inputs | {"labels": labels}, num_items_in_batch=count).loss


def mean_of_means(model, inputs, count):
    return model(**inputs).loss


def divided_by_slots(model, inputs, count):
    return sound(model, inputs, inputs["labels"].numel())


def divided_twice(model, inputs, count):
    return sound(model, inputs, count) / 2


def first_row_only(model, inputs, count):
    return summed(logits_of(model, inputs)[:1, :-1], inputs["labels"][:1, 1:]) / count


def sliced_without_positions(model, inputs, count):
    return summed(model(inputs["input_ids"][:, :-1]).logits, inputs["labels"][:, 1:]) / count


def _prompts_too(inputs):
    return inputs["input_ids"].masked_fill(inputs["input_ids"] == PAD, -100)


def _padding_too(inputs):
    return inputs["labels"].masked_fill(inputs["attention_mask"] == 0, PAD)


def _without_eos(inputs):
    return inputs["labels"].masked_fill(inputs["labels"] == EOS, -100)


def _across_samples(inputs):
    return inputs["labels"].masked_fill(inputs["position_ids"] == 0, BOS)


SPLIT = "loss-weights-depend-on-split"
# The loss, the collator, the rule that finds it, and words that name the cause.
MISTAKES = {
    "drops position_ids": (
        without("position_ids"),
        packed,
        "cross-document-leak",
        "`position_ids`, but the step never",
    ),
    "slices and drops position_ids": (sliced_without_positions, packed, "cross-document-leak", "`position_ids`"),
    "trains on prompts": (with_labels(_prompts_too), padded, "loss-on-ignored-token", "such as the prompt"),
    "trains on padding": (with_labels(_padding_too), padded, "loss-on-ignored-token", "counts padding"),
    "trains across samples": (with_labels(_across_samples), packed, "loss-on-ignored-token", "the next sample"),
    "never shifts": (unshifted, padded, "loss-target-differs", "never shifted"),
    "shifts twice": (shifted_twice, padded, "loss-target-differs", "shifted twice"),
    "swaps rows": (with_labels(lambda inputs: inputs["labels"].flip(0)), padded, "loss-target-differs", "same row"),
    "masks EOS": (with_labels(_without_eos), padded, "loss-misses-target", "are EOS"),
    "leaves a row out": (first_row_only, padded, "loss-misses-target", "no gradient arrives"),
    "takes a mean of means": (mean_of_means, padded, SPLIT, "mean over each micro-batch"),
    "divides by padded slots": (divided_by_slots, padded, SPLIT, "includes padding"),
    "divides by the accumulation again": (divided_twice, padded, SPLIT, "once too often"),
}
