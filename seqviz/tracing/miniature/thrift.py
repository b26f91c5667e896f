"""Making a miniature's attention affordable on long rows."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from seqviz.tracing.kernels import SDPA_ARGUMENTS
from seqviz.tracing.steps import step_modules

# With more scores than this over all layers, repeated attention is left out. It would take minutes on a CPU.
MOST_SCORES_IN_FULL = 2**27
# Two layers also show a leak in two hops, such as one by way of padding.
_LAYERS_FOR_EACH_MASK = 2
_REMEMBERED_MASKS = 2


@dataclass(eq=False)
class _KnownMask:
    given: Tensor | None
    additive: Tensor | None
    layers: list[nn.Module | None] = field(default_factory=list)  # those that compute attention under it


class _Thrift(TorchFunctionMode):
    def __init__(self, skips_repeats: bool) -> None:
        super().__init__()
        self._skips_repeats = skips_repeats
        self._layer: nn.Module | None = None
        self._masks: list[_KnownMask] = []
        self._without_mask = {False: _KnownMask(None, None), True: _KnownMask(None, None)}  # by `is_causal`

    def enter_layer(self, layer: nn.Module, args: Any) -> None:
        self._layer = layer

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not nn.functional.scaled_dot_product_attention:
            return func(*args, **(kwargs or {}))
        given = dict(zip(SDPA_ARGUMENTS, args, strict=False)) | (kwargs or {})
        query, key, value = given["query"], given["key"], given["value"]
        mask = self._known(given.get("attn_mask"), bool(given.get("is_causal")), query.dtype)
        if self._layer not in mask.layers and len(mask.layers) < _LAYERS_FOR_EACH_MASK:
            mask.layers.append(self._layer)
        if self._skips_repeats and self._layer not in mask.layers and query.shape[-2] == key.shape[-2]:
            # Each token reads only itself. Whatever reaches its query, key or value still reaches its output.
            own_value = value * (1 + key.mean(-1, keepdim=True))
            return own_value.repeat_interleave(query.shape[-3] // value.shape[-3], -3) + query.mean(-1, keepdim=True)
        return func(**given | {"attn_mask": mask.additive})

    def _known(self, mask: Tensor | None, is_causal: bool, dtype: torch.dtype) -> _KnownMask:
        """sdpa turns a bool mask into floats, and keeps those for the backward pass. Here all layers share one copy."""
        if mask is None:
            return self._without_mask[is_causal]
        if mask.dtype != torch.bool or is_causal:
            return _KnownMask(mask, mask)
        for known in self._masks:
            if known.given is not None and torch.equal(known.given, mask):
                return known
        known = _KnownMask(mask.clone(), torch.zeros_like(mask, dtype=dtype).masked_fill_(~mask, -torch.inf))
        self._masks = [known, *self._masks[: _REMEMBERED_MASKS - 1]]
        return known


@contextmanager
def thrifty_attention(model: nn.Module, skips_repeats: bool) -> Iterator[None]:
    """Inside, layers with equal masks share their memory.

    Args:
        model: The miniature.
        skips_repeats: Whether to compute attention only in the first two layers that have each mask. The other layers'
            masks are still recorded, since the tracer reads them from the call's arguments.
    """
    thrift = _Thrift(skips_repeats)
    with ExitStack() as hooks, thrift:
        for layer in step_modules(model):
            hooks.enter_context(layer.register_forward_pre_hook(thrift.enter_layer))
        yield
