"""A Qwen-VL batch's clips for another system, and another's for Qwen-VL."""

from collections.abc import Sequence
from typing import Any

from seqviz.analysis.compare.clips import Clip, ClipSample, as_text
from seqviz.core.layout.parts import Ids
from seqviz.systems.qwen_vl.configured import QwenBatch
from seqviz.systems.qwen_vl.schema import DEFAULT_FPS, ItemSpec


def clips_of(batch: QwenBatch) -> list[ClipSample]:
    def part(item: ItemSpec) -> Clip | Ids:
        if item.video:
            return Clip(*item.video, item.fps or DEFAULT_FPS)
        if item.image:
            return Clip(1, *item.image)
        assert item.text is not None
        return item.text.token_ids(batch.context.tokenizer)

    return [ClipSample([part(item) for item in sample.items], sample.repeat) for sample in batch.spec.samples]


def config_of_clips(samples: Sequence[ClipSample], preset: str) -> dict[str, Any]:
    """Every frame is kept, so that both systems pack the same clip."""

    def item(part: Clip | Ids) -> dict[str, Any]:
        if not isinstance(part, Clip):
            return {"text": as_text(part)}
        size = [part.height, part.width]
        return {"image": size} if part.frames == 1 else {"video": [part.frames, *size], "fps": part.fps}

    # A sample needs a token, where Cosmos has its EOS.
    listed = [
        {
            "items": [item(part) for part in each.items if isinstance(part, Clip) or len(part)] or [{"text": 1}],
            "repeat": each.repeat,
        }
        for each in samples
    ]
    return {"layout": "qwen_vl", "preset": preset, "options": {"mode": "padding_free"}, "samples": listed}
