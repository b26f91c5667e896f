"""A diffusion loss is found on the latents that it counts, in a real video transformer."""

import pytest
import torch

import seqviz
from seqviz.core.layout.summary import LossShare

diffusers = pytest.importorskip("diffusers")

RULE = "loss-on-wrong-latent"
FRAME = 4 * 4  # latents


def wan():
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 2, "attention_head_dim": 12, "text_dim": 8, "freq_dim": 8, "ffn_dim": 8}
    return diffusers.WanTransformer3DModel(in_channels=4, out_channels=4, num_layers=1, **sizes)


def batch_of(**more):
    generator = torch.Generator().manual_seed(0)
    latents, caption = torch.randn(2, 4, 3, 4, 4, generator=generator), torch.randn(2, 5, 8, generator=generator)
    return {"latents": latents, "encoder_hidden_states": caption, **more}


def step_with(counted, first_frame_is_given=False):
    """`counted` is [samples, frames]."""

    def step(model, batches):
        latents = batches[0]["latents"]
        noise = torch.randn_like(latents)
        noisy = (latents + noise) / 2
        if first_frame_is_given:
            noisy[:, :, 0] = latents[:, :, 0]
        prediction = model(noisy, torch.tensor([500, 500]), batches[0]["encoder_hidden_states"]).sample
        return ((prediction - noise).square() * torch.tensor(counted)[:, None, :, None, None]).mean()

    return step


def found(batch, step):
    findings = seqviz.check([batch], model=wan(), step=step)
    assert RULE in findings.ran and findings.basis == ("measured",), findings
    return [(finding.rule, finding.row, finding.tokens) for finding in findings if finding.severity != "note"]


def test_loss_on_a_conditioning_frame():
    first_frame = tuple(range(FRAME))
    assert found(batch_of(), step_with([[1, 1, 1]] * 2, True)) == [(RULE, 0, first_frame), (RULE, 1, first_frame)]
    assert found(batch_of(), step_with([[0, 1, 1]] * 2, True)) == []
    assert found(batch_of(), step_with([[1, 1, 1]] * 2)) == []


def test_loss_on_a_padded_frame():
    frames = [[1, 1, 1], [1, 1, 0]]
    batch = batch_of(frame_mask=torch.tensor(frames))
    assert (RULE, 1, tuple(range(2 * FRAME, 3 * FRAME))) in found(batch, step_with([[1, 1, 1]] * 2))
    assert RULE not in [rule for rule, *_ in found(batch, step_with(frames))]


def test_the_latents_with_loss_are_shown_and_saved(tmp_path):
    traced = seqviz.trace(wan(), [batch_of()], step=step_with([[1, 1, 0]] * 2, True))
    assert LossShare.of(traced.layout) == LossShare(4 * FRAME, 6 * FRAME)
    assert "loss weight  " in seqviz.figures.layout_figure(traced).layout.yaxis.ticktext
    assert "denoised video" in seqviz.transcript(traced)._repr_html_()
    seqviz.save(traced, tmp_path / "latents.safetensors")
    findings = seqviz.check(tmp_path / "latents.safetensors")
    assert RULE in {finding.rule for finding in findings} and findings.loss == "a diffusion loss on 64 of 96 latents"
