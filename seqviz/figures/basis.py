"""Sentences that say whether a mask or the positions were specified, given, measured or assumed.

Reports and notebooks print them beside a figure, so that nobody takes an assumption for a measurement.
"""

from seqviz.core.batch import Batch, Layer

_WHERE_FROM = {"specified": "by the config", "given": "in the dump", "measured": "on the model"}


def mask_basis(layer: Layer) -> str:
    if layer.basis == "assumed":
        return f"The mask is assumed: {layer.assumption.rstrip('.') or 'nothing states it'}."
    return f"The mask is {layer.basis} {_WHERE_FROM[layer.basis]}."


def why_positions_are_assumed(batch: Batch) -> str:
    if batch.traits.streams:
        return "the recording saw no rotary table and no position ids, so tokens are only counted"
    return "the dump has none, and the model may make its own"


def position_basis(batch: Batch) -> str:
    if batch.position_basis == "assumed":
        return f"The positions are assumed: {why_positions_are_assumed(batch)}."
    return f"The positions are {batch.position_basis} {_WHERE_FROM[batch.position_basis]}."
