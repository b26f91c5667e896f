"""How soon a file past a limit is refused, and how long a very large one takes to open."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from benchmarks.harness import Row, duration
from seqviz import SeqvizError
from seqviz.checks import check
from seqviz.core.batch import PackContext
from seqviz.formats.files import File
from seqviz.formats.opening import open_file
from tests.formats.config.oversized import PAST_A_LIMIT


def _seconds(text: str, *expected: type[Exception]) -> float:
    """Processor time, which other work on the machine disturbs least."""
    file, start = File.of_text("benchmark", text), time.process_time()
    with suppress(*expected):
        open_file(file, PackContext())
    return time.process_time() - start


def run() -> Iterator[Row]:
    _seconds("samples: [{text: 1}]")
    refusal = max(_seconds(text, SeqvizError) for text, _ in PAST_A_LIMIT.values())
    work = f"The slowest refusal of {len(PAST_A_LIMIT)} files, each past a limit"
    yield Row(work, "", duration(refusal), "", "", "under 1 s", refusal < 1)
    ids = np.arange(2**24).reshape(1024, -1) % 1000
    dump, start = {"input_ids": ids, "labels": np.where(ids % 2, ids, -100)}, time.process_time()
    with suppress(SeqvizError):
        check(dump)
    refusal = time.process_time() - start
    yield Row("Refuse a dump past the segment limit", "", duration(refusal), "", "", "under 2 s", refusal < 2)
    clips = [{"text": 5 + n % 60, "vision": {"latent": [1 + n % 3, 12, 10 + n % 7], "fps": 24}} for n in range(100_000)]
    for name, text in {
        "one clip with `repeat: 100000`": json.dumps(
            {"preset": "cosmos3-nano", "samples": [clips[40] | {"repeat": 100_000}]}
        ),
        "100,000 listed clips from JSON": json.dumps({"preset": "cosmos3-nano", "samples": clips}),
        "100,000 listed clips from YAML": "preset: cosmos3-nano\nsamples:\n" + "".join(f"- {clip}\n" for clip in clips),
    }.items():
        yield Row(f"Open {name}", "", duration(_seconds(text)), "", "", "", True)
