"""Models that owe nothing to transformers."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import seqviz
from seqviz.analysis.compare.intended import intended
from seqviz.tracing.miniature.flash import flash_attn_func, flash_attn_varlen_func
from tests.support import DEVICES, needs_cuda
from tests.tracing import truth
from tests.tracing.plain import (
    LENGTHS,
    WIDTH,
    Attention,
    Mixer,
    Model,
    convolution,
    documents,
    packed,
    recurrence,
    within,
)

LEAK, FUTURE = "cross-document-leak", "attention-to-future"
N = sum(LENGTHS)
AHEAD = torch.arange(N) - torch.arange(N)[:, None]
WITHIN, CAUSAL = within(packed()["position_ids"])[0, 0], AHEAD <= 0
EDGES = torch.tensor([0, *LENGTHS]).cumsum(0).int()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def errors(traced):
    return {each.rule: each.message for each in seqviz.check(traced) if each.severity == "error"}


def not_run(traced):
    return {each.rule for each in seqviz.check(traced).not_run}


def eager(q, k, v, positions):
    return (q @ k.mT).masked_fill(~within(positions), -torch.inf).softmax(-1) @ v


def each_document(q, k, v, positions):
    parts = zip(*(each.split(LENGTHS, 2) for each in (q, k, v)), strict=True)
    return torch.cat([F.scaled_dot_product_attention(*part, is_causal=True) for part in parts], 2)


def varlen(q, k, v, positions):
    q, k, v = (each[0].transpose(0, 1) for each in (q, k, v))
    return flash_attn_varlen_func(q, k, v, EDGES, EDGES, 9, 9, causal=True, window_size=(2, 0)).transpose(0, 1)[None]


def flash(q, k, v, positions):
    return flash_attn_func(*(each.transpose(1, 2) for each in (q, k, v)), causal=True).transpose(1, 2)


def multi_head():
    layer = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
    return Mixer(lambda x, positions: layer(x, x, x, attn_mask=~within(positions)[0, 0], need_weights=False)[0], layer)


MIXERS = {
    "sdpa": (Attention, WITHIN),
    "eager": (lambda: Attention(eager), WITHIN),
    "is_causal": (lambda: Attention(lambda *a: F.scaled_dot_product_attention(*a[:3], is_causal=True)), CAUSAL),
    "a call for each document": (lambda: Attention(each_document), WITHIN),
    "flash varlen with a window": (lambda: Attention(varlen), WITHIN & (AHEAD >= -2)),
    "flash": (lambda: Attention(flash), CAUSAL),
    "MultiheadAttention": (multi_head, WITHIN),
    "convolution": (lambda: convolution(2), CAUSAL & (AHEAD >= -2)),
    "recurrence": (lambda: recurrence(resets=False), CAUSAL),
    "recurrence that resets": (lambda: recurrence(resets=True), WITHIN),
}


@pytest.mark.parametrize("name", MIXERS)
def test_each_layer_has_the_mask_that_gradients_show(name):
    make, expected = MIXERS[name]
    model, batch = Model(Attention(), make()), packed()
    traced = seqviz.trace(model, batch)
    assert (traced.num_layers, traced.basis(1), traced.position_basis) == (2, "measured", "measured")
    assert torch.equal(traced.mask(0).dense(), WITHIN) and torch.equal(traced.mask(1).dense(), expected)
    reads = truth.dependence(model, batch, model.tokens)
    assert np.array_equal(truth.composed([WITHIN, expected]), reads)
    assert errors(traced).keys() == ({LEAK} if truth.leaks(reads, documents(batch["position_ids"])) else set())
    assert not not_run(traced) & {LEAK, FUTURE, "layer masks", "positions"}


@pytest.mark.parametrize(
    ("name", "path"),
    [("is_causal", "the attention mask"), ("recurrence", "a recurrent state"), ("convolution", "a convolution")],
)
def test_a_leak_names_its_first_layer_documents_and_path(name, path):
    model = Model(Attention(), MIXERS[name][0](), MIXERS["is_causal"][0]())
    said = errors(seqviz.trace(model, packed()))[LEAK]
    assert f"On layer 1 (`blocks.1`), sample 1 reads sample 0 through {path}, from token 6" in said


def test_a_state_that_resets_can_leak_through_its_convolution():
    conv, scan = convolution(2), recurrence(resets=True)
    model = Model(Mixer(lambda x, positions: scan(conv(x, positions), positions), conv))
    traced = seqviz.trace(model, packed())
    assert traced.layer(0).kind == "recurrent" and "through a convolution" in errors(traced)[LEAK]
    assert np.array_equal(traced.mask(0).dense(), truth.dependence(model, packed(), model.tokens))


def test_a_leak_between_two_far_documents_outside_any_layer():
    def after(x, ids):
        return x + torch.zeros_like(x).index_copy(1, torch.tensor([19]), x[:, 3:4])

    said = errors(seqviz.trace(Model(Attention(), after=after), packed((3,) * 8)))[LEAK]
    assert "sample 6 reads sample 1" in said


def test_a_path_without_a_gradient_is_found():
    model = Model(Attention(), Mixer(lambda x, _: x.detach().cumsum(1)))
    assert "`blocks.1`" in errors(seqviz.trace(model, packed()))[LEAK]


def test_rows_that_read_each_other():
    norm = nn.BatchNorm1d(WIDTH)
    model = Model(Attention(), Mixer(lambda x, _: norm(x.mT).mT, norm))
    batch = {key: value.reshape(2, -1) for key, value in packed((8, 8)).items()}
    assert not errors(seqviz.trace(model, batch))
    assert LEAK in errors(seqviz.trace(model.train(), batch))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: Model(Attention(), convolution(1, 1)), "On layer 1 (`blocks.1`)"),
        (lambda: Model(Attention(lambda *a: F.scaled_dot_product_attention(*a[:3]))), "The mask lets"),
        (lambda: Model(Attention(), after=lambda x, ids: x + 1e-9 * x.roll(-1, 1)), "reads the later target"),
    ],
)
def test_a_target_that_reaches_its_own_prediction(model, words):
    assert words in errors(seqviz.trace(model(), packed((12,))))[FUTURE]


def test_a_prefix_without_loss_may_see_itself():
    prefix = CAUSAL | (torch.arange(N) < 8)
    batch = packed((N,))
    batch["labels"][:, :8] = -100
    traced = seqviz.trace(Model(Attention(lambda *a: F.scaled_dot_product_attention(*a[:3], prefix))), batch)
    assert not errors(traced)


def flex(mask_mod=None, score_mod=None, compiled=False):
    call = torch.compile(flex_attention) if compiled else flex_attention

    def kernel(q, k, v, positions):
        return call(q, k, v, score_mod, mask_mod and create_block_mask(mask_mod, None, None, N, N, q.device))

    return Attention(kernel)


@pytest.mark.parametrize("device", DEVICES)
def test_flex_attention(device):
    document = documents(packed(device=device)["position_ids"])[0]
    by_mask = flex(lambda b, h, q, k: (q >= k) & (document[q] == document[k]), compiled=True)
    by_score = flex(score_mod=lambda score, b, h, q, k: torch.where((q >= k) & (q - k < 3), score, -torch.inf))
    healthy = seqviz.trace(Model(by_mask).to(device), packed())
    assert torch.equal(healthy.mask(0).dense(), WITHIN) and not errors(healthy) and LEAK not in not_run(healthy)
    leaking = seqviz.trace(Model(by_mask, by_score).to(device), packed())
    assert torch.equal(leaking.mask(1).dense(), CAUSAL & (AHEAD > -3)) and "layer 1" in errors(leaking)[LEAK]
    # On a CPU there is no backward pass, and outputs are compared.
    assert LEAK in errors(seqviz.trace(Model(by_mask, recurrence(resets=False)).to(device), packed()))


@pytest.mark.cuda
@needs_cuda
def test_torchs_varlen_attention():
    from torch.nn.attention.varlen import varlen_attn

    def kernel(q, k, v, positions):
        q, k, v = (each[0].transpose(0, 1).contiguous() for each in (q, k, v))
        return varlen_attn(q, k, v, EDGES.cuda(), EDGES.cuda(), 9, 9, window_size=(-1, 0)).transpose(0, 1)[None]

    traced = seqviz.trace(Model(Attention(kernel)).to("cuda", torch.bfloat16), packed())
    assert torch.equal(traced.mask(0).dense(), WITHIN) and not errors(traced)


def test_varlen_attention_is_read_from_its_arguments(monkeypatch):
    """It has no kernel for a CPU, so the operator under it is replaced."""
    varlen_module = pytest.importorskip("torch.nn.attention.varlen")

    def operator(q, k, v, edges, key_edges, *rest):
        return flash_attn_varlen_func(q, k, v, edges, key_edges, causal=True), None, None

    monkeypatch.setattr(torch.ops.torch_attn, "_varlen_attn", operator)

    def kernel(q, k, v, positions):
        q, k, v = (each[0].transpose(0, 1) for each in (q, k, v))
        return varlen_module.varlen_attn(q, k, v, EDGES, EDGES, 9, 9, window_size=(-1, 0)).transpose(0, 1)[None]

    traced = seqviz.trace(Model(Attention(kernel)), packed())
    assert torch.equal(traced.mask(0).dense(), WITHIN) and "varlen" in traced.description


def test_offsets_stay_blocks_at_any_length():
    def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, causal, window_size):
        return v

    class Long(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Embedding(64, 2)

        def forward(self, input_ids, position_ids):
            x = self.tokens(input_ids)
            q, edges = x[0, :, None], torch.tensor([0, 100_000, 200_000])
            return flash_attn_varlen_func(q, q, q, edges, edges, True, (4095, 0)).transpose(0, 1)

    batch = packed((100_000, 100_000))
    del batch["labels"]
    mask = seqviz.trace(Long(), batch).mask(0)
    assert len(mask.blocks) == 2 and mask.count() == 2 * (100_000 * 4096 - 4096 * 4095 // 2)


def test_towers_and_cross_attention_of_the_same_length_are_left_out():
    class Seeing(Model):
        def __init__(self):
            super().__init__(Attention())
            self.tower = Attention(lambda *a: F.scaled_dot_product_attention(*a[:3]))

        def forward(self, input_ids, position_ids, pixels, labels):
            image = self.tower(pixels, None)
            x = self.tokens(input_ids)
            return self.blocks[0](x + (x @ image.mT).softmax(-1) @ image, position_ids)

    traced = seqviz.trace(Seeing(), packed() | {"pixels": torch.randn(1, N, WIDTH)})
    assert traced.num_layers == 1 and torch.equal(traced.mask(0).dense(), WITHIN) and not errors(traced)
    assert {"vision or audio tower", "cross-attention"} <= not_run(traced)


def test_attention_that_cannot_be_read_is_never_called_measured():
    def by_hand(q, k, v, positions):
        weights = (q @ k.mT).exp().tril()
        return weights / weights.sum(-1, keepdim=True) @ v

    traced = seqviz.trace(Model(Attention(), Attention(by_hand)), packed())
    assert (traced.basis(0), traced.basis(1)) == ("measured", "assumed") and "layer masks" in not_run(traced)
    assert "On layer 1" in errors(traced)[LEAK]


def test_a_model_that_shows_nothing_is_not_passed(tmp_path):
    class Opaque(nn.Module):
        def forward(self, **batch):
            return torch.zeros(())

    seqviz.save(seqviz.trace(Opaque(), packed()), tmp_path / "trace.safetensors")
    assert {LEAK, FUTURE, "layer masks"} <= not_run(tmp_path / "trace.safetensors")


@pytest.mark.parametrize("rotary", [False, True])
def test_positions_that_the_model_makes_itself(rotary):
    class Counting(Model):
        def forward(self, input_ids, position_ids, labels):
            own = torch.arange(input_ids.shape[1])
            added = torch.outer(own.float(), 0.5 ** torch.arange(WIDTH)).cos() if rotary else self.pos(own)
            return self.blocks[0](self.tokens(input_ids) + added, position_ids)

    traced = seqviz.trace(Counting(Attention()), packed())
    assert traced.position_basis == "measured" and traced.view.positions.values.tolist() == [list(range(N))]
    assert intended(traced).view.positions.values.tolist() == packed()["position_ids"].tolist()


@pytest.mark.parametrize("form", ["batch", "model and batch", "keywords"])
def test_a_forward_function_that_returns_only_the_loss(form):
    model = Model(Attention(), recurrence(resets=False))

    def loss(model, batch):
        logits = model(batch["input_ids"], batch["position_ids"])
        return F.cross_entropy(logits[0, :-1], batch["labels"][0, 1:])

    forms = {"batch": lambda b: loss(model, b), "model and batch": loss, "keywords": lambda **b: loss(model, b)}
    assert "layer 1" in errors(seqviz.trace(model, packed(), forward=forms[form]))[LEAK]


def test_a_trace_is_saved_whole(tmp_path):
    traced = seqviz.trace(Model(Attention(), convolution(2), Attention()), packed())
    seqviz.save(traced, tmp_path / "step.safetensors")
    again = seqviz.pack(tmp_path / "step.safetensors")
    assert [layer.kind for layer in again.layers] == ["attention", "convolution", "attention"]
    assert len(again.distinct_layers) == 2 and torch.equal(again.mask(1).dense(), traced.mask(1).dense())
    assert again.position_basis == "measured" and seqviz.check(again) == seqviz.check(traced) != []


def test_progress_rises_to_the_end():
    shares = []
    seqviz.trace(Model(Attention()), packed(), progress=lambda share, doing: shares.append(share))
    assert shares == sorted(shares) and len(shares) > 5 and shares[-1] == 1
