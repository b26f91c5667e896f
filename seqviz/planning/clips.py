"""The longest clip that fits a budget at each resolution."""

from dataclasses import dataclass

from seqviz.config.presets import DEFAULT_PRESET
from seqviz.inputs.importers.sizes import TIERS, WIDE, bucket
from seqviz.packers.batch import Batch
from seqviz.packers.cosmos import CosmosBatch, Schema
from seqviz.packers.cosmos.batch import latent_shape
from seqviz.packers.cosmos.packer import pack_samples
from seqviz.packers.cosmos.samples import Sample, Stream
from seqviz.planning.settings import DEFAULT_BUDGET, cosmos_spec


@dataclass(frozen=True)
class LongestClip:
    tier: int
    height: int
    width: int
    frames: int  # 0 where not even one fits
    tokens: int


def budget_of(batch: Batch) -> int:
    """The batch's own budget if it states one."""
    return (batch.pack.options.max_num_tokens if isinstance(batch, CosmosBatch) else None) or DEFAULT_BUDGET


def longest_clips(batch: Batch, budget: int, caption: int = 0) -> list[LongestClip]:
    """16:9 clips, packed with the batch's options. A batch of another layout borrows the default preset's."""
    spec, slots = cosmos_spec(DEFAULT_PRESET), False
    if isinstance(batch, CosmosBatch) and batch.config and isinstance(batch.config.spec, Schema):
        spec, slots = batch.config.spec, batch.pack.media.temporal_causal and batch.pack.media.action_slots > 0
    tcf = spec.options.temporal_compression_factor

    def price(frames: int, height: int, width: int) -> int:
        latent = latent_shape((frames, height, width), tcf, spec.model.spatial_compression)
        sample = Sample(range(caption), (latent,), Stream(latent[0]), action=Stream(0) if slots else None)
        return pack_samples([sample], spec.options, spec.special_tokens).layout.length

    clips = []
    for tier in TIERS:
        size, frames, tokens = bucket(tier, WIDE), 0, 0
        if min(size) >= spec.model.spatial_compression and (first := price(1, *size)) <= budget:
            # Every latent frame after the first costs what the second does.
            frames = 1 + tcf * ((budget - first) // (price(1 + tcf, *size) - first))
            tokens = price(frames, *size)
        clips.append(LongestClip(tier, *size, frames, tokens))
    return clips
