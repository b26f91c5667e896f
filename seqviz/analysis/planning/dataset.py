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
    """Samples that cost the same are one kind, so that each kind is priced once."""

    name: str
    kind: Ints  # of each sample, into `prices`
    prices: Prices
    model: Dimensions
    budget: int = DEFAULT_BUDGET  # used when the user names none
    notes: tuple[str, ...] = ()  # what was assumed in reading it
    config_of: Callable[[Ints], dict[str, Any]] | None = None  # the config that packs these samples
    context: PackContext | None = None  # what that config is packed with
    headers: tuple[str, ...] = ()  # of all its table's columns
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
        """Samples of each kind."""
        return np.bincount(self.kind, minlength=len(self.prices.tokens))

    @cached_property
    def tokens(self) -> int:
        return int(self.counts @ self.prices.tokens)


def distinct(lengths: Ints) -> tuple[Ints, Ints]:
    """The different lengths, ascending, and each one's place among them."""
    if lengths.max(initial=0) > 4 * len(lengths):
        return np.unique(lengths, return_inverse=True)
    present = np.bincount(lengths) > 0  # a look-up table needs no sort
    return np.flatnonzero(present), (np.cumsum(present) - 1)[lengths]


def of_lengths(name: str, lengths: Ints, model: Dimensions) -> Dataset:
    sizes, kind = distinct(lengths)
    return Dataset(name, kind, Prices.of_text(sizes), model)


def of_lengths_and_loss(name: str, lengths: Ints, loss: Ints, start: Ints, stop: Ints, *, model: Dimensions) -> Dataset:
    """A negative loss is not known, and is then on every token but the last."""
    text, known = Prices.of_text(lengths), loss >= 0
    prices = replace(
        text,
        causal_loss=np.where(known, loss, text.causal_loss),
        loss_start=np.where(known, start, text.loss_start),
        loss_stop=np.where(known, stop, text.loss_stop),
    )
    return Dataset(name, np.arange(len(lengths)), prices, model)


def of_batch(batch: Batch, model: Dimensions) -> Dataset:
    """Its samples as they were packed, with the pairs that the layers apply."""
    count = batch.layout.sample_count
    if not count:
        raise SeqvizError(f"{batch.name} holds only padding, so there is nothing to plan.")
    entries = batch.config.data.get("samples") if batch.config else None
    repeats = [
        getattr(each, "repeat", 1) for each in getattr(batch.config and batch.config.spec, "samples", None) or ()
    ]
    one_each = isinstance(entries, list | tuple) and len(entries) == len(repeats) and sum(repeats) == count
    return Dataset(
        batch.name,
        np.arange(count),
        Prices.of_layout(batch.layout, attention_masks(batch), batch.num_layers),
        model,
        batch.model_config.max_num_tokens or DEFAULT_BUDGET,
        (ESTIMATED,) if batch.estimated else (),
        partial(_chosen_samples, batch.config.data, offsets(repeats)[:-1]) if batch.config and one_each else None,
        batch.context,
    )


def _chosen_samples(data: Any, first_samples: Ints, samples: Ints) -> dict[str, Any]:
    entries, repeats = np.unique(find_run(first_samples, ints(samples)), return_counts=True)
    chosen = [data["samples"][entry] for entry in entries.tolist()]
    return {key: value for key, value in data.items() if key != "variants"} | {
        "samples": [
            {**sample, "repeat": repeat} if repeat > 1 or "repeat" in sample else sample
            for sample, repeat in zip(chosen, repeats.tolist(), strict=True)
        ]
    }
