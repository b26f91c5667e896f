"""Position ids that restart within one sample, as they do under a tree mask and in block diffusion."""

import numpy as np

from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.masks.shapes import diffusion_copies, tree_branch_starts
from seqviz.core.run_lengths import indexes_to_flags, runs_to_flags
from seqviz.formats.dumps.columns import DumpColumns


def without_repeats(boundaries: Boundaries, columns: DumpColumns) -> Boundaries:
    """Drop the restarts of positions that the batch's mask explains as a tree's branch or a noised copy."""
    full, positions = columns.full_mask, columns.positions
    restarts = np.flatnonzero(boundaries.flags & ~indexes_to_flags(columns.row_edges[:-1], columns.length))
    if full is None or positions is None or not len(restarts):
        return boundaries
    text_positions = positions.values[0] if positions.text is None else positions.text
    kept = boundaries.flags & ~indexes_to_flags(
        restarts[tree_branch_starts(full.mask, restarts, text_positions)], columns.length
    )
    noised, clean = diffusion_copies(full.mask, Boundaries.from_flags(kept), full.padding, columns.row_edges)
    noised, clean = (starts[text_positions[noised] == text_positions[clean]] for starts in (noised, clean))
    between_copies = runs_to_flags(np.minimum(noised, clean) + 1, np.maximum(noised, clean) + 1, columns.length)
    return Boundaries.from_flags(kept & ~between_copies)
