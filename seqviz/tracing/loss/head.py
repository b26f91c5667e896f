"""A model's projection on its vocabulary, and the final hidden states that it is applied to."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True, eq=False)
class Head:
    """logits = softcap(scale × (weight · hidden + bias)) / temperature."""

    weight: Tensor  # [vocabulary, features]
    bias: Tensor | None
    scale: float = 1.0
    softcap: float | None = None
    temperature: float = 1.0
    smoothing: float = 0.0  # the share of each label that is spread over the whole vocabulary

    def in_float32(self, device: torch.device) -> "Head":
        bias = None if self.bias is None else self.bias.to(device, torch.float32)
        return replace(self, weight=self.weight.to(device, torch.float32), bias=bias)

    def logits_and_slopes(self, hidden: Tensor) -> tuple[Tensor, Tensor | float]:
        """The logits [positions, vocabulary], and their derivatives by `weight · hidden`."""
        logits = nn.functional.linear(hidden, self.weight, self.bias)
        slope = self.scale / self.temperature
        if not self.softcap:
            return logits.mul_(slope), slope
        capped = torch.tanh(logits * (self.scale / self.softcap))
        return capped * (self.softcap / self.temperature), slope * (1 - capped**2)


def _pretrained(model: nn.Module) -> Any:
    """The transformers model inside any wrapper, or None."""
    return next((module for module in model.modules() if hasattr(type(module), "can_generate")), None)


def head_module(model: nn.Module) -> Any:
    """The module that gives the logits of the vocabulary, or None.

    Outside transformers, that is the last linear layer that has an output for each row of the largest embedding.
    """
    if (pretrained := _pretrained(model)) is not None and (head := pretrained.get_output_embeddings()) is not None:
        return head
    sizes = [module.num_embeddings for module in model.modules() if isinstance(module, nn.Embedding)]
    linears = [module for module in model.modules() if isinstance(module, nn.Linear)]
    return linears[-1] if linears and linears[-1].out_features in sizes else None


def backbone_of(model: nn.Module) -> nn.Module | None:
    """The module that gives the final hidden states. A fused loss calls it, and never calls the head."""
    pretrained = _pretrained(model)
    if pretrained is None or (pretrained.base_model is pretrained and pretrained.get_output_embeddings() is not None):
        return None
    return pretrained.base_model


def logit_settings(model: nn.Module) -> dict[str, Any]:
    """The `scale` and `softcap` of a transformers model's logits, which its families name in different ways."""
    pretrained = _pretrained(model)
    if pretrained is None:
        return {}
    config = pretrained.config.get_text_config()
    scale = 1.0
    for name in ("logit_scale", "output_multiplier", "lm_head_multiplier"):
        scale *= getattr(config, name, None) or 1.0
    scale /= getattr(config, "logits_scaling", None) or 1.0
    return {"scale": scale, "softcap": getattr(config, "final_logit_softcapping", None)}
