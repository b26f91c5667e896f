"""Slips in a hand-written denoiser. Whether one joins samples is decided by gradients, and the recording must agree."""

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import seqviz


class Block(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.norm, self.out = function, nn.BatchNorm1d(8), nn.Linear(8, 8)

    def forward(self, x, caption, mask, scale):
        return x + self.function(self, x, caption, mask, scale)


class Denoiser(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.blocks = nn.ModuleList([Block(function), Block(function)])
        self.project, self.time = nn.Linear(4, 8), nn.Linear(1, 8)

    def forward(model, latents, caption, caption_mask, timestep):  # a first parameter need not be called `self`
        x, caption, scale = model.project(latents), model.project(caption), model.time(timestep[:, None, None])
        for block in model.blocks:
            x = block(x, caption, caption_mask[:, None, None], scale)
        return x


def heads(x):
    return x.unflatten(-1, (2, 4)).transpose(1, 2)


def by_head(x, keys, values, mask):
    return scaled_dot_product_attention(heads(x), heads(keys), heads(values), mask)


def attend(x, keys, values, mask):
    return by_head(x, keys, values, mask).transpose(1, 2).flatten(2)


def eagerly(x, keys, values, mask):
    return (x @ keys.mT).masked_fill(~mask[:, 0], -1e9).softmax(-1) @ values


LEAK = "cross-document-leak"
# A block's function of (block, latents, caption, mask, scale), and the rule or the verdict that it must get.
CASES = {
    "healthy": (lambda b, x, c, m, s: s * attend(x, c, c, m), "passed"),
    "healthy, eager": (lambda b, x, c, m, s: eagerly(x, c, c, m), "passed"),
    "another sample's values": (lambda b, x, c, m, s: attend(x, c, c.flip(0), m), LEAK),
    "another sample's values, eager": (lambda b, x, c, m, s: eagerly(x, c, c.flip(0), m), LEAK),
    "output in another order": (lambda b, x, c, m, s: attend(x, c, c, m).flip(0), LEAK),
    "gated by another caption": (lambda b, x, c, m, s: c[:, :1].flip(0) * attend(x, c, c, m), LEAK),
    "a shift over the batch": (lambda b, x, c, m, s: x.flatten(0, 1).roll(1, 0).view_as(x) + attend(x, c, c, m), LEAK),
    "another timestep": (lambda b, x, c, m, s: s.flip(0) * attend(x, c, c, m), "input-of-another-sample"),
    "the first row's mask": (lambda b, x, c, m, s: attend(x, c, c, m[:1]), "stream-not-read"),
    "batch normalisation": (lambda b, x, c, m, s: b.norm(attend(x, c, c, m).mT).mT, "incomplete"),
    "a mean of everything": (lambda b, x, c, m, s: attend(x - x.mean(), c, c, m), "incomplete"),
    "heads not put back": (lambda b, x, c, m, s: b.out(by_head(x, c, c, m).reshape(x.shape)), "incomplete"),
    "a shift within a sample": (lambda b, x, c, m, s: x.roll(1, 1) + attend(x, c, c, m), "incomplete"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_slip_never_passes_silently(name):
    torch.manual_seed(0)
    function, expected = CASES[name]
    model, tokens = Denoiser(function), [torch.randn(2, length, 4, requires_grad=True) for length in (6, 5)]
    with seqviz.record(model) as recording:
        output = model(*tokens, torch.arange(5) < torch.tensor([[3], [5]]), torch.tensor([0.2, 0.7]))
    findings = seqviz.check(recording)
    assert ({finding.rule for finding in findings} or {findings.verdict}) == {expected}
    gradients = torch.autograd.grad(output[0].square().sum(), tokens)
    if any(gradient[1].any() for gradient in gradients):
        assert expected in (LEAK, "incomplete")
    else:
        assert expected != LEAK


def test_a_slip_in_one_pass_of_many_is_not_folded_into_the_others():
    order = [[0, 1]]
    model = Denoiser(lambda b, x, c, m, s: attend(x, c, c, m)[order[0]])
    with seqviz.record(model) as recording:
        for order[0] in ([0, 1], [0, 1], [1, 0]):
            model(torch.randn(2, 6, 4), torch.randn(2, 5, 4), torch.ones(2, 5, dtype=torch.bool), torch.ones(2))
    assert recording.steps == [0, 0, 1] and seqviz.check(recording).verdict == "failed"


class Packed(nn.Module):
    """Two clips in one row, and their two captions in another."""

    def __init__(self, attention):
        super().__init__()
        self.attention, self.project = attention, nn.Linear(4, 8)

    def forward(self, latents, caption, **boundaries):
        return self.attention(self.project(latents), self.project(caption))


CLIPS, CAPTIONS = torch.tensor([0, 0, 0, 0, 1, 1]), torch.tensor([0, 0, 1, 1, 1])
OFFSETS = {"cu_seqlens_q": torch.tensor([0, 4, 6]), "cu_seqlens_k": torch.tensor([0, 2, 5])}


def jointly(mask):
    def attention(latents, caption):
        joint = torch.cat([caption[:, :2], latents[:, :4], caption[:, 2:], latents[:, 4:]], 1)
        return attend(joint, joint, joint, mask)

    return attention


@pytest.mark.parametrize(
    ("attention", "boundaries", "verdict"),
    [
        (lambda x, c: attend(x, c, c, CLIPS[:, None] == CAPTIONS), OFFSETS, "passed"),
        (lambda x, c: attend(x, c, c, None), OFFSETS, "failed"),
        (lambda x, c: attend(x, x, x, None), {"seq_idx": CLIPS[None]}, "failed"),
        (lambda x, c: attend(x, c, c, None), {"seq_idx": CLIPS[None]}, "incomplete"),  # nothing cuts the captions
        (jointly(torch.block_diag(torch.ones(6, 6), torch.ones(5, 5)).bool()), {"sample_lens": [6, 5]}, "passed"),
        (jointly(torch.ones(11, 11).tril().bool()), {"sample_lens": [6, 5]}, "failed"),
    ],
)
def test_clips_that_are_packed_in_one_row_are_samples(attention, boundaries, verdict):
    model = Packed(attention)
    with seqviz.record(model) as recording:
        model(torch.randn(1, 6, 4), torch.randn(1, 5, 4), **boundaries)
    assert seqviz.check(recording).verdict == verdict
    assert verdict == "incomplete" or seqviz.pack(recording).layout.sample_count == 2


def test_nothing_says_that_a_loss_which_was_not_recorded_is_zero(tmp_path):
    model = Packed(lambda x, c: attend(x, c, c, None))
    with seqviz.record(model) as recording:
        model(torch.randn(1, 6, 4), torch.randn(1, 5, 4))
    seqviz.save(recording, tmp_path / "step.safetensors")
    for batch in (seqviz.pack(recording), seqviz.pack(tmp_path / "step.safetensors")):
        assert seqviz.transcript(batch).summary().endswith("its loss is not known")
        assert "no loss" not in seqviz.figures.layout_figure(batch).to_json()
        assert "The tokens of caption are only read" in batch.description
