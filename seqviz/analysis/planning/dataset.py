"""The samples to plan, from lengths or from a packed batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from seqviz.analysis.cost import attention_masks
from seqviz.analysis.planning.prices import Prices
from seqviz.analysis.planning.settings import DEFAULT_BUDGET
from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.model.shape import Dimensions
from seqviz.core.run_lengths import Ints, find_run, ints, offsets

MOST_SAMPLES = 50_000_000
LONGEST_SAMPLE = 2**31 - 1
ESTIMATED = "Caption lengths are estimated. Pick a tokenizer for exact ones."


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The samples to plan.

    Samples that cost the same, such as texts of one length, are of one *kind*. Millions of samples often have only
    thousands of kinds, and each kind is priced once.
    """

    name: str
    kind: Ints  # for each sample, its index into `prices`
    prices: Prices
    model: Dimensions
    budget: int = DEFAULT_BUDGET  # used when the user names none
    notes: tuple[str, ...] = ()  # what was assumed while reading the samples
    config_of: Callable[[Ints], dict[str, Any]] | None = None  # gives a config that packs the samples asked for
    context: PackContext | None = None  # what that config is packed with
    headers: tuple[str, ...] = ()  # of all the columns, if the samples came from a table
    columns: Mapping[str, str] = field(default_factory=dict)  # the headers of those that were read, by role

    def __len__(self) -> int:
        return len(self.kind)

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r}: {len(self):,} samples>"

    @cached_property
    def lengths(self) -> Ints:
        return self.prices.tokens[self.kind]

    @cached_property
    def counts(self) -> Ints:
        """The number of samples of each kind."""
        return np.bincount(self.kind, minlength=len(self.prices.tokens))

    @cached_property
    def tokens(self) -> int:
        return int(self.counts @ self.prices.tokens)


def distinct(lengths: Ints) -> tuple[Ints, Ints]:
    """Do what `np.unique(lengths, return_inverse=True)` does, faster: `[5, 3, 5]` gives `[3, 5]` and `[1, 0, 1]`."""
    if lengths.max(initial=0) > 4 * len(lengths):
        return np.unique(lengths, return_inverse=True)
    present = np.bincount(lengths) > 0  # a look-up table needs no sort
    return np.flatnonzero(present), (np.cumsum(present) - 1)[lengths]


def of_lengths(name: str, lengths: Ints, model: Dimensions) -> Dataset:
    """Make a dataset of causal texts with these lengths."""
    sizes, kind = distinct(lengths)
    return Dataset(name, kind, Prices.of_text(sizes), model)


def of_lengths_and_loss(name: str, lengths: Ints, loss: Ints, start: Ints, stop: Ints, *, model: Dimensions) -> Dataset:
    """Make a dataset of causal texts, each of which has `loss` tokens with loss between `start` and `stop`.

    A negative `loss` means that it is unknown. Every token but the last is then taken to have loss.
    """
    text, known = Prices.of_text(lengths), loss >= 0
    prices = replace(
        text,
        causal_loss=np.where(known, loss, text.causal_loss),
        loss_start=np.where(known, start, text.loss_start),
        loss_stop=np.where(known, stop, text.loss_stop),
    )
    return Dataset(name, np.arange(len(lengths)), prices, model)


def of_batch(batch: Batch, model: Dimensions) -> Dataset:
    """Make a dataset of a batch's samples, priced by the masks that its layers really apply."""
    count = batch.layout.sample_count
    if not count:
        raise SeqvizError(f"{batch.name} holds only padding, so there is nothing to plan.")
    return Dataset(
        batch.name,
        np.arange(count),
        Prices.of_layout(batch.layout, attention_masks(batch), batch.num_layers),
        model,
        batch.model_config.max_num_tokens or DEFAULT_BUDGET,
        (ESTIMATED,) if batch.estimated else (),
        _config_maker(batch),
        batch.context,
    )


def _config_maker(batch: Batch) -> Callable[[Ints], dict[str, Any]] | None:
    """Make `Dataset.config_of`, if each of the batch's samples can be traced to an entry of its config's `samples`."""
    if batch.config is None:
        return None
    entries = batch.config.data.get("samples")
    repeats = [getattr(sample, "repeat", 1) for sample in getattr(batch.config.spec, "samples", None) or ()]
    if not isinstance(entries, list | tuple) or len(entries) != len(repeats):
        return None
    if sum(repeats) != batch.layout.sample_count:
        return None
    return partial(_config_with_samples, batch.config.data, offsets(repeats)[:-1])


def _config_with_samples(data: Any, first_samples: Ints, samples: Ints) -> dict[str, Any]:
    """Copy a config, keeping only these samples. `first_samples` has the number of each entry's first repeat."""
    numbers, repeats = np.unique(find_run(first_samples, ints(samples)), return_counts=True)
    entries = []
    for number, repeat in zip(numbers.tolist(), repeats.tolist(), strict=True):
        entry = data["samples"][number]
        if repeat > 1 or "repeat" in entry:
            entry = {**entry, "repeat": repeat}
        entries.append(entry)
    return {key: value for key, value in data.items() if key != "variants"} | {"samples": entries}
