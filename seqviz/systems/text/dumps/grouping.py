"""Finding the groups of a batch of rollouts: the completions whose rewards the loss compares with one another."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from seqviz.core.layout.completions import Completions
from seqviz.core.run_lengths import Bools, Floats, Ints, ints
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.keys import DumpInputs

_BY_PROMPT = "rows with the same prompt are taken for a group"


def with_groups(completions: Completions, inputs: DumpInputs, columns: DumpColumns) -> Completions:
    """Say which group each completion is in.

    verl's `uid` names the groups outright. Otherwise a group is `num_generations` consecutive rows. If that number is
    unknown, or the advantages show that the rows were shuffled, it is the rows with the same prompt.
    """
    count, group_size = len(completions), inputs.model_config.num_generations
    if "uid" in inputs and len(inputs["uid"].words) == count:
        return replace(completions, group=_numbered(inputs["uid"].words))

    prompt_groups = _numbered(prompt.tobytes() for prompt in completions.prompts(columns))
    by_prompt = replace(completions, group=prompt_groups, assumption=_BY_PROMPT)
    if group_size is None:
        return replace(by_prompt, needs=("num_generations",))

    if inputs.model_config.rollouts_shuffled:
        return _of_shuffled_rows(by_prompt, prompt_groups, group_size)

    consecutive_groups = np.arange(count) // group_size
    by_order = replace(completions, group=consecutive_groups)
    divides_evenly = count % group_size == 0
    first_of_group = consecutive_groups * group_size
    if divides_evenly and (prompt_groups == prompt_groups[first_of_group]).all():
        return by_order

    # Order and prompts disagree: either the groups are faulty, or the rows were shuffled. A group's advantages add
    # up to 0, and TRL computes them before it shuffles and cuts its batch, so they show which grouping it used.
    advantages = completions.advantages
    is_complete = np.bincount(prompt_groups) % group_size == 0  # [prompts]
    fits_prompts = advantages is not None and bool(_sums_to_zero(advantages, prompt_groups)[is_complete].all())
    fits_order = divides_evenly and (advantages is None or bool(_sums_to_zero(advantages, consecutive_groups).all()))
    prompts_are_confirmed = fits_prompts and is_complete.all()
    if not divides_evenly or (fits_prompts and not fits_order):
        needs = () if prompts_are_confirmed else ("whole groups, as they are before the trainer shuffles them",)
        return replace(by_prompt, needs=needs)
    if prompts_are_confirmed and inputs.convention.shuffles_groups:
        return replace(by_order, assumption="the trainer has not shuffled these rows yet")
    return by_order


def _of_shuffled_rows(by_prompt: Completions, prompt_groups: Ints, group_size: int) -> Completions:
    """The order of shuffled rows says nothing. Where most of a group is in other micro-batches, nothing is compared."""
    if (np.bincount(prompt_groups) % group_size).any():
        return replace(by_prompt, group=None, assumption="")
    advantages = by_prompt.advantages
    if advantages is None or _sums_to_zero(advantages, prompt_groups).all():
        return by_prompt
    return replace(by_prompt, needs=("whole groups, as they are before the trainer shuffles them",))


def _numbered(names: Iterable[Hashable]) -> Ints:
    """Number the names in order of first appearance: `["b", "a", "b"]` gives `[0, 1, 0]`."""
    numbers: dict[Hashable, int] = {}
    return ints([numbers.setdefault(name, len(numbers)) for name in names])


def _sums_to_zero(advantages: Floats, group: Ints) -> Bools:
    """Say for each group whether its advantages add up to 0, loosely enough for bfloat16 and for rounded values."""
    return np.abs(np.bincount(group, advantages)) <= 0.01 * np.bincount(group, np.abs(advantages)) + 1e-3
