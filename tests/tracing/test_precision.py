"""What would differ on a GPU, as far as a CPU can show it: low precision, noise, routing, memory and transfers."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import flex_attention as flex
from torch.utils._python_dispatch import TorchDispatchMode

import seqviz
from seqviz.core import devices
from seqviz.tracing import flex_strips
from seqviz.tracing.inputs import mask_dtype
from tests.tracing.plain import WIDTH, Attention, Mixer, Model, packed, within

LEAK = "cross-document-leak"
HALF = [torch.bfloat16, torch.float16]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rules(traced):
    return [finding.rule for finding in traced.findings]


@pytest.mark.parametrize("form", ["lists", "a mask_mod in a file"])
@pytest.mark.parametrize("dtype", HALF)
def test_a_mask_that_seqviz_builds_has_the_models_dtype(dtype, form, tmp_path):
    class Strict(Model):
        def forward(self, attention_mask, **batch):
            assert attention_mask.dtype == dtype and attention_mask.isfinite().all()
            self.blocks[0].mixer.kernel = lambda q, k, v, _: F.scaled_dot_product_attention(q, k, v, attention_mask)
            return super().forward(**batch)

    allowed = within(packed()["position_ids"])
    if form == "lists":
        additive = torch.zeros(allowed.shape).masked_fill(~allowed, torch.finfo(torch.float32).min)
        batch = packed() | {"attention_mask": additive.tolist()}
    else:
        batch = tmp_path / "batch.safetensors"
        seqviz.save(packed() | {"attention_mask": lambda b, h, q, k: allowed[0, 0, q, k]}, batch)
    traced = seqviz.trace(Strict(Attention()).to(dtype), batch)
    assert torch.equal(traced.mask(0).dense(), allowed[0, 0]) and not traced.findings and not traced.not_observed


def test_the_dtype_of_masks_under_autocast_and_on_the_meta_device():
    with torch.autocast("cpu", torch.bfloat16):
        assert mask_dtype(Model(Attention())) == torch.bfloat16
    model = Model(Attention()).to("meta", torch.float16)
    model.blocks[0].norm.float()
    assert mask_dtype(model) == torch.float16


def test_a_model_on_the_meta_device_is_never_passed():
    try:
        verdict = seqviz.check(packed(), model=Model(Attention()).to("meta")).verdict
    except seqviz.SeqvizError:
        verdict = "refused"
    assert verdict in ("incomplete", "refused")


@pytest.mark.parametrize("dtype", HALF)
def test_a_weak_path_does_not_underflow(dtype):
    weak = Model(Attention(), after=lambda x, ids: x + x.roll(1, 1) * 1e-4 * 1e-5).to(dtype)
    assert rules(seqviz.trace(weak, packed())) == [LEAK]


def test_gradients_that_overflow_are_scaled_down():
    steep = Model(Attention(), after=lambda x, ids: x * 300).half()
    traced = seqviz.trace(steep, packed())
    assert not traced.findings and not traced.not_observed


def test_noise_between_runs_is_no_leak():
    class Unrepeatable:
        runs = itertools.count()  # a class's state is not restored after a pass

    def noisy(x, ids):
        generator = torch.Generator().manual_seed(next(Unrepeatable.runs))
        return x + 0.01 * torch.randn(x.shape, generator=generator)

    assert not seqviz.trace(Model(Attention(), after=noisy), packed()).findings
    leaking = Model(Attention(), Mixer(lambda x, _: x.detach().cumsum(1)), after=noisy)
    assert rules(seqviz.trace(leaking, packed())) == [LEAK]


@pytest.mark.parametrize(("strength", "expected"), [(1e-6, []), (10, [LEAK])])
def test_a_router_that_is_tipped_by_rounding_or_by_another_sample(strength, expected):
    def routed(x, ids):
        # Which expert wins depends on the token before, in every sample.
        lean = strength * (ids.roll(1, 1) % 2 - 0.5)
        expert = torch.stack([1 + lean, 1 - lean], -1).topk(1).indices
        return x * (1 + expert)

    assert rules(seqviz.trace(Model(Attention(), after=routed), packed())) == expected


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_in_strips(monkeypatch):
    length = 96
    monkeypatch.setattr(flex_strips, "SCORES_AT_ONCE", 2 * length * 10)
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)  # it refuses gradients on a CPU
    sample = torch.arange(length) // 40
    block_mask = flex.create_block_mask(
        lambda b, h, q, k: (q >= k) & (sample[q] == sample[k]), None, None, length, length, "cpu"
    )
    inputs = [torch.randn(1, heads, length, 8, requires_grad=True) for heads in (2, 1, 1)]
    saved = []
    with torch.compiler.set_stance("force_eager"), flex_strips.flex_in_strips(), LargestTensor() as largest:
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x):
            out = flex.flex_attention(
                *inputs, lambda score, b, h, q, k: score + (k - q) / 8, block_mask, enable_gqa=True
            )
        gradients = torch.autograd.grad(out.square().sum(), inputs)
    assert largest.size <= 2 * length * 10 and max(saved) <= length * 8

    ahead = torch.arange(length) - torch.arange(length)[:, None]
    bias = (ahead / 8).masked_fill((ahead > 0) | (sample != sample[:, None]), -torch.inf)
    expected = F.scaled_dot_product_attention(*inputs, bias, enable_gqa=True)
    torch.testing.assert_close((out, gradients), (expected, torch.autograd.grad(expected.square().sum(), inputs)))


def test_only_the_gpus_that_hold_tensors_are_tried(monkeypatch):
    assert torch.cuda.is_initialized() or devices.devices_in_use() == ["cpu"]
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda number: 512 if number == 5 else 0)
    assert devices.devices_in_use() == ["cpu", "cuda:5"]


def test_a_dense_mask_is_fetched_in_one_transfer():
    fetched = []

    class OnDevice(torch.Tensor):
        is_cpu = False

        def cpu(self):
            fetched.append(self.shape)
            return self.as_subclass(torch.Tensor)

    batch = {key: value.expand(3, -1) for key, value in packed().items()}
    allowed = within(batch["position_ids"])
    mask = torch.zeros(3, 4, 20, 20, dtype=torch.bfloat16).masked_fill(~allowed, -1e9).as_subclass(OnDevice)
    assert torch.equal(seqviz.pack(batch | {"attention_mask": mask}).mask().dense(), torch.block_diag(*allowed[:, 0]))
    assert [shape for shape in fetched if shape.numel() > 20] == [mask.shape]


class Gated(nn.Module):
    """It adds the token before, in any sample, through a weight that starts at zero."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(WIDTH))

    def forward(self, x, positions):
        return self.gate.relu() * x.roll(1, 1)


def test_a_gate_that_starts_at_zero(tmp_path):
    model = Model(Attention(), Gated())
    traced = seqviz.trace(model, packed())
    assert LEAK in rules(traced) and not model.blocks[1].mixer.gate.any()
    seqviz.save(traced, tmp_path / "trace.safetensors")
    assert "assumed: the zeros in `blocks.1.mixer.gate`" in str(seqviz.check(tmp_path / "trace.safetensors"))
    model.blocks[1].mixer.gate.requires_grad_(False)
    assert not rules(seqviz.trace(model, packed()))


def test_a_convolution_that_starts_as_the_identity():
    conv = nn.Conv1d(WIDTH, WIDTH, 3, padding=1)
    nn.init.dirac_(conv.weight)
    assert LEAK in rules(seqviz.trace(Model(Attention(), Mixer(lambda x, _: conv(x.mT).mT, conv)), packed()))


def test_zeros_that_cannot_be_replaced_leave_the_verdict_incomplete():
    class Special(nn.Parameter):
        pass

    model = Model(Attention(), Gated())
    model.blocks[1].mixer.gate = Special(torch.zeros(WIDTH))
    findings = seqviz.check(packed(), model=model)
    assert findings.verdict == "incomplete" and "`blocks.1.mixer.gate` is zero" in str(findings)


def test_the_verdict_says_where_the_future_was_only_sampled():
    model = Model(Attention())
    assert "sampled" not in str(seqviz.check(packed((6, 9, 5)), model=model))
    findings = seqviz.check(packed((30, 5)), model=model)
    assert findings.verdict == "passed" and "the future was only sampled, at 16 of 33 targets" in str(findings)
