"""The tokens that earlier ones see by design."""

import numpy as np

from seqviz.checks.case import Case
from seqviz.core.masks import Mask
from seqviz.core.masks.shapes import bidirectional_prefixes, diffusion_copies
from seqviz.core.run_lengths import Bools, indexes_to_flags


def bidirectional_tokens(case: Case) -> Bools:
    """Block diffusion predicts no next token. Without labels, a bidirectional prefix is taken to have none; and of a
    mask that comes with no tokens at all, nothing says what is predicted.
    """
    view = case.view
    masks = [layer.mask for layer in case.batch.distinct_layers if layer.basis in ("given", "measured")]
    masks = [mask for mask in masks if mask.length == view.length and (mask.blocks.diagonal > 0).any()]
    found = np.zeros(view.length, dtype=bool)
    if masks and view.ids is None and view.targets is None:
        return ~found
    for mask in masks:
        found |= _in_diffusion(case, mask)
        if view.targets is None:
            found |= bidirectional_prefixes(mask, view.starts, view.stops)
    return found


def _in_diffusion(case: Case, mask: Mask) -> Bools:
    """The copies meet where positions start anew or, if they never do, in the middle of a document."""
    view = case.view
    size = np.bincount(view.document[~view.padding])[view.document[view.starts]]
    restarts = indexes_to_flags((view.starts + size // 2)[size > 1], view.length)
    if view.positions and (falls := view.continues & (np.diff(view.positions.values[0], prepend=0) < 0)).any():
        restarts = falls
    noised, _ = diffusion_copies(
        mask, view.boundaries.with_starts(np.flatnonzero(restarts)), view.padding, view.row_edges
    )
    return np.isin(view.document, view.document[noised])
