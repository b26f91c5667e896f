"""Traces of tiny random models, held against one backward pass for each token."""

import numpy as np
import pytest

import seqviz
from tests.tracing import truth
from tests.tracing.cases import ARCHITECTURES, KERNELS, batches, small_model

pytest.importorskip("transformers")

QUICK = {("mistral", "flash_attention_2"), ("gemma3_text", "sdpa"), ("lfm2", "eager")}


def faults_of_trace(small, batch, document, reads):
    with small.running():
        traced = seqviz.trace(small.model, batch)
    findings = seqviz.check(traced)
    said = {each.rule for each in findings if each.severity == "error"}
    real = (document >= 0).numpy().ravel()
    drawn = truth.composed([traced.mask(layer).dense().numpy() for layer in range(traced.num_layers)])
    same = (document.ravel()[:, None] == document.ravel()).numpy() & real
    ahead = bool(np.triu(reads & same, 1).any()) and traced.model_config.is_causal is not False
    faults = {
        "wrong picture": (drawn != reads)[real][:, real].any(),
        "not measured": traced.num_layers != 2 or {traced.basis(0), traced.basis(1)} != {"measured"},
        "wrong about leaks": ("cross-document-leak" in said) != truth.leaks(reads, document),
        "wrong about the future": ("attention-to-future" in said) != ahead,
        "undecided": "cross-document-leak" not in findings.ran,
    }
    return [name for name, is_there in faults.items() if is_there]


def cases_of(name, kernel):
    """Each batch that the model takes, with who reads whom in it."""
    small = small_model(name, kernel)
    for title, (batch, document) in batches().items() if small else ():
        if "4D" in title and "flash" in kernel:
            continue  # flash attention takes no such mask
        try:
            with small.running():
                reads = truth.dependence(small.model, batch)
        except (ValueError, RuntimeError, TypeError):
            # Some build their bias or positions from a 2D mask, and the fallback of linear attention refuses offsets.
            assert title in ("bool 4D mask", "additive 4D mask", "flattened with offsets", "numbered mask")
            continue
        yield title, small, batch, document, reads


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        pytest.param(name, kernel, marks=() if (name, kernel) in QUICK else pytest.mark.slow)
        for name in ARCHITECTURES
        for kernel in KERNELS
    ],
)
def test_a_trace_agrees_with_gradients(name, kernel):
    faults = {title: faults_of_trace(*case) for title, *case in cases_of(name, kernel)}
    if not faults:
        pytest.skip(f"{name} has no {kernel}")
    assert len(faults) >= 6
    assert {title: own for title, own in faults.items() if own} == {}
