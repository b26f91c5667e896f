"""Preference pairs and rollouts.

Sequences that the loss compares: chosen with rejected, and the completions of a group.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import AbsentError, Case, LackingError
from seqviz.checks.rule import Hit, Spot, rule
from seqviz.core.layout.completions import Completions, shared_prefix
from seqviz.core.run_lengths import Ints, find_run, ints
from seqviz.formats.chat.turns import ROLES, Turns


def _compared(case: Case, *, pairs: bool) -> Completions:
    """Return the batch's pairs or its groups, or end the rule if it has none."""
    completions = case.batch.part(Completions)
    if completions is None or completions.group is None or (completions.chosen is not None) != pairs:
        if pairs and {"chosen", "rejected"} <= set(case.batch.batch_names):
            raise LackingError("as many chosen rows as rejected, with one sample in each")
        raise AbsentError("chosen and rejected rows" if pairs else "groups of completions")
    if completions.needs:
        raise LackingError(*completions.needs)
    return completions


def _real(case: Case, start: int, stop: int) -> Ints:
    """Return the tokens in this span that are not padding."""
    return start + np.flatnonzero(~case.view.padding[start:stop])


def _row(case: Case, completions: Completions, sequence: int) -> int:
    return int(case.view.row_of(completions.edges[sequence : sequence + 1])[0])


def _differing(case: Case, tokens: Ints, other: Ints) -> Ints:
    """Return the `tokens` between the opening and the ending that they share with `other`, or else one near them."""
    ids, others = case.ids[tokens], case.ids[other]
    start = min(shared_prefix(ids, others), len(ids) - 1)
    return tokens[start : max(start + 1, len(ids) - shared_prefix(ids[::-1], others[::-1]))]


def _next_answer(case: Case, rest: Ints) -> int:
    """Where the answer that holds these tokens' first starts, or else the next. Sides may part in any answer."""
    if (turns := Turns.of(case.batch)) is None:
        raise LackingError("the prompts' lengths, or a tokenizer with a chat template")
    if not len(rest):
        return case.view.length
    first, last = (
        np.searchsorted(turns.stop, rest[0], side="right"),
        np.searchsorted(turns.start, rest[-1], side="right"),
    )
    starts = turns.start[first:last][turns.role[first:last] == ROLES.index("assistant")]
    return int(starts[0]) if len(starts) else case.view.length


@rule("pair-identical", topic="layout", trusts=("padding",))
def pair_identical(case: Case) -> Iterator[Hit]:
    """Chosen equals rejected, often because the length limit cuts both before they differ."""
    pairs, ids = _compared(case, pairs=True), case.ids
    edges, faulty = pairs.edges, [ints([])]
    for members in pairs.members:
        chosen, rejected = (_real(case, edges[side], edges[side + 1]) for side in members)
        if np.array_equal(ids[chosen], ids[rejected]):
            answer = chosen if pairs.is_completion is None else chosen[pairs.is_completion[chosen]]
            faulty.append(answer if len(answer) else chosen)
    yield Hit(
        np.concatenate(faulty),
        lambda at: (
            f"It is the same, token for token, as its rejected row {at.row + len(pairs) // 2:,}. Their gradients "
            "cancel, so the pair teaches nothing and its loss stays at ln 2."
        ),
        "Drop the pair if the data repeats itself. Otherwise the length limit cuts both before they differ, or the "
        "template drops the part that does.",
    )


# Where the loss starts late, the answers' first tokens pass for the end of the prompts.
@rule("pair-prompts-differ", topic="layout", trusts=("padding",), unless=("loss-mask-off-by-one",))
def pair_prompts_differ(case: Case) -> Iterator[Hit]:
    """Chosen and rejected answer different prompts, as after `keep_end` truncation.

    Needs: prompt lengths, from the batch's keys or its loss mask; otherwise turns.
    """
    pairs, ids = _compared(case, pairs=True), case.ids
    edges, faulty = pairs.edges, [ints([])]
    for members in pairs.members:
        whole = [_real(case, edges[side], edges[side + 1]) for side in members]
        shared = shared_prefix(*(ids[tokens] for tokens in whole))
        stops = (
            [_next_answer(case, tokens[shared:]) for tokens in whole] if pairs.first is None else pairs.first[members]
        )
        prompts = [tokens[tokens < stop] for tokens, stop in zip(whole, stops, strict=True)]
        # A side whose loss starts late still has the same prompt. Other rules judge its loss.
        if shared < (min(map(len, prompts)) or min(1, max(map(len, prompts)))):
            reported, other = prompts[::-1] if len(prompts[1]) else prompts
            faulty.append(_differing(case, reported, other))
    half = len(pairs) // 2
    yield Hit(
        np.concatenate(faulty),
        lambda at: (
            f"Its prompt differs from that of row {(at.row + half) % len(pairs):,}, its pair, at {at}. The loss then "
            "compares answers to different questions."
        ),
        "Give both sides one prompt. Cut it once for both (`keep_end` cuts each side on its own), and stack all "
        "chosen rows before all rejected ones.",
    )


@rule("group-prompts-differ", topic="layout", trusts=("padding",))
def group_prompts_differ(case: Case) -> Iterator[Hit]:
    """The rows of a group do not share their prompt. This is a warning where a healthy shuffled batch would look the
    same.

    Needs: `num_generations` or `uid`, and [whole groups](trainers.md#rollouts).
    """
    groups, ids = _compared(case, pairs=False), case.ids
    assert groups.first is not None
    faulty, usual_rows = [ints([])], np.zeros(len(groups), dtype=np.int64)
    for members in groups.members:
        prompts = [_real(case, groups.edges[member], groups.first[member]) for member in members]
        names = [ids[prompt].tobytes() for prompt in prompts]
        usual = names.index(Counter(names).most_common(1)[0][0])
        usual_rows[members] = _row(case, groups, members[usual])
        for sequence, prompt, name in zip(members, prompts, names, strict=True):
            if name != names[usual]:
                faulty.append(_differing(case, prompt, prompts[usual]) if len(prompt) else groups.edges[[sequence]])

    def message(at: Spot) -> str:
        assumed = f" This assumes that {groups.assumption}." if groups.assumption else ""
        return (
            f"Its prompt differs from that of row {usual_rows[find_run(groups.edges, at.index)]:,}, in its group, at "
            f"{at}. Advantages then measure which prompt is easier, not which completion is better.{assumed}"
        )

    yield Hit(
        np.concatenate(faulty),
        message,
        "Repeat each prompt `num_generations` times in a run (`repeat_interleave`, not `repeat`), and compute "
        "advantages before any shuffle.",
        "warning" if groups.assumption else None,
    )
