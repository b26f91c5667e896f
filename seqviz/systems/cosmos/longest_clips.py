"""Find the longest clip that fits in a token budget at each of Cosmos's resolutions."""

from dataclasses import dataclass

from seqviz.core.batch import Batch
from seqviz.systems.cosmos.configured import latent_shape
from seqviz.systems.cosmos.importers.sizes import TIERS, WIDE, bucket
from seqviz.systems.cosmos.packing.packer import Pack, pack_samples
from seqviz.systems.cosmos.packing.samples import Sample, StreamFrames
from seqviz.systems.cosmos.schema import Schema


@dataclass(frozen=True)
class LongestClip:
    tier: int
    height: int
    width: int
    frames: int  # in pixel frames; 0 if not even one fits
    tokens: int


def longest_clips(batch: Batch, budget: int, caption: int = 0) -> list[LongestClip]:
    """Find the longest 16:9 clip of each resolution tier that fits in one pack.

    Args:
        batch: A batch packed from a Cosmos config, whose options the clips are packed with.
        budget: The most tokens that the pack may hold.
        caption: The number of caption tokens before the clip.
    """
    spec = batch.config and batch.config.spec
    pack = batch.part(Pack)
    assert isinstance(spec, Schema) and pack
    has_action_slots = pack.media.temporal_causal and pack.media.action_slots > 0
    tcf = spec.options.temporal_compression_factor

    def count_tokens(frames: int, height: int, width: int) -> int:
        latent = latent_shape((frames, height, width), tcf, spec.model.spatial_compression)
        sample = Sample(
            range(caption), (latent,), StreamFrames(latent[0]), action=StreamFrames(0) if has_action_slots else None
        )
        return pack_samples([sample], spec.options, spec.special_tokens).layout.length

    def most_frames(height: int, width: int) -> int:
        if min(height, width) < spec.model.spatial_compression:
            return 0
        one_frame_tokens = count_tokens(1, height, width)
        if one_frame_tokens > budget:
            return 0
        # Every latent frame after the first adds as many tokens as the second does.
        tokens_per_latent_frame = count_tokens(1 + tcf, height, width) - one_frame_tokens
        return 1 + tcf * ((budget - one_frame_tokens) // tokens_per_latent_frame)

    clips = []
    for tier in TIERS:
        height, width = bucket(tier, WIDE)
        frames = most_frames(height, width)
        tokens = count_tokens(frames, height, width) if frames else 0
        clips.append(LongestClip(tier, height, width, frames, tokens))
    return clips
