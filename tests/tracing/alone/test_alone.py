"""Packed equals alone, on models and functions whose faults no attention mask shows."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import seqviz
from seqviz.figures.views.differences import differences_figure
from tests.tracing.step import trainers as make
from tests.tracing.step.trainers import packed, padded, sample, tiny_model, transformers

ALONE, LOSS, GENERATION = "sample-differs-alone", "loss-differs-alone", "generation-differs"
SAMPLES = [sample(seed) for seed in (1, 3, 2)]  # of 7, 15 and 10 tokens
EXPERTS = {"kind": "Mixtral", "num_local_experts": 8, "num_hidden_layers": 3, "router_jitter_noise": 0.1}


def alarms(findings):
    return {finding.rule: finding for finding in findings if finding.severity != "note"}


def without_labels(batch):
    return {key: value for key, value in batch.items() if key != "labels"}


def left_padded(samples):
    return {key: value.flip(1) for key, value in padded([{k: v[::-1] for k, v in s.items()} for s in samples]).items()}


def gpt2(dtype=torch.float32):
    torch.manual_seed(0)
    ids = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, initializer_range=0.2, **ids)
    return transformers.GPT2LMHeadModel(config).to(dtype)


def positions_of(mask):
    return (mask.cumsum(1) - 1).clamp(min=0)


def pooling(pool):
    return lambda model, batch: pool(model.model(**batch).last_hidden_state, batch["attention_mask"])


def last_token(states, mask):
    return states[torch.arange(len(states)), mask.sum(1) - 1]


def masked_mean(states, mask):
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("faulty", "healthy"),
    [(lambda states, _: states[:, -1], last_token), (lambda states, _: states.mean(1), masked_mean)],
)
def test_pooling_that_reads_padding(dtype, faulty, healthy):
    model, batch = tiny_model(dtype, attention_dropout=0.3).train(), without_labels(padded(SAMPLES))
    found = alarms(seqviz.check(batch, model=model, forward=pooling(faulty)))
    assert list(found) == [ALONE] and found[ALONE].severity == "error"
    assert "Sample 0 " in found[ALONE].message and "Later samples that differ: 1." in found[ALONE].message
    findings = seqviz.check(batch, model=model, forward=pooling(healthy))
    assert not alarms(findings) and ALONE in findings.ran


class ScalesByWidth(nn.Module):
    """It reads no other token, so no gradient and no mask shows it."""

    def forward(self, states):
        return states * (1 + (torch.arange(states.shape[1]) >= 17))[:, None]


class Stack(nn.Module):
    def __init__(self, middle):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(64, 16)
        self.layers = nn.Sequential(nn.Linear(16, 16), middle, nn.Linear(16, 16))

    def forward(self, input_ids, position_ids):
        return self.layers(self.embedding(input_ids))


def test_the_first_sample_token_and_module_are_named_drawn_and_saved(tmp_path):
    model, batch = Stack(ScalesByWidth()), without_labels(packed(SAMPLES))
    traced = seqviz.trace(model, batch)
    finding = alarms(seqviz.check(traced))[ALONE]
    assert "Sample 1 " in finding.message and "at token 17, in `layers.1`, by 50%" in finding.message
    assert finding.tokens == tuple(range(17, 22))

    (comparison,) = traced.layout.comparisons
    with torch.no_grad():
        together = model(**batch)[0]
        apart = torch.cat([model(torch.tensor([one["input_ids"]]), None)[0] for one in SAMPLES])
    np.testing.assert_array_equal(comparison.differing, (together - apart).norm(dim=1) > 1e-4)

    seqviz.save(traced, tmp_path / "traced.safetensors")
    assert alarms(seqviz.check(tmp_path / "traced.safetensors"))[ALONE] == finding
    figure = differences_figure(traced.layout, comparison)
    assert figure.layout.yaxis.ticktext[::-1] == ("embedding", "layers.0", "layers.1", "layers.2", "output")
    is_red = np.asarray(figure.data[0].z) > 0
    assert not is_red[:2].any() and not is_red[:, :17].any() and is_red[2:, 17:].all()


@pytest.mark.parametrize("collate", [packed, padded])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_and_experts_are_no_difference_and_hide_none(dtype, collate):
    model = tiny_model(dtype, attention_dropout=0.3, **EXPERTS).train()
    state, weights = torch.get_rng_state(), [weight.clone() for weight in model.parameters()]
    traced = seqviz.trace(model, collate(SAMPLES))
    (comparison,) = traced.layout.comparisons
    assert not alarms(seqviz.check(traced)) and not comparison.problem
    np.testing.assert_array_equal(comparison.compared, ~traced.view.padding)
    assert comparison.tolerances.max() < (2e-3 if dtype is torch.float32 else 0.5)
    assert torch.equal(state, torch.get_rng_state()) and all(map(torch.equal, weights, model.parameters()))
    assert model.training and model.model.layers[0].self_attn.attention_dropout == 0.3
    assert all(weight.grad is None for weight in model.parameters())

    def scaled_by_width(model, batch):
        return model(**batch).logits * batch["input_ids"].shape[1]

    assert ALONE in alarms(seqviz.check(collate(SAMPLES), model=model, forward=scaled_by_width))


def test_a_random_function_is_not_compared_and_says_so():
    model = Stack(nn.Identity())
    model.embedding.register_forward_hook(lambda module, args, states: states + 5 * torch.randn_like(states))
    findings = seqviz.check(without_labels(packed(SAMPLES)), model=model)
    assert ALONE not in alarms(findings) and f"not run [{ALONE}] needs a function that gives the same" in str(findings)


def test_a_function_that_takes_only_the_whole_batch_is_not_compared_and_says_so():
    batch = padded(SAMPLES)
    findings = seqviz.check(
        batch, model=tiny_model(), forward=lambda model, batch: model(**batch).logits.view(3, 15, 64)
    )
    assert not alarms(findings) and ALONE not in findings.ran and "takes one sample without padding" in str(findings)


def test_boundaries_from_outside_the_batch_are_never_used_on_one_sample():
    edges = torch.tensor([0, 7, 22, 32])

    def forward(model, batch):
        assert edges.diff().sum() == batch["input_ids"].shape[1]
        return model(**batch)

    findings = seqviz.check(without_labels(packed(SAMPLES)), model=Stack(nn.Identity()), forward=forward)
    assert not alarms(findings) and "boundaries from somewhere other than the batch" in str(findings)


def test_an_encoder_decoder_is_compared_without_the_padding_of_either_side():
    sizes = {"vocab_size": 64, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0, **sizes)).train()
    labels = torch.tensor([[5, 6, 2, -100], [5, 6, 7, 2], [8, 2, -100, -100]])
    traced = seqviz.trace(model, padded(SAMPLES) | {"labels": labels, "decoder_attention_mask": (labels >= 0).long()})
    findings = seqviz.check(traced)
    assert not alarms(findings) and {ALONE, LOSS} <= set(findings.ran)
    np.testing.assert_array_equal(traced.layout.comparisons[0].compared, ~traced.view.padding)


def test_images_go_with_their_samples():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=8, patch_size=4, **sizes),
        text_config=transformers.LlamaConfig(vocab_size=64, pad_token_id=0, **sizes),
        image_token_index=63,
        vision_feature_layer=-1,
    )
    image = [63] * 4
    rows = [[1, 5, 6, 2], [1, *image, 7, *image, 8, 2], [1, 9, *image, 2]]
    batch = padded([{"input_ids": ids, "labels": [-100] * (len(ids) - 1) + [2]} for ids in rows])
    traced = seqviz.trace(
        transformers.LlavaForConditionalGeneration(config), batch | {"pixel_values": torch.randn(3, 3, 8, 8)}
    )
    assert not alarms(seqviz.check(traced))
    np.testing.assert_array_equal(traced.layout.comparisons[0].compared, ~traced.view.padding)


@pytest.mark.parametrize("loses_marks", [True, False])
def test_a_tower_with_a_learnt_query_does_not_hide_the_masks_of_its_text(loses_marks):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.Gemma3Config(
        text_config=sizes | {"vocab_size": 64, "num_key_value_heads": 2, "head_dim": 8},
        vision_config=sizes | {"image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
        image_token_index=63,
    )
    ids = torch.tensor([[2, 5, 63, 63, 63, 63, 6, 7, 1]])
    batch = {"input_ids": ids, "token_type_ids": (ids == 63).long(), "pixel_values": torch.randn(1, 3, 8, 8)}

    def forward(model, batch):
        return model(**batch | ({"token_type_ids": None} if loses_marks else {}))

    findings = seqviz.check(batch, model=transformers.Gemma3ForConditionalGeneration(config), forward=forward)
    assert list(alarms(findings)) == ["mask-differs"] * loses_marks


def test_a_trainer_without_compute_loss_is_not_compared_and_says_so(tmp_path):
    trainer = make.plain(tmp_path)
    trainer.training_step = lambda model, inputs, count: trainer.accelerator.backward(make.sound(model, inputs, count))
    assert f"not run [{ALONE}" in str(seqviz.check(trainer))


def test_a_long_pack_is_sampled_and_says_so():
    findings = seqviz.check(without_labels(packed([sample(0)] * 40)), model=Stack(nn.Identity()))
    assert ALONE in findings.ran and "like the 32 of 40 that were" in str(findings)


def reward_loss(pool):
    def step(model, micro_batches):
        states = pooling(pool)(model, micro_batches[0])
        chosen, rejected = states[:, 0].view(2, -1)
        return -F.logsigmoid(chosen - rejected).mean()

    return step


def test_a_loss_over_pairs_must_not_change_with_more_padding():
    batch, model = without_labels(padded(SAMPLES[:2])), tiny_model()
    assert LOSS in alarms(seqviz.check([batch], model=model, step=reward_loss(lambda states, _: states[:, -1])))
    findings = seqviz.check([batch], model=model, step=reward_loss(last_token))
    assert not alarms(findings) and {ALONE, LOSS} <= set(findings.ran)


def test_a_contrastive_loss_is_no_fault():
    def step(model, micro_batches):
        embeddings = pooling(masked_mean)(model, micro_batches[0])
        return F.cross_entropy(0.1 * embeddings @ embeddings.T, torch.arange(len(embeddings)))

    findings = seqviz.check([without_labels(padded(SAMPLES))], model=tiny_model(), step=step)
    assert not alarms(findings) and LOSS in findings.ran


@pytest.mark.parametrize("is_faulty", [True, False])
def test_a_packed_loss_must_be_made_of_its_samples_own(is_faulty):
    def step(model, micro_batches):
        (batch,) = micro_batches
        scores = model.model(**batch).last_hidden_state[0, :, 0]
        is_first = batch["position_ids"][0] == 0
        # The faulty one scores each sample at the first token of the next, and not at its own last.
        is_last = F.pad(is_first[1:], (0, 1), value=True)
        ends = (is_last.nonzero()[:, 0] + is_faulty).clamp(max=len(scores) - 1)
        return scores[ends].square().mean()

    found = alarms(seqviz.check([without_labels(packed(SAMPLES))], model=tiny_model(), step=step))
    assert list(found) == [LOSS] * is_faulty


class CrossAttends(nn.Module):
    def __init__(self, pools_padding):
        super().__init__()
        torch.manual_seed(0)
        self.pools_padding, self.attention = pools_padding, nn.MultiheadAttention(8, 2, 0.2, batch_first=True)

    def forward(self, hidden_states, encoder_hidden_states, encoder_attention_mask):
        caption, mask = encoder_hidden_states, encoder_attention_mask
        read, _ = self.attention(hidden_states, caption, caption, key_padding_mask=mask == 0)
        return read + (caption.mean(1) if self.pools_padding else masked_mean(caption, mask))[:, None]


@pytest.mark.parametrize("pools_padding", [True, False])
def test_a_side_input_is_trimmed_by_its_own_mask(pools_padding):
    model, mask = CrossAttends(pools_padding), (torch.arange(6) < torch.tensor([[6], [2]])).long()
    batch = {"hidden_states": torch.randn(2, 9, 8), "encoder_hidden_states": torch.randn(2, 6, 8)}
    findings = seqviz.check(batch | {"encoder_attention_mask": mask}, model=model)
    assert ALONE in findings.ran and list(alarms(findings)) == [ALONE] * pools_padding, findings
    assert not pools_padding or (findings[0].severity == "error" and "Sample 1 " in findings[0].message)


def rollouts():
    prompts = left_padded([{"input_ids": [1, *range(5, 5 + count)], "labels": []} for count in (2, 6)])
    completions = torch.tensor([[20, 21, 22, 23, 24, 2], [30, 31, 2, 0, 0, 0]])
    return {
        "prompt_ids": prompts["input_ids"],
        "prompt_mask": prompts["attention_mask"],
        "completion_ids": completions,
        "completion_mask": (completions != 0).long(),
    }


def training_pass(positions):
    def forward(model, batch):
        ids, mask = (torch.cat([batch[f"prompt_{k}"], batch[f"completion_{k}"]], 1) for k in ("ids", "mask"))
        return model(ids, attention_mask=mask, position_ids=positions(mask)).logits

    return lambda model, micro_batches: forward(model, micro_batches[0]).sum()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_generation_is_compared_with_the_training_pass(dtype):
    model = gpt2(dtype).train()
    healthy = seqviz.trace(model, [rollouts()], step=training_pass(positions_of)).layout.comparisons[1]
    assert healthy.against == "generation" and not healthy.problem and not healthy.differing.any()
    # Every real token but the last of the longest completion, which is never fed back.
    assert healthy.compared.sum() == 3 + 5 + 7 + 3
    faulty = seqviz.trace(model, [rollouts()], step=training_pass(lambda mask: None)).layout.comparisons[1]
    assert faulty.differing[4:12].all() and not faulty.differing[13:].any() and model.training


def test_a_cache_that_goes_wrong_is_named():
    def forgets(module, args, kwargs):
        if (cache := kwargs.get("cache")) is not None and cache.get_seq_length(1) > 8:
            cache.layers[1].values[:, :, :7] = 0

    model = tiny_model(num_hidden_layers=2)
    model.model.layers[1].self_attn.register_forward_pre_hook(forgets, with_kwargs=True)
    found = alarms(findings := seqviz.check(rollouts(), model=model))
    assert GENERATION in findings.ran, findings
    assert list(found) == [GENERATION] and "at token 9, in `model.layers.1`" in found[GENERATION].message


def test_a_trainer_whose_loss_code_pads_a_sample_differently(tmp_path):
    def loss(model, inputs, count):
        # As a rotary scaling does that goes by the length of the row.
        positions = inputs["position_ids"] * 8 / inputs["input_ids"].shape[1]
        embeddings = model.model.embed_tokens(inputs["input_ids"]) + positions[..., None].sin()
        logits = model(inputs_embeds=embeddings, position_ids=inputs["position_ids"]).logits
        return make.summed(logits[:, :-1], inputs["labels"][:, 1:]) / count

    found = alarms(seqviz.check(make.plain(tmp_path, loss, packed)))
    assert list(found) == [ALONE] and "in `model.layers.0`" in found[ALONE].message


def test_pooling_that_cannot_be_run_alone_does_not_pass():
    def forward(model, batch):
        states = model.model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).last_hidden_state
        return states.reshape(3, 15, -1)[:, -1]

    batch = padded(SAMPLES) | {"labels": torch.tensor([0, 1, 1])}
    findings = seqviz.check(batch, model=tiny_model(), forward=forward)
    assert (findings.verdict, [each.rule for each in findings.undecided]) == ("incomplete", [ALONE])
