"""The tests from end to end: no sample reads another, and no prediction reads its target."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from seqviz.core.run_lengths import Bools
from seqviz.tracing.documents import Documents
from seqviz.tracing.gradients import Gradients
from seqviz.tracing.steps import ForwardStep
from seqviz.tracing.swapping import Swaps

Trial = tuple[Bools, Bools]
"""Some queries, and the keys that they must not read."""


@dataclass(frozen=True, eq=False)
class Leak:
    """A failed trial, narrowed down to one sample's queries."""

    queries: Bools  # of one sample; at least one of them reads the keys
    keys: Bools
    step: ForwardStep | None  # the first whose output shows the leak, or None if it lies outside all steps
    has_gradient: bool = True


def between(documents: Documents) -> list[Trial]:
    """The trials that together test every pair of samples."""
    return [(half, documents.real & ~half) for half in documents.halves()]


def neighbours(documents: Documents) -> list[Trial]:
    """The two trials that test each sample against those beside it."""
    is_odd = documents.order % 2 == 1
    odd, even = documents.real & is_odd, documents.real & ~is_odd
    return [(odd, even), (even, odd)] if documents.count > 1 else []


def by_gradients(trials: Iterable[Trial], gradients: Gradients, advance: Callable[[], None]) -> Trial | None:
    """Return the first trial that fails, with only the keys that are read. `advance` is called after each trial."""
    for queries, keys in trials:
        read = gradients.read_by(queries) & keys
        advance()
        if read.any():
            return queries, read
    return None


def narrowed(trial: Trial, gradients: Gradients, documents: Documents, steps: Sequence[ForwardStep]) -> Leak:
    """Narrow a failed trial to the first sample that reads the keys, and to the first step at which it does."""
    queries, keys = trial

    def reads_keys(tokens: Bools, step: ForwardStep | None = None) -> bool:
        return bool((gradients.read_by(tokens, step) & keys).any())

    queries = _first_sample(queries, documents, reads_keys)
    steps = [step for step in steps if step.end]
    first = bisect_left(steps, True, key=lambda step: reads_keys(queries, step))
    read = gradients.read_by(queries) & keys
    return Leak(queries, read if read.any() else keys, steps[first] if first < len(steps) else None)


def by_swaps(
    trials: Iterable[Trial],
    swaps: Swaps,
    documents: Documents,
    steps: Sequence[ForwardStep],
    advance: Callable[[], None],
) -> tuple[Leak | None, bool]:
    """Run the trials by changing their keys, and comparing the outputs at their queries.

    Returns:
        The first leak, if any, and whether the matter is settled. It is if all those outputs stayed exactly as they
        were, or if some moved by more than rounding.
    """
    trials = list(trials)
    any_tried, any_moved = False, False
    for queries, keys in trials:
        change = swaps.change(keys)
        advance()
        if change is None:
            continue
        any_tried = True
        any_moved |= bool((change.moved & queries).any())
        moved = change.surely & queries
        if moved.any():
            moved &= documents.order == documents.order[np.argmax(moved)]
            by_step = zip((step for step in steps if step.module), change.by_step, strict=False)
            first_step = next((step for step, differs in by_step if (differs & moved).any()), None)
            return Leak(moved, _keys_read(moved, keys, swaps, documents), first_step, has_gradient=False), True
    return None, not any_moved and (any_tried or not trials)


def _keys_read(queries: Bools, keys: Bools, swaps: Swaps, documents: Documents) -> Bools:
    """The keys of the first sample whose change moves the outputs at the queries."""

    def moves_queries(tokens: Bools) -> bool:
        change = swaps.change(tokens)
        return change is not None and bool((change.surely & queries).any())

    return _first_sample(keys, documents, moves_queries)


def _first_sample(tokens: Bools, documents: Documents, fails: Callable[[Bools], bool]) -> Bools:
    """Given tokens that fail a test together, find by halving the first sample with whose tokens they start to fail."""
    samples = np.unique(documents.order[tokens]).tolist()
    first = bisect_left(samples[:-1], True, key=lambda sample: fails(tokens & (documents.order <= sample)))
    return tokens & (documents.order == samples[first])
