"""The longest clip that fits a budget at each resolution."""

from dataclasses import dataclass

from seqviz.core.batch import Batch
from seqviz.systems.cosmos.configured import latent_shape
from seqviz.systems.cosmos.importers.sizes import TIERS, WIDE, bucket
from seqviz.systems.cosmos.packing.packer import Pack, pack_samples
from seqviz.systems.cosmos.packing.samples import Frames, Sample
from seqviz.systems.cosmos.schema import Schema


@dataclass(frozen=True)
class LongestClip:
    tier: int
    height: int
    width: int
    frames: int  # 0 where not even one fits
    tokens: int


def longest_clips(batch: Batch, budget: int, caption: int = 0) -> list[LongestClip]:
    """16:9 clips, packed with the batch's options."""
    spec, pack = batch.config and batch.config.spec, batch.part(Pack)
    assert isinstance(spec, Schema) and pack
    slots = pack.media.temporal_causal and pack.media.action_slots > 0
    tcf = spec.options.temporal_compression_factor

    def price(frames: int, height: int, width: int) -> int:
        latent = latent_shape((frames, height, width), tcf, spec.model.spatial_compression)
        sample = Sample(range(caption), (latent,), Frames(latent[0]), action=Frames(0) if slots else None)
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
