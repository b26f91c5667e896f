"""Faults in a measured loss. tests/tracing/step plants them in real trainers."""

from dataclasses import replace

import numpy as np

import seqviz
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


FAULTS = [
    ("loss-on-wrong-latent", _on_a_padded_latent(), 0, [3]),
    ("loss-target-differs", _measured(7, 11), 1, [2]),
    ("loss-on-ignored-token", _measured(5, 8), 1, [0]),
    ("loss-misses-target", _measured(6, -100), 1, [1]),
    ("media-not-passed", _measured(unreached_keys=("pixel_values",)), 0, []),
    ("loss-weights-depend-on-split", _measured(division_fault="It is a mean of means."), 0, []),
]
