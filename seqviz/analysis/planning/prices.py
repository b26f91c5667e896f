"""What a sample costs in a pack: its tokens, its allowed (query, key) pairs, and its tokens with loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from seqviz.core.layout import Layout, Modality, Mode
from seqviz.core.layout.summary import segments_with_loss
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks import Mask
from seqviz.core.run_lengths import Bools, Floats, Ints, ints


@dataclass(frozen=True, eq=False)
class Prices:
    """Columns with one entry for each kind of sample, or for each piece of a sample."""

    tokens: Ints
    causal: Ints  # tokens in causal splits
    pairs: Floats  # allowed pairs, as the mean over the layers
    causal_loss: Ints  # tokens with loss in causal splits
    other_loss: Ints  # tokens with loss in all other splits
    modalities: Ints  # [entries, len(Modality)]: tokens of each modality
    loss_start: Ints  # the span over which `causal_loss` is spread
    loss_stop: Ints

    @classmethod
    def of_text(cls, lengths: Ints) -> "Prices":
        """Price causal texts in which every token but the last predicts the next."""
        modalities = np.zeros((len(lengths), len(Modality)), dtype=np.int64)
        modalities[:, Modality.TEXT] = lengths
        with_loss, zeros = np.maximum(lengths - 1, 0), np.zeros_like(lengths)
        return cls(
            tokens=lengths,
            causal=lengths,
            pairs=_declared_pairs(lengths, lengths),
            causal_loss=with_loss,
            other_loss=zeros,
            modalities=modalities,
            loss_start=zeros,
            loss_stop=with_loss,
        )

    @classmethod
    def of_layout(cls, layout: Layout, masks: Mapping[Mask, int], layers: int = 1) -> "Prices":
        """Price each sample of a packed layout. `masks` gives how many of the `layers` apply each mask."""
        segments, sample_count = layout.segments, layout.sample_count
        is_real = segments.sample != NO_SAMPLE
        is_causal = layout.splits.mode[segments.split] == Mode.CAUSAL
        has_loss = segments_with_loss(layout)

        def tokens_in(chosen: Bools) -> Ints:
            """Count each sample's tokens in the chosen segments."""
            lengths = np.where(chosen, segments.length, 0)
            return ints(np.bincount(segments.sample[is_real], lengths[is_real], sample_count))

        run_edges, run_samples = layout.sample_runs
        run_pairs = np.zeros(len(run_samples))
        for mask, layer_count in masks.items():
            run_pairs += mask.counts(run_edges, ints([0, layout.length]))[:, 0] * float(layer_count)
        return cls(
            tokens=tokens_in(is_real),
            causal=tokens_in(is_causal),
            # Padding is sample -1, so it lands in the first bin, which is dropped.
            pairs=np.bincount(run_samples + 1, run_pairs, sample_count + 1)[1:] / layers,
            causal_loss=tokens_in(is_causal & has_loss),
            other_loss=tokens_in(~is_causal & has_loss),
            modalities=np.stack([tokens_in(segments.modality == modality) for modality in Modality], axis=1),
            loss_start=np.zeros(sample_count, dtype=np.int64),
            loss_stop=tokens_in(is_causal & has_loss),
        )

    @classmethod
    def join(cls, parts: Sequence["Prices"]) -> "Prices":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def loss(self) -> Ints:
        return self.causal_loss + self.other_loss

    def cut(self, kind: Ints, start: Ints, length: Ints) -> "Prices":
        """Price pieces of samples, each of which attends only within itself.

        A sample is modelled as its causal tokens followed by the rest, in the order of the modalities. That is exact
        for the rows of a table. For any other sample, the pairs and the loss are shared out in that proportion.

        Args:
            kind: The entry that each piece is cut from.
            start: Where each piece starts in its sample.
            length: The tokens in each piece.
        """
        tokens, causal, stop = self.tokens[kind], self.causal[kind], start + length

        def tokens_before(index: Ints) -> Ints:
            """Count the tokens of each piece that come before this index of its sample."""
            return np.clip(index, start, stop) - start

        piece_causal = tokens_before(causal)
        loss_start, loss_stop = self.loss_start[kind], self.loss_stop[kind]
        piece_loss_start, piece_loss_stop = tokens_before(loss_start), tokens_before(loss_stop)
        piece_loss_span, loss_span = piece_loss_stop - piece_loss_start, np.maximum(loss_stop - loss_start, 1)
        density = self.pairs[kind] / _declared_pairs(tokens, causal)  # below 1 for a sparse mask
        modality_stops = np.clip(np.cumsum(self.modalities[kind], axis=1), start[:, None], stop[:, None])
        return Prices(
            tokens=length,
            causal=piece_causal,
            pairs=density * _declared_pairs(length, piece_causal),
            causal_loss=piece_loss_span * self.causal_loss[kind] // loss_span,
            other_loss=(length - piece_causal) * self.other_loss[kind] // np.maximum(tokens - causal, 1),
            modalities=np.diff(modality_stops, axis=1, prepend=start[:, None]),
            loss_start=piece_loss_start,
            loss_stop=piece_loss_stop,
        )


def _declared_pairs(tokens: Ints, causal: Ints) -> Floats:
    """Count the pairs of a causal split of `causal` tokens, followed by a full split that sees the whole sample."""
    return (causal * (causal + 1) // 2 + (tokens - causal) * tokens).astype(np.float64)
