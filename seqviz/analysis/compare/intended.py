"""For a traced batch, build what the model was meant to see, so that it can be compared with what it did see."""

from dataclasses import replace

from seqviz.core.batch import Batch
from seqviz.core.masks.leaks import leaks
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.layout import layout_of


def is_measured(batch: Batch) -> bool:
    """Whether the mask of any layer was measured on a model."""
    return any(layer.basis == "measured" for layer in batch.distinct_layers)


def first_leaking_layer(batch: Batch) -> int:
    """Find the first layer in which one sample sees another. Returns 0 if there is none."""
    for layer, number in batch.distinct_layers.items():
        if leaks(layer.mask, batch.layout).count():
            return number
    return 0


def intended(batch: Batch) -> Batch:
    """Undo the measurements: every layer gets the declared mask, and the positions are the dump's, if it has any."""
    columns = batch.part(DumpColumns)
    if columns and columns.positions and batch.layout.inferred and columns.length == batch.layout.length:
        batch = replace(batch, layout=layout_of(columns), position_basis="given")
    return replace(batch, name=f"{batch.name} · intended", layers=(), findings=(), not_observed=(), assumptions=())
