"""Eight modes of a clip on the Compare page, against two in detail."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from streamlit.testing.v1 import AppTest

import seqviz
from benchmarks.harness import Row, Work, median_times, time_row
from seqviz.formats.links import encode_batch

_APP = Path(__file__).parents[1] / "app.py"
_BESIDE_THE_OPEN_BATCH = [
    "Rule: chunk-causal with a sink frame",
    "Rule: sliding tiles",
    "System: qwen2.5-vl",
    "System: qwen3-vl",
    "Flip: supertokens",
    "Flip: patch size",
    "Flip: window",
]


def run() -> Iterator[Row]:
    eight = partial(_visit, {"modes": json.dumps(_BESIDE_THE_OPEN_BATCH)}, "KV memory", 8)
    two = partial(_visit, {"b": "Flip: supertokens"}, "What changed", 1)
    work = "Run the Compare page on eight modes of a 720p clip"
    yield time_row(work, "The same page on two modes in detail", *median_times(eight, two, rounds=5))


def _visit(parameters: dict[str, str], expected: str, times: int, seed: int) -> Work:
    """Open a new clip on Home. The work is the server's part of going to Compare, which must then show `expected`."""
    sample = {"text": {"length": 100 + seed}, "vision": {"pixels": [189, 720, 1280], "fps": 24}}
    app = AppTest.from_file(str(_APP), default_timeout=120)
    app.query_params.update(
        parameters, config=encode_batch(seqviz.pack({"preset": "cosmos3-nano", "samples": [sample]}))
    )
    app.run()

    def work() -> None:
        app.switch_page("pages/Compare.py").run()
        assert sum(expected in element.proto.body for element in app.get("html")) == times

    return work
