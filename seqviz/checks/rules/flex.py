"""FlexAttention.

Faults of FlexAttention's BlockMask.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.rule import Hit, Spot, rule
from seqviz.core.layout.naming import pluralize
from seqviz.core.masks.staleness import MOST_PAIRS, TileFault
from seqviz.core.run_lengths import Ints, runs_to_flags

_BUILD_AGAIN = (
    "Build the BlockMask again whenever a tensor that its mask_mod reads changes. If the function depends on the batch "
    "row or the head, pass B or H to create_block_mask."
)
_WORDS = {
    TileFault.SKIPPED: "leaves out {tiles} in which its own mask_mod allows pairs. The compiled kernel skips them",
    TileFault.UNMASKED: "lists {tiles} as full in which its own mask_mod blocks pairs. The kernel masks nothing there",
    TileFault.BACKWARD: (
        "lists {tiles} otherwise for the backward pass than for the forward pass. The gradients are wrong"
    ),
}


@rule("block-mask-stale", topic="mask", explains="mask-differs")
def block_mask_stale(case: Case) -> Iterator[Hit]:
    """A BlockMask's tiles disagree with its own mask_mod, as when it is reused for the next batch."""
    reports = [mask.given.stale for mask in case.full_masks if mask.given and mask.given.stale]
    case.only_with("a BlockMask", reports)
    faults = np.concatenate([report.faults for report in reports])
    for fault in TileFault:
        yield _hit(case, fault, faults[(faults[:, 1] == fault) & (faults[:, 0] < len(case.view.row_edges) - 1)])
    if not len(faults) and not all(report.exhaustive for report in reports):
        raise LackingError(f"a BlockMask of at most {MOST_PAIRS:,} pairs (a sample from each tile shows no fault)")


def _hit(case: Case, fault: TileFault, faults: Ints) -> Hit:
    """Report one kind of fault. `faults` has the lines of `Staleness.faults` that are of that kind."""
    edges = case.view.row_edges
    row, _, q0, q1, tiles, key = faults.T
    start, stop = (np.clip(edges[row] + query, edges[row], edges[row + 1]) for query in (q0, q1))

    def message(at: Spot) -> str:
        in_row = np.flatnonzero(row == at.row)
        first = in_row[q0[in_row].argmin()]
        what = _WORDS[fault].format(tiles=pluralize(int(tiles[in_row].sum()), "tile"))
        return f"The BlockMask {what}. The first is at query {q0[first]:,} and key {key[first]:,}."

    return Hit(runs_to_flags(start, stop, case.view.length), message, _BUILD_AGAIN)
