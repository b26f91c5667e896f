"""Comparing a batch's loss with its samples' own, and with the loss that it has with more padding."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from seqviz.core.layout.comparison import OutputComparison
from seqviz.core.run_lengths import Floats
from seqviz.tracing.alone.forms import Forms

IsRounding = Callable[[float, float], bool]
"""Whether a difference between two losses is rounding. It also takes the size of the losses."""


def with_loss_compared(
    comparison: OutputComparison,
    forms: Forms,
    loss: float,
    own_losses: Sequence[float | None],
    padded_loss: Callable[[], float | None],
    is_rounding: IsRounding,
) -> OutputComparison:
    """Judge the batch's loss.

    Args:
        comparison: The comparison of the outputs, to which the result is added.
        forms: The batch.
        loss: Its loss.
        own_losses: Each sample's loss alone, or None where there is none that could be added up.
        padded_loss: Computes the batch's loss with more padding. It gives None if that cannot be done.
        is_rounding: Judges a difference.
    """
    if not np.isfinite(loss):
        return replace(comparison, loss_problem="a finite loss")
    nearest, size = None, abs(loss)
    if None not in own_losses:
        own = np.array(own_losses, dtype=float)
        totals = _sums_and_means(forms, own)
        # A loss that compares samples with each other, as a contrastive one does, is the same for any sample alone.
        if totals and (len(own) == 1 or np.nanmax(own) > np.nanmin(own)):
            nearest, size = min(totals, key=lambda total: abs(total - loss)), max(size, float(np.nanmax(np.abs(own))))
            if is_rounding(abs(nearest - loss), size):
                return comparison
    if (padded := padded_loss()) is not None:
        if is_rounding(abs(padded - loss), max(size, abs(padded))):
            return comparison
        return replace(comparison, loss_with_padding=(loss, padded))
    if nearest is not None and forms.is_packed:
        return replace(comparison, loss_of_samples=(loss, nearest))
    return replace(comparison, loss_problem="a loss that is a sum or a mean over the samples, or a padded batch")


def _sums_and_means(forms: Forms, own: Floats) -> list[float]:
    """The usual ways to make one loss of the samples' own. A mean over no targets is NaN, and is left out."""
    has_loss = np.isfinite(own)
    if not has_loss.any():
        return []
    lengths = np.array([len(tokens) for tokens in forms.tokens])
    targets = forms.target_counts()
    total = float(own[has_loss].sum())
    means = [
        float(np.average(own[has_loss], weights=weights[has_loss]))
        for weights in (np.ones(len(own)), targets, targets > 0, lengths, lengths - 1)
        if weights[has_loss].any()
    ]
    return [total, total / forms.rows, *means]
