"""Convert between Cosmos configs and plain lists of clips, so that Compare can pack the same clips in two systems."""

from collections.abc import Sequence
from typing import Any

from seqviz.analysis.compare.clips import Clip, ClipSample, as_text
from seqviz.core.layout.parts import Ids
from seqviz.systems.cosmos.configured import CosmosBatch
from seqviz.systems.cosmos.schema import ClipSpec, CosmosModel, Schema


def clips_of(batch: CosmosBatch) -> list[ClipSample]:
    """List each sample's caption and clips, with sizes in pixels. Every camera becomes a separate clip."""
    assert batch.config
    spec: Any = batch.config.spec
    samples = []
    for sample, packed in zip(spec.samples, batch.pack.samples, strict=True):
        items: list[Clip | Ids] = [] if spec.options.skip_text_tokens else [packed.caption]
        if vision := sample.vision:
            fps = vision.fps or spec.options.base_fps
            for item in (*vision.context, vision):
                items += [Clip(*_size_in_pixels(item, spec), fps)] * vision.views
        samples.append(ClipSample(items, sample.repeat))
    return samples


def _size_in_pixels(clip: ClipSpec, spec: Schema) -> tuple[int, int, int]:
    """Return the clip's (frames, height, width), undoing the compression if it was given as a latent."""
    if clip.pixels:
        return clip.pixels
    assert clip.latent
    frames, height, width = clip.latent
    factor = spec.model.spatial_compression
    return (frames - 1) * spec.options.temporal_compression_factor + 1, height * factor, width * factor


def config_of_clips(samples: Sequence[ClipSample], preset: str) -> dict[str, Any]:
    """Write a Cosmos config for another system's samples.

    A sample's texts are joined into its caption. Its last clip becomes the target, and the others become context.
    """
    smallest_side = CosmosModel().spatial_compression
    sample_configs = []
    for sample in samples:
        texts = [item for item in sample.items if not isinstance(item, Clip)]
        clips = [item for item in sample.items if isinstance(item, Clip)]
        # A range stands for a text of which only the length is known.
        ids_are_known = not any(isinstance(text, range) for text in texts)
        caption: Ids = [token for text in texts for token in text] if ids_are_known else range(sum(map(len, texts)))
        sample_config: dict[str, Any] = {"text": as_text(caption), "repeat": sample.repeat}
        if clips:
            *context, target = (
                {"pixels": [clip.frames, max(clip.height, smallest_side), max(clip.width, smallest_side)]}
                for clip in clips
            )
            fps = next((clip.fps for clip in reversed(clips) if clip.fps), None)
            sample_config["vision"] = {**target, "fps": fps, "context": context}
        sample_configs.append(sample_config)
    return {"layout": "cosmos", "preset": preset, "samples": sample_configs}
