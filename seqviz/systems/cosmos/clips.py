"""A Cosmos batch's clips for another system, and another's for Cosmos."""

from collections.abc import Sequence
from typing import Any

from seqviz.analysis.compare.clips import Clip, ClipSample, as_text
from seqviz.core.layout.parts import Ids
from seqviz.systems.cosmos.configured import CosmosBatch
from seqviz.systems.cosmos.schema import CosmosModel


def clips_of(batch: CosmosBatch) -> list[ClipSample]:
    """Each camera is a clip of its own."""
    assert batch.config
    spec: Any = batch.config.spec
    tcf, cell = spec.options.temporal_compression_factor, spec.model.spatial_compression
    samples = []
    for sample, packed in zip(spec.samples, batch.pack.samples, strict=True):
        items: list[Clip | Ids] = [] if spec.options.skip_text_tokens else [packed.caption]
        for each in (*sample.vision.context, sample.vision) if sample.vision else ():
            frames, height, width = each.pixels or each.latent
            if each.latent:
                frames, height, width = (frames - 1) * tcf + 1, height * cell, width * cell
            items += [Clip(frames, height, width, sample.vision.fps or spec.options.base_fps)] * sample.vision.views
        samples.append(ClipSample(items, sample.repeat))
    return samples


def config_of_clips(samples: Sequence[ClipSample], preset: str) -> dict[str, Any]:
    """A sample's texts become its caption, its last clip the target and the others context."""
    listed, cell = [], CosmosModel().spatial_compression
    for sample in samples:
        texts = [each for each in sample.items if not isinstance(each, Clip)]
        clips = [each for each in sample.items if isinstance(each, Clip)]
        known = not any(isinstance(each, range) for each in texts)
        caption: Ids = [token for each in texts for token in each] if known else range(sum(map(len, texts)))
        own: dict[str, Any] = {"text": as_text(caption), "repeat": sample.repeat}
        if clips:
            *context, target = ({"pixels": [c.frames, max(c.height, cell), max(c.width, cell)]} for c in clips)
            fps = next((each.fps for each in reversed(clips) if each.fps), None)
            own["vision"] = {**target, "fps": fps, "context": context}
        listed.append(own)
    return {"layout": "cosmos", "preset": preset, "samples": listed}
