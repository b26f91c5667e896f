"""Convert between Qwen-VL configs and system-neutral clips, so that Compare can pack the same media in two systems."""

from collections.abc import Sequence
from typing import Any

from seqviz.analysis.compare.clips import Clip, ClipSample, as_text
from seqviz.core.layout.parts import Ids
from seqviz.systems.qwen_vl.configured import QwenBatch
from seqviz.systems.qwen_vl.schema import DEFAULT_FPS, ItemSpec


def clips_of(batch: QwenBatch) -> list[ClipSample]:
    """Describe each sample as its texts and clips. An image is a clip of one frame."""

    def convert(item: ItemSpec) -> Clip | Ids:
        if item.video:
            return Clip(*item.video, item.fps or DEFAULT_FPS)
        if item.image:
            return Clip(1, *item.image)
        assert item.text is not None
        return item.text.token_ids(batch.context.tokenizer)

    return [ClipSample([convert(item) for item in sample.items], sample.repeat) for sample in batch.spec.samples]


def config_of_clips(samples: Sequence[ClipSample], preset: str) -> dict[str, Any]:
    """Write a Qwen-VL config for these samples. It keeps every frame, so that both systems pack the same clip."""

    def convert(part: Clip | Ids) -> dict[str, Any]:
        if not isinstance(part, Clip):
            return {"text": as_text(part)}
        size = [part.height, part.width]
        return {"image": size} if part.frames == 1 else {"video": [part.frames, *size], "fps": part.fps}

    sample_specs = []
    for sample in samples:
        items = [convert(part) for part in sample.items if isinstance(part, Clip) or len(part)]
        # Cosmos allows an empty sample, since it adds an EOS. Qwen-VL needs at least one token.
        sample_specs.append({"items": items or [{"text": 1}], "repeat": sample.repeat})
    return {"layout": "qwen_vl", "preset": preset, "options": {"mode": "padding_free"}, "samples": sample_specs}
