"""`check(trainer)` on real trainers: clean as shipped, with a finding for each planted mistake, and harmless."""

import numpy as np
import pytest
import torch

import seqviz
from tests.tracing.step import trainers as make
from tests.tracing.step.trainers import MISTAKES, tiny_model, trl

BY_TOKEN = "normalised by token ("
SHIPPED = {
    "Trainer": (make.plain, {}, BY_TOKEN),
    "Trainer, packed": (make.plain, {"collate": make.packed}, BY_TOKEN),
    "SFT": (make.sft, {}, BY_TOKEN),
    "SFT, padding-free": (make.sft, {"padding_free": True}, BY_TOKEN),
    "DFT": (make.sft, {"loss_type": "dft"}, "scaled by its own probability"),
    "DPO": (make.dpo, {}, "some are negative"),
    "GRPO": (make.grpo, {}, "normalised by token, and each token is scaled by its advantage"),
}


def alarms(findings):
    return {finding.rule for finding in findings if finding.severity != "note"}


@pytest.mark.parametrize(
    "precision",
    ["float32", pytest.param("bf16", marks=pytest.mark.slow), pytest.param("autocast", marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_trainer_is_clean(tmp_path, name, precision):
    build, options, words = SHIPPED[name]
    model = tiny_model(torch.bfloat16 if precision == "bf16" else torch.float32)
    findings = seqviz.check(build(tmp_path, model=model, bf16=precision == "autocast", **options))
    assert findings.passed(strict=True) and findings.basis == ("measured",), findings
    assert words in findings.loss and "in 2 micro-batches" in findings.loss
    assert {"loss-target-differs", "loss-on-ignored-token", "loss-misses-target"} <= set(findings.ran)
    assert "sample-differs-alone" in findings.ran and ("generation-differs" in findings.ran) == (name == "GRPO")


@pytest.mark.parametrize("name", MISTAKES)
def test_a_planted_mistake_is_found_with_its_cause(tmp_path, name):
    loss, collate, rule, cause = MISTAKES[name]
    findings = seqviz.check(make.plain(tmp_path, loss, collate))
    assert any(finding.rule == rule and cause in f"{finding.message} {finding.fix}" for finding in findings), findings
    assert not findings.passed(strict=True)


def test_the_loss_that_the_mistakes_are_planted_in_is_clean(tmp_path):
    for collate in (make.padded, make.packed):
        assert seqviz.check(make.plain(tmp_path, make.sound, collate)).passed(strict=True)


def test_mistakes_planted_in_dpo_and_grpo(tmp_path):
    class ScoresPrompts(trl.DPOTrainer):
        def compute_loss(self, model, inputs, **options):
            return super().compute_loss(model, inputs | {"completion_mask": inputs["attention_mask"]}, **options)

    class CountsPadding(trl.GRPOTrainer):
        def compute_loss(self, model, inputs, **options):
            mask = torch.ones_like(inputs["completion_mask"])
            return super().compute_loss(model, inputs | {"completion_mask": mask}, **options)

    assert alarms(seqviz.check(make.dpo(tmp_path, kind=ScoresPrompts))) == {"loss-on-ignored-token"}
    assert "loss-on-ignored-token" in alarms(seqviz.check(make.grpo(tmp_path, kind=CountsPadding)))


@pytest.mark.parametrize(
    ("options", "words", "rules"),
    [
        ({"loss_type": "grpo", "temperature": 0.7}, "normalised by sample", set()),
        ({"loss_type": "bnpo"}, "normalised by micro-batch", {make.SPLIT}),
    ],
)
def test_the_losses_of_grpo_are_told_apart(tmp_path, options, words, rules):
    findings = seqviz.check(make.grpo(tmp_path, **options))
    assert words in findings.loss and alarms(findings) == rules, findings


def test_grpo_without_any_advantage_is_incomplete_and_not_faulty(tmp_path):
    trainer = make.grpo(tmp_path)
    trainer.reward_funcs[0] = lambda completions, **_: [1.0] * len(completions)
    findings = seqviz.check(trainer)
    assert findings.verdict == "incomplete" and not alarms(findings) and "advantages are 0" in str(findings)


@pytest.mark.parametrize("build", [make.sft, pytest.param(make.dpo, marks=pytest.mark.slow), make.grpo])
def test_a_checked_trainer_trains_to_the_same_bits(tmp_path, build):
    def trained(is_checked):
        trainer = build(tmp_path, model=tiny_model(attention_dropout=0.2))
        if is_checked:
            seqviz.check(trainer)
        trainer.train()
        logs = [{key: value for key, value in log.items() if "time" not in key} for log in trainer.state.log_history]
        return logs[:2], [weight.tolist() for weight in trainer.model.parameters()]

    assert trained(True) == trained(False)


def test_a_traced_trainer_has_its_weights_and_keeps_them_in_a_file(tmp_path):
    traced = seqviz.trace(make.plain(tmp_path, make.mean_of_means))
    loss = traced.layout.measured_loss
    # The first micro-batch has 7 targets, and the mean of its loss is not divided again.
    np.testing.assert_allclose(loss.weights, traced.view.loss_mask / 7, rtol=1e-4)
    np.testing.assert_array_equal(loss.targets, traced.view.targets)
    seqviz.save(traced, tmp_path / "step.safetensors")
    assert alarms(seqviz.check(tmp_path / "step.safetensors")) == alarms(seqviz.check(traced)) == {make.SPLIT}


def test_a_step_that_fails_says_why_and_leaves_no_hook(tmp_path):
    trainer = make.plain(tmp_path, lambda model, inputs, count: model(**inputs).loss + inputs["weights"])
    with pytest.raises(seqviz.SeqvizError, match=r"step failed \(KeyError: 'weights'\)"):
        seqviz.check(trainer)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in trainer.model.modules())
    assert "compute_loss" not in vars(trainer)
