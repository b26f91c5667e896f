"""The callback, `watch` and `scan` measure the loss of the real step."""

import json
import subprocess
import sys

import pytest
import torch

import seqviz
from tests.support import ROOT
from tests.tracing.step import trainers as make
from tests.tracing.step.trainers import MISTAKES, SPLIT, padded, sample, tiny_model


def alarms(run):
    return {finding["rule"] for finding in run.to_dict()["findings"] if finding["severity"] != "note"}


def hooks_of(model):
    return [len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules()]


def watched(trainer):
    trainer.add_callback(callback := seqviz.ScanCallback(every=1))
    trainer.train()
    return callback.run


@pytest.mark.parametrize("build", [make.sft, pytest.param(make.dpo, marks=pytest.mark.slow), make.grpo])
def test_the_callback_measures_a_shipped_trainer_and_changes_no_bit(tmp_path, build):
    without = build(tmp_path, model=tiny_model(attention_dropout=0.2))
    without.train()
    trainer = build(tmp_path, model=tiny_model(attention_dropout=0.2))
    run = watched(trainer)
    assert all(map(torch.equal, trainer.model.parameters(), without.model.parameters()))
    assert run.passed(strict=True) and "in 2 micro-batches" in str(run) and "measured" in run.to_dict()["mask_basis"], (
        run
    )
    assert hooks_of(trainer.model) == hooks_of(without.model)


@pytest.mark.parametrize("name", ["drops position_ids", "shifts twice", "trains on prompts", "takes a mean of means"])
def test_the_callback_and_a_scan_find_a_planted_mistake(tmp_path, name):
    loss, collate, rule, cause = MISTAKES[name]
    for run in (
        watched(make.plain(tmp_path, loss, collate)),
        seqviz.scan(make.plain(tmp_path, loss, collate), progress=False),
    ):
        assert rule in alarms(run) and cause in " ".join(str(run).split()), run


def test_a_scan_of_grpo_checks_the_first_step_and_says_so(tmp_path):
    run = seqviz.scan(make.grpo(tmp_path), progress=False)
    assert not alarms(run) and run.to_dict()["batches"] == 2 and "Only the first step" in str(run), run


def test_watch_reads_the_gradient_after_the_optimizer_has_changed_the_head():
    def run_of(loss):
        model = tiny_model()
        optimizer = torch.optim.SGD(model.parameters(), 10)
        batches = seqviz.watch([padded([sample(2), sample(3)])], model=model)
        for batch in batches:
            loss(model, batch, 19).backward()
            optimizer.step()
        return batches.run

    assert run_of(make.sound).passed(strict=True) and "normalised by token" in str(run_of(make.sound))
    assert alarms(run_of(make.unshifted)) == {"loss-target-differs"}


@pytest.mark.slow
def test_two_ranks(tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    done = subprocess.run(
        [*launch, "-m", "tests.tracing.step.two_ranks", tmp_path], cwd=ROOT, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-4000:]
    for rank in range(2):
        results = json.loads((tmp_path / f"{rank}.json").read_text())
        assert all(result["checked"] and result["same_bits"] for result in results.values()), results
    for name, words, rules in [
        ("Trainer", "normalised by token (", set()),
        ("SFT", "normalised by token (", set()),
        ("SFT under FSDP2", "normalised by token (", set()),
        ("DPO", "some are negative", set()),
        ("GRPO", "scaled by its advantage", set()),
        ("Trainer in bf16", "normalised by token (", set()),
        ("SFT in bf16", "normalised by token (", set()),
        ("DPO in bf16", "some are negative", set()),
        ("GRPO in bf16", "scaled by its advantage", set()),
        ("mean on each rank", "normalised by rank", {SPLIT}),
    ]:
        run = seqviz.scanning.load(tmp_path / name)
        assert words in str(run) and "on 2 ranks" in str(run) and alarms(run) == rules and run.passed(), (
            name,
            str(run),
        )
