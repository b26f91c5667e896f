"""The Sources panel, and the races in which a browser's stale state could replace the open batch."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.ui.browser.driver import App, server
from tests.ui.test_sources import DUMP, HYBRID, LLAMA


@pytest.fixture
def size():
    return 1024, 720


def header(app):
    return app.page.locator(".sv-batch")


def config(tokens):
    return f"{tokens}.yaml", f"samples: [{{text: {tokens}}}]\n".encode()


@pytest.mark.slow
def test_the_panel_replaces_and_removes_one_source(app):
    app.open().upload(DUMP, HYBRID)
    expect(app.main.get_by_role("link", name="1 error")).to_be_visible()
    app.page.get_by_role("button", name="Sources").click()
    panel = app.page.locator(".st-key-sources-panel")
    expect(panel).to_contain_text("config.json, of lfm2")
    app.settle().upload(LLAMA, into="Add or replace a source")
    expect(panel).to_contain_text("config.json, of llama")
    expect(panel).to_be_in_viewport(ratio=0.99)
    expect(app.main.get_by_role("link", name="1 error")).to_have_count(0)
    panel.get_by_role("button", name="Remove model's config").click()
    expect(panel).to_contain_text("Model's configNone")
    expect(header(app)).to_contain_text("batch.json")


@pytest.mark.slow
def test_an_upload_made_just_as_home_opens_stands(app):
    app.open().upload(config(2))
    devtools = app.context.new_cdp_session(app.page)
    for tokens, by_back_button in ((3, False), (4, True)):
        app.go("Mask")
        devtools.send("Emulation.setCPUThrottlingRate", {"rate": 4})
        if by_back_button:
            app.page.go_back()
        else:
            app.page.get_by_test_id("stSidebar").get_by_role("link", name="Home").click()
        name, content = config(tokens)
        app.main.locator("input[type=file]").set_input_files({"name": name, "mimeType": "x/y", "buffer": content})
        expect(header(app)).to_contain_text(name)
        devtools.send("Emulation.setCPUThrottlingRate", {"rate": 1})
        expect(header(app.settle())).to_contain_text(name, timeout=100)


@pytest.mark.slow
def test_the_click_after_a_restart_keeps_the_batch_that_the_address_holds(browser):
    with server() as (url, _):
        app = App(browser, url).open().upload(config(3))
    with server(port=urlsplit(url).port):
        link = app.page.get_by_test_id("stSidebar").get_by_role("link", name="Mask")
        expect(app.page.locator(".stApp")).to_have_attribute("data-test-connection-state", "CONNECTED")
        link.click()
        expect(app.page.locator(".sv-header h1")).to_have_text("Mask")
        expect(header(app.settle())).to_contain_text("3.yaml4 tokens")
    app.context.close()
