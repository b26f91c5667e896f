"""A model with a batch, and how the one is called with the other."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from seqviz.core.layout import Severity
from seqviz.core.run_lengths import Bools
from seqviz.tracing.rows import TokenAxes
from seqviz.tracing.zero_weights import ZeroWeights

Forward = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class ModelUnderTest:
    model: nn.Module
    inputs: Mapping[str, Any]
    rows: TokenAxes
    token_keys: tuple[str, ...]  # of the inputs that are the tokens themselves, as ids or as embeddings
    padding: Bools
    forward: Forward | None = None
    with_gradients: bool = True  # false for a model that runs only without them
    state_severity: Severity = "error"  # of a state that crosses documents; less where only a fallback was seen to
    is_miniature: bool = False  # whether seqviz built the model from a config

    @cached_property
    def zero_weights(self) -> ZeroWeights:
        """Ask for this outside `isolated`, where the model's own weights are frozen."""
        return ZeroWeights(self.model)

    def fresh_inputs(self) -> dict[str, Any]:
        """Copies, since a model may write to its inputs or fill the cache among them."""
        device = next((each.device for each in self.model.parameters() if not each.is_meta), None)
        return {key: _copied(value, device) for key, value in self.inputs.items()}

    def call(self, inputs: dict[str, Any]) -> Any:
        return call_with(self.model, self.forward, inputs)


def call_with(model: nn.Module, forward: Forward | None, inputs: Mapping[str, Any]) -> Any:
    """Call `model(**inputs)`, or else `forward(**inputs)`, `forward(model, inputs)` or `forward(inputs)`."""
    if forward is None:
        return model(**inputs)
    required = {
        parameter.name
        for parameter in inspect.signature(forward).parameters.values()
        if parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    }
    if inputs.keys() >= required:
        return forward(**inputs)
    return forward(model, inputs) if len(required) > 1 else forward(inputs)


def _copied(value: Any, device: torch.device | None) -> Any:
    if isinstance(value, Tensor):
        return value.detach().to(device or value.device, copy=True)
    if type(value) is dict:
        return {key: _copied(each, device) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied(each, device) for each in value)
    return copy.deepcopy(value) if hasattr(value, "get_seq_length") else value


def prompt_length(model: nn.Module) -> int:
    """PEFT's prompt tuning puts learnt tokens before each row. Its prefix tuning only adds keys."""
    config = getattr(model, "active_peft_config", None)
    is_prompt = getattr(config, "is_prompt_learning", False) and "PREFIX" not in str(getattr(config, "peft_type", ""))
    return int(getattr(config, "num_virtual_tokens", 0)) if is_prompt else 0
