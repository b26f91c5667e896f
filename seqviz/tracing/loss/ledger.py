"""Collecting what the gradients of a step's model calls show, for each of its micro-batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from seqviz.core.batch import Batch
from seqviz.core.layout.completions import Completions
from seqviz.core.layout.measured_loss import MEDIA_KEYS, UNEXPLAINED, MeasuredLoss
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Bools, Floats, Ints, find_run
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.tracing.loss.head import Head
from seqviz.tracing.loss.normalisation import ADVANTAGE, PROBABILITY, Normalisation, SampleWeights, sample_weights
from seqviz.tracing.loss.targets import Reading, read_gradient
from seqviz.tracing.step.calls import ModelCall, unseen
from seqviz.tracing.step.placing import NOWHERE, Placement

# With more of its positions unexplained, a loss is of another kind, and those that seem explained may be so by chance.
_MOST_UNEXPLAINED = 0.1
# The roles of the tensors that tell a model where samples, padding and positions are.
_LAYOUT_ROLES = ("position_ids", "attention_mask", "cu_seqlens", "seq_idx")
_OTHER_KIND = (
    "a loss that is a weighted sum of log-probabilities. The gradient is of another kind at {} of {} positions, as "
    "with distillation, a value head or a temperature that seqviz was not told of"
)


@dataclass(frozen=True)
class LossSettings:
    """What a trainer's own settings say about its loss."""

    temperature: float = 1.0  # that the logits are divided by
    gradient_scale: float = 1.0  # how many times larger the gradient is here than when the optimizer gets it
    drops_tokens: bool = False  # whether it leaves some targets out on purpose, such as those of low entropy


class Ledger:
    """The measured loss of one micro-batch, to which each model call adds its part.

    Args:
        batch: The micro-batch as seqviz reads it.
        given: Its tensors by name.
        settings: What is known of the loss.
    """

    def __init__(self, batch: Batch, given: Mapping[str, Any], settings: LossSettings) -> None:
        self.batch, self.settings = batch, settings
        self.reading = Reading.empty(batch.layout.length)
        self.problem = ""
        self.has_gradient = False  # whether a backward pass reached the model, even with zeros
        self._given = given
        self._unreached_keys: set[str] | None = None

    @property
    def expects_loss(self) -> Bools:
        view = self.batch.view
        return view.loss_mask if view.weights is None else view.loss_mask & (view.weights != 0)

    @property
    def likely_targets(self) -> Ints:
        """The batch's target where it has one, and otherwise the next token."""
        view = self.batch.view
        next_ids = np.zeros(view.length, dtype=np.int64) if view.ids is None else np.roll(view.ids, -1)
        return next_ids if view.targets is None else np.where(view.loss_mask, view.targets, next_ids)

    def note_inputs(self, call: ModelCall) -> None:
        """Remember which of the batch's masks, positions and media this call went without."""
        inputs = self.batch.part(DumpInputs)
        roles = inputs.roles if inputs else {}
        tensors = [value for value in call.inputs.values() if isinstance(value, Tensor)]
        keys = [roles[role].key for role in _LAYOUT_ROLES if role in roles]
        # Floats that the batch lacks may be media that the step has encoded itself, as in `inputs_embeds`.
        made_by_step = [value for name, value in call.inputs.items() if name not in self._given]
        if not any(isinstance(value, Tensor) and value.is_floating_point() for value in made_by_step):
            keys += MEDIA_KEYS
        missing = set()
        for key in keys:
            value = self._given.get(key)
            # It may have been passed under another name.
            is_passed = call.inputs.get(key) is not None or any(tensor is value for tensor in tensors)
            if value is not None and not is_passed:
                missing.add(key)
        self._unreached_keys = missing if self._unreached_keys is None else self._unreached_keys & missing

    def add(self, reading: Reading, positions: Ints, indexes: Ints) -> None:
        """Take these positions of a call's reading, which are the batch's tokens at `indexes`."""
        self.has_gradient = True
        total = self.reading
        total.is_certain[indexes] |= reading.is_certain[positions]
        has_loss = reading.targets[positions] != IGNORE
        positions, indexes = positions[has_loss], indexes[has_loss]
        targets, earlier = reading.targets[positions], total.targets[indexes]
        total.targets[indexes] = np.where((earlier == IGNORE) | (earlier == targets), targets, UNEXPLAINED)
        total.weights[indexes] += reading.weights[positions] / self.settings.gradient_scale
        total.errors[indexes] = reading.errors[positions]
        total.probabilities[indexes] = reading.probabilities[positions]
        total.probability_errors[indexes] = reading.probability_errors[positions]

    @property
    def is_explained(self) -> bool:
        return not self._problem()

    def _problem(self) -> str:
        if self.problem:
            return self.problem
        if not self.has_gradient:
            return "a gradient at the model's final hidden states for these tokens, and none arrived"
        with_loss = int((self.reading.targets != IGNORE).sum())
        unexplained = int((self.reading.targets == UNEXPLAINED).sum())
        if unexplained > _MOST_UNEXPLAINED * with_loss:
            return _OTHER_KIND.format(f"{unexplained:,}", f"{with_loss:,}")
        return ""

    def _advantages(self) -> Floats | None:
        completions = self.batch.part(Completions)
        if completions is None or completions.advantages is None:
            return None
        return completions.advantages[find_run(completions.edges[:-1], np.arange(self.batch.layout.length))]

    def _may_be_zero(self) -> Bools:
        """Flag the positions whose target may have no gradient in a sound loss."""
        view, completions = self.batch.view, self.batch.part(Completions)
        flags = self.reading.is_certain | self.settings.drops_tokens
        has_loss = self.reading.targets != IGNORE
        sample_has_loss = (np.bincount(view.document, has_loss) > 0)[view.document]
        if completions is not None and completions.generated:
            # Clipping stops the gradient once the policy has moved, and the batch then has the old log-probabilities.
            if any("old" in key and "log" in key for key in self._given):
                flags[:] = True
            advantages = self._advantages()
            flags |= ~sample_has_loss if advantages is None else advantages == 0
        elif completions is not None and completions.chosen is not None:
            # A pair that is ranked by a wide margin, as under a hinge loss, has no gradient on either side.
            assert completions.group is not None
            pair = completions.group[find_run(completions.edges[:-1], np.arange(view.length))]
            flags |= (np.bincount(pair, has_loss) == 0)[pair]
        for zeros in self._zeros_of_unread_weights():
            flags |= zeros
        return flags

    def _zeros_of_unread_weights(self) -> Iterator[Bools]:
        """Where a tensor that seqviz does not know is 0. The loss may take its weights from it."""
        view, inputs = self.batch.view, self.batch.part(DumpInputs)
        for key in inputs.unread() if inputs else ():
            value = self._given.get(key)
            if not isinstance(value, Tensor) or not (value.is_floating_point() or "weight" in key):
                continue
            zeros = (value == 0).cpu().numpy().ravel()
            if len(zeros) == view.length:
                # It may stand at the target, or at the token that predicts it.
                yield zeros | np.roll(zeros, -1)
            elif len(zeros) == len(view.row_edges) - 1:
                yield view.in_rows(zeros)
            elif len(zeros) == view.boundaries.count:
                yield zeros[view.document]

    def samples(self, rank: int, micro_batch: int) -> list[SampleWeights]:
        """The weights of its samples, or none if the loss is not explained."""
        if self._problem():
            return []
        reading = self.reading
        counted = np.flatnonzero((reading.targets != IGNORE) | (self.expects_loss & self._may_be_zero()))
        factors = {PROBABILITY: (reading.probabilities[counted], reading.probability_errors[counted])}
        if (advantages := self._advantages()) is not None:
            factors[ADVANTAGE] = advantages[counted], np.zeros(len(counted))
        sample = self.batch.view.document[counted]
        return list(
            sample_weights(rank, micro_batch, sample, reading.weights[counted], reading.errors[counted], factors)
        )

    def applied_to(self, batch: Batch, normalisation: Normalisation | None = None) -> Batch:
        """Give the micro-batch, whose masks may have been measured since, its `MeasuredLoss`."""
        problem = self._problem()
        if normalisation and normalisation.has_no_weights:
            problem = problem or "a step in which some target has a weight. Here none has, as when all advantages are 0"
        loss = MeasuredLoss(
            targets=self.reading.targets,
            weights=self.reading.weights,
            may_be_zero=self._may_be_zero(),
            problem=problem,
            normalisation=normalisation.words if normalisation else "",
            division_fault=normalisation.fault if normalisation else "",
            unreached_keys=tuple(sorted(self._unreached_keys or ())),
        )
        return replace(batch, layout=replace(batch.layout, measured_loss=loss))


def enter_call(call: ModelCall, placement: Placement, head: Head | None, ledgers: Mapping[int, Ledger]) -> None:
    """Read the gradient of a call whose backward pass is over, and add it to the ledgers of its micro-batches.

    Args:
        call: The call of the model.
        placement: Where its tokens are.
        head: The model's head, or None if it has none or its weight was never whole.
        ledgers: The micro-batches that the call may have come from, by number.
    """
    positions_of = {number: np.flatnonzero(placement.micro_batch == number) for number in ledgers}
    concerned = {number: ledger for number, ledger in ledgers.items() if len(positions_of[number])}
    for ledger in concerned.values():
        ledger.note_inputs(call)
    tapped = next((tapped for tapped in reversed(call.hidden) if tapped.gradient is not None), None)

    def give_up(problem: str) -> None:
        for ledger in (concerned or ledgers).values():
            ledger.problem = problem

    if head is None:
        give_up("a linear head on the vocabulary whose whole weight can be read, and the model has none")
        return
    if tapped is None or tapped.gradient is None:
        return
    if any(ledger.batch.model_config.is_encoder_decoder for ledger in ledgers.values()):
        give_up("a loss on the batch's own tokens, and this one is on a decoder's")
        return
    if not concerned:
        give_up("the batch's own tokens in the call of the model, which was given others")
        return
    rows, width = call.shape
    if tapped.value.ndim != 3 or len(tapped.value) != rows or tapped.value.shape[1] < width:
        give_up("one final hidden state for each token")
        return
    if tapped.value.shape[2] != head.weight.shape[1]:
        give_up("final hidden states that the head takes as they are")
        return

    likely, expects_loss = np.zeros(rows * width, dtype=np.int64), np.zeros(rows * width, dtype=bool)
    for number, ledger in concerned.items():
        indexes = placement.index[positions_of[number]]
        likely[positions_of[number]] = ledger.likely_targets[indexes]
        expects_loss[positions_of[number]] = ledger.expects_loss[indexes]
    head = replace(head, temperature=next(iter(concerned.values())).settings.temperature)
    with unseen():
        # Prompt tuning puts learnt tokens before each row.
        hidden, gradient = (tensor[:, -width:].flatten(0, 1) for tensor in (tapped.value, tapped.gradient))
        if not gradient.isfinite().all():
            give_up("a finite gradient, and this one holds NaN or infinity")
            return
        reading = read_gradient(head, hidden, gradient, likely, expects_loss, call.is_half)
    if (reading.targets[placement.index == NOWHERE] != IGNORE).any():
        give_up("the batch's own tokens in the call of the model, which was also trained on others")
    for number, ledger in concerned.items():
        ledger.add(reading, positions_of[number], placement.index[positions_of[number]])
