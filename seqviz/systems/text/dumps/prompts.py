"""Where a dump's completions start."""

from dataclasses import replace

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.completions import Completions
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.keys import DumpInputs


def read_parts(batch: Batch) -> tuple[DumpInputs, DumpColumns]:
    inputs, columns = batch.part(DumpInputs), batch.part(DumpColumns)
    assert inputs and columns
    return inputs, columns


def completions_of(inputs: DumpInputs, columns: DumpColumns) -> Completions:
    """`context_lengths` has a number for each row, or for each document of packed rows."""
    edges, lens = columns.row_edges, inputs.flat("context_lengths")
    if lens is None:
        return Completions(edges=edges)
    if len(lens) == len(columns.starts) != len(edges) - 1:
        edges = np.concatenate([[0], columns.starts[1:], edges[-1:]])
    if len(lens) != len(edges) - 1 or lens.min() < 0:
        raise SeqvizError(
            f"{inputs['context_lengths'].key}: there are {len(lens):,} for {len(edges) - 1:,} rows. Give each row's "
            "prompt a length of 0 or more."
        )
    # A prompt is longer than its row where the row was cut.
    return Completions(edges=edges, first=np.minimum(edges[:-1] + lens, edges[1:]))


def with_prompts(batch: Batch) -> Batch:
    return replace(batch, parts=(*batch.parts, completions_of(*read_parts(batch))))
