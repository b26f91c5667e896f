"""What a miniature's verdict covers, and miniatures on long rows."""

import pytest
import torch

import seqviz
from seqviz.tracing import traced as tracing
from tests.tracing.cases import batches
from tests.tracing.plain import packed

pytest.importorskip("transformers")

FLAT, DOCUMENT = batches()["flattened"]
LLAMA = {"model_type": "llama", "num_hidden_layers": 1}
# The figures of SmolLM2-135M.
SMOL = {
    "model_type": "llama",
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "intermediate_size": 1536,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
}


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"auto_map": {"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"}}, "mine.Model"),
        ({"architectures": ["LlamaBidirectionalModel"]}, "LlamaBidirectionalModel"),
        ({"auto_map": {"AutoTokenizer": ["mine.Tokenizer", None]}, "architectures": ["LlamaForCausalLM"]}, None),
    ],
)
def test_a_class_of_the_configs_own_was_not_tested(keys, named):
    findings = seqviz.check(FLAT, model=LLAMA | keys)
    assert findings.verdict == ("incomplete" if named else "passed")
    if named:
        assert named in str(findings) and "LlamaForCausalLM was tested in its place" in str(findings)


@pytest.mark.parametrize(
    ("config", "kernel"),
    [
        ({"model_type": "gemma3_text", "num_hidden_layers": 6, "sliding_window": 3}, "sdpa"),
        ({"model_type": "llama", "num_hidden_layers": 4}, "flash_attention_2"),
        ({"model_type": "lfm2", "num_hidden_layers": 5, "layer_types": ["full_attention"] * 4 + ["conv"]}, "sdpa"),
    ],
)
def test_skipping_repeated_attention_changes_no_mask_and_no_finding(config, kernel, monkeypatch):
    whole = seqviz.trace(config, FLAT, {"attn_implementation": kernel})
    monkeypatch.setattr(tracing, "MOST_SCORES_IN_FULL", 0)
    quick = seqviz.trace(config, FLAT, {"attn_implementation": kernel})
    assert (quick.findings, quick.not_observed) == (whole.findings, whole.not_observed)
    assert all(torch.equal(quick.mask(n).dense(), whole.mask(n).dense()) for n in range(config["num_hidden_layers"]))
    assert "only two of those were tested" in str(seqviz.check(quick))


@pytest.mark.slow
def test_smollm2s_config_at_8192_tokens():
    lengths = (3000, 5192)
    traced = seqviz.trace(SMOL, packed(lengths) | {"use_cache": False})
    assert traced.num_layers == 30 and traced.mask(29).count() == sum(n * (n + 1) // 2 for n in lengths)
    assert not traced.findings and not traced.not_observed
