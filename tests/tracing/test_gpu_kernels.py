"""Traces of transformers' models over a GPU's own kernels in bf16, held against one backward pass for each token."""

import numpy as np
import pytest
import torch
import torch._functorch.config
from torch.nn.attention import SDPBackend, sdpa_kernel

import seqviz
from tests.tracing import truth
from tests.tracing.plain import documents, packed, varlen_attention

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.cuda

LEAK, FUTURE = "cross-document-leak", "attention-to-future"
LENGTHS = (150, 37, 133)  # boundaries fall inside the kernels' tiles of 64 and 128
WINDOW = 40


def model_of(name, kernel, **more):
    transformers.AttentionInterface.register("varlen", varlen_attention)
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(name, vocab_size=64, num_hidden_layers=2, **sizes, **more)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=kernel, dtype=torch.bfloat16)
    return model.cuda().eval()


def batch_of(kernel, leaks):
    """With the cache on, transformers does not look for documents. A varlen kernel leaks by a missing offset."""
    batch = packed(LENGTHS, "cuda") | {"use_cache": leaks and kernel != "varlen"}
    if kernel == "varlen":
        edges = torch.tensor([0, 187, 320] if leaks else [0, 150, 187, 320], dtype=torch.int32, device="cuda")
        batch |= {"cu_seq_lens_q": edges, "cu_seq_lens_k": edges, "max_length_q": 187, "max_length_k": 187}
    return batch


def assert_agrees_with_gradients(model, batch, leaks):
    traced = seqviz.trace(model, batch)
    findings = seqviz.check(traced)
    # Compiled FlexAttention otherwise frees what a second backward pass needs.
    with torch._functorch.config.patch(donated_buffer=False):
        reads = truth.dependence(model, batch)
    assert truth.leaks(reads, documents(batch["position_ids"]).cpu()) == leaks
    assert [traced.basis(layer) for layer in range(traced.num_layers)] == ["measured"] * 2
    assert np.array_equal(truth.composed([traced.mask(layer).dense().numpy() for layer in range(2)]), reads)
    assert {LEAK, FUTURE} <= set(findings.ran)
    assert {each.rule for each in findings if each.severity == "error"} & {LEAK, FUTURE} == ({LEAK} if leaks else set())


@pytest.mark.parametrize("leaks", [False, True], ids=["healthy", "leaking"])
@pytest.mark.parametrize("kernel", ["eager", "sdpa", "flex_attention", "varlen"])
@pytest.mark.parametrize(
    ("name", "more"), [("llama", {}), ("mistral", {"sliding_window": WINDOW})], ids=["full", "window"]
)
def test_a_trace_agrees_with_gradients(name, more, kernel, leaks):
    assert_agrees_with_gradients(model_of(name, kernel, **more), batch_of(kernel, leaks), leaks)


@pytest.mark.parametrize(
    ("backend", "leaks"),
    [
        ("FLASH_ATTENTION", True),
        *((name, leaks) for name in ("EFFICIENT_ATTENTION", "CUDNN_ATTENTION") for leaks in (False, True)),
    ],
)
def test_each_fused_backend_of_sdpa(backend, leaks):
    """The flash backend takes no mask, so it cannot part documents."""
    with sdpa_kernel(getattr(SDPBackend, backend)):
        assert_agrees_with_gradients(model_of("llama", "sdpa"), batch_of("sdpa", leaks), leaks)


@pytest.mark.parametrize("leaks", [False, True], ids=["healthy", "leaking"])
def test_experts_in_half_precision(leaks):
    model = model_of("mixtral", "sdpa", num_local_experts=4)
    assert_agrees_with_gradients(model, batch_of("sdpa", leaks), leaks)


def test_a_batch_from_the_loader_meets_a_model_on_the_gpu():
    model, batch = model_of("llama", "sdpa"), packed(LENGTHS)
    assert LEAK in {each.rule for each in seqviz.check(batch, model=model)}
    assert LEAK not in {each.rule for each in seqviz.check(batch | {"use_cache": False}, model=model)}
