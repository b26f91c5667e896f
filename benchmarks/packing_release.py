"""`pack_input_sequence` against itself in the first release."""

import sys
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from types import ModuleType

from benchmarks.harness import Row, alternately, faster
from benchmarks.packing import clip_inputs, output_tensors, pack
from benchmarks.release import RELEASE, released_package
from seqviz import cosmos

WORKS = {"one 720p clip": (1, (48, 45, 80), 120), "512 images of 256 tokens": (512, (1, 32, 32), 32)}


def run() -> Iterator[Row]:
    released = released_cosmos()
    for name, sizes in WORKS.items():
        ours, theirs = (partial(pack, clip_inputs(*sizes, "cpu", each), "cpu", each) for each in (cosmos, released))
        assert all(a.equal(b) for a, b in zip(output_tensors(ours()), output_tensors(theirs()), strict=True))
        yield faster(f"Pack {name}", f"seqviz at {RELEASE}", *alternately(ours, theirs, rounds=20), 2.5)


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
