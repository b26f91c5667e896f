"""The measured loss.

These invariants compare what a training step's gradient trains with what its batch says.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import AbsentError, Case, LackingError
from seqviz.checks.rule import Hit, Spot, invariant
from seqviz.core.layout import Finding
from seqviz.core.layout.measured_loss import MEDIA_KEYS, MeasuredLoss
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Bools, Ints

_LINE_UP = "Check that the loss lines each position's logits up with the label of the same row and position."
_SHIFT_ONCE = "Compare `logits[:, :-1]` with `labels[:, 1:]`."
# The cause and the fix, by how far ahead of its position a target stands.
_WRONG_SHIFTS: dict[int | None, tuple[str, str]] = {
    0: (" Each position is trained on its own token, so the labels are never shifted.", _SHIFT_ONCE),
    -1: (" Each position is trained on the token before it, so the labels are shifted the wrong way.", _SHIFT_ONCE),
    2: (
        " Each position is trained on the token after the next, so the labels are shifted twice.",
        "Shift them once: a transformers model shifts `labels` by itself.",
    ),
}


def _measured(case: Case) -> MeasuredLoss:
    loss = case.batch.layout.measured_loss
    if loss is None or loss.is_diffusion:
        raise AbsentError("a measured loss on tokens")
    if loss.problem:
        raise LackingError(loss.problem)
    return loss


def _expected_targets(case: Case) -> Ints:
    """The batch's targets. One without labels leaves the choice to the loss, and allows each next token of a sample."""
    view = case.view
    if view.targets is None:
        return np.where(np.roll(view.continues, -1), np.roll(case.ids, -1), IGNORE)
    return view.targets if view.weights is None else np.where(view.weights != 0, view.targets, IGNORE)


def _usual_offset(case: Case, loss: MeasuredLoss) -> int | None:
    """How far ahead of its position nearly every real target stands among the ids. The next token is at 1."""
    explained = np.flatnonzero(loss.targets >= 0)
    if case.view.ids is None or not len(explained):
        return None
    for offset in (1, 0, 2, -1, 3):
        if (np.roll(case.view.ids, -offset)[explained] == loss.targets[explained]).mean() >= 0.9:
            return offset
    return None


def _wrong_targets(case: Case, loss: MeasuredLoss) -> Bools:
    expected = _expected_targets(case)
    return (loss.targets >= 0) & (expected != IGNORE) & (loss.targets != expected)


def _is_shifted_wrongly(case: Case, loss: MeasuredLoss) -> bool:
    """Then the edges of every answer are off too, which needs no findings of its own."""
    return bool(_wrong_targets(case, loss).any()) and _usual_offset(case, loss) not in (None, 1)


@invariant("loss-target-differs", topic="layout")
def loss_target_differs(case: Case) -> Iterator[Hit]:
    """The gradient trains a position to predict another token than the batch's label, as when labels are shifted twice
    or not at all.

    Needs: a [measured step](../guides/training-step.md) whose loss is a weighted sum of log-probabilities.
    """
    loss = _measured(case)
    wrong, expected = _wrong_targets(case, loss), _expected_targets(case)
    if not wrong.any():
        return
    cause, fix = _WRONG_SHIFTS.get(_usual_offset(case, loss), ("", _LINE_UP))

    def message(at: Spot) -> str:
        return (
            f"The loss trains {at} to predict id {loss.targets[at.index]:,}, but the batch's target there is id "
            f"{expected[at.index]:,}.{cause}"
        )

    yield Hit(wrong, message, fix)


@invariant("loss-on-ignored-token", topic="layout")
def loss_on_ignored_token(case: Case) -> Iterator[Hit]:
    """The gradient trains a position that the batch gives no target, such as a prompt, padding or the end of a sample.

    Needs: a [measured step](../guides/training-step.md) whose loss is a weighted sum of log-probabilities.
    """
    loss, view = _measured(case), case.view
    if _is_shifted_wrongly(case, loss):
        return
    extra = (loss.targets >= 0) & (_expected_targets(case) == IGNORE)
    on_padding = extra & (view.padding | np.roll(view.padding, -1))
    across_samples = extra & ~on_padding & np.roll(view.boundaries.flags, -1)
    fix = "Take the loss's targets from the batch's labels or loss mask, and not from `input_ids` alone."
    yield Hit(
        extra & ~on_padding & ~across_samples,
        lambda at: (
            f"The loss trains {at}, which the batch leaves without a target. The model learns text that was meant to "
            "be left out, such as the prompt."
        ),
        fix,
    )
    yield Hit(
        on_padding,
        lambda at: (
            f"The loss counts padding, at {at}, though the batch leaves it out. The result then depends on how much "
            "padding a row has."
        ),
        "Multiply each token's loss by the batch's mask before you add them up.",
    )
    yield Hit(
        across_samples,
        lambda at: f"The loss trains {at}, the end of a sample, to predict the start of the next sample.",
        fix,
    )


@invariant("loss-misses-target", topic="layout")
def loss_misses_target(case: Case) -> Iterator[Hit]:
    """The batch has a target that gets no gradient. An advantage or a weight of 0, and clipping, are allowed for.

    Needs: a [measured step](../guides/training-step.md) whose loss is a weighted sum of log-probabilities.
    """
    loss = _measured(case)
    if case.view.targets is None or _is_shifted_wrongly(case, loss):
        return
    expected = _expected_targets(case)
    missed = (expected != IGNORE) & ~loss.has_loss & ~loss.may_be_zero
    if not missed.any():
        return
    cause, fix = "", "Check the mask and the slices that your loss code applies."
    if np.isin(expected[missed], case.model_config.eos_token_id).all():
        cause = " All of these are EOS, so the model does not learn to stop."
        fix = "Mask padding by the batch's labels or mask, and not by an id that EOS shares."
    yield Hit(
        missed,
        lambda at: (
            f"The batch has a target at {at}, id {expected[at.index]:,}, but no gradient arrives there, so it is never "
            f"learnt.{cause}"
        ),
        fix,
    )


@invariant("loss-weights-depend-on-split", "warning", topic="layout")
def loss_weights_depend_on_split(case: Case) -> Iterator[Finding]:
    """A token's weight depends on how the step was divided into micro-batches or ranks, as with a mean of means.

    Needs: a [measured step](../guides/training-step.md) whose loss is a weighted sum of log-probabilities.
    """
    if fault := _measured(case).division_fault:
        fix = (
            "Add up the losses of all tokens, and divide once by the number of targets in the whole step. A Trainer "
            "passes that to `compute_loss` as `num_items_in_batch`."
        )
        yield Finding("loss-weights-depend-on-split", "warning", fault, fix, topic="layout")


@invariant("loss-on-wrong-latent", topic="layout")
def loss_on_wrong_latent(case: Case) -> Iterator[Hit]:
    """A diffusion loss has a gradient at latents that are clean, such as a conditioning frame, or that are padding.

    Needs: a [measured step](../guides/training-step.md#a-diffusion-loss) of a diffusion model.
    """
    loss = case.batch.layout.measured_loss
    if loss is None or not loss.is_diffusion:
        raise AbsentError("a measured diffusion loss")
    view = case.view
    is_noisy = np.zeros(view.length, dtype=bool) if view.denoised is None else view.denoised
    fix = "Multiply the squared error by a mask of the noisy latents, and divide by the number of those."
    yield Hit(
        loss.has_loss & ~is_noisy & ~view.padding,
        lambda at: (
            f"The loss counts clean latents, at {at}. The model is asked there for noise that was never added, which "
            "it cannot learn."
        ),
        fix,
    )
    yield Hit(
        loss.has_loss & view.padding,
        lambda at: f"The loss counts padded latents, at {at}. The model learns to generate the padding.",
        fix,
    )


@invariant("media-not-passed", topic="layout")
def media_not_passed(case: Case) -> Iterator[Hit]:
    """The batch has images, videos or sound, and the step calls the model without them."""
    loss = case.batch.layout.measured_loss
    case.only_with("a measured step", loss)
    assert loss
    for key in loss.unreached_keys:
        if key in MEDIA_KEYS:
            yield Hit(
                None,
                f"The batch has `{key}`, but the step never gave it to the model. The model is trained to answer "
                "without it.",
                "Pass it on wherever your loss code calls the model, and to the reference model too.",
            )
