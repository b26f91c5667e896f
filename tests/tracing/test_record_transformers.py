"""Recordings of encoder-decoders, towers, action experts and generation."""

import numpy as np
import pytest
import torch
import transformers

import seqviz
from seqviz.core.layout.naming import describe_token
from tests.tracing import stream_truth as truth

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 64, "num_key_value_heads": 1, "head_dim": 16, "pad_token_id": 0, "eos_token_id": None}
PROMPTS = torch.tensor([[0, 0, 5, 6, 7], [8, 9, 10, 11, 12]])
SOURCE = torch.tensor([[5, 6, 7, 1, 0, 0], [8, 9, 10, 11, 12, 1]])
LABELS = torch.tensor([[20, 21, 1, -100], [22, 23, 24, 1]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def recorded(model, run):
    with torch.no_grad(), seqviz.record(model) as recording:
        run()
    return recording


def rules(thing):
    return {finding.rule for finding in seqviz.check(thing)}


def assert_equals_gradients(model, run, streams, batch):
    expected = truth.layer_masks(model, run, streams, batch.layout)
    assert batch.num_layers == len(expected)
    for layer, mask in enumerate(expected):
        assert np.array_equal(batch.mask(layer).dense(), mask), layer
    assert seqviz.check(batch).verdict == "passed"


def t5(kernel="sdpa"):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    config = transformers.T5Config(vocab_size=64, decoder_start_token_id=0, attn_implementation=kernel, **sizes)
    return transformers.T5ForConditionalGeneration(config).eval()


T5_BATCH = {"input_ids": SOURCE, "attention_mask": (SOURCE != 0).long(), "labels": LABELS}


def test_t5_has_its_encoder_and_decoder_on_one_square():
    model, eager = t5(), t5("eager")
    batch, traced = seqviz.pack(recorded(model, lambda: model(**T5_BATCH))), seqviz.trace(eager, T5_BATCH)
    assert all(torch.equal(batch.mask(layer).dense(), traced.mask(layer).dense()) for layer in range(4))
    source, target = truth.embedded(model.encoder.embed_tokens), truth.embedded(model.decoder.embed_tokens)

    def streams():
        return {"input_ids": (source[0], truth.of_sequence), "decoder": (target[-1], truth.of_sequence)}

    assert_equals_gradients(model, lambda: model(**T5_BATCH), streams, batch)
    assert seqviz.transcript(batch).summary().startswith("7 of ")


def test_the_transcript_of_a_t5_batch_shows_its_decoders_loss():
    text = seqviz.transcript(T5_BATCH, context=t5().config)
    assert text.summary().startswith("7 of ") and "⟨decoder start ×1⟩⟦⟨20⟩⟨21⟩⟨eos 1⟩⟧" in str(text)


def test_a_decoder_must_not_see_its_answer():
    model = t5()
    unshifted = T5_BATCH | {"decoder_input_ids": LABELS.clamp(min=0)}
    assert rules(seqviz.trace(model, unshifted)) == {"decoder-sees-answer"}
    opened = T5_BATCH | {"decoder_attention_mask": torch.ones(2, 1, 4, 4, dtype=torch.bool)}
    assert rules(seqviz.trace(model, opened)) == {"decoder-sees-answer"}


def test_whisper():
    sizes = {
        f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
    config = transformers.WhisperConfig(
        vocab_size=64, d_model=16, num_mel_bins=4, max_source_positions=5, **sizes, **ids
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    for convolution in (model.model.encoder.conv1, model.model.encoder.conv2):
        convolution.weight.data[..., 1] *= 30  # so that a token's gradient is largest at its own frames
    arguments = {"input_features": torch.randn(2, 4, 10).requires_grad_(), "labels": LABELS}
    batch = seqviz.pack(recorded(model, lambda: model(**arguments)))
    target = truth.embedded(model.model.decoder.embed_tokens)

    def streams():
        sound = arguments["input_features"], lambda gradient: gradient.sum(1)[:, ::2]
        return {"input_features": sound, "decoder": (target[0], truth.of_sequence)}

    assert_equals_gradients(model, lambda: model(**arguments), streams, batch)


def qwen_vl():
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    vision |= {"patch_size": 2, "window_size": 8, "fullatt_block_indexes": [1]}
    text = TEXT | {"rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2], "rope_theta": 1e4}}
    special = {"image_token_id": 60, "video_token_id": 61, "vision_start_token_id": 62, "vision_end_token_id": 63}
    config = transformers.Qwen2_5_VLConfig(text_config=text, vision_config=vision, **special)
    ids = torch.tensor([[5, 62, *[60] * 6, 63, 7], [62, *[60] * 6, 63, 8, 9]])
    arguments = {"input_ids": ids, "mm_token_type_ids": (ids == 60).int(), "pixel_values": torch.randn(48, 24)}
    arguments["image_grid_thw"] = torch.tensor([[1, 4, 6]] * 2)
    return transformers.Qwen2_5_VLForConditionalGeneration(config).eval(), arguments


def test_qwen_vl_has_its_tower_with_its_windows():
    model, arguments = qwen_vl()
    batch = seqviz.pack(recorded(model, lambda: model(**arguments)))
    assert batch.layout.row_lens.tolist() == [24 + 10] * 2 and batch.mask(0).count() < batch.mask(1).count()
    pixels, text = arguments["pixel_values"].requires_grad_(), []

    def as_leaf(module, args, kwargs):
        text.append(kwargs["inputs_embeds"].detach().requires_grad_())
        return args, kwargs | {"inputs_embeds": text[0]}

    model.model.language_model.register_forward_pre_hook(as_leaf, with_kwargs=True)

    def streams():
        return {
            "pixel_values": (pixels, lambda gradient: torch.block_diag(*gradient.sum(1).chunk(2))),
            "input_ids": (text[0], truth.of_sequence),
        }

    assert_equals_gradients(model, lambda: model(**arguments), streams, batch)


def test_one_samples_image_must_not_be_read_by_another_in_a_tower():
    model, arguments = qwen_vl()
    traced = seqviz.trace(model, arguments)
    assert traced.layout.length == 20 and not traced.not_observed and "cross-document-leak" not in rules(traced)
    model.model.visual.blocks[1].register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"cu_seqlens": torch.tensor([0, 48])}), with_kwargs=True
    )
    assert rules(recorded(model, lambda: model(**arguments))) == {"cross-document-leak"}
    assert "In the tower `model.visual.blocks`" in str(seqviz.check(arguments, model=model))


def pi0():
    vision = SIZES | {"model_type": "siglip_vision_model", "image_size": 4, "patch_size": 2, "vision_use_head": False}
    text = TEXT | {"model_type": "gemma"}
    vlm = {"text_config": text, "vision_config": vision, "image_token_index": 60, "projection_dim": 32}
    vlm |= {"model_type": "paligemma", "hidden_size": 32}
    config = transformers.PI0Config(vlm_config=vlm, dit_config=text, chunk_size=3, max_state_dim=4, max_action_dim=4)
    ids = torch.tensor([[60] * 4 + [5, 6, 0], [60] * 4 + [7, 8, 9]])
    arguments = {"input_ids": ids, "attention_mask": (ids != 0).long(), "pixel_values": torch.randn(2, 1, 3, 4, 4)}
    arguments |= {"pixel_attention_mask": torch.ones(2, 1, dtype=torch.bool), "state": torch.randn(2, 4)}
    return transformers.PI0ForConditionalGeneration(config).eval(), arguments | {"noise": torch.randn(2, 3, 4)}


def test_pi0_has_its_action_expert_and_keeps_its_denoising_steps_once():
    model, arguments = pi0()
    batch = seqviz.pack(recorded(model, lambda: model(**arguments)))
    sampled = recorded(model, lambda: model.sample_actions(**arguments, num_steps=3))
    assert sampled.steps == [0] and seqviz.check(sampled).verdict == "passed"
    assert all(torch.equal(batch.mask(n).dense(), seqviz.pack(sampled).mask(n).dense()) for n in range(6))
    leaves, text = {key: arguments[key].requires_grad_() for key in ("pixel_values", "state", "noise")}, []

    def as_leaf(module, args, kwargs):
        text.append(kwargs["inputs_embeds"].detach().requires_grad_())
        return args, kwargs | {"inputs_embeds": text[0]}

    model.model.vlm.register_forward_pre_hook(as_leaf, with_kwargs=True)

    def streams():
        return {
            "pixel_values": (leaves["pixel_values"], truth.of_patches(2, 2)),
            "input_ids": (text[0], truth.of_sequence),
            "state": (leaves["state"], lambda gradient: gradient.sum(1, keepdim=True)),
            "noise": (leaves["noise"], truth.of_sequence),
        }

    assert_equals_gradients(model, lambda: model(**arguments), streams, batch)


def test_x_transformers_with_cross_attention_in_both_kernels():
    x_transformers = pytest.importorskip("x_transformers")

    def built(flash):
        layers = x_transformers.Decoder(
            dim=16, depth=2, heads=2, cross_attend=True, rotary_pos_emb=True, attn_flash=flash
        )
        return x_transformers.TransformerWrapper(num_tokens=64, max_seq_len=16, attn_layers=layers).eval()

    model = built(True)
    arguments = {"x": LABELS.clamp(min=0), "context": torch.randn(2, 6, 16), "context_mask": SOURCE != 0}
    batch, eager = seqviz.pack(recorded(model, lambda: model(**arguments))), seqviz.trace(built(False), arguments)
    assert all(torch.equal(batch.mask(layer).dense(), eager.mask(layer).dense()) for layer in range(4))
    text, context = truth.embedded(model.token_emb), arguments["context"].requires_grad_()

    def streams():
        return {"x": (text[0], truth.of_sequence), "context": (context, truth.of_sequence)}

    assert_equals_gradients(model, lambda: model(**arguments), streams, batch)


def causal_model(name="llama", **config):
    config = transformers.AutoConfig.for_model(name, **TEXT | config)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def generation(model, **options):
    options = {"attention_mask": (PROMPTS != 0).long(), "max_new_tokens": 5, "do_sample": False} | options
    return recorded(model, lambda: model.generate(PROMPTS, **options))


@pytest.mark.parametrize(
    ("name", "config", "cache"),
    [
        ("llama", {}, None),
        ("llama", {"attn_implementation": "eager"}, "static"),
        ("mistral", {"sliding_window": 3}, None),
        ("mistral", {"sliding_window": 6}, "static"),
        ("gpt2", {"bos_token_id": 1}, None),
    ],
)
def test_a_generation_is_the_square_of_one_causal_pass(name, config, cache):
    model = causal_model(name, **config)
    recording = generation(model, cache_implementation=cache)
    batch = seqviz.pack(recording)
    assert recording.steps == [0] and batch.num_layers == 2 and seqviz.check(recording).verdict == "passed"
    assert describe_token(batch.layout, 9 + 7) == "sample 1 · generated token 2"
    ids, real = torch.from_numpy(batch.view.ids).reshape(2, 9), ~batch.view.padding
    assert torch.equal(ids[:, :5], PROMPTS) and real.tolist() == [False] * 2 + [True] * 16
    assert batch.view.positions.values[0, real].tolist() == [*range(7), *range(9)]
    model.set_attn_implementation("sdpa")
    text = truth.embedded(model.get_input_embeddings())

    def streams():
        return {
            "input_ids": (text[0], lambda gradient: gradient[:, :5].sum(2)),
            "generated": (text[0], lambda gradient: gradient[:, 5:].sum(2)),
        }

    mask = torch.from_numpy(real).reshape(2, 9).long()
    expected = truth.layer_masks(model, lambda: model(ids, attention_mask=mask), streams, batch.layout)
    for layer in range(2):
        assert np.array_equal(batch.mask(layer).dense()[real], expected[layer][real])


def test_t5_generates_from_its_encoder():
    model = t5()
    options = {"attention_mask": T5_BATCH["attention_mask"], "min_new_tokens": 4, "max_new_tokens": 4}
    batch = seqviz.pack(recorded(model, lambda: model.generate(SOURCE, **options)))
    expected = seqviz.trace(model, T5_BATCH)
    assert batch.num_layers == 4 and seqviz.check(batch).verdict == "passed"
    assert all(torch.equal(batch.mask(layer).dense(), expected.mask(layer).dense()) for layer in range(4))


def decoded(model, step_arguments):
    def run():
        cache = model(PROMPTS[1:], use_cache=True).cache
        for step in range(3):
            model(torch.tensor([[20 + step]]), cache=cache, **step_arguments(5 + step))

    return recorded(model, run)


def test_a_stale_position_and_a_wrong_cache_mask_are_findings():
    model = causal_model()
    assert seqviz.check(decoded(model, lambda length: {})).verdict == "passed"
    (stale,) = seqviz.check(decoded(model, lambda length: {"position_ids": torch.tensor([[5]])}))
    assert (stale.rule, stale.tokens) == ("generated-position-stale", (6, 7))
    assert "has the position 5, where 6 follows" in stale.message
    # A mask that was not widened for the new tokens.
    (blind,) = seqviz.check(decoded(model, lambda length: {"attention_mask": (torch.arange(length + 1) < 5)[None]}))
    assert (blind.rule, blind.tokens) == ("cache-mask-differs", (5, 6, 7))


def test_beam_search_is_drawn_but_not_judged():
    findings = seqviz.check(generation(causal_model(), num_beams=2))
    assert findings.verdict == "incomplete" and not findings and "beam search" in str(findings)


def test_a_cache_from_before_the_recording_is_refused_by_name():
    model = causal_model()
    cache = model(PROMPTS[1:], use_cache=True).cache
    with pytest.raises(seqviz.SeqvizError, match="filled or copied outside the recording"):
        seqviz.pack(recorded(model, lambda: model(torch.tensor([[20]]), cache=cache)))


@pytest.mark.parametrize(("use_cache", "verdict"), [(True, "failed"), (False, "passed")])
def test_a_packed_training_step_gets_the_checks_of_its_text(use_cache, verdict):
    model, ids = causal_model(eos_token_id=2, bos_token_id=1), torch.tensor([[1, 5, 6, 2, 1, 7, 2]])
    batch = {
        "input_ids": ids,
        "labels": ids.where(ids != 1, -100),
        "position_ids": torch.tensor([[0, 1, 2, 3, 0, 1, 2]]),
    }
    with seqviz.record(model) as recording:
        model(**batch, use_cache=use_cache).loss.backward()
    findings = seqviz.check(recording)
    assert findings.verdict == verdict and "label-crosses-boundary" in findings.ran
    assert rules(recording) == ({"cross-document-leak"} if use_cache else set())


def test_a_prompt_may_be_given_in_chunks_but_not_twice():
    model = causal_model()
    batch = seqviz.pack(generation(model, prefill_chunk_size=2))
    assert seqviz.check(batch).verdict == "passed" and batch.view.padding.sum() == 2

    def again():
        cache = model(PROMPTS[1:], use_cache=True).cache
        model(torch.cat([PROMPTS[1:], torch.tensor([[20]])], 1), cache=cache)

    assert rules(recorded(model, again)) == {"cache-mask-differs"}


def test_pad_ids_that_no_mask_hides_are_found_in_a_prompt_and_in_an_encoder():
    assert rules(generation(causal_model(), attention_mask=torch.ones_like(PROMPTS))) == {"attention-reads-padding"}
    assert rules(seqviz.trace(t5(), {"input_ids": SOURCE, "labels": LABELS})) == {"attention-reads-padding"}


def test_a_decoders_labels_must_fit_its_input_and_leave_out_padding():
    model = t5()
    twice = model._shift_right(model._shift_right(LABELS))
    for change in ({"decoder_input_ids": twice}, {"labels": LABELS.clamp(min=0)}):
        assert rules(seqviz.trace(model, T5_BATCH | change)) == {"decoder-labels-wrong"}


def test_the_labels_of_a_text_beside_a_tower_are_checked_and_the_file_keeps_the_verdict(tmp_path):
    model, arguments = qwen_vl()
    ids = arguments["input_ids"]
    healthy = recorded(model, lambda: model(**arguments, labels=ids.where(ids < 60, -100)))
    assert seqviz.check(healthy).verdict == "passed"
    seqviz.save(recorded(model, lambda: model(**arguments, labels=ids)), tmp_path / "step.json")
    batch = seqviz.pack(tmp_path / "step.json")
    finding = seqviz.check(batch)[0]
    assert finding.rule == "loss-on-placeholders" and min(finding.tokens) >= 24  # after the tower's patches


def test_the_position_that_opt_gives_its_padding_is_no_fault():
    model = causal_model("opt", ffn_dim=8, word_embed_proj_dim=32, bos_token_id=5, eos_token_id=1)
    arguments = {"input_ids": SOURCE, "attention_mask": (SOURCE != 0).long(), "labels": SOURCE.where(SOURCE > 0, -100)}
    assert all("position-out-of-range" not in rules(measured) for measured in measured_both_ways(model, arguments))


def with_mask(module, mask):
    module.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"attention_mask": mask}), with_kwargs=True
    )


def measured_both_ways(model, arguments):
    return recorded(model, lambda: model(**arguments)), seqviz.trace(model, arguments)


@pytest.mark.parametrize("kernel", ["sdpa", "eager"])
def test_a_pair_that_one_head_lacks_is_found(kernel):
    model, keeps = causal_model(attn_implementation=kernel), torch.ones(1, 2, 5, 5).tril().bool()
    keeps[0, 1, 3:, :2] = False
    with_mask(model.model.layers[1].self_attn, torch.zeros(keeps.shape).masked_fill(~keeps, -torch.inf))
    for measured in measured_both_ways(model, {"input_ids": PROMPTS[1:], "labels": PROMPTS[1:]}):
        (finding,) = seqviz.check(measured)
        assert (finding.rule, finding.tokens) == ("mask-differs", (3, 4))
        assert "On layer 1, in one head or more" in finding.message


def test_a_paligemma_prefix_must_see_all_of_itself():
    vision = SIZES | {"model_type": "siglip_vision_model", "image_size": 4, "patch_size": 2, "vision_use_head": False}
    sizes = {"image_token_index": 60, "projection_dim": 32, "hidden_size": 32}
    config = transformers.PaliGemmaConfig(text_config=TEXT | {"model_type": "gemma"}, vision_config=vision, **sizes)
    model = transformers.PaliGemmaForConditionalGeneration(config).eval()
    ids, is_answer = torch.tensor([[*[60] * 4, 2, 5, 6, 7, 8, 1]]), torch.arange(10)[None] > 6
    arguments = {"input_ids": ids, "token_type_ids": is_answer.long(), "labels": ids.where(is_answer, -100)}
    arguments |= {"attention_mask": torch.ones_like(ids), "pixel_values": torch.randn(1, 3, 4, 4)}
    assert all(seqviz.check(measured).passed(strict=True) for measured in measured_both_ways(model, arguments))
    with_mask(model.model.language_model, torch.ones(1, 1, 10, 10).tril().bool())
    assert all(rules(measured) == {"mask-differs"} for measured in measured_both_ways(model, arguments))
