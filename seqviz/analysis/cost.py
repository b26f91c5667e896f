"""Forward FLOPs and KV memory. A multiply and an add are two FLOPs."""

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
    """One layer's scores and weighted sums over these allowed pairs."""
    return pairs * (4 * model.num_heads * model.head_dim)


def linear_flops(tokens: Amount, model: Dimensions) -> Amount:
    """One layer's four attention projections and gated MLP."""
    projections = 2 * (model.num_heads + model.num_kv_heads) * model.head_dim
    return tokens * (2 * model.hidden_size * (projections + 3 * model.mlp_size))


def kv_bytes(tokens: int, model: Dimensions) -> int:
    """One layer's keys and values."""
    return tokens * 2 * model.num_kv_heads * model.head_dim * _BFLOAT16_BYTES


@dataclass(frozen=True)
class Cost:
    """One forward pass through all layers."""

    layers: int
    attention_flops: int
    linear_flops: int
    kv_bytes: int


def applied_masks(batch: Batch) -> Counter[Mask]:
    """Each distinct mask, with the number of layers that apply it."""
    return Counter(batch.mask(layer) for layer in range(batch.num_layers))


def attention_masks(batch: Batch) -> Counter[Mask]:
    """Only those of attention layers. A state or a convolution computes no scores, and keeps no keys."""
    return Counter(batch.mask(n) for n in range(batch.num_layers) if batch.layer(n).kind == "attention")


def batch_cost(batch: Batch) -> Cost | None:
    """Padding has no allowed pairs, but it passes through the linear layers and takes KV memory.

    None where the batch does not state its model.
    """
    model, layers, tokens = batch.model_config.dimensions, batch.num_layers, batch.layout.length
    if model is None or model.num_layers != layers:
        return None
    attending = attention_masks(batch)
    return Cost(
        layers,
        attention_flops(sum(mask.count() * uses for mask, uses in attending.items()), model),
        layers * linear_flops(tokens, model),
        attending.total() * kv_bytes(tokens, model),
    )


def format_flops(flops: float) -> str:
    return _scaled(flops, 1000, ("", "k", "M", "G", "T", "P", "E", "Z"), "FLOP")


def format_bytes(size: float) -> str:
    return _scaled(size, 1024, ("", "Ki", "Mi", "Gi", "Ti", "Pi"), "B")


def _scaled(amount: float, base: int, prefixes: tuple[str, ...], unit: str) -> str:
    """Three significant digits."""
    power = 0
    while amount >= 999.5 and power < len(prefixes) - 1:
        amount, power = amount / base, power + 1
    return f"{amount:.3g} {prefixes[power]}{unit}"
