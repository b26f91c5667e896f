"""The app in Chromium: gestures, pages, and memory."""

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
from benchmarks.harness import Row, status_bytes, within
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
)
_OTHER_PAGES = ("Interleaved", "Tokens", "Speculative", "Token rows", "Audio")
_MB = 2**20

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
            rounds = [{name: _first_picture(browser, each) for name, each in addresses.items()} for _ in range(7)][1:]
    best = {name: min(each[name] for each in rounds) for name in addresses}
    peer_seconds = best.pop("peer")
    for name, seconds in best.items():
        work = f"From opening an address to its first picture ({name})"
        yield within(work, "A Streamlit page with one small Plotly chart", seconds, peer_seconds, 1.5)


def _gestures(browser: Browser) -> Iterator[Row]:
    medians, sent = [], []
    with server() as (url, _):
        for config in (_config(24, [48, 46, 80]), _config(1, [4, 24, 40])):
            app, frames = App(browser, url), []  # type: ignore[var-annotated]
            app.page.on(
                "websocket", lambda socket, frames=frames: socket.on("framereceived", lambda f: frames.append(len(f)))
            )
            at, times, sizes = app.open("Mask", config=_link(config)).point(0.4, 0.4), [], []
            for delta in ([-120] * 5 + [120] * 5) * 2:
                frames.clear()
                times.append(app.page.evaluate(_GESTURE, [*at, delta]))
                app.settle()
                sizes.append(sum(frames))
            medians.append(statistics.median(times))
            sent.append(max(sizes))
            app.context.close()
    yield within("Gesture to sharp picture, 1M tokens", "The same at 1,000 tokens", medians[0], medians[1], 1.5)
    large, small = (f"{size / 1000:.0f} KB" for size in sent)
    yield Row(
        "Most bytes sent for one zoom, 1M tokens",
        "The same at 1,000 tokens",
        large,
        small,
        "",
        "under 100 KB",
        sent[0] < 100_000,
    )


def _visit(app: App, title: str) -> float:
    """From the click in the menu until the page has settled, less the quiet that `settle` waits for."""
    app.go("Audio" if title != "Audio" else "Tokens")
    start = time.perf_counter()
    app.go(title)
    return time.perf_counter() - start - app.quiet_seconds


def _pages(browser: Browser) -> Iterator[Row]:
    """Each visit is a tab's first to that page, on a server that has loaded its libraries."""
    titles, ratios, peak = (*_PAGES, *_OTHER_PAGES), [], 0
    with server() as (url, process):
        for supertokens in (False, True):
            sizes = _config(1, [11, 46, 80], supertokens), _config(227, [48, 46, 80], supertokens)
            times: list[dict[str, float]] = [{}, {}]
            for size in (0, 1, 0, 1, 0, 1):
                app = App(browser, url).open("Audio", config=_link(sizes[size]))
                for title in titles:
                    times[size][title] = min(_visit(app, title), times[size].get(title, 1e9))
                app.context.close()
            mode = "supertokens" if supertokens else "standard"
            ratios += [(times[1][t] / times[0][t], f"{t}, {mode}", times[1][t], times[0][t]) for t in titles]
        peak = status_bytes(process=process.pid)
    _, worst, large, small = max(ratios)
    yield within(
        f"The worst of {len(titles)} pages at 10M tokens ({worst})", "The same page at 10,000", large, small, 3
    )
    yield Row(
        "The server's peak memory over those visits",
        "",
        f"{peak / _MB:,.0f} MB",
        "",
        "",
        "under 1.5 GB",
        peak < 1500 * _MB,
    )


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
    after, before, ratio = f"{memory[1] / _MB:,.0f} MB", f"{memory[0] / _MB:,.0f} MB", memory[1] / memory[0]
    work = "Server memory after 1,000 more interactions in 8 browsers"
    return Row(work, "After the first 200", after, before, f"{ratio:.2f}×", "flat (within 1.1×)", ratio <= 1.1)
