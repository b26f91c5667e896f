"""How a mask or positions are known, as a sentence beside a picture that stands alone."""

from seqviz.core.batch import Batch, Layer

_SOURCES = {"specified": "by the config", "given": "in the dump", "measured": "on the model"}


def mask_basis(layer: Layer) -> str:
    if layer.basis == "assumed":
        return f"The mask is assumed: {layer.assumption.rstrip('.') or 'nothing states it'}."
    return f"The mask is {layer.basis} {_SOURCES[layer.basis]}."


def position_basis(batch: Batch) -> str:
    if batch.position_basis == "assumed":
        return "The positions are assumed: the dump has none, and the model may make its own."
    return f"The positions are {batch.position_basis} {_SOURCES[batch.position_basis]}."
