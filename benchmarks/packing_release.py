"""`pack_input_sequence` against itself in the first release."""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from random import Random
from types import ModuleType

import torch

from benchmarks.harness import Row, alternately, best_seconds, faster
from benchmarks.packing import clip_inputs, output_tensors, pack
from benchmarks.release import RELEASE, released_package
from seqviz import cosmos

WORKS = {"one 720p clip": (1, (48, 45, 80), 120), "512 images of 256 tokens": (512, (1, 32, 32), 32)}
_SIZES = [(32, 32), (28, 36), (36, 28), (24, 42), (42, 24)]


def run() -> Iterator[Row]:
    released = released_cosmos()
    for name, sizes in WORKS.items():
        ours, theirs = (partial(pack, clip_inputs(*sizes, "cpu", each), "cpu", each) for each in (cosmos, released))
        assert all(a.equal(b) for a, b in zip(output_tensors(ours()), output_tensors(theirs()), strict=True))
        yield faster(f"Pack {name}", f"seqviz at {RELEASE}", *alternately(ours, theirs, rounds=20), 2.5)
    yield _mixed(released)


def _mixed(released: ModuleType) -> Row:
    """As a loader meets them: no batch comes twice, so the packer remembers only the shapes that recur by chance."""

    def seconds(seed: int, each: ModuleType) -> float:
        random = Random(seed)
        plans, _, data, timesteps = clip_inputs(512, (1, 32, 32), 0, "cpu", each)
        data.x0_tokens_vision = [torch.empty(1, 1, 1, *random.choice(_SIZES)) for _ in plans]
        captions = [list(range(random.randint(10, 200))) for _ in plans]
        return best_seconds(partial(pack, (plans, captions, data, timesteps), "cpu", each), 1)

    times = [(seconds(seed, cosmos), seconds(seed, released)) for seed in range(41)]
    ours, theirs = (statistics.median(column) for column in zip(*times, strict=True))
    work = "Pack 512 images of 5 sizes, with captions of 10 to 200 tokens"
    return replace(faster(work, f"seqviz at {RELEASE}", ours, theirs, 1), goal="")


def released_cosmos() -> ModuleType:
    """Imported beside today's package, so that the two can take turns in one process."""

    def set_aside() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "seqviz"}

    with released_package() as folder:
        today = set_aside()
        sys.path.insert(0, str(folder))
        try:
            return import_module("seqviz.cosmos")
        finally:
            sys.path.remove(str(folder))
            set_aside()
            sys.modules.update(today)
