"""Finding out which tokens read which, by changing tokens and comparing the outputs.

This finds the paths that carry no gradient, such as a detached state or a hash of neighbouring ids, and it serves where
there is no backward pass. A small difference may be rounding, so it is only the second test.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from seqviz.core.batch import ModelConfig
from seqviz.core.run_lengths import Bools, Floats, ints
from seqviz.tracing.documents import Documents
from seqviz.tracing.recording import recorded
from seqviz.tracing.subject import ModelUnderTest

# Shares of a token's largest output, past which a difference is no rounding.
_SURE, _SURE_IN_LOW_PRECISION = 1e-3, 5e-2
# A sure difference is also this many times the largest one between two runs on the same batch.
_TIMES_THE_NOISE = 8
# Two scores of a router that differ by this share may change places by rounding, in float32.
_TIE = 1e-4


@dataclass(frozen=True, eq=False)
class Change:
    """What changing some tokens did to the outputs."""

    moved: Bools  # the tokens whose outputs differ at all
    surely: Bools  # those whose outputs differ by more than rounding and noise
    by_step: list[Bools]  # for each step, the tokens at which its output differs


@dataclass(frozen=True, eq=False)
class _Outputs:
    values: Tensor  # [tokens, features]
    sums: list[Tensor | None]  # for each step, of its output at each token
    routes: bool  # whether the model picks experts
    choices: list[Tensor]  # the indexes that each call of `topk` gave


class Swaps:
    """Runs a model on copies of its batch in which some tokens are changed."""

    def __init__(self, subject: ModelUnderTest, documents: Documents, model_config: ModelConfig) -> None:
        self.subject, self.free = subject, _free_tokens(documents, model_config)

    def change(self, tokens: Bools) -> Change | None:
        """Change these tokens. Returns None if they cannot be changed, or if that changes no output."""
        chosen, free = np.flatnonzero(tokens & self.free), np.flatnonzero(self.free)
        if not len(chosen) or (before := self._before) is None:
            return None
        inputs = dict(self.subject.inputs)
        for key in self.subject.token_keys:
            # Each takes the value of the next free token, so no id is made up that the model might lack.
            flat = inputs[key].detach().reshape(len(tokens), -1).clone()
            flat[chosen] = flat[np.roll(free, -1)[np.searchsorted(free, chosen)]]
            inputs[key] = flat.reshape(inputs[key].shape)
        after = _outputs(replace(self.subject, inputs=inputs), before.choices)
        if after is None or after.values.shape != before.values.shape:
            return None
        difference = _difference(before, after)
        moved, surely = difference != 0, difference > self._rounding(before)
        if not moved.any():
            return None
        if (surely & ~tokens).any():
            surely &= difference > _TIMES_THE_NOISE * self._noise
        by_step = [
            np.zeros(len(tokens), dtype=bool)
            if old is None or new is None
            else ((old - new).abs() > 1e-5 * old).cpu().numpy()
            for old, new in zip(before.sums, after.sums, strict=False)
        ]
        return Change(moved, surely, by_step)

    @cached_property
    def _before(self) -> _Outputs | None:
        return _outputs(self.subject, ())

    @cached_property
    def _noise(self) -> float:
        """The largest difference between two runs on the same batch. On a GPU, sums come in no fixed order."""
        before = self._before
        again = _outputs(self.subject, before.choices) if before else None
        if before is None or again is None or again.values.shape != before.values.shape:
            return np.inf
        return float(_difference(before, again).max())

    def _rounding(self, outputs: _Outputs) -> float:
        """The largest difference that rounding may explain."""
        if not self._has_low_precision(outputs):
            return _SURE
        # Rounding this coarse often sends a token to another expert, which changes it beyond any bound.
        return np.inf if outputs.routes else _SURE_IN_LOW_PRECISION

    def _has_low_precision(self, outputs: _Outputs) -> bool:
        device = outputs.values.device.type
        # TF32 keeps as few digits as fp16.
        uses_tf32 = device == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"
        tensors = (outputs.values, *self.subject.model.parameters())
        return uses_tf32 or torch.is_autocast_enabled(device) or any(tensor.element_size() < 4 for tensor in tensors)


class _SameChoiceOnTies(TorchFunctionMode):
    """Where `topk` could go either way by rounding, this makes it choose as it did in the first run.

    Changing one sample changes how many tokens each expert gets, and so how the other samples' sums are rounded. A
    token on the edge between two experts would then change a lot, although it read nothing of that sample.
    """

    def __init__(self, earlier: Sequence[Tensor]) -> None:
        super().__init__()
        self._earlier = earlier
        self.choices: list[Tensor] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func not in (torch.topk, Tensor.topk) or not args:
            return result
        number, (values, indexes) = len(self.choices), result
        self.choices.append(indexes.clone())
        if number >= len(self._earlier) or self._earlier[number].shape != indexes.shape:
            return result
        axis, earlier = args[2] if len(args) > 2 else kwargs.get("dim", -1), self._earlier[number]
        earlier_values = args[0].gather(axis, earlier)
        gap = (values.sort(axis).values - earlier_values.sort(axis).values).abs().amax(axis, keepdim=True)
        is_tie = gap < _TIE * values.abs().amax(axis, keepdim=True)
        return type(result)((earlier_values.where(is_tie, values), earlier.where(is_tie, indexes)))


def _outputs(subject: ModelUnderTest, earlier_choices: Sequence[Tensor]) -> _Outputs | None:
    with _SameChoiceOnTies(earlier_choices) as ties, recorded(subject, "outputs") as recording:
        if recording.output is None or recording.output[0].is_meta:
            return None
        values = subject.rows.by_token(*recording.output).detach().clone()
        sums = [step.sums for step in recording.steps if step.module]
        return _Outputs(values, sums, recording.routes, ties.choices)


def _difference(before: _Outputs, after: _Outputs) -> Floats:
    """For each token, the largest change in its output, as a share of its largest output."""
    change = (after.values - before.values).abs().amax(1).float()
    return (change / before.values.abs().amax(1).float().clamp(min=1e-6)).cpu().numpy()


def _free_tokens(documents: Documents, model_config: ModelConfig) -> Bools:
    """Flag the tokens that may be changed: those whose ids cannot be telling the model where samples or images lie."""
    view, (starts, stops) = documents.view, documents.spans
    if view.ids is None:
        return documents.real
    special = [model_config.pad_token_id, model_config.bos_token_id, *model_config.eos_token_id]
    # An id that often starts or ends a sample is taken for a marker, even if the config does not name it.
    for ends in (view.ids[starts], view.ids[stops - 1]):
        ids, counts = np.unique(ends, return_counts=True)
        special += ids[(counts > 1) | (2 * counts >= len(ends))].tolist()
    is_media = ~view.is_text & documents.real
    amid_text = view.is_text & ~np.roll(is_media, 1) & ~np.roll(is_media, -1)
    is_special = np.isin(view.ids, ints([token_id for token_id in special if token_id is not None]))
    return documents.real & amid_text & ~is_special
