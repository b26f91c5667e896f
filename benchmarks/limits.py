"""How soon a file past a limit is refused, and how long a very large one takes to open."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np

import seqviz
from benchmarks.harness import Row, Work, duration, seconds
from seqviz.core.batch import PackContext
from seqviz.formats.files import File
from seqviz.formats.opening import open_file
from tests.formats.config.oversized import PAST_A_LIMIT


def run() -> Iterator[Row]:
    _opening("samples: [{text: 1}]")()  # loads the modules that the timed calls need
    slowest = max(_seconds_to_refuse(_opening(text)) for text, _ in PAST_A_LIMIT.values())
    yield Row(f"The slowest refusal of {len(PAST_A_LIMIT)} files, each past a limit", duration(slowest))

    ids = np.arange(2**24).reshape(1024, -1) % 1000
    checking = partial(seqviz.check, {"input_ids": ids, "labels": np.where(ids % 2, ids, -100)})
    yield Row("Refuse a dump past the segment limit", duration(_seconds_to_refuse(checking)))

    clips = [{"text": 5 + n % 60, "vision": {"latent": [1 + n % 3, 12, 10 + n % 7], "fps": 24}} for n in range(100_000)]
    repeated = clips[40] | {"repeat": 100_000}
    configs = {
        "one clip with `repeat: 100000`": json.dumps({"preset": "cosmos3-nano", "samples": [repeated]}),
        "100,000 listed clips from JSON": json.dumps({"preset": "cosmos3-nano", "samples": clips}),
        "100,000 listed clips from YAML": "preset: cosmos3-nano\nsamples:\n" + "".join(f"- {clip}\n" for clip in clips),
    }
    for name, text in configs.items():
        yield Row(f"Open {name}", duration(seconds(_opening(text))))


def _opening(text: str) -> Work:
    return partial(open_file, File.of_text("benchmark", text), PackContext())


def _seconds_to_refuse(work: Work) -> float:
    def be_refused() -> None:
        try:
            work()
        except seqviz.SeqvizError:
            return
        raise AssertionError("The input was not refused.")

    return seconds(be_refused)
