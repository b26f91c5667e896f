"""Comparing a batch's results with those of its other forms, within a tolerance that is measured."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.utils.checkpoint
from torch import nn

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.comparison import ComparedWith, OutputComparison
from seqviz.core.run_lengths import Bools, Floats, Ints
from seqviz.tracing.alone.forms import MORE_PADDING, CannotCutError, Form, Forms
from seqviz.tracing.alone.generating import generated_pass, generation_problem, is_rollout
from seqviz.tracing.alone.losses import with_loss_compared
from seqviz.tracing.alone.passes import Function, Pass, Place, Runner, Values
from seqviz.tracing.alone.steadying import zero_dropout_rates
from seqviz.tracing.flex_strips import flex_in_strips
from seqviz.tracing.gradients import first_words
from seqviz.tracing.isolation import isolated
from seqviz.tracing.recording import _dropped, _not_reentrant
from seqviz.tracing.zero_weights import ZeroWeights

MOST_SAMPLES = 32  # each takes a call of the function, however short it is

# No smaller difference is a fault. Moving a sample along its row rounds its rotary angles by nearly this much.
_LEAST_TOLERANCE, _LEAST_EPSILONS = 1e-3, 2
# A fault is this many times the largest difference that perturbed embeddings make. One loss shows less of the spread
# than all tokens do, and so needs a wider margin.
_TIMES_THE_NOISE, _TIMES_THE_NOISE_OF_A_LOSS = 3, 8
_MOST_PERTURBED_PASSES = 3
_NEGLIGIBLE = 0.01  # of a tolerance
# Unrelated vectors differ by about 1.4, so with a larger tolerance nothing could be found.
_MOST_TOLERANCE = 0.7
# Up to this tolerance, the comparison finds whatever changing a neighbour's tokens would.
_CLOSE_IN_LOW_PRECISION = 5e-2
_TOO_NOISY = "a function that gives the same result twice, and this one's varies too much, even without dropout"


@dataclass(frozen=True, eq=False)
class Compared:
    """The comparisons of one batch."""

    comparisons: tuple[OutputComparison, ...] = ()
    assumptions: tuple[str, ...] = ()
    are_samples_apart: bool = False  # whether every token of every sample was shown to be the same alone

    def applied_to(self, batch: Batch) -> Batch:
        layout = replace(batch.layout, comparisons=self.comparisons)
        return replace(batch, layout=layout, assumptions=(*batch.assumptions, *self.assumptions))


class _FailedError(Exception):
    """The user's function failed on a form. The message says how."""


def compare_forms(
    model: nn.Module,
    function: Function,
    given: Mapping[str, Any],
    batch: Batch,
    state: Any = None,
    may_call_backward: bool = False,
) -> Compared:
    """Compare the batch with each sample alone and, if it holds rollouts, with cached generation.

    Args:
        model: The model, which is left as it was.
        function: Calls the model on a batch, and returns its outputs or its loss.
        given: The batch, as the function takes it.
        batch: The same as seqviz reads it.
        state: What the function may change beside the model. It is restored too.
        may_call_backward: Whether the function needs its activations to be kept.

    Raises:
        SeqvizError: The function does something that cannot be undone.
    """
    forms = Forms(given, batch)
    has_other_forms = len(forms) > 1 or (len(forms) == 1 and forms.is_padded)
    if not has_other_forms and not is_rollout(batch):
        return Compared()
    with _steady_and_isolated(model, state, may_call_backward), np.errstate(all="ignore"):
        try:
            comparer = _Comparer(model, function, forms)
        except _FailedError as error:
            problem = f"a function that can run again on the same batch, and this one failed ({error})"
            return Compared((OutputComparison.not_made("alone", batch.layout.length, problem),))
        compared = comparer.alone() if has_other_forms else Compared()
        if is_rollout(batch):
            compared = replace(compared, comparisons=(*compared.comparisons, comparer.generation()))
        return compared


@contextmanager
def _steady_and_isolated(model: nn.Module, state: Any, keeps_activations: bool) -> Iterator[None]:
    zero_weights = ZeroWeights(model)
    with (
        torch.inference_mode(False),
        # Models take other paths without gradients, so these stay on even where no activation need be kept.
        torch.enable_grad(),
        nullcontext() if keeps_activations else torch.autograd.graph.saved_tensors_hooks(_dropped, _dropped),
        warnings.catch_warnings(action="ignore"),
        torch.compiler.set_stance("force_eager"),
        flex_in_strips(),
        patch.object(torch.utils.checkpoint.CheckpointFunction, "apply", _not_reentrant),
        isolated(model, state),
    ):
        zero_weights.open()
        zero_dropout_rates(model)
        yield


@contextmanager
def _users_code() -> Iterator[None]:
    try:
        yield
    except SeqvizError:
        raise
    except Exception as error:  # the function is the user's own, and may not take this form
        raise _FailedError(first_words(error)) from None


class _Comparer:
    def __init__(self, model: nn.Module, function: Function, forms: Forms) -> None:
        self._model, self._function, self._forms = model, function, forms
        self._length = forms.batch.layout.length
        self._runner = Runner(model, self._length)
        self._with_gradients = True
        try:
            self._whole = self._run(forms.whole())
        except _FailedError:
            self._with_gradients = False  # FlexAttention on a CPU, for one, runs only without them
            self._whole = self._run(forms.whole())
        self._perturbed: list[Pass] = []
        self._is_real = np.zeros(self._length, dtype=bool)
        self._is_inner = np.zeros(self._length, dtype=bool)  # neither the first nor the last of a sample
        for tokens in forms.tokens:
            self._is_real[tokens], self._is_inner[tokens[1:-1]] = True, True

    @property
    def _least_tolerance(self) -> float:
        return max(_LEAST_TOLERANCE, _LEAST_EPSILONS * self._runner.epsilon)

    def _run(self, form: Form, is_perturbed: bool = False) -> Pass:
        with _users_code(), torch.set_grad_enabled(self._with_gradients):
            return self._runner.run(self._function, form, is_perturbed)

    def _perturb_once_more(self) -> bool:
        """The tolerance is measured only as far as it is needed. Returns False once it is settled."""
        if len(self._perturbed) == _MOST_PERTURBED_PASSES:
            return False
        self._perturbed.append(self._run(self._forms.whole(), is_perturbed=True))
        return True

    def alone(self) -> Compared:
        forms = self._forms
        try:
            passes, copies = self._run_samples()
            comparison = self._with_loss(self._compare("alone", list(passes.values())), passes, copies)
        except CannotCutError as error:
            problem = f"to know which part of `{error}` belongs to each sample"
            return Compared((OutputComparison.not_made("alone", self._length, problem),))
        except _FailedError as error:
            problem = f"a function that takes one sample without padding, and this one failed ({error})"
            return Compared((OutputComparison.not_made("alone", self._length, problem),))
        assumptions: tuple[str, ...] = ()
        if len(passes) < len(forms):
            assumptions = (f"samples that were not run alone are like the {len(passes):,} of {len(forms):,} that were",)
        by_token = comparison.is_result & ~comparison.is_pooled
        close = _LEAST_TOLERANCE if self._runner.epsilon < 1e-6 else _CLOSE_IN_LOW_PRECISION
        is_close = comparison.differences[by_token][:, self._is_real] <= close
        are_apart = bool(is_close.all(axis=1).any()) and not comparison.differing.any()
        return Compared((comparison,), assumptions, are_apart)

    def _run_samples(self) -> tuple[dict[int, Pass], int]:
        """Run samples from all over the batch. Returns their passes, and how many copies the function needed."""
        count = len(self._forms)
        chosen = np.unique(np.linspace(0, count - 1, min(count, MOST_SAMPLES)).round().astype(int)).tolist()
        failures = []
        # A loss over pairs fails on one row, or takes a mean of no pairs.
        for copies in (1,) if self._forms.is_packed else (1, 2):
            passes = {}
            for sample in chosen:
                try:
                    passes[sample] = self._run(self._forms.alone(sample, copies))
                except _FailedError as error:
                    failures.append(error)
                    if not passes and sample != chosen[0]:
                        break
            if passes:
                return passes, copies
        raise failures[0]

    def _with_loss(self, comparison: OutputComparison, passes: Mapping[int, Pass], copies: int) -> OutputComparison:
        loss = self._whole.loss
        if loss is None:
            return comparison
        own = [passes[sample].loss if sample in passes and copies == 1 else None for sample in range(len(self._forms))]
        comparison = with_loss_compared(comparison, self._forms, loss, own, self._padded_loss, self._is_rounding)
        if comparison.loss_of_samples and self._runner.has_experts:
            problem = "a loss that is a sum or a mean over the samples, which one that balances experts is not"
            return replace(comparison, loss_of_samples=(), loss_problem=problem)
        if self._loss_noise() * _TIMES_THE_NOISE_OF_A_LOSS > _MOST_TOLERANCE * abs(loss) > 0:
            return replace(comparison, loss_problem=_TOO_NOISY)
        return comparison

    def _padded_loss(self) -> float | None:
        form, config = self._forms.with_more_padding(), getattr(self._model, "config", None)
        longest = getattr(config, "max_position_embeddings", None)
        if form is None or (isinstance(longest, int) and 0 < longest < self._forms.width + 2 * MORE_PADDING):
            return None
        try:
            return self._run(form).loss
        except _FailedError:
            return None

    def _loss_noise(self) -> float:
        loss = self._whole.loss or 0.0
        return max((abs(other.loss - loss) for other in self._perturbed if other.loss is not None), default=0.0)

    def _is_rounding(self, difference: float, size: float) -> bool:
        while not difference <= max(self._least_tolerance * size, _TIMES_THE_NOISE_OF_A_LOSS * self._loss_noise()):
            if not self._perturb_once_more():
                return False
        return True

    def generation(self) -> OutputComparison:
        batch = self._forms.batch
        if problem := generation_problem(self._model, batch):
            return OutputComparison.not_made("generation", self._length, problem)
        try:
            with _users_code():
                generated = generated_pass(self._runner, self._model, batch, self._forms.whole())
            return self._compare("generation", [generated])
        except _FailedError as error:
            return OutputComparison.not_made(
                "generation", self._length, f"a call of `generate`, which failed ({error})"
            )

    def _compare(self, against: ComparedWith, passes: Sequence[Pass]) -> OutputComparison:
        differences = {place: self._differences(place, passes) for place in self._whole.values}
        places = [place for place, row in differences.items() if not np.isnan(row).all()]
        if not places:
            problem = "outputs for each token or each sample, and none that the function gave could be matched"
            return replace(OutputComparison.not_made(against, self._length, problem), loss_problem="")
        results = {place for place in places if place.is_output} | _last_modules(places, differences)
        while True:
            comparison = OutputComparison(
                against=against,
                modules=tuple(place.name for place in places),
                differences=np.stack([differences[place] for place in places]),
                tolerances=np.array([self._tolerance(place) for place in places]),
                is_result=np.array([place in results for place in places]),
                is_pooled=np.array([place.is_pooled for place in places]),
            )
            if not comparison.exceeds.any() or not self._perturb_once_more():
                break
        # The digits of rounding errors say nothing, and would make a saved batch large.
        comparison.differences[comparison.differences < _NEGLIGIBLE * comparison.tolerances[:, None]] = 0
        if not comparison.differing.any() and (comparison.tolerances[comparison.is_result] > _MOST_TOLERANCE).all():
            return replace(comparison, problem=_TOO_NOISY)
        return comparison

    def _tolerance(self, place: Place) -> float:
        noise = np.nanmax(self._differences(place, self._perturbed, is_noise=True), initial=0.0)
        return max(self._least_tolerance, _TIMES_THE_NOISE * float(noise))

    def _differences(self, place: Place, passes: Sequence[Pass], is_noise: bool = False) -> Floats:
        """For each token, the largest difference between the whole batch and these passes. NaN if there is none."""
        whole, largest = self._whole.values[place], np.full(self._length, np.nan, dtype=np.float32)
        if place.is_pooled:
            is_compared = np.ones(len(self._forms), dtype=bool)
        else:
            # One number for each token, such as a log-probability, may look past either end of a sample.
            is_compared = self._is_inner if place.is_output and whole.shape == (1,) else self._is_real
        entry_of = np.full(len(is_compared), -1)
        entry_of[whole.owners[::-1]] = np.arange(len(whole.owners))[::-1]
        entry_of[~is_compared] = -1
        if (entry_of < 0).all():
            return largest
        lengths = np.linalg.norm(whole.vectors, axis=1)
        # A vector that happens to be near zero is no smaller in its rounding errors.
        lengths = np.fmax(lengths, np.nanmedian(lengths[entry_of[entry_of >= 0]]))
        for other in passes:
            values = other.values.get(place)
            if values is None or (place.is_pooled and not is_noise and self._is_by_token(place, other)):
                continue
            ours = _trimmed_like(whole, values, other.kept) if place.is_pooled else whole
            if ours.shape != values.shape:
                continue
            owners, shares = _shares(ours, values, entry_of, lengths)
            if place.is_pooled:
                tokens = [self._forms.tokens[sample] for sample in owners]
                owners, shares = np.concatenate(tokens), np.repeat(shares, [len(indexes) for indexes in tokens])
            np.fmax.at(largest, owners, shares)
        return largest

    def _is_by_token(self, place: Place, other: Pass) -> bool:
        """Whether an output that has a row for each sample was compared token by token already."""
        by_token = place._replace(is_pooled=False)
        return by_token in other.values and by_token in self._whole.values


def _last_modules(places: Sequence[Place], differences: Mapping[Place, Floats]) -> set[Place]:
    """The last module at which each token was compared. A head may run on only some of them."""
    last: set[Place] = set()
    is_covered: Any = False
    for place in reversed(places):
        is_compared = ~np.isnan(differences[place])
        if not place.is_output and (is_compared & ~np.asarray(is_covered)).any():
            last.add(place)
            is_covered = is_covered | is_compared
    return last


def _trimmed_like(whole: Values, other: Values, kept: Sequence[Bools]) -> Values:
    """An output that runs along a side input, as a decoder's logits do, is shorter once that has lost its padding."""
    for columns in kept:
        if len(whole.shape) > 1 and (len(columns), columns.sum()) == (whole.shape[0], *other.shape[:1]):
            vectors = whole.vectors.reshape(len(whole.owners), len(columns), -1)[:, columns]
            return Values(whole.owners, vectors.reshape(len(vectors), -1), (other.shape[0], *whole.shape[1:]))
    return whole


def _shares(whole: Values, other: Values, entry_of: Ints, lengths: Floats) -> tuple[Ints, Floats]:
    """The owners that both have, and the distances between their vectors as shares of `lengths`."""
    is_shared = entry_of[other.owners] >= 0
    entries = entry_of[other.owners[is_shared]]
    ours, theirs = whole.vectors[entries], other.vectors[is_shared]
    distances = np.linalg.norm(ours - theirs, axis=1)
    shares = np.where(distances == 0, 0, distances / lengths[entries])
    is_ours_finite, is_theirs_finite = np.isfinite(ours).all(axis=1), np.isfinite(theirs).all(axis=1)
    # Where both are NaN, nothing can be said. Where only one is, they differ as much as they can.
    shares = np.where(is_ours_finite == is_theirs_finite, np.minimum(shares, 1e6), 1e6)
    return other.owners[is_shared], shares.astype(np.float32)
