"""FlashAttention-4 takes programs that choose the pairs. seqviz must not take its mask from `causal` alone."""

import pytest
import torch
from torch import nn

import seqviz

POSITIONS = torch.tensor([[0, 1, 2, 3, 0, 1, 2]])
BATCH = {"input_ids": torch.arange(10, 17)[None], "position_ids": POSITIONS}
LEAK = "cross-document-leak"


class Opaque(torch.autograd.Function):
    """Stands in for the kernel, inside which nothing can be seen."""

    @staticmethod
    def forward(ctx, values, allowed):
        ctx.weights = (allowed / allowed.sum(1, keepdim=True)).numpy()
        return torch.from_numpy(ctx.weights @ values.detach().flatten(2).numpy()).view(values.shape)

    @staticmethod
    def backward(ctx, gradient):
        return torch.from_numpy(ctx.weights.T @ gradient.flatten(2).numpy()).view(gradient.shape), None


def flash_attn_func(q, k, v, causal=False, score_mod=None, mask_mod=None, block_sparse_tensors=None):
    """Here each of the three programs is simply the pairs that it allows."""
    return Opaque.apply(v, next(given for given in (score_mod, mask_mod, block_sparse_tensors) if given is not None))


class Model(nn.Module):
    def __init__(self, argument, separates):
        super().__init__()
        self.embed, self.value = nn.Embedding(32, 8), nn.Linear(8, 8)
        self.argument, self.separates = argument, separates

    def forward(self, input_ids, position_ids):
        sample = (position_ids[0] == 0).cumsum(0) * self.separates
        values = self.value(self.embed(input_ids)).unflatten(-1, (2, 4))
        return flash_attn_func(values, values, values, **{self.argument: (sample[:, None] == sample).tril()}).flatten(2)


def errors(findings):
    return {finding.rule for finding in findings if finding.severity == "error"}


@pytest.mark.parametrize("argument", ["mask_mod", "score_mod", "block_sparse_tensors"])
def test_gradients_decide_where_a_program_chooses_the_pairs(argument):
    assert errors(seqviz.check(BATCH, model=Model(argument, True))) == set()
    assert LEAK in errors(seqviz.check(BATCH, model=Model(argument, False)))


@pytest.mark.parametrize("separates", [True, False])
def test_a_watched_pass_is_neither_failed_nor_passed(separates):
    model = Model("mask_mod", separates)
    batches = seqviz.watch([BATCH], model=model)
    for batch in batches:
        model(**batch).sum().backward()
    assert batches.run.to_dict()["verdict"] == "incomplete", batches.run
    with seqviz.record(model) as recording:
        model(**BATCH)
    with pytest.raises(seqviz.SeqvizError, match="a `mask_mod`, which only its kernel can evaluate"):
        seqviz.check(recording)
