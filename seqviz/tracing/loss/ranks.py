"""Bringing the weights of all ranks together, without any rank waiting for another.

A collective would hang the run if one rank had no callback, or had failed before it. So each rank leaves its weights in
the process group's key-value store, and the last one to do so reads them all.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict

from torch import distributed

from seqviz.tracing.loss.normalisation import SampleWeights


def rank_and_world_size() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def of_all_ranks(samples: Sequence[SampleWeights]) -> list[SampleWeights] | None:
    """Share this rank's samples. Returns those of all ranks on the rank that comes last, and None on the others."""
    rank, world_size = rank_and_world_size()
    if world_size == 1:
        return list(samples)
    store = distributed.distributed_c10d._get_default_store()
    # One process may train several times.
    prefix = f"seqviz/weights/{store.add(f'seqviz/runs/{rank}', 1)}"
    store.set(f"{prefix}/{rank}", json.dumps([asdict(sample) for sample in samples]))
    if store.add(f"{prefix}/count", 1) < world_size:
        return None
    shared = [json.loads(store.get(f"{prefix}/{other}")) for other in range(world_size)]
    return [SampleWeights(**fields) for of_rank in shared for fields in of_rank]
