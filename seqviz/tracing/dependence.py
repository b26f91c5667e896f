"""The tests from end to end: no document reads another, and no prediction reads its target."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from seqviz.core.run_lengths import Bools
from seqviz.tracing.documents import Documents
from seqviz.tracing.gradients import Gradients
from seqviz.tracing.steps import ForwardStep
from seqviz.tracing.swapping import Swaps

Trial = tuple[Bools, Bools]
"""Queries, and the keys that they must not read."""


@dataclass(frozen=True, eq=False)
class Leak:
    queries: Bools  # of one document; at least one of them reads the keys
    keys: Bools
    step: ForwardStep | None  # the first whose output shows it, if that was sought and found
    has_gradient: bool = True


def between(documents: Documents) -> list[Trial]:
    return [(half, documents.real & ~half) for half in documents.halves()]


def by_gradients(trials: Iterable[Trial], gradients: Gradients, advance: Callable[[], None]) -> Trial | None:
    """The first trial that fails, with the keys that are read."""
    for queries, keys in trials:
        read = gradients.read_by(queries) & keys
        advance()
        if read.any():
            return queries, read
    return None


def narrowed(trial: Trial, gradients: Gradients, documents: Documents, steps: Sequence[ForwardStep]) -> Leak:
    """To the first document that reads the keys, and the first step where it does. Both are found by halving."""
    queries, keys = trial

    def up_to(document: int) -> Bools:
        return queries & (documents.order <= document)

    own = np.unique(documents.order[queries]).tolist()
    document = own[bisect_left(own[:-1], True, key=lambda each: bool((gradients.read_by(up_to(each)) & keys).any()))]
    queries = queries & (documents.order == document)
    steps = [step for step in steps if step.end]
    first = bisect_left(steps, True, key=lambda step: bool((gradients.read_by(queries, step) & keys).any()))
    read = gradients.read_by(queries) & keys
    return Leak(queries, read if read.any() else keys, steps[first] if first < len(steps) else None)


def by_swaps(
    trials: Iterable[Trial],
    swaps: Swaps,
    documents: Documents,
    steps: Sequence[ForwardStep],
    advance: Callable[[], None],
) -> tuple[Leak | None, bool]:
    """With whether the outputs settled the matter: all stayed exactly as they were, or some moved beyond rounding."""
    settled, tried = True, 0
    trials = list(trials)
    for queries, keys in trials:
        change = swaps.change(keys)
        advance()
        if change is None:
            continue
        tried += 1
        settled &= not (change.moved & queries).any()
        if (moved := change.surely & queries).any():
            document = documents.order[np.argmax(moved)]
            moved &= documents.order == document
            named = zip((step for step in steps if step.module), change.by_step, strict=False)
            step = next((step for step, own in named if (own & moved).any()), None)
            return Leak(moved, _read(moved, keys, swaps, documents), step, has_gradient=False), True
    return None, settled and (tried > 0 or not trials)


def _read(queries: Bools, keys: Bools, swaps: Swaps, documents: Documents) -> Bools:
    """The keys of the first document whose change moves the queries."""

    def moves(document: int) -> bool:
        change = swaps.change(keys & (documents.order <= document))
        return change is not None and bool((change.moved & queries).any())

    own = np.unique(documents.order[keys]).tolist()
    return keys & (documents.order == own[bisect_left(own[:-1], True, key=moves)])


def neighbours(trials: Iterable[Trial]) -> list[Trial]:
    return list(islice(trials, 2))
