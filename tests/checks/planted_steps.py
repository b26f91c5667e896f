"""Faults in a measured step. tests/tracing/step and tests/tracing/alone plant them in real trainers and models."""

from dataclasses import replace

import numpy as np

import seqviz
from seqviz.core.layout.comparison import OutputComparison
from seqviz.core.layout.measured_loss import DENOISED, MeasuredLoss

_BATCH = seqviz.pack(
    {"input_ids": [[1, 5, 6, 7, 2], [1, 8, 9, 4, 2]], "labels": [[-100, -100, 6, 7, 2], [-100, -100, 9, 4, 2]]}
)


def _measured(token=None, target=None, **fields):
    targets = _BATCH.view.targets.copy()
    if token is not None:
        targets[token] = target
    loss = MeasuredLoss(targets=targets, weights=(targets >= 0) / 6, may_be_zero=np.zeros(10, dtype=bool), **fields)
    return replace(_BATCH, layout=replace(_BATCH.layout, measured_loss=loss))


def _on_a_padded_latent():
    batch = seqviz.pack({"input_ids": [[1, 5, 2, 0]], "attention_mask": [[1, 1, 1, 0]]})
    targets = np.array([-100, -100, -100, DENOISED])
    loss = MeasuredLoss(targets=targets, weights=np.zeros(4), may_be_zero=np.ones(4, dtype=bool), is_diffusion=True)
    return replace(batch, layout=replace(batch.layout, measured_loss=loss))


def compared(against, token=None, **fields):
    differences = np.zeros((2, 10))
    if token is not None:
        differences[1, token] = 0.5
    comparison = OutputComparison(
        against=against,
        modules=("layers.0", "layers.1"),
        differences=differences,
        tolerances=np.full(2, 1e-3),
        is_result=np.array([False, True]),
        is_pooled=np.zeros(2, dtype=bool),
        **fields,
    )
    return replace(_BATCH, layout=replace(_BATCH.layout, comparisons=(comparison,)))


_ROLLOUT = {
    "prompt_ids": [[1, 5]],
    "completion_ids": [[6, 7, 2]],
    "old_per_token_logps": [[-1.0, -2.0, -1.0]],
    "sampling_per_token_logps": [[-1.0, -7.0, -1.0]],
}

FAULTS = [
    ("sample-differs-alone", compared("alone", 7), 1, [2]),
    ("loss-differs-alone", compared("alone", loss_with_padding=(1.0, 2.0)), 0, []),
    ("generation-differs", compared("generation", 3), 0, [3]),
    ("rollout-logprobs-differ", _ROLLOUT, 0, [3]),
    ("loss-on-wrong-latent", _on_a_padded_latent(), 0, [3]),
    ("loss-target-differs", _measured(7, 11), 1, [2]),
    ("loss-on-ignored-token", _measured(5, 8), 1, [0]),
    ("loss-misses-target", _measured(6, -100), 1, [1]),
    ("media-not-passed", _measured(unreached_keys=("pixel_values",)), 0, []),
    ("loss-weights-depend-on-split", _measured(division_fault="It is a mean of means."), 0, []),
]
