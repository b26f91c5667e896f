"""Which rollouts the loss compares."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from seqviz.core.layout.completions import Completions
from seqviz.core.run_lengths import Bools, Floats, Ints, ints
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.keys import DumpInputs

_BY_PROMPT = "rows with the same prompt are taken for a group"


def grouped(completions: Completions, inputs: DumpInputs, columns: DumpColumns) -> Completions:
    """By `uid`; else in runs of `num_generations`, unless the advantages show that the rows were shuffled since."""
    count, size = len(completions), inputs.model_config.num_generations
    if "uid" in inputs and len(names := inputs["uid"].words) == count:
        return replace(completions, group=_numbered(names))
    by_prompt = _numbered(prompt.tobytes() for prompt in completions.prompts(columns))
    assumed = replace(completions, group=by_prompt, assumption=_BY_PROMPT)
    if size is None:
        return replace(assumed, needs=("num_generations",))
    runs, sizes, advantages = np.arange(count) // size, np.bincount(by_prompt), completions.advantages
    whole = sizes % size == 0
    if count % size == 0 and (by_prompt == by_prompt[runs * size]).all():
        return replace(completions, group=runs)
    # A group's advantages add up to 0. TRL shuffles and cuts its batch only after it has computed them.
    fits_prompts = advantages is not None and bool(_centred(advantages, by_prompt)[whole].all())
    fits_runs = count % size == 0 and (advantages is None or bool(_centred(advantages, runs).all()))
    if count % size or (fits_prompts and not fits_runs):
        known = fits_prompts and whole.all()
        return replace(assumed, needs=() if known else ("whole groups, as they are before the trainer shuffles them",))
    if fits_prompts and whole.all() and inputs.convention.shuffles_groups:
        return replace(completions, group=runs, assumption="the trainer has not shuffled these rows yet")
    return replace(completions, group=runs)


def _numbered(names: Iterable[Hashable]) -> Ints:
    numbers: dict[Hashable, int] = {}
    return ints([numbers.setdefault(name, len(numbers)) for name in names])


def _centred(advantages: Floats, group: Ints) -> Bools:
    """Loosely enough for bfloat16, and for figures that were rounded."""
    return np.abs(np.bincount(group, advantages)) <= 0.01 * np.bincount(group, np.abs(advantages)) + 1e-3
