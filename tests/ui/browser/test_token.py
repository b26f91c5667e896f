"""A server that holds files from its disk lets in only a browser that has shown the printed token."""

import sys
from contextlib import closing

import psutil
import pytest
from playwright.sync_api import expect

import seqviz
from tests.scanning.support import CROSSING, FACTS, batches
from tests.ui.browser.driver import App, server

REFUSAL = "This seqviz needs its token"
OPENS_A_SESSION = """(url) => new Promise((resolve) => {
    const socket = new WebSocket(url.replace("http", "ws") + "/_stcore/stream");
    socket.onopen = () => resolve(true);
    socket.onerror = () => resolve(false);
})"""


def seqviz_app(*arguments):
    return server(lambda port: [sys.executable, "-m", "seqviz", "app", *map(str, arguments), f"--port={port}"])


def assert_refused(page, address):
    assert page.goto(address).status == 403
    expect(page.locator("h1")).to_have_text(REFUSAL)


def test_only_the_browser_with_the_token_reads_a_file(browser, url, tmp_path):
    (path := tmp_path / "mine.yaml").write_text("name: Private\nsamples: [{text: 3}]\n", encoding="utf-8")
    with (
        seqviz_app(path) as (printed, process),
        closing(browser.new_context()) as owners,
        closing(browser.new_context()) as visitors,
    ):
        token = printed.partition("?token=")[2]
        assert token not in repr(psutil.Process(process.pid).as_dict(["cmdline", "environ"]))

        owner = App(browser, printed, context=owners).open()
        expect(owner.page.locator(".sv-batch")).to_contain_text("Private")
        assert token not in owner.page.url + owner.page.content() + owner.page.evaluate("document.cookie")
        # The app's own Streamlit settings apply, among them the one that hides Streamlit's menu of pages.
        expect(owner.page.get_by_test_id("stSidebarNav")).to_have_count(0)
        with owner.page.expect_download() as download:
            owner.main.get_by_role("button", name="Download config").click()
        assert "Private" in owners.request.get(download.value.url).text()

        visitor = visitors.new_page()
        for address in ("", "/Run", "/?token=", "/?token=wrong", "/?token=é", f"/?token={token[:-1]}"):
            assert_refused(visitor, owner.url + address)
        assert_refused(visitor, download.value.url)
        assert_refused(visitor, owner.page.url)
        # A tab's stored work and uploads are reached only through a session.
        assert not visitor.evaluate(OPENS_A_SESSION, owner.url)
        assert owner.page.evaluate(OPENS_A_SESSION, owner.url)

        # A page from another port of the same host is sent the cookie too, and must not be able to use it.
        neighbour = owners.new_page()
        neighbour.goto(f"{url}/_stcore/health")
        assert not neighbour.evaluate(OPENS_A_SESSION, owner.url)

        owner.upload(("other.yaml", b"name: Uploaded\nsamples: [{text: 5}]\n")).go("Mask").reload()
        expect(owner.page.locator(".sv-batch")).to_contain_text("Uploaded")
        assert owner.drawn() == [[0, 6], [0, 6]]
        assert token not in owner.page.url
        assert (owner.script_errors, owner.outside_requests) == ([], [])


@pytest.mark.slow
def test_a_run_and_a_folder_need_their_own_tokens_in_one_browser(browser, tmp_path):
    seqviz.scan(batches(12, {3: CROSSING}), FACTS).save(tmp_path / "run")
    (tmp_path / "mine.yaml").write_text("name: Private\nsamples: [{text: 3}]\n", encoding="utf-8")
    with (
        seqviz_app(tmp_path / "run") as (run_address, _),
        seqviz_app("--folder", tmp_path) as (folder_address, _),
        closing(browser.new_context()) as context,
    ):
        run, folder = App(browser, run_address, context=context), App(browser, folder_address, context=context)
        assert_refused(run.page, f"{run.url}/Run")
        expect(run.open().main.locator(".sv-verdict")).to_contain_text("12 batches")

        assert_refused(folder.page, run_address.replace(run.url, folder.url))
        folder.open().choose("Or a file of the app's folder", "mine.yaml")
        expect(folder.page.locator(".sv-batch")).to_contain_text("Private")
        expect(run.reload().main.locator(".sv-verdict")).to_contain_text("12 batches")
