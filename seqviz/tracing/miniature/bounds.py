"""Sizes and times past which a miniature is refused. docs/reference/limits.md lists them."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from torch.overrides import TorchFunctionMode

from seqviz.core import limits
from seqviz.core.errors import SeqvizError

LAYERS = 256
CONFIG_VALUES = 100_000
FIGURE = 2**31
WEIGHTS = 250_000_000
TOKENS = 16_384
TOKEN_LAYERS = 2**18  # a backward pass keeps every layer's activations
NARROW = 256  # a miniature with a larger hidden size may have half as many
SCORES = 2**28  # and, without a fused kernel, each head's rows × N × N scores
BUILDING_SECONDS = 60
TRACING_SECONDS = 300

_REAL_MODEL = "Trace the model itself, with seqviz.trace(model, batch)."
_COUNTS_LAYERS = ("layers", "layer", "depth", "blocks", "cycles", "loops", "passes", "per_stack", "iters", "codebooks")


def require_small_config(values: Mapping[str, Any]) -> None:
    """Refuse a huge config before transformers reads it, since that makes lists as long as its layers and labels."""
    waiting: list[tuple[str, Any]] = [("", values)]
    for count, (key, value) in enumerate(waiting):
        limits.require_within(count, CONFIG_VALUES, "values in a config", "Give the model's own config.json.")
        if isinstance(value, Mapping):
            waiting += [(str(name), member) for name, member in value.items()]
        elif isinstance(value, list | tuple):
            waiting += [("attention_types" if key == "attention_types" else "", member) for member in value]
        elif isinstance(value, int) and key.endswith((*_COUNTS_LAYERS, "attention_types")):
            limits.require_within(value, LAYERS, f"for `{key[:60]}`", _REAL_MODEL)
        elif isinstance(value, int) and key:
            most = CONFIG_VALUES if key == "num_labels" else FIGURE
            limits.require_within(abs(value), most, f"for `{key[:60]}`", "Give the model's own config.json.")


def require_few_weights(count: int) -> None:
    limits.require_within(count, WEIGHTS, "weights in the miniature", _REAL_MODEL)


def require_small_batch(rows: int, width: int, layers: int, dense: bool, hidden_size: int) -> None:
    """Refuse a batch that would take too much memory. `dense` attention keeps its scores for the backward pass."""
    remedy = "Save fewer or shorter rows, or trace the model itself."
    limits.require_within(rows * width, TOKENS, "tokens for a miniature", remedy)
    token_layers = TOKEN_LAYERS if hidden_size <= NARROW else TOKEN_LAYERS // 2
    limits.require_within(rows * width * layers, token_layers, "tokens × layers for a miniature", remedy)
    limits.require_within(rows * width**2 * (layers if dense else 1), SCORES, "scores for a miniature", remedy)


class Deadline(TorchFunctionMode):
    """Ends the work at its first torch call after the time is up."""

    def __init__(self, seconds: float, what: str) -> None:
        super().__init__()
        self.stop, self.problem = time.monotonic() + seconds, f"{what} took over the limit of {seconds:g} seconds."

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if time.monotonic() > self.stop:
            raise SeqvizError(f"{self.problem} Save fewer or shorter rows, or trace the model itself.")
        return func(*args, **(kwargs or {}))
