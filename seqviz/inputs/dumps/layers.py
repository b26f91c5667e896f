"""The mask that each layer applies to a dump: its own, or the one that the framework would build."""

from dataclasses import replace

import numpy as np

from seqviz.batch import Layer
from seqviz.batch.layers import declared_mask
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps.attention_mask import FullMask, KeyMask
from seqviz.inputs.dumps.columns import Columns, KernelSegments
from seqviz.inputs.dumps.kernel import kernel_segments
from seqviz.inputs.dumps.keys import Inputs
from seqviz.inputs.dumps.layout import split_table
from seqviz.layout import Layout
from seqviz.masks import Blocks, Mask, Reason
from seqviz.masks.splits import split_blocks

# Why documents are joined, and the remedy, by `KernelSegments.cause`.
_CAUSES = {
    "key mask": (
        "A 2D attention_mask turns off the detection of boundaries",
        "Leave attention_mask out of a packed batch, or give a block-diagonal 4D one.",
    ),
    "cache": (
        "With use_cache=True, transformers ignores packed boundaries outside flash attention",
        "Pass use_cache=False.",
    ),
    "positions": (
        "This attention reads boundaries from position_ids, which do not show them",
        "Restart position_ids at each document.",
    ),
    "no text row": (
        "Boundaries are read from a text row that position_ids lack",
        "Give four rows, the text row first.",
    ),
    "offsets": ("The offsets miss a boundary", "Put the start of every document and row in the offsets."),
    "numbers": ("The mask gives two documents one number", "Give each document a number of its own."),
    "sample_lens": ("sample_lens joins samples whose positions restart", "Give each sample its own entry."),
}


def layers_of(inputs: Inputs, columns: Columns, layout: Layout) -> tuple[Layer, ...]:
    if not columns.masks_by_type:
        return (_layer(columns, layout),)
    by_type = {
        name: replace(_layer(_with_mask(inputs, columns, mask), layout), name=name)
        for name, mask in columns.masks_by_type.items()
    }
    if missing := [name for name in inputs.facts.layer_types if name not in by_type]:
        raise SeqvizError(f"attention_mask: there is none for the layer type `{missing[0][:60]}`. Add it.")
    # Without `layer_types`, there is one layer of each type.
    return tuple(by_type[name] for name in inputs.facts.layer_types or by_type)


def _with_mask(inputs: Inputs, columns: Columns, mask: KeyMask | FullMask | None) -> Columns:
    if isinstance(mask, FullMask):
        return replace(columns, full_mask=mask)
    own = replace(columns, key_mask=mask, full_mask=None)
    return replace(own, kernel=kernel_segments(inputs, own))


def _layer(columns: Columns, layout: Layout) -> Layer:
    full, kernel = columns.full_mask, columns.kernel

    def make() -> Mask:
        blocks = full.blocks() if full else _kernel_blocks(columns, kernel) if kernel else None
        if blocks is None:
            return declared_mask(layout)
        if columns.length < layout.length:
            rest = declared_mask(layout).blocks.within(columns.length, layout.length, columns.length, layout.length)
            blocks = Blocks.join(blocks, rest)
        return Mask(layout.length, blocks)

    if full or kernel is None:
        return Layer(make, "given")
    layer = Layer(make, "assumed", assumption="causal attention, as the framework would build it", needs=kernel.needs)
    if kernel.cause not in _CAUSES:
        return layer
    cause, fix = _CAUSES[kernel.cause]
    return replace(layer, leak_cause=cause, leak_fix=fix)


def _kernel_blocks(columns: Columns, kernel: KernelSegments) -> Blocks | None:
    """None where attention does just what the splits declare."""
    padding, by_key = columns.padding, columns.key_mask
    hidden = padding if by_key is None else ~by_key.kept | (padding & ~columns.masked)
    if kernel.unreached is not None:
        hidden = hidden | kernel.unreached
    if (hidden == padding).all() and (kernel.boundaries == columns.boundaries).all():
        return None
    lens, modes = split_table(replace(columns, padding=hidden), kernel.boundaries)
    blocks = split_blocks(np.diff(np.flatnonzero(kernel.boundaries), append=columns.length), lens, modes)
    return replace(blocks, reason=np.full(len(blocks), Reason.GIVEN))
