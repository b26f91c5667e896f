"""Packed equals alone.

These rules compare what a model gives for a batch with what it gives for the same samples in another way. They read no
kernel, so they also cover pooling, recurrent states, cross-attention and your own loss code.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import AbsentError, Case, LackingError, UndecidedError
from seqviz.checks.expecting import expected_objective
from seqviz.checks.rule import Hit, rule
from seqviz.core.expectation import Objective
from seqviz.core.layout import Finding, Severity
from seqviz.core.layout.comparison import ComparedWith, OutputComparison
from seqviz.core.layout.findings import MAX_TOKENS
from seqviz.core.run_lengths import Ints

OUTPUT_RULES = ("sample-differs-alone", "generation-differs")
LOSS_RULE = "loss-differs-alone"


def _comparison(case: Case, against: ComparedWith, subject: str) -> OutputComparison:
    comparison = next((made for made in case.batch.layout.comparisons if made.against == against), None)
    if comparison is None:
        raise AbsentError(subject)
    return comparison


def _sample_of_token(case: Case) -> Ints:
    edges, samples = case.batch.layout.sample_runs
    return np.repeat(samples, np.diff(edges))


class _FirstDifference:
    """The first sample whose results differ, and the first module and token at which it does."""

    def __init__(self, case: Case, comparison: OutputComparison) -> None:
        self._case, self._comparison = case, comparison
        sample_of_token = _sample_of_token(case)
        self.sample = int(sample_of_token[comparison.differing][0])
        self.count = len(np.unique(sample_of_token[comparison.differing]))
        self._is_in_sample = sample_of_token == self.sample
        exceeds = comparison.exceeds & self._is_in_sample
        self.module = int(exceeds.any(axis=1).argmax())
        self.token = int(exceeds[self.module].argmax())
        self.is_pooled = bool(comparison.is_pooled[self.module])
        self.row = int(case.view.row_of(np.array([self.token]))[0])
        self._row_start, self._row_stop = case.view.row_edges[self.row : self.row + 2].tolist()

    @property
    def fills_its_row(self) -> bool:
        return bool(self._is_in_sample[self._row_start : self._row_stop].all())

    def words(self) -> str:
        comparison = self._comparison
        name, share = comparison.modules[self.module], comparison.differences[self.module, self.token]
        size = f"by {_percent(share)}, where rounding explains {_percent(comparison.tolerances[self.module])}"
        if not self.is_pooled:
            return f"It first differs at token {self.token - self._row_start:,}, in `{name}`, {size}."
        if comparison.is_pooled.all():
            return f"Its `{name}` differs {size}."
        return f"Its tokens' states are the same, but its `{name}` differs {size}."

    def finding(self, name: str, severity: Severity, message: str, fix: str) -> Finding:
        if self.count > 1:
            message += f" Later samples that differ: {self.count - 1:,}."
        if len(self._case.batch.layout.row_lens) > 1:
            message = f"Row {self.row:,}: {message}"
        is_marked = (self._comparison.differing | self._comparison.exceeds[self.module]) & self._is_in_sample
        tokens = np.flatnonzero(is_marked[self._row_start : self._row_stop])[:MAX_TOKENS]
        return Finding(name, severity, message, fix, self.row, tuple(tokens.tolist()), "layout")


def _percent(share: float) -> str:
    if share >= 1e3:
        return "more than 1,000 times its size"
    return f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


@rule("sample-differs-alone", topic="layout")
def sample_differs_alone(case: Case) -> Iterator[Finding]:
    """A sample gets another result in the batch than alone and without padding, as when pooling reads a pad, a state
    carries over, or positions count the padding. It is a warning if only its output differs, and it fills its row.

    Needs: a model, and [a function that takes one sample](alone.md#when-nothing-is-compared).
    """
    comparison = _comparison(case, "alone", "a traced batch with several samples or with padding")
    if comparison.problem and expected_objective(case).value is Objective.SAMPLE_CLASSES:
        # A label for each sample means that the model pools, and no other rule can see what the pooling reads.
        raise UndecidedError(comparison.problem)
    if comparison.problem:
        raise LackingError(comparison.problem)
    if not comparison.differing.any():
        return
    first = _FirstDifference(case, comparison)
    message = (
        f"Sample {first.sample:,} gets another result in this batch than alone and without padding. {first.words()} "
        "The model is trained on results that it will not give at inference."
    )
    if not first.is_pooled:
        fix = "Give that module the samples' own positions, boundaries and padding mask, or put one sample in each row."
    elif first.fills_its_row:
        fix = "Look for an operation over all rows. If samples are meant to be compared with each other, ignore this."
    else:
        fix = "Pool each sample's own tokens, as its mask or its boundaries give them, and not a fixed column."
    severity: Severity = "warning" if first.is_pooled and first.fills_its_row else "error"
    yield first.finding("sample-differs-alone", severity, message, fix)


@rule(LOSS_RULE, topic="layout", unless=("loss-weights-depend-on-split",))
def loss_differs_alone(case: Case) -> Iterator[Hit]:
    """The loss changes when the batch gets more padding. It is a warning if a packed batch's loss is no sum or mean of
    its samples' own losses.

    Needs: a function that [returns a loss](alone.md#the-loss).
    """
    comparison = _comparison(case, "alone", "a traced batch with several samples or with padding")
    measured = case.batch.layout.measured_loss
    # Such a loss is a weighted sum of log-probabilities, whose weights the rules about the measured loss judge.
    is_explained = measured is not None and not measured.problem
    if comparison.loss_with_padding:
        loss, padded = comparison.loss_with_padding
        message = (
            f"The loss is {loss:.5g}, and {padded:.5g} when the same samples get more padding. What a sample teaches "
            "then depends on the longest sample in its batch."
        )
        yield Hit(None, message, "Leave padding out of every sum, mean and pooling in your loss code.")
    elif comparison.loss_of_samples and not is_explained:
        loss, nearest = comparison.loss_of_samples
        message = (
            f"The loss is {loss:.5g}, which is no sum or mean of the losses that the samples have alone. The nearest "
            f"is {nearest:.5g}."
        )
        fix = "Keep your loss code within each sample's boundaries. If it weighs or compares samples, ignore this."
        yield Hit(None, message, fix, "warning")
    elif comparison.loss_problem and not is_explained:
        raise LackingError(comparison.loss_problem)


@rule("generation-differs", topic="layout")
def generation_differs(case: Case) -> Iterator[Finding]:
    """The training pass gives a rollout other states than generation from a cache does, as when only generation takes
    left padding out of its positions.

    Needs: a batch of rollouts, and [a model that can generate](alone.md#cached-generation).
    """
    comparison = _comparison(case, "generation", "a traced batch of rollouts")
    if comparison.problem:
        raise LackingError(comparison.problem)
    if not comparison.differing.any():
        return
    first = _FirstDifference(case, comparison)
    message = (
        f"Sample {first.sample:,} gets another result in the training pass than in cached generation. {first.words()} "
        "The policy that is trained is not the one that was sampled from."
    )
    fix = "Give the training pass the positions and the mask that generation uses. If it has them, check the cache."
    yield first.finding("generation-differs", "error", message, fix)
