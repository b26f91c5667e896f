"""Where a row's text is broken into turns."""

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout import Modality
from seqviz.core.layout.completions import Completions
from seqviz.core.run_lengths import Ints, find_run, ints, run_starts
from seqviz.formats.chat.turns import ROLES, Turns

MOST_TOKENS = 2**24
"""Turns and search need the batch token by token."""


def turns_in(batch: Batch) -> Turns | None:
    has_ids = batch.layout.length <= MOST_TOKENS and Modality.TEXT in batch.layout.modality_counts
    return Turns.of(batch) if has_ids else None


def speakers(batch: Batch) -> tuple[Ints, list[str]]:
    """The tokens at which a turn starts, from 0 on, and each one's role. Every sample and row starts one."""
    layout, table = batch.layout, batch.layout.segments
    real = np.flatnonzero(table.modality != Modality.PADDING)
    samples = table.start[real[run_starts(table.sample[real])]]
    # Padding stays with the turn beside it.
    rows = layout.row_offsets[:-1]
    openings = np.union1d(rows, np.delete(samples, run_starts(find_run(rows, samples))))
    roles = dict.fromkeys(openings.tolist(), "")
    completions = batch.part(Completions)
    if turns := turns_in(batch):
        start, opening = turns.start.copy(), openings[find_run(openings, turns.start)]
        # So does a BOS, but not the end of a turn that was cut.
        first = run_starts(opening)
        text = samples[np.searchsorted(samples, opening[first]).clip(max=len(samples) - 1)]
        near = first[start[first] - text <= 2]
        start[near] = opening[near]
        roles |= dict(zip(start.tolist(), (ROLES[each] for each in turns.role), strict=True))
    elif completions and completions.first is not None:
        answers = completions.first[completions.first < completions.edges[1:]]
        roles |= dict.fromkeys(completions.edges[:-1].tolist(), "prompt") | dict.fromkeys(answers.tolist(), "answer")
    else:
        named = [kind.label if kind.label in ("prompt", "answer", *ROLES) else "" for kind in layout.kinds]
        first = real[run_starts(table.sample[real], np.array(named)[table.kind[real]])]
        start = np.where(
            np.isin(table.start[first], samples), openings[find_run(openings, table.start[first])], table.start[first]
        )
        roles |= dict(zip(start.tolist(), (named[each] for each in table.kind[first]), strict=True))
    order = sorted(roles)
    return ints(order), [roles[each] for each in order]
