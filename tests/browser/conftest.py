import os
from contextlib import ExitStack

import pytest
from playwright.sync_api import Error

from tests.browser.driver import App, chromium, server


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


@pytest.fixture
def app(browser, url):
    """A fresh tab. Any script error, or any request that leaves the machine, fails the test."""
    tab = App(browser, url)
    yield tab
    tab.context.close()
    assert tab.script_errors == []
    assert tab.outside_requests == []
