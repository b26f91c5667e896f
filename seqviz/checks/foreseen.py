"""Tokens that see later ones, and the cases in which they do so by design."""

import numpy as np

from seqviz.checks.case import Case
from seqviz.core.masks import Blocks, Mask
from seqviz.core.masks.shapes import bidirectional_prefixes, diffusion_copies
from seqviz.core.run_lengths import Bools, expand_runs, indexes_to_flags, overlapping_runs, runs_to_flags, true_runs


def bidirectional_tokens(case: Case) -> Bools:
    """Flag the tokens that earlier ones may see, because they are not predicted as next tokens.

    Block diffusion predicts no next token. In a batch without labels, a bidirectional prefix is taken to have none. If
    a mask comes with no tokens at all, nothing says what is predicted.
    """
    view = case.view
    masks = [layer.mask for layer in case.batch.distinct_layers if layer.basis in ("given", "measured")]
    masks = [mask for mask in masks if mask.length == view.length and (mask.blocks.diagonal > 0).any()]
    if masks and view.targets is None and (view.ids is None or case.model_config.intended_mask):
        return np.ones(view.length, dtype=bool)
    flags = np.zeros(view.length, dtype=bool)
    for mask in masks:
        flags |= diffusion_tokens(case, mask)
        if view.targets is None:
            flags |= bidirectional_prefixes(mask, view.starts, view.stops)
    return flags


def diffusion_tokens(case: Case, mask: Mask) -> Bools:
    """Flag the samples that are a noised and a clean copy under the mask of block diffusion.

    The copies meet where positions start anew or, if they never do, in the middle of a sample.
    """
    view = case.view
    size = np.bincount(view.document[~view.padding])[view.document[view.starts]]
    restarts = indexes_to_flags((view.starts + size // 2)[size > 1], view.length)
    if view.positions:
        drops = view.continues & (np.diff(view.positions.values[0], prepend=0) < 0)
        restarts = drops if drops.any() else restarts
    copies = view.boundaries.with_starts(np.flatnonzero(restarts))
    noised, _ = diffusion_copies(mask, copies, view.padding, view.row_edges)
    return np.isin(view.document, view.document[noised])


def sees_later_keys(case: Case, keys: Bools) -> Bools:
    """The real queries that, on any layer, see one of these keys later in their document."""
    view = case.view
    start, stop = true_runs(keys, view.document)
    opening = view.boundaries.starts[view.document[start]]
    ahead = np.zeros(view.length, dtype=bool)
    for layer in case.batch.distinct_layers:
        blocks = layer.mask.blocks
        blocks = blocks[(blocks.diagonal > 0) & (blocks.k1 > blocks.q0 + 1)]
        for chosen in (blocks[~blocks.gridded], blocks[blocks.gridded]):
            # Each block's part over each run of keys. A query sees ahead if it reaches a key of the run past itself.
            block, run = overlapping_runs(chosen.k0, chosen.k1, start, stop)
            part = chosen[block].cut(opening[run], stop[run] - 1, start[run], stop[run])
            part = part.cut(0, part.k1 - 1, 0, view.length).trimmed()
            ahead |= (
                runs_to_flags(part.q0, part.q1, view.length)
                if not part.gridded.any()
                else _ahead_in_grids(part, view.length)
            )
    return ahead & ~view.padding


def _ahead_in_grids(blocks: Blocks, length: int) -> Bools:
    ahead = np.zeros(length, dtype=bool)
    for grid, members in blocks.by_grid():
        which, place = expand_runs((blocks.q1 - blocks.q0)[members])
        block = members[which]
        query = blocks.q0[block] + place
        q = np.stack([query, query + 1]) - blocks.q_origin[block]
        k = np.stack([np.maximum(blocks.k0[block], query + 1), blocks.k1[block]]) - blocks.k_origin[block]
        corners = grid.below(q[:, None], k[None])
        ahead[query[corners[1, 1] - corners[0, 1] - corners[1, 0] + corners[0, 0] > 0]] = True
    return ahead
