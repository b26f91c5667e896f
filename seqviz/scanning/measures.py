"""The figures of one batch that a scan tracks."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from seqviz.analysis.cost import attention_flops
from seqviz.checks import Findings
from seqviz.core.batch import Batch
from seqviz.core.layout.summary import LossShare, segments_with_loss
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.run_lengths import Ints, find_run, ints

TRUNCATION_RULE = "answer-truncated"


@dataclass(frozen=True, eq=False)
class Measures:
    lengths: Ints  # of its samples, without padding
    slots: int  # its tokens and padding, or its budget if that is more
    loss: int  # tokens with loss, without padding
    pairs: int  # allowed pairs, as the mean over the layers
    flops: int  # of attention in one forward pass; 0 if the model is not stated
    bases: frozenset[str]  # how its masks are known, such as `assumed` or `measured`

    @property
    def tokens(self) -> int:
        return sum(self.lengths.tolist())


def measured(batch: Batch) -> Measures:
    """Measure a batch. If its file holds several batches, they are added up and count as one."""
    batches = batch.siblings() if batch.batch_names else [batch]
    parts = [_measured(sibling) for sibling in batches]
    return Measures(
        lengths=np.concatenate([part.lengths for part in parts]),
        slots=sum(part.slots for part in parts),
        loss=sum(part.loss for part in parts),
        pairs=sum(part.pairs for part in parts),
        flops=sum(part.flops for part in parts),
        bases=frozenset(basis for part in parts for basis in part.bases),
    )


def _measured(batch: Batch) -> Measures:
    layout, table = batch.layout, batch.layout.segments
    real = table.sample != NO_SAMPLE
    lengths = ints(np.bincount(table.sample[real], table.length[real]))
    layers = batch.layers or (batch.layer(),)
    counts = {layer: layer.mask.count() for layer in batch.distinct_layers if layer.kind == "attention"}
    pairs = sum(counts.get(layer, 0) for layer in layers) // len(layers)
    model = batch.model_config.dimensions
    return Measures(
        lengths[lengths > 0],
        max(layout.length, batch.model_config.max_num_tokens or 0),
        LossShare.of(layout).with_loss,
        pairs,
        model.num_layers * attention_flops(pairs, model) if model else 0,
        frozenset(layer.basis for layer in batch.distinct_layers),
    )


def measured_rows(batch: Batch) -> list[Measures]:
    """Measure each row of a batch as if it were a batch by itself."""
    layout, table, edges = batch.layout, batch.layout.segments, batch.layout.row_offsets
    real = table.sample != NO_SAMPLE
    row = find_run(edges[:-1], table.start)  # [segments]
    row_count = len(layout.row_lens)
    lengths = ints(np.bincount(table.sample[real], table.length[real]))
    row_of_sample = np.zeros(len(lengths), dtype=np.int64)
    row_of_sample[table.sample[real]] = row[real]
    first_samples = np.searchsorted(row_of_sample[lengths > 0], np.arange(row_count + 1)).tolist()
    lengths = lengths[lengths > 0]
    loss = ints(np.bincount(row, table.length * segments_with_loss(layout), row_count))

    layers = batch.layers or (batch.layer(),)
    counts = {
        layer: layer.mask.counts(edges, edges[[0, -1]])[:, 0]
        for layer in batch.distinct_layers
        if layer.kind == "attention"
    }
    none = np.zeros(row_count, dtype=np.int64)
    pairs = ints(np.sum([counts.get(layer, none) for layer in layers], axis=0) // len(layers))
    model, bases = batch.model_config.dimensions, frozenset(layer.basis for layer in batch.distinct_layers)
    slots = np.maximum(layout.row_lens, batch.model_config.max_num_tokens or 0)
    return [
        Measures(
            lengths[first:last],
            row_slots,
            row_loss,
            row_pairs,
            model.num_layers * attention_flops(row_pairs, model) if model else 0,
            bases,
        )
        for (first, last), row_slots, row_loss, row_pairs in zip(
            pairwise(first_samples), slots.tolist(), loss.tolist(), pairs.tolist(), strict=True
        )
    ]


def sums_of(measures: Measures, findings: Findings) -> dict[str, int]:
    """The counts of one batch that a `Series` adds up over a run. Saved runs store these keys."""
    return {
        "batches": 1,
        "tokens": measures.tokens,
        "slots": measures.slots,
        "loss": measures.loss,
        "documents": len(measures.lengths),
        "pairs": measures.pairs,
        "flops": measures.flops,
        "truncated": sum(finding.rule == TRUNCATION_RULE for finding in findings),
        "truncation_checked": int(TRUNCATION_RULE in findings.ran),
        "blind": int(findings.blind),
    }
