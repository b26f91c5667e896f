"""Starting the app and driving it in Chromium, for tests, benchmarks and screenshots."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[3]
PATIENCE_MS = int(os.environ.get("SEQVIZ_PATIENCE_MS", 90_000))
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def server(command=None, cwd=ROOT, port=None):
    """Yields the address that the server printed, and its process.

    `command` is given the port, and defaults to `streamlit run app.py`.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = port or probe.getsockname()[1]
    default = [sys.executable, "-m", "streamlit", "run", "app.py", f"--server.port={port}"]
    address = re.compile(rf"(http://127\.0\.0\.1:{port}\S*)\s")
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as stream:
        process = subprocess.Popen(command(port) if command else default, cwd=cwd, stdout=stream, stderr=stream)
        try:
            deadline = time.monotonic() + PATIENCE_MS / 1000
            while not (printed := address.search(output := log.read_text("utf-8", errors="replace"))):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The app did not start:\n{output}")
                time.sleep(0.1)
            yield printed[1], process
        finally:
            process.kill()
            process.wait()


@contextmanager
def chromium():
    """The browser in SEQVIZ_CHROMIUM, else one on the PATH, else Playwright's own."""
    # The headless shell is the same engine without the browser's window, and takes less time.
    names = (
        os.environ.get("SEQVIZ_CHROMIUM", ""),
        "chromium-headless-shell",
        "chromium",
        "chromium-browser",
        "google-chrome",
    )
    path = next(filter(None, map(shutil.which, names)), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


class App:
    """One browser tab on the app."""

    quiet_seconds = 0.5

    def __init__(self, browser, url, theme="light", size=(1440, 900), context=None):
        """`url` may hold a token. Tabs that share a `context` share its caches, and so open sooner."""
        self.url, _, query = url.partition("/?")
        self._token = dict(parse_qsl(query))
        self.context = context or browser.new_context()
        self.page = self.context.new_page()
        self.page.set_viewport_size({"width": size[0], "height": size[1]})
        self.page.emulate_media(color_scheme=theme)
        self.page.set_default_timeout(PATIENCE_MS)
        self.script_errors, self.outside_requests = [], []
        self.page.on("pageerror", lambda error: self.script_errors.append(str(error)))
        self.page.on("request", self._note_request)

    def _note_request(self, request):
        if not request.url.startswith((self.url, "data:", "blob:")):
            self.outside_requests.append(request.url)

    def open(self, page="", **parameters):
        """For example `open("Mask", sample="tiny-noise-mask")`."""
        self.page.goto(f"{self.url}/{page}?{urlencode(parameters | self._token)}")
        self._token = {}  # a user gives it only once
        self.page.locator(".sv-header").wait_for()
        return self.settle()

    def reload(self):
        self.page.reload()
        self.page.locator(".sv-header").wait_for()
        return self.settle()

    def go(self, title):
        """Follow the menu, as a user would."""
        menu = self.page.get_by_test_id("stSidebar")
        link = menu.locator("a").filter(has=self.page.get_by_text(title, exact=True))
        if not link.is_visible():
            menu.get_by_text("Pages for other batches").click()
            # The links move while the fold slides open.
            link.wait_for()
            self.page.wait_for_function(
                "!document.querySelector('[data-testid=stSidebar] details').getAnimations().length"
            )
        link.click()
        expect(self.page.locator(".sv-header h1")).to_have_text(title)
        return self.settle()

    def settle(self):
        """Wait until no script has run for a moment, and every chart is drawn."""
        self.page.wait_for_function(
            """(seconds) => {
                const busy = document.querySelector('.stApp').dataset.testScriptState !== 'notRunning'
                    || window.seqvizTab?.joining
                    || document.querySelector('[data-testid=stSkeleton], [data-stale=true]')
                    || document.querySelector('.sv-viewer:not([data-drawn])')
                    || [...document.querySelectorAll('.sv-viewer')].some((each) => each.parentElement.seqvizViewer.busy)
                    || [...document.querySelectorAll('[data-testid=stBidiComponentRegular]')]
                        .some((holder) => !holder.querySelector('.sv-viewer, .sv-transcript'));
                const charts = [...document.querySelectorAll('.js-plotly-plot')];
                const look = JSON.stringify(charts.map((each) => [each.getBoundingClientRect(), each.dataset.drawn]));
                if (busy || !window.quietSince || look !== window.lastLook) window.quietSince = performance.now();
                window.lastLook = look;
                const quiet = performance.now() - window.quietSince > seconds * 1000;
                if (quiet) window.quietSince = 0;
                return quiet;
            }""",
            arg=self.quiet_seconds,
            polling=30,
        )
        expect(self.page.get_by_test_id("stException")).to_have_count(0, timeout=100)
        return self

    def upload(self, *files, into=None):
        """Paths, or (name, bytes) pairs, into the uploader with this in its label, or the page's first."""
        holder = self.page.get_by_test_id("stFileUploader").filter(has_text=into) if into else self.main
        pairs = [file if isinstance(file, tuple) else (Path(file).name, Path(file).read_bytes()) for file in files]
        given = [{"name": name, "mimeType": "application/octet-stream", "buffer": data} for name, data in pairs]
        field = holder.locator("input[type=file]").first.element_handle()
        field.set_input_files(given)
        # An uploader is replaced by an empty one once the app has taken its files.
        self.page.wait_for_function("field => !field.isConnected", arg=field)
        return self.settle()

    def choose(self, label, option):
        """Pick from a select box."""
        self.page.get_by_test_id("stSelectbox").filter(has=self.page.get_by_text(label, exact=True)).locator(
            "input"
        ).click()
        self.page.get_by_role("option", name=option).first.click()
        return self.settle()

    def enter(self, label, value):
        box = self.page.get_by_label(label, exact=True)
        box.fill(str(value))
        box.press("Enter")
        return self.settle()

    @property
    def main(self):
        return self.page.get_by_test_id("stMain")

    def drawn(self, chart=0):
        """The rows and columns that a live chart's sharp picture shows."""
        return json.loads(self.page.locator(".sv-viewer").nth(chart).get_attribute("data-drawn"))

    def point(self, across, down, subplot="xy", chart=0):
        """Screen coordinates of a place in a live chart, given as shares of its plot."""
        box = self.page.locator(".sv-viewer").nth(chart).locator(f'.nsewdrag[data-subplot="{subplot}"]').bounding_box()
        return box["x"] + across * box["width"], box["y"] + down * box["height"]

    def cell(self, query, key):
        (q0, q1), (k0, k1) = self.drawn()
        return self.point((key + 0.5 - k0) / (k1 - k0), (query + 0.5 - q0) / (q1 - q0))

    def wheel(self, at, notches):
        """Positive notches zoom in."""
        self.page.mouse.move(*at)
        for _ in range(abs(notches)):
            self.page.mouse.wheel(0, -120 if notches > 0 else 120)
        return self.settle()
