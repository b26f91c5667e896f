"""The position that each token should have, to compare with the one that it has.

Positions advance by one along a stretch of text. A stretch that opens a later sample of its row must start where the
batch's samples do, usually at 0. Any other stretch may start anywhere, as far as this count goes: the first of a row
may continue a stream, and the text after an image or at a branch of a tree starts where its own scheme says.
"""

from dataclasses import dataclass

import numpy as np

from seqviz.checks.case import AbsentError, Case, LackingError, per_case
from seqviz.checks.expecting import expected_positions
from seqviz.core.expectation import PositionScheme
from seqviz.core.layout import Mode
from seqviz.core.masks.shapes import last_keys, tree_branch_starts
from seqviz.core.run_lengths import Bools, Ints, indexes_to_flags, ints, rolled, run_starts
from seqviz.formats.dumps.fields import Array

TOLERANCE = 0.25
"""How far a position may lie from the expected one. Text after a clip has fractions, which float32 rounds."""


@dataclass(frozen=True, eq=False)
class Count:
    """One row of position ids, beside what it should be.

    Attributes:
        given: [N] The batch's positions.
        expected: [N] What they should be. It equals `given` at the tokens that are not judged, such as padding.
        base: The position at which samples start.
        false_starts: The tokens at which a wrong position looks like the start of a sample.
    """

    given: Array
    expected: Array
    base: float
    false_starts: Ints

    @property
    def wrong(self) -> Bools:
        return np.abs(self.given - self.expected) > TOLERANCE


@per_case
def counts(case: Case) -> dict[str, Count]:
    """Count along each row of the position ids. The keys name the rows, and the first is the plain one."""
    view, positions, scheme = case.view, case.positions, expected_positions(case)
    case.only_with("a known position scheme", scheme and scheme.value is not PositionScheme.CUSTOM)
    case.only_with("positions of text", view.ids is not None or case.batch.position_basis != "measured")
    case.only_with("one or three rows of positions", len(positions.values) in (1, 3))
    real = ~view.padding
    text = view.is_text
    if view.splits:
        text = text & np.repeat(view.splits[1] == Mode.CAUSAL, view.splits[0])
    if len(positions.values) == 1:
        return {"position": _count(case, positions.values[0], text if view.splits else real)}
    if view.ids is not None and case.model_config.audio_token_id is not None:
        text = text & (view.ids != case.model_config.audio_token_id)
    by_name = {}
    if positions.text is not None:
        by_name["text position"] = _count(case, positions.text, real)
    for name, row in zip(("time", "height", "width"), positions.values, strict=True):
        by_name[f"{name} position"] = _count(case, row, text)
    return by_name


def false_starts(case: Case) -> Ints:
    """Return the tokens at which only a wrong position starts a sample, as the second 2 does in `[0, 1, 2, 3, 2]`."""
    try:
        return next(iter(counts(case).values())).false_starts
    except (AbsentError, LackingError):
        return ints([])


@per_case
def shard_seams(case: Case) -> Bools:
    """Flag the middles of samples at which positions leap ahead, in one rank's share under context parallelism."""
    view = case.view
    seams = np.zeros(view.length, dtype=bool)
    if (case.model_config.cp_size or 1) > 1 and view.positions:
        middles = view.boundaries.starts + view.boundaries.lengths // 2
        middles = middles[middles < view.length]
        given = view.positions.values[0]
        seams[middles] = given[middles] > given[middles - 1] + 1
    return seams


def _count(case: Case, given: Array, judged: Bools) -> Count:
    """Compare one row of positions with a count along the `judged` tokens."""
    view = case.view
    continues = view.continues & judged & rolled(judged, 1)
    opening = np.flatnonzero(judged & ~continues)
    steps_by_one = not (continues[1:] & (np.diff(given) != 1)).any()
    if steps_by_one and len(opening) <= len(view.starts) and not given[opening].any() and _all_start(case, opening):
        return Count(given, given, 0, ints([]))

    judged = judged & ~_likely_padding(case, given)
    tokens = np.flatnonzero(judged)
    if not len(tokens):
        return Count(given, given, 0, ints([]))
    values = given[tokens].astype(np.float64)
    opens_row = indexes_to_flags(run_starts(view.row_of(tokens)), len(tokens))
    opens_sample = indexes_to_flags(run_starts(view.document[tokens]), len(tokens))
    # A sample that opens with an image has no text at its base.
    real_before: Ints = np.cumsum(~view.padding) - ~view.padding
    is_first: Bools = real_before[tokens] == real_before[view.boundaries.starts[view.document[tokens]]]
    is_confirmed = np.append(np.diff(values) == 1, True)
    base = _base(values[opens_sample & is_first & is_confirmed])
    is_false = _are_false_starts(case, given, tokens, opens_sample & ~opens_row, base)
    opens_sample &= ~is_false
    if case.model_config.position_scheme == PositionScheme.RUNNING:
        opens_sample = opens_row

    steps = _steps(case, tokens, values, base)
    after_media = np.diff(real_before[tokens], prepend=0) > 1
    is_new = opens_sample | after_media | shard_seams(case)[tokens]
    starts_anywhere = np.isin(tokens, case.position_restarts)
    is_new |= starts_anywhere
    is_new |= _are_branches(case, given, tokens, ~is_new & (np.diff(values, prepend=0) != steps), base)
    firsts, stretch = np.flatnonzero(is_new), np.cumsum(is_new) - 1
    counted = np.cumsum(steps)
    counted -= counted[firsts][stretch]
    implied_starts = values - counted  # where each token says that its stretch starts

    starts = usual_values(implied_starts, firsts)
    # `positions-not-reset` reports a sample that runs on from the one before it, so here it may.
    runs_on = (starts > values[firsts - 1]) & (starts > base) & _may_run_on(case, tokens, firsts, starts, values)
    is_free = case.traits.resumes or (case.model_config.cp_size or 1) > 1
    must_restart = (opens_sample & is_first & ~opens_row & ~starts_anywhere)[firsts] & ~runs_on & (not is_free)
    # At the start of a row, one token that agrees with the base outweighs the others.
    agrees = (opens_row & is_first)[firsts] & (np.bincount(stretch, implied_starts == base) > 0)
    agrees &= (values[firsts] == base) | (starts == base) | (np.diff(firsts, append=len(tokens)) < 3)
    starts[must_restart | agrees] = base

    expected = given.astype(np.float64)
    expected[tokens] = starts[stretch] + counted
    return Count(given, expected, base, tokens[is_false])


def _all_start(case: Case, tokens: Ints) -> bool:
    """Whether each of these tokens is the first of its sample."""
    return len(run_starts(case.view.document[tokens])) == len(tokens)


def usual_values(values: Array, firsts: Ints) -> Array:
    """For each run that starts at `firsts`, give the value that most of its first three have.

    One wrong value is outvoted, so that it is reported and its neighbours are not. Without a majority, the first wins.
    """
    lasts = np.append(firsts[1:], len(values)) - 1
    second, third = values[np.minimum(firsts + 1, lasts)], values[np.minimum(firsts + 2, lasts)]
    return np.where((lasts - firsts >= 2) & (np.abs(second - third) <= TOLERANCE), second, values[firsts])


def _base(first_positions: Array) -> float:
    """Find where samples start: at 0, unless more of them agree on another position, as RoBERTa's do on 2."""
    distinct, times = np.unique(first_positions, return_counts=True)
    if not len(distinct) or times.max() < 2 or times[distinct == 0].sum() == times.max():
        return 0
    return float(distinct[times.argmax()])


def _likely_padding(case: Case, given: Array) -> Bools:
    """Flag what may be padding that nothing marks. Frameworks give padding all kinds of positions."""
    view = case.view
    if view.ids is None or case.is_specified or case.model_config.pad_token_id is not None:
        return np.zeros(view.length, dtype=bool)
    is_target = rolled(view.loss_mask, 1) | (view.loss_mask if case.traits.pre_shifted else False)
    unmarked = view.in_rows(~view.rows_with(case.masked)) & ~is_target
    changes_id = view.continues & (view.ids != rolled(view.ids, 1))
    is_one_id = (np.bincount(view.document, changes_id | is_target) == 0)[view.document]
    is_filler = (given <= 1) | (given == rolled(given, 1))
    return unmarked & (is_one_id | (view.trailing_padding & is_filler))


def _are_false_starts(case: Case, given: Array, tokens: Ints, later_starts: Bools, base: float) -> Bools:
    """Of the later starts among `tokens`, flag those that only positions claim, and with a value that is no start."""
    by_role = case.boundaries_by_role
    if "position_ids" not in by_role or not later_starts.any():
        return np.zeros(len(tokens), dtype=bool)
    claimed = later_starts & by_role["position_ids"].flags[tokens]
    for role in by_role.keys() - {"position_ids"}:
        claimed &= ~by_role[role].flags[tokens]
    is_false = claimed & (given[tokens] != base)
    if case.full_masks and is_false.any():
        # Where the mask separates the two sides, a sample does start, and only its position is wrong.
        is_false[is_false] = last_keys(case.batch.mask(), tokens[is_false], tokens[is_false]) >= 0
    return is_false


def _steps(case: Case, tokens: Ints, values: Array, base: float) -> Array:
    """Say how far each of `tokens` should lie from the one before it: 1, but for a few things that models differ in."""
    view = case.view
    steps, given_steps = np.ones(len(tokens)), np.diff(values, prepend=values[0])
    # Padding inside a sample may or may not be counted.
    distances = np.diff(tokens, prepend=tokens[0])
    counts_padding = (distances > 1) & (given_steps == distances)
    steps[counts_padding] = distances[counts_padding]
    # The placeholders of one image may share a position.
    if view.ids is not None:
        is_target = rolled(view.loss_mask, 1)[tokens]
        is_placeholder = ~view.is_text[tokens] | ((view.ids[tokens] == view.ids[tokens - 1]) & ~is_target)
        # Where samples start above 0, a sample of one token shows only in that the next repeats its position.
        follows_lone_token = (values == base) & ~is_target & (case.key_mask is None)
        steps[(is_placeholder | follows_lone_token) & (given_steps == 0)] = 0
    return steps


def _are_branches(case: Case, given: Array, tokens: Ints, leaps: Bools, base: float) -> Bools:
    """Of the `leaps` among `tokens`, flag those that the mask explains: a tree's branch, or a noised copy's start."""
    view, branches = case.view, np.zeros(len(tokens), dtype=bool)
    if not leaps.any() or view.splits or case.batch.basis() == "assumed" or case.batch.mask().length != view.length:
        return branches
    candidates = tokens[leaps]
    branches[leaps] = tree_branch_starts(case.batch.mask(), candidates, given)
    # A branch that reads too much is taken for a sample, and the leak into it is the finding.
    skips_previous = last_keys(case.batch.mask(), candidates, candidates) < candidates - 1
    branches[leaps] |= view.boundaries.flags[candidates] & skips_previous
    if case.boundaries_by_role.keys() == {"position_ids"}:
        goes_on = np.append(given, base + 1)[candidates + 1] == base + 1
        # Positions alone mark the samples, so a restart that marks none was found to be a copy when the dump was read.
        branches[leaps] |= (given[candidates] == base) & ~view.boundaries.flags[candidates] & goes_on
    return branches


def _may_run_on(case: Case, tokens: Ints, firsts: Ints, starts: Array, values: Array) -> Bools:
    """For each stretch, whether its start is where a count along the whole row would be."""
    if case.view.splits or len(case.positions.values) > 1:
        return np.ones(len(firsts), dtype=bool)  # an image may stand before it, and take up any number of positions
    steps = starts - values[firsts - 1]
    return (steps == 1) | (steps == tokens[firsts] - tokens[firsts - 1])
