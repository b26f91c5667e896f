"""The driving rig of 11 cameras, against one clip of as many tokens (162,000)."""

from collections.abc import Callable, Iterator
from typing import Any

import seqviz
from benchmarks.harness import Row, median_times, side, time_row
from seqviz.analysis.compare.changes import Comparison

Config = dict[str, Any]

_CLIP = {"pixels": [701, 720, 1280], "fps": 30, "condition_frames": [0]}  # 176 latent frames, as in the rig
_CAMERA = {"pixels": [29, 720, 1280]}
_RIG = _CLIP | _CAMERA | {"views": 11, "context": [_CAMERA], "share_temporal_positions": True}
_ZOOM = (100_000, 120_000)
_PIXELS = (700, 700)


def run() -> Iterator[Row]:
    assert _mask(_rig(0)).length == _mask(_clip(0)).length
    yield _row("Pack and count", lambda config: _mask(config).count(), _rig, _clip)
    works: dict[str, Callable[[seqviz.Mask], object]] = {
        "Draw the whole mask of": lambda mask: mask.tile(shape=_PIXELS),
        "Zoom into": lambda mask: mask.tile(_ZOOM, _ZOOM, _PIXELS),
        "Export a BlockMask of": lambda mask: mask.to_block_mask(),
    }
    for name, work in works.items():
        yield _row(name, work, lambda seed: _mask(_rig(seed)), lambda seed: _mask(_clip(seed)))
    yield _row(
        "Compare two attention settings of",
        _differences,
        lambda seed: (_rig(seed), _rig(seed, scope="same_view")),
        lambda seed: (_clip(seed), _clip(seed) | {"attention": {"implementation": "flex"}}),
    )


def _row(name: str, work: Callable[[Any], object], rig: Callable[[int], Any], clip: Callable[[int], Any]) -> Row:
    times = median_times(side(work, rig), side(work, clip), rounds=21)
    return time_row(f"{name} the driving rig", "One clip of as many tokens", *times)


def _clip(seed: int) -> Config:
    return {"preset": "cosmos3-nano", "samples": [{"text": 299 + seed, "vision": _CLIP}]}


def _rig(seed: int, scope: str = "same_view_or_frame") -> Config:
    attention = {"implementation": "multiview", "attention_scope": scope}
    return {"preset": "cosmos3-nano", "attention": attention, "samples": [{"text": 299 + seed, "vision": _RIG}]}


def _mask(config: Config) -> seqviz.Mask:
    return seqviz.pack(config).mask()


def _differences(configs: tuple[Config, Config]) -> object:
    first, second = configs
    return Comparison(seqviz.pack(first), seqviz.pack(second), 0, 0).sentences()
