"""Saying in words how a step's loss is normalised, from the weights of all its samples.

A sound step gives a token the same weight however its samples are dealt to micro-batches and ranks. So each way of
normalising is a count, such as the targets of a token's micro-batch, by which the weights become equal when multiplied.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import Bools, Floats, Ints, ints, run_starts

PLAIN = ""
PROBABILITY = "its own probability, as in DFT"
ADVANTAGE = "its advantage"
_EVEN_SHARE = 0.9  # of a sample's tokens, which must agree for it to have one weight


@dataclass(frozen=True)
class SampleWeights:
    """One sample's part in the loss. It is plain data, so that ranks can exchange it.

    Attributes:
        targets: How many of its tokens have a target.
        levels: For each factor that may scale a token's weight on purpose, the weight that is left without it and
            the relative error of that. None if its tokens disagree. A factor is missing if it
            says nothing here, as an advantage of 0 does.
    """

    rank: int
    micro_batch: int
    targets: int
    levels: Mapping[str, Sequence[float] | None]


@dataclass(frozen=True)
class Normalisation:
    words: str
    fault: str = ""  # how the weights depend on the step's division, if they do
    has_no_weights: bool = False  # whether the step has targets, and none of them has a gradient


def sample_weights(
    rank: int,
    micro_batch: int,
    samples: Ints,
    weights: Floats,
    errors: Floats,
    factors: Mapping[str, tuple[Floats, Floats]],
) -> Iterator[SampleWeights]:
    """Sum up the weights of one micro-batch. Each array has an entry for every position with a target, in order.

    `factors` holds the values of each factor, with their relative errors.
    """
    if not len(samples):
        return
    factors = {PLAIN: (np.ones(len(weights)), np.zeros(len(weights))), **factors}
    is_known = np.isfinite(weights) & (weights != 0)
    for tokens in np.split(np.arange(len(samples)), run_starts(samples)[1:]):
        levels = {}
        for name, (factor, factor_errors) in factors.items():
            usable = tokens[is_known[tokens] & (factor[tokens] != 0)]
            if len(usable):
                levels[name] = _level(weights[usable] / factor[usable], errors[usable] + factor_errors[usable])
        yield SampleWeights(rank, micro_batch, len(tokens), levels)


def _level(values: Floats, errors: Floats) -> tuple[float, float] | None:
    """The value that nearly all of these share within their errors, with its own error. None if there is none."""
    error = float(errors.min())
    level = float(np.median(values[errors <= 2 * error]))
    agrees = np.abs(values - level) <= (errors + error) * abs(level)
    return (level, error) if agrees.mean() >= _EVEN_SHARE else None


class _Step:
    """The samples of a step as arrays, with the counts that a loss may divide by."""

    def __init__(self, samples: Sequence[SampleWeights]) -> None:
        self.targets = ints([sample.targets for sample in samples])
        self.rank = np.unique([sample.rank for sample in samples], return_inverse=True)[1]
        places = [(sample.rank, sample.micro_batch) for sample in samples]
        self.micro_batch = np.unique(places, axis=0, return_inverse=True)[1].ravel()
        self.micro_batch_targets = ints(np.bincount(self.micro_batch, self.targets))
        self.micro_batch_samples = np.bincount(self.micro_batch)
        self.rank_targets = ints(np.bincount(self.rank, self.targets))

    def __str__(self) -> str:
        count = len(self.micro_batch_targets)
        size = f"{pluralize(int(self.targets.sum()), 'target')} of {pluralize(len(self.targets), 'sample')}"
        if count > 1:
            size += f" in {count:,} micro-batches"
        if len(self.rank_targets) > 1:
            size += f" on {len(self.rank_targets):,} ranks"
        return size


def normalisation_of(samples: Sequence[SampleWeights], is_whole_step: bool) -> Normalisation:
    """Find the simplest account of a step's weights.

    Args:
        samples: The samples that have targets.
        is_whole_step: Whether they are all of one optimizer step, with their weights in its final gradient.
    """
    if not any(sample.levels for sample in samples):
        return Normalisation("", has_no_weights=bool(samples))
    step = _Step(samples)
    # Where the batch has advantages, a plain weight that follows the sample's length would follow it by chance.
    has_advantages = any(ADVANTAGE in sample.levels for sample in samples)
    for factor in (ADVANTAGE,) if has_advantages else (PLAIN, PROBABILITY):
        if all(sample.levels.get(factor, 0) is not None for sample in samples):
            levels, errors = np.array([sample.levels.get(factor, (np.nan, np.nan)) for sample in samples]).T
            if np.isfinite(levels).any() and (result := _account(step, levels, errors, factor, is_whole_step)):
                return result
    if any(sample.levels.get(PLAIN, 0) is None for sample in samples):
        return Normalisation(f"each token has a weight of its own, which is taken to be deliberate ({step})")
    words = "each sample has a weight of its own"
    if any((sample.levels.get(PLAIN) or [0])[0] < 0 for sample in samples):
        words += ", and some are negative, as in DPO"
    return Normalisation(f"{words} ({step})")


def _account(step: _Step, levels: Floats, errors: Floats, factor: str, is_whole_step: bool) -> Normalisation | None:
    """Try each way of normalising on the samples' weights, of which some may be NaN. None if none fits."""
    known = np.isfinite(levels)
    if (levels[known] < 0).any() and (levels[known] > 0).any():
        return None

    def are_equal(values: Floats, among: Bools = known) -> bool:
        sizes = np.abs(values[among])
        return bool((sizes * (1 - errors[among])).max() <= (sizes * (1 + errors[among])).min())

    def described(kind: str, fault: str = "") -> Normalisation:
        scaled = f", and each token is scaled by {factor}" if factor else ""
        return Normalisation(f"normalised by {kind}{scaled} ({step})", fault)

    if are_equal(levels):
        surest = np.nanargmin(errors)
        total, error = float(levels[surest] * step.targets.sum()), float(errors[surest])
        if factor != ADVANTAGE and is_whole_step:
            if fault := _scale_fault(step, total, error):
                return described("token", fault)
            if abs(total - 1) > 2 * error:
                return described(f"token, with weights that add up to {total:.3g}")
        if len(step.micro_batch_targets) > 1 and are_equal(levels * step.micro_batch_targets[step.micro_batch]):
            return described("token, or by micro-batch, which is the same while these have equally many targets")
        return described("token")

    has_one_sample_each = step.micro_batch_samples.max() == 1
    # With one sample in each micro-batch, a mean of means is also the mean over samples that GRPO first had.
    if are_equal(levels * step.targets) and (factor == ADVANTAGE or not has_one_sample_each):
        return described("sample")
    ratio = f"{np.abs(levels[known]).max() / np.abs(levels[known]).min():.3g}"
    for part, counts, of_sample in (
        ("micro-batch", step.micro_batch_targets, step.micro_batch),
        ("rank", step.rank_targets, step.rank),
    ):
        if are_equal(levels * counts[of_sample]):
            fault = (
                f"The loss is a mean over each {part}, and these have from {counts.min():,} to {counts.max():,} "
                f"targets. So one token weighs {ratio} times as much as another, only because of its {part}."
            )
            if has_one_sample_each:
                fault += " With one sample in each, that is also a mean over samples. If you want that, ignore this."
            return described(part, fault)
    if are_equal(levels * step.targets * step.micro_batch_samples[step.micro_batch]):
        counts = step.micro_batch_samples
        return described(
            "sample within each micro-batch",
            f"The loss is a mean over the samples of each micro-batch, and these have from {counts.min():,} to "
            f"{counts.max():,}. So a sample weighs more when fewer others share its micro-batch.",
        )
    groups = [known & (step.micro_batch == number) for number in range(len(step.micro_batch_targets))]
    if all(group.sum() > 1 and are_equal(levels, group) for group in groups):
        return described(
            "micro-batch",
            f"All tokens of a micro-batch have one weight, but it is {ratio} times as large in one micro-batch as in "
            "another. The loss may be divided by a count that includes padding or ignored tokens.",
        )
    return None


def _scale_fault(step: _Step, total: float, error: float) -> str:
    """Equal weights should add up to 1. A total that counts the step's parts shows a wrong division."""
    ranks = len(step.rank_targets)
    micro_batches = len(step.micro_batch_targets)
    counts = {"micro-batches": micro_batches // ranks, "ranks": ranks, "micro-batches on all ranks": micro_batches}
    for parts, count in counts.items():
        for wrong_total, how in ((count, "is not divided"), (1 / count, "is divided once too often")):
            if count > 1 and abs(total / wrong_total - 1) <= 2 * error:
                return (
                    f"The weights add up to {total:.3g} and not to 1, so the loss {how} by the number of {parts}, "
                    f"which is {count:,}. The size of the gradient then changes with that number."
                )
    return ""
