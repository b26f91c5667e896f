"""What seqviz infers of a dump without its model, against the gradients of that model."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
import torch

import seqviz
from scripts.architectures_page import PAGE, page
from seqviz import SeqvizError
from seqviz.core.model.release import installed_transformers
from seqviz.tracing.miniature import miniature
from tests.checks import builders as make
from tests.tracing.truth import composed, dependence, leaks

LEAK = "cross-document-leak"
TWO = {"num_hidden_layers": 2}
SLIDING = TWO | {"sliding_window": 2, "layer_types": ["sliding_attention"] * 2}
HYBRID = TWO | {"layer_types": ["linear_attention", "full_attention"]}
ARCHITECTURES = {
    "llama": TWO,
    "mistral": TWO | {"sliding_window": 2},
    "gpt2": TWO,
    "lfm2": TWO | {"layer_types": ["conv", "full_attention"]},
    "bloom": TWO,
    "qwen2": SLIDING | {"use_sliding_window": True},
    "gemma2": SLIDING,
    "gemma3_text": SLIDING,
    "gpt_oss": SLIDING,
    "olmo3": SLIDING,
    "starcoder2": TWO | {"sliding_window": 2},
    "llama4_text": TWO | {"attention_chunk_size": 2, "layer_types": ["chunked_attention"] * 2},
    "qwen3_next": HYBRID,
    "bamba": TWO | {"attn_layer_indices": [1]},
    "bert": TWO | {"is_decoder": False},
    **dict.fromkeys(("qwen3", "phi3", "phi", "opt", "gpt_neox", "falcon", "mpt", "mixtral", "granite", "mamba"), TWO),
}


def cases():
    """By name: the batch, and each token's document or -1."""

    def of(batch, numbers, *without, **more):
        return {"use_cache": False} | make.without(batch, "context", "labels", "seq_idx", *without) | more, numbers

    one, two = make.packed([[4, 3]]), make.packed([[4, 3], [2, 5]])
    offsets, numbers = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"), one["seq_idx"].long()
    blocks, later = make.block_causal(numbers), one["position_ids"] + 2 * numbers
    found = {
        "flattened": of(one, numbers, *offsets),
        "with a cache": of(one, numbers, *offsets, use_cache=True),
        "with offsets": of(one, numbers),
        "two rows": of(two, two["seq_idx"], *offsets),
        "two rows with offsets": of(two, two["seq_idx"]),
        "offsets without lengths": of(two, two["seq_idx"], *offsets[2:]),
        "a later start": of(one, numbers, *offsets, position_ids=later),
        "a mask of ones": of(one, numbers, *offsets, attention_mask=torch.ones_like(numbers)),
        "a numbered mask": of(one, numbers, *offsets, attention_mask=numbers + 1),
        "a float 4D mask": of(one, numbers, *offsets, attention_mask=make.additive(blocks)),
        "a bool 4D mask": of(one, numbers, *offsets, attention_mask=blocks),
    }
    for side in ("left", "right"):
        padded = make.padded([6, 3], side)
        found[f"{side}-padded"] = of(padded, padded["attention_mask"] * torch.tensor([[1], [2]]) - 1, "position_ids")
    return found


@cache
def outcomes(name):
    """Of each case that the model runs."""
    found = {}
    for kernel in ("eager", "sdpa", "flash_attention_2"):
        try:
            small = miniature({"model_type": name, **ARCHITECTURES[name]}, kernel)
        except SeqvizError as error:
            assert error.code == "no-kernel"
            continue
        for case, (batch, document) in cases().items():
            if "4D" in case and "flash" in kernel:
                continue
            try:
                with small.running():
                    reads = dependence(small.model, batch)
            except (ValueError, RuntimeError, TypeError, StopIteration):
                continue  # The model refuses the batch aloud, so there is nothing to infer.
            found[kernel, case] = outcome(batch, {**small.values, "attn_implementation": kernel}, reads, document)
    return found


def outcome(batch, context, reads, document):
    inferred = seqviz.pack(batch).with_context(context | {"pad_token_id": 0, "framework": "transformers"})
    findings, real = seqviz.check(inferred), np.asarray(document).ravel() >= 0
    alarm = any(each.rule == LEAK for each in findings)
    if LEAK in {each.rule for each in findings.not_run}:
        return "undecided"
    if alarm != leaks(reads, document):
        return "false alarm" if alarm else "missed leak"
    drawn = composed([inferred.mask(layer).dense() for layer in range(max(2, inferred.num_layers))])
    return "right" if (drawn == reads)[np.ix_(real, real)].all() else "wrong picture"


def assert_sound(names):
    results = {(name, *case): result for name in names for case, result in outcomes(name).items()}
    others = {case: result for case, result in results.items() if result != "right"}
    listed = "\n".join([f"Of {len(results)} cases:", *(f"{case}: {result}" for case, result in others.items())])
    print(listed)
    assert not {"false alarm", "missed leak"} & set(others.values()), listed
    assert len(others) <= 0.05 * len(results), listed
    assert min(Counter(case[0] for case in results)[name] for name in names) >= 5


def test_three_architectures():
    assert_sound(["llama", "mistral", "bloom"])


@pytest.mark.slow
def test_all_of_them():
    assert_sound(ARCHITECTURES)


def test_the_manuals_table_is_the_packages():
    assert PAGE.read_text() == page()


FLAT = make.by_positions([[4, 3]])


@pytest.mark.parametrize(("model_type", "needs"), [("", "model_type"), ("brand_new", "the model itself")])
def test_an_unknown_architecture_gets_no_pass(model_type, needs):
    for batch in (FLAT, make.masked([[4, 3]])):
        findings = seqviz.check(batch, {"model_type": model_type})
        assert next(each for each in findings.not_run if each.rule == LEAK).needs[0].startswith(needs)
    assert LEAK in seqviz.check(FLAT, {"model_type": "llama"}).ran


def leak(batch, **model_config):
    return [(each.severity, each.message) for each in seqviz.check(batch, model_config) if each.rule == LEAK]


def test_a_verdict_says_what_it_assumed():
    text = str(seqviz.check(FLAT, {"model_type": "llama"}))
    assert "masks assumed" in text and "--measure" in text
    assert f"as llama in transformers {installed_transformers()} does under sdpa" in text


@pytest.mark.parametrize("model_config", [{"framework": "trl"}, {"gradient_checkpointing": True}])
def test_what_turns_the_cache_off(model_config):
    assert leak(FLAT, use_cache=True) and not leak(FLAT, use_cache=True, **model_config)
    assert not leak(FLAT | {"use_cache": False}, use_cache=True)


@pytest.mark.parametrize(
    "model_config", [{"neat_packing": True}, {"framework": "LLaMA-Factory"}, {"framework": "axolotl"}]
)
def test_a_numbered_mask_separates_only_under_a_trainers_patch(model_config):
    batch = FLAT | {"attention_mask": torch.tensor([[1, 1, 1, 1, 2, 2, 2]])}
    assert "casts a 2D attention_mask to bool" in leak(batch, framework="transformers")[0][1]
    assert not leak(batch, **model_config)


def test_a_state_is_only_a_note_with_what_fused_kernels_take():
    hybrid = {"model_type": "qwen3_next", "layer_types": ["linear_attention", "full_attention"]}
    ((severity, message),) = leak(FLAT, **hybrid)
    assert (severity, "recurrent state" in message, "layer 0" in message) == ("error", True, True)
    assert [severity for severity, _ in leak(make.packed([[4, 3]]), **hybrid)] == ["note"]


def test_megatron_ignores_its_own_mask():
    batch = make.without(make.megatron([[4, 3]]), "cu_seqlens", "max_seqlen")
    batch["attention_mask"] = ~make.masked([[4, 3]])["attention_mask"]
    assert "ignore attention_mask" in leak(batch, framework="megatron")[0][1]
    assert {each.rule: each.needs for each in seqviz.check(batch).not_run}[LEAK] == ("framework",)
    assert not leak(make.megatron([[4, 3]]), framework="megatron")


@pytest.mark.parametrize("model_config", [{}, {"is_causal": False}, {"model_type": "bert"}])
def test_a_masked_language_model(model_config):
    batch = make.without(make.padded([9, 5]), "position_ids")
    hidden = torch.zeros(2, 9, dtype=torch.bool).index_fill(1, torch.tensor([2, 3]), True)
    batch |= {"labels": batch["input_ids"].where(hidden, -100), "input_ids": batch["input_ids"].where(~hidden, 99)}
    opened = seqviz.pack(make.told(batch, **model_config))
    assert (opened.mask().count(), opened.view.loss_mask.tolist()) == (81 + 25, hidden.flatten().tolist())
    assert seqviz.check(opened) == []


def test_a_decoders_labels_are_another_sequence():
    batch = make.padded([5, 5]) | {"labels": torch.full((2, 5), 7)}
    assert seqviz.check(batch, {"is_encoder_decoder": True}).unread == ("labels",)


def test_gemma_3_images_see_themselves():
    small = miniature(
        {
            "model_type": "gemma3",
            "text_config": SLIDING | {"num_hidden_layers": 1, "layer_types": ["sliding_attention"]},
        }
    )
    batch = {"input_ids": torch.arange(11, 20)[None], "token_type_ids": torch.tensor([[0, 1, 1, 1, 0, 1, 1, 0, 0]])}
    with small.running():
        reads = dependence(small.model, batch)
    assert (seqviz.pack(batch).with_context(small.values).mask().dense().numpy() == reads).all()


def test_facts_under_thinker_config():
    config = {"model_type": "qwen2_5_omni", "thinker_config": {"image_token_index": 5, "text_config": TWO}}
    model_config = seqviz.pack(FLAT).with_context(config).model_config
    assert (model_config.model_type, model_config.image_token_id, model_config.num_layers) == ("qwen2_5_omni", 5, 2)
