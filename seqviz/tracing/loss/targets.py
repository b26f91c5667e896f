"""Reading each position's target and weight from the gradient at its final hidden state.

For a loss that is a weighted sum of negative log-probabilities, the gradient at one position's hidden state h is

    g = w · (softmax(W h) − onehot(y))ᵀ W

where W is the head's weight. The y that makes this parallel to g is the real target, and w is its real weight. This
needs neither the labels nor the logits of the loss, so it holds for any label convention, and for fused losses too.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from seqviz.core.layout.measured_loss import UNEXPLAINED
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Bools, Floats, Ints
from seqviz.tracing.loss.head import Head

_LOGITS_AT_ONCE = 2**23
_CALIBRATION_POSITIONS = 32


@dataclass(frozen=True)
class _Precision:
    """How far rounding can move the gradient."""

    epsilon: float  # the relative error of a logit
    misfit: float  # the most of a gradient, by length, that its target may leave unexplained
    weight: float  # the relative error of any weight
    certain: float  # when the other tokens share less probability than this, the gradient is mostly rounding


# TF32 rounds a GPU's float32 products to 10 bits, so these are looser than a CPU needs.
_FULL = _Precision(epsilon=2**-11, misfit=0.03, weight=0.003, certain=1e-4)
_HALF = _Precision(epsilon=2**-8, misfit=0.25, weight=0.015, certain=2e-2)


@dataclass(frozen=True, eq=False)
class Reading:
    """What the gradient shows, with one entry for each position."""

    targets: Ints  # IGNORE without a gradient, or UNEXPLAINED
    weights: Floats  # NaN where it is not known
    errors: Floats  # the relative error that rounding may have left in each weight
    probabilities: Floats  # of the targets
    probability_errors: Floats  # relative, like `errors`
    is_certain: Bools  # the model is so sure of the likely target that its gradient may round to 0

    @classmethod
    def empty(cls, length: int) -> "Reading":
        weights, errors, probabilities, probability_errors = np.zeros((4, length))
        is_certain = np.zeros(length, dtype=bool)
        return cls(np.full(length, IGNORE), weights, errors, probabilities, probability_errors, is_certain)


@dataclass(frozen=True, eq=False)
class _Fit:
    """How well one candidate target for each position explains its gradient."""

    weights: Tensor
    misfits: Tensor  # from 0 for parallel to 1 for orthogonal
    others: Tensor  # the probability of all other tokens


def read_gradient(
    head: Head, hidden: Tensor, gradient: Tensor, likely: Ints, expects_loss: Bools, is_half: bool
) -> Reading:
    """Find the target and the weight of every position.

    Args:
        head: The projection on the vocabulary.
        hidden: The final hidden states, [positions, features].
        gradient: The loss's gradient by them, of the same shape.
        likely: The target to try first at each position. The vocabulary is searched only where it does not fit.
        expects_loss: The positions that should have a gradient.
        is_half: Whether the model or the loss computes in 16 bits.
    """
    precision = _HALF if is_half else _FULL
    head = head.in_float32(hidden.device)
    has_gradient = (gradient != 0).any(1).cpu().numpy()
    candidates = torch.from_numpy(likely).clamp(0, len(head.weight) - 1).to(hidden.device)
    sample = np.flatnonzero(has_gradient)
    sample = sample[:: max(1, len(sample) // _CALIBRATION_POSITIONS)]
    if len(sample):
        head = _with_smoothing(head, hidden[sample].float(), _unit(gradient[sample])[0], candidates[sample], precision)

    reading = Reading.empty(len(hidden))
    positions = np.flatnonzero(has_gradient | expects_loss)
    chunk_size = max(1, _LOGITS_AT_ONCE // len(head.weight))
    for start in range(0, len(positions), chunk_size):
        chunk = positions[start : start + chunk_size]
        _read_chunk(reading, chunk, head, hidden[chunk].float(), gradient[chunk], candidates[chunk], precision)
    reading.targets[~has_gradient], reading.weights[~has_gradient] = IGNORE, 0
    return reading


def _read_chunk(
    reading: Reading,
    chunk: Ints,
    head: Head,
    hidden: Tensor,
    gradient: Tensor,
    targets: Tensor,
    precision: _Precision,
) -> None:
    direction, length = _unit(gradient)
    logits, slopes = head.logits_and_slopes(hidden)
    # A logit's rounding is an error of the probabilities by the same share.
    logit_error = precision.epsilon * logits.amax(1).abs()
    probabilities = logits.softmax(1)
    fit = _fit(head, probabilities, slopes, direction, targets)
    weights, others = fit.weights, fit.others
    is_certain = others < precision.certain
    is_explained = fit.misfits <= precision.misfit

    doubtful = torch.nonzero(~is_explained & (length > 0))[:, 0]
    if len(doubtful):
        doubtful_slopes = slopes[doubtful] if isinstance(slopes, Tensor) else slopes
        arguments = head, probabilities[doubtful], doubtful_slopes, direction[doubtful]
        best = _best_targets(*arguments)
        second = _fit(*arguments, best)
        # Among thousands of tokens one may fit by chance, so it has to fit much better than the likely one.
        is_found = (second.misfits <= precision.misfit) & (second.misfits < fit.misfits[doubtful] / 3)
        found = doubtful[is_found]
        targets[found], weights[found], others[found] = (
            best[is_found],
            second.weights[is_found],
            second.others[is_found],
        )
        is_explained[found] = True

    has_weight = is_explained & (others >= precision.certain)
    reading.targets[chunk] = torch.where(is_explained | is_certain, targets, UNEXPLAINED).cpu().numpy()
    reading.weights[chunk] = torch.where(has_weight, weights * length, torch.nan).cpu().numpy()
    # The gradient's length follows 1 − p, which a logit's error changes by the share p.
    reading.errors[chunk] = (precision.weight + logit_error * (1.1 - others)).cpu().numpy()
    reading.probability_errors[chunk] = logit_error.cpu().numpy()
    reading.probabilities[chunk] = probabilities.gather(1, targets[:, None])[:, 0].cpu().numpy()
    reading.is_certain[chunk] = is_certain.cpu().numpy()


def _unit(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's direction and length. Rows are scaled first, since the square of a tiny gradient would underflow."""
    gradient = gradient.float()
    largest = gradient.abs().amax(1, keepdim=True)
    scaled = gradient / torch.where(largest > 0, largest, 1)
    length = scaled.norm(dim=1, keepdim=True)
    return scaled / length.clamp(min=1), (length * largest)[:, 0]


def _gradient_for(head: Head, probabilities: Tensor, slopes: Tensor | float, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient that these targets would give with a weight of 1, and the probability of all other tokens."""
    by_logit = probabilities.scatter(1, targets[:, None], 0)
    # Unlike `p - 1`, this sum keeps its precision when the target is nearly certain.
    others = by_logit.sum(1)
    by_logit.scatter_(1, targets[:, None], head.smoothing - others[:, None])
    if head.smoothing:
        by_logit -= head.smoothing / len(head.weight)
    return by_logit.mul_(slopes) @ head.weight, others


def _fit(head: Head, probabilities: Tensor, slopes: Tensor | float, direction: Tensor, targets: Tensor) -> _Fit:
    expected, others = _gradient_for(head, probabilities, slopes, targets)
    expected_direction, expected_length = _unit(expected)
    cosines = (direction * expected_direction).sum(1)
    misfits = (direction - cosines[:, None] * expected_direction).norm(dim=1)
    return _Fit(cosines / expected_length, misfits, others)


def _best_targets(head: Head, probabilities: Tensor, slopes: Tensor | float, direction: Tensor) -> Tensor:
    """For each position, the token y for which `mean − pull × W[y]` is most nearly parallel to the gradient."""
    weight = head.weight
    mean = ((probabilities - head.smoothing / len(weight)) * slopes) @ weight  # [positions, features]
    pull = slopes * (1 - head.smoothing)
    dots = (direction * mean).sum(1, keepdim=True) - pull * (direction @ weight.T)  # [positions, vocabulary]
    mean_squares, row_squares = mean.square().sum(1, keepdim=True), torch.linalg.vector_norm(weight, dim=1) ** 2
    squares = mean_squares - 2 * pull * (mean @ weight.T) + pull**2 * row_squares
    # For a nearly certain token the terms cancel, and what is left of them is rounding.
    return (dots.square() / squares.clamp(min=1e-4 * mean_squares)).nan_to_num(0).argmax(1)


def _with_smoothing(head: Head, hidden: Tensor, direction: Tensor, targets: Tensor, precision: _Precision) -> Head:
    """The head with the label smoothing that these positions show, if that explains them clearly better.

    The gradient is linear in the smoothing, so least squares gives it for each position.
    """
    logits, slopes = head.logits_and_slopes(hidden)
    probabilities = logits.softmax(1)
    plain, _ = _gradient_for(head, probabilities, slopes, targets)
    uniform, _ = _gradient_for(replace(head, smoothing=1.0), probabilities, slopes, targets)
    basis = torch.stack([plain, uniform - plain], dim=2)  # [positions, features, 2]
    factors = (torch.linalg.pinv(basis.nan_to_num()) @ direction[:, :, None])[:, :, 0]
    smoothing = float((factors[:, 1] / factors[:, 0]).nanmedian())
    if not 0.005 < smoothing < 0.6:
        return head
    smoothed = replace(head, smoothing=smoothing)
    before, after = (_fit(candidate, probabilities, slopes, direction, targets) for candidate in (head, smoothed))
    is_better = after.misfits.median() < min(precision.misfit, float(before.misfits.median()) / 3)
    return smoothed if is_better else head
