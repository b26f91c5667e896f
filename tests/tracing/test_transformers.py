"""Miniatures, and what is particular to transformers' models."""

import json
import socket
from contextlib import suppress

import numpy as np
import pytest
import torch

import seqviz
from seqviz.analysis.cost import batch_cost
from seqviz.tracing.miniature import bounds, building, causal_architectures, miniature
from seqviz.tracing.miniature.defaults import completed
from seqviz.ui.gallery import sample_named
from tests.tracing import truth
from tests.tracing.cases import batches

transformers = pytest.importorskip("transformers")

LEAK = "cross-document-leak"
FLAT, DOCUMENT = batches()["flattened"]
WITHIN = (DOCUMENT[0, :, None] == DOCUMENT[0]).tril()
LLAMA = {"model_type": "llama", "num_hidden_layers": 2}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def rules(traced, severity="error"):
    return {each.rule for each in seqviz.check(traced) if each.severity == severity}


@pytest.mark.parametrize("form", ["dict", "object", "file"])
def test_a_config_gives_its_own_layers_and_figures(form, tmp_path):
    config = transformers.Gemma3TextConfig(num_hidden_layers=6, sliding_window=3)
    config.to_json_file(tmp_path / "config.json")
    given = {"dict": config.to_dict(), "object": config, "file": tmp_path / "config.json"}[form]
    traced = seqviz.trace(given, FLAT | {"input_ids": FLAT["input_ids"] + 250_000})
    assert [layer.name for layer in traced.layers] == config.layer_types
    assert torch.equal(traced.mask(5).dense(), WITHIN) and torch.equal(traced.mask(4).dense(), WITHIN.triu(-2))
    pairs = 5 * int(WITHIN.triu(-2).sum()) + int(WITHIN.sum())
    assert batch_cost(traced).attention_flops == pairs * 4 * config.num_attention_heads * config.head_dim


def test_the_context_picks_the_kernel_and_the_batch_the_cache():
    batch = {key: value for key, value in FLAT.items() if key != "use_cache"}
    assert LEAK in rules(seqviz.trace(LLAMA, batch))
    assert LEAK not in rules(seqviz.trace(LLAMA, batch, {"attn_implementation": "flash_attention_2"}))
    assert LEAK not in rules(seqviz.trace(LLAMA, batch, {"use_cache": False}))
    assert LEAK not in rules(seqviz.trace(LLAMA, FLAT, LLAMA | {"use_cache": True}))


@pytest.mark.parametrize("kernel", ["eager", "flash_attention_2"])
def test_a_trainers_patch_is_assumed_only_where_the_context_names_it(kernel):
    batch, context = batches()["numbered mask"][0], {"attn_implementation": kernel}
    batch = {key: value for key, value in batch.items() if key != "position_ids"}
    assert LEAK in rules(seqviz.trace(LLAMA, batch, context | {"framework": "transformers"}))
    assert seqviz.check(batch, context, model=LLAMA).missing == ("framework",)
    patched = seqviz.trace(LLAMA, batch, context | {"neat_packing": True})
    assert torch.equal(patched.mask(0).dense(), WITHIN) and "trainer" in dict(patched.not_observed)


def test_a_dump_in_other_words_or_with_other_batches(tmp_path):
    own = {"tokens": FLAT["input_ids"].tolist(), "cu_seqlens": [0, 7, 11, 17]}
    (tmp_path / "two.json").write_text(json.dumps({"first": own, "second": own}))
    traced = seqviz.trace(LLAMA, tmp_path / "two.json", {"attn_implementation": "flash_attention_2"})
    seqviz.save(traced, tmp_path / "trace.safetensors")
    again = seqviz.pack(tmp_path / "trace.safetensors")
    assert (
        torch.equal(again.mask(0).dense(), WITHIN) and {"trainer", "other batches"} <= dict(again.not_observed).keys()
    )


def test_a_packers_config_is_a_batch_too():
    traced = seqviz.trace(LLAMA, sample_named("tokens-concatenated-leak").file.path)
    assert traced.basis(0) == "measured" and "through the attention mask" in traced.findings[-1].message


def test_a_fallback_that_refuses_boundaries_proves_nothing():
    batch = batches()["flattened with offsets"][0] | {"seq_idx": DOCUMENT.int()}
    config = {"model_type": "bamba", "num_hidden_layers": 2, "attn_layer_indices": [1]}
    findings = seqviz.check(seqviz.trace(config, batch, {"attn_implementation": "flash_attention_2"}))
    (note,) = [each for each in findings if each.rule == LEAK]
    assert note.severity == "note" and "fallback" in note.message and LEAK not in findings.ran


@pytest.mark.skipif("nemotron_h" not in transformers.CONFIG_MAPPING, reason="this transformers has no Nemotron-H")
def test_layers_without_mixing_keep_their_numbers():
    traced = seqviz.trace({"model_type": "nemotron_h", "hybrid_override_pattern": "-*M-"}, FLAT)
    assert [layer.kind for layer in traced.layers] == ["feed-forward", "attention", "recurrent", "feed-forward"]
    assert "On layer 2" in traced.findings[0].message


@pytest.mark.parametrize(("name", "expected"), [("gpt2", list(range(8))), ("opt", [-1] * 3 + list(range(5)))])
def test_positions_of_a_left_padded_row(name, expected):
    traced = seqviz.trace({"model_type": name, "num_hidden_layers": 1}, batches()["left-padded"][0])
    assert traced.position_basis == "measured" and traced.view.positions.values[0, 8:].tolist() == expected


@pytest.mark.parametrize("name", ["qwen2_vl", "qwen2_5_vl", "qwen3_vl"])
def test_qwen_vl_with_an_image(name):
    values = completed({"model_type": name, "text_config": {"num_hidden_layers": 2}})
    config = transformers.AutoConfig.for_model(**values)
    vision = config.vision_config
    ids = torch.tensor([[11, 12, config.vision_start_token_id, *[config.image_token_id] * 6, 13, 14, 15]])
    batch = {
        "input_ids": ids,
        "mm_token_type_ids": (ids == config.image_token_id).int(),
        "image_grid_thw": torch.tensor([[1, 4, 6]]),
        "pixel_values": torch.randn(24, 3 * vision.temporal_patch_size * vision.patch_size**2),
    }
    traced = seqviz.trace(config, batch)
    assert traced.num_layers == 2 and torch.equal(traced.mask(1).dense(), torch.ones(12, 12).tril().bool())
    assert traced.view.positions.values[:, 3:10].tolist() == [[3] * 6 + [6], [3, 3, 3, 4, 4, 4, 6], [3, 4, 5] * 2 + [6]]
    assert "vision or audio tower" in dict(traced.not_observed) and not rules(traced)


def test_gemma_3_with_an_image_in_a_packed_row():
    small = miniature(
        {
            "model_type": "gemma3",
            "mm_tokens_per_image": 4,
            "text_config": {"num_hidden_layers": 1, "sliding_window": 5},
            "vision_config": {"image_size": 28, "patch_size": 14},
        }
    )
    image = torch.isin(torch.arange(17), torch.arange(1, 5))[None]
    batch = FLAT | {"token_type_ids": image.long()}
    with small.running():
        reads = truth.dependence(small.model, batch)
    batch |= {"input_ids": FLAT["input_ids"].masked_fill(image, 262_144), "pixel_values": torch.ones(1, 3, 28, 28)}
    traced = seqviz.trace(small.values, batch)
    assert np.array_equal(traced.mask(0).dense(), reads) and reads[1, 4]
    assert ("attention-to-future" in rules(traced)) == np.triu(reads[7:, 7:], 1).any()


def test_an_encoder_decoder_is_traced_as_far_as_its_encoder():
    batch = batches()["right-padded"][0] | {"labels": torch.full((2, 8), 5)}
    traced = seqviz.trace({"model_type": "t5", "num_layers": 2, "num_decoder_layers": 3}, batch)
    assert traced.num_layers == 2 and traced.mask(1).allows(0, 7) and not traced.mask(1).allows(8, 15)
    assert "decoder" in dict(traced.not_observed) and not traced.findings


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_turns_the_cache_off(reentrant):
    model = miniature(LLAMA).model
    batch = {key: value for key, value in FLAT.items() if key != "use_cache"}
    assert LEAK in rules(seqviz.trace(model, batch))
    model.train().gradient_checkpointing_enable({"use_reentrant": reentrant})
    traced = seqviz.trace(model, batch)
    assert not rules(traced) and not traced.not_observed


@pytest.mark.parametrize("kind", ["LoraConfig", "PromptTuningConfig", "PrefixTuningConfig"])
def test_peft(kind):
    peft = pytest.importorskip("peft")
    options = {} if kind == "LoraConfig" else {"num_virtual_tokens": 3}
    model = peft.get_peft_model(miniature(LLAMA).model, getattr(peft, kind)(task_type="CAUSAL_LM", **options))
    batch, document = batches()["right-padded"]
    traced, real = seqviz.trace(model, batch), document.ravel() >= 0
    expected = (document.ravel()[:, None] == document.ravel()).tril()
    assert torch.equal(traced.mask(1).dense()[real], expected[real]) and LEAK in seqviz.check(traced).ran


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "mine", "auto_map": {"AutoModel": "someone/code--Model"}}, "no architecture 'mine'"),
        ({"hidden_size": 8}, "needs a `model_type`"),
        ({"model_type": "vit"}, "`vit` is no language model"),
        ({"model_type": "llama", "num_hidden_layers": 10**9}, "over the limit of 256"),
        ({"model_type": "gpt2", "n_positions": 10**8}, "weights in the miniature"),
        ({"model_type": "llama", "hidden_size": "wide"}, "No miniature of `llama`"),
    ],
)
def test_refusals(config, words):
    with pytest.raises(seqviz.SeqvizError, match=words):
        seqviz.trace(config, FLAT)


def test_a_large_batch_is_refused_before_anything_is_built(monkeypatch):
    monkeypatch.setattr(building, "_model", None)
    with pytest.raises(seqviz.SeqvizError, match="tokens for a miniature"):
        seqviz.trace(LLAMA, {"input_ids": torch.ones(1, 20_000, dtype=torch.long)})


def test_time_is_bounded(monkeypatch):
    monkeypatch.setattr(bounds, "TRACING_SECONDS", 0)
    with pytest.raises(seqviz.SeqvizError, match="limit of 0 seconds"):
        seqviz.trace(LLAMA, FLAT)


def test_nothing_is_fetched_and_transformers_is_left_alone(monkeypatch):
    from transformers import modeling_flash_attention_utils as dispatch

    tried = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: tried.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: tried.append(address))
    config = LLAMA | {"auto_map": {"AutoModelForCausalLM": "someone/code--Model"}, "quantization_config": {"bits": 4}}
    before = dict(vars(dispatch)), torch.get_rng_state()
    traced = seqviz.trace(config | {"_attn_implementation": "kernels-community/flash-attn2"}, FLAT)
    assert "called flash" in traced.description and not tried
    assert before[0] == vars(dispatch) and torch.equal(before[1], torch.get_rng_state())


def test_without_transformers_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(building, "can_build", lambda: False)
    with pytest.raises(seqviz.SeqvizError, match="pip install"):
        seqviz.trace(LLAMA, FLAT)


def test_the_samples():
    hybrid, gemma = (seqviz.pack(sample_named(key).file.path) for key in ("trace-hybrid-leak", "trace-gemma-3"))
    assert [layer.kind for layer in hybrid.layers] == ["recurrent", "recurrent", "attention"] * 2
    assert rules(hybrid) == {LEAK} and not rules(gemma)
    assert gemma.mask(0).allows(11, 26) and gemma.mask(5).allows(70, 0) and not gemma.mask(0).allows(70, 58)


def shallow_or_whole(name, batch):
    """Two layers are quick, but some default configs list every layer."""
    with suppress(seqviz.SeqvizError):
        return seqviz.trace({"model_type": name, "num_hidden_layers": 2}, batch)
    return seqviz.trace({"model_type": name}, batch)


@pytest.mark.slow
def test_most_architectures_run_and_the_rest_are_refused_by_name():
    batch, refused = {key: value[:, :11] if torch.is_tensor(value) else value for key, value in FLAT.items()}, {}
    for name in causal_architectures():
        try:
            traced = shallow_or_whole(name, batch)
        except seqviz.SeqvizError as error:
            refused[name] = str(error)
        else:
            assert "a miniature of" in traced.description
    assert len(causal_architectures()) - len(refused) >= 170, json.dumps(refused, indent=1)
    assert not [name for name, message in refused.items() if name not in message]


@pytest.mark.slow
def test_smollm2_with_its_real_weights():
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    except OSError:
        pytest.skip(f"{SMOL} cannot be fetched")
    for title in ("flattened", "flattened with the cache on", "left-padded"):
        batch, document = batches()[title]
        traced, reads = seqviz.trace(model, batch), truth.dependence(model, batch)
        real = (document >= 0).numpy().ravel()
        assert (traced.num_layers, len(traced.distinct_layers)) == (30, 1)
        assert np.array_equal(traced.mask(29).dense().numpy()[real][:, real], reads[real][:, real])
        assert (LEAK in rules(traced)) == truth.leaks(reads, document) == ("cache" in title)
