"""The driving rig of 11 cameras, against one clip of as many tokens."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import seqviz
from benchmarks.harness import Row, alternately, within
from seqviz.analysis.compare.changes import Comparison

_FRAME = [720, 1280]
_CLIP = {"pixels": [701, *_FRAME], "fps": 30, "condition_frames": [0]}  # 176 latent frames, as in the rig
_CAMERA = {"pixels": [29, *_FRAME]}
_RIG = _CLIP | _CAMERA | {"views": 11, "context": [_CAMERA], "share_temporal_positions": True}


def _config(vision: dict[str, Any], attention: dict[str, Any]) -> dict[str, Any]:
    return {"preset": "cosmos3-nano", "attention": attention, "samples": [{"text": 299, "vision": vision}]}


def run() -> Iterator[Row]:
    rig, other = (
        _config(_RIG, {"implementation": "multiview", "attention_scope": scope})
        for scope in ("same_view_or_frame", "same_view")
    )
    clip, flex = _config(_CLIP, {}), _config(_CLIP, {"implementation": "flex"})
    masks = seqviz.pack(rig).mask(), seqviz.pack(clip).mask()
    assert masks[0].length == masks[1].length == 162_221
    span = (100_000, 120_000)
    works: dict[str, tuple[Callable[[], object], ...]] = {
        "Pack and count": tuple(partial(_count, each) for each in (rig, clip)),
        "Draw the whole mask of": tuple(partial(each.tile, shape=(700, 700)) for each in masks),
        "Zoom into": tuple(partial(each.tile, span, span, (700, 700)) for each in masks),
        "Diff": (partial(_diff, rig, other), partial(_diff, clip, flex)),
        "Export a BlockMask of": tuple(each.to_block_mask for each in masks),
    }
    for name, (ours, theirs) in works.items():
        yield within(f"{name} the driving rig", "One clip of as many tokens", *alternately(ours, theirs, rounds=10), 2)


def _count(config: dict[str, Any]) -> int:
    return seqviz.pack(config).mask().count()


def _diff(a: dict[str, Any], b: dict[str, Any]) -> object:
    return Comparison(seqviz.pack(a), seqviz.pack(b), 0, 0).sentences()
