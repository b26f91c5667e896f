"""The app in Chromium: gestures, pages, and memory. Times are the clock's, since they span several processes."""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import Browser

import seqviz
from benchmarks.harness import Row, megabytes, status_bytes, time_row
from seqviz.formats.links import encode_batch
from tests.ui.browser.driver import PATIENCE_MS, App, chromium, server

_PAGES = (
    "Home",
    "Layout",
    "Mask",
    "Positions",
    "Supertokens",
    "Compare",
    "Doctor",
    "Plan",
    "Reach",
    "Runtime",
    "Probe",
    "Interleaved",
    "Tokens",
    "Speculative",
    "Token rows",
    "Audio",
)

# From a wheel event to the first frame after the sharp picture of the new view is drawn.
_GESTURE = """async ([x, y, delta]) => {
    const plot = document.querySelector('.sv-viewer'), before = plot.dataset.drawn, start = performance.now();
    plot.dispatchEvent(new WheelEvent('wheel', {clientX: x, clientY: y, deltaY: delta, cancelable: true}));
    while (plot.dataset.drawn === before) await new Promise(requestAnimationFrame);
    return (performance.now() - start) / 1000;
}"""
_PEER = """import plotly.graph_objects as go
import streamlit as st

st.plotly_chart(go.Figure(go.Bar(y=[1, 3, 2])))
"""
# Until the first frame in which the peer has its bars, or our chart its mask.
_WATCH_FOR_PICTURE = """(function watch() {
    if (document.querySelector('.js-plotly-plot :is(.barlayer .point, .imagelayer image)')) {
        window.firstPicture = performance.now();
    } else requestAnimationFrame(watch);
})()"""


def run() -> Iterator[Row]:
    with chromium() as browser:
        yield from _first_pictures(browser)
        yield from _gestures(browser)
        yield from _pages(browser)
        yield _soak(browser)


def _config(clips: int, latent: list[int], supertokens: bool = False) -> dict[str, Any]:
    sample = {"text": 38, "vision": {"latent": latent, "fps": 24}, "repeat": clips}
    options = {"max_num_tokens": None, "video_temporal_causal": supertokens}
    return {"preset": "cosmos3-nano", "options": options, "samples": [sample]}


def _link(config: dict[str, Any]) -> str:
    return encode_batch(seqviz.pack(config))


def _first_picture(browser: Browser, url: str) -> float:
    """In a browser that has cached nothing, from the start of the navigation."""
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    page = context.new_page()
    page.add_init_script(_WATCH_FOR_PICTURE)
    page.goto(url)
    page.wait_for_function("window.firstPicture", polling=250, timeout=PATIENCE_MS)
    seconds = page.evaluate("window.firstPicture") / 1000
    context.close()
    return seconds


def _first_pictures(browser: Browser) -> Iterator[Row]:
    link = _link(_config(1, [48, 46, 80]))
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "peer.py")).write_text(_PEER, encoding="utf-8")
        flags = ["--server.headless=true", "--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
        command = [sys.executable, "-m", "streamlit", "run", str(script), *flags]
        with server() as (url, _), server(lambda port: [*command, f"--server.port={port}"], folder) as (peer, _):
            addresses = {"peer": peer, "Home": f"{url}/", "Mask of a 720p clip": f"{url}/Mask?config={link}"}
            # The first round warms the servers.
            rounds = [
                {name: _first_picture(browser, address) for name, address in addresses.items()} for _ in range(7)
            ][1:]
    best = {name: min(times[name] for times in rounds) for name in addresses}
    peer_seconds = best.pop("peer")
    for name, seconds in best.items():
        work = f"From opening an address to its first picture ({name})"
        yield time_row(work, "A Streamlit page with one small Plotly chart", seconds, peer_seconds)


def _gestures(browser: Browser) -> Iterator[Row]:
    with server() as (url, _):
        large_time, large_size = _zoom_in_and_out(App(browser, url), _config(24, [48, 46, 80]))
        small_time, small_size = _zoom_in_and_out(App(browser, url), _config(1, [4, 24, 40]))
    peer = "The same at 1,000 tokens"
    yield time_row("Gesture to sharp picture, 1M tokens", peer, large_time, small_time)
    yield Row(
        "Most bytes sent for one zoom, 1M tokens", f"{large_size / 1000:.0f} KB", peer, f"{small_size / 1000:.0f} KB"
    )


def _zoom_in_and_out(app: App, config: dict[str, Any]) -> tuple[float, int]:
    """The median seconds of 20 wheel gestures, and the most bytes that one of them made the server send."""
    frame_sizes: list[int] = []
    app.page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frame_sizes.append(len(frame))))
    pointer = app.open("Mask", config=_link(config)).point(0.4, 0.4)
    times, sizes = [], []
    for delta in ([-120] * 5 + [120] * 5) * 2:
        frame_sizes.clear()
        times.append(app.page.evaluate(_GESTURE, [*pointer, delta]))
        app.settle()
        sizes.append(sum(frame_sizes))
    app.context.close()
    return statistics.median(times), max(sizes)


def _visit(app: App, title: str) -> float:
    """From the click in the menu until the page has settled, less the quiet that `settle` waits for."""
    app.go("Audio" if title != "Audio" else "Tokens")
    start = time.perf_counter()
    app.go(title)
    return time.perf_counter() - start - app.quiet_seconds


def _pages(browser: Browser) -> Iterator[Row]:
    times: dict[str, tuple[float, float]] = {}
    with server() as (url, process):
        for mode in ("standard", "supertokens"):
            small_config = _config(1, [11, 46, 80], supertokens=mode == "supertokens")
            large_config = _config(227, [48, 46, 80], supertokens=mode == "supertokens")
            small, large = [], []
            for _ in range(3):
                small.append(_visit_every_page(App(browser, url), small_config))
                large.append(_visit_every_page(App(browser, url), large_config))
            for title in _PAGES:
                times[f"{title}, {mode}"] = min(tour[title] for tour in large), min(tour[title] for tour in small)
        peak = status_bytes(process=process.pid)
    worst = max(times, key=lambda name: times[name][0] / times[name][1])
    yield time_row(
        f"The worst of {len(_PAGES)} pages at 10M tokens ({worst})", "The same page at 10,000", *times[worst]
    )
    yield Row("The server's peak memory over those visits", megabytes(peak))


def _visit_every_page(app: App, config: dict[str, Any]) -> dict[str, float]:
    """The seconds of a new tab's first visit to each page."""
    app.open("Audio", config=_link(config))
    times = {title: _visit(app, title) for title in _PAGES}
    app.context.close()
    return times


def _soak(browser: Browser) -> Row:
    """Eight tabs, each with its own upload, take turns to zoom; now and then one uploads again."""
    with server() as (url, process):
        tabs, memory = [App(browser, url).open() for _ in range(8)], []
        for turn in range(1200):
            number, cycle = turn % 8, turn // 8
            tab, clips = tabs[number], 20 + number + cycle // 30
            name = f"Tab {number} upload {cycle // 30}"
            if cycle % 30 == 0:
                sample = f"{{vision: {{latent: [48, 46, 80]}}, repeat: {clips}}}"
                tab.upload(("mine.yaml", f"name: {name}\npreset: cosmos3-nano\nsamples: [{sample}]".encode()))
            tab.page.evaluate(_GESTURE, [*tab.point(0.4, 0.4), -120 if cycle % 10 < 5 else 120])
            assert f"{name}{clips * 44_162:,} tokens" in (tab.page.locator(".sv-batch").text_content() or "")
            if turn in (199, 1199):
                memory.append(psutil.Process(process.pid).memory_info().rss)
        for tab in tabs:
            tab.context.close()
    before, after = memory
    work = "Server memory after 1,000 more interactions in 8 browsers"
    return Row(work, megabytes(after), "After the first 200", megabytes(before), f"{after / before:.2f}×")
