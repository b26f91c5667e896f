"""What samples weigh: tokens, allowed pairs and loss, read off the layouts that packers make of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from seqviz.core.layout import Layout, Modality, Mode
from seqviz.core.layout.summary import segments_with_loss
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks import Mask
from seqviz.core.run_lengths import Floats, Ints, ints


@dataclass(frozen=True, eq=False)
class Prices:
    """One entry for each kind of sample, or for each piece of one."""

    tokens: Ints
    causal: Ints  # tokens in causal splits
    pairs: Floats  # allowed pairs, as the mean over the layers
    causal_loss: Ints  # tokens with loss in causal splits
    other_loss: Ints
    modalities: Ints  # [entries, len(Modality)]
    loss_start: Ints  # the span over which `causal_loss` is spread
    loss_stop: Ints

    @classmethod
    def of_text(cls, lengths: Ints) -> "Prices":
        """Causal documents in which every token but the last predicts the next."""
        modalities = np.zeros((len(lengths), len(Modality)), dtype=np.int64)
        modalities[:, Modality.TEXT] = lengths
        pairs = _declared_pairs(lengths, lengths)
        loss, none = np.maximum(lengths - 1, 0), np.zeros_like(lengths)
        return cls(lengths, lengths, pairs, loss, none, modalities, none, loss)

    @classmethod
    def of_layout(cls, layout: Layout, masks: Mapping[Mask, int], layers: int = 1) -> "Prices":
        """Each sample of a pack. `masks` gives how many of the `layers` attend under each."""
        table, count = layout.segments, layout.sample_count
        own = table.sample != NO_SAMPLE
        causal, has_loss = layout.splits.mode[table.split] == Mode.CAUSAL, segments_with_loss(layout)

        def total(chosen: Any) -> Ints:
            return ints(np.bincount(table.sample[own], (table.length * chosen)[own], count))

        edges, sample = layout.sample_runs
        every_key = ints([0, layout.length])
        counts = (mask.counts(edges, every_key)[:, 0] * float(uses) for mask, uses in masks.items())
        pairs = sum(counts, np.zeros(len(sample)))
        return cls(
            total(True),
            total(causal),
            np.bincount(sample + 1, pairs, count + 1)[1:] / layers,
            total(causal & has_loss),
            total(~causal & has_loss),
            np.stack([total(table.modality == modality) for modality in Modality], axis=1),
            total(False),
            total(causal & has_loss),
        )

    @classmethod
    def join(cls, parts: Sequence["Prices"]) -> "Prices":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def loss(self) -> Ints:
        return self.causal_loss + self.other_loss

    def cut(self, kind: Ints, start: Ints, length: Ints) -> "Prices":
        """Runs of samples' tokens, each attending only within itself.

        A sample is taken as its causal tokens, then the rest, in the order of the modalities. That is exact for
        every row of a table; any other sample's pairs and loss are shared out in that proportion.
        """
        tokens, causal, stop = self.tokens[kind], self.causal[kind], start + length

        def before(edge: Ints) -> Ints:
            return np.clip(edge, start, stop) - start

        own_causal, first, last = before(causal), self.loss_start[kind], self.loss_stop[kind]
        density = self.pairs[kind] / _declared_pairs(tokens, causal)
        edges = np.clip(np.cumsum(self.modalities[kind], axis=1), start[:, None], stop[:, None])
        return Prices(
            length,
            own_causal,
            density * _declared_pairs(length, own_causal),
            (before(last) - before(first)) * self.causal_loss[kind] // np.maximum(last - first, 1),
            (length - own_causal) * self.other_loss[kind] // np.maximum(tokens - causal, 1),
            np.diff(edges, axis=1, prepend=start[:, None]),
            before(first),
            before(last),
        )


def _declared_pairs(tokens: Ints, causal: Ints) -> Floats:
    """Of a causal split and then a full one."""
    return (causal * (causal + 1) // 2 + (tokens - causal) * tokens).astype(np.float64)
