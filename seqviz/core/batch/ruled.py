"""Replacing a batch's masks by a rule. `Batch.with_mask` documents it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from seqviz.core.batch.layers import Layer
from seqviz.core.config.config import Config, merge
from seqviz.core.masks import Mask
from seqviz.core.rules.applying import RuleMasks


def ruled_layers(layers: Sequence[Layer], masks: RuleMasks) -> tuple[Layer, ...]:
    """Give every attention layer the rule's mask. A rule that a layer had before is replaced, and is no `base`."""
    layer_of_mask: dict[Mask, Layer] = {}
    result = []
    for number, layer in enumerate(layers):
        if layer.kind != "attention":
            result.append(layer)
            continue
        mask = masks.mask(number, layer.rule.base if layer.rule else layer.mask)
        result.append(layer_of_mask.setdefault(mask, Layer(partial(_itself, mask), name="rule")))
    return tuple(result)


def _itself(mask: Mask) -> Mask:
    return mask


def config_with_rule(config: Config | None, text: str) -> Config | None:
    """Write the rule into a batch's config, so that its variants and links have the rule too."""
    if config is None or config.spec.attention.rule == text:
        return config
    attention = config.spec.attention.model_copy(update={"rule": text})
    data = merge(config.data, {"attention": {"rule": text}})
    return replace(config, data=data, spec=config.spec.model_copy(update={"attention": attention}), source=None)
