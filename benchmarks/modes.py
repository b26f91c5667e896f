"""Eight modes of a clip on the Compare page, against two in detail."""

import json
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil
from playwright.sync_api import Browser
from streamlit.testing.v1 import AppTest

import seqviz
from benchmarks.harness import Row, Work, median_times, time_row
from seqviz.formats.links import encode_batch
from tests.ui.browser.driver import App, chromium, server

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
_EIGHT = {"modes": json.dumps(_BESIDE_THE_OPEN_BATCH)}
_TWO = {"b": "Flip: supertokens"}
_DRIVER = ("node", "MainThread")  # the names that its process has
_PEER = "The same for two modes in detail"


def run() -> Iterator[Row]:
    with server() as (url, _), chromium() as browser:
        rounds = [[_seconds_to_appear(browser, url, view, seed) for view in (_EIGHT, _TWO)] for seed in range(4)]
    eight, two = map(statistics.median, zip(*rounds[1:], strict=True))
    yield time_row("From the click on Compare until eight modes of a 720p clip are shown", _PEER, eight, two)
    times = median_times(partial(_page_run, _EIGHT, "KV memory", 8), partial(_page_run, _TWO, "What changed", 1), 5)
    yield time_row("The server's part of showing those eight modes", _PEER, *times)


def _link(seed: int) -> str:
    sample = {"text": {"length": 100 + seed}, "vision": {"pixels": [189, 720, 1280], "fps": 24}}
    return encode_batch(seqviz.pack({"preset": "cosmos3-nano", "samples": [sample]}))


def _seconds_to_appear(browser: Browser, url: str, view: dict[str, str], seed: int) -> float:
    """Open a new clip on Home, which loads Plotly, and return the CPU time of the way to Compare."""
    app = App(browser, url).open(config=_link(seed), **view)
    start = _cpu_seconds()
    app.go("Compare")
    shown = _cpu_seconds()
    # Waiting for a page to settle costs the browser something too, and is taken off.
    app.settle()
    seconds = (shown - start) - (_cpu_seconds() - shown)
    assert app.main.locator(".sv-mode").count() == (8 if view is _EIGHT else 0)
    app.context.close()
    return seconds


def _cpu_seconds() -> float:
    """The CPU time so far of the server and of all of Chromium's processes. Playwright's driver is left out."""
    processes = [child for child in psutil.Process().children(recursive=True) if child.name() not in _DRIVER]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _page_run(view: dict[str, str], expected: str, count: int, seed: int) -> Work:
    """Open a new clip on Home. The work is to run Compare's script, which must show `expected` this many times."""
    app = AppTest.from_file(str(_APP), default_timeout=120)
    app.query_params.update(view, config=_link(seed))
    app.run()

    def work() -> None:
        app.switch_page("pages/Compare.py").run()
        assert sum(expected in element.proto.body for element in app.get("html")) == count

    return work
