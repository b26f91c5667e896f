"""Observations of tiny random models, compared with one backward pass for each token."""

import numpy as np
import pytest
import torch

import seqviz
from seqviz.core.batch import PackContext
from seqviz.tracing.observing import Observation
from tests.tracing import truth
from tests.tracing.cases import batches, small_model

transformers = pytest.importorskip("transformers")

LEAK = "cross-document-leak"
BATCHES = ("left-padded", "two packed rows", "flattened with the cache on")
WITH_A_STATE = ("lfm2", "mamba2", "falcon_h1", "qwen3_next")


def observed(model, batch):
    """Its result, once the observed pass has given the same bits as a plain one."""
    observation = Observation(model, batch, {}, PackContext())
    torch.manual_seed(0)
    observation.start()
    try:
        output = model(**batch)[0]
    finally:
        observation.stop()
    torch.manual_seed(0)
    assert output.equal(model(**batch)[0])
    return observation.result()


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("mistral", "flash_attention_2"),
        ("lfm2", "sdpa"),
        *(
            pytest.param(name, "eager", marks=pytest.mark.slow)
            for name in ("gpt2", "bloom", "opt", "gpt_oss", "qwen3_moe", "bert", *WITH_A_STATE[1:])
        ),
    ],
)
def test_the_leak_rule_is_right_or_is_listed_as_not_run(name, kernel):
    small = small_model(name, kernel)
    for title in BATCHES:
        batch, document = batches()[title]
        with small.running():
            reads, result = truth.dependence(small.model, batch), observed(small.model, batch)
        findings = seqviz.check(result)
        assert (LEAK not in findings.ran) == (name in WITH_A_STATE), title
        if name not in WITH_A_STATE:
            real = (document >= 0).numpy().ravel()
            drawn = truth.composed([result.mask(layer).dense().numpy() for layer in range(result.num_layers)])
            assert np.array_equal(drawn[real][:, real], reads[real][:, real]), title
            assert any(finding.rule == LEAK for finding in findings) == truth.leaks(reads, document), title


def test_an_encoder_decoder_is_observed_as_far_as_its_encoder():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(vocab_size=256, decoder_start_token_id=0, **sizes)
    )
    batch, _ = batches()["right-padded"]
    result = observed(model.train(), batch | {"labels": batch["input_ids"]})
    assert result.num_layers == 2 and result.mask(1).dense()[:8, :8].all()
    assert "decoder" in {gap.rule for gap in seqviz.check(result).not_run}


def test_an_adapter_is_observed_under_autocast():
    peft = pytest.importorskip("peft")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, **sizes))
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.2)).train()
    with torch.autocast("cpu", torch.bfloat16):
        result = observed(model, batches()["flattened with the cache on"][0])
    assert result.num_layers == 2 and seqviz.check(result)[0].rule == LEAK
