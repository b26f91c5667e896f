"""A mask equals the intended one, in both directions and for every head. The healthy masks here are built densely."""

import json
import random

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

import seqviz
from tests.checks import builders as make
from tests.checks.builders import BOS, EOS, IDS, PAD, told, without

LLAMA = IDS | {"model_type": "llama", "attn_implementation": "sdpa", "use_cache": False}


def alarms(batch, context=None, **more):
    return [finding for finding in seqviz.check(batch, context, **more) if finding.severity != "note"]


def rules(batch, context=None, **more):
    return {(finding.rule, finding.severity) for finding in alarms(batch, context, **more)}


def dense(batch, real, sample, rule=lambda q, k: k <= q, **context):
    """Give the batch a mask of 3 heads. Padding sees itself."""
    index = torch.arange(real.shape[1])
    q, k = index[:, None], index[None]
    mask = rule(q, k) & (sample[:, :, None] == sample[:, None]) & real[:, None] & real[:, :, None] | (q == k)
    return batch | {"attention_mask": mask[:, None].repeat(1, 3, 1, 1), "context": LLAMA | context}, real


def packed(rule=lambda q, k: k <= q, drop=(), **context):
    batch = make.packed([[7, 4, 3], [4, 8]], 14)
    kept = {key: batch[key] for key in ("input_ids", "labels", "position_ids") if key not in drop}
    return dense(kept, batch["input_ids"] != PAD, batch["seq_idx"], rule, **context)


def padded(side, rule=lambda q, k: k <= q, prompt=1, drop=(), **context):
    batch = make.padded([10, 6], side)
    batch["labels"][:, :prompt] = -100
    real = batch["attention_mask"].bool()
    return dense(without(batch, *drop), real, torch.zeros_like(real), rule, **context)


def with_image():
    is_image = torch.isin(torch.arange(10), torch.tensor([2, 3, 4]))
    batch, real = padded("right", lambda q, k: (k <= q) | (is_image[q] & is_image[k]), 5, model_type="gemma3")
    return told(batch, layer_types=["full_attention"]) | {"token_type_ids": is_image.long().repeat(2, 1)}, real


def splits():
    batch = make.bagel([(2, 2), (1, 2)], padding=0)
    mask = seqviz.Mask.from_splits([13, 11], [3, 6, 4, 3, 4, 4], ["causal", "full", "causal"] * 2).dense()
    return batch | {"attention_mask": mask.repeat(1, 3, 1, 1)}, torch.ones(1, 24, dtype=torch.bool)


HEALTHY = {
    "packed": packed,
    "separated by the mask alone": lambda: packed(drop=["position_ids"]),
    "window": lambda: packed(lambda q, k: (k <= q) & (q - k < 3), model_type="mistral", sliding_window=3),
    "chunks": lambda: padded("right", lambda q, k: (k <= q) & (q // 4 == k // 4), attention_chunk_size=4),
    "left padding": lambda: padded("left"),
    "right padding": lambda: padded("right"),
    "prefix": lambda: padded("right", lambda q, k: (k <= q) | (k < 4), prompt=4),
    "encoder": lambda: padded("right", lambda q, k: q + k >= 0, drop=["labels"], model_type="bert"),
    "image": with_image,
    "splits": splits,
}


@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.parametrize("flips", [12, pytest.param(80, marks=pytest.mark.slow)])
def test_any_flipped_pair_is_found_at_its_token(name, flips):
    batch, real = HEALTHY[name]()
    assert alarms(batch) == []
    generator, missed = random.Random(flips), []
    for _ in range(flips):
        row, query = generator.choice(real.nonzero().tolist())
        key, head = generator.randrange(real.shape[1]), generator.choice([0, 1, 2, slice(None)])
        mask = batch["attention_mask"].clone()
        mask[row, head, query, key] ^= True
        findings = alarms(batch | {"attention_mask": mask})
        if not any(finding.row == row and query in finding.tokens for finding in findings):
            missed.append((row, head, query, key, [finding.rule for finding in findings]))
    assert missed == []


def test_an_encoders_last_query_is_not_taken_for_its_only_real_one():
    batch, _ = HEALTHY["encoder"]()
    batch["attention_mask"][0, :, 9, 3] = False
    assert [(finding.rule, finding.tokens) for finding in alarms(batch)] == [("mask-differs", (9,))]


def test_a_message_names_the_pair_and_the_intended_mask():
    batch, _ = packed()
    batch["attention_mask"][1, 2, 9, 5] = False
    assert [finding.message for finding in alarms(batch)] == [
        "Row 1: In one head or more, the mask keeps token 9 from reading token 5. The intended mask is causal within "
        "each sample."
    ]


def test_a_mask_that_is_not_causal_is_an_error_whatever_the_labels():
    batch, _ = padded("right", lambda q, k: q + k >= 0)
    for context in (LLAMA, IDS):
        for labels in (batch["labels"], batch["labels"].flip(0), batch["labels"].where(batch["labels"] < 0, 77)):
            assert ("attention-to-future", "error") in rules(batch | {"labels": labels, "context": context})


def test_windows_are_compared_with_the_model_config():
    windowed, _ = padded("right", lambda q, k: (k <= q) & (q - k < 3))
    assert [finding.rule for finding in seqviz.check(windowed | {"context": IDS})] == ["window-not-stated"]
    assert rules(windowed, {"model_type": "mistral", "sliding_window": 3}) == set()
    for batch, window in ((windowed, 4), (windowed, 2), (padded("right")[0], 3)):
        assert rules(batch, {"model_type": "mistral", "sliding_window": window}) == {("mask-differs", "error")}


def test_a_custom_pattern_must_be_stated_and_still_keeps_samples_apart():
    batch, _ = packed(lambda q, k: (k <= q) & ((q - k < 2) | ((q - k) % 2 == 0)))
    assert rules(batch) == {("mask-differs", "error")}
    assert rules(batch, {"intended_mask": "custom"}) == set()
    batch["attention_mask"][0, 0, 8, 1] = True
    assert rules(batch, {"intended_mask": "custom"}) == {("cross-document-leak", "error")}


@pytest.mark.parametrize("as_block_mask", [False, True])
def test_a_mask_mod_is_read_at_every_head(as_block_mask, tmp_path):
    def batch_with(mask_mod):
        mask = create_block_mask(mask_mod, None, None, 8, 8, "cpu") if as_block_mask else mask_mod
        return {"input_ids": torch.arange(8)[None] + 10, "mask_mod": mask}

    assert seqviz.check(batch_with(lambda b, h, q, k: k <= q)).passed()
    peeks = batch_with(lambda b, h, q, k: k <= q + (h == 2).long())
    forgets = batch_with(lambda b, h, q, k: (k <= q) & ((h != 3) | (q != 5) | (k != 2)))
    for batch, rule in ((peeks, "attention-to-future"), (forgets, "mask-differs")):
        seqviz.save(batch, tmp_path / "unread.json")
        for unread in (batch, tmp_path / "unread.json"):
            assert seqviz.check(unread).verdict == "incomplete"
        seqviz.save(told(batch, num_attention_heads=4), tmp_path / "read.json")
        assert rules(batch, {"num_attention_heads": 4}) == rules(tmp_path / "read.json") == {(rule, "error")}
        assert seqviz.check(batch, {"num_attention_heads": 2}).passed()


def test_a_cosmos_mask_is_read_and_compared_with_its_attention():
    sample = {"text": {"ids": [11, 12]}, "vision": {"latent": [3, 2, 2]}}
    pack = seqviz.pack({"samples": [sample, sample]})
    batch = {key: json.loads(text) for key, text in pack.metadata().items()} | pack.tensors()
    batch, right = without(batch, "seqviz_snapshot"), pack.mask().dense()
    assert rules(batch | {"mask_mod": lambda b, h, q, k: right[q, k]}) == set()
    caption_unread = right.clone()
    caption_unread[4:16, :4] = False
    findings = alarms(batch | {"mask_mod": lambda b, h, q, k: caption_unread[q, k]})
    assert [(finding.rule, finding.tokens) for finding in findings] == [("mask-differs", tuple(range(4, 16)))]
    assert seqviz.check(batch | {"my_mask": lambda b, h, q, k: right[q, k]}).verdict == "incomplete"
    # The mask lets each frame see the later ones.
    assert rules(batch | {"attention_mask": right[None, None]}, {"video_temporal_causal": True}) >= {
        ("attention-to-future", "error")
    }


def test_an_encoder_needs_its_padding_mask():
    batch = {"input_ids": [[7, 8, 9, 1, 0, 0], [5, 6, 7, 8, 9, 1]], "context": {"model_type": "t5", "is_causal": False}}
    assert seqviz.check(batch).missing == ("pad_token_id",)
    assert rules(batch, {"pad_token_id": 0}) == {("attention-reads-padding", "error")}
    assert rules(batch | {"attention_mask": [[1] * 6] * 2}, {"pad_token_id": 0}) == {
        ("attention-reads-padding", "error")
    }
    assert seqviz.check(batch | {"attention_mask": [[1, 1, 1, 1, 0, 0], [1] * 6]}, {"pad_token_id": 0}).passed()


def test_left_padding_that_no_mask_hides_is_read():
    unmasked = without(make.padded([5, 4], "left"), "attention_mask", "position_ids")
    assert rules(unmasked, {"position_embedding": "absolute"}) == {
        ("attention-reads-padding", "error"),
        ("left-pad-positions", "error"),
    }
    kept = {key: [[PAD, PAD, PAD, BOS, 11, EOS]] for key in ("input_ids", "labels")} | {"attention_mask": [[1] * 6]}
    assert {rule for rule, _ in rules(kept, IDS)} == {"attention-reads-padding", "padding-has-loss"}


def test_a_config_json_does_not_say_whether_training_uses_the_cache():
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "use_cache": True, **IDS}
    batch = without(make.by_positions([[4, 5]]), "context")
    findings = seqviz.check(batch, config)
    assert (findings.verdict, findings.missing) == ("incomplete", ("attn_implementation", "use_cache"))
    assert seqviz.check(batch, config | {"attn_implementation": "flash_attention_2"}).passed()
    assert seqviz.check(batch | {"use_cache": False}, config | {"attn_implementation": "sdpa"}).passed()


def test_a_miniature_of_a_config_json_asks_for_the_cache_too():
    pytest.importorskip("transformers")
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "use_cache": True, "num_hidden_layers": 1}
    batch = without(make.by_positions([[4, 5]]), "context")
    assert seqviz.check(batch, IDS, model=config).missing == ("use_cache",)
    verdicts = [seqviz.check(batch, IDS | {"use_cache": flag}, model=config).verdict for flag in (False, True)]
    assert verdicts == ["passed", "failed"]


def test_a_state_that_crosses_samples_never_passes():
    assert seqviz.check(make.by_positions([[4, 5]]), {"model_type": "mamba2"}).verdict == "failed"
    assert seqviz.check(make.packed([[4, 5]]), {"model_type": "mamba2"}).verdict == "incomplete"


STREAM = torch.tensor([[11, 12, 13, EOS, 14, 15, 16, 17, EOS, 18, 19, 20]])
STREAM_CONTEXT = without(LLAMA, "bos_token_id")


def cut_at(*starts):
    sample = torch.isin(torch.arange(12), torch.tensor(starts)).cumsum(0)[None]
    return {"input_ids": STREAM, "labels": STREAM, "attention_mask": make.block_causal(sample)}


def test_samples_are_read_from_eos_and_bos():
    findings = alarms({"input_ids": STREAM, "labels": STREAM}, STREAM_CONTEXT)
    assert [(f.rule, f.severity, f.tokens) for f in findings] == [("documents-not-separated", "warning", (4, 9))]
    assert alarms({"input_ids": STREAM}, STREAM_CONTEXT | {"samples_from": "tensors"}) == []
    by_bos = {"input_ids": STREAM.where(STREAM != EOS, BOS)}
    assert [finding.tokens for finding in alarms(by_bos, LLAMA)] == [(3, 8)]
    assert alarms(cut_at(4, 9), STREAM_CONTEXT) == []
    assert alarms(cut_at(3, 8), STREAM_CONTEXT | {"bos_token_id": EOS}) == []
    for wrong in (cut_at(3, 8), cut_at(4, 10), cut_at(6)):
        assert ("document-split-by-mask", "error") in rules(wrong, STREAM_CONTEXT)


def test_an_eos_that_ends_turns_starts_no_sample():
    chat = torch.tensor([[11, 12, 13, EOS, 14, 15, 16, 17, EOS]])
    assert alarms({"input_ids": chat, "labels": chat.where(chat % 7 > 1, -100)}, STREAM_CONTEXT) == []
    turns = torch.tensor([[11, 12, EOS, 9, 13, 14, EOS, 9, 15, EOS, 9]])
    assert alarms({"input_ids": turns, "labels": turns}, STREAM_CONTEXT) == []


def test_the_habits_of_a_pretraining_stream_are_notes():
    batch = {"tokens": STREAM, "labels": STREAM.roll(-1), "loss_mask": (torch.arange(12) < 11)[None].float()}
    batch |= {"position_ids": torch.arange(12)[None], "cu_seqlens": make.int32([0, 4, 9, 12])}
    findings = seqviz.check(batch, {"eos_token_id": EOS})
    assert {(finding.rule, finding.severity) for finding in findings} == {
        ("positions-not-reset", "note"),
        ("label-crosses-boundary", "note"),
    }


def test_a_model_that_ignores_its_padding_mask_fails():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=100, use_cache=False, **sizes))
    batch = without(make.padded([8, 5], "left"), "context", "labels")
    assert rules(batch, IDS, model=model) == set()
    model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, {"input_ids": kwargs["input_ids"]}), with_kwargs=True
    )
    assert ("attention-reads-padding", "error") in rules(batch, IDS, model=model)


def test_an_image_that_is_left_causal_is_found():
    batch, _ = with_image()
    batch["attention_mask"] = batch["attention_mask"].tril()
    assert [(f.rule, f.row, f.tokens) for f in alarms(batch)] == [("mask-differs", row, (2, 3)) for row in (0, 1)]
