"""Taking chance out of a pass, so that two passes differ only by rounding: no dropout, and the same experts."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DROPOUTS = {"dropout", "dropout_", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"}
_RATES = re.compile(r"dropout|drop_prob|drop_path|pdrop|layerdrop|jitter")
_DROPOUT_OF_SDPA = 4  # its place among the arguments


def zero_dropout_rates(model: nn.Module) -> None:
    """Call this inside `isolated`, which undoes it. Fused kernels take their rates from these attributes.

    The model stays in training mode, since it may take other paths in evaluation.
    """
    for module in model.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, float) and (_RATES.search(name) or (name == "p" and "Drop" in type(module).__name__)):
                vars(module)[name] = 0.0


class Steady(TorchFunctionMode):
    """Skips dropout, and lets the caller decide a router's choices.

    A token on the edge between two experts changes a lot when rounding sends it to the other one. So every pass uses
    the choices of the first. The router's scores are still the pass's own.

    Args:
        choose: Is given a router's scores and the experts that it picked, and returns the experts to use.
        after_lookup: Is given the result of each embedding, and returns what to use in its place.
        stale_offsets: Offsets that do not fit this pass's tokens. A function that is given them is not called, since a
            kernel would read past its tensors.
    """

    def __init__(
        self,
        choose: Callable[[Tensor, Tensor], Tensor],
        after_lookup: Callable[[Tensor], Tensor],
        stale_offsets: tuple[int, ...],
    ) -> None:
        super().__init__()
        self._choose, self._after_lookup, self._stale_offsets = choose, after_lookup, stale_offsets

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if self._stale_offsets and any(map(self._is_stale, (*args, *kwargs.values()))):
            raise ValueError("it takes the samples' boundaries from somewhere other than the batch")
        if name in _DROPOUTS and args:
            return args[0]
        if name == "scaled_dot_product_attention":
            if len(args) > _DROPOUT_OF_SDPA:
                return func(*args[:_DROPOUT_OF_SDPA], 0.0, *args[_DROPOUT_OF_SDPA + 1 :], **kwargs)
            return func(*args, **kwargs | {"dropout_p": 0.0})
        if name == "embedding" and func is nn.functional.embedding:
            indexes, table = args[:2]
            # More padding may run past a table of positions. On a GPU, that would end the process's use of the device.
            if indexes.numel() and not indexes.is_meta and int(indexes.max()) >= len(table):
                raise IndexError("an index is past the end of an embedding")
            return self._after_lookup(func(*args, **kwargs))
        result = func(*args, **kwargs)
        if name == "topk" and _is_along_last_axis(args, kwargs, place=2, default=-1):
            chosen = self._choose(args[0], result[1])
            return result if chosen is result[1] else type(result)((args[0].gather(-1, chosen), chosen))
        if name == "argmax" and _is_along_last_axis(args, kwargs, place=1, default=None):
            return self._choose(args[0], result.reshape(*args[0].shape[:-1], 1)).reshape(result.shape)
        return result

    def _is_stale(self, value: Any) -> bool:
        if type(value) is not Tensor or value.dtype not in (torch.int32, torch.int64) or value.is_meta:
            return False
        return value.shape == (len(self._stale_offsets),) and tuple(value.tolist()) == self._stale_offsets


def _is_along_last_axis(args: Any, kwargs: dict[str, Any], place: int, default: int | None) -> bool:
    if not args or not torch.is_floating_point(args[0]) or args[0].ndim < 2:
        return False
    return (args[place] if len(args) > place else kwargs.get("dim", default)) in (-1, args[0].ndim - 1)
