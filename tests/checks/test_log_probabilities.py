"""The log-probabilities that a batch of rollouts stores, against each other."""

import numpy as np
import pytest

import seqviz

RULE = "rollout-logprobs-differ"
CONTEXT = {"pad_token_id": 0, "eos_token_id": 2}
COMPLETIONS = np.array([[*range(10, 21), 2], [*range(30, 37), 2, 0, 0, 0, 0]])
MASK = (COMPLETIONS != 0).astype(int)
PROMPTS = np.array([[1, 5, 6]] * 2)
TRUE = -np.random.default_rng(0).exponential(2, MASK.shape)
NEAR = TRUE + np.random.default_rng(1).normal(0, 0.05, MASK.shape)


def trl(sampler, trainer=TRUE, reference=NEAR):
    prompts = {"prompt_ids": PROMPTS, "prompt_mask": np.ones_like(PROMPTS)}
    stored = {"sampling_per_token_logps": sampler, "old_per_token_logps": trainer, "ref_per_token_logps": reference}
    return prompts | {"completion_ids": COMPLETIONS, "completion_mask": MASK} | stored


def verl(sampler, trainer=TRUE, reference=NEAR):
    ids = np.hstack([PROMPTS, COMPLETIONS])
    stored = {"rollout_log_probs": sampler, "old_log_probs": trainer, "ref_log_prob": reference}
    return {"input_ids": ids, "attention_mask": ids != 0, "responses": COMPLETIONS, "response_mask": MASK} | stored


def found(batch):
    findings = seqviz.check(batch, CONTEXT)
    assert RULE in findings.ran
    return [finding for finding in findings if finding.rule == RULE]


@pytest.mark.parametrize("batch_of", [trl, verl])
def test_rounding_padding_and_a_distant_reference_are_no_fault(batch_of):
    assert not found(batch_of(np.where(MASK, NEAR, -50), reference=TRUE - 3))


@pytest.mark.parametrize("batch_of", [trl, verl])
def test_a_row_that_was_scored_differently(batch_of):
    (finding,) = found(batch_of(NEAR - [[0], [2]]))
    assert (finding.severity, finding.row, finding.tokens) == ("warning", 1, tuple(range(3, 11)))
    assert "by 2 nats" in finding.message


@pytest.mark.parametrize(("shift", "side"), [(1, "left"), (-1, "right")])
def test_a_tensor_that_is_out_of_line_by_one(shift, side):
    (finding,) = found(trl(NEAR, reference=np.roll(TRUE, shift, axis=1)))
    assert finding.severity == "error" and finding.message.startswith("`ref_per_token_logps` matches")
    assert f"one token to the {side}" in finding.message
