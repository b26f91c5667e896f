"""The targets and weights that the gradient shows are those that the loss was written with."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import seqviz
from seqviz.core.layout.summary import LossShare
from tests.tracing.step.trainers import SPLIT, logits_of, packed, padded, sample, sound, summed, tiny_model

BATCHES = [padded([sample(0), sample(1)]), padded([sample(2), sample(3)])]
BATCH = BATCHES[1]
COUNT = sum(int((batch["labels"] != -100).sum()) for batch in BATCHES)


def alarms(findings):
    return {finding.rule for finding in findings if finding.severity != "note"}


def token_losses(model, batch):
    return F.cross_entropy(logits_of(model, batch)[:, :-1].mT.float(), batch["labels"][:, 1:], reduction="none")


def checked(step, batches=BATCHES, model=None):
    return seqviz.check(batches, model=model or tiny_model(), step=step)


@pytest.mark.parametrize(
    ("kind", "options", "dtype", "tolerance"),
    [
        ("Llama", {"tie_word_embeddings": True}, torch.float32, 1e-3),
        ("Llama", {}, torch.bfloat16, 0.06),
        ("Gemma2", {"final_logit_softcapping": 2.0, "head_dim": 16}, torch.float32, 1e-3),
        ("Granite", {"logits_scaling": 4.0}, torch.float32, 1e-3),
    ],
)
def test_random_targets_and_weights_are_recovered(kind, options, dtype, tolerance):
    generator = torch.Generator().manual_seed(0)
    targets = torch.randint(64, BATCH["labels"].shape, generator=generator)
    weights = torch.randn(targets.shape, generator=generator) * (torch.rand(targets.shape, generator=generator) < 0.7)

    def forward(model, batch):
        return (F.cross_entropy(logits_of(model, batch).mT.float(), targets, reduction="none") * weights).sum()

    loss = seqviz.trace(tiny_model(dtype, kind, **options), BATCH, forward=forward).layout.measured_loss
    np.testing.assert_array_equal(loss.targets, targets.masked_fill(weights == 0, -100).flatten())
    known = np.isfinite(loss.weights)
    assert known.mean() > 0.9
    np.testing.assert_allclose(loss.weights[known], weights.flatten()[known], rtol=tolerance)


def chunked(model, batches):
    total = 0
    for batch in batches:
        hidden = model.model(batch["input_ids"], batch["attention_mask"]).last_hidden_state[:, :-1]
        for part, labels in zip(hidden.split(3, 1), batch["labels"][:, 1:].split(3, 1), strict=True):
            total += summed(part @ model.lm_head.weight.T, labels)
    return total / COUNT


def makes_its_own_backward_passes(model, batches):
    for batch in batches:
        sound(model, batch, COUNT).backward()


def row_by_row(model, batches):
    rows = [
        (ids[ids != 0][None], labels[ids != 0][None])
        for b in batches
        for ids, labels in zip(b["input_ids"], b["labels"], strict=True)
    ]
    return sum(summed(model(ids[:, :-1]).logits, labels[:, 1:]) for ids, labels in rows) / COUNT


def smoothed(model, batches):
    return sum(summed(logits_of(model, b)[:, :-1], b["labels"][:, 1:], label_smoothing=0.1) for b in batches) / COUNT


def by_sample(model, batches):
    return sum((token_losses(model, b).sum(1) / (b["labels"] != -100).sum(1)).sum() for b in batches) / 4


def weighted_samples(model, batches):
    weights = torch.tensor([[1.0, 3.0], [0.5, 2.0]])
    return sum((token_losses(model, b).sum(1) * w).sum() for b, w in zip(batches, weights, strict=True))


def weighted_tokens(model, batches):
    return sum((token_losses(model, b) * torch.arange(b["labels"].shape[1] - 1)).sum() for b in batches)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (chunked, "normalised by token (26 targets of 4 samples in 2 micro-batches)"),
        (makes_its_own_backward_passes, "normalised by token ("),
        (row_by_row, "normalised by token ("),
        (smoothed, "normalised by token ("),
        (by_sample, "normalised by sample"),
        (weighted_samples, "each sample has a weight of its own"),
        (weighted_tokens, "each token has a weight of its own"),
    ],
)
def test_a_sound_step_passes_and_is_described(step, words):
    model = tiny_model()
    findings = checked(step, model=model)
    assert findings.passed(strict=True) and words in findings.loss and findings.basis == ("measured",), findings
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_weight_of_zero_in_the_batch_excuses_its_sample():
    def step(model, batches):
        return (token_losses(model, BATCH).sum(1) * torch.tensor([0.0, 2.0])).sum()

    assert alarms(checked(step, [BATCH])) == {"loss-misses-target"}
    assert not alarms(checked(step, [BATCH | {"sample_weight": torch.tensor([0.0, 2.0])}]))


def test_a_mean_of_means_is_found_with_one_sample_in_each_micro_batch():
    batches = [padded([sample(0)]), padded([sample(3)])]
    findings = checked(lambda model, batches: sum(model(**batch).loss for batch in batches) / 2, batches)
    assert alarms(findings) == {SPLIT} and "from 3 to 12 targets" in findings[0].message


def test_distillation_is_not_explained_and_not_misjudged():
    teacher = tiny_model(initializer_range=0.1, num_hidden_layers=2)

    def step(model, batches, least_mask):
        with torch.no_grad():
            soft = logits_of(teacher, batches[0]).softmax(-1)
        losses = F.cross_entropy(logits_of(model, batches[0]).mT, soft.mT, reduction="none")
        return losses[batches[0]["attention_mask"] >= least_mask].mean()

    findings = checked(partial(step, least_mask=1), [BATCH])
    assert findings.verdict == "incomplete" and not alarms(findings) and "of another kind" in str(findings)
    assert alarms(checked(partial(step, least_mask=0), [BATCH])) == {"loss-differs-alone"}


def test_a_detached_loss_does_not_pass():
    findings = checked(lambda model, batches: model(**batches[0]).loss.detach(), [BATCH])
    assert findings.verdict == "incomplete" and "none arrived" in str(findings)


def test_a_plain_torch_model_without_labels_in_its_batch():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(64, 32), nn.Linear(32, 64))
    batch = {key: value for key, value in packed([sample(1), sample(2)]).items() if key != "labels"}

    def step(model, batches):
        ids = batches[0]["input_ids"]
        return summed(model(ids)[:, :-1], ids[:, 1:])

    findings = [finding for finding in checked(step, [batch], model) if finding.rule.startswith("loss-")]
    assert [(finding.rule, finding.tokens) for finding in findings] == [("loss-on-ignored-token", (6,))]


def test_the_views_show_the_measured_loss():
    def forward(model, batch):
        losses = token_losses(model, batch | {"labels": batch["input_ids"].masked_fill(batch["input_ids"] == 0, -100)})
        return losses[0].sum() - 0.5 * losses[1].sum()

    traced = seqviz.trace(tiny_model(), BATCH, forward=forward)
    assert LossShare.of(traced.layout).with_loss == int(BATCH["attention_mask"].sum()) - 2
    html = seqviz.transcript(traced)._repr_html_()
    assert 'weighted" style="--weight:1.00"' in html and 'weighted negative" style="--weight:0.50"' in html
    figure = seqviz.figures.layout_figure(traced)
    assert "loss weight  " in figure.layout.yaxis.ticktext
    assert {"1", "-0.5"} <= {text for trace in figure.data for text in getattr(trace, "text", None) or ()}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"step": chunked}, "needs the model"),
        ({"forward": chunked}, "needs the model"),
        ({"step": chunked, "forward": chunked}, "either"),
    ],
)
def test_arguments_that_do_not_go_together(arguments, words):
    with pytest.raises(seqviz.SeqvizError, match=words):
        seqviz.check(BATCHES, **arguments)
