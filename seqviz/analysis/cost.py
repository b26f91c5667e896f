"""Count the FLOPs and KV memory of a forward pass. A multiply and an add count as two FLOPs."""

from collections import Counter
from dataclasses import dataclass
from typing import TypeVar

from seqviz.core.batch import Batch
from seqviz.core.masks import Mask
from seqviz.core.model.shape import Dimensions
from seqviz.core.run_lengths import Floats

Amount = TypeVar("Amount", int, float, Floats)

_BFLOAT16_BYTES = 2


def attention_flops(pairs: Amount, model: Dimensions) -> Amount:
    """Count one layer's FLOPs for `q @ k` and `weights @ v` over this many allowed (query, key) pairs."""
    return pairs * (4 * model.num_heads * model.head_dim)


def linear_flops(tokens: Amount, model: Dimensions) -> Amount:
    """Count one layer's FLOPs for the q, k, v and output projections and the three matrices of a gated MLP."""
    projections = 2 * (model.num_heads + model.num_kv_heads) * model.head_dim
    return tokens * (2 * model.hidden_size * (projections + 3 * model.mlp_size))


def kv_bytes(tokens: int, model: Dimensions) -> int:
    """Count the bytes of one layer's keys and values, in bfloat16."""
    return tokens * 2 * model.num_kv_heads * model.head_dim * _BFLOAT16_BYTES


@dataclass(frozen=True)
class Cost:
    """The cost of one forward pass through all layers."""

    layers: int
    attention_flops: int
    linear_flops: int
    kv_bytes: int


def applied_masks(batch: Batch) -> Counter[Mask]:
    """Count the layers that apply each distinct mask."""
    return Counter(batch.mask(layer) for layer in range(batch.num_layers))


def attention_masks(batch: Batch) -> Counter[Mask]:
    """Count as `applied_masks` does, but skip recurrent and convolution layers, which have no scores and no keys."""
    layers = range(batch.num_layers)
    return Counter(batch.mask(layer) for layer in layers if batch.layer(layer).kind == "attention")


def batch_cost(batch: Batch) -> Cost | None:
    """Count the cost of a batch, or return None if it does not state its model.

    Padding has no allowed pairs, but it passes through the linear layers and takes KV memory.
    """
    model, layers, tokens = batch.model_config.dimensions, batch.num_layers, batch.layout.length
    if model is None or model.num_layers != layers:
        return None
    layers_by_mask = attention_masks(batch)
    pairs = sum(mask.count() * count for mask, count in layers_by_mask.items())
    return Cost(
        layers,
        attention_flops(pairs, model),
        layers * linear_flops(tokens, model),
        layers_by_mask.total() * kv_bytes(tokens, model),
    )


def format_flops(flops: float) -> str:
    return _scaled(flops, 1000, ("", "k", "M", "G", "T", "P", "E", "Z"), "FLOP")


def format_bytes(size: float) -> str:
    return _scaled(size, 1024, ("", "Ki", "Mi", "Gi", "Ti", "Pi"), "B")


def _scaled(amount: float, base: int, prefixes: tuple[str, ...], unit: str) -> str:
    """Write an amount with a prefix and three significant digits, such as `1.23 GFLOP`."""
    power = 0
    while amount >= 999.5 and power < len(prefixes) - 1:
        amount, power = amount / base, power + 1
    return f"{amount:.3g} {prefixes[power]}{unit}"
