"""The other side of a trace: what the batch meant the model to see."""

from dataclasses import replace

from seqviz.core.batch import Batch
from seqviz.core.masks.leaks import leaks
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.layout import layout_of


def is_measured(batch: Batch) -> bool:
    return any(layer.basis == "measured" for layer in batch.distinct_layers)


def first_leaking_layer(batch: Batch) -> int:
    """0 if there is none."""
    return next((n for layer, n in batch.distinct_layers.items() if leaks(layer.mask, batch.layout).count()), 0)


def intended(batch: Batch) -> Batch:
    """The declared mask on every layer, and the batch's own positions where it brought any."""
    columns = batch.part(DumpColumns)
    if columns and columns.positions and batch.layout.inferred and columns.length == batch.layout.length:
        batch = replace(batch, layout=layout_of(columns), position_basis="given")
    return replace(batch, name=f"{batch.name} · intended", layers=(), findings=(), not_observed=())
