"""The figures of one batch that a scan tracks."""

from dataclasses import dataclass

import numpy as np

from seqviz.analysis.cost import attention_flops
from seqviz.checks import Findings
from seqviz.core.batch import Batch
from seqviz.core.layout.summary import LossShare
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.run_lengths import Ints, ints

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
        return int(self.lengths.sum())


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
