"""Breaks a batch's rows into turns, and gives every turn a role such as "user" or "answer"."""

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout import Modality
from seqviz.core.layout.completions import Completions
from seqviz.core.run_lengths import Ints, find_run, ints, run_starts
from seqviz.formats.chat.turns import ROLES, Turns

MOST_TOKENS = 2**24
"""Finding turns and searching both need an array with every token, so they stop at this many."""


def turns_in(batch: Batch) -> Turns | None:
    """Find the batch's chat turns. Return None if it has none, has no text, or is too large."""
    has_ids = batch.layout.length <= MOST_TOKENS and Modality.TEXT in batch.layout.modality_counts
    return Turns.of(batch) if has_ids else None


def speakers(batch: Batch) -> tuple[Ints, list[str]]:
    """Find where every turn starts, and its role. Every row and every sample starts a turn, whose role may be "".

    Roles come from the chat template's turns, or else from the prompt and answer of a pair or group, or else from the
    names of the segments.

    Returns:
        The turns' first tokens, sorted and starting with 0, and their roles.
    """
    layout, table = batch.layout, batch.layout.segments
    real_segments = np.flatnonzero(table.modality != Modality.PADDING)
    sample_starts = table.start[real_segments[run_starts(table.sample[real_segments])]]
    # A row's first sample opens at the row's start, so that left padding does not become a turn.
    row_starts = layout.row_offsets[:-1]
    first_in_row = run_starts(find_run(row_starts, sample_starts))
    openings = np.union1d(row_starts, np.delete(sample_starts, first_in_row))
    roles = dict.fromkeys(openings.tolist(), "")

    completions = batch.part(Completions)
    if turns := turns_in(batch):
        starts, opening = turns.start.copy(), openings[find_run(openings, turns.start)]
        # A sample's first turn takes in a BOS before it. More than two tokens are the end of a turn that was cut.
        first_turns = run_starts(opening)
        sample = np.searchsorted(sample_starts, opening[first_turns]).clip(max=len(sample_starts) - 1)
        near_opening = first_turns[starts[first_turns] - sample_starts[sample] <= 2]
        starts[near_opening] = opening[near_opening]
        roles |= dict(zip(starts.tolist(), (ROLES[role] for role in turns.role), strict=True))
    elif completions and completions.first is not None:
        answers = completions.first[completions.first < completions.edges[1:]]
        roles |= dict.fromkeys(completions.edges[:-1].tolist(), "prompt") | dict.fromkeys(answers.tolist(), "answer")
    else:
        kind_roles = [kind.label if kind.label in ("prompt", "answer", *ROLES) else "" for kind in layout.kinds]
        segment_roles = np.array(kind_roles)[table.kind[real_segments]]
        first_segments = real_segments[run_starts(table.sample[real_segments], segment_roles)]
        starts = table.start[first_segments]
        starts = np.where(np.isin(starts, sample_starts), openings[find_run(openings, starts)], starts)
        roles |= dict(zip(starts.tolist(), (kind_roles[kind] for kind in table.kind[first_segments]), strict=True))
    turn_starts = sorted(roles)
    return ints(turn_starts), [roles[start] for start in turn_starts]
