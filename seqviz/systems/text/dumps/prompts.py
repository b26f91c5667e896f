"""Finding where each prompt of a dump ends, and its completion starts."""

from dataclasses import replace

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.completions import Completions
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.keys import DumpInputs


def inputs_and_columns(batch: Batch) -> tuple[DumpInputs, DumpColumns]:
    """Get the dump's keys and its values for each token, which every batch that was read from rows has."""
    inputs, columns = batch.part(DumpInputs), batch.part(DumpColumns)
    assert inputs and columns
    return inputs, columns


def completions_of(inputs: DumpInputs, columns: DumpColumns) -> Completions:
    """Locate the completions by `context_lengths`, which has a length for each row, or for each packed sample."""
    edges, prompt_lens = columns.row_edges, inputs.flat("context_lengths")
    if prompt_lens is None:
        return Completions(edges=edges)
    row_count = len(edges) - 1
    if len(prompt_lens) != row_count and len(prompt_lens) == len(columns.starts):
        edges = np.concatenate([[0], columns.starts[1:], edges[-1:]])
    if len(prompt_lens) != len(edges) - 1 or prompt_lens.min() < 0:
        raise SeqvizError(
            f"{inputs['context_lengths'].key}: there are {len(prompt_lens):,} for {len(edges) - 1:,} rows. Give each "
            "row's prompt a length of 0 or more."
        )
    # A truncated row may be shorter than its prompt.
    return Completions(edges=edges, first=np.minimum(edges[:-1] + prompt_lens, edges[1:]))


def with_prompts(batch: Batch) -> Batch:
    """Attach the completions to a batch whose dump gives the lengths of its prompts."""
    completions = completions_of(*inputs_and_columns(batch))
    return replace(batch, parts=(*batch.parts, completions))
