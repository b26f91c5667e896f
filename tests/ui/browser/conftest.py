import os
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import Error

from tests.ui.browser.driver import App, chromium, server


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "browser":
            item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="session")
def browser():
    with ExitStack() as stack:
        try:
            yield stack.enter_context(chromium())
        except Error as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Chromium did not start: {error.message}")


@pytest.fixture(scope="session")
def url(browser):
    with server() as (address, _):
        yield address


@pytest.fixture(scope="session")
def context(browser):
    """Its caches spare each tab most of the scripts' download and compiling."""
    with closing(browser.new_context()) as shared:
        yield shared


@pytest.fixture
def size():
    return 1440, 900


@pytest.fixture
def app(browser, url, context, size):
    """A fresh tab. Any script error, or any request that leaves the machine, fails the test."""
    tab = App(browser, url, size=size, context=context)
    yield tab
    for page in context.pages:
        page.close()
    assert (tab.script_errors, tab.outside_requests) == ([], [])
