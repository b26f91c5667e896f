"""Recordings of diffusers' transformers, against dense masks from gradients."""

import numpy as np
import pytest
import torch

import seqviz
from seqviz.core.layout.naming import describe_token
from tests.tracing import stream_truth as truth
from tests.tracing.diffusers_models import CAPTION, FRAMES, HEIGHT, WIDTH, build

pytest.importorskip("diffusers")

CLIP, PICTURE = (FRAMES, HEIGHT, WIDTH), (1, HEIGHT, WIDTH)
PATCHES = truth.of_patches(1, 2)
# By class: how the latents' gradient gives tokens, and their grid.
QUICK = {
    "CogVideoXTransformer3DModel": (truth.of_patches(2, 2), CLIP),
    "CosmosTransformer3DModel": (PATCHES, CLIP),
    "Cosmos3OmniTransformer": (PATCHES, CLIP),
    "FluxTransformer2DModel": (truth.of_sequence, PICTURE),
    "HunyuanVideoTransformer3DModel": (PATCHES, CLIP),
    "QwenImageTransformer2DModel": (truth.of_sequence, PICTURE),
    "WanTransformer3DModel": (PATCHES, CLIP),
}
SLOW = {
    "AllegroTransformer3DModel": (PATCHES, CLIP),
    "ChromaTransformer2DModel": (truth.of_sequence, PICTURE),
    "CogView4Transformer2DModel": (PATCHES, PICTURE),
    "Flux2Transformer2DModel": (truth.of_sequence, PICTURE),
    "HunyuanImageTransformer2DModel": (truth.of_patches(1, 1), PICTURE),
    "LatteTransformer3DModel": (PATCHES, CLIP),
    "LTXVideoTransformer3DModel": (truth.of_sequence, CLIP),
    "PixArtTransformer2DModel": (PATCHES, PICTURE),
    "PRXTransformer2DModel": (PATCHES, PICTURE),
    "SD3Transformer2DModel": (PATCHES, PICTURE),
    "SkyReelsV2Transformer3DModel": (PATCHES, CLIP),
}


def recorded(model, arguments, **options):
    with torch.no_grad(), seqviz.record(model, **options) as recording:
        model(**arguments)
    return recording


def rules(findings):
    return {finding.rule for finding in findings}


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_every_layer_equals_the_mask_from_gradients(name):
    model, arguments = build(name)
    by_token, grid = (QUICK | SLOW)[name]
    batch = seqviz.pack(recorded(model, arguments))
    if "input_ids" in arguments:
        text, latents = truth.embedded(model.embed_tokens), arguments["vision_tokens"][0].requires_grad_()

        def streams():
            return {"input_ids": (text[0], truth.of_sequence), "vision_tokens": (latents, by_token)}
    else:
        caption, latents = (arguments[key].requires_grad_() for key in ("encoder_hidden_states", "hidden_states"))

        def streams():
            return {"encoder_hidden_states": (caption, truth.of_sequence), "hidden_states": (latents, by_token)}

    expected = truth.layer_masks(model, lambda: model(**arguments), streams, batch.layout)
    assert batch.num_layers == len(expected)
    for layer, mask in enumerate(expected):
        assert batch.basis(layer) == "measured" and np.array_equal(batch.mask(layer).dense(), mask), layer
    assert {tuple(shape) for medium in batch.view.media for shape in medium.shapes.tolist()} == {grid}
    # CogView4 casts its mask of ones and zeros to floats, so it is added to the scores and hides nothing.
    assert seqviz.check(batch).verdict == ("failed" if name.startswith("CogView4") else "passed")


def test_a_caption_that_is_only_read_has_empty_rows_and_latents_have_their_places():
    batch = seqviz.pack(recorded(*build("WanTransformer3DModel")))
    dense = batch.mask(0).dense()
    assert not dense[:CAPTION].any() and dense[CAPTION:19, :19].all() and not dense[:19, 19:].any()
    assert describe_token(batch.layout, 19 + 2) == "sample 1 · encoder_hidden_states token 2"
    assert describe_token(batch.layout, CAPTION + 6 + 5) == "sample 0 · hidden_states frame 1 · row 1, column 2"


def test_recording_changes_no_output_and_no_gradient():
    model, arguments = build("HunyuanVideoTransformer3DModel")
    model.train().enable_gradient_checkpointing()

    def step():
        model.zero_grad()
        output = model(**arguments).sample
        output.square().mean().backward()
        return [output, *(parameter.grad.clone() for parameter in model.parameters() if parameter.grad is not None)]

    plain, state = step(), torch.get_rng_state()
    with seqviz.record(model) as recording:
        watched = step()
    assert all(torch.equal(one, other) for one, other in zip(plain, watched, strict=True))
    assert torch.equal(state, torch.get_rng_state())
    assert recording.steps == [0] and seqviz.pack(recording).num_layers == 4


def test_a_pipeline_keeps_like_steps_once(tmp_path):
    from diffusers import FlowMatchEulerDiscreteScheduler, WanPipeline

    model, arguments = build("WanTransformer3DModel")
    pipe = WanPipeline(None, None, None, FlowMatchEulerDiscreteScheduler(), transformer=model)
    pipe.set_progress_bar_config(disable=True)
    caption = arguments["encoder_hidden_states"][:1]
    options = {"height": 32, "width": 48, "num_frames": 5, "num_inference_steps": 3, "output_type": "latent"}
    with seqviz.record(pipe.transformer) as recording:
        pipe(prompt_embeds=caption, negative_prompt_embeds=caption[:, :2], **options)
    assert recording.steps == [0, 1] * 3
    assert [batch.layout.length for batch in recording.passes] == [CAPTION + 12, 2 + 12]
    assert seqviz.check(recording).verdict == "passed"
    # The file holds one of the two passes, and so cannot pass for both.
    seqviz.save(recording, tmp_path / "first.safetensors")
    assert seqviz.check(tmp_path / "first.safetensors").verdict == "incomplete"
    with pytest.raises(seqviz.SeqvizError, match="Give one of its modules: transformer"):
        seqviz.record(pipe)


@pytest.mark.parametrize("name", ["QwenImageTransformer2DModel", "Cosmos3OmniTransformer"])
def test_trace_takes_the_models_own_arguments_and_the_result_can_be_saved(name, tmp_path):
    model, arguments = build(name)
    traced, watched = seqviz.trace(model, arguments), seqviz.pack(recorded(model, arguments))
    seqviz.save(traced, tmp_path / "step.safetensors")
    for batch in (traced, seqviz.pack(tmp_path / "step.safetensors")):
        assert (
            torch.equal(batch.mask(1).dense(), watched.mask(1).dense()) and batch.layout.kinds == watched.layout.kinds
        )
        assert np.array_equal(batch.view.positions.values, watched.view.positions.values)
        assert seqviz.check(batch).verdict == "passed"
    assert all(parameter.grad is None for parameter in model.parameters())


def test_padding_that_a_mask_was_given_for_must_not_be_read():
    model, arguments = build("CosmosTransformer3DModel")
    attention = model.transformer_blocks[1].attn2
    attention.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"attention_mask": None}), with_kwargs=True
    )
    (finding,) = seqviz.check(recorded(model, arguments))
    assert (finding.rule, finding.row, finding.tokens) == ("stream-reads-padding", 0, tuple(range(CAPTION, 19)))
    assert "On layer 1" in finding.message


@pytest.mark.parametrize("found", [{"frame-sees-future"}, set()])
def test_a_frame_causal_model_must_not_see_a_later_frame(found):
    model, arguments = build("WanTransformer3DModel")
    if not found:
        frame = torch.arange(12) // 6
        mask = frame[:, None] >= frame
        for block in model.blocks:
            block.attn1.register_forward_pre_hook(lambda _, args: (args[0], None, mask, args[3]))
    recording = recorded(model, arguments)
    assert rules(seqviz.check(recording, {"video_temporal_causal": True})) == found and not seqviz.check(recording)


def test_linear_attention_leaves_the_verdict_incomplete():
    findings = seqviz.check(recorded(*build("SanaTransformer2DModel")))
    assert findings.verdict == "incomplete" and "transformer_blocks.0.attn1" in str(findings)
