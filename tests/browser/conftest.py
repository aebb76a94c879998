import os
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser import chromium, sample
from tests.support.driving.offline import opened
from tools.lab.servers.daemon import free_port
from tools.lab.service import Caulk

PATIENCE_MILLISECONDS = 60_000
expect.set_options(timeout=PATIENCE_MILLISECONDS / 2)


# Not for the session: while Playwright runs, no other test in this process could start an event loop.
@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        if not (path := chromium.find(playwright)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(chromium.MISSING)
        with playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"]) as launched:
            yield launched


@pytest.fixture(scope="package")
def serve(browser, tmp_path_factory):
    """Starts a `caulk serve` on the sample store, and returns its origin."""
    url = f"sqlite:///{tmp_path_factory.mktemp('console') / 'caulk.db'}"
    with opened(url) as store:
        sample.fill(store)
    with Caulk(env={"CAULK_DATABASE_URL": url}) as caulk:

        def start(*args, env=None):
            address = f"127.0.0.1:{free_port()}"
            caulk.start("serve", "--serve-address", address, *args, env=env).wait_for_log("the console is at")
            return f"http://{address}"

        yield start


@pytest.fixture(scope="package")
def origin(serve):
    return serve()


@pytest.fixture
def page(browser, origin):
    """Fails the test on a request to another origin, a dialog, or an error in the browser's console."""
    faults = []

    def on_request(request):
        if not request.url.startswith(f"{origin}/"):
            faults.append(f"a request to {request.url}")

    def on_console(message):
        # Chromium logs the status of a page that refuses, which its test looks at.
        refusal = re.search(r"status of 4\d\d", message.text) and "/static/" not in message.location["url"]
        if message.type == "error" and not refusal:
            faults.append(message.text)

    with browser.new_context(base_url=origin, color_scheme="light") as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        tab = context.new_page()
        tab.on("request", on_request)
        tab.on("console", on_console)
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("dialog", lambda dialog: (faults.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
        yield tab
    assert faults == []
