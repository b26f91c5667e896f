"""Who reads whom, from changing tokens and comparing outputs.

This finds the paths that carry no gradient, such as a detached state or a hash of neighbouring ids, and serves where
there is no backward pass. Small differences may be rounding, so it is the second test.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from seqviz.core.batch import ModelConfig
from seqviz.core.run_lengths import Bools, ints
from seqviz.tracing.documents import Documents
from seqviz.tracing.recording import recorded
from seqviz.tracing.subject import ModelUnderTest

# Shares of a token's largest output, past which a difference is no rounding.
_SURE, _SURE_IN_HALF_PRECISION = 1e-3, 5e-2


@dataclass(frozen=True, eq=False)
class Change:
    moved: Bools  # the tokens whose outputs differ at all
    surely: Bools  # and by more than rounding
    by_step: list[Bools]  # where each step's output differs


@dataclass(frozen=True, eq=False)
class _Outputs:
    values: Tensor  # [tokens, features]
    sums: list[Tensor | None]
    routes: bool


class Swaps:
    def __init__(self, subject: ModelUnderTest, documents: Documents, model_config: ModelConfig) -> None:
        self.subject, self.free = subject, _free_tokens(documents, model_config)

    @cached_property
    def _before(self) -> _Outputs | None:
        return _outputs(self.subject)

    def change(self, tokens: Bools) -> Change | None:
        """None if these tokens cannot be changed, or if that changes nothing."""
        chosen, free = np.flatnonzero(tokens & self.free), np.flatnonzero(self.free)
        if not len(chosen) or (before := self._before) is None:
            return None
        inputs = dict(self.subject.inputs)
        for key in self.subject.token_keys:
            # Each takes the value of the next free token, so no id is made up that the model might lack.
            flat = inputs[key].detach().reshape(len(tokens), -1).clone()
            flat[chosen] = flat[np.roll(free, -1)[np.searchsorted(free, chosen)]]
            inputs[key] = flat.reshape(inputs[key].shape)
        after = _outputs(replace(self.subject, inputs=inputs))
        if after is None or after.values.shape != before.values.shape:
            return None
        ratio = (after.values - before.values).abs().amax(1).float() / before.values.abs().amax(1).clamp(min=1e-6)
        share = ratio.cpu().numpy()
        moved = share != 0
        # In half precision, rounding can send a token to another expert, which changes it beyond any bound.
        sure = (np.inf if before.routes else _SURE_IN_HALF_PRECISION) if self._is_half(before) else _SURE
        none = np.zeros(len(tokens), dtype=bool)
        by_step = [
            none if a is None or b is None else ((a - b).abs() > 1e-5 * a).cpu().numpy()
            for a, b in zip(before.sums, after.sums, strict=False)
        ]
        return Change(moved, share > sure, by_step) if moved.any() else None

    def _is_half(self, outputs: _Outputs) -> bool:
        tensors = (outputs.values, *self.subject.model.parameters())
        return torch.is_autocast_enabled(tensors[0].device.type) or any(each.element_size() < 4 for each in tensors)


def _outputs(subject: ModelUnderTest) -> _Outputs | None:
    with recorded(subject, "outputs") as recording:
        if recording.output is None:
            return None
        values = subject.rows.by_token(*recording.output).detach().clone()
        return _Outputs(values, [step.sums for step in recording.steps if step.module], recording.routes)


def _free_tokens(documents: Documents, model_config: ModelConfig) -> Bools:
    """Those whose ids cannot be telling the model where documents or images lie."""
    view, (starts, stops) = documents.view, documents.spans
    if view.ids is None:
        return documents.real
    special = [model_config.pad_token_id, model_config.bos_token_id, *model_config.eos_token_id]
    for ends in (view.ids[starts], view.ids[stops - 1]):
        ids, counts = np.unique(ends, return_counts=True)
        special += ids[(counts > 1) | (2 * counts >= len(ends))].tolist()
    amid_text = (
        view.is_text & ~np.roll(~view.is_text & documents.real, 1) & ~np.roll(~view.is_text & documents.real, -1)
    )
    return documents.real & amid_text & ~np.isin(view.ids, ints([each for each in special if each is not None]))
